//! Reading the user's set-up: what all agents have in common.

use std::collections::HashSet;
use std::fmt::Display;
use std::io::{ErrorKind as IoKind, Read};
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::{Denied, ProbeContext};
use crate::error::{Error, ErrorKind, Result};
use crate::model::var;
use crate::sys::files::{expand_tilde, list_dir, open_untrusted, read_untrusted, resolve};

/// The cure for what `--unsealed` brings back.
pub(crate) const UNSEAL: &str = "Pass `--unsealed` to run that inside Muster's fence.";
/// The cure for an allow rule.
pub(crate) const BY_LEVEL: &str = "The level says what is allowed. `--level normal` follows your own rules.";
/// The cure for what a project may not decide.
pub(crate) const MOVE_TO_USER: &str = "If you trust it, put it in your own settings, or use `--level normal`.";

/// A wrapper is a short script. Nothing longer is searched.
const WRAPPER_BYTES: u64 = 64 << 10;

/// The text of a settings file, or nothing if there is no such file.
pub(crate) fn read_settings(path: &Path) -> Result<Option<String>> {
    match read_untrusted(path) {
        Ok(text) => Ok(Some(text).filter(|text| !text.trim().is_empty())),
        Err(cause) if matches!(cause.kind(), IoKind::NotFound | IoKind::NotADirectory) => Ok(None),
        Err(cause) if cause.kind() == IoKind::FileTooLarge => Err(unreadable(path, None, "it is larger than 64 MiB")),
        Err(cause) => Err(unreadable(path, None, cause)),
    }
}

/// The JSON in a file, or null if it cannot be read. Not for a file that may hold deny rules.
pub(crate) fn read_or_null(path: &Path) -> Value {
    read_untrusted(path).ok().and_then(|text| serde_json::from_str(&text).ok()).unwrap_or_default()
}

/// The refusal of a settings file. `why` must not quote the file, which may hold keys.
pub(crate) fn unreadable(path: &Path, line: Option<usize>, why: impl Display) -> Error {
    let line = line.map(|line| format!(", line {line}")).unwrap_or_default();
    Error::new(ErrorKind::Config, format!("{}{line}: {why}", path.display()))
        .with_cure("Correct the file. It may hold deny rules, so nothing is launched without it.")
}

/// The YAML between the `---` lines that open a Markdown file, and the text after them.
pub(crate) fn split_front_matter(text: &str) -> (&str, &str) {
    let mut lines = text.split_inclusive('\n');
    let Some(start) = lines.next().filter(|line| line.trim_end() == "---").map(str::len) else { return ("", text) };
    let mut end = start;
    for line in lines {
        if line.trim_end() == "---" {
            return (&text[start..end], &text[end + line.len()..]);
        }
        end += line.len();
    }
    ("", text)
}

/// The top-level keys of front matter, each with the rest of its line. Agents take front matter that is not YAML.
pub(crate) fn front_matter_keys(text: &str) -> impl Iterator<Item = (&str, &str)> {
    fn unquoted(text: &str) -> &str {
        text.trim().trim_matches(['"', '\''])
    }
    let top_level = split_front_matter(text).0.lines().filter(|line| !line.starts_with([' ', '\t', '#', '-']));
    top_level.filter_map(|line| line.split_once(':')).map(|(key, value)| (unquoted(key), unquoted(value)))
}

/// The Markdown files in a tree, through links. A directory with a `SKILL.md` gives only that.
pub(crate) fn markdown_files(root: &Path) -> Vec<PathBuf> {
    let (mut found, mut pending, mut linked) = (Vec::new(), vec![root.to_owned()], HashSet::new());
    while let Some(dir) = pending.pop() {
        if dir != root && dir.join("SKILL.md").is_file() {
            found.push(dir.join("SKILL.md"));
            continue;
        }
        for path in list_dir(&dir) {
            if path.extension().is_some_and(|end| end == "md") {
                found.push(path);
            } else if path.is_dir() && (!path.is_symlink() || is_new_link(&path, root, &mut linked)) {
                pending.push(path);
            }
        }
    }
    found.sort_unstable();
    found
}

