//! Decodes an OpenCode session from its server's events.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::ADDRESS;
use super::wire::{Event, Failure, Message, Part, Session, StatusKind};
use crate::error::{Error, ErrorKind};
use crate::model::entry::{Activity, Conversation};
use crate::model::record::WaitingFor;
use crate::runtime::{AgentEvent, Answered, Decoder, Situation, TYPED, TurnResult, Unexpected, parse};

/// After an error or an abort it is idle a moment before its message is final.
const FINISH_TIME: Duration = Duration::from_secs(1);
/// Its server sends a heartbeat every ten seconds.
const SILENCE: Duration = Duration::from_secs(120);
const REPORTING: &str = "reporting its state";

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Input {
    /// The session to follow, and the server that has it.
    Opened {
        session: Session,
        server_url: String,
    },
    Event(Value),
    /// No event came within [`SessionDecoder::timeout`].
    TimedOut,
    /// The stream of events ended.
    Closed,
    /// Muster is about to send a message with this id.
    Sent(String),
}

#[derive(Default)]
pub(super) struct SessionDecoder {
    server_url: String,
    session: OpenSession,
    /// Requests that outlived their turn. They stay on the screen until they are rejected.
    stale_requests: Vec<(String, WaitingFor)>,
    is_lost: bool,
}

#[derive(Default)]
struct OpenSession {
    id: String,
    name: Option<String>,
    /// The ids of Muster's messages that it has not yet shown.
    sent: Vec<String>,
    /// The user's messages that no reply has taken in yet: the id and the key of each, in order.
    unanswered: Vec<(String, String)>,
    /// When the newest of the user's messages was made, in milliseconds.
    newest_message: i64,
    turn: Option<OpenTurn>,
    /// Its open requests, by their id. A subagent's count too.
    requests: Vec<(String, WaitingFor)>,
}

#[derive(Default)]
struct OpenTurn {
    reply: String,
    is_reply_final: bool,
    /// The reply ended by the model's choice, and not for a tool call.
    has_answered: bool,
    has_text: bool,
    has_denial: bool,
    failure: Option<Failure>,
    idle_since: Option<Timestamp>,
}

impl Decoder for SessionDecoder {
    type Input = Input;

    fn decode(&mut self, input: Input, situation: Situation, events: &mut Vec<AgentEvent>) {
        match input {
            Input::Sent(id) => return self.session.sent.push(id),
            Input::Opened { session, server_url } => {
                self.server_url = server_url;
                self.session = OpenSession::new(session, situation);
            }
            Input::Event(event) => {
                if let Some(event) = parse("server event", event, events) {
                    self.take_event(event, situation, events);
                }
            }
            Input::TimedOut if self.idle_since().is_some() => {}
            Input::TimedOut => {
                return events.push(AgentEvent::Unreachable(Unexpected::new(REPORTING, "it has gone silent")));
            }
            Input::Closed => self.lose("its events stopped", events),
        }
        if self.is_lost {
            return;
        }
        let is_over = |turn: &mut OpenTurn| {
            turn.idle_since.is_some_and(|since| turn.is_reply_final || situation.since(since) >= FINISH_TIME)
        };
        if let Some(turn) = self.session.turn.take_if(is_over) {
            self.end_turn(turn, events);
        }
        self.report(events);
    }
}

impl SessionDecoder {
    pub fn session(&self) -> &str {
        &self.session.id
    }

    /// Whether there is a turn that an abort would reach.
    pub fn is_working(&self) -> bool {
        self.session.turn.is_some()
    }

    pub fn is_lost(&self) -> bool {
        self.is_lost
    }

    /// How long to wait for the next event.
    pub fn timeout(&self, now: Timestamp) -> Duration {
        self.idle_since().map_or(SILENCE, |since| FINISH_TIME.saturating_sub(now.duration_since(since).unsigned_abs()))
    }

    pub fn take_stale_requests(&mut self) -> Vec<(String, WaitingFor)> {
        std::mem::take(&mut self.stale_requests)
    }

    fn idle_since(&self) -> Option<Timestamp> {
        self.session.turn.as_ref()?.idle_since
    }

    fn lose(&mut self, why: &str, events: &mut Vec<AgentEvent>) {
        self.is_lost = true;
        events.push(AgentEvent::Lost(Unexpected::new(REPORTING, why)));
    }

    fn take_event(&mut self, event: Event, situation: Situation, events: &mut Vec<AgentEvent>) {
        let session = &mut self.session;
        match event {
            // The person began another conversation.
            Event::SessionCreated { properties }
                if properties.info.parent.is_none() && properties.info.id != session.id =>
            {
                if session.turn.is_some() || situation.has_unanswered {
                    let result = TurnResult::Interrupted;
                    events.push(AgentEvent::ReplyBegan);
                    events.push(AgentEvent::TurnEnded { result, then: Activity::Busy, answered: Answered::Accepted });
                }
                *session = OpenSession::new(properties.info, situation);
            }
            Event::SessionUpdated { properties } if properties.info.id == session.id => {
                session.name = properties.info.name();
            }
            Event::SessionStatus { properties } if properties.session == session.id => match properties.status.kind {
                StatusKind::Busy => session.turn.get_or_insert_default().idle_since = None,
                StatusKind::Idle => {
                    if let Some(turn) = &mut session.turn {
                        turn.idle_since.get_or_insert(situation.now);
                    }
                }
                StatusKind::Unknown(word) => self.lose(&format!("the status `{word}` is unknown"), events),
            },
            Event::SessionError { properties } if properties.session == session.id => {
                session.take_failure(properties.error, situation);
            }
            Event::PermissionAsked { properties: asked } => {
                let what = WaitingFor::permission(&asked.id, asked.permission.as_deref(), asked.detail());
                session.requests.push((asked.id, what));
            }
            Event::QuestionAsked { properties: asked } => {
                let question = asked.questions.first().map_or("", |first| &first.question);
                session.requests.push((asked.id, WaitingFor::other("question", question)));
            }
            Event::Replied { properties } => session.requests.retain(|(id, _)| *id != properties.request),
            Event::MessageUpdated { properties } if properties.info.session == session.id => {
                match properties.info.role.as_str() {
                    "user" => session.take_prompt(properties.info, events),
                    _ => session.take_reply(properties.info, events),
                }
            }
            // A subagent's steps count too.
            Event::PartUpdated { properties } if properties.part.kind == "step-finish" => {
                events.push(AgentEvent::Usage(properties.part.usage()));
            }
            Event::PartUpdated { properties } if properties.part.session == session.id => {
                if let Some(turn) = &mut session.turn {
                    turn.take_part(properties.part, events);
                }
            }
            _ => {}
        }
    }

