//! Follows a Claude Code session through its session record and its transcript.

use std::cell::{Cell, RefCell};
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use jiff::Timestamp;
use serde::Deserialize;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep};

use super::ADDRESS;
use super::config_dir::ConfigDir;
use super::transcript::{Row, ToolUse, Transcript};
use crate::model::choice::Outcome;
use crate::model::entry::{Activity, Conversation};
use crate::model::record::WaitingFor;
use crate::model::turn::Turn;
use crate::runtime::{AgentContext, TYPED};
use crate::sys::files::read_untrusted;
use crate::sys::os::{self, FileWatch};
use crate::sys::process::is_own_descendant;

/// `idle` can come before the transcript's last rows. If they have not come by then, the turn
/// was cut short before any output, which leaves no row.
const FLUSH_TIME: Duration = Duration::from_millis(1500);
/// How often to look for a file that cannot be watched because it does not exist yet.
const POLL_INTERVAL: Duration = Duration::from_millis(10);

/// `sessions/<pid>.json`.
#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct SessionRecord {
    pub session_id: String,
    pub status: Option<String>,
    pub messaging_socket_path: Option<PathBuf>,
    version: Option<String>,
    name: Option<String>,
    waiting_for: Option<String>,
    status_updated_at: u64,
    started_at: i64,
}

/// What the observer shares with whoever sends.
#[derive(Default)]
pub(super) struct Shared {
    pub record: RefCell<SessionRecord>,
    /// The id and the text of the message that was last written to the socket.
    pub in_flight: RefCell<Option<(String, String)>>,
    /// A turn of the user's ended with no output, so its prompt is back in the input.
    pub is_prompt_restored: Cell<bool>,
    /// Muster has typed a slash command, which has neither begun a turn nor printed anything yet.
    pub is_command_pending: Cell<bool>,
    /// Makes the observer look now, and keep looking for a transcript.
    pub nudge: Notify,
}

pub(super) struct Observer {
    context: Rc<AgentContext>,
    shared: Rc<Shared>,
    config: ConfigDir,
    pid: i32,
    since: Timestamp,
    watch: FileWatch,
    transcript: Option<Transcript>,
    turn: Option<OpenTurn>,
    /// The reply whose usage was last counted.
    counted: String,
    tool_results: u64,
    idle_since: Option<Instant>,
}

#[derive(Default)]
struct OpenTurn {
    is_typed: bool,
    reply: String,
    answer: String,
    pending: Vec<ToolUse>,
    denied: Vec<String>,
    failure: Option<(String, Option<u64>)>,
}

impl Observer {
    pub fn new(context: &Rc<AgentContext>, shared: &Rc<Shared>, config: ConfigDir, pid: i32, since: Timestamp) -> Self {
        let mut watch = FileWatch::new();
        watch.add(&config.sessions());
        let (context, shared) = (Rc::clone(context), Rc::clone(shared));
        Self {
            context,
            shared,
            config,
            pid,
            since,
            watch,
            transcript: None,
            turn: None,
            counted: String::new(),
            tool_results: 0,
            idle_since: None,
        }
    }

    pub async fn run(mut self) {
        loop {
            self.read_record();
            while let Some(row) = self.transcript.as_mut().and_then(Transcript::next_row) {
                self.take(row);
            }
            let is_impatient = self.report();
            tokio::select! {
                () = self.watch.changed() => {}
                () = self.shared.nudge.notified() => {}
                () = sleep(POLL_INTERVAL), if is_impatient => {}
            }
        }
    }

