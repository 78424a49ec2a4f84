//! Decodes the TUI's thread from the app-server's notifications, and says which calls to make to follow it.

use std::collections::{HashMap, HashSet, VecDeque};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::ADDRESS;
use super::items::{Items, Progress};
use super::refused::RefusedCommand;
use super::rpc::Fault;
use super::usage::Totals;
use super::wire::{self, Notice, Page, ThreadNews, ThreadReply, ThreadState, TurnStatus};
use crate::model::entry::{Activity, Conversation};
use crate::model::record::WaitingFor;
use crate::runtime::{AgentEvent, Answered, Decoder, Item, Situation, TurnResult, Unexpected, Work, parse};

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
    /// Muster is about to type this. `None` is a command, for which the TUI sends a text of its own.
    Typing(Option<String>),
    /// The text of the menu on the screen, if there is one.
    Menu(Option<String>),
    Refused(RefusedCommand),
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
    #[serde(default)]
    has_history: bool,
}

#[derive(Default)]
pub(super) struct SessionDecoder {
    thread: Option<Thread>,
    calls: VecDeque<Call>,
    /// The client ids of Muster's messages that no turn has taken in yet.
    sent: HashSet<String>,
    command: Option<String>,
    typed: Option<String>,
    menu: Option<String>,
    totals: Totals,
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
    items: Items,
    /// The running turn of each subagent, by its thread.
    subagent_turns: HashMap<String, String>,
    has_goal: bool,
    requests: Vec<OpenRequest>,
    /// The thread whose request was refused and will be made again, and why.
    rate_limit: Option<(String, WaitingFor)>,
}

