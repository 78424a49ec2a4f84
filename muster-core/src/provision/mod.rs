//! All that must be on disk before a launch's first process starts.

mod executable;
pub(crate) mod sockets;
pub(crate) mod tools;

use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use self::tools::PackageCache;
use crate::error::{ErrorContext, Result};
use crate::fence::tool;
use crate::git::{Repository, packed_refs};
use crate::model::id::LaunchId;
use crate::scratch::Scratch;
use crate::sys::files::{copy_tree, private_dir, private_file};
use crate::sys::paths::Home;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Provisions {
    pub files: Vec<NewFile>,
    /// From and to.
    pub copies: Vec<(PathBuf, PathBuf)>,
    /// A target, and the path of a link to it.
    pub links: Vec<(PathBuf, PathBuf)>,
    /// Granted directories. The kernel can grant only what exists.
    pub dirs: Vec<PathBuf>,
    pub cache: Option<PackageCache>,
    /// The repository that the launch can write.
    pub repository: Option<Repository>,
    /// The lock files that Muster's worktrees of that repository lack.
    pub worktree_locks: Vec<PathBuf>,
    pub tool_wrapper: Option<tool::WrapperConfig>,
    pub has_relay: bool,
    /// The relay's copy of Muster is needed for something other than MCP, such as ssh through the proxy.
    pub runs_muster: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct NewFile {
    pub path: PathBuf,
    content: String,
    mode: u32,
}

impl NewFile {
    pub fn text(path: PathBuf, content: String) -> Self {
        Self { path, content, mode: 0o600 }
    }

    pub fn program(path: PathBuf, content: String) -> Self {
        Self { path, content, mode: 0o700 }
    }
}

/// What a launch must hold until its last process is gone.
#[must_use]
pub(crate) struct Lease {
    _packed_refs: Option<packed_refs::Lease>,
}

impl Provisions {
    /// Adds what `other` needs, which is for another command in the same scratch directory.
    pub fn include(&mut self, other: Self) {
        fn add_new<T>(own: &mut Vec<T>, others: Vec<T>, path: impl Fn(&T) -> &PathBuf) {
            let taken: std::collections::HashSet<PathBuf> = own.iter().map(|item| path(item).clone()).collect();
            own.extend(others.into_iter().filter(|item| !taken.contains(path(item))));
        }
        let Self {
            files,
            copies,
            links,
            dirs,
            cache,
            repository,
            worktree_locks: _,
            tool_wrapper: _,
            has_relay: _,
            runs_muster,
        } = other;
        add_new(&mut self.files, files, |file| &file.path);
        add_new(&mut self.copies, copies, |(_, to)| to);
        add_new(&mut self.links, links, |(_, at)| at);
        self.dirs.extend(dirs);
        self.runs_muster |= runs_muster;
        self.cache = self.cache.take().or(cache);
        self.repository = self.repository.take().or(repository);
    }

    pub fn create(&self, home: &Home, id: LaunchId, scratch: Option<&Scratch>) -> Result<Lease> {
        if let Some(scratch) = scratch {
            scratch.create(id)?;
            if let Some(config) = &self.tool_wrapper {
                executable::pin(home, &tool::configure(&scratch.tool(), config)?)?;
            }
            if self.has_relay || self.runs_muster {
                executable::pin(home, &scratch.relay())?;
            }
        }
        for NewFile { path, content, mode } in &self.files {
            create_parent(path)?;
            let file = private_file().create_new(true).mode(*mode).open(path);
            file.and_then(|mut file| file.write_all(content.as_bytes()))
                .context(format_args!("write {}", path.display()))?;
        }
        // An earlier agent could have left a link where its state was.
        for (from, to) in self.copies.iter().filter(|(from, _)| from.canonicalize().is_ok_and(|real| real == *from)) {
            create_parent(to)?;
            copy_tree(from, to).context(format_args!("copy {}", from.display()))?;
        }
        for (target, path) in &self.links {
            create_parent(path)?;
            std::os::unix::fs::symlink(target, path).context(format_args!("create {}", path.display()))?;
        }
        if let Some(cache) = &self.cache {
            cache.create()?;
        }
        for dir in self.dirs.iter().filter(|path| !path.exists()) {
            private_dir(dir)?;
        }
        for lock in &self.worktree_locks {
            crate::worktree::write_lock(lock)?;
        }
        let packed_refs = match &self.repository {
            Some(repository) => repository.prepare_for_writing()?,
            None => None,
        };
        Ok(Lease { _packed_refs: packed_refs })
    }
}

fn create_parent(path: &Path) -> Result<()> {
    path.parent().map_or(Ok(()), private_dir)
}
