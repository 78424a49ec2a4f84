//! Decides what of a launch is recorded and when, and hands it to the writer's thread.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;

use tokio::sync::watch;

use super::output::OutputFile;
use super::row::Row;
use super::writer::Writer;
use crate::error::{ErrorContext, Result, Trace};
use crate::launch::Plan;
use crate::model::choice::Kind;
use crate::model::entry::{Entry, Placement, Tree};
use crate::model::id::Process;
use crate::model::transcript::TranscriptEntry;
use crate::runtime::{Status, StatusSink};
use crate::store::Store;
use crate::sys::files::{discard_file, replace};
use crate::sys::paths::StateDir;
use crate::transcript::TranscriptWriter;

/// While the registry is held, this many changes are kept in order. Of later ones, only the last is recorded.
const BACKLOG_LIMIT: usize = 1000;

pub(super) struct Recorder {
    pub writer: Writer<Row>,
    kind: Kind,
    state: StateDir,
    tree: Cell<Tree>,
    phase: Cell<Phase>,
    has_skipped: Cell<bool>,
    /// For a launch in a worktree, how many turns may be recorded: those whose work the checkout has.
    released_turns: Cell<Option<u64>>,
    /// The statuses from the end of a later turn on.
    held: watch::Sender<VecDeque<Status>>,
    transcript: RefCell<Option<TranscriptWriter>>,
    output: RefCell<Option<TaskOutput>>,
}

struct TaskOutput {
    file: OutputFile,
    /// The agent's own output is its protocol, so what it says is taken from the transcript.
    shows_entries: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Starting,
    Running,
    /// What the agent does on its way out is recorded with the end.
    Ending,
}

impl Recorder {
    pub fn new(store: Store, state: StateDir, plan: &Plan) -> Result<Self> {
        let spec = &plan.command_spec;
        let row = Row::new(store, spec.id, spec.confinement.fence_status().cloned(), plan.limits.rate_limit_hold);
        Ok(Self {
            writer: Writer::start(row)?,
            kind: plan.kind,
            state,
            tree: Cell::new(Tree { supervisor: Process::current().context("identify the supervisor")?, root: None }),
            phase: Cell::new(Phase::Starting),
            has_skipped: Cell::new(false),
            released_turns: Cell::new(plan.sync.as_ref().map(|_| 0)),
            held: watch::Sender::default(),
            transcript: RefCell::default(),
            output: RefCell::default(),
        })
    }

    pub fn open_transcript(&self) -> Result<()> {
        self.transcript.replace(Some(TranscriptWriter::create(&self.state.transcript())?));
        Ok(())
    }

    pub fn open_output(&self, limit: u64, shows_entries: bool) -> Result<()> {
        self.output
            .replace(Some(TaskOutput { file: OutputFile::create(&self.state.task_output(), limit)?, shows_entries }));
        Ok(())
    }

    /// Adds to a task's output.
    pub fn print(&self, bytes: &[u8]) {
        if let Some(output) = self.output.borrow_mut().as_mut() {
            output.file.write(bytes);
        }
    }

    /// Writes out the end of a task's output. Says what was lost since the last call, if anything was.
    pub fn flush_output(&self) -> Option<String> {
        self.output.borrow_mut().as_mut()?.file.finish().err()
    }

    pub fn tree(&self) -> Tree {
        self.tree.get()
    }

    pub async fn claim(&self, plan: &Plan, placement: Option<Placement>) -> Result<Entry> {
        let spec = &plan.command_spec;
        let tree = self.tree();
        let cwd = spec.cwd.clone();
        let dropped = plan.dropped.clone();
        let unreadable = plan.unreadable.clone();
        let scratch = spec.scratch.as_ref().map(|scratch| scratch.dir.clone());
        let has_message = spec.prompt.is_some() || spec.command.is_some();
        let describe = move |entry: &mut Entry| {
            entry.placement = placement;
            entry.cwd = cwd;
            entry.dropped = dropped;
            entry.unreadable = unreadable;
            entry.scratch = scratch;
            entry.has_history = has_message || entry.request.resume.is_some();
        };
        self.writer.run(move |row| row.claim(tree, describe)).await
    }

