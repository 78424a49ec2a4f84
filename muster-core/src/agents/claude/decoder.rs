//! Decodes a Claude Code session from its session record and its transcript.

use std::collections::HashSet;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::ADDRESS;
use super::background::{Background, NOTIFICATION, REPORT};
use super::dialog::{self, PERMISSION_PROMPT};
use super::replies::Replies;
use super::wire::{
    AssistantRow, Attachment, Content, Origin, Row, RowBody, SessionRecord, SessionStatus, SystemRow, ToolUse, Totals,
    UserRow,
};
use crate::error::{Error, ErrorKind};
use crate::model::entry::{Activity, Conversation};
use crate::model::record::Usage;
use crate::runtime::{AgentEvent, Answered, Decoder, Item, Situation, TYPED, TurnResult, Unexpected, parse};

/// `idle` can come before the transcript's last rows. If they have not come by then, the turn
/// was cut short before any output, which leaves no row.
const FLUSH_TIME: Duration = Duration::from_millis(1500);
/// The record can tell of a dialog this long before the transcript has the tool that asks.
const DIALOG_LEAD: Duration = Duration::from_millis(500);
/// How long to wait for the notification of background work that the record no longer shows.
const NOTIFICATION_TIME: Duration = Duration::from_secs(5);

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Input {
    /// When the launch began. A resumed or forked conversation starts with rows that are older.
    Began(Timestamp),
    Record(Value),
    /// The rows from now on are of another conversation, which had used this much.
    Opened {
        totals: Value,
    },
    Row(Value),
    /// A row of the subagent that this call started.
    SubagentRow {
        call: String,
        row: Value,
    },
    /// The conversation has no more rows.
    Closed,
    /// The text of the dialog on the screen, if there is one.
    Dialog(Option<String>),
    /// All that the record and the transcript hold has been fed.
    CaughtUp,
    /// Muster handed over a message.
    Sent {
        key: String,
        text: String,
    },
    /// Muster typed a slash command.
    CommandTyped,
    /// Muster no longer waits for evidence of what it sent or typed last.
    DeliveryOver {
        has_failed: bool,
    },
}

#[derive(Default)]
pub(super) struct SessionDecoder {
    began: Timestamp,
    record: SessionRecord,
    /// The key and the text of the message that is being delivered.
    in_flight: Option<(String, String)>,
    /// A slash command has neither begun a turn nor printed anything yet.
    is_command_pending: bool,
    turn: Option<OpenTurn>,
    /// The keys of Muster's messages that no turn has taken in yet.
    sent: HashSet<String>,
    replies: Replies,
    /// Claude Code's newest count for the conversation.
    total: Option<Usage>,
    background: Background,
    /// Since when the record has ruled out some of the background work.
    overdue_since: Option<Timestamp>,
    /// A person, or Muster, has stopped the subagents. The model gets one more word.
    is_interrupted: bool,
    dialog: Option<String>,
    tool_results: u64,
    /// Since when the record has said `idle` although a turn is open.
    idle_since: Option<Timestamp>,
    is_prompt_restored: bool,
    timeout: Option<Duration>,
}

#[derive(Default)]
struct OpenTurn {
    is_typed: bool,
    has_reply: bool,
    running_tools: Vec<ToolUse>,
    failure: Option<TurnResult>,
}

impl Decoder for SessionDecoder {
    type Input = Input;

    fn decode(&mut self, input: Input, situation: Situation, events: &mut Vec<AgentEvent>) {
        match input {
            Input::Began(time) => self.began = time,
            Input::Record(record) => {
                if let Some(record) = parse("session record", record, events) {
                    self.record = record;
                }
            }
            Input::Opened { totals } => {
                let totals = Totals::deserialize(totals).unwrap_or_default();
                self.replies = Replies::after(totals.into());
            }
            Input::Row(row) => {
                if let Some(row) = self.own_row(row, events).filter(|row| !row.is_sidechain) {
                    self.take_row(row.body, situation, events);
                }
            }
            Input::SubagentRow { call, row } => {
                if let Some(row) = self.own_row(row, events) {
                    self.take_subagent_row(&call, row.body, events);
                }
            }
            Input::Closed => {
                if let Some(total) = self.total.take() {
                    self.replies.take_total(total, events);
                }
            }
            Input::Dialog(text) => self.dialog = text,
            Input::CaughtUp => self.report(situation, events),
            Input::Sent { key, text } => {
                self.sent.insert(key.clone());
                self.in_flight = Some((key, text));
            }
            Input::CommandTyped => {
                self.is_command_pending = true;
                self.in_flight = Some((TYPED.to_owned(), String::new()));
            }
            Input::DeliveryOver { has_failed } => {
                self.in_flight = None;
                self.is_command_pending &= !has_failed;
            }
        }
    }
}

