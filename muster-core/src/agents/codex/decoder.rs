//! Decodes the TUI's thread from the app-server's notifications, and says which calls to make to follow it.

use std::collections::{HashSet, VecDeque};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::ADDRESS;
use super::rpc::Fault;
use super::wire::{self, Item, Notice, Page, ThreadNews, ThreadReply, ThreadState, TurnStatus};
use crate::model::entry::{Activity, Conversation};
use crate::model::record::{Usage, WaitingFor};
use crate::runtime::{AgentEvent, Answered, Decoder, Situation, TYPED, TurnResult, Unexpected, parse};

/// How often to try to join a thread whose first turn is not listed yet.
const JOIN_ATTEMPTS: u32 = 500;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Input {
    Notice(Value),
    Reply(Call, Result<Value, Fault>),
    /// The app-server hung up.
    Closed,
    /// Muster is about to send a message with this client id.
    Sent(String),
    /// The key of Muster's slash command, which the next turn carries out.
    Command(Option<String>),
}

/// What the decoder needs from the app-server. No notification is fed until each call has its reply.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Call {
    /// No notification tells of a resumed thread.
    ListThreads,
    ReadThread(String),
    /// Gives the thread the launch's permissions, before it is followed.
    Configure(FoundThread),
    /// Asks for the thread's notifications. That works only once it has a message.
    Subscribe(String),
    /// Subscribes, and lists the newest turn.
    Join {
        thread: String,
        attempt: u32,
    },
    /// After a turn that did not complete, the queue stands still.
    StartQueue(String),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct FoundThread {
    pub id: String,
    name: Option<String>,
    state: ThreadState,
}

#[derive(Default)]
pub(super) struct SessionDecoder {
    thread: Option<Thread>,
    calls: VecDeque<Call>,
    /// The client ids of Muster's messages that no turn has taken in yet.
    sent: HashSet<String>,
    command: Option<String>,
    /// What the launch has used, over all its threads.
    usage: Usage,
    is_lost: bool,
}

#[derive(Default)]
struct Thread {
    id: String,
    name: Option<String>,
    state: ThreadState,
    /// Until it is joined, only its state is told.
    is_joined: bool,
    /// It has been at work since it was found, so its newest turn is this launch's.
    has_worked: bool,
    running_turn: Option<String>,
    last_ended_turn: Option<String>,
    seen_items: HashSet<String>,
    /// The server's open requests, by their id.
    requests: Vec<(Value, WaitingFor)>,
    /// What earlier threads of the launch used.
    usage_before: Usage,
}

impl Decoder for SessionDecoder {
    type Input = Input;

    fn decode(&mut self, input: Input, situation: Situation, events: &mut Vec<AgentEvent>) {
        match input {
            Input::Sent(id) => {
                self.sent.insert(id);
                return;
            }
            Input::Command(key) => {
                self.command = key;
                return;
            }
            Input::Closed => self.lose(&Fault::Silent, events),
            Input::Notice(notice) => {
                if let Some(notice) = parse("notification", notice, events) {
                    self.take_notice(notice, events);
                }
            }
            Input::Reply(call, reply) => {
                self.calls.retain(|pending| *pending != call);
                self.take_reply(call, reply, situation, events);
            }
        }
        if self.calls.is_empty() && !self.is_lost {
            self.report(events);
        }
    }
}

impl SessionDecoder {
    /// The call to make before the next notification is fed.
    pub fn next_call(&self) -> Option<Call> {
        let unjoined = self.thread.as_ref().filter(|thread| thread.has_worked && !thread.is_joined);
        self.calls.front().cloned().or(unjoined.map(|thread| Call::Join { thread: thread.id.clone(), attempt: 0 }))
    }

    pub fn is_lost(&self) -> bool {
        self.is_lost
    }

    pub fn thread(&self) -> Option<&str> {
        self.thread.as_ref().map(|thread| thread.id.as_str())
    }

    pub fn running_turn(&self) -> Option<&str> {
        self.thread.as_ref()?.running_turn.as_deref()
    }

    pub fn request_id(&self, request: &WaitingFor) -> Option<Value> {
        self.thread.as_ref()?.requests.iter().find(|(_, open)| open == request).map(|(id, _)| id.clone())
    }

    fn lose(&mut self, fault: &Fault, events: &mut Vec<AgentEvent>) {
        self.is_lost = true;
        events.push(AgentEvent::Lost(Unexpected::new("reporting on its thread", fault)));
    }