    fn read_record(&mut self) {
        let read = |pid: i32| {
            let text = read_untrusted(&self.config.sessions().join(format!("{pid}.json"))).ok()?;
            // It is rewritten in place, so a torn one is followed by another change.
            let record: SessionRecord = serde_json::from_str(&text).ok()?;
            // A killed session leaves its record, and pids are reused.
            (record.started_at == 0 || record.started_at + 2000 >= self.since.as_millisecond()).then_some((pid, record))
        };
        // A version manager's shim may stay as its parent.
        let below = || os::children(self.pid).into_iter().flat_map(|child| [vec![child], os::children(child)].concat());
        let is_known = !self.shared.record.borrow().session_id.is_empty();
        let found =
            read(self.pid).or_else(|| below().filter(|&pid| !is_known && is_own_descendant(pid)).find_map(read));
        if let Some((pid, record)) = found {
            self.pid = pid;
            if self.shared.record.replace(record).session_id != self.shared.record.borrow().session_id {
                // `/clear` starts another conversation in the same process.
                self.transcript = None;
            }
        }
        let id = self.shared.record.borrow().session_id.clone();
        if self.transcript.is_none()
            && let Some(path) = self.config.transcript(&self.context.command_spec.cwd, &id)
        {
            self.watch.add(&path);
            self.transcript = Transcript::open(&path, self.since);
        }
    }

    fn take(&mut self, row: Row) {
        let tracker = &self.context.tracker;
        let in_flight = self.shared.in_flight.borrow().clone();
        self.idle_since = None;
        match row {
            Row::Queued(text) => match in_flight {
                Some((id, sent)) if sent.trim() == text.trim() => tracker.accepted(&id),
                _ => tracker.accepted(TYPED),
            },
            Row::Prompt(id) => {
                self.turn.get_or_insert_default().is_typed = id.is_none();
                self.shared.is_prompt_restored.set(false);
                self.shared.is_command_pending.set(false);
                tracker.consumed(id.as_deref().unwrap_or(TYPED));
            }
            Row::Bounced(why) => in_flight.into_iter().for_each(|(id, _)| tracker.dropped(&id, &why)),
            Row::Reply(reply) => {
                if self.counted != reply.id {
                    self.counted.clone_from(&reply.id);
                    tracker.add_usage(reply.usage);
                }
                let Some(turn) = &mut self.turn else { return };
                if turn.reply != reply.id {
                    (turn.reply, turn.answer, turn.failure) = (reply.id, String::new(), None);
                }
                turn.answer.push_str(&reply.text);
                turn.pending.extend(reply.tools);
            }
            Row::Failure { text, status } => self.turn.get_or_insert_default().failure = Some((text, status)),
            Row::ToolResult { id, is_denied } => {
                self.tool_results += 1;
                if let Some(turn) = &mut self.turn {
                    let done: Vec<ToolUse> = turn.pending.extract_if(.., |tool| tool.id == id).collect();
                    turn.denied.extend(done.into_iter().filter(|_| is_denied).map(|tool| tool.name));
                }
            }
            Row::CommandOutput { text, has_failed } => {
                if self.shared.is_command_pending.take() {
                    tracker.consumed(TYPED);
                    let failure = has_failed.then(|| (text.clone(), None));
                    self.turn = Some(OpenTurn { answer: text, failure, ..OpenTurn::default() });
                    self.end_turn(Outcome::Completed);
                }
            }
            Row::Interrupted => self.end_turn(Outcome::Interrupted),
            Row::TurnEnd => self.end_turn(Outcome::Completed),
        }
    }

    fn end_turn(&mut self, outcome: Outcome) {
        if let Some(turn) = self.turn.take() {
            // Its record may still say `busy`; the next turn, if there is one, has a row of its own.
            let mut record = self.shared.record.borrow_mut();
            let was_working =
                record.status.as_deref() == Some("busy") || record.waiting_for.as_deref() == Some("permission prompt");
            if was_working {
                (record.status, record.waiting_for) = (Some("idle".into()), None);
            }
            drop(record);
            self.context.tracker.turn_ended(turn.close(outcome), self.activity());
        }
    }