/// A request of the server's that waits for a person.
struct OpenRequest {
    id: Value,
    thread: String,
    what: WaitingFor,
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
            Input::Typing(text) => {
                self.typed = text;
                return;
            }
            Input::Refused(command) => {
                let subagent = self.thread.as_ref().and_then(|thread| thread.items.starting_call(&command.thread));
                return events.extend(command.events(subagent.as_deref()));
            }
            Input::Menu(menu) => self.menu = menu,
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
        self.thread.as_ref()?.requests.iter().find(|open| open.what == *request).map(|open| open.id.clone())
    }

    /// Each subagent's thread that is at work, with its turn.
    pub fn subagent_turns(&self) -> HashMap<String, String> {
        self.thread.as_ref().map(|thread| thread.subagent_turns.clone()).unwrap_or_default()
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
            let found = FoundThread {
                has_history: thread.has_history(),
                id: thread.id,
                name: thread.name,
                state: thread.status.kind,
            };
            self.calls.push_front(Call::Configure(found));
        }
    }

    fn follow(
        &mut self,
        FoundThread { id, name, state, has_history }: FoundThread,
        situation: Situation,
        events: &mut Vec<AgentEvent>,
    ) {
        if !has_history {
            self.totals.start_at_zero(&id);
        }
        events.extend([AgentEvent::Background(Vec::new()), AgentEvent::ReplyBegan]);
        if self.running_turn().is_some() || situation.has_unanswered {
            let result = TurnResult::Interrupted;
            events.push(AgentEvent::TurnEnded { result, then: Activity::Busy, answered: Answered::Accepted });
        }
        self.calls.push_front(Call::Subscribe(id.clone()));
        let has_worked = state == ThreadState::Active;
        self.thread = Some(Thread { id, name, state, has_worked, ..Thread::default() });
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
            let request: wire::Request = parse(&method, params, events).unwrap_or_default();
            if let (Some(thread), Some(what)) = (&mut self.thread, request.waiting_for(&id, &method)) {
                thread.requests.push(OpenRequest { id, thread: request.thread_id, what });
            }
            return;
        }
        const FOLLOWED: [&str; 12] = [
            "error",
            "thread/goal/updated",
            "thread/goal/cleared",
            "item/started",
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

    fn take_news(&mut self, method: &str, mut news: ThreadNews, events: &mut Vec<AgentEvent>) {
        if let ("thread/started", Some(thread)) = (method, news.thread.take()) {
            return self.consider(thread);
        }
        let Some(thread) = &mut self.thread else {
            return self.calls.extend(news.is_active().then_some(Call::ReadThread(news.thread_id)));
        };
        let is_ours = thread.id == news.thread_id;
        // Any news of a thread but another retry shows that its request went through.
        thread.rate_limit.take_if(|(limited, _)| *limited == news.thread_id);
        match (method, news.token_usage.take(), news.error.take()) {
            ("serverRequest/resolved", ..) => thread.requests.retain(|open| Some(&open.id) != news.request_id.as_ref()),
            (_, Some(usage), _) => {
                let more = self.totals.take(&news.thread_id, usage, is_ours && !thread.has_worked);
                events.extend(more.map(AgentEvent::Usage));
            }
            // Unless it will try again, the end of the turn has the error.
            ("error", _, error) => {
                let Some(error) = error.filter(|_| news.will_retry) else { return };
                let call = thread.items.starting_call(&news.thread_id);
                events.push(AgentEvent::item_of(call.as_deref(), Item::Error(error.text())));
                thread.rate_limit =
                    error.is_rate_limit().then(|| (news.thread_id, WaitingFor::rate_limit(&error.text(), None)));
            }
            _ if is_ours => self.take_own_news(method, news, events),
            _ => self.take_other_news(method, news, events),
        }
    }

    fn take_own_news(&mut self, method: &str, news: ThreadNews, events: &mut Vec<AgentEvent>) {
        let Some(thread) = &mut self.thread else { return };
        let turn_id = news.turn_id.as_ref().or(news.turn.as_ref().map(|turn| &turn.id));
        let is_over = turn_id.is_some() && turn_id == thread.last_ended_turn.as_ref();
        match (method, news.turn, news.item) {
            ("thread/status/changed", ..) => {
                thread.state = news.status.unwrap_or_default().kind;
                thread.has_worked |= thread.state == ThreadState::Active;
            }
            ("thread/name/updated", ..) => thread.name = news.thread_name,
            ("thread/goal/updated" | "thread/goal/cleared", ..) => {
                thread.has_goal = news.goal.is_some_and(|goal| goal.status == "active");
            }
            // A command can outlast its turn.
            ("item/completed", _, Some(item))
                if !is_over || thread.items.running_commands().any(|work| work.id == item.id) =>
            {
                self.take_item(item, events);
            }
            // Joining has told of it already.
            _ if is_over => {}
            ("turn/started", Some(turn), _) => self.begin_turn(turn.id, events),
            ("item/started", _, Some(item)) if thread.seen_items.contains(&item.id) => {}
            ("item/started", _, Some(item)) => thread.items.start(None, &item, events),
            ("turn/completed", Some(turn), _) => self.end_turn(turn, events),
            _ => events.push(AgentEvent::Unreadable(method.to_owned())),
        }
    }

    /// Takes news of a subagent's thread, or of one that the person has left.
    fn take_other_news(&mut self, method: &str, news: ThreadNews, events: &mut Vec<AgentEvent>) {
        let Some(thread) = &mut self.thread else { return };
        let (id, is_active) = (news.thread_id.clone(), news.is_active());
        let Some(progress) = thread.items.progress(&id) else {
            // The person may have gone back to an earlier thread.
            return self.calls.extend((is_active && thread.running_turn.is_none()).then_some(Call::ReadThread(id)));
        };
        let call = thread.items.starting_call(&id);
        match (method, news.status.map(|status| status.kind), news.turn, news.item) {
            (_, Some(ThreadState::Active), ..) => thread.items.set_progress(&id, Progress::Working),
            // A new thread is idle for a moment.
            (_, Some(ThreadState::Idle), ..) if progress == Progress::Starting => {}
            (_, Some(_), ..) | ("turn/completed", ..) => {
                thread.items.set_progress(&id, Progress::Done);
                thread.subagent_turns.remove(&id);
                thread.requests.retain(|open| open.thread != id);
            }
            ("turn/started", _, Some(turn), _) => {
                thread.items.set_progress(&id, Progress::Working);
                thread.subagent_turns.insert(id, turn.id);
            }
            ("item/started", _, _, Some(item)) => thread.items.start(call.as_deref(), &item, events),
            ("item/completed", _, _, Some(item)) => thread.items.complete(call.as_deref(), item, events),
            _ => {}
        }
    }

    fn begin_turn(&mut self, id: String, events: &mut Vec<AgentEvent>) {
        let Some(thread) = &mut self.thread else { return };
        if thread.running_turn.replace(id).is_none() {
            thread.items.begin_turn();
            thread.seen_items.clear();
        }
        // A message says for itself whether it joins a turn that is held open.
        events.extend(thread.has_goal.then_some(AgentEvent::Resumed));
        events.extend(self.command.take().map(AgentEvent::MessageConsumed));
    }

    fn take_item(&mut self, item: wire::Item, events: &mut Vec<AgentEvent>) {
        let Some(thread) = &mut self.thread else { return };
        if item.status.as_deref() == Some("inProgress") {
            return thread.items.start(None, &item, events);
        }
        if !thread.seen_items.insert(item.id.clone()) {
            return;
        }
        if item.kind != "userMessage" {
            return thread.items.complete(None, item, events);
        }
        let squeezed = |text: &str| text.chars().filter(char::is_ascii_alphanumeric).collect::<String>();
        let text = item.text();
        // A menu can send a message too, such as "Implement the plan."
        let is_typed = self.typed.as_ref().is_none_or(|typed| squeezed(&text).contains(&squeezed(typed)));
        events.push(match item.client_id.and_then(|id| self.sent.take(&id)) {
            Some(key) => AgentEvent::MessageConsumed(key),
            None if is_typed => AgentEvent::TypedConsumed(text),
            None => AgentEvent::Item(Item::Message(text)),
        });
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
        // A subagent's request outlasts the turn.
        thread.requests.retain(|open| thread.items.progress(&open.thread).is_some());
        let then = thread.activity(None).unwrap_or(Activity::Busy);
        events.extend([thread.background(), AgentEvent::TurnEnded { result, then, answered: Answered::Consumed }]);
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
        events.push(thread.activity(self.menu.as_deref()).map_or_else(AgentEvent::Unreachable, AgentEvent::Activity));
        events.extend(thread.running_turn.is_none().then(|| thread.background()));
    }
}

impl Thread {
    fn background(&self) -> AgentEvent {
        let goal = self.has_goal.then(|| Work::command("goal", "its goal"));
        let works = self.items.subagents_at_work().into_iter().chain(self.items.running_commands()).chain(goal);
        AgentEvent::Background(works.collect())
    }

    fn activity(&self, menu: Option<&str>) -> Result<Activity, Unexpected> {
        let unknown = |word| Err(Unexpected::new("reporting its state", format_args!("its thread is `{word}`")));
        let limit = self.rate_limit.as_ref().map(|(_, what)| what);
        if let Some(what) = self.requests.first().map(|open| &open.what).or(limit) {
            return Ok(Activity::Waiting(what.clone()));
        }
        match (&self.state, menu) {
            (ThreadState::Idle, _) if self.running_turn.is_some() => Ok(Activity::Busy),
            (ThreadState::Idle, Some(menu)) => Ok(Activity::Waiting(WaitingFor::other("dialog", menu))),
            (ThreadState::Idle, None) => Ok(Activity::Idle),
            (ThreadState::Active, _) => Ok(Activity::Busy),
            (ThreadState::NotLoaded, _) => unknown("notLoaded"),
            (ThreadState::Unknown(word), _) => unknown(word),
        }
    }
}
