//! Runs Muster sessions in a pseudo-terminal that a small process holds open. It needs no tmux.
//!
//! The holder only keeps the terminal alive. The screen, answers to terminal queries, and
//! attaching are the supervisor's work.

mod holder;

use std::io::ErrorKind::{BrokenPipe, ConnectionRefused, ConnectionReset, NotConnected, NotFound};
use std::process::{ExitCode, Stdio};
use std::time::Duration;

use muster_core::host::{Capabilities, Context, Description, Host, HostError, Launch, Terminal, async_trait};
use serde::Deserialize;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::time::timeout;

const NAME: &str = "pty";
const HOLDER_TIMEOUT: Duration = Duration::from_secs(20);

/// The host `pty`.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct PtyHost;

impl PtyHost {
    /// The host, to be registered.
    pub fn new() -> Self {
        Self
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct NoSettings {}

/// A connection to the terminal's holder, unless that is gone.
async fn connect(terminal: &Terminal) -> Result<Option<UnixStream>, HostError> {
    match UnixStream::connect(&terminal.id).await {
        Ok(stream) => Ok(Some(stream)),
        // A reset means that it exited before it accepted the connection.
        Err(cause) if matches!(cause.kind(), NotFound | ConnectionRefused | ConnectionReset) => Ok(None),
        Err(cause) => Err(HostError::failed("reach the terminal's holder", cause)),
    }
}

#[async_trait]
impl Host for PtyHost {
    fn describe(&self) -> Description {
        let mut description = Description::new(NAME, "a durable pseudo-terminal, without tmux");
        description.rank = Some(10);
        description.capabilities = Capabilities::DURABLE;
        description.headless = true;
        description.closes_itself = true;
        description
    }

    async fn check(&self, context: &Context) -> Result<(), HostError> {
        context.settings::<NoSettings>()?;
        match std::path::Path::new("/dev/ptmx").exists() {
            true => Ok(()),
            false => Err(HostError::Unavailable("this system has no /dev/ptmx; mount devpts".into())),
        }
    }

    async fn start(&self, context: &Context, launch: &Launch) -> Result<Terminal, HostError> {
        let failed = |cause: &dyn std::fmt::Display| HostError::failed("start the terminal's holder", cause);
        let mut command = context.role_command(NAME);
        command.arg(&launch.spare_socket).args(&launch.argv).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut holder = command.spawn().map_err(|cause| failed(&cause))?;
        let mut said = String::new();
        let mut stdout = BufReader::new(holder.stdout.take().expect("it was piped"));
        let why = match timeout(HOLDER_TIMEOUT, stdout.read_line(&mut said)).await {
            Ok(Ok(_)) if said.trim_end() == holder::READY => {
                return Ok(Terminal::new(launch.spare_socket.to_string_lossy()));
            }
            Ok(Err(cause)) => cause.to_string(),
            _ if said.is_empty() => "it said nothing".to_owned(),
            _ => said.trim_end().to_owned(),
        };
        match holder.kill().await {
            Ok(()) => Err(failed(&why)),
            Err(cause) => Err(failed(&format_args!("{why}; and it could not be ended: {cause}"))),
        }
    }

    async fn is_open(&self, _: &Context, terminal: &Terminal) -> Result<bool, HostError> {
        Ok(connect(terminal).await?.is_some())
    }

    async fn stop(&self, _: &Context, terminal: &Terminal) -> Result<(), HostError> {
        let Some(mut holder) = connect(terminal).await? else { return Ok(()) };
        match holder.write_all(holder::CLOSE).await {
            // It has just exited by itself.
            Err(cause) if matches!(cause.kind(), BrokenPipe | ConnectionReset | NotConnected) => return Ok(()),
            written => written.map_err(|cause| HostError::failed("close the terminal", cause))?,
        }
        let hung_up = timeout(HOLDER_TIMEOUT, holder.read(&mut [0])).await;
        hung_up.map(drop).map_err(|_| HostError::failed("close the terminal", "its holder does not answer"))
    }

    fn serve_role(&self, args: &[String]) -> ExitCode {
        holder::serve(args)
    }
}
