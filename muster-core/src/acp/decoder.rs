//! Decodes an agent's messages, and says what to reply to them.

use agent_client_protocol_schema::v1::{
    self as acp, CompactionStatus, ContentBlock, ContentChunk, PermissionOption, PromptResponse,
    RequestPermissionOutcome, RequestPermissionRequest, RequestPermissionResponse, SessionNotification, SessionUpdate,
    StopReason,
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::calls::Calls;
use super::dialect::{Dialect, Sign};
use super::permissions::{self, Policy};
use super::wire::{self, Envelope};
use crate::model::entry::{Activity, Conversation};
use crate::model::record::{Usage, WaitingFor};
use crate::model::text::MESSAGE_LIMIT;
use crate::runtime::{AgentEvent, Decoder, Item, Situation, TurnResult, parse};

/// The most requests for permission that can be open at once. Further ones are denied.
const REQUEST_LIMIT: usize = 100;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Input {
    /// The session is open. Whatever the agent said of it before was its history.
    Opened {
        names: Conversation,
        policy: Policy,
        /// The conversation had begun before this launch.
        #[serde(default)]
        is_resumed: bool,
    },
    Message(Value),
    /// Muster has sent the message with this key, in the request with this id.
    Prompted {
        id: u64,
        key: String,
        is_command: bool,
    },
    Decided {
        request: String,
        approve: bool,
    },
    /// Muster has asked the agent to cut its turn short.
    Cancelled,
}

pub(crate) struct AcpDecoder {
    dialect: Box<dyn Dialect>,
    session: Option<String>,
    policy: Policy,
    prompt: Option<Prompt>,
    /// The agent is at work although no prompt is open.
    is_in_own_turn: bool,
    calls: Calls,
    /// The next text begins a reply.
    is_between_replies: bool,
    message_id: Option<String>,
    /// A thought or a subagent's text that still streams, with the call that started the subagent.
    aside: Option<(Option<String>, Item)>,
    requests: Vec<Request>,
    request_count: u64,
    commands: Option<Vec<String>>,
    /// The agent's last totals: its tokens, if it reports totals, and its cost.
    total: Usage,
    /// The next total of tokens includes an unknown amount from before this launch, so it is not counted.
    is_total_unknown: bool,
    /// The same, for the next total of cost.
    is_cost_unknown: bool,
    /// The cost that no count of tokens has come with yet.
    unreported_cost: Option<f64>,
    outbox: Vec<Value>,
}

struct Prompt {
    id: u64,
    key: String,
    /// The agent has done something for it. A slash command needs no such sign.
    has_worked: bool,
    failure: Option<TurnResult>,
    /// It holds until the agent next does something.
    rate_limit: Option<WaitingFor>,
}

struct Request {
    id: Value,
    options: Vec<PermissionOption>,
    what: WaitingFor,
}

impl Decoder for AcpDecoder {
    type Input = Input;

    fn decode(&mut self, input: Input, _: Situation, events: &mut Vec<AgentEvent>) {
        match input {
            Input::Opened { names, policy, is_resumed } => {
                self.is_cost_unknown = is_resumed && self.total.cost_usd.is_none();
                self.is_total_unknown = is_resumed && self.dialect.carries_totals_over();
                self.session = Some(names.id.clone());
                self.policy = policy;
                events.push(AgentEvent::Conversation(names));
            }
            Input::Message(message) => self.take_message(message, events),
            Input::Prompted { id, key, is_command } => {
                self.prompt = Some(Prompt { id, key, has_worked: is_command, failure: None, rate_limit: None });
                self.is_between_replies = true;
            }
            Input::Decided { request, approve } => {
                if let Some(at) = self.requests.iter().position(|open| open.what.request.as_ref() == Some(&request)) {
                    let request = self.requests.remove(at);
                    self.decide(request, approve, events);
                }
            }
            Input::Cancelled => self.cancel_requests(),
        }
        if self.session.is_some() {
            events.push(AgentEvent::Activity(self.activity()));
        }
    }
}

impl AcpDecoder {
    pub fn new(dialect: Box<dyn Dialect>) -> Self {
        Self {
            dialect,
            session: None,
            policy: Policy::default(),
            prompt: None,
            is_in_own_turn: false,
            calls: Calls::default(),
            is_between_replies: true,
            message_id: None,
            aside: None,
            requests: Vec::new(),
            request_count: 0,
            commands: None,
            total: Usage::default(),
            is_total_unknown: false,
            is_cost_unknown: false,
            unreported_cost: None,
            outbox: Vec::new(),
        }
    }

    /// The replies to send, in order.
    pub fn take_outbox(&mut self) -> Vec<Value> {
        std::mem::take(&mut self.outbox)
    }

    /// The names of the agent's slash commands, once it has listed them.
    pub fn commands(&self) -> Option<&[String]> {
        self.commands.as_deref()
    }

    /// Whether the request that the session waits for can be approved for this once.
    pub fn can_approve(&self) -> bool {
        self.requests.first().is_none_or(|request| permissions::choose(&request.options, true).is_some())
    }

    fn is_working(&self) -> bool {
        self.prompt.is_some() || self.is_in_own_turn
    }

    fn activity(&self) -> Activity {
        let rate_limit = self.prompt.as_ref().and_then(|prompt| prompt.rate_limit.as_ref());
        match self.requests.first().map(|request| &request.what).or(rate_limit) {
            Some(what) => Activity::Waiting(what.clone()),
            None if self.is_working() => Activity::Busy,
            None => Activity::Idle,
        }
    }

    fn take_message(&mut self, message: Value, events: &mut Vec<AgentEvent>) {
        let signs = if self.session.is_some() { self.dialect.read(&message) } else { Vec::new() };
        let is_skipped = signs.iter().any(|sign| matches!(sign, Sign::Skip));
        for sign in signs {
            self.take_sign(sign, events);
        }
        let Some(Envelope { id, method, params, result, error }) = parse("message", message, events) else { return };
        match (id, method.as_deref()) {
            (Some(id), Some("session/request_permission")) => self.take_request(id, params, events),
            (Some(id), Some(_)) => self.outbox.push(wire::refusal(id, acp::Error::method_not_found())),
            (None, Some("session/update")) if !is_skipped => {
                let is_text = params["update"]["sessionUpdate"] == "agent_message_chunk";
                let Some(SessionNotification { session_id, update, .. }) = parse("update", params, events) else {
                    if is_text {
                        let lost = "a piece of the agent's text could not be read";
                        events.push(AgentEvent::Item(Item::Error(lost.to_owned())));
                    }
                    return;
                };
                if self.session.as_ref().is_none_or(|own| *own == session_id.to_string()) {
                    self.take_update(update, events);
                }
            }
            (Some(id), None) => {
                if let Some(prompt) = self.prompt.take_if(|prompt| id == prompt.id || id == wire::UNKNOWN_ID) {
                    self.take_response(prompt, error.as_ref().map(wire::Refusal::of).map_or(Ok(result), Err), events);
                }
            }
            (None, _) => {}
        }
    }

    fn take_sign(&mut self, sign: Sign, events: &mut Vec<AgentEvent>) {
        match sign {
            Sign::Skip => {}
            Sign::Usage(usage) => self.count(wire::usage(&usage), events),
            Sign::Setback(text) => {
                self.is_between_replies = true;
                events.push(AgentEvent::Item(Item::Error(text)));
            }
            Sign::RateLimit(detail) => {
                if let Some(prompt) = &mut self.prompt {
                    prompt.rate_limit.get_or_insert_with(|| WaitingFor::rate_limit(&detail, None));
                }
            }
            Sign::Compaction => self.note_compaction(events),
            Sign::Background(running) => events.push(AgentEvent::Background(running)),
            Sign::OwnTurnBegan => {
                self.is_in_own_turn = true;
                self.is_between_replies = true;
            }
            Sign::OwnTurnEnded(result) => {
                if std::mem::take(&mut self.is_in_own_turn) && self.prompt.is_none() {
                    self.end_turn(result, events);
                }
            }
            Sign::Failure(failure) => {
                if let Some(prompt) = &mut self.prompt {
                    prompt.failure = Some(failure);
                }
            }
        }
    }

    fn note_compaction(&mut self, events: &mut Vec<AgentEvent>) {
        self.is_between_replies = true;
        events.push(AgentEvent::Item(Item::Compaction));
    }

    /// Work shows that the agent has taken the prompt.
    fn note_work(&mut self, events: &mut Vec<AgentEvent>) {
        match &mut self.prompt {
            Some(prompt) => {
                prompt.has_worked = true;
                prompt.rate_limit = None;
                events.push(AgentEvent::MessageConsumed(prompt.key.clone()));
            }
            None if self.is_in_own_turn => events.push(AgentEvent::Resumed),
            None => {}
        }
    }

    /// A tool call is work, and ends whatever text came before it.
    fn note_call(&mut self, events: &mut Vec<AgentEvent>) {
        self.note_work(events);
        self.end_aside(events);
        self.is_between_replies = true;
    }

    fn take_update(&mut self, update: SessionUpdate, events: &mut Vec<AgentEvent>) {
        match update {
            SessionUpdate::AvailableCommandsUpdate(listed) => {
                self.commands = Some(listed.available_commands.into_iter().map(|command| command.name).collect());
            }
            SessionUpdate::UsageUpdate(context) => {
                let Some(cost) = context.cost.filter(|cost| cost.currency == "USD") else { return };
                let before = self.total.cost_usd.replace(cost.amount).unwrap_or(0.0);
                if self.session.is_some() && !std::mem::take(&mut self.is_cost_unknown) {
                    *self.unreported_cost.get_or_insert(0.0) += (cost.amount - before).max(0.0);
                }
            }
            _ if !self.is_working() => {}
            SessionUpdate::AgentMessageChunk(chunk) => self.take_chunk(chunk, false, events),
            SessionUpdate::AgentThoughtChunk(chunk) => self.take_chunk(chunk, true, events),
            SessionUpdate::ToolCall(call) => self.take_call(call.into(), events),
            SessionUpdate::ToolCallUpdate(update) => self.take_call(update, events),
            SessionUpdate::CompactionUpdate(update) if update.status == CompactionStatus::Completed => {
                self.note_work(events);
                self.note_compaction(events);
            }
            _ => {}
        }
    }

    fn take_call(&mut self, update: acp::ToolCallUpdate, events: &mut Vec<AgentEvent>) {
        self.note_call(events);
        self.calls.take(update, false, events);
    }

    fn take_chunk(&mut self, chunk: ContentChunk, is_thought: bool, events: &mut Vec<AgentEvent>) {
        let text = match chunk.content {
            ContentBlock::Text(content) if !content.text.is_empty() => content.text,
            _ => return,
        };
        self.note_work(events);
        let subagent = self.calls.open_subagent().map(str::to_owned);
        match (&mut self.aside, is_thought) {
            (Some((of, Item::Thought(so_far))), true) | (Some((of, Item::Text(so_far))), false)
                if *of == subagent && so_far.len() < MESSAGE_LIMIT =>
            {
                return so_far.push_str(&text);
            }
            _ => self.end_aside(events),
        }
        if is_thought || subagent.is_some() {
            self.aside = Some((subagent, if is_thought { Item::Thought(text) } else { Item::Text(text) }));
            return;
        }
        let id = chunk.message_id.map(|id| id.to_string());
        let is_another_message = id.is_some() && std::mem::replace(&mut self.message_id, id.clone()) != id;
        if std::mem::take(&mut self.is_between_replies) {
            events.push(AgentEvent::ReplyBegan);
        } else if is_another_message {
            events.push(AgentEvent::MoreText("\n".to_owned()));
        }
        events.push(AgentEvent::MoreText(text));
    }

    fn end_aside(&mut self, events: &mut Vec<AgentEvent>) {
        events.extend(self.aside.take().map(|(subagent, item)| AgentEvent::item_of(subagent.as_deref(), item)));
    }

    fn take_request(&mut self, id: Value, params: Value, events: &mut Vec<AgentEvent>) {
        let Some(RequestPermissionRequest { tool_call, options, .. }) = parse("request", params, events) else {
            return self.outbox.push(wire::refusal(id, acp::Error::invalid_params()));
        };
        self.note_call(events);
        let Some(call) = self.calls.take(tool_call, true, events) else { return };
        self.request_count += 1;
        let what = WaitingFor::permission(format!("r{}", self.request_count), Some(&call.tool()), &call.detail());
        let request = Request { id, options, what };
        match self.policy.verdict(call.kind) {
            None if self.requests.len() < REQUEST_LIMIT => self.requests.push(request),
            verdict => self.decide(request, verdict == Some(true), events),
        }
    }

    fn decide(&mut self, Request { id, options, what }: Request, approve: bool, events: &mut Vec<AgentEvent>) {
        let approval = permissions::choose(&options, true).filter(|_| approve);
        if approval.is_none() {
            events.push(AgentEvent::ToolDenied(what.tool.unwrap_or_default()));
        }
        let outcome = approval.or_else(|| permissions::choose(&options, false));
        self.reply(id, outcome.unwrap_or(RequestPermissionOutcome::Cancelled));
    }

    fn reply(&mut self, id: Value, outcome: RequestPermissionOutcome) {
        self.outbox.push(json!({"jsonrpc": "2.0", "id": id, "result": RequestPermissionResponse::new(outcome)}));
    }

    fn cancel_requests(&mut self) {
        for request in std::mem::take(&mut self.requests) {
            self.reply(request.id, RequestPermissionOutcome::Cancelled);
        }
    }

    fn take_response(&mut self, prompt: Prompt, response: Result<Value, wire::Refusal>, events: &mut Vec<AgentEvent>) {
        events.push(AgentEvent::MessageConsumed(prompt.key));
        let result = match response.map(|result| parse::<PromptResponse>("end of a turn", result, events)) {
            Err(refusal) => refusal.into(),
            Ok(None) => TurnResult::failed("the agent ended the turn for a reason that Muster does not know"),
            Ok(Some(response)) => {
                self.count_turn(response.usage.as_ref().map(wire::usage), events);
                match response.stop_reason {
                    StopReason::EndTurn if prompt.has_worked => TurnResult::Completed,
                    StopReason::EndTurn => TurnResult::failed(
                        "the agent ended the turn with no sign of work, as some do when their model fails",
                    ),
                    StopReason::Cancelled => TurnResult::Interrupted,
                    StopReason::MaxTokens => TurnResult::cut_short(),
                    StopReason::MaxTurnRequests => TurnResult::failed("the agent reached its limit on steps in a turn"),
                    _ => TurnResult::failed("the agent refused to go on"),
                }
            }
        };
        self.end_turn(prompt.failure.unwrap_or(result), events);
    }

    fn count_turn(&mut self, usage: Option<Usage>, events: &mut Vec<AgentEvent>) {
        let Some(mut usage) = usage else { return };
        if self.dialect.reports_totals() {
            usage = usage.since(self.total);
            self.total += usage;
            if std::mem::take(&mut self.is_total_unknown) {
                return;
            }
        }
        self.count(usage, events);
    }

    /// A cost is reported only along with tokens, which would otherwise show as zero.
    fn count(&mut self, usage: Usage, events: &mut Vec<AgentEvent>) {
        if !usage.is_nothing() {
            events.push(AgentEvent::Usage(Usage { cost_usd: self.unreported_cost.take(), ..usage }));
        }
    }

    fn end_turn(&mut self, result: TurnResult, events: &mut Vec<AgentEvent>) {
        self.end_aside(events);
        self.calls = Calls::default();
        self.is_between_replies = true;
        if result != TurnResult::Completed {
            self.cancel_requests();
        }
        events.push(AgentEvent::turn_ended(result));
    }
}
