//! Removes the stale files that an agent's earlier runs left.
//!
//! Nothing proves that Muster made these files, so this runs as a process of its own inside the
//! launch's fence: it can remove only what the agent itself could.

use std::fs;
use std::io::ErrorKind::{NotFound, PermissionDenied, ReadOnlyFilesystem};
use std::path::Path;
use std::time::Duration;

use crate::error::{Error, Result, Trace};
use crate::sys::files::remove_tree;

/// The first argument of the process that does it.
pub(crate) const ROLE: &str = "sweep";

/// Anything younger may belong to an agent that is starting right now.
const LEAST_AGE: Duration = Duration::from_secs(120);

/// The glob pattern for a configured path, in which the user's home stands for itself.
pub(crate) fn pattern(configured: &crate::config::ConfigPath, user_home: Option<&Path>) -> Result<String> {
    let escaped = user_home.map(|home| glob::Pattern::escape(&home.to_string_lossy()));
    let pattern = configured.expanded(escaped.as_deref().map(Path::new)).to_string_lossy().into_owned();
    match glob::Pattern::new(&pattern) {
        Ok(_) if !pattern.contains("**") => Ok(pattern),
        _ => Err(Error::usage(
            format!("`{pattern}` is not a pattern for `sweep`"),
            "Use `*`, `?` and `[…]`, but not `**`.",
        )),
    }
}

pub(crate) fn run(patterns: &[String]) {
    for pattern in patterns {
        // Below the part that the user spelled out, a link could lead anywhere.
        let spelled = Path::new(pattern).ancestors().find(|dir| !dir.to_string_lossy().contains(['*', '?', '[']));
        let depth = spelled.map_or(0, |dir| dir.components().count());
        for path in glob::glob(pattern).into_iter().flatten().flatten() {
            let mut between = path.ancestors().skip(1).take_while(|dir| dir.components().count() > depth);
            let Ok(found) = path.symlink_metadata() else { continue };
            let is_old = found.modified().is_ok_and(|time| time.elapsed().is_ok_and(|age| age >= LEAST_AGE));
            if is_old && !between.any(Path::is_symlink) {
                let removed = if found.is_dir() { remove_tree(&path) } else { fs::remove_file(&path) };
                // Another launch may have swept it first, and the fence refuses what is outside the grants.
                if !removed
                    .as_ref()
                    .is_err_and(|cause| [NotFound, PermissionDenied, ReadOnlyFilesystem].contains(&cause.kind()))
                {
                    removed.or_trace(format_args!("remove {}", path.display()));
                }
            }
        }
    }
}