    fn take_reply(
        &mut self,
        call: Call,
        reply: Result<Value, Fault>,
        situation: Situation,
        events: &mut Vec<AgentEvent>,
    ) {
        match (call, reply) {
            (Call::ListThreads, Ok(reply)) => {
                let listed = parse::<Page<String>>("list of threads", reply, events);
                self.calls.extend(listed.into_iter().flat_map(|page| page.data).map(Call::ReadThread));
            }
            (Call::ReadThread(_), Ok(reply)) => {
                if let Some(ThreadReply { thread }) = parse("thread", reply, events) {
                    self.consider(thread);
                }
            }
            (Call::Configure(found), Ok(_)) => self.follow(found, situation, events),
            (Call::Subscribe(_), Ok(_)) => {
                // One that is at work is joined by listing its turn.
                if let Some(thread) = &mut self.thread {
                    thread.is_joined = !thread.has_worked;
                }
            }
            (Call::Join { thread, attempt }, Ok(reply)) => {
                let listed = parse::<Page<wire::Turn>>("list of turns", reply, events);
                match listed.and_then(|page| page.data.into_iter().next()) {
                    None if attempt < JOIN_ATTEMPTS => {
                        self.calls.push_front(Call::Join { thread, attempt: attempt + 1 })
                    }
                    newest => self.catch_up(newest, events),
                }
            }
            (Call::Join { thread, attempt }, Err(Fault::Refused(_))) if attempt < JOIN_ATTEMPTS => {
                self.calls.push_front(Call::Join { thread, attempt: attempt + 1 });
            }
            // The thread has gone, has no message yet, or has started its queue by itself.
            (Call::ReadThread(_) | Call::Subscribe(_), Err(Fault::Refused(_))) | (Call::StartQueue(_), _) => {}
            (_, Err(fault)) => self.lose(&fault, events),
        }
    }

    /// Prepares to move to `thread`, if it is another one that a person talks in.
    fn consider(&mut self, thread: wire::Thread) {
        if thread.is_conversation() && self.thread() != Some(&thread.id) {
            let found = FoundThread { id: thread.id, name: thread.name, state: thread.status.kind };
            self.calls.push_front(Call::Configure(found));
        }
    }

    fn follow(
        &mut self,
        FoundThread { id, name, state }: FoundThread,
        situation: Situation,
        events: &mut Vec<AgentEvent>,
    ) {
        events.push(AgentEvent::ReplyBegan);
        if self.running_turn().is_some() || situation.has_unanswered {
            let result = TurnResult::Interrupted;
            events.push(AgentEvent::TurnEnded { result, then: Activity::Busy, answered: Answered::Accepted });
        }
        self.calls.push_front(Call::Subscribe(id.clone()));
        let has_worked = state == ThreadState::Active;
        self.thread = Some(Thread { id, name, state, has_worked, usage_before: self.usage, ..Thread::default() });
    }

    /// Takes in what the first turn did before the thread could be joined.
    fn catch_up(&mut self, newest: Option<wire::Turn>, events: &mut Vec<AgentEvent>) {
        let Some(thread) = &mut self.thread else { return };
        thread.is_joined = true;
        let Some(mut turn) = newest else { return };
        self.begin_turn(turn.id.clone(), events);
        for item in std::mem::take(&mut turn.items) {
            self.take_item(item, events);
        }
        if turn.status.is_some_and(|status| status != TurnStatus::InProgress) {
            self.end_turn(turn, events);
        }
    }

    fn take_notice(&mut self, Notice { id, method, params }: Notice, events: &mut Vec<AgentEvent>) {
        if let Some(id) = id {
            // A subagent's request stops the turn too, so its thread does not matter.
            let request = parse(&method, params, events).unwrap_or_default();
            if let (Some(thread), Some(what)) = (&mut self.thread, waiting_for(&id, &method, &request)) {
                thread.requests.push((id, what));
            }
            return;
        }
        const FOLLOWED: [&str; 8] = [
            "thread/started",
            "serverRequest/resolved",
            "thread/status/changed",
            "thread/name/updated",
            "thread/tokenUsage/updated",
            "turn/started",
            "item/completed",
            "turn/completed",
        ];
        if FOLLOWED.contains(&method.as_str())
            && let Some(news) = parse(&method, params, events)
        {
            self.take_news(&method, news, events);
        }
    }