/// A link that was followed before, or that leads above the tree, would make the walk endless.
fn is_new_link(link: &Path, root: &Path, followed: &mut HashSet<PathBuf>) -> bool {
    let target = resolve(link);
    !resolve(root).starts_with(&target) && followed.insert(target)
}

/// Whether `program` is a script that may set `variable` before it starts the agent.
pub(crate) fn wrapper_sets(program: &Path, variable: &str) -> bool {
    let mut start = [0; 2];
    let mut rest = String::new();
    let Ok(mut file) = open_untrusted(program) else { return false };
    let is_script = file.read_exact(&mut start).is_ok() && start == *b"#!";
    // A script may also take the variable from a file that it sources.
    let sources = |line: &str| matches!(line.split_whitespace().next(), Some("." | "source"));
    is_script
        && file.take(WRAPPER_BYTES).read_to_string(&mut rest).is_ok()
        && (rest.contains(variable) || rest.lines().any(sources))
}

/// What exists of the paths that `pattern`, a rule in `file`, names. A relative one starts at `base`.
pub(crate) fn denied_paths(context: &ProbeContext, base: &Path, pattern: &str, file: &Path) -> Vec<Denied> {
    let escaped = |dir: &Path| PathBuf::from(glob::Pattern::escape(&dir.to_string_lossy()));
    let pattern = pattern.strip_suffix("/**").unwrap_or(pattern);
    let pattern = escaped(base).join(expand_tilde(Path::new(pattern), Some(&escaped(context.user_home))));
    let matches = glob::glob(&pattern.to_string_lossy()).into_iter().flatten().flatten();
    matches.map(|path| Denied { path: resolve(&path), file: file.to_owned() }).collect()
}

/// A directory that the agent's settings name, with its links resolved.
pub(crate) fn named_dir(context: &ProbeContext, dir: &str) -> PathBuf {
    resolve(&context.cwd.join(expand_tilde(Path::new(dir), Some(context.user_home))))
}

/// Where the AWS SDK saves a refreshed single sign-on, if the user has one and `is_used` or a profile is chosen.
pub(crate) fn aws_login_cache(context: &ProbeContext, is_used: bool) -> Option<PathBuf> {
    let is_used = is_used || var(context.env, "AWS_PROFILE").is_some();
    is_used.then(|| context.user_home.join(".aws/sso/cache")).filter(|dir| dir.is_dir())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_keys_at_the_top_of_the_front_matter_count() {
        let text = "---\nname: 'a'\ndescription: Use when: asked\n\"hooks\":\n  Stop: x\n---\nallowed-tools: body\n";
        let keys: Vec<_> = front_matter_keys(text).collect();
        assert_eq!(keys, [("name", "a"), ("description", "Use when: asked"), ("hooks", "")]);
        assert_eq!(split_front_matter(text).1, "allowed-tools: body\n");
        assert_eq!(split_front_matter("---\nnever: closed\n"), ("", "---\nnever: closed\n"));
    }

    #[test]
    fn a_walk_follows_links_and_ends_although_they_loop() {
        let dir = tempfile::tempdir().unwrap();
        let root = dir.path().join("skills");
        for file in ["skills/one/SKILL.md", "skills/one/notes.md", "elsewhere/two.md"] {
            std::fs::create_dir_all(dir.path().join(file).parent().unwrap()).unwrap();
            std::fs::write(dir.path().join(file), "").unwrap();
        }
        for (target, link) in [("../elsewhere", "skills/linked"), (".", "elsewhere/again"), ("/", "skills/top")] {
            std::os::unix::fs::symlink(target, dir.path().join(link)).unwrap();
        }
        assert_eq!(markdown_files(&root), [root.join("linked/two.md"), root.join("one/SKILL.md")]);
    }
}
