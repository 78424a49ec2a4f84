//! The surroundings of one case.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;

use serde_json::{Map, Value};
use tempfile::TempDir;

use crate::host::context::process_env;
use crate::host::{Context, Description};

/// A longer temporary directory leaves no room for sockets.
const SHORT: usize = 20;

/// The directory, environment and settings that a host gets in one case.
#[derive(Debug)]
pub struct Setup {
    dir: TempDir,
    env: BTreeMap<String, String>,
    settings: Map<String, Value>,
}

impl Setup {
    pub(super) fn new() -> io::Result<Self> {
        let base = Some(std::env::temp_dir()).filter(|dir| dir.as_os_str().len() <= SHORT);
        let dir = TempDir::with_prefix_in("mc", base.unwrap_or_else(|| PathBuf::from("/tmp")))?;
        let mut env = process_env();
        for name in ["HOME", "TMPDIR", "XDG_RUNTIME_DIR"] {
            env.insert(name.into(), dir.path().to_string_lossy().into_owned());
        }
        Ok(Self { dir, env, settings: Map::new() })
    }

    /// A short directory that is removed after the case. `HOME`, `TMPDIR` and `XDG_RUNTIME_DIR`
    /// name it.
    pub fn dir(&self) -> PathBuf {
        self.dir.path().to_owned()
    }

    /// Sets a variable of the caller. As in a launch, the host sees it only if it is a usual one
    /// or one that the host declares.
    pub fn var(&mut self, name: impl Into<String>, value: impl AsRef<std::ffi::OsStr>) -> &mut Self {
        self.env.insert(name.into(), value.as_ref().to_string_lossy().into_owned());
        self
    }

    /// Sets a key of the host's `[hosts.NAME]` table.
    pub fn setting(&mut self, key: impl Into<String>, value: impl Into<Value>) -> &mut Self {
        self.settings.insert(key.into(), value.into());
        self
    }

    pub(super) fn context(&self, host: &Description, more_settings: Map<String, Value>) -> io::Result<Context> {
        let settings = self.settings.clone().into_iter().chain(more_settings).collect();
        Ok(Context::new(host, std::env::current_exe()?, settings, &self.env))
    }
}
