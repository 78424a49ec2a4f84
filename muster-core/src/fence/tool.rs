//! The wrapper through which an agent runs its tool commands, and which adds the tool layer.
//!
//! It is Muster's own executable under the name of a shell, with its config in a file beside it.
//! Neither can be written from inside the fence.

use std::convert::Infallible;
use std::ffi::OsString;
use std::fs;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde::{Deserialize, Serialize};

use super::secrets::is_secret_variable;
use super::{Kernel, Layer};
use crate::error::{ErrorContext, Result};
use crate::model::{Env, var};
use crate::sys::files::{private_dir, replace, resolve};

/// The names that the wrapper can have. An agent tells the kind of shell from its file name, so the wrapper takes the
/// real shell's name, or the first of these if that is not listed.
const NAMES: [&str; 5] = ["bash", "zsh", "sh", "dash", "ksh"];
const CONFIG_FILE: &str = "tool-fence.json";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct WrapperConfig {
    pub kernel: Kernel,
    pub layer: Layer,
    pub shell: Shell,
    /// Variables to change for tool commands; `None` removes one.
    pub env: Vec<(String, Option<String>)>,
    pub stand_in: Option<StandIn>,
    /// If set, the variables that look like secrets are removed, apart from those named here.
    #[serde(default)]
    pub secrets_but: Option<Vec<String>>,
}

/// A directory that the agent takes for its project. A command that it starts there runs in the real one.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct StandIn {
    pub dir: PathBuf,
    pub real: PathBuf,
}

/// The real shell.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Shell {
    At(PathBuf),
    /// The shell that the agent names in `SHELL` for each command, if that is bash or zsh, and otherwise this one.
    ChosenOr(PathBuf),
}

impl Shell {
    /// The bash on `PATH`, or else `/bin/sh`.
    pub fn usual(env: &Env) -> PathBuf {
        which::which_in("bash", var(env, "PATH"), "/").unwrap_or_else(|_| "/bin/sh".into())
    }

    /// The wrapper for it in `dir`.
    pub fn wrapper(&self, dir: &Path) -> PathBuf {
        let (Self::At(shell) | Self::ChosenOr(shell)) = self;
        dir.join(NAMES.into_iter().find(|name| shell.ends_with(name)).unwrap_or(NAMES[0]))
    }

    fn program(&self) -> PathBuf {
        match self {
            Self::At(shell) => shell.clone(),
            Self::ChosenOr(fallback) => match std::env::var_os("SHELL").map(PathBuf::from) {
                Some(chosen) if chosen.ends_with("bash") || chosen.ends_with("zsh") => chosen,
                _ => fallback.clone(),
            },
        }
    }
}

/// Writes the wrapper's config into `dir`, and gives the path at which Muster's executable must be put.
pub(crate) fn configure(dir: &Path, config: &WrapperConfig) -> Result<PathBuf> {
    private_dir(dir)?;
    replace(&dir.join(CONFIG_FILE), &serde_json::to_vec(config).context("describe the tool fence")?)?;
    Ok(config.shell.wrapper(dir))
}

/// Whether a process with this first argument was started as the wrapper.
pub(crate) fn is_wrapper(argv0: &Path) -> bool {
    argv0.file_name().is_some_and(|name| NAMES.iter().any(|known| name == *known))
}

/// Enters the tool layer and becomes the shell. A lone argument that is no option is a script.
pub(crate) fn serve(args: &[OsString]) -> Result<Infallible> {
    let path = std::env::current_exe().context("find the tool wrapper")?.with_file_name(CONFIG_FILE);
    let config = fs::read(&path).and_then(|json| Ok(serde_json::from_slice::<WrapperConfig>(&json)?));
    let config = config.context(format_args!("read {}", path.display()))?;
    super::os::enter_tool_layer(&config.kernel, &config.layer)?;
    let program = config.shell.program();
    let mut shell = Command::new(&program);
    if matches!(args, [script] if !script.as_encoded_bytes().starts_with(b"-")) {
        shell.arg("-c");
    }
    if let Some(revealed) = &config.secrets_but {
        for (name, value) in std::env::vars_os() {
            let text = name.to_string_lossy();
            if is_secret_variable(&text, &value.to_string_lossy()) && !revealed.iter().any(|kept| *kept == text) {
                shell.env_remove(&name);
            }
        }
    }
    for (name, value) in &config.env {
        match value {
            Some(value) => shell.env(name, value),
            None => shell.env_remove(name),
        };
    }
    let is_current = |dir: &Path| std::env::current_dir().is_ok_and(|current| current == resolve(dir));
    if let Some(StandIn { real, .. }) = config.stand_in.filter(|stand_in| is_current(&stand_in.dir)) {
        shell.current_dir(&real).env("PWD", &real);
    }
    Err(shell.args(args).exec()).context(format_args!("run {}", program.display()))
}
