//! Whether this machine knows the person's terminal. Over ssh, it often does not know a recent one.

use std::path::{Path, PathBuf};

use crate::model::{Env, var};

/// Where the usual builds of ncurses keep their entries.
const SYSTEM_DIRS: [&str; 6] = [
    "/etc/terminfo",
    "/lib/terminfo",
    "/usr/lib/terminfo",
    "/usr/local/share/terminfo",
    "/usr/share/lib/terminfo",
    "/usr/share/terminfo",
];

/// The value to use in place of `TERM`, if that is unset or has no terminfo entry.
pub(super) fn fallback_term(env: &Env) -> Option<&'static str> {
    match var(env, "TERM") {
        Some(term) if has_entry(term, env) => None,
        _ => Some("xterm-256color"),
    }
}

fn has_entry(term: &str, env: &Env) -> bool {
    let mut dirs: Vec<PathBuf> = SYSTEM_DIRS.map(PathBuf::from).into();
    dirs.extend(var(env, "TERMINFO").map(PathBuf::from));
    dirs.extend(var(env, "HOME").map(|home| Path::new(home).join(".terminfo")));
    if let Some(list) = var(env, "TERMINFO_DIRS") {
        dirs.extend(std::env::split_paths(list));
    }
    // An entry is filed under its first letter, which macOS writes in hex.
    let Some(first) = term.chars().next() else { return false };
    let subdirs = [first.to_string(), format!("{:02x}", u32::from(first))];
    dirs.iter().any(|dir| subdirs.iter().any(|subdir| dir.join(subdir).join(term).is_file()))
}
