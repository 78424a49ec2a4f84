//! JSON lines over a Unix socket.

use std::io;
use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{UnixListener, UnixStream};

use crate::error::{ErrorContext, Result};

/// Room for the longest prompt with every character escaped, and an environment.
const LINE_LIMIT: u64 = 16 << 20;

pub(crate) fn listen(path: &Path) -> Result<UnixListener> {
    UnixListener::bind(path).context(format_args!("listen at {}", path.display()))
}

pub(crate) struct Connection {
    pub reader: Reader,
    pub writer: Writer,
}

pub(crate) struct Reader {
    pub bytes: BufReader<OwnedReadHalf>,
    line: Vec<u8>,
}

pub(crate) struct Writer {
    pub bytes: OwnedWriteHalf,
}

impl Connection {
    pub fn new(stream: UnixStream) -> Self {
        let (reader, writer) = stream.into_split();
        Self { reader: Reader { bytes: BufReader::new(reader), line: Vec::new() }, writer: Writer { bytes: writer } }
    }

    pub async fn connect(path: &Path) -> io::Result<Self> {
        UnixStream::connect(path).await.map(Self::new)
    }

    /// The process at the other end.
    pub fn peer(&self) -> Option<i32> {
        self.writer.bytes.as_ref().peer_cred().ok()?.pid()
    }
}

impl Writer {
    pub async fn send(&mut self, value: &impl Serialize) -> io::Result<()> {
        let mut line = serde_json::to_vec(value)?;
        line.push(b'\n');
        self.bytes.write_all(&line).await
    }
}

impl Reader {
    /// The next value. If this is cancelled, the next call goes on where it stopped.
    pub async fn receive<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        let room = LINE_LIMIT.saturating_sub(self.line.len() as u64);
        (&mut self.bytes).take(room).read_until(b'\n', &mut self.line).await?;
        let line = std::mem::take(&mut self.line);
        match line.last() {
            Some(b'\n') => Ok(serde_json::from_slice(&line)?),
            _ if line.len() as u64 >= LINE_LIMIT => {
                Err(io::Error::new(io::ErrorKind::InvalidData, "the line is too long"))
            }
            _ => Err(io::ErrorKind::UnexpectedEof.into()),
        }
    }

    /// Returns when the other side hangs up.
    pub async fn closed(&mut self) {
        while matches!(self.bytes.read(&mut [0; 256]).await, Ok(1..)) {}
    }
}