    fn activity(&self) -> Activity {
        let record = self.shared.record.borrow();
        let waiting_for = record.waiting_for.as_deref().unwrap_or("a dialog");
        match record.status.as_deref() {
            Some("idle" | "shell") if self.turn.is_none() => Activity::Idle,
            Some("idle" | "shell" | "busy") | None => Activity::Busy,
            Some("waiting") if self.is_ahead_of_transcript() => Activity::Busy,
            Some("waiting") if waiting_for == "permission prompt" => {
                // Nothing but the screen says which of several tools asks, or what a subagent wants.
                let tool = match self.turn.as_ref().map(|turn| &turn.pending[..]) {
                    Some([tool]) if !matches!(tool.name.as_str(), "Agent" | "Task") => Some(tool),
                    _ => None,
                };
                let request = format!("{:x}-{}", record.status_updated_at % 0x100_0000, self.tool_results);
                let detail = tool.map_or("see its screen, with `muster output`", |tool| &tool.detail);
                Activity::Waiting(WaitingFor::permission(request, tool.map(|tool| tool.name.as_str()), detail))
            }
            Some("waiting") => Activity::Waiting(WaitingFor::other(
                if waiting_for == "input needed" { "question" } else { "dialog" },
                waiting_for,
            )),
            Some(other) => Activity::Unreachable(
                self.context.protocol_error("reporting its state", format!("`{other}` is unknown")).to_string(),
            ),
        }
    }

    /// The record tells of a dialog before the transcript has the tool that asks, or the turn's end.
    fn is_ahead_of_transcript(&self) -> bool {
        let record = self.shared.record.borrow();
        let age = Timestamp::now().as_millisecond().abs_diff(record.status_updated_at as i64);
        let lacks_rows =
            self.turn.as_ref().map_or(self.context.tracker.has_unanswered(), |turn| turn.pending.is_empty());
        record.status.as_deref() == Some("waiting") && lacks_rows && Duration::from_millis(age) < FLUSH_TIME / 3
    }

    /// Reports the state. Says whether something is due that no watch would announce.
    fn report(&mut self) -> bool {
        let record = self.shared.record.borrow().clone();
        let tracker = &self.context.tracker;
        if record.status.is_none() {
            return true;
        }
        let is_idle = matches!(record.status.as_deref(), Some("idle" | "shell"));
        let is_overdue = is_idle && (self.turn.is_some() || tracker.has_unanswered());
        self.idle_since = is_overdue.then(|| self.idle_since.unwrap_or_else(Instant::now));
        let has_failed = self.turn.as_ref().is_some_and(|turn| turn.failure.is_some());
        if is_idle && has_failed {
            // A failed turn has no closing row.
            let turn = self.turn.take().unwrap_or_default();
            tracker.turn_ended(turn.close(Outcome::Failed), Activity::Idle);
        } else if self.idle_since.is_some_and(|since| since.elapsed() > FLUSH_TIME) {
            let turn = self.turn.take().unwrap_or_default();
            self.shared.is_command_pending.set(false);
            if turn.is_typed && turn.reply.is_empty() {
                self.shared.is_prompt_restored.set(true);
                self.context.console().set_draft(true);
            }
            tracker.all_ended(turn.close(Outcome::Interrupted), Activity::Idle);
        }
        tracker.update(|status| status.version.clone_from(&record.version));
        let (is_ahead, activity) = (self.is_ahead_of_transcript(), self.activity());
        let is_expecting = activity != Activity::Idle || self.shared.in_flight.borrow().is_some();
        tracker.update(|status| {
            status.activity = activity;
            status.conversation = Some(Conversation {
                runtime: ADDRESS.into(),
                id: record.session_id,
                name: record.name,
                ..Default::default()
            });
        });
        is_overdue || is_ahead || (self.transcript.is_none() && is_expecting)
    }
}

impl OpenTurn {
    fn close(self, outcome: Outcome) -> Turn {
        let mut turn = match &self.failure {
            Some((text, _)) => Turn::failed(text),
            None => Turn::new(outcome, &self.answer),
        };
        turn.end.rate_limited = matches!(self.failure, Some((_, Some(429))));
        turn.end.denied_tools = self.denied;
        turn
    }
}
