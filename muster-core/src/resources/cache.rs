//! A project's package cache.
//!
//! Package managers trust what is in their caches, so a confined agent gets one of its own
//! rather than a way into the user's.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::error::Result;

use crate::model::{Env, var};
use crate::sys::files::private_dir;
use crate::sys::paths::{Home, user_home};

const PACKAGE_MANAGERS: [(&str, &str); 9] = [
    ("npm_config_cache", "npm"),
    ("YARN_CACHE_FOLDER", "yarn"),
    ("BUN_INSTALL_CACHE_DIR", "bun"),
    ("PIP_CACHE_DIR", "pip"),
    ("UV_CACHE_DIR", "uv"),
    // `uvx` wants to write there even for a tool that it does not install.
    ("UV_TOOL_DIR", "uv-tools"),
    ("POETRY_CACHE_DIR", "poetry"),
    ("GOCACHE", "go-build"),
    ("GOMODCACHE", "go-mod"),
];

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct PackageCache {
    dir: PathBuf,
    /// The user's own `CARGO_HOME`. Cargo keeps its settings and its cache in one place.
    users_cargo: Option<PathBuf>,
}

impl PackageCache {
    pub fn of(home: &Home, project: &Path, env: &Env) -> Self {
        Self {
            dir: home.path().join("cache").join(super::project_key(project)),
            users_cargo: var(env, "CARGO_HOME").map(PathBuf::from).or_else(|| Some(user_home(env)?.join(".cargo"))),
        }
    }

    /// Cargo's is granted apart, so that an agent cannot put a link where [`Self::create`] writes.
    pub fn writable(&self) -> [PathBuf; 2] {
        [self.dir.join("cargo"), self.dir.join("packages")]
    }

    pub fn variables(&self) -> impl Iterator<Item = (&'static str, PathBuf)> {
        let [cargo, packages] = self.writable();
        PACKAGE_MANAGERS.into_iter().map(move |(name, dir)| (name, packages.join(dir))).chain([("CARGO_HOME", cargo)])
    }

    pub fn create(&self) -> Result<()> {
        let [cargo, packages] = self.writable();
        private_dir(&cargo)?;
        for name in ["config.toml", "config", "credentials.toml"] {
            if let Some(file) = self.users_cargo.as_ref().map(|dir| dir.join(name)).filter(|file| file.exists()) {
                let _already_linked = std::os::unix::fs::symlink(file, cargo.join(name));
            }
        }
        private_dir(&packages)
    }
}
