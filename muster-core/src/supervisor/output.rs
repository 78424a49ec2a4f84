//! A child's output on its way to the disk.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::path::Path;

use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;

use crate::error::{ErrorContext, Result};
use crate::model::entry::Exit;
use crate::model::text::MESSAGE_LIMIT;
use crate::runtime::Child;
use crate::sys::files::private_file;

/// The reading end of a child's output.
pub(super) struct Pipe {
    stream: pipe::Receiver,
    buffer: Vec<u8>,
}

impl Pipe {
    pub fn new(stream: pipe::Receiver) -> Self {
        Self { stream, buffer: vec![0; 64 << 10] }
    }

    /// Passes everything on, until all writers have closed it.
    pub async fn pump(&mut self, mut take: impl FnMut(&[u8])) {
        while let Ok(length @ 1..) = self.stream.read(&mut self.buffer).await {
            take(&self.buffer[..length]);
        }
    }

    /// Passes on what comes before `child` exits. Its own children may hold the pipe open for longer.
    pub async fn pump_until_exit(&mut self, child: &Child, take: impl FnMut(&[u8])) -> Exit {
        tokio::select! {
            exit = child.exit.wait() => exit,
            () = self.pump(take) => child.exit.wait().await,
        }
    }

    /// Passes on what is there now. A process that was spared may hold it open, or go on writing.
    pub fn drain(&mut self, mut take: impl FnMut(&[u8])) {
        for _ in 0..64 {
            let Ok(length @ 1..) = nix::unistd::read(self.stream.as_fd(), &mut self.buffer) else { return };
            take(&self.buffer[..length]);
        }
    }
}

/// Takes output up to a limit. Of the rest it keeps the end, which may be the answer, and adds that last.
pub(super) struct OutputFile {
    file: File,
    room: u64,
    tail: VecDeque<u8>,
    left_out: u64,
    failure: Option<io::Error>,
}

impl OutputFile {
    /// It goes on after what an earlier run of the launch has written.
    pub fn create(path: &Path, limit: u64) -> Result<Self> {
        let file = private_file().append(true).open(path).context(format_args!("create {}", path.display()))?;
        let room = limit.saturating_sub(file.metadata().map_or(0, |found| found.len()));
        Ok(Self { file, room, tail: VecDeque::new(), left_out: 0, failure: None })
    }

    pub fn write(&mut self, bytes: &[u8]) {
        let (now, later) = bytes.split_at(self.room.min(bytes.len() as u64) as usize);
        self.room -= now.len() as u64;
        self.store(now);
        self.tail.extend(later);
        let excess = self.tail.len().saturating_sub(MESSAGE_LIMIT);
        self.tail.drain(..excess);
        self.left_out += excess as u64;
    }

    /// Says what was lost, if anything was.
    pub fn finish(&mut self) -> Result<(), String> {
        let left_out = std::mem::take(&mut self.left_out);
        let cut =
            (left_out > 0).then(|| format!("{left_out} bytes were left out, past `max_output_mb` under [history]"));
        if let Some(cut) = &cut {
            self.store(format!("\n[muster] {cut}\n").as_bytes());
        }
        let tail = Vec::from(std::mem::take(&mut self.tail));
        self.store(&tail);
        self.failure.take().map(|cause| cause.to_string()).or(cut).map_or(Ok(()), Err)
    }

    /// A full disk costs output, and not the launch.
    fn store(&mut self, bytes: &[u8]) {
        if let Err(cause) = self.file.write_all(bytes) {
            self.failure = Some(cause);
        }
    }
}
