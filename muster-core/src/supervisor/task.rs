//! A task's process, and the decoding of its output.

use std::rc::Rc;

use tokio::sync::oneshot;
use tokio::task::{JoinHandle, spawn_local};

use super::Supervisor;
use super::output::{OutputFile, Pipe};
use crate::error::{Result, Trace};
use crate::model::entry::Exit;
use crate::model::text::MESSAGE_LIMIT;
use crate::runtime::{
    AgentContext, AgentEvent, Piped, Prompt, SessionTracker, TaskDecoder, TaskExit, TaskLine, write_input,
};
use crate::sys::files::read_tail;

/// A longer line is not read as an event, and goes to the output as it is.
const EVENT_LIMIT: usize = 16 << 20;

/// The copying of a task's output, which is told to finish by dropping `finish`.
pub(super) struct Copying {
    finish: oneshot::Sender<()>,
    /// Gives `None` if it panicked.
    done: JoinHandle<Option<Result<(), String>>>,
    has_decoder: bool,
}

struct Sink {
    file: OutputFile,
    decoder: Option<TaskDecoder>,
    line: Vec<u8>,
}

impl Sink {
    /// Says what was lost, if anything was.
    async fn copy(
        mut self,
        mut pipe: Pipe,
        finished: oneshot::Receiver<()>,
        context: Rc<AgentContext>,
    ) -> Result<(), String> {
        let tracker = &context.tracker;
        tokio::select! {
            () = pipe.pump(|bytes| self.take(bytes, tracker)) => {}
            _ = finished => pipe.drain(|bytes| self.take(bytes, tracker)),
        }
        self.end_line(tracker);
        self.file.finish()
    }

    fn take(&mut self, bytes: &[u8], tracker: &SessionTracker) {
        if self.decoder.is_none() {
            return self.file.write(bytes);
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
        let Some(decoder) = self.decoder.as_deref_mut().filter(|_| !line.is_empty()) else { return };
        let input = match serde_json::from_slice::<serde_json::Value>(&line) {
            Ok(event) if event.is_object() => TaskLine::Event(event),
            _ => {
                self.file.write(&line);
                TaskLine::Text(String::from_utf8_lossy(&line).into_owned())
            }
        };
        tracker.feed_and_inspect(decoder, input, |event| {
            if let Some(shown) = event.output_line() {
                self.file.write(format!("{}\n", shown.trim_end()).as_bytes());
            }
        });
    }
}

impl Supervisor {
    pub(super) async fn start_task(&self) -> Result<()> {
        let context = Rc::clone(&self.context);
        let file = OutputFile::create(&self.home.state(self.claimed.id).task_output(), self.limits.max_output)?;
        let Piped { child, stdin, stdout } = context.spawn_piped(self.runtime.task_command(&context).await?, None)?;
        (context.on_root)(&child);
        context.prompt.set(Prompt::Out);
        let input = match &context.command_spec.command {
            Some(command) => self.runtime.task_command_input(command),
            None => self.runtime.task_input(context.command_spec.prompt.as_deref().unwrap_or_default()),
        };
        spawn_local(write_input(stdin, input));
        let decoder = self.runtime.task_decoder(&context.command_spec);
        let has_decoder = decoder.is_some();
        if has_decoder && !self.runtime.task_tells_version() {
            let asker = Rc::clone(&context);
            context.spawn_supervised("asking for the version", async move { asker.learn_version().await });
        }
        let (finish, finished) = oneshot::channel();
        let copy = Sink { file, decoder, line: Vec::new() }.copy(Pipe::new(stdout), finished, Rc::clone(&context));
        let done = spawn_local(async move { context.tracker.supervise("reading the output", copy).await });
        self.task.replace(Some(Copying { finish, done, has_decoder }));
        Ok(())
    }

    /// Ends the task's turn, once its processes are gone. Gives any trouble with its output.
    pub(super) async fn finish_task(&self, exit: Option<Exit>, was_stopped: bool) -> Option<String> {
        let Copying { finish, done, has_decoder } = self.task.take()?;
        drop(finish);
        let copied = done.await.ok().flatten().unwrap_or_else(|| Err("Muster failed while reading it".to_owned()));
        let path = self.home.state(self.claimed.id).task_output();
        let (output, is_output_cut) = read_tail(&path, MESSAGE_LIMIT).or_trace("read the output").unwrap_or_default();
        let exit = TaskExit { exit, was_stopped, has_decoder, output, is_output_cut };
        self.context.tracker.emit(AgentEvent::TaskExited(exit));
        copied.err().map(|cause| format!("some of the output was lost: {cause}"))
    }
}
