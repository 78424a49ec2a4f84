//! Checks that start an agent's program, and need not be made again until something changes.

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use crate::error::Trace;
use crate::model::text::digest;
use crate::sys::files::{private_dir, replace};
use crate::sys::os;
use crate::sys::paths::Home;

/// It is part of each digest, so a check that another version has kept is only made again.
const VERSION: &str = concat!("1 ", env!("CARGO_PKG_VERSION"));

/// All that a check's result depends on, beside the boot.
#[derive(Clone, Debug)]
pub(crate) struct CheckInputs {
    /// Programs and settings. One may be missing.
    pub files: Vec<PathBuf>,
    /// Settings and variables.
    pub words: Vec<String>,
}

impl CheckInputs {
    fn digest(&self) -> String {
        // No program can set a file's change time back.
        let stamp = |path: &PathBuf| {
            path.metadata().ok().map(|file| (file.dev(), file.ino(), file.len(), file.ctime(), file.ctime_nsec()))
        };
        let stamps: Vec<_> = self.files.iter().map(stamp).collect();
        digest(format!("{VERSION} {} {:?} {self:?} {stamps:?}", os::boot(), os::pid_namespace()).as_bytes())
    }
}

/// For each check, a file with the digest of the inputs with which it last passed. The default keeps nothing.
#[derive(Default)]
pub(crate) struct PassedChecks {
    dir: Option<PathBuf>,
}

impl PassedChecks {
    /// No agent can write there.
    pub fn in_home(home: &Home) -> Self {
        Self { dir: Some(home.probes()) }
    }

    /// Makes the check, unless it has passed with the same inputs. Without `inputs` it is always made.
    pub fn unless_passed<E>(
        &self,
        name: &str,
        inputs: Option<CheckInputs>,
        check: impl FnOnce() -> Result<(), E>,
    ) -> Result<(), E> {
        let (Some(dir), Some(inputs)) = (&self.dir, inputs) else { return check() };
        // It is taken first, so that a change during the check does not count as checked.
        let digest = inputs.digest();
        let path = dir.join(name);
        if std::fs::read(&path).is_ok_and(|kept| kept == digest.as_bytes()) {
            return Ok(());
        }
        check()?;
        private_dir(dir).and_then(|()| replace(&path, digest.as_bytes())).or_trace("keep a check's result");
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_pass_with_the_same_inputs_is_kept() {
        let dir = tempfile::tempdir().unwrap();
        let settings = dir.path().join("settings");
        let passed = PassedChecks { dir: Some(dir.path().join("probes")) };
        let is_made = |word: Option<&str>, result: Result<(), ()>| {
            let inputs = word.map(|word| CheckInputs { files: vec![settings.clone()], words: vec![word.to_owned()] });
            let mut is_made = false;
            let given = passed.unless_passed("check", inputs, || {
                is_made = true;
                result
            });
            assert_eq!(given, if is_made { result } else { Ok(()) });
            is_made
        };
        assert!(is_made(Some("a"), Err(())));
        assert!(is_made(Some("a"), Ok(())), "a failure is not kept");
        assert!(!is_made(Some("a"), Err(())));
        assert!(is_made(None, Ok(())));
        assert!(is_made(Some("b"), Ok(())));
        for text in ["new", "changed"] {
            std::fs::write(&settings, text).unwrap();
            assert!(is_made(Some("b"), Ok(())) && !is_made(Some("b"), Ok(())), "{text}");
        }
    }
}
