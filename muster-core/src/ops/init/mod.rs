//! `init`: settings that suit a project, and a user who has none.

mod hosts;
mod project;

use std::io::Write;
use std::path::PathBuf;

use serde::Serialize;

use super::Muster;
use crate::config::project::FILE;
use crate::error::{Error, ErrorContext, Result};
use crate::sys::files::{private_dir, private_file};
use crate::worktree;
use crate::worktree::start::Source;

const USER_CONFIG: &str = include_str!("config.toml");

/// A file of settings that Muster proposes.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct NewConfig {
    /// Where it goes.
    pub path: PathBuf,
    /// What it would hold.
    pub text: String,
    /// There is a file in its place already.
    pub exists: bool,
}

impl NewConfig {
    fn at(path: PathBuf, text: String) -> Self {
        Self { exists: path.symlink_metadata().is_ok(), path, text }
    }

    /// Writes the file. It fails if there is one.
    pub fn write(&self) -> Result<()> {
        let path = &self.path;
        let mut options = private_file();
        if path.ends_with(FILE) {
            std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o666);
        }
        path.parent().map(private_dir).transpose()?;
        let mut file = options.create_new(true).open(path).context(format_args!("create {}", path.display()))?;
        let written = file.write_all(self.text.as_bytes());
        // Half a file would never be written again.
        written.inspect_err(|_| crate::sys::files::discard_file(path)).context(format_args!("write {}", path.display()))
    }
}

impl Muster {
    /// The `.muster.toml` for the checkout that the caller is in: the setup command for its lock files, the ignored
    /// files that are worth copying, and private git. Nothing is written. It blocks while git runs.
    pub fn propose_project_config(&self) -> Result<NewConfig> {
        self.require_local("set a project up")?;
        let (home, cwd) = (&self.caller_context.home, self.caller_context.cwd.as_deref());
        let repository = cwd.and_then(|cwd| worktree::repository_at(home, cwd)).ok_or_else(|| {
            Error::usage("this directory is not in a git checkout", "Go to your project, or run `git init` first.")
        })?;
        let top = worktree::users_checkout(home, &repository.top);
        let ignored = Source::at(&self.launcher().git(&self.config()?, false)?, &top)?.ignored()?;
        Ok(NewConfig::at(top.join(FILE), project::settings(&top, &ignored)))
    }

    /// The hosts that the user's package managers, and the remotes of the checkout that the caller is in, are set to. They
    /// suit `[fence] allow_hosts`. It blocks while it asks those programs.
    pub fn propose_hosts(&self) -> Result<Vec<crate::AllowedHost>> {
        self.require_local("set a user up")?;
        let (home, cwd) = (&self.caller_context.home, self.caller_context.cwd.as_deref());
        let remotes = match cwd.and_then(|cwd| worktree::repository_at(home, cwd)) {
            Some(repository) => {
                let top = worktree::users_checkout(home, &repository.top);
                Source::at(&self.launcher().git(&self.config()?, false)?, &top)?.remotes()?
            }
            None => String::new(),
        };
        Ok(hosts::in_use(&self.caller_context.env, &remotes))
    }

    /// A `config.toml` with defaults that suit work on tickets better than the built-in ones. Nothing is written.
    pub fn propose_user_config(&self) -> Result<NewConfig> {
        self.require_local("set a user up")?;
        Ok(NewConfig::at(self.caller_context.home.config(), USER_CONFIG.to_owned()))
    }
}