    fn end_turn(&mut self, turn: OpenTurn, events: &mut Vec<AgentEvent>) {
        let session = &mut self.session;
        self.stale_requests.append(&mut session.requests);
        let has_denial = turn.has_denial;
        let result = turn.result();
        if result == TurnResult::Completed && !has_denial {
            return events.push(AgentEvent::turn_ended(result));
        }
        // After any other end it leaves queued messages unanswered.
        session.unanswered.clear();
        events.push(AgentEvent::TurnEnded {
            result: result.clone(),
            then: Activity::Idle,
            answered: Answered::Accepted,
        });
        if let TurnResult::Failed { error, .. } = result {
            let error = Error::new(ErrorKind::NotDelivered, error);
            events.extend(session.sent.drain(..).map(|key| AgentEvent::MessageDropped { key, error: error.clone() }));
        }
    }

    fn report(&self, events: &mut Vec<AgentEvent>) {
        let session = &self.session;
        events.push(AgentEvent::Conversation(Conversation {
            runtime: ADDRESS.into(),
            id: session.id.clone(),
            is_thread: false,
            name: session.name.clone(),
            server_url: Some(self.server_url.clone()),
        }));
        events.push(AgentEvent::Activity(match (&session.turn, session.requests.first()) {
            (Some(turn), Some((_, request))) if turn.idle_since.is_none() => Activity::Waiting(request.clone()),
            (Some(_), _) => Activity::Busy,
            (None, _) => Activity::Idle,
        }));
    }
}

impl OpenSession {
    fn new(session: Session, situation: Situation) -> Self {
        Self { name: session.name(), id: session.id, newest_message: situation.now.as_millisecond(), ..Self::default() }
    }

    fn take_failure(&mut self, failure: Failure, situation: Situation) {
        let has_message = !self.unanswered.is_empty() || !self.sent.is_empty();
        if self.turn.is_none() && has_message {
            // It failed before a turn began.
            self.turn = Some(OpenTurn { idle_since: Some(situation.now), ..OpenTurn::default() });
        }
        if let Some(turn) = &mut self.turn {
            turn.failure = Some(failure);
        }
    }

    /// A message is told again whenever its summary changes.
    fn take_prompt(&mut self, message: Message, events: &mut Vec<AgentEvent>) {
        let is_own = self.sent.extract_if(.., |sent| *sent == message.id).count() > 0;
        if is_own || message.time.created > self.newest_message {
            self.newest_message = self.newest_message.max(message.time.created);
            let key = if is_own { message.id.clone() } else { TYPED.to_owned() };
            events.push(AgentEvent::MessageAccepted(key.clone()));
            self.unanswered.push((message.id, key));
        }
    }

    fn take_reply(&mut self, reply: Message, events: &mut Vec<AgentEvent>) {
        let Some(turn) = &mut self.turn else { return };
        // One reply answers its parent and every message before that.
        if let Some(last) = self.unanswered.iter().position(|(id, _)| Some(id) == reply.parent.as_ref()) {
            if turn.is_reply_final && turn.has_answered {
                let result = std::mem::take(turn).result();
                events.push(AgentEvent::TurnEnded { result, then: Activity::Busy, answered: Answered::Consumed });
            }
            events.extend(self.unanswered.drain(..=last).map(|(_, key)| AgentEvent::MessageConsumed(key)));
        }
        if reply.id != turn.reply {
            turn.reply = reply.id;
            turn.has_text = false;
            turn.failure = None;
            events.push(AgentEvent::ReplyBegan);
        }
        turn.is_reply_final = reply.time.completed.is_some();
        turn.has_answered = reply.finish.as_deref() == Some("stop");
        if reply.error.is_some() {
            turn.failure = reply.error;
        }
    }
}

impl OpenTurn {
    fn take_part(&mut self, part: Part, events: &mut Vec<AgentEvent>) {
        if part.is_denial() {
            self.has_denial = true;
            events.push(AgentEvent::ToolDenied(part.tool));
        } else if part.kind == "text" && part.message == self.reply {
            self.has_text |= !part.text.is_empty();
            events.push(AgentEvent::Text { part: part.id, text: part.text });
        }
    }

    fn result(self) -> TurnResult {
        match self.failure {
            Some(failure) if !failure.is_abort() => failure.into(),
            None if self.has_answered || self.has_denial || self.has_text => TurnResult::Completed,
            _ => TurnResult::Interrupted,
        }
    }
}
