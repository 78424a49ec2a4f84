//! Reads Claude Code's session record and transcript as they change, and feeds them to the decoder.

use std::cell::RefCell;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, sleep_until};

use super::config_dir::ConfigDir;
use super::decoder::{Input, SessionDecoder};
use super::transcript::Transcript;
use super::wire::SessionRecord;
use crate::runtime::{AgentContext, AgentTerminal};
use crate::sys::files::read_untrusted;
use crate::sys::os::{self, FileWatch};
use crate::sys::process::is_own_descendant;

/// The agent can write its transcript, so the terminal and the socket get their turn after this many rows.
const ROWS_AT_ONCE: usize = 64;

/// What the observer shares with whoever sends.
#[derive(Default)]
pub(super) struct Shared {
    pub decoder: RefCell<SessionDecoder>,
    /// Tells the observer that a message is on its way.
    pub sent: Notify,
}

pub(super) struct Observer {
    context: Rc<AgentContext>,
    terminal: AgentTerminal,
    shared: Rc<Shared>,
    config: ConfigDir,
    pid: i32,
    began: Timestamp,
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
        began: Timestamp,
    ) -> Self {
        let mut watch = FileWatch::new();
        watch.add(&config.sessions());
        Self {
            context: Rc::clone(context),
            terminal: terminal.clone(),
            shared: Rc::clone(shared),
            config,
            pid,
            began,
            watch,
            transcript: None,
            search: Backoff::default(),
        }
    }

    pub async fn run(mut self) {
        self.feed(Input::Began(self.began));
        loop {
            self.read_record();
            if self.transcript.is_none() {
                self.open_transcript();
            }
            while self.read_rows() {
                tokio::task::yield_now().await;
            }
            self.report();
            let timeout = self.shared.decoder.borrow().timeout();
            let expects_rows = self.transcript.is_none() && self.shared.decoder.borrow().expects_rows();
            let next_search = self.search.next.filter(|_| expects_rows);
            tokio::select! {
                () = self.watch.changed() => {}
                () = self.shared.sent.notified() => self.search.restart(Instant::now()),
                () = sleep(timeout.unwrap_or_default()), if timeout.is_some() => {}
                () = sleep_until(next_search.unwrap_or_else(Instant::now)), if next_search.is_some() => {}
            }
        }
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
        let is_new_conversation = decoder.record().session_id != before.session_id;
        if is_new_conversation {
            // `/clear` starts another conversation in the same process.
            self.transcript = None;
        }
        if is_new_conversation || decoder.record().status_updated_at != before.status_updated_at {
            self.search.restart(Instant::now());
        }
    }

    fn open_transcript(&mut self) {
        let Some(path) = self.find_transcript() else { return };
        self.watch.add(&path);
        self.transcript = Transcript::open(&path, self.began);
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
        for _ in 0..ROWS_AT_ONCE {
            match self.transcript.as_mut().and_then(Transcript::next_line) {
                Some(Some(row)) => self.feed(Input::Row(row)),
                Some(None) => {}
                None => return false,
            }
        }
        true
    }
}