    pub fn spawned(&self, root: Process) {
        let tree = Tree { root: Some(root), ..self.tree() };
        self.tree.set(tree);
        // A task is recorded as running straight after this.
        if self.kind == Kind::Session {
            self.writer.submit(move |row| row.spawned(tree));
        }
    }

    pub async fn ready(&self, status: Status) -> Result<()> {
        let tree = self.tree();
        // Changes from now on queue up behind this one.
        self.phase.set(Phase::Running);
        self.release(status.turns);
        self.writer.run(move |row| row.ready(tree, &status)).await.inspect_err(|_| self.phase.set(Phase::Starting))
    }

    /// Records `status` if an earlier attempt was skipped or has failed, and shortens the write-ahead log. Says whether
    /// the record is up to date.
    pub async fn maintain(&self, status: Status) -> bool {
        if !self.held.borrow().is_empty() {
            return false;
        }
        let tree = self.tree();
        let has_skipped = self.has_skipped.take();
        let job = move |row: &mut Row| {
            row.store.checkpoint_wal();
            if has_skipped || row.is_behind {
                row.running(tree, &status)?;
            }
            Ok(())
        };
        self.writer.run(job).await.or_trace("record a change").is_some() && !self.has_skipped.get()
    }

    /// Returns once the end of a turn waits to be recorded, with how many turns have ended by then.
    pub async fn held_turn(&self) -> u64 {
        let mut held = self.held.subscribe();
        let held = held.wait_for(|held| !held.is_empty()).await.expect("the recorder holds the sender");
        held.back().map_or(0, |status| status.turns)
    }

    /// Lets the first `turns` turns be recorded.
    pub fn release(&self, turns: u64) {
        self.released_turns.set(self.released_turns.get().map(|_| turns));
        self.held.send_modify(|held| {
            while let Some(status) = held.pop_front_if(|status| status.turns <= turns) {
                self.record(status);
            }
        });
    }

    /// Returns once the registry shows all that has happened so far, or is stalled.
    pub async fn caught_up(&self) {
        let turns = self.held.borrow().back().map(|status| status.turns);
        let is_past = |held: &VecDeque<Status>| held.front().is_none_or(|status| Some(status.turns) > turns);
        self.held.subscribe().wait_for(is_past).await.expect("the recorder holds the sender");
        self.writer.flushed().await;
    }

    fn record(&self, status: Status) {
        if self.writer.backlog() >= BACKLOG_LIMIT {
            return self.has_skipped.set(true);
        }
        let tree = self.tree();
        self.writer.submit(move |row| {
            row.running(tree, &status).or_trace("record a change");
        });
    }

    /// Stops recording changes. Says whether the launch had become reachable.
    pub fn begin_ending(&self) -> bool {
        self.phase.replace(Phase::Ending) == Phase::Running
    }
}

impl StatusSink for Recorder {
    /// A registry that cannot be written must not end the launch.
    fn save_status(&self, status: &Status) {
        if self.phase.get() != Phase::Running {
            return;
        }
        if self.released_turns.get().is_some_and(|released| status.turns > released) {
            return self.held.send_modify(|held| {
                held.truncate(BACKLOG_LIMIT);
                held.push_back(status.clone());
            });
        }
        self.record(status.clone());
    }

    fn save_entry(&self, entry: &TranscriptEntry) {
        if let Some(transcript) = self.transcript.borrow_mut().as_mut() {
            transcript.add(entry);
        }
        if let Some(output) = self.output.borrow_mut().as_mut().filter(|output| output.shows_entries)
            && let Some(line) = entry.output_line()
        {
            output.file.write(format!("{line}\n").as_bytes());
        }
    }

    fn save_answer(&self, answer: &str) {
        if replace(&self.state.answer(), answer.as_bytes()).or_trace("save the answer").is_none() {
            // An older answer must not pass for this one.
            discard_file(&self.state.answer());
        }
    }
}