impl SessionDecoder {
    pub fn record(&self) -> &SessionRecord {
        &self.record
    }

    /// After how long the state changes if nothing more is fed but [`Input::CaughtUp`].
    pub fn timeout(&self) -> Option<Duration> {
        self.timeout
    }

    /// Whether Claude Code has a message, or is being given one, and so is about to write its transcript.
    pub fn expects_rows(&self) -> bool {
        self.in_flight.is_some() || !self.is_idle()
    }

    pub fn has_subagents(&self) -> bool {
        self.background.has_subagents()
    }

    fn is_idle(&self) -> bool {
        matches!(self.record.status, Some(SessionStatus::Idle | SessionStatus::Shell))
    }

    /// Whether a typed turn ended with no output, which puts its prompt back into the input.
    pub fn is_prompt_restored(&self) -> bool {
        self.is_prompt_restored
    }

    pub fn take_prompt_restored(&mut self) -> bool {
        std::mem::take(&mut self.is_prompt_restored)
    }

    fn own_row(&self, row: Value, events: &mut Vec<AgentEvent>) -> Option<Row> {
        parse::<Row>("transcript row", row, events).filter(|row| row.timestamp.is_none_or(|time| time >= self.began))
    }

    fn take_row(&mut self, row: RowBody, situation: Situation, events: &mut Vec<AgentEvent>) {
        let idle_since = self.idle_since.take();
        match row {
            RowBody::QueueOperation(queued) if queued.operation == "enqueue" => {
                let text = queued.content.text();
                let key = match &self.in_flight {
                    Some((key, sent)) if sent.trim() == text.trim() => key,
                    _ if [NOTIFICATION, REPORT].iter().any(|start| text.starts_with(start)) => return,
                    _ => TYPED,
                };
                events.push(AgentEvent::MessageAccepted(key.to_owned()));
            }
            RowBody::Attachment { attachment: Attachment::QueuedCommand { origin, prompt } } => {
                self.take_prompt(origin, prompt.text(), events);
            }
            RowBody::User(UserRow { queue_transcript_only: true, message, .. }) => {
                self.background.take_notification(&message.content.text());
                events.push(self.background.report());
            }
            RowBody::User(UserRow { origin: Some(origin), message, .. }) => {
                self.take_prompt(origin, message.content.text(), events);
            }
            RowBody::Assistant(row) => self.take_reply(row, events),
            RowBody::User(row) => self.take_user_row(row, situation, events),
            RowBody::System(row) => self.take_system_row(&row, situation, events),
            RowBody::CostState(totals) => self.total = Some(totals.into()),
            // Such a row says nothing of the turn.
            RowBody::QueueOperation(_) | RowBody::Attachment { .. } | RowBody::Other => self.idle_since = idle_since,
        }
    }

    fn take_subagent_row(&mut self, call: &str, row: RowBody, events: &mut Vec<AgentEvent>) {
        let item = match row {
            RowBody::Assistant(row) if row.is_api_error_message => Item::Error(row.message.content.text()),
            RowBody::Assistant(row) => {
                self.replies.take_reply(Some(call), row.message, events);
                return;
            }
            RowBody::User(row) if row.is_meta || row.is_compact_summary => return,
            RowBody::User(row) => match row.message.content {
                Content::Text(text) => Item::Message(text),
                content => {
                    self.tool_results += self.replies.take_results(Some(call), content, events).len() as u64;
                    return;
                }
            },
            RowBody::System(row) if row.subtype == "compact_boundary" => Item::Compaction,
            _ => return,
        };
        events.push(AgentEvent::item_of(Some(call), item));
    }

    fn take_system_row(&mut self, row: &SystemRow, situation: Situation, events: &mut Vec<AgentEvent>) {
        match row.subtype.as_str() {
            "local_command" => self.take_command_output(&row.content, situation, events),
            "compact_boundary" => events.push(AgentEvent::Item(Item::Compaction)),
            "agents_killed" => self.is_interrupted = true,
            "turn_duration" => {
                self.background.take_counts(row);
                self.end_turn(TurnResult::Completed, situation, events);
            }
            _ => self.take_notice(&row.content, events),
        }
    }

