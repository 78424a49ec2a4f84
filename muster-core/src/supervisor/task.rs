//! A task's process, and the decoding of its output.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::task::{JoinHandle, spawn_local};

use super::Supervisor;
use super::output::Pipe;
use crate::error::{Result, Trace};
use crate::model::choice::Outcome;
use crate::model::entry::Exit;
use crate::model::text::MESSAGE_LIMIT;
use crate::runtime::{
    AgentContext, AgentEvent, Item, Moment, Piped, Prompt, TaskDecoder, TaskExit, TaskLine, TaskLog, write_input,
};
use crate::sys::files::read_tail;

/// A longer line is not read as an event, and goes to the output as it is.
const EVENT_LIMIT: usize = 16 << 20;
/// How often the agent's logs are read while it prints nothing.
const LOG_INTERVAL: Duration = Duration::from_millis(250);
/// An agent can make its logs as long as it likes, so the rest of the supervisor gets to run after this many rows.
const ROWS_AT_ONCE: usize = 1000;

/// The copying of a task's output, which is told to finish by dropping `finish`.
pub(super) struct Copying {
    finish: oneshot::Sender<()>,
    /// Gives `None` if it panicked.
    done: JoinHandle<Option<()>>,
    has_decoder: bool,
}

struct Sink {
    context: Rc<AgentContext>,
    decoder: Option<TaskDecoder>,
    log: Option<Box<dyn TaskLog>>,
    line: Vec<u8>,
}

impl Sink {
    async fn copy(self, mut pipe: Pipe, finished: oneshot::Receiver<()>) {
        let has_log = self.log.is_some();
        let sink = RefCell::new(self);
        let follow_log = async {
            loop {
                tokio::time::sleep(LOG_INTERVAL).await;
                sink.borrow_mut().read_log(Moment::Tick);
            }
        };
        tokio::select! {
            biased;
            _ = finished => {}
            () = async { pipe.pump(|bytes| sink.borrow_mut().take(bytes)).await; std::future::pending().await } => {}
            () = follow_log, if has_log => {}
        }
        let mut sink = sink.into_inner();
        pipe.drain(|bytes| sink.take(bytes));
        sink.end_line();
        while sink.read_log(Moment::End) {}
        sink.feed(TaskLine::Closed);
    }

    fn take(&mut self, bytes: &[u8]) {
        if self.decoder.is_none() {
            return (self.context.on_print)(bytes);
        }
        for piece in bytes.split_inclusive(|&byte| byte == b'\n') {
            self.line.extend_from_slice(piece);
            if piece.ends_with(b"\n") || self.line.len() > EVENT_LIMIT {
                self.end_line();
            }
        }
    }

    fn end_line(&mut self) {
        let line = std::mem::take(&mut self.line);
        if line.is_empty() {
            return;
        }
        self.read_log(Moment::Output);
        let input = match serde_json::from_slice::<serde_json::Value>(&line) {
            Ok(event) if event.is_object() => TaskLine::Event(event),
            _ => {
                (self.context.on_print)(&line);
                TaskLine::Text(String::from_utf8_lossy(&line).into_owned())
            }
        };
        self.feed(input);
    }

    /// Feeds some rows, and says whether there may be more.
    fn read_log(&mut self, moment: Moment) -> bool {
        let conversation = self.context.tracker.status().conversation.map(|conversation| conversation.id);
        for _ in 0..ROWS_AT_ONCE {
            let Some(row) = self.log.as_mut().and_then(|log| log.next_row(conversation.as_deref(), moment)) else {
                return false;
            };
            if !row.is_null() {
                self.feed(TaskLine::Log(row));
            }
        }
        true
    }

    fn feed(&mut self, line: TaskLine) {
        if let Some(decoder) = self.decoder.as_deref_mut() {
            self.context.tracker.feed(decoder, line);
        }
    }
}

impl Supervisor {
    pub(super) async fn start_task(&self) -> Result<()> {
        let context = Rc::clone(&self.context);
        let spec = &context.command_spec;
        let decoder = self.runtime.task_decoder(spec);
        let has_decoder = decoder.is_some();
        self.recorder.open_output(self.limits.max_output, has_decoder)?;
        let command = self.runtime.task_command(&context).await?;
        let log = self.runtime.task_log(&context)?;
        let Piped { child, stdin, stdout } = context.spawn_piped(command, None)?;
        (context.on_root)(&child);
        context.prompt.set(Prompt::Out);
        let prompt = spec.prompt.as_deref().unwrap_or_default();
        let (message, input) = match &spec.command {
            Some(command) => (command.to_string(), self.runtime.task_command_input(command)),
            None => (prompt.to_owned(), self.runtime.task_input(prompt)),
        };
        spawn_local(write_input(stdin, input));
        context.tracker.emit(AgentEvent::Item(Item::Message(message)));
        if has_decoder && !self.runtime.task_tells_version() {
            let asker = Rc::clone(&context);
            context.spawn_supervised("asking for the version", async move { asker.learn_version().await });
        }
        let (finish, finished) = oneshot::channel();
        let sink = Sink { context: Rc::clone(&context), decoder, log, line: Vec::new() };
        let copy = sink.copy(Pipe::new(stdout), finished);
        let done = spawn_local(async move { context.tracker.supervise("reading the output", copy).await });
        self.task.replace(Some(Copying { finish, done, has_decoder }));
        Ok(())
    }

    /// Ends the turn of a task whose agent has exited, and checks its work.
    pub(super) async fn check_task(&self, exit: Exit) {
        // Set early, so that a cap which the last of the usage reaches does not end the launch before its check.
        self.rounds.is_checking.send_replace(true);
        self.members().end_below_supervisor(&self.context.reaper).await;
        self.lost_output.set(self.finish_task(Some(exit), false).await);
        let status = self.context.tracker.status();
        if status.last_turn.is_some_and(|turn| turn.outcome == Outcome::Completed) {
            self.run_check().await;
        }
        self.rounds.settled_turns.set(status.turns);
    }

    /// Ends the task's turn, once its processes are gone. Says what was lost of its output, if anything was.
    pub(super) async fn finish_task(&self, exit: Option<Exit>, was_stopped: bool) -> Option<String> {
        let Copying { finish, done, has_decoder } = self.task.take()?;
        drop(finish);
        let has_panicked = done.await.ok().flatten().is_none();
        let lost = self.recorder.flush_output();
        let (output, is_output_cut) = self.output_tail();
        let exit = TaskExit { exit, was_stopped, has_decoder, output, is_output_cut };
        self.context.tracker.emit(AgentEvent::TaskExited(exit));
        has_panicked.then(|| "Muster failed while reading it".to_owned()).or(lost)
    }

    /// The end of a task's output, and whether there is more before it.
    pub(super) fn output_tail(&self) -> (String, bool) {
        let path = self.home.state(self.claimed.id).task_output();
        read_tail(&path, MESSAGE_LIMIT).or_trace("read the output").unwrap_or_default()
    }
}
