//! Landlock can only grant. So a path is made unreadable by granting everything beside it, and beside each directory above.

use std::path::{Path, PathBuf};

use crate::fence::Layer;
use crate::sys::files::list_dir;

/// The paths that hold all that `layer` may read. A file that is made later beside an unreadable one is not among them.
pub(super) fn roots(layer: &Layer) -> Vec<PathBuf> {
    if layer.unreadable.is_empty() {
        return Vec::new();
    }
    let exceptions = layer.readable.iter().chain(&layer.writable).map(PathBuf::as_path);
    let mut pending: Vec<PathBuf> = exceptions.chain([Path::new("/")]).map(Path::to_owned).collect();
    let mut roots = Vec::new();
    while let Some(path) = pending.pop() {
        let mut below = layer.unreadable.iter().filter(|unreadable| unreadable.starts_with(&path)).peekable();
        if below.peek().is_none() {
            roots.push(path);
        } else if below.all(|unreadable| *unreadable != path) && !path.is_symlink() {
            pending.extend(list_dir(&path));
        }
    }
    roots
}