    fn take_prompt(&mut self, Origin { kind, msg_id, subagent }: Origin, text: String, events: &mut Vec<AgentEvent>) {
        let turn = self.turn.get_or_insert_default();
        self.replies.begin_afresh();
        if subagent.is_some() {
            return events.push(AgentEvent::Resumed);
        }
        if kind == "task-notification" || (kind.is_empty() && text.starts_with(NOTIFICATION)) {
            self.background.take_notification(&text);
            return events.extend([AgentEvent::Resumed, self.background.report()]);
        }
        turn.is_typed = msg_id.is_none();
        self.is_prompt_restored = false;
        self.is_command_pending = false;
        self.is_interrupted = false;
        events.push(match msg_id {
            Some(id) if self.sent.remove(&id) => AgentEvent::MessageConsumed(id),
            Some(_) => AgentEvent::Item(Item::Message(text)),
            None => AgentEvent::TypedConsumed(text),
        });
    }

    fn take_reply(&mut self, row: AssistantRow, events: &mut Vec<AgentEvent>) {
        if row.is_api_error_message {
            let is_rate_limited = row.api_error_status == Some(429);
            self.turn.get_or_insert_default().failure =
                Some(TurnResult::Failed { error: row.message.content.text(), is_rate_limited });
            return;
        }
        let Some(turn) = &mut self.turn else { return self.replies.count(&row.message, events) };
        turn.has_reply = true;
        turn.failure = None;
        turn.running_tools.extend(self.replies.take_reply(None, row.message, events));
    }

    fn take_user_row(&mut self, row: UserRow, situation: Situation, events: &mut Vec<AgentEvent>) {
        match &row.message.content {
            Content::Text(text) => self.take_command_output(text, situation, events),
            content if content.text().starts_with("[Request interrupted") => {
                return self.end_turn(TurnResult::Interrupted, situation, events);
            }
            Content::Blocks(_) => {}
        }
        for result in self.replies.take_results(None, row.message.content, events) {
            self.tool_results += 1;
            let Some(turn) = &mut self.turn else { continue };
            for tool in turn.running_tools.extract_if(.., |tool| tool.id == result.tool_use_id) {
                self.background.take_result(&tool, &result, &row.tool_use_result);
                if row.tool_denial_kind.is_some() {
                    events.push(AgentEvent::ToolDenied(tool.name));
                }
            }
        }
    }

    /// A slash command that needs no model prints its result and is over, without a turn of Claude Code's.
    fn take_command_output(&mut self, content: &str, situation: Situation, events: &mut Vec<AgentEvent>) {
        if !self.is_command_pending {
            return;
        }
        let (answer, result) = match (command_output(content, "stdout"), command_output(content, "stderr")) {
            (Some(text), _) => (text, TurnResult::Completed),
            (None, Some(text)) => (String::new(), TurnResult::failed(text)),
            (None, None) => return,
        };
        self.is_command_pending = false;
        self.turn = Some(OpenTurn::default());
        events.extend([AgentEvent::MessageConsumed(TYPED.to_owned()), AgentEvent::Answer(answer)]);
        self.end_turn(result, situation, events);
    }

    /// Only the words of a notice tell that a message from the socket was dropped or held.
    fn take_notice(&self, notice: &str, events: &mut Vec<AgentEvent>) {
        let Some((key, _)) = &self.in_flight else { return };
        let error = if notice.contains("Held peer message") {
            Error::new(ErrorKind::DeliveryUnknown, "Claude Code holds the message until a person accepts it")
                .with_cure("Launch with `--options accept-cross-session`, or send with `--type`.")
        } else if notice.contains("Dropped a peer message") {
            Error::new(ErrorKind::NotDelivered, notice.trim_end_matches('.'))
        } else {
            return;
        };
        events.push(AgentEvent::MessageDropped { key: key.clone(), error });
    }

    fn end_turn(&mut self, result: TurnResult, situation: Situation, events: &mut Vec<AgentEvent>) {
        let Some(turn) = self.turn.take() else { return };
        // Its record may still say `busy`; the next turn, if there is one, has a row of its own.
        let record = &mut self.record;
        let is_stale =
            record.status == Some(SessionStatus::Busy) || record.waiting_for.as_deref() == Some(PERMISSION_PROMPT);
        if is_stale && !self.background.has_subagents() {
            record.status = Some(SessionStatus::Shell);
            record.waiting_for = None;
        }
        let result = if std::mem::take(&mut self.is_interrupted) { TurnResult::Interrupted } else { result };
        events.push(self.background.report());
        events.push(AgentEvent::TurnEnded {
            result: turn.failure.unwrap_or(result),
            then: self.activity(situation).unwrap_or(Activity::Busy),
            answered: Answered::Consumed,
        });
    }

