//! The far end of a link, on this process's standard streams.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use tokio::sync::{mpsc, watch};

use super::frame::Decoder;
use super::{DATA_LIMIT, Frame, Hello, PROTOCOL, REPLY_LIMIT, lock};
use crate::error::{Error, Trace};

/// Room for a batch's 64 MiB of prompts, with their escapes.
const CALL_LIMIT: usize = 256 << 20;
const PULSE: Duration = Duration::from_secs(1);

/// Threads of its own read and give the signs of life, since a call may block the event loop.
#[derive(Clone)]
pub(crate) struct FarEnd {
    out: Arc<Mutex<File>>,
    is_in_call: Arc<AtomicBool>,
    /// When a part of a line last came, if that line has no end yet.
    part_at: Arc<Mutex<Option<Instant>>>,
    is_closed: watch::Sender<bool>,
}

impl FarEnd {
    /// Says hello. Gives the frames that come in, too. `early_call` is the command's argument, if it has one.
    pub fn open(early_call: Option<&str>) -> io::Result<(Self, mpsc::Receiver<Frame>)> {
        let early_call = URL_SAFE_NO_PAD.decode(early_call.unwrap_or_default()).map_err(io::Error::other)?;
        let out = Arc::new(Mutex::new(File::from(io::stdout().as_fd().try_clone_to_owned()?)));
        let end =
            Self { out, is_in_call: Arc::default(), part_at: Arc::default(), is_closed: watch::Sender::new(false) };
        let hello = Hello { muster: env!("CARGO_PKG_VERSION").into(), protocols: vec![PROTOCOL] };
        // A login script may have printed half a line.
        end.write(format!("\n{}\n", serde_json::to_string(&hello)?).as_bytes())?;
        let (sender, frames) = mpsc::channel(16);
        let (reader, pulse) = (end.clone(), end.clone());
        std::thread::spawn(move || {
            reader.read_frames(&early_call, &sender).or_trace("read from the link");
            reader.is_closed.send_replace(true);
        });
        std::thread::spawn(move || {
            pulse.give_signs_of_life();
            pulse.is_closed.send_replace(true);
        });
        Ok((end, frames))
    }

    fn write(&self, bytes: &[u8]) -> io::Result<()> {
        lock(&self.out).write_all(bytes)
    }

    /// Writes an empty line each second while a call comes in or is answered. Returns once that fails.
    fn give_signs_of_life(&self) {
        loop {
            let is_awaited = self.is_in_call.load(Ordering::Relaxed) || self.is_receiving();
            if is_awaited && self.write(b"\n").is_err() {
                return;
            }
            std::thread::sleep(PULSE);
        }
    }

    pub fn begin_call(&self) {
        self.is_in_call.store(true, Ordering::Relaxed);
    }

    pub fn send(&self, frame: &Frame) -> io::Result<()> {
        self.write(&frame.encode()?)
    }

    pub fn reply(&self, result: crate::Result<serde_json::Value>) -> io::Result<()> {
        let mut line = result.map_or_else(Frame::Failure, Frame::Reply).encode()?;
        if line.len() > REPLY_LIMIT {
            let cure = "Ask for less, as with `--live` or `--group`, or prune old launches.";
            line = Frame::Failure(Error::refused("the answer is longer than the limit of 64 MiB", cure)).encode()?;
        }
        self.is_in_call.store(false, Ordering::Relaxed);
        self.write(&line)
    }

    /// Returns once the near side has hung up.
    pub async fn closed(&self) {
        self.is_closed.subscribe().wait_for(|is_closed| *is_closed).await.or_trace("watch the link");
    }

    /// Whether a long call is on its way in.
    pub fn is_receiving(&self) -> bool {
        lock(&self.part_at).is_some_and(|at| at.elapsed() < PULSE * 3)
    }

    fn read_frames(&self, early_call: &[u8], frames: &mpsc::Sender<Frame>) -> io::Result<()> {
        let (mut decoder, mut bytes) = (Decoder::new(CALL_LIMIT), vec![0; DATA_LIMIT]);
        decoder.feed(early_call);
        if let Some(call) = decoder.frame()? {
            frames.blocking_send(call).map_err(io::Error::other)?;
        }
        // Standard input starts with a copy of the early call.
        io::stdin().read_exact(&mut vec![0; early_call.len()])?;
        while let length @ 1.. = io::stdin().read(&mut bytes)? {
            decoder.feed(&bytes[..length]);
            while let Some(frame) = decoder.frame()? {
                frames.blocking_send(frame).map_err(io::Error::other)?;
            }
            *lock(&self.part_at) = (!decoder.unfinished().is_empty()).then(Instant::now);
        }
        Ok(())
    }
}
