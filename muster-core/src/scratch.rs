//! A launch's private temporary directory.
//!
//! ```text
//! scratch/<runtime>/<launch id>/   reached by a short link in the run directory
//!   .muster-owned                  the manifest
//!   bin/  tool/  setup/            programs for `PATH`, the tool wrapper, and settings for the agent
//!   w/  w/tmp/  w/run/             the only part that the launch can write
//! ```

use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::error::{Error, ErrorContext, Result, Tolerate, Trace};
use crate::model::id::{LaunchId, Process};
use crate::sys::files::{discard_file, list_dir, private_dir, private_file, read_untrusted, remove_tree};
use crate::sys::os;
use crate::sys::paths::{Home, RunDir};

const MANIFEST: &str = ".muster-owned";
const MANIFEST_VERSION: u32 = 1;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Scratch {
    pub dir: PathBuf,
    /// The short way to `dir`.
    pub link: PathBuf,
}

/// The proof that Muster made a directory, and for whom.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Manifest {
    version: u32,
    pub launch_id: LaunchId,
    /// A directory that was copied or moved is no longer the one that Muster made.
    path: PathBuf,
    pub link: PathBuf,
    boot: String,
    owner: Process,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pid_namespace: Option<u32>,
}

impl Manifest {
    /// An owner in another pid namespace cannot be seen, so it is taken to be alive.
    pub fn owner_may_live(&self) -> bool {
        let is_unseen = self.pid_namespace.is_some_and(|theirs| Some(theirs) != os::pid_namespace());
        self.boot == os::boot() && (is_unseen || self.owner.is_alive())
    }
}

impl Scratch {
    pub fn of(home: &Home, run_dir: &RunDir, runtime: &str, id: LaunchId) -> Self {
        Self { dir: home.scratch_root().join(runtime).join(id.to_string()), link: run_dir.link(id) }
    }

    /// The part that the launch can write.
    pub fn writable(&self) -> PathBuf {
        self.dir.join("w")
    }

    /// `TMPDIR`, by the short way.
    pub fn temporary(&self) -> PathBuf {
        self.link.join("w/tmp")
    }

    /// Programs for the launch's `PATH`, by the short way.
    pub fn bin(&self) -> PathBuf {
        self.link.join("bin")
    }

    /// The directory of the tool wrapper, by the short way.
    pub fn tool(&self) -> PathBuf {
        self.link.join("tool")
    }

    /// The copy of Muster through which the agent reaches its MCP servers, by the short way.
    pub fn relay(&self) -> PathBuf {
        self.link.join("muster-relay")
    }

    pub fn variables(&self) -> [(&'static str, PathBuf); 3] {
        [("MUSTER_SCRATCH", "w"), ("TMPDIR", "w/tmp"), ("XDG_RUNTIME_DIR", "w/run")]
            .map(|(name, dir)| (name, self.link.join(dir)))
    }

    /// Makes the link again if it has been deleted.
    pub fn restore_link(&self) -> Result<()> {
        let made = symlink(&self.dir, &self.link).tolerate(std::io::ErrorKind::AlreadyExists);
        made.context(format_args!("create {}", self.link.display()))
    }

    /// Makes it, owned by this process.
    pub fn create(&self, launch_id: LaunchId) -> Result<()> {
        // A restart may have emptied /tmp.
        self.link.parent().map(|dir| RunDir(dir.to_owned()).create()).transpose()?;
        private_dir(&self.dir)?;
        let manifest = Manifest {
            version: MANIFEST_VERSION,
            launch_id,
            path: self.dir.clone(),
            link: self.link.clone(),
            boot: os::boot().to_owned(),
            owner: Process::current().context("identify this process")?,
            pid_namespace: os::pid_namespace(),
        };
        let path = self.dir.join(MANIFEST);
        let write = || std::io::Write::write_all(&mut private_file().open(&path)?, &serde_json::to_vec(&manifest)?);
        if let Err(cause) = write() {
            // Without its manifest, nothing could ever remove it.
            discard_file(&path);
            fs::remove_dir(&self.dir).or_trace(format_args!("remove {}", self.dir.display()));
            return Err(cause).context(format_args!("write {}", path.display()));
        }
        self.restore_link()?;
        ["", "tmp", "run"].into_iter().try_for_each(|dir| private_dir(&self.writable().join(dir)))
    }
}

/// Checks that `dir` is a scratch directory that this user's Muster made at this very path.
pub(crate) fn prove(dir: &Path) -> Result<Manifest, String> {
    let is_own = |path: &Path, is_right: fn(&fs::Metadata) -> bool| {
        path.symlink_metadata().is_ok_and(|found| is_right(&found) && found.uid() == nix::unistd::geteuid().as_raw())
    };
    if !is_own(dir, fs::Metadata::is_dir) || dir.parent().is_none_or(Path::is_symlink) {
        return Err("it is a link, not a directory, or another user's".into());
    }
    let path = dir.join(MANIFEST);
    let text = read_untrusted(&path).ok().filter(|_| is_own(&path, fs::Metadata::is_file));
    let manifest: Manifest =
        text.and_then(|text| serde_json::from_str(&text).ok()).ok_or("it has no manifest of Muster's")?;
    if manifest.version != MANIFEST_VERSION || manifest.path != dir || !dir.ends_with(manifest.launch_id.to_string()) {
        return Err("its manifest is for another directory".into());
    }
    Ok(manifest)
}

/// Whether `dir` is what a crash leaves just before the manifest is written, or just after it goes: it
/// holds not one byte.
pub(crate) fn is_blank(dir: &Path) -> bool {
    let is_unwritten = |path: &PathBuf| {
        path.ends_with(MANIFEST) && path.symlink_metadata().is_ok_and(|found| found.is_file() && found.len() == 0)
    };
    !dir.is_symlink() && dir.is_dir() && list_dir(dir).iter().all(is_unwritten)
}

/// Removes a scratch directory and its link, if it can be proved to be one.
pub(crate) fn remove(dir: &Path) -> Result<()> {
    if is_blank(dir) {
        discard_file(&dir.join(MANIFEST));
    }
    if fs::remove_dir(dir).is_ok() || dir.symlink_metadata().is_err() {
        return Ok(());
    }
    let manifest =
        prove(dir).map_err(|why| Error::refused(format!("{} was kept: {why}", dir.display()), "Remove it by hand."))?;
    if manifest.link.read_link().is_ok_and(|target| target == dir) {
        discard_file(&manifest.link);
    }
    // The manifest goes last, so that a removal that is cut short can be finished.
    let empty = || {
        for entry in fs::read_dir(dir)?.flatten().filter(|entry| entry.file_name() != MANIFEST) {
            if entry.file_type()?.is_dir() { remove_tree(&entry.path())? } else { fs::remove_file(entry.path())? }
        }
        remove_tree(dir)
    };
    empty().context(format_args!("remove {}", dir.display()))
}

/// Everything that lies where scratch directories do.
pub(crate) fn candidates(home: &Home) -> Vec<PathBuf> {
    list_dir(&home.scratch_root())
        .iter()
        .filter(|runtime| !runtime.is_symlink())
        .flat_map(|dir| list_dir(dir))
        .collect()
}