    fn activity(&self, situation: Situation) -> Result<Activity, Unexpected> {
        Ok(match &self.record.status {
            Some(SessionStatus::Idle | SessionStatus::Shell) if self.turn.is_none() => Activity::Idle,
            Some(SessionStatus::Idle | SessionStatus::Shell | SessionStatus::Busy) | None => Activity::Busy,
            Some(SessionStatus::Waiting) if self.wait_for_rows(situation).is_some() => Activity::Busy,
            Some(SessionStatus::Waiting) => {
                let reason = self.record.waiting_for.as_deref().unwrap_or("a dialog");
                let changed_at = self.record.status_updated_at.rem_euclid(0x100_0000);
                let request = format!("{changed_at:x}-{}", self.tool_results);
                Activity::Waiting(dialog::waiting_for(reason, request, self.running_tools(), self.dialog.as_deref()))
            }
            Some(SessionStatus::Unknown(word)) => {
                return Err(Unexpected::new("reporting its state", format_args!("`{word}` is unknown")));
            }
        })
    }

    fn running_tools(&self) -> &[ToolUse] {
        self.turn.as_ref().map_or(&[], |turn| &turn.running_tools)
    }

    /// How much longer to wait, if the record tells of a dialog that nothing explains yet.
    fn wait_for_rows(&self, situation: Situation) -> Option<Duration> {
        let lacks_rows = self.turn.as_ref().map_or(situation.has_unanswered, |turn| turn.running_tools.is_empty());
        let lacks_text = self.dialog.is_none() && self.running_tools().len() != 1;
        if self.record.status != Some(SessionStatus::Waiting) || !(lacks_rows || lacks_text) {
            return None;
        }
        DIALOG_LEAD.checked_sub(situation.since(Timestamp::from_millisecond(self.record.status_updated_at).ok()?))
    }

    /// Gives up on a notification that does not come. Returns how much longer to wait for one.
    fn await_notification(&mut self, situation: Situation, events: &mut Vec<AgentEvent>) -> Option<Duration> {
        let is_overdue = |status: &&SessionStatus| self.turn.is_none() && self.background.is_overdue(status);
        let Some(status) = self.record.status.as_ref().filter(is_overdue) else {
            self.overdue_since = None;
            return None;
        };
        let left = NOTIFICATION_TIME.checked_sub(situation.since(*self.overdue_since.get_or_insert(situation.now)));
        if left.is_none() {
            self.background.forget_overdue(status);
            events.push(self.background.report());
        }
        left
    }

    fn report(&mut self, situation: Situation, events: &mut Vec<AgentEvent>) {
        if self.record.status.is_none() {
            return;
        }
        let flush_wait = self.end_turn_if_idle(situation, events);
        self.timeout = flush_wait.or(self.wait_for_rows(situation)).or(self.await_notification(situation, events));
        events.extend(self.record.version.clone().map(AgentEvent::Version));
        events.push(AgentEvent::Conversation(Conversation {
            runtime: ADDRESS.into(),
            id: self.record.session_id.clone(),
            name: self.record.name.clone(),
            ..Conversation::default()
        }));
        events.push(self.activity(situation).map_or_else(AgentEvent::Unreachable, AgentEvent::Activity));
    }

    /// Ends a turn that has no closing row. Returns how much longer to wait for one, if a turn is still open.
    fn end_turn_if_idle(&mut self, situation: Situation, events: &mut Vec<AgentEvent>) -> Option<Duration> {
        let is_open = self.turn.is_some() || situation.has_unanswered;
        if !self.is_idle() || !is_open {
            self.idle_since = None;
            return None;
        }
        let idle_for = situation.since(*self.idle_since.get_or_insert(situation.now));
        if let Some(failure) = self.turn.take_if(|turn| turn.failure.is_some()).and_then(|turn| turn.failure) {
            events.push(AgentEvent::turn_ended(failure));
            // A message in its queue may be left unanswered.
            return Some(FLUSH_TIME.saturating_sub(idle_for));
        }
        if idle_for < FLUSH_TIME {
            return Some(FLUSH_TIME - idle_for);
        }
        let turn = self.turn.take().unwrap_or_default();
        self.idle_since = None;
        self.is_command_pending = false;
        self.is_prompt_restored |= turn.is_typed && !turn.has_reply;
        let result = TurnResult::Interrupted;
        events.push(AgentEvent::TurnEnded { result, then: Activity::Idle, answered: Answered::Accepted });
        None
    }
}

/// What a slash command printed on `stream`, without colours, if `content` is that.
fn command_output(content: &str, stream: &str) -> Option<String> {
    let rest = content.strip_prefix(&format!("<local-command-{stream}>"))?;
    let text = rest.trim_end().trim_end_matches(&format!("</local-command-{stream}>"));
    let colours = regex_lite::Regex::new("\x1b\\[[0-9;]*m").expect("it is a pattern");
    Some(colours.replace_all(text, "").trim().to_owned())
}
