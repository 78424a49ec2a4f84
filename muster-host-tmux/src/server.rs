//! Talking to Muster's tmux server.

use std::path::{Path, PathBuf};
use std::time::Duration;

use muster_core::host::{Context, HostError};
use tmux_interface::{Tmux, TmuxCommand};

use crate::recover::restore_socket;

const OLDEST: (u32, u32, &str) = (3, 2, "a");
/// A stopped or wedged server never answers.
const COMMAND_TIMEOUT: Duration = Duration::from_secs(20);

/// Set in a Slurm job. A server ends with the job that has started it, so each job has its own, in this directory.
pub(crate) const JOB_DIR: &str = "MUSTER_JOB_DIR";

pub(crate) struct Server<'a> {
    context: &'a Context,
    program: PathBuf,
    name: &'a str,
}

impl<'a> Server<'a> {
    pub fn of(context: &'a Context) -> Result<Self, HostError> {
        let name = context.var("MUSTER_TMUX_SERVER").unwrap_or("muster");
        if !name.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'-' || b == b'_') {
            return Err(HostError::Config(format!("MUSTER_TMUX_SERVER is `{name}`; use letters, digits, - and _")));
        }
        let missing = || HostError::Unavailable("`tmux` was not found on PATH; install tmux 3.2a or newer".into());
        Ok(Self { context, program: context.find("tmux").ok_or_else(missing)?, name })
    }

    pub fn program(&self) -> String {
        self.program.to_string_lossy().into_owned()
    }

    pub fn name(&self) -> &str {
        self.name
    }

    fn socket(&self) -> PathBuf {
        socket_dir(self.context.var(JOB_DIR).or(self.context.var("TMUX_TMPDIR"))).join(self.name)
    }

    /// Works from any shell, whatever its `TMUX_TMPDIR`.
    pub fn attach_argv(&self, target: &str) -> Vec<String> {
        let socket = self.socket().to_string_lossy().into_owned();
        [&self.program(), "-u", "-S", &socket, "attach-session", "-t", target].map(str::to_owned).into()
    }

    pub async fn check_version(&self) -> Result<(), HostError> {
        // Only a tmux that has passed this check has started the server. Its socket's file outlives it.
        if tokio::net::UnixStream::connect(self.socket()).await.is_ok() {
            return Ok(());
        }
        let said = self.invoke(Tmux::new().version()).await?;
        let said = said.map_err(|said| HostError::Unavailable(format!("`tmux -V` failed: {said}")))?;
        match is_too_old(&said) {
            true => Err(HostError::Unavailable(format!("{said} is too old; install tmux 3.2a or newer"))),
            false => Ok(()),
        }
    }

    /// Runs `commands` in one invocation. Gives what tmux printed, or else its complaint.
    pub async fn run(&self, commands: Vec<TmuxCommand<'_>>) -> Result<Result<String, String>, HostError> {
        let restored = tokio::time::timeout(COMMAND_TIMEOUT, restore_socket(&self.socket())).await;
        let restored = restored.map_err(|_| HostError::failed("reach tmux", "its server does not answer"))?;
        restored.map_err(|cause| HostError::failed("restore tmux's socket", cause))?;
        let tmux = Tmux::new().force_utf8().socket_name(self.name).file("/dev/null");
        self.invoke(commands.into_iter().fold(tmux, Tmux::add_command)).await
    }

    /// Runs a command about one session. `None` means that the session does not exist.
    pub async fn ask(&self, command: TmuxCommand<'_>) -> Result<Option<String>, HostError> {
        match self.run(vec![command]).await? {
            Ok(printed) => Ok(Some(printed)),
            Err(said) if is_gone(&said) => Ok(None),
            Err(said) => Err(HostError::failed("ask tmux", said)),
        }
    }

    async fn invoke(&self, tmux: Tmux<'_>) -> Result<Result<String, String>, HostError> {
        let mut command = self.context.command(&self.program);
        command.envs(self.context.var(JOB_DIR).map(|dir| ("TMUX_TMPDIR", dir)));
        command.args(tmux.into_command().get_args()).kill_on_drop(true);
        let output = tokio::time::timeout(COMMAND_TIMEOUT, command.output()).await;
        let output = output.map_err(|_| HostError::failed("reach tmux", "its server does not answer"))?;
        let output = output.map_err(|cause| HostError::failed("run tmux", cause))?;
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).trim().to_owned();
        // It exits 0 when it cannot make its socket.
        let has_failed = !output.status.success() || output.stderr.starts_with(b"error ");
        Ok(if has_failed { Err(text(&output.stderr)) } else { Ok(text(&output.stdout)) })
    }
}

/// tmux falls back to `/tmp` when the directory that it was given does not exist.
pub(crate) fn socket_dir(tmux_tmpdir: Option<&str>) -> PathBuf {
    let base = tmux_tmpdir.and_then(|dir| Path::new("/").join(dir).canonicalize().ok());
    base.unwrap_or_else(|| "/tmp".into()).join(format!("tmux-{}", nix::unistd::getuid()))
}

/// Whether tmux's complaint is that the session, or the whole server, is not there.
pub(crate) fn is_gone(said: &str) -> bool {
    let signs = ["can't find", "no such session", "no current", "no server running", "server exited", "lost server"];
    signs.iter().any(|sign| said.contains(sign)) || (said.contains("error connecting") && said.contains("No such file"))
}

/// An argument that ends in `;` would end the command, even after `--`.
pub(crate) fn literal(word: &str) -> String {
    word.strip_suffix(';').map_or_else(|| word.to_owned(), |start| format!("{start}\\;"))
}

/// A build with no number, such as `tmux master`, counts as new.
fn is_too_old(said: &str) -> bool {
    let version = said.trim_start_matches(|c: char| !c.is_ascii_digit());
    let Some((major, rest)) = version.split_once('.') else { return false };
    let (minor, letter) = rest.split_at(rest.find(|c: char| !c.is_ascii_digit()).unwrap_or(rest.len()));
    major.parse().ok().zip(minor.parse().ok()).is_some_and(|(major, minor)| (major, minor, letter) < OLDEST)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions() {
        for old in ["tmux 2.9a", "tmux 3.1c", "tmux 3.2", "tmux 3.2-rc"] {
            assert!(is_too_old(old), "{old}");
        }
        for new in ["tmux 3.2a", "tmux 3.10", "tmux next-3.6", "tmux master", "tmux openbsd-7.4"] {
            assert!(!is_too_old(new), "{new}");
        }
    }
}
