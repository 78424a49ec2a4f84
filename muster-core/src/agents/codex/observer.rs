//! Follows the TUI's thread through the app-server's notifications.

use std::cell::RefCell;
use std::collections::HashSet;
use std::rc::Rc;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::sync::{mpsc, watch};
use tokio::time::sleep;

use super::ADDRESS;
use super::rpc::{Fault, Rpc};
use crate::model::choice::Outcome;
use crate::model::entry::{Activity, Conversation};
use crate::model::record::{Usage, WaitingFor};
use crate::model::turn::Turn;
use crate::runtime::{AgentContext, TYPED};

/// How often to ask for what no notification tells: a resumed thread, and when one can be joined.
const POLL_INTERVAL: Duration = Duration::from_millis(20);

pub(super) struct Observer {
    context: Rc<AgentContext>,
    rpc: Rc<Rpc>,
    profile: Option<String>,
    thread: RefCell<Thread>,
    /// The id of the running turn.
    turn: watch::Sender<Option<String>>,
    /// The client ids of Muster's messages that no turn has taken in yet.
    sent: RefCell<HashSet<String>>,
    /// The key of Muster's command, which the next turn carries out.
    command: RefCell<Option<String>>,
}

#[derive(Default)]
struct Thread {
    id: String,
    name: Option<String>,
    status: String,
    /// A thread can be joined only once it has a message. Until then only its status is told.
    is_joined: bool,
    /// It has been at work since it was found, so its newest turn is this launch's.
    has_worked: bool,
    seen_items: HashSet<String>,
    last_ended: String,
    answer: String,
    denied: Vec<String>,
    /// The server's open requests, by their id.
    requests: Vec<(Value, WaitingFor)>,
    /// What earlier threads of the launch used.
    usage_before: Usage,
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}

/// Codex counts cached tokens among the input.
pub(super) fn usage(input: &Value, cached: &Value, output: &Value) -> Usage {
    let [input, cached, output] = [input, cached, output].map(|count| count.as_u64().unwrap_or(0));
    Usage {
        input_tokens: input.saturating_sub(cached),
        cached_input_tokens: cached,
        output_tokens: output,
        cost_usd: None,
    }
}

pub(super) fn failed_turn(error: &Value) -> Turn {
    let mut turn = Turn::failed(error["message"].as_str().unwrap_or("the turn failed"));
    let said = error.to_string().to_lowercase();
    turn.end.rate_limited =
        ["rate limit", "ratelimit", "usage limit", "usagelimit", "too many requests", "statuscode\":429"]
            .iter()
            .any(|sign| said.contains(sign));
    turn
}

impl Observer {
    pub fn new(context: &Rc<AgentContext>, rpc: &Rc<Rpc>, profile: Option<String>) -> Self {
        let (thread, turn, sent, command) = Default::default();
        Self { context: Rc::clone(context), rpc: Rc::clone(rpc), profile, thread, turn, sent, command }
    }

    pub fn thread(&self) -> String {
        self.thread.borrow().id.clone()
    }

    pub fn note_sent(&self, client_id: &str) {
        self.sent.borrow_mut().insert(client_id.to_owned());
    }

    pub fn note_command(&self, key: Option<String>) {
        self.command.replace(key);
    }

    /// The running turn, or the one that is about to start; `None` if there turns out to be none.
    pub async fn next_turn(&self) -> Option<String> {
        let mut turn = self.turn.subscribe();
        tokio::select! {
            running = turn.wait_for(Option::is_some) => running.ok()?.clone(),
            () = self.context.tracker.until(|status| status.activity == Activity::Idle) => None,
        }
    }

    pub fn request_id(&self, request: &WaitingFor) -> Option<Value> {
        self.thread.borrow().requests.iter().find(|(_, open)| open == request).map(|(id, _)| id.clone())
    }

    pub async fn run(self: Rc<Self>, mut notices: mpsc::UnboundedReceiver<Value>) {
        let fault = loop {
            let (is_missing, is_unjoined) = {
                let thread = self.thread.borrow();
                (thread.id.is_empty(), thread.has_worked && !thread.is_joined)
            };
            let handled = tokio::select! {
                biased;
                () = async {}, if is_unjoined => self.join().await,
                notice = notices.recv() => match notice {
                    Some(notice) => self.take(&notice).await,
                    None => Err(Fault::Silent),
                },
                () = sleep(POLL_INTERVAL), if is_missing => self.look_for_thread().await,
            };
            match handled {
                Ok(()) => self.report(),
                Err(fault) => break fault,
            }
        };
        let why = self.context.protocol_error("reporting on its thread", fault).to_string();
        self.context.tracker.abandon(&why);
    }

