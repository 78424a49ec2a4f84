//! Decodes an OpenCode session from its server's events.

use std::collections::HashSet;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::ADDRESS;
use super::parts::Parts;
use super::wire::{Event, Failure, Message, Part, Session, StatusChange, StatusKind};
use crate::error::{Error, ErrorKind};
use crate::model::entry::{Activity, Conversation};
use crate::model::record::WaitingFor;
use crate::runtime::{
    AgentEvent, Answered, Decoder, Item, Situation, TYPED, TurnResult, Unexpected, Work, parse, rate_limit,
};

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
    /// The user's messages that no reply has taken in yet, in order.
    unanswered: Vec<UserMessage>,
    /// The ids of all the user's messages. One is told again whenever its summary changes.
    prompts: HashSet<String>,
    turn: Option<OpenTurn>,
    parts: Parts,
    /// The sessions of the subagents that are at work.
    busy_subagents: Vec<String>,
    /// The session whose request was refused and will be made again much later.
    rate_limit: Option<(String, Activity)>,
    /// Its open requests, by their id. A subagent's count too.
    requests: Vec<(String, WaitingFor)>,
}

struct UserMessage {
    id: String,
    author: Author,
}

enum Author {
    Muster,
    /// A person, with the text of the message.
    Person(String),
    /// OpenCode itself, which asks for a compaction or to go on after one. A person's message counts as this until
    /// its text is known.
    OpenCode,
}

#[derive(Default)]
struct OpenTurn {
    reply: String,
    role: Role,
    is_reply_final: bool,
    /// Why the model's last reply ended, apart from a summary.
    finish: Option<String>,
    compaction: Option<Compaction>,
    has_text: bool,
    has_denial: bool,
    failure: Option<Failure>,
    idle_since: Option<Timestamp>,
}

/// What the newest reply is to the turn.
#[derive(Clone, Copy, Default, PartialEq)]
enum Role {
    #[default]
    Answer,
    Summary,
    /// It follows a compaction that followed the answer. Unless it goes on to call a tool, that answer stands.
    Afterthought,
}

#[derive(Clone, Copy, PartialEq)]
enum Compaction {
    Begun,
    /// The user's next message is OpenCode's, though it may repeat a person's words.
    Summarized,
}

impl Decoder for SessionDecoder {
    type Input = Input;

    fn decode(&mut self, input: Input, situation: Situation, events: &mut Vec<AgentEvent>) {
        match input {
            Input::Sent(id) => return self.session.sent.push(id),
            Input::Opened { session, server_url } => {
                self.server_url = server_url;
                self.session = OpenSession::new(session);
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

    pub fn open_question(&self) -> Option<&str> {
        self.session.requests.iter().find(|(_, what)| what.request.is_none()).map(|(id, _)| id.as_str())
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
                *session = OpenSession::new(properties.info);
                events.push(session.background());
            }
            Event::SessionCreated { properties } if properties.info.parent.is_some() => {
                session.parts.add_subagent(&properties.info.id);
            }
            Event::SessionCompacted { properties } if properties.session == session.id => {
                if let Some(turn) = &mut session.turn {
                    turn.compaction = None;
                }
            }
            Event::SessionUpdated { properties } if properties.info.id == session.id => {
                session.name = properties.info.name();
            }
            Event::SessionStatus { properties } => match &properties.status.kind {
                StatusKind::Unknown(word) if properties.session == session.id => {
                    self.lose(&format!("the status `{word}` is unknown"), events);
                }
                _ => session.take_status(properties, situation, events),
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
            Event::MessageUpdated { properties } => match properties.info.role.as_str() {
                _ if properties.info.session != session.id => session.parts.take_subagent_message(properties.info),
                "user" => session.take_prompt(properties.info, events),
                _ => session.take_reply(properties.info, events),
            },
            Event::PartUpdated { properties } => session.take_part(properties.part, events),
            _ => {}
        }
    }

    fn end_turn(&mut self, turn: OpenTurn, events: &mut Vec<AgentEvent>) {
        let session = &mut self.session;
        self.stale_requests.append(&mut session.requests);
        session.parts.end_turn();
        session.rate_limit = None;
        events.push(session.background());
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
            (Some(_), _) => session.rate_limit.as_ref().map_or(Activity::Busy, |(_, waiting)| waiting.clone()),
            (None, _) => Activity::Idle,
        }));
    }
}

impl OpenSession {
    fn new(session: Session) -> Self {
        Self { name: session.name(), id: session.id, ..Self::default() }
    }

    fn background(&self) -> AgentEvent {
        AgentEvent::Background(self.busy_subagents.iter().map(|id| Work::call(id, "a subagent")).collect())
    }

