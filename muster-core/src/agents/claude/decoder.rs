//! Decodes a Claude Code session from its session record and its transcript.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::ADDRESS;
use super::wire::{
    AssistantRow, Attachment, Block, Content, Origin, Row, RowBody, SessionRecord, SessionStatus, SystemRow, ToolUse,
    UserRow,
};
use crate::error::{Error, ErrorKind};
use crate::model::entry::{Activity, Conversation};
use crate::model::record::WaitingFor;
use crate::runtime::{AgentEvent, Answered, Decoder, Situation, TYPED, TurnResult, Unexpected, parse};

/// `idle` can come before the transcript's last rows. If they have not come by then, the turn
/// was cut short before any output, which leaves no row.
const FLUSH_TIME: Duration = Duration::from_millis(1500);
/// The record can tell of a dialog this long before the transcript has the tool that asks.
const DIALOG_LEAD: Duration = Duration::from_millis(500);
const PERMISSION_PROMPT: &str = "permission prompt";

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Input {
    /// The launch began then. A resumed or forked conversation starts with rows that are older.
    Began(Timestamp),
    Record(Value),
    Row(Value),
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
    /// The reply whose usage was last counted.
    counted_reply: String,
    tool_results: u64,
    /// Since when the record has said `idle` although a turn is open.
    idle_since: Option<Timestamp>,
    is_prompt_restored: bool,
    timeout: Option<Duration>,
}

