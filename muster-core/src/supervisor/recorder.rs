//! Decides what of a launch is recorded and when, and hands it to the writer's thread.

use std::cell::{Cell, RefCell};

use jiff::Timestamp;
use tokio::sync::watch;

use super::output::OutputFile;
use super::row::Row;
use super::writer::Writer;
use crate::error::{ErrorContext, Result, Trace};
use crate::launch::Plan;
use crate::model::choice::Kind;
use crate::model::entry::{Activity, Entry, Placement, Tree};
use crate::model::id::Process;
use crate::model::record::{TurnEnd, WaitingFor};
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
    /// A turn's end is recorded only once it is [released](Self::release). Until then the launch shows as busy.
    holds_turns: Cell<bool>,
    /// An agent that is unreachable shows as busy, until it is known that no retry follows.
    may_retry: Cell<bool>,
    released: watch::Sender<Released>,
    /// The pause before a retry, which is shown in place of busy.
    pause: RefCell<Option<WaitingFor>>,
    /// The time that the provider named for its latest rate limit.
    limited_until: Cell<Option<Timestamp>>,
    transcript: RefCell<Option<TranscriptWriter>>,
    output: RefCell<Option<TaskOutput>>,
}

#[derive(Default)]
struct Released {
    turns: u64,
    last_turn: Option<TurnEnd>,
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
            holds_turns: Cell::new(plan.sync.is_some()),
            may_retry: Cell::new(false),
            released: watch::Sender::default(),
            pause: RefCell::default(),
            limited_until: Cell::default(),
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
        let reach = plan.reach.clone();
        let scratch = spec.scratch.as_ref().map(|scratch| scratch.dir.clone());
        let has_message = spec.prompt.is_some() || spec.command.is_some();
        let describe = move |entry: &mut Entry| {
            entry.placement = placement;
            entry.cwd = cwd;
            entry.dropped = dropped;
            entry.unreadable = unreadable;
            entry.reach = reach;
            entry.limit_use.network_error = None;
            entry.scratch = scratch;
            entry.has_history |= has_message || entry.request.resume.is_some();
        };
        let entry = self.writer.run(move |row| row.claim(tree, describe)).await?;
        self.holds_turns.update(|holds| holds || entry.job.has_rounds());
        self.may_retry.set(entry.job.retries.is_some());
        Ok(entry)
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
        let status = self.shown(status);
        self.writer.run(move |row| row.ready(tree, &status)).await.inspect_err(|_| self.phase.set(Phase::Starting))
    }

    /// Records `status` if an earlier attempt was skipped or has failed, and shortens the write-ahead log. Says whether
    /// the record is up to date.
    pub async fn maintain(&self, status: Status) -> bool {
        let status = self.shown(status);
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

    /// Lets the turns of `settled` be recorded. `now` is the status at this moment.
    pub fn release(&self, settled: Status, now: &Status) {
        self.released.send_replace(Released { turns: settled.turns, last_turn: settled.last_turn });
        self.save_status(now);
    }

    /// The end is recorded, and every turn with it.
    pub fn release_all(&self) {
        self.released.send_modify(|released| released.turns = u64::MAX);
    }

    pub fn show_pause(&self, pause: Option<WaitingFor>, now: &Status) {
        self.pause.replace(pause);
        self.save_status(now);
    }

    pub fn show_unreachable(&self, now: &Status) {
        self.may_retry.set(false);
        self.save_status(now);
    }

    pub fn limited_until(&self) -> Option<Timestamp> {
        self.limited_until.get()
    }

    /// Returns once the registry shows the first `turns` turns and all else that has happened so far, or is stalled.
    pub async fn caught_up(&self, turns: u64) {
        if self.holds_turns.get() {
            let mut released = self.released.subscribe();
            released.wait_for(|released| released.turns >= turns).await.expect("the recorder holds the sender");
        }
        if self.released.borrow().turns != u64::MAX {
            self.writer.flushed().await;
        }
    }

    /// `status` without the turns that are held.
    fn shown(&self, mut status: Status) -> Status {
        if self.may_retry.get() && matches!(status.activity, Activity::Unreachable(_)) {
            status.activity = Activity::Busy;
        }
        let released = self.released.borrow();
        if !self.holds_turns.get() || status.turns <= released.turns {
            return status;
        }
        let activity = match status.activity {
            Activity::Idle => self.pause.borrow().clone().map_or(Activity::Busy, Activity::Waiting),
            activity => activity,
        };
        Status { activity, turns: released.turns, last_turn: released.last_turn.clone(), ..status }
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
        self.limited_until.update(|known| status.activity.rate_limit().and_then(|limit| limit.until).or(known));
        if self.phase.get() == Phase::Running {
            self.record(self.shown(status.clone()));
        }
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
