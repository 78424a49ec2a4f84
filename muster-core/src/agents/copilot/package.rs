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

/// Links that give the launch the code which Node compiled when the program was last started by hand.
///
/// Node keeps that in `TMPDIR`, and each launch has its own, so that none can leave code for the next. Only the few large
/// entries are worth a link. Node checks each against its source, and replaces the link if it is out of date.
pub(super) fn compiled_code(context: &ProbeContext) -> Vec<(PathBuf, PathBuf)> {
    const CACHE: &str = "node-compile-cache";
    const LEAST_BYTES: u64 = 256 << 10;
    let Some(scratch) = context.scratch else { return Vec::new() };
    let by_hand = Path::new(var(context.env, "TMPDIR").unwrap_or("/tmp"));
    let user = nix::unistd::geteuid().as_raw();
    let is_worth_it = |path: &PathBuf| {
        path.symlink_metadata().is_ok_and(|file| file.is_file() && file.uid() == user && file.len() >= LEAST_BYTES)
    };
    let entries = list_dir(&by_hand.join(CACHE)).into_iter().flat_map(|version| list_dir(&version)).filter(is_worth_it);
    let link = |entry: PathBuf| {
        let at = scratch.temporary().join(entry.strip_prefix(by_hand).ok()?);
        (entry.is_absolute() && entry.to_str().is_some()).then_some((entry, at))
    };
    entries.filter_map(link).collect()
}

fn cache(context: &ProbeContext) -> PathBuf {
    match ["COPILOT_PKG_CACHE_HOME", "COPILOT_CACHE_HOME"].iter().find_map(|name| var(context.env, name)) {
        Some(dir) => dir.into(),
        None if cfg!(target_os = "macos") => context.user_home.join("Library/Caches/copilot"),
        None => user_dir(context.env, "XDG_CACHE_HOME", ".cache").join("copilot"),
    }
}
