//! `.muster.toml`, at the top of a checkout.
//!
//! It is committed, so anyone may have written it. It holds only what runs inside the fence, or narrows it.

use std::path::Path;

use serde::Deserialize;

use super::load::{deserialize, parse_table, read};
use super::{Config, WorktreeConfig};
use crate::error::{Error, ErrorKind, Result};
use crate::model::choice::GitMode;
use crate::model::limits::Resources;
use crate::sys::files::{open_untrusted, resolve};

pub(crate) const FILE: &str = ".muster.toml";

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Project {
    worktree: WorktreeConfig,
    /// The default for `--check`.
    pub check: Option<String>,
    /// They count where they are below the user's.
    pub limits: Resources,
}

impl Project {
    /// Reads the file of the checkout at `top`, if it has one.
    pub fn load(top: &Path) -> Result<Self> {
        let path = top.join(FILE);
        let loaded = match path.is_symlink() && !resolve(&path).starts_with(top) {
            true => Err("it is a link that leads outside the checkout".to_owned()),
            false => {
                read(open_untrusted(&path)).and_then(|text| text.as_deref().map_or(Ok(Self::default()), Self::parse))
            }
        };
        loaded.map_err(|why| {
            Error::new(ErrorKind::Config, format!("{}: {}", path.display(), why.trim_end_matches('.'))).with_cure(
                "Correct the file. It may hold `check`, and `setup`, `copy` and `git` under [worktree], and `memory`, `cpus` \
                 and `max_processes` under [limits]; other settings go in your own config.toml.",
            )
        })
    }

    pub fn parse(text: &str) -> Result<Self, String> {
        let table = parse_table(text)?;
        let others: Vec<String> = table
            .keys()
            .filter(|key| !["worktree", "check", "limits"].contains(&key.as_str()))
            .map(|key| format!("`{key}`"))
            .collect();
        if !others.is_empty() {
            return Err(format!("a project's file may not set {}", others.join(", ")));
        }
        let project: Self = deserialize(table)?;
        project.limits.check().map_err(|error| error.to_string())?;
        Ok(project)
    }

    /// The settings for this project's worktrees. It cannot take private git from a user who has asked for that.
    pub fn worktree(&self, config: &Config) -> WorktreeConfig {
        let (users, own) = (config.worktree.clone(), self.worktree.clone());
        WorktreeConfig {
            git: users.git.filter(|git| *git == GitMode::Private).or(own.git),
            copy: [users.copy, own.copy].concat(),
            setup: own.setup.or(users.setup),
        }
    }
}
