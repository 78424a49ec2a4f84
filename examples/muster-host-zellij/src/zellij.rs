//! Running the `zellij` command.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use muster_core::host::{Context, HostError};

pub const SOCKET_DIR: &str = "ZELLIJ_SOCKET_DIR";
const COMMAND_TIMEOUT: Duration = Duration::from_secs(20);

/// Nothing covers the agent, and an ended session cannot be resurrected.
const CONFIG: &str = r#"
show_startup_tips false
show_release_notes false
session_serialization false
disable_session_metadata true
"#;

pub struct Zellij<'a> {
    context: &'a Context,
    program: PathBuf,
    socket_dir: PathBuf,
}

/// Where this host's sessions listen, and then where a person's own may.
///
/// The default is short enough for a socket on macOS too, and outlasts a logout.
pub fn socket_dirs(context: &Context) -> Vec<PathBuf> {
    let per_user = format!("zellij-{}", nix::unistd::getuid());
    let under = |variable, name: &str| Some(Path::new("/").join(context.var(variable)?).join(name));
    let default = Some(Path::new("/tmp").join(&per_user));
    [under(SOCKET_DIR, ""), default, under("XDG_RUNTIME_DIR", "zellij"), under("TMPDIR", &per_user)]
        .into_iter()
        .flatten()
        .collect()
}

impl<'a> Zellij<'a> {
    pub fn find(context: &'a Context) -> Result<Self, HostError> {
        let missing = || HostError::Unavailable("`zellij` was not found on PATH; install zellij 0.43".into());
        let program = context.find("zellij").ok_or_else(missing)?;
        Ok(Self { context, program, socket_dir: socket_dirs(context).remove(0) })
    }

    pub async fn create(&self, session: &str, layout: &str) -> Result<(), HostError> {
        let unwritable = |cause| HostError::failed("write zellij's layout", cause);
        // The client reads both files before it returns.
        let dir = tempfile::tempdir().map_err(unwritable)?;
        let write = |name, text| {
            let path = dir.path().join(name);
            std::fs::write(&path, text).map(|()| path.display().to_string()).map_err(unwritable)
        };
        let (config, layout) = (write("config.kdl", CONFIG)?, write("layout.kdl", layout)?);
        self.run(&[
            "--config",
            &config,
            "attach",
            "--create-background",
            session,
            "options",
            "--default-layout",
            &layout,
        ])
        .await
    }

    /// `zellij list-sessions` would call on every session, so look for this one's socket.
    pub fn has(&self, session: &str) -> bool {
        let mut versions = self.socket_dir.read_dir().into_iter().flatten().flatten();
        versions.any(|version| std::os::unix::net::UnixStream::connect(version.path().join(session)).is_ok())
    }

    /// `kill-session` does not wait, and now and then the server misses it.
    pub async fn kill(&self, session: &str) -> Result<(), HostError> {
        let deadline = Instant::now() + COMMAND_TIMEOUT;
        while self.has(session) {
            let asked = self.run(&["kill-session", session]).await;
            if Instant::now() > deadline {
                return asked
                    .and(Err(HostError::failed("end the zellij session", "its server ignores `kill-session`")));
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        Ok(())
    }

    /// Works from any shell, whatever socket directory that would pick.
    pub fn attach_argv(&self, session: &str) -> Vec<String> {
        let socket_dir = format!("{SOCKET_DIR}={}", self.socket_dir.display());
        ["/usr/bin/env", &socket_dir, &self.program.to_string_lossy(), "attach", session].map(Into::into).into()
    }

    async fn run(&self, args: &[&str]) -> Result<(), HostError> {
        let mut command = self.context.command(&self.program);
        command.env(SOCKET_DIR, &self.socket_dir).args(args).kill_on_drop(true);
        let output = tokio::time::timeout(COMMAND_TIMEOUT, command.output()).await;
        let output = output.map_err(|_| HostError::failed("run zellij", "it does not answer"))?;
        let output = output.map_err(|cause| HostError::failed("run zellij", cause))?;
        if output.status.success() {
            return Ok(());
        }
        Err(HostError::failed("run zellij", String::from_utf8_lossy(&[output.stderr, output.stdout].concat()).trim()))
    }
}
