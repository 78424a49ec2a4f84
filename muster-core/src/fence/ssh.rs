//! The files that ssh's system-wide config includes. ssh checks who owns each of them.

use std::path::{Path, PathBuf};

use crate::sys::files::read_untrusted;

const SYSTEM_CONFIG: &str = "/etc/ssh/ssh_config";

/// The files that it includes, directly or not, with their links resolved.
pub(crate) fn included_files() -> Vec<PathBuf> {
    let mut found = Vec::new();
    let mut pending = vec![PathBuf::from(SYSTEM_CONFIG)];
    while let Some(file) = pending.pop() {
        // A file that the user cannot read is unreadable to ssh outside the fence too.
        let Ok(text) = read_untrusted(&file) else { continue };
        for pattern in text.lines().flat_map(include_patterns) {
            let pattern = Path::new(SYSTEM_CONFIG).with_file_name("").join(pattern);
            let matches = glob::glob(&pattern.to_string_lossy()).into_iter().flatten().flatten();
            pending.extend(matches.filter_map(|path| path.canonicalize().ok()).filter(|path| !found.contains(path)));
        }
        if file != Path::new(SYSTEM_CONFIG) && !found.contains(&file) {
            pending.retain(|other| *other != file);
            found.push(file);
        }
    }
    found
}

pub(crate) fn include_patterns(line: &str) -> Vec<String> {
    match line.trim_start().split_once([' ', '\t', '=']) {
        Some((keyword, rest)) if keyword.eq_ignore_ascii_case("include") => {
            shlex::split(rest.trim_start_matches([' ', '\t', '='])).unwrap_or_default()
        }
        _ => Vec::new(),
    }
}