    fn take_status(
        &mut self,
        StatusChange { session, status }: StatusChange,
        situation: Situation,
        events: &mut Vec<AgentEvent>,
    ) {
        let call = self.parts.starting_call(&session);
        if call.is_none() && session != self.id {
            return;
        }
        self.rate_limit.take_if(|(limited, _)| *limited == session);
        if matches!(status.kind, StatusKind::Retry) {
            let next = Timestamp::from_millisecond(status.next as i64).unwrap_or_default();
            self.rate_limit = rate_limit(&status.message, next, situation).map(|waiting| (session.clone(), waiting));
            events.push(AgentEvent::item_of(call, Item::Error(format!("retrying: {}", status.message))));
        }
        let is_idle = matches!(status.kind, StatusKind::Idle);
        if call.is_some() {
            self.busy_subagents.retain(|id| *id != session);
            self.busy_subagents.extend((!is_idle).then_some(session));
            events.extend(self.turn.is_none().then(|| self.background()));
        } else if !is_idle {
            self.turn.get_or_insert_default().idle_since = None;
        } else if let Some(turn) = &mut self.turn {
            turn.idle_since.get_or_insert(situation.now);
        }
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

    fn take_prompt(&mut self, message: Message, events: &mut Vec<AgentEvent>) {
        if !self.prompts.insert(message.id.clone()) {
            return;
        }
        let is_own = self.sent.extract_if(.., |sent| *sent == message.id).count() > 0;
        events.extend(is_own.then(|| AgentEvent::MessageAccepted(message.id.clone())));
        self.unanswered
            .push(UserMessage { id: message.id, author: if is_own { Author::Muster } else { Author::OpenCode } });
    }

    fn take_reply(&mut self, reply: Message, events: &mut Vec<AgentEvent>) {
        // One reply answers its parent and every message before that.
        let answered = self.unanswered.iter().position(|prompt| Some(&prompt.id) == reply.parent.as_ref());
        let prompts: Vec<UserMessage> = self.unanswered.drain(..answered.map_or(0, |last| last + 1)).collect();
        // Outside a turn it is a copy, as a fork makes them.
        let Some(turn) = &mut self.turn else { return };
        let consumed = prompts.into_iter().filter_map(|UserMessage { id, author }| match author {
            Author::Muster => Some(AgentEvent::MessageConsumed(id)),
            Author::Person(text) => Some(AgentEvent::TypedConsumed(text)),
            Author::OpenCode => None,
        });
        let consumed: Vec<AgentEvent> = consumed.collect();
        if !consumed.is_empty() && turn.is_reply_final && turn.has_answered() {
            let result = std::mem::take(turn).result();
            events.push(AgentEvent::TurnEnded { result, then: Activity::Busy, answered: Answered::Consumed });
        }
        let is_asked_for = !consumed.is_empty();
        events.extend(consumed);
        if reply.id != turn.reply {
            turn.begin_reply(&reply, is_asked_for, events);
        }
        turn.is_reply_final = reply.time.completed.is_some();
        match turn.role {
            Role::Answer => turn.finish = reply.finish,
            Role::Summary if turn.is_reply_final => turn.compaction = turn.compaction.and(Some(Compaction::Summarized)),
            Role::Summary | Role::Afterthought => {}
        }
        if reply.error.is_some() {
            turn.failure = reply.error;
        }
    }

    fn take_part(&mut self, part: Part, events: &mut Vec<AgentEvent>) {
        if part.session != self.id {
            if self.parts.starting_call(&part.session).is_some() {
                self.parts.take(part, events);
            }
        } else if self.prompts.contains(&part.message) {
            self.take_part_of_prompt(part, events);
        } else if let Some(turn) = &mut self.turn {
            turn.has_denial |= part.is_denial();
            if part.kind == "tool" && part.message == turn.reply && turn.role == Role::Afterthought {
                turn.role = Role::Answer;
                events.push(AgentEvent::ReplyBegan);
            }
            match (part.kind.as_str(), turn.role) {
                ("text", Role::Answer) if part.message == turn.reply => {
                    turn.has_text |= !part.text.is_empty();
                    events.push(AgentEvent::Text { part: part.id, text: part.text });
                }
                ("text" | "reasoning", Role::Summary) | ("text", Role::Answer) => {}
                // Old results are told again when they are pruned from the context.
                ("tool", _) if part.message != turn.reply => {}
                _ => self.parts.take(part, events),
            }
        }
    }

    fn take_part_of_prompt(&mut self, part: Part, events: &mut Vec<AgentEvent>) {
        let Some(prompt) = self.unanswered.iter_mut().find(|prompt| prompt.id == part.message) else { return };
        let is_repeated = self.turn.as_ref().is_some_and(|turn| turn.compaction == Some(Compaction::Summarized));
        let text = match (part.kind.as_str(), &prompt.author) {
            ("text", Author::OpenCode) if !part.synthetic && !is_repeated => part.text,
            ("compaction", Author::OpenCode) if !part.auto => "/compact".to_owned(),
            _ => return,
        };
        prompt.author = Author::Person(text);
        events.push(AgentEvent::MessageAccepted(TYPED.to_owned()));
    }
}

impl OpenTurn {
    fn has_answered(&self) -> bool {
        self.finish.as_deref() == Some("stop")
    }

    fn begin_reply(&mut self, reply: &Message, is_asked_for: bool, events: &mut Vec<AgentEvent>) {
        self.reply.clone_from(&reply.id);
        // A new reply shows that it has recovered from the failure, as it does from a full context.
        events.extend(self.failure.take().map(|failure| AgentEvent::Item(Item::Error(failure.text()))));
        events.push(AgentEvent::Resumed);
        if reply.summary == true {
            self.role = Role::Summary;
            self.compaction = Some(Compaction::Begun);
            self.finish = if is_asked_for { Some("stop".to_owned()) } else { self.finish.take() };
            return events.push(AgentEvent::Item(Item::Compaction));
        }
        self.compaction = None;
        self.role = if self.role == Role::Summary && self.has_answered() { Role::Afterthought } else { Role::Answer };
        if self.role == Role::Answer {
            self.has_text = false;
            events.push(AgentEvent::ReplyBegan);
        }
    }

    fn result(self) -> TurnResult {
        match self.failure {
            Some(failure) if !failure.is_abort() => failure.into(),
            None if self.finish.as_deref() == Some("length") => TurnResult::cut_short(),
            None if self.has_answered() || self.has_denial || self.has_text => TurnResult::Completed,
            _ => TurnResult::Interrupted,
        }
    }
}
