//! Git's config, as git itself reads it.

use std::fmt::Write;
use std::path::Path;

use super::Git;
use crate::error::Result;

#[derive(Clone, PartialEq)]
pub(super) struct Setting {
    /// `system`, `global`, `local`, `worktree` or `command`.
    pub scope: String,
    /// With its section and its name in small letters.
    pub key: String,
    pub value: String,
}

impl Setting {
    /// One for a repository's own config.
    pub fn local(key: &str, value: &str) -> Self {
        Self { scope: "local".into(), key: key.into(), value: value.into() }
    }

    /// Whether a file of the repository's has it, or one that such a file includes.
    pub fn is_repositorys(&self) -> bool {
        self.scope == "local" || self.scope == "worktree"
    }
}

/// Every setting that applies, the one that wins last.
pub(super) fn list(git: &Git, cwd: &Path) -> Result<Vec<Setting>> {
    let listed = git.list(cwd, &["config", "--list", "-z", "--show-scope"])?;
    let read = |[scope, setting]: &[String; 2]| {
        let (key, value) = setting.split_once('\n').unwrap_or((setting, "true"));
        Setting { scope: scope.clone(), key: key.to_owned(), value: value.to_owned() }
    };
    Ok(listed.as_chunks().0.iter().map(read).collect())
}

pub(super) fn last<'a>(settings: &'a [Setting], key: &str) -> Option<&'a Setting> {
    settings.iter().rev().find(|setting| setting.key == key)
}

pub(super) fn is_on(settings: &[Setting], key: &str) -> bool {
    let is_off = |value: &str| ["", "false", "no", "off", "0"].contains(&value.to_lowercase().as_str());
    last(settings, key).is_some_and(|setting| !is_off(&setting.value))
}

/// The text of a config file that holds `settings`.
pub(super) fn file(settings: &[Setting]) -> String {
    let quoted = |text: &str| format!("\"{}\"", text.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n"));
    let (mut text, mut open) = (String::new(), "");
    for Setting { key, value, .. } in settings {
        let Some((section, name)) = key.rsplit_once('.') else { continue };
        if std::mem::replace(&mut open, section) != section {
            let heading = section.split_once('.').map(|(section, sub)| format!("{section} {}", quoted(sub)));
            text += &format!("[{}]\n", heading.as_deref().unwrap_or(section));
        }
        writeln!(text, "\t{name} = {}", quoted(value)).expect("a string can be written");
    }
    text
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 32, ..crate::seeded() })]

        #[test]
        fn git_reads_back_what_was_written(sub in r#"[a-zA-Zé."\\ \]#]{0,8}"#, value in r#"[a-zé"\\ \t\n#;=]{0,12}"#) {
            let dir = tempfile::tempdir().unwrap();
            let settings = [format!("one.{sub}.key"), "two.key".into()]
                .map(|key| Setting { scope: "global".into(), key, value: value.clone() });
            std::fs::write(dir.path().join(".gitconfig"), file(&settings)).unwrap();
            let env = [("PATH", std::env::var("PATH").unwrap()), ("HOME", dir.path().to_str().unwrap().to_owned())];
            let git = Git::new(None, &env.map(|(name, value)| (name.to_owned(), value)).into()).unwrap();
            let mut read = list(&git, dir.path()).unwrap();
            read.retain(|setting| setting.scope == "global");
            prop_assert!(read == settings, "{}", file(&settings));
        }
    }
}
