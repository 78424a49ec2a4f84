//! Reads Claude Code's session record and transcript as they change, and feeds them to the decoder.

use std::cell::RefCell;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, sleep_until};

use super::config_dir::ConfigDir;
use super::decoder::{Input, SessionDecoder};
use super::dialog;
use super::subagents::Subagents;
use super::wire::{SessionRecord, SessionStatus, TOTALS_ROW};
use crate::runtime::{AgentContext, AgentTerminal, LogReader};
use crate::sys::files::read_untrusted;
use crate::sys::os::{self, FileWatch};
use crate::sys::process::is_own_descendant;

/// The agent can write its transcript, so the terminal and the socket get their turn after this many rows.
const ROWS_AT_ONCE: usize = 64;
/// How often subagents' transcripts are read while the session is not idle.
const SUBAGENT_INTERVAL: Duration = Duration::from_millis(250);
/// A file's time can be this much behind the clock.
const CLOCK_TICK: Duration = Duration::from_secs(2);

/// What the observer shares with whoever sends.
#[derive(Default)]
pub(super) struct Shared {
    pub decoder: RefCell<SessionDecoder>,
    /// Tells the observer that a message is on its way.
    pub sent: Notify,
    /// Tells it that Claude Code has gone, so that it reads what is left and ends.
    pub gone: Notify,
}

/// When the launch began, by a clock that may have been set back since.
#[derive(Clone, Copy)]
pub(super) struct Start {
    by_clock: Timestamp,
    instant: Instant,
}

impl Start {
    pub fn now() -> Self {
        Self { by_clock: Timestamp::now(), instant: Instant::now() }
    }

    /// No row of this launch is older than this, if the clock now reads `now`.
    pub fn earliest(self, now: Timestamp) -> Timestamp {
        let by_this_clock = now - self.instant.elapsed();
        if by_this_clock < self.by_clock - CLOCK_TICK { by_this_clock } else { self.by_clock }
    }
}

struct Transcript {
    /// The id of its conversation.
    id: String,
    log: LogReader,
    subagents: Subagents,
}

pub(super) struct Observer {
    context: Rc<AgentContext>,
    terminal: AgentTerminal,
    shared: Rc<Shared>,
    config: ConfigDir,
    pid: i32,
    start: Start,
    /// What the decoder was last told of the start.
    began: Timestamp,
    /// What the conversation that it goes on from had used, until the first transcript is open.
    inherited_totals: Option<Value>,
    dialog: Option<String>,
    watch: FileWatch,
    transcript: Option<Transcript>,
    search: Backoff,
}

/// When to search every project's directory for a transcript that is not in the usual one, which is watched.
/// The waits double, and then the search stops until something happens.
#[derive(Default)]
pub(super) struct Backoff {
    next: Option<Instant>,
    attempts: u32,
}

impl Backoff {
    const FIRST_WAIT: Duration = Duration::from_millis(20);
    const ATTEMPTS: u32 = 12;

    pub fn restart(&mut self, now: Instant) {
        *self = Self { next: Some(now), attempts: 0 };
    }

    /// Whether to search now. If so, the next search is scheduled.
    pub fn is_due(&mut self, now: Instant) -> bool {
        if self.next.is_none_or(|next| now < next) {
            return false;
        }
        self.next = (self.attempts < Self::ATTEMPTS).then(|| now + Self::FIRST_WAIT * 2u32.pow(self.attempts));
        self.attempts += 1;
        true
    }
}

impl Observer {
    pub fn new(
        context: &Rc<AgentContext>,
        terminal: &AgentTerminal,
        shared: &Rc<Shared>,
        config: ConfigDir,
        pid: i32,
        start: Start,
        inherited_totals: Option<Value>,
    ) -> Self {
        let mut watch = FileWatch::new();
        watch.add(&config.sessions());
        Self {
            context: Rc::clone(context),
            terminal: terminal.clone(),
            shared: Rc::clone(shared),
            config,
            pid,
            start,
            began: Timestamp::MAX,
            inherited_totals,
            dialog: None,
            watch,
            transcript: None,
            search: Backoff::default(),
        }
    }

    pub async fn run(mut self) {
        let mut screen = self.terminal.console.changes();
        loop {
            self.follow_clock();
            self.read_record();
            self.read_transcript().await;
            screen.mark_unchanged();
            let is_waiting = self.read_dialog();
            self.report();
            let (timeout, expects_rows) = {
                let decoder = self.shared.decoder.borrow();
                (decoder.timeout(), decoder.expects_rows())
            };
            let next_search = self.search.next.filter(|_| expects_rows && !self.has_transcript());
            tokio::select! {
                () = self.watch.changed() => {}
                () = self.shared.sent.notified() => self.search.restart(Instant::now()),
                () = self.shared.gone.notified() => break,
                _ = screen.changed(), if is_waiting => {}
                () = sleep(timeout.unwrap_or_default()), if timeout.is_some() => {}
                () = sleep(SUBAGENT_INTERVAL), if expects_rows && !is_waiting => {}
                () = sleep_until(next_search.unwrap_or_else(Instant::now)), if next_search.is_some() => {}
            }
        }
        self.read_transcript().await;
        self.feed(Input::Closed);
    }

    fn follow_clock(&mut self) {
        let began = self.start.earliest(Timestamp::now());
        if began < self.began - CLOCK_TICK {
            self.began = began;
            self.feed(Input::Began(began));
        }
    }