    fn take_news(&mut self, method: &str, news: ThreadNews, events: &mut Vec<AgentEvent>) {
        let is_ours = self.thread() == Some(&news.thread_id);
        let state = news.status.map(|status| status.kind);
        if let ("thread/started", Some(thread)) = (method, news.thread) {
            return self.consider(thread);
        }
        if !is_ours && state == Some(ThreadState::Active) && self.running_turn().is_none() {
            // The person went back to an earlier thread.
            return self.calls.push_back(Call::ReadThread(news.thread_id));
        }
        let Some(thread) = &mut self.thread else { return };
        let turn_id = news.turn_id.as_ref().or(news.turn.as_ref().map(|turn| &turn.id));
        let is_over = turn_id.is_some() && turn_id == thread.last_ended_turn.as_ref();
        match (method, news.turn, news.item) {
            ("serverRequest/resolved", ..) => thread.requests.retain(|(id, _)| Some(id) != news.request_id.as_ref()),
            _ if !is_ours => {}
            ("thread/status/changed", ..) => {
                thread.state = state.unwrap_or_default();
                thread.has_worked |= thread.state == ThreadState::Active;
            }
            ("thread/name/updated", ..) => thread.name = news.thread_name,
            ("thread/tokenUsage/updated", ..) => {
                if let Some(used) = news.token_usage {
                    self.usage = thread.usage_before;
                    self.usage += used.total.into();
                    events.push(AgentEvent::UsageTotal(self.usage));
                }
            }
            // Joining has told of it already.
            _ if is_over => {}
            ("turn/started", Some(turn), _) => self.begin_turn(turn.id, events),
            ("item/completed", _, Some(item)) => self.take_item(item, events),
            ("turn/completed", Some(turn), _) => self.end_turn(turn, events),
            _ => events.push(AgentEvent::Unreadable(method.to_owned())),
        }
    }

    fn begin_turn(&mut self, id: String, events: &mut Vec<AgentEvent>) {
        if let Some(thread) = &mut self.thread {
            thread.running_turn = Some(id);
        }
        events.extend(self.command.take().map(AgentEvent::MessageConsumed));
    }

    fn take_item(&mut self, item: Item, events: &mut Vec<AgentEvent>) {
        let Some(thread) = &mut self.thread else { return };
        if item.status.as_deref() == Some("inProgress") || !thread.seen_items.insert(item.id.clone()) {
            return;
        }
        let reply = |part, text| [AgentEvent::ReplyBegan, AgentEvent::Text { part, text }];
        match item.kind.as_str() {
            "userMessage" => {
                let own = item.client_id.and_then(|id| self.sent.take(&id));
                events.push(AgentEvent::MessageConsumed(own.unwrap_or_else(|| TYPED.to_owned())));
            }
            "agentMessage" => events.extend(reply(item.id, item.text)),
            "exitedReviewMode" => events.extend(reply(item.id, item.review)),
            _ if item.is_declined() => events.push(AgentEvent::ToolDenied(item.kind)),
            _ => {}
        }
    }

    fn end_turn(&mut self, turn: wire::Turn, events: &mut Vec<AgentEvent>) {
        let Some(thread) = &mut self.thread else { return };
        let result = match turn.status {
            Some(TurnStatus::Completed) => TurnResult::Completed,
            Some(TurnStatus::Interrupted) => TurnResult::Interrupted,
            _ => turn.error.into(),
        };
        if result != TurnResult::Completed {
            self.calls.push_back(Call::StartQueue(thread.id.clone()));
        }
        thread.running_turn = None;
        thread.last_ended_turn = Some(turn.id);
        thread.state = ThreadState::Idle;
        thread.requests.clear();
        thread.seen_items.clear();
        events.push(AgentEvent::turn_ended(result));
    }

    fn report(&self, events: &mut Vec<AgentEvent>) {
        let Some(thread) = &self.thread else { return };
        events.push(AgentEvent::Conversation(Conversation {
            runtime: ADDRESS.into(),
            id: thread.id.clone(),
            is_thread: true,
            name: thread.name.clone(),
            server_url: None,
        }));
        let unknown = |word| {
            AgentEvent::Unreachable(Unexpected::new("reporting its state", format_args!("its thread is `{word}`")))
        };
        events.push(match (thread.requests.first(), &thread.state) {
            (Some((_, request)), _) => AgentEvent::Activity(Activity::Waiting(request.clone())),
            (None, ThreadState::Idle) if thread.running_turn.is_none() => AgentEvent::Activity(Activity::Idle),
            (None, ThreadState::Idle | ThreadState::Active) => AgentEvent::Activity(Activity::Busy),
            (None, ThreadState::NotLoaded) => unknown("notLoaded"),
            (None, ThreadState::Unknown(word)) => unknown(word),
        });
    }
}

/// What a request of the server waits for, if that is a person.
fn waiting_for(id: &Value, method: &str, request: &wire::Request) -> Option<WaitingFor> {
    let detail = request.detail();
    let permission =
        |tool| WaitingFor::permission(format!("r{}", id.to_string().trim_matches('"')), Some(tool), detail);
    match method {
        "item/commandExecution/requestApproval" => Some(permission("commandExecution")),
        "item/fileChange/requestApproval" => Some(permission("fileChange")),
        "item/tool/requestUserInput" | "mcpServer/elicitation/request" => Some(WaitingFor::other("question", detail)),
        _ if method.ends_with("Approval") => Some(WaitingFor::other("dialog", detail)),
        _ => None,
    }
}
