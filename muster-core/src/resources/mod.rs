//! What a launch is given besides its process, and how that is taken away again.

pub(crate) mod git;
pub(crate) mod identity;
pub(crate) mod litter;
pub(crate) mod mcp;
pub(crate) mod packed_refs;
pub(crate) mod plugin;
pub(crate) mod provisions;
pub(crate) mod remains;
pub(crate) mod scratch;
pub(crate) mod sockets;
pub(crate) mod tools;
pub(crate) mod worktree;

use std::path::Path;

use crate::model::address::slug;
use crate::model::text::{digest, head};

/// A directory name for what belongs to one project: readable, and unique to its path.
fn project_key(project: &Path) -> String {
    let name = slug(&project.file_name().unwrap_or_default().to_string_lossy());
    format!("{}-{}", head(&name, 40), &digest(project.as_os_str().as_encoded_bytes())[..12])
}