    /// Says whether the record tells of a dialog.
    fn read_dialog(&mut self) -> bool {
        let is_waiting = self.shared.decoder.borrow().record().status == Some(SessionStatus::Waiting);
        let dialog = is_waiting.then(|| dialog::on_screen(&self.terminal.console.screen().text())).flatten();
        if self.dialog != dialog {
            self.dialog.clone_from(&dialog);
            self.feed(Input::Dialog(dialog));
        }
        is_waiting
    }

    fn feed(&self, input: Input) {
        self.context.tracker.feed(&mut *self.shared.decoder.borrow_mut(), input);
    }

    fn report(&self) {
        let was_restored = self.shared.decoder.borrow().is_prompt_restored();
        self.feed(Input::CaughtUp);
        if !was_restored && self.shared.decoder.borrow().is_prompt_restored() {
            self.terminal.console.set_draft(true);
        }
    }

    /// The record of the process `pid`, if it is of this launch.
    fn record_of(&self, pid: i32) -> Option<(i32, Value)> {
        let text = read_untrusted(&self.config.sessions().join(format!("{pid}.json"))).ok()?;
        // It is rewritten in place, so a torn one is followed by another change.
        let record: Value = serde_json::from_str(&text).ok()?;
        let started_at = SessionRecord::deserialize(&record).map_or(0, |record| record.started_at);
        // A killed session leaves its record, and pids are reused.
        (started_at == 0 || started_at >= self.began.as_millisecond() - 2000).then_some((pid, record))
    }

    fn read_record(&mut self) {
        let before = self.shared.decoder.borrow().record().clone();
        let mut found = self.record_of(self.pid);
        if found.is_none() && before.session_id.is_empty() {
            // A version manager's shim may stay as its parent or grandparent.
            let below =
                os::children(self.pid).into_iter().flat_map(|child| [vec![child], os::children(child)].concat());
            found = below.filter(|&pid| is_own_descendant(pid)).find_map(|pid| self.record_of(pid));
        }
        let Some((pid, record)) = found else { return };
        self.pid = pid;
        self.feed(Input::Record(record));
        let decoder = self.shared.decoder.borrow();
        let record = decoder.record();
        if record.session_id != before.session_id || record.status_updated_at != before.status_updated_at {
            self.search.restart(Instant::now());
        }
    }

    /// Whether the open transcript is the conversation's. `/clear` starts another in the same process.
    fn has_transcript(&self) -> bool {
        self.transcript.as_ref().is_some_and(|open| open.id == self.shared.decoder.borrow().record().session_id)
    }

    async fn read_transcript(&mut self) {
        let next = if self.has_transcript() { None } else { self.find_transcript() };
        self.read_to_end().await;
        if let Some(path) = next {
            self.feed(Input::Closed);
            self.open_transcript(&path);
            self.read_to_end().await;
        }
    }

    async fn read_to_end(&mut self) {
        while self.read_rows() {
            tokio::task::yield_now().await;
        }
    }

    fn open_transcript(&mut self, path: &Path) {
        self.watch.add(path);
        let Some(mut log) = LogReader::open(path) else { return };
        let totals = log.last_row_starting(TOTALS_ROW);
        let modified = path.metadata().and_then(|file| file.modified()).ok().and_then(|time| time.try_into().ok());
        let is_all_history = modified.is_some_and(|time: Timestamp| time < self.began - CLOCK_TICK);
        let Some(log) = (if is_all_history { Some(log) } else { LogReader::open(path) }) else { return };
        // In a short run, the count that Claude Code leaves behind may be there already.
        let is_first = self.transcript.is_none();
        let totals = if is_first { self.inherited_totals.take() } else { totals };
        self.feed(Input::Opened { totals: totals.unwrap_or_default() });
        let id = self.shared.decoder.borrow().record().session_id.clone();
        self.transcript = Some(Transcript { id, log, subagents: Subagents::of(path) });
    }

    fn find_transcript(&mut self) -> Option<PathBuf> {
        let cwd = &self.context.command_spec.cwd;
        let id = self.shared.decoder.borrow().record().session_id.clone();
        let is_search_due = self.search.is_due(Instant::now());
        if let Some(usual) = self.config.usual_transcript(cwd, &id) {
            // Claude Code makes the missing directories with its first row. They are watched from the outside in, so
            // that none is made unseen.
            let dirs: Vec<_> = usual.ancestors().skip(1).take(2).collect();
            for dir in dirs.into_iter().rev().filter(|dir| dir.is_dir()) {
                self.watch.add(dir);
            }
            if usual.exists() {
                return Some(usual);
            }
        }
        if is_search_due { self.config.transcript(cwd, &id) } else { None }
    }

    /// Feeds some rows, and says whether there may be more.
    fn read_rows(&mut self) -> bool {
        let Some(Transcript { log, subagents, .. }) = &mut self.transcript else { return false };
        let feed = |input| self.context.tracker.feed(&mut *self.shared.decoder.borrow_mut(), input);
        for _ in 0..ROWS_AT_ONCE {
            let Some(row) = log.next_row() else {
                subagents.read(feed);
                return false;
            };
            // Such a row may follow from a subagent's work.
            if row["type"] == "user" || row["type"] == "system" {
                subagents.read(feed);
            }
            feed(Input::Row(row));
        }
        true
    }
}
