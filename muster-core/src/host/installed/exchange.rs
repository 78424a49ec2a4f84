//! Running an installed host once, within bounds of time and memory.

use std::io;
use std::os::fd::AsFd;
use std::process::{Output, Stdio};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::process::Command;

use crate::host::process_group::GroupLeader;
use crate::host::protocol::VERSION;

/// The most that a host may print on either stream.
const LIMIT: usize = 1 << 20;

/// A breach of the protocol. Each message completes the sentence "the host, asked to start, …".
#[derive(Debug, thiserror::Error)]
pub(super) enum Fault {
    #[error("could not be run: {0}")]
    Io(#[from] io::Error),
    #[error("did not finish within {0:?}")]
    Hung(Duration),
    #[error("printed more than 1 MiB")]
    Endless,
    #[error("crashed ({0})")]
    Crashed(String),
    #[error("printed no reply")]
    Silent,
    #[error("printed {0:?}, which is not a reply")]
    Rubbish(String),
    #[error("gave a reply of the wrong form: {0}")]
    Misshapen(serde_json::Error),
    #[error("answered in protocol {0}, and this Muster speaks {VERSION}")]
    Version(u64),
}

impl Fault {
    pub fn cure(&self) -> &'static str {
        match self {
            Self::Version(theirs) if *theirs > VERSION => "upgrade Muster",
            Self::Version(_) => "upgrade the host",
            _ => "repair or reinstall it, or pick another host",
        }
    }
}

/// Gives what `command` had printed when it exited. A daemon that it leaves may hold the pipes
/// open for ever, so their end is not waited for.
pub(super) async fn run(mut command: Command, input: &[u8], time_limit: Duration) -> Result<Output, Fault> {
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0);
    // An abandoned host is killed, with the helpers that it was waiting for.
    let mut group = GroupLeader(command.spawn()?);
    let mut stdin = group.0.stdin.take().expect("it was piped");
    let mut stdout = Capture::of(group.0.stdout.take());
    let mut stderr = Capture::of(group.0.stderr.take());
    let write = async move {
        // A host need not read its request.
        if let Err(cause) = stdin.write_all(input).await
            && cause.kind() != io::ErrorKind::BrokenPipe
        {
            return Fault::Io(cause);
        }
        drop(stdin);
        std::future::pending().await
    };
    let status = tokio::select! {
        status = group.0.wait() => status?,
        fault = write => return Err(fault),
        fault = stdout.follow() => return Err(fault),
        fault = stderr.follow() => return Err(fault),
        () = tokio::time::sleep(time_limit) => return Err(Fault::Hung(time_limit)),
    };
    Ok(Output { status, stdout: stdout.finish()?, stderr: stderr.finish()? })
}

struct Capture<P> {
    pipe: P,
    bytes: Vec<u8>,
}

impl<P: AsyncRead + AsFd + Unpin> Capture<P> {
    fn of(pipe: Option<P>) -> Self {
        Self { pipe: pipe.expect("it was piped"), bytes: Vec::new() }
    }

    /// Returns only if something goes wrong.
    async fn follow(&mut self) -> Fault {
        while self.bytes.len() <= LIMIT {
            match self.pipe.read_buf(&mut self.bytes).await {
                Ok(0) => std::future::pending().await,
                Ok(_) => {}
                Err(cause) => return cause.into(),
            }
        }
        Fault::Endless
    }

    /// Adds what is still in the pipe, which tokio has made non-blocking.
    fn finish(mut self) -> Result<Vec<u8>, Fault> {
        let mut buffer = [0; 4096];
        while self.bytes.len() <= LIMIT
            && let Ok(length @ 1..) = nix::unistd::read(&self.pipe, &mut buffer)
        {
            self.bytes.extend(&buffer[..length]);
        }
        if self.bytes.len() > LIMIT { Err(Fault::Endless) } else { Ok(self.bytes) }
    }
}