    async fn look_for_thread(&self) -> Result<(), Fault> {
        let loaded = self.rpc.call("thread/loaded/list", json!({})).await?;
        for id in loaded["data"].as_array().into_iter().flatten() {
            self.consider(id).await?;
        }
        Ok(())
    }

    async fn consider(&self, id: &Value) -> Result<(), Fault> {
        match self.rpc.call("thread/read", json!({"threadId": id})).await {
            Ok(read) => self.follow(&read["thread"]).await,
            Err(Fault::Refused(_)) => Ok(()),
            Err(fault) => Err(fault),
        }
    }

    /// Moves to `thread`, if it is one that a person talks in.
    async fn follow(&self, thread: &Value) -> Result<(), Fault> {
        let is_helper =
            thread["ephemeral"] == true || thread["source"].is_object() || thread["canAcceptDirectInput"] == false;
        let is_ready = thread["id"].is_string() && thread["status"]["type"] != "notLoaded";
        if is_helper || !is_ready || thread["id"] == self.thread() {
            return Ok(());
        }
        if let Some(profile) = &self.profile {
            let settings = json!({"threadId": thread["id"], "permissions": profile, "approvalPolicy": "never"});
            self.rpc.call("thread/settings/update", settings).await?;
        }
        let tracker = &self.context.tracker;
        if self.turn.send_replace(None).is_some() || tracker.has_unanswered() {
            tracker.all_ended(Turn::new(Outcome::Interrupted, ""), Activity::Busy);
        }
        let status = text(&thread["status"]["type"]);
        self.thread.replace(Thread {
            id: text(&thread["id"]),
            name: thread["name"].as_str().map(str::to_owned),
            has_worked: status == "active",
            status,
            usage_before: tracker.status().usage.unwrap_or_default(),
            ..Thread::default()
        });
        // One that has a history can be joined at once.
        match self.rpc.call("thread/resume", json!({"threadId": thread["id"], "excludeTurns": true})).await {
            Ok(_) if !self.thread.borrow().has_worked => self.thread.borrow_mut().is_joined = true,
            Ok(_) | Err(Fault::Refused(_)) => {}
            Err(fault) => return Err(fault),
        }
        Ok(())
    }

    /// Subscribes, and catches up on what the first turn has done so far.
    async fn join(&self) -> Result<(), Fault> {
        let (id, mut attempts) = (self.thread(), 0);
        let newest = loop {
            let listed = async {
                self.rpc.call("thread/resume", json!({"threadId": id, "excludeTurns": true})).await?;
                self.rpc.call("thread/turns/list", json!({"threadId": id, "limit": 1, "itemsView": "full"})).await
            };
            match listed.await {
                Err(Fault::Refused(_)) if attempts < 500 => attempts += 1,
                // The turn may not be listed yet.
                Ok(listed) if listed["data"][0].is_null() && attempts < 500 => attempts += 1,
                listed => break listed?["data"][0].clone(),
            }
            sleep(POLL_INTERVAL).await;
        };
        self.thread.borrow_mut().is_joined = true;
        self.begin_turn(&newest);
        newest["items"].as_array().into_iter().flatten().for_each(|item| self.take_item(item));
        if newest["status"].as_str().is_some_and(|status| status != "inProgress") {
            self.end_turn(&newest).await;
        }
        Ok(())
    }

    async fn take(&self, notice: &Value) -> Result<(), Fault> {
        let (method, params) = (notice["method"].as_str().unwrap_or_default(), &notice["params"]);
        let is_ours = params["threadId"] == self.thread();
        let is_over = |turn: &Value| *turn == self.thread.borrow().last_ended;
        match method {
            "thread/started" => self.follow(&params["thread"]).await?,
            // A subagent's request stops the turn too.
            _ if !notice["id"].is_null() => self.thread.borrow_mut().requests.extend(request(notice)),
            "serverRequest/resolved" => self.thread.borrow_mut().requests.retain(|(id, _)| *id != params["requestId"]),
            // The person went back to an earlier thread.
            "thread/status/changed"
                if !is_ours && params["status"]["type"] == "active" && self.turn.borrow().is_none() =>
            {
                self.consider(&params["threadId"]).await?;
            }
            _ if !is_ours => {}
            "thread/status/changed" => {
                let mut thread = self.thread.borrow_mut();
                thread.status = text(&params["status"]["type"]);
                thread.has_worked |= thread.status == "active";
            }
            "thread/name/updated" => self.thread.borrow_mut().name = params["threadName"].as_str().map(str::to_owned),
            "thread/tokenUsage/updated" => {
                let (total, mut used) = (&params["tokenUsage"]["total"], self.thread.borrow().usage_before);
                used += usage(&total["inputTokens"], &total["cachedInputTokens"], &total["outputTokens"]);
                self.context.tracker.update(|status| status.usage = Some(used));
            }
            "turn/started" if !is_over(&params["turn"]["id"]) => self.begin_turn(&params["turn"]),
            "item/completed" if !is_over(&params["turnId"]) => self.take_item(&params["item"]),
            "turn/completed" if !is_over(&params["turn"]["id"]) => self.end_turn(&params["turn"]).await,
            _ => {}
        }
        Ok(())
    }