#[derive(Default)]
struct OpenTurn {
    is_typed: bool,
    reply: Option<String>,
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
            Input::Row(row) => {
                let row = parse::<Row>("transcript row", row, events);
                let is_ours = |row: &Row| !row.is_sidechain && row.timestamp.is_none_or(|time| time >= self.began);
                if let Some(row) = row.filter(is_ours) {
                    self.take_row(row.body, situation, events);
                }
            }
            Input::CaughtUp => self.report(situation, events),
            Input::Sent { key, text } => self.in_flight = Some((key, text)),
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
        self.in_flight.is_some() || self.record.status != Some(SessionStatus::Idle)
    }

    /// Whether a typed turn ended with no output, which puts its prompt back into the input.
    pub fn is_prompt_restored(&self) -> bool {
        self.is_prompt_restored
    }

    pub fn take_prompt_restored(&mut self) -> bool {
        std::mem::take(&mut self.is_prompt_restored)
    }

    fn take_row(&mut self, row: RowBody, situation: Situation, events: &mut Vec<AgentEvent>) {
        let idle_since = self.idle_since.take();
        match row {
            RowBody::QueueOperation(queued) if queued.operation == "enqueue" => {
                let key = match &self.in_flight {
                    Some((key, sent)) if sent.trim() == queued.content.text().trim() => key,
                    _ => TYPED,
                };
                events.push(AgentEvent::MessageAccepted(key.to_owned()));
            }
            RowBody::Attachment { attachment: Attachment::QueuedCommand { origin } }
            | RowBody::User(UserRow { origin: Some(origin), .. }) => self.take_prompt(origin, events),
            RowBody::Assistant(row) => self.take_reply(row, events),
            RowBody::User(row) => self.take_user_row(row, situation, events),
            RowBody::System(SystemRow { subtype, content }) => match subtype.as_str() {
                "local_command" => self.take_command_output(&content, situation, events),
                "turn_duration" => self.end_turn(TurnResult::Completed, situation, events),
                _ => self.take_notice(&content, events),
            },
            // Such a row says nothing of the turn.
            RowBody::QueueOperation(_) | RowBody::Attachment { .. } | RowBody::Other => self.idle_since = idle_since,
        }
    }

    fn take_prompt(&mut self, Origin { msg_id }: Origin, events: &mut Vec<AgentEvent>) {
        self.turn.get_or_insert_default().is_typed = msg_id.is_none();
        self.is_prompt_restored = false;
        self.is_command_pending = false;
        events.push(AgentEvent::MessageConsumed(msg_id.unwrap_or_else(|| TYPED.to_owned())));
    }

    fn take_reply(&mut self, row: AssistantRow, events: &mut Vec<AgentEvent>) {
        let message = row.message;
        if row.is_api_error_message {
            let is_rate_limited = row.api_error_status == Some(429);
            self.turn.get_or_insert_default().failure =
                Some(TurnResult::Failed { error: message.content.text(), is_rate_limited });
            return;
        }
        if self.counted_reply != message.id {
            self.counted_reply.clone_from(&message.id);
            events.push(AgentEvent::Usage(message.usage.into()));
        }
        let Some(turn) = &mut self.turn else { return };
        if turn.reply.as_ref() != Some(&message.id) {
            turn.reply = Some(message.id);
            turn.failure = None;
            events.push(AgentEvent::ReplyBegan);
        }
        events.push(AgentEvent::MoreText(message.content.text()));
        for block in message.content.into_blocks() {
            if let Block::ToolUse(tool) = block {
                events.push(AgentEvent::ToolCall { tool: tool.name.clone(), detail: tool.detail() });
                turn.running_tools.push(tool);
            }
        }
    }

    fn take_user_row(&mut self, row: UserRow, situation: Situation, events: &mut Vec<AgentEvent>) {
        let blocks = match row.message.content {
            Content::Text(text) => return self.take_command_output(&text, situation, events),
            content if content.text().starts_with("[Request interrupted") => {
                return self.end_turn(TurnResult::Interrupted, situation, events);
            }
            Content::Blocks(blocks) => blocks,
        };
        for block in blocks {
            let Block::ToolResult { tool_use_id } = block else { continue };
            self.tool_results += 1;
            let Some(turn) = &mut self.turn else { continue };
            for tool in turn.running_tools.extract_if(.., |tool| tool.id == tool_use_id) {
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
        if record.status == Some(SessionStatus::Busy) || record.waiting_for.as_deref() == Some(PERMISSION_PROMPT) {
            record.status = Some(SessionStatus::Idle);
            record.waiting_for = None;
        }
        events.push(AgentEvent::TurnEnded {
            result: turn.failure.unwrap_or(result),
            then: self.activity(situation).unwrap_or(Activity::Busy),
            answered: Answered::Consumed,
        });
    }

    fn activity(&self, situation: Situation) -> Result<Activity, Unexpected> {
        let waiting_for = self.record.waiting_for.as_deref().unwrap_or("a dialog");
        Ok(match &self.record.status {
            Some(SessionStatus::Idle) if self.turn.is_none() => Activity::Idle,
            Some(SessionStatus::Idle | SessionStatus::Busy) | None => Activity::Busy,
            Some(SessionStatus::Waiting) if self.wait_for_rows(situation).is_some() => Activity::Busy,
            Some(SessionStatus::Waiting) => Activity::Waiting(match waiting_for {
                PERMISSION_PROMPT => self.permission_request(),
                "input needed" => WaitingFor::other("question", waiting_for),
                _ => WaitingFor::other("dialog", waiting_for),
            }),
            Some(SessionStatus::Unknown(word)) => {
                return Err(Unexpected::new("reporting its state", format_args!("`{word}` is unknown")));
            }
        })
    }

    fn permission_request(&self) -> WaitingFor {
        let request = format!("{:x}-{}", self.record.status_updated_at.rem_euclid(0x100_0000), self.tool_results);
        match self.turn.as_ref().map(|turn| &turn.running_tools[..]) {
            Some([tool]) if !matches!(tool.name.as_str(), "Agent" | "Task") => {
                WaitingFor::permission(request, Some(&tool.name), &tool.detail())
            }
            // Nothing but the screen says which of several tools asks, or what a subagent wants.
            _ => WaitingFor::permission(request, None, "see its screen, with `muster output`"),
        }
    }

    /// How much longer to wait, if the record tells of a dialog that the transcript does not explain yet.
    fn wait_for_rows(&self, situation: Situation) -> Option<Duration> {
        let lacks_rows = self.turn.as_ref().map_or(situation.has_unanswered, |turn| turn.running_tools.is_empty());
        if self.record.status != Some(SessionStatus::Waiting) || !lacks_rows {
            return None;
        }
        DIALOG_LEAD.checked_sub(situation.since(Timestamp::from_millisecond(self.record.status_updated_at).ok()?))
    }

    fn report(&mut self, situation: Situation, events: &mut Vec<AgentEvent>) {
        if self.record.status.is_none() {
            return;
        }
        let flush_wait = self.end_turn_if_idle(situation, events);
        self.timeout = flush_wait.or(self.wait_for_rows(situation));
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
        if self.record.status != Some(SessionStatus::Idle) || !is_open {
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
        self.is_prompt_restored |= turn.is_typed && turn.reply.is_none();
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
