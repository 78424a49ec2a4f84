//! Reads the `.env` files from which agents take variables. A file that cannot be read sets none.

use std::path::Path;

use crate::sys::files::read_untrusted;

/// The variables that `file` sets.
pub(super) fn names(file: &Path) -> Vec<String> {
    let name_in = |line: &str| assignment(line).split(['=', ':']).next().unwrap_or_default().trim().to_owned();
    read_untrusted(file).unwrap_or_default().lines().map(name_in).collect()
}

/// The first of `wanted` that `file` sets.
pub(super) fn first_set<'n>(file: &Path, wanted: &[&'n str]) -> Option<&'n str> {
    let set = names(file);
    wanted.iter().copied().find(|name| set.iter().any(|known| known == name))
}

/// The value that `file` gives to the variable `name`.
pub(super) fn value(file: &Path, name: &str) -> Option<String> {
    let text = read_untrusted(file).ok()?;
    let value = text.lines().find_map(|line| assignment(line).strip_prefix(name)?.trim().strip_prefix('='))?;
    shlex::split(value)?.into_iter().next()
}

fn assignment(line: &str) -> &str {
    line.trim().trim_start_matches("export ")
}
