//! The program is an archive, which unpacks itself into the user's cache at its first start.
//!
//! Every later start runs that code, so a confined launch must not write there.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::error::{Error, Result};
use crate::model::var;
use crate::runtime::ProbeContext;
use crate::sys::files::list_dir;
use crate::sys::paths::user_dir;

/// Has `program` unpack itself outside the fence, unless it has done so since it was installed.
pub(super) fn unpack(context: &ProbeContext, program: &Path) -> Result<()> {
    let changed_at = |path: &Path| path.metadata().ok().map(|about| about.ctime());
    let platforms = list_dir(&cache(context).join("pkg"));
    let mut versions = platforms.iter().flat_map(|platform| list_dir(platform));
    if versions.any(|version| changed_at(&version) > changed_at(program)) {
        return Ok(());
    }
    match context.run(Command::new(program).args(["--no-auto-update", "--version"]), "") {
        Ok(_version) => Ok(()),
        Err(said) => Err(Error::refused(
            format!("`{} --version` failed: {}", program.display(), said.trim()),
            "Start it once by hand, so that it can unpack itself.",
        )),
    }
}

fn cache(context: &ProbeContext) -> PathBuf {
    match ["COPILOT_PKG_CACHE_HOME", "COPILOT_CACHE_HOME"].iter().find_map(|name| var(context.env, name)) {
        Some(dir) => dir.into(),
        None if cfg!(target_os = "macos") => context.user_home.join("Library/Caches/copilot"),
        None => user_dir(context.env, "XDG_CACHE_HOME", ".cache").join("copilot"),
    }
}
