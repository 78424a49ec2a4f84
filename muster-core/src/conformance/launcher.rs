//! Starting a terminal from another process, as `muster run` does.

use std::os::unix::process::CommandExt;
use std::process::{ExitCode, Stdio};
use std::sync::Arc;

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::Child;

use super::bench::Bench;
use super::session::Session;
use super::{Verdict, probe, within};
use crate::host::{Context, Host, HostError, Launch, Terminal};

pub(super) const ROLE: &str = "conformance-launcher";
/// Sets the answer apart from anything that the host prints.
const MARK: &str = "started: ";

/// A process that has a secret in its environment, and has started a terminal.
pub(super) struct Launcher(Child);

impl Launcher {
    pub async fn start(bench: &Bench) -> Verdict<(Self, Session)> {
        let (launch, listener) = bench.launch("1", &[])?;
        let mut command = std::process::Command::new(std::env::current_exe()?);
        command.arg(ROLE).env(probe::SECRET, "1").stdin(Stdio::piped()).stdout(Stdio::piped()).process_group(0);
        let mut child = tokio::process::Command::from(command).kill_on_drop(true).spawn()?;
        let request = format!("{}\n", serde_json::to_string(&(&bench.context, launch))?);
        child.stdin.as_mut().expect("it was piped").write_all(request.as_bytes()).await?;
        let mut lines = BufReader::new(child.stdout.take().expect("it was piped")).lines();
        let started: Result<Terminal, HostError> = loop {
            let line = within("`start` to return", lines.next_line()).await??.ok_or("`start` crashed")?;
            if let Some((_, answer)) = line.split_once(MARK) {
                break serde_json::from_str(answer)?;
            }
        };
        let session = bench.adopt(started.map_err(|error| format!("`start` failed: {error}"))?, &listener).await?;
        Ok((Self(child), session))
    }

    /// Ends it with its whole process group, as a caller's time limit would.
    pub async fn kill(mut self) -> Verdict {
        let leader = self.0.id().expect("it has not been waited for");
        killpg(Pid::from_raw(leader.try_into()?), Signal::SIGKILL)?;
        self.0.wait().await?;
        Ok(())
    }
}

pub(super) async fn main(host: impl Future<Output = Result<Arc<dyn Host>, HostError>>) -> ExitCode {
    let request = std::io::stdin().lines().next().and_then(Result::ok).unwrap_or_default();
    let Ok((context, launch)) = serde_json::from_str::<(Context, Launch)>(&request) else { return ExitCode::FAILURE };
    let started = async { host.await?.start(&context, &launch).await }.await;
    println!("{MARK}{}", serde_json::to_string(&started).expect("it is plain data"));
    // Stay until the suite kills this process or closes its input.
    match tokio::task::spawn_blocking(|| std::io::copy(&mut std::io::stdin(), &mut std::io::sink())).await {
        Ok(Ok(_)) => ExitCode::SUCCESS,
        _ => ExitCode::FAILURE,
    }
}