    fn begin_turn(&self, turn: &Value) {
        self.turn.send_replace(turn["id"].as_str().map(str::to_owned));
        if let Some(key) = self.command.take() {
            self.context.tracker.consumed(&key);
        }
    }

    fn take_item(&self, item: &Value) {
        let mut thread = self.thread.borrow_mut();
        if item["status"] == "inProgress" || !thread.seen_items.insert(text(&item["id"])) {
            return;
        }
        match item["type"].as_str().unwrap_or_default() {
            "userMessage" => {
                let own = item["clientId"].as_str().and_then(|id| self.sent.borrow_mut().take(id));
                self.context.tracker.consumed(own.as_deref().unwrap_or(TYPED));
            }
            "agentMessage" => thread.answer = text(&item["text"]),
            "exitedReviewMode" => thread.answer = text(&item["review"]),
            tool if item["status"] == "declined" => thread.denied.push(tool.to_owned()),
            _ => {}
        }
    }

    async fn end_turn(&self, turn: &Value) {
        let ended = {
            let mut thread = self.thread.borrow_mut();
            let answer = std::mem::take(&mut thread.answer);
            let mut ended = match turn["status"].as_str() {
                Some("completed") => Turn::new(Outcome::Completed, &answer),
                Some("interrupted") => Turn::new(Outcome::Interrupted, &answer),
                _ => failed_turn(&turn["error"]),
            };
            ended.end.denied_tools = std::mem::take(&mut thread.denied);
            (thread.last_ended, thread.status) = (text(&turn["id"]), "idle".to_owned());
            (thread.requests, thread.seen_items) = Default::default();
            ended
        };
        let was_completed = ended.end.outcome == Outcome::Completed;
        self.turn.send_replace(None);
        self.context.tracker.turn_ended(ended, Activity::Idle);
        // After any other end, its queue stands still.
        if !was_completed && self.context.tracker.has_unanswered() {
            let _started_by_itself = self.rpc.call("thread/queue/start", json!({"threadId": self.thread()})).await;
        }
    }

    fn report(&self) {
        let thread = self.thread.borrow();
        let activity = match (thread.requests.first(), thread.status.as_str()) {
            _ if thread.id.is_empty() => return,
            (Some((_, request)), _) => Activity::Waiting(request.clone()),
            (None, "idle" | "systemError") if self.turn.borrow().is_none() => Activity::Idle,
            (None, "idle" | "systemError" | "active") => Activity::Busy,
            (None, other) => Activity::Unreachable(
                self.context.protocol_error("reporting its state", format_args!("its thread is `{other}`")).to_string(),
            ),
        };
        let names = Conversation {
            runtime: ADDRESS.into(),
            id: thread.id.clone(),
            is_thread: true,
            name: thread.name.clone(),
            server_url: None,
        };
        self.context.tracker.update(|status| (status.activity, status.conversation) = (activity, Some(names)));
    }
}

/// What a request of the server waits for, if that is a person.
fn request(notice: &Value) -> Option<(Value, WaitingFor)> {
    let (id, params) = (&notice["id"], &notice["params"]);
    let said = [&params["command"], &params["reason"], &params["message"], &params["questions"][0]["question"]];
    let detail = said.into_iter().find_map(Value::as_str).unwrap_or("see its terminal");
    let permission =
        |tool| WaitingFor::permission(format!("r{}", id.to_string().trim_matches('"')), Some(tool), detail);
    let what = match notice["method"].as_str()? {
        "item/commandExecution/requestApproval" => permission("commandExecution"),
        "item/fileChange/requestApproval" => permission("fileChange"),
        "item/tool/requestUserInput" | "mcpServer/elicitation/request" => WaitingFor::other("question", detail),
        method if method.ends_with("Approval") => WaitingFor::other("dialog", detail),
        _ => return None,
    };
    Some((id.clone(), what))
}
