//! Puts Muster's executable where a launch can run it, and where an upgrade does not change it.

use std::fs::{self, Metadata};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use crate::error::{ErrorContext, Result, Tolerate, Trace};
use crate::model::text::digest;
use crate::sys::files::{discard_file, list_dir, private_dir, resolve};
use crate::sys::os;
use crate::sys::paths::Home;

/// Links this executable to `to`. One that is another user's, or on another file system, cannot be linked. Launches then
/// share one copy of it in `home`.
pub(super) fn pin(home: &Home, to: &Path) -> Result<()> {
    // On macOS this may be a relative link, which would lead nowhere from `to`.
    let installed = resolve(&std::env::current_exe().context("find Muster's executable")?);
    let running = os::RUNNING_EXECUTABLE.map_or(installed.as_path(), Path::new);
    let copy = |_| match home.job_dir() {
        // A Slurm job has its directory to itself, and that outlasts it.
        Some(_) => fs::copy(running, to).map(drop),
        None => share_copy(running, &home.executable_copies(), to),
    };
    fs::hard_link(&installed, to).or_else(copy).context(format_args!("put Muster's executable at {}", to.display()))
}

/// Links `to` to the copy of `source` in `dir`. If there is none, `to` is a new copy, which replaces those in `dir`.
fn share_copy(source: &Path, dir: &Path, to: &Path) -> io::Result<()> {
    let original = source.metadata()?;
    let shared = dir.join(name_of_copy(&original));
    // Landlock does not keep an agent from changing a file's mode.
    let is_intact = shared.metadata().is_ok_and(|copy| copy.mode() == original.mode());
    if is_intact && fs::hard_link(&shared, to).is_ok() {
        return Ok(());
    }
    fs::copy(source, to)?;
    list_dir(dir).iter().for_each(|stale| discard_file(stale));
    // It gets its shared name only when it is whole. Another launch may have been quicker.
    let link = || fs::hard_link(to, &shared).tolerate(ErrorKind::AlreadyExists).context("link it");
    private_dir(dir).and_then(|()| link()).or_trace("keep a copy of Muster's executable");
    Ok(())
}

/// The boot is part of it because the copy is not synced, so a power cut can damage it.
fn name_of_copy(original: &Metadata) -> String {
    let stamp = (original.dev(), original.ino(), original.len(), original.ctime(), original.ctime_nsec());
    digest(format!("{} {stamp:?}", os::boot()).as_bytes())
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn a_copy_is_shared_until_it_or_the_original_changes() {
        let top = tempfile::tempdir().unwrap();
        let [source, dir] = ["muster", "copies"].map(|name| top.path().join(name));
        let pin = |name: &str, expected: &str| {
            let to = top.path().join(name);
            share_copy(&source, &dir, &to).unwrap();
            assert_eq!(fs::read_to_string(&to).unwrap(), expected);
            assert_eq!(to.metadata().unwrap().mode(), source.metadata().unwrap().mode());
            assert_eq!(list_dir(&dir).len(), 1);
            to.metadata().unwrap().ino()
        };
        fs::write(&source, "old").unwrap();
        assert_eq!(pin("a", "old"), pin("b", "old"));

        fs::write(&source, "newer").unwrap();
        let upgraded = pin("c", "newer");
        assert_eq!(pin("d", "newer"), upgraded);
        assert_eq!(fs::read_to_string(top.path().join("a")).unwrap(), "old");

        fs::set_permissions(top.path().join("d"), fs::Permissions::from_mode(0o400)).unwrap();
        assert_ne!(pin("e", "newer"), upgraded);
        fs::remove_dir_all(&dir).unwrap();
        assert_eq!(pin("f", "newer"), pin("g", "newer"));
    }
}
