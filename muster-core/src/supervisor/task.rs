//! A task's process, and its output on the way to the disk.

use std::fs::File;
use std::io::Write;
use std::os::fd::AsFd;
use std::rc::Rc;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::unix::pipe;
use tokio::task::{JoinHandle, spawn_local};

use super::Supervisor;
use crate::error::{ErrorContext, Result};
use crate::model::choice::Outcome;
use crate::model::entry::Exit;
use crate::model::text::{MESSAGE_LIMIT, output_tail};
use crate::model::turn::Turn;
use crate::runtime::{Piped, Prompt, SessionTracker, TaskReader};
use crate::sys::files::{private_file, read_tail};

/// A longer line is not read as an event, and goes to the output as it is.
const EVENT_LIMIT: usize = 16 << 20;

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

    /// Passes on what is there now. A process that was spared may hold it open, or go on writing.
    pub fn drain(&mut self, mut take: impl FnMut(&[u8])) {
        for _ in 0..64 {
            let Ok(length @ 1..) = nix::unistd::read(self.stream.as_fd(), &mut self.buffer) else { return };
            take(&self.buffer[..length]);
        }
    }
}

/// The copying of a task's output, which can be told to finish.
pub(super) struct Output {
    finish: tokio::sync::oneshot::Sender<()>,
    copying: JoinHandle<Sink>,
}

struct Sink {
    file: File,
    reader: Option<Box<dyn TaskReader>>,
    line: Vec<u8>,
    lost: Option<std::io::Error>,
}

impl Sink {
    fn take(&mut self, bytes: &[u8], tracker: &SessionTracker) {
        if self.reader.is_none() {
            return self.write(bytes);
        }
        for piece in bytes.split_inclusive(|&byte| byte == b'\n') {
            self.line.extend_from_slice(piece);
            if piece.ends_with(b"\n") || self.line.len() > EVENT_LIMIT {
                self.end_line(tracker);
            }
        }
    }

    fn end_line(&mut self, tracker: &SessionTracker) {
        let line = std::mem::take(&mut self.line);
        match (serde_json::from_slice::<serde_json::Value>(&line), &mut self.reader) {
            (Ok(event), Some(reader)) if event.is_object() => {
                if let Some(shown) = reader.read(&event, tracker).filter(|shown| !shown.is_empty()) {
                    self.write(format!("{}\n", shown.trim_end()).as_bytes());
                }
            }
            (_, reader) => {
                reader.iter_mut().for_each(|reader| reader.read_text(&String::from_utf8_lossy(&line)));
                self.write(&line);
            }
        }
    }

    /// A full disk costs output, and not the task.
    fn write(&mut self, bytes: &[u8]) {
        if let Err(cause) = self.file.write_all(bytes) {
            self.lost = Some(cause);
        }
    }
}

impl Supervisor {
    pub(super) async fn start_task(&self) -> Result<()> {
        let context = Rc::clone(&self.context);
        let path = self.home.state(self.claimed.id).task_output();
        let file = private_file().open(&path).context(format_args!("create {}", path.display()))?;
        let Piped { child, mut stdin, stdout } =
            context.spawn_piped(self.runtime.task_command(&context).await?, None)?;
        (context.on_root)(&child);
        context.prompt.set(Prompt::Out);
        let input = match &context.command_spec.command {
            Some(command) => self.runtime.task_command_input(command),
            None => self.runtime.task_input(context.command_spec.prompt.as_deref().unwrap_or_default()),
        };
        spawn_local(async move { stdin.write_all(input.as_bytes()).await });
        let mut sink =
            Sink { file, reader: self.runtime.task_reader(&context.command_spec), line: Vec::new(), lost: None };
        if sink.reader.as_ref().is_some_and(|reader| !reader.tells_version()) {
            let context = Rc::clone(&context);
            spawn_local(async move { context.learn_version().await });
        }
        let (finish, finished) = tokio::sync::oneshot::channel();
        let copying = spawn_local(async move {
            let mut pipe = Pipe::new(stdout);
            tokio::select! {
                () = pipe.pump(|bytes| sink.take(bytes, &context.tracker)) => {}
                _ = finished => pipe.drain(|bytes| sink.take(bytes, &context.tracker)),
            }
            sink.end_line(&context.tracker);
            sink
        });
        self.task.replace(Some(Output { finish, copying }));
        Ok(())
    }

    /// What the task came to, once its processes are gone, and any trouble with its output.
    pub(super) async fn finish_task(&self, exit: Option<&Exit>, was_stopped: bool) -> Option<(Turn, Option<String>)> {
        let Output { finish, copying } = self.task.take()?;
        drop(finish);
        let Sink { reader, lost, .. } = copying.await.ok()?;
        let (printed, is_cut) =
            read_tail(&self.home.state(self.claimed.id).task_output(), MESSAGE_LIMIT).unwrap_or_default();
        let has_succeeded = exit == Some(&Exit::Code(0));
        let how = || format!("{} {}", self.context.agent(), exit.map_or("was lost".to_owned(), Exit::to_string));
        let turn = match reader.map(|mut reader| exit.and_then(|exit| reader.finish(exit))) {
            Some(Some(turn)) if has_succeeded || turn.end.outcome == Outcome::Failed => turn,
            Some(_) if was_stopped => Turn::new(Outcome::Interrupted, ""),
            Some(_) if has_succeeded => {
                Turn::failed(&self.context.protocol_error("ending its task", "it reported no result").to_string())
            }
            Some(_) => Turn::failed(&format!("{}:\n{}", how(), output_tail(&printed))),
            None => {
                let outcome = match (was_stopped, has_succeeded) {
                    (true, _) => Outcome::Interrupted,
                    (_, true) => Outcome::Completed,
                    _ => Outcome::Failed,
                };
                let mut turn = Turn::new(outcome, printed.trim_end_matches(['\r', '\n']));
                turn.end.answer_truncated |= is_cut;
                if outcome == Outcome::Failed { turn.because(&how()) } else { turn }
            }
        };
        Some((turn, lost.map(|cause| format!("some of the output was lost: {cause}"))))
    }
}
