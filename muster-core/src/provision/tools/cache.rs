//! A project's package cache.
//!
//! Package managers trust what is in their caches, so a confined agent gets one of its own
//! rather than a way into the user's.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::ToolEnv;
use crate::error::{ErrorContext, Result, Tolerate};
use crate::model::Env;
use crate::scratch::Scratch;
use crate::sys::files::private_dir;
use crate::sys::paths::{Home, user_dir};

/// Each variable, and its directory in the cache.
///
/// `XDG_CACHE_HOME` is not among them: it would also hide the browsers and models that the user has installed.
const LOCATIONS: [(&str, &str); 31] = [
    ("npm_config_cache", "npm"),
    ("npm_package_config_node_gyp_devdir", "node-gyp"),
    ("COREPACK_HOME", "corepack"),
    ("YARN_CACHE_FOLDER", "yarn"),
    ("YARN_GLOBAL_FOLDER", "yarn-global"),
    ("PNPM_HOME", "pnpm"),
    ("pnpm_config_store_dir", "pnpm/store"),
    ("pnpm_config_cache_dir", "pnpm/cache"),
    ("pnpm_config_state_dir", "pnpm/state"),
    ("BUN_INSTALL_CACHE_DIR", "bun"),
    ("DENO_DIR", "deno"),
    ("PIP_CACHE_DIR", "pip"),
    ("UV_CACHE_DIR", "uv"),
    // `uvx` wants to write there even for a tool that it does not install.
    ("UV_TOOL_DIR", "uv-tools"),
    ("POETRY_CACHE_DIR", "poetry"),
    ("PDM_CACHE_DIR", "pdm"),
    ("HATCH_CACHE_DIR", "hatch"),
    ("HATCH_DATA_DIR", "hatch-data"),
    ("PIPENV_CACHE_DIR", "pipenv"),
    ("VIRTUALENV_OVERRIDE_APP_DATA", "virtualenv"),
    ("PRE_COMMIT_HOME", "pre-commit"),
    ("GOCACHE", "go-build"),
    ("GOMODCACHE", "go-mod"),
    // Go keeps the state of its checksum database there.
    ("GOPATH", "go"),
    ("GOLANGCI_LINT_CACHE", "golangci-lint"),
    ("STATICCHECK_CACHE", "staticcheck"),
    ("MAVEN_USER_HOME", "maven"),
    ("COURSIER_CACHE", "coursier"),
    ("CCACHE_DIR", "ccache"),
    ("SCCACHE_DIR", "sccache"),
    ("MISE_CACHE_DIR", "mise"),
];

/// A tool that keeps its settings and its cache in one directory.
struct ToolHome {
    variable: &'static str,
    /// Its directory in the cache. The user's own is this with a dot in front.
    name: &'static str,
    /// What the cache links to the user's own.
    settings: &'static [&'static str],
}

const TOOL_HOMES: [ToolHome; 2] = [
    ToolHome { variable: "CARGO_HOME", name: "cargo", settings: &["config.toml", "config", "credentials.toml"] },
    ToolHome {
        variable: "GRADLE_USER_HOME",
        name: "gradle",
        settings: &["gradle.properties", "init.gradle", "init.gradle.kts", "init.d"],
    },
];

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct PackageCache {
    dir: PathBuf,
    /// The user's own directory for each of [`TOOL_HOMES`].
    users_homes: [PathBuf; TOOL_HOMES.len()],
    users_maven_repository: PathBuf,
}

impl PackageCache {
    pub fn of(home: &Home, project: &Path, env: &Env) -> Self {
        Self {
            dir: home.path().join("cache").join(crate::sys::paths::project_key(project)),
            users_homes: TOOL_HOMES.map(|tool| user_dir(env, tool.variable, &format!(".{}", tool.name))),
            users_maven_repository: user_dir(env, "MAVEN_USER_HOME", ".m2").join("repository"),
        }
    }

    fn packages(&self) -> PathBuf {
        self.dir.join("packages")
    }

    /// Each tool's home is granted apart, so that an agent cannot put a link where [`Self::create`] writes.
    pub fn writable(&self) -> impl Iterator<Item = PathBuf> {
        TOOL_HOMES.iter().map(|tool| self.dir.join(tool.name)).chain([self.packages()])
    }

    pub(super) fn set_variables(&self, tools: &mut ToolEnv, scratch: &Scratch) {
        for (name, dir) in LOCATIONS {
            tools.set(name, self.packages().join(dir));
        }
        for tool in TOOL_HOMES {
            tools.set(tool.variable, self.dir.join(tool.name));
        }
        tools.set_java_property("maven.repo.local", &self.packages().join("maven/repository"));
        // From 3.9 on, Maven reads what the user has installed from there.
        tools.set_java_property("maven.repo.local.tail", &self.users_maven_repository);
        // Another launch's daemon is in another fence, and must not get this one's builds.
        tools.set_java_property("org.gradle.daemon.registry.base", &scratch.temporary().join("gradle-daemon"));
    }

    pub fn create(&self) -> Result<()> {
        for (tool, users) in TOOL_HOMES.iter().zip(&self.users_homes) {
            let own = self.dir.join(tool.name);
            private_dir(&own)?;
            for name in tool.settings.iter().filter(|name| users.join(name).exists()) {
                std::os::unix::fs::symlink(users.join(name), own.join(name))
                    .tolerate(std::io::ErrorKind::AlreadyExists)
                    .context(format_args!("create {}", own.join(name).display()))?;
            }
        }
        private_dir(&self.packages())
    }
}
