//! Follows an OpenCode session through its server's events.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use futures_util::{Stream, StreamExt};
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};

use super::ADDRESS;
use super::api::Api;
use super::task::{failed_turn, is_denial, usage};
use crate::error::Result;
use crate::model::choice::Outcome;
use crate::model::entry::{Activity, Conversation};
use crate::model::record::WaitingFor;
use crate::model::turn::Turn;
use crate::runtime::{AgentContext, TYPED};

/// After an error or an abort it is idle a moment before its message is final.
const FINISH_TIME: Duration = Duration::from_secs(1);
/// Its server sends a heartbeat every ten seconds.
const SILENCE: Duration = Duration::from_secs(120);

pub(super) struct Observer {
    context: Rc<AgentContext>,
    api: Rc<Api>,
    state: RefCell<State>,
    is_working: watch::Sender<bool>,
}

#[derive(Default)]
struct State {
    session: String,
    name: Option<String>,
    /// The ids of Muster's messages that it has not yet shown.
    sent: Vec<String>,
    /// The user's messages that no reply has taken in yet: the id and the key of each, in order.
    unanswered: Vec<(String, String)>,
    newest_message: u64,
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
    /// The reply's texts, by their part's id.
    texts: Vec<(String, String)>,
    error: Option<Value>,
    denied: Vec<String>,
    idle_since: Option<Instant>,
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}

impl State {
    fn of(session: &Value) -> Self {
        let newest_message = jiff::Timestamp::now().as_millisecond() as u64;
        Self { session: text(&session["id"]), name: name_of(session), newest_message, ..Self::default() }
    }
}

fn name_of(session: &Value) -> Option<String> {
    session["title"].as_str().filter(|title| !title.starts_with("New session")).map(str::to_owned)
}

impl Observer {
    pub fn new(context: &Rc<AgentContext>, api: &Rc<Api>, session: &Value) -> Result<Self> {
        if !session["id"].is_string() {
            return Err(context.protocol_error("making a session", "it has no id"));
        }
        let state = RefCell::new(State::of(session));
        let observer =
            Self { context: Rc::clone(context), api: Rc::clone(api), state, is_working: watch::Sender::default() };
        observer.report();
        Ok(observer)
    }

    pub fn session(&self) -> String {
        self.state.borrow().session.clone()
    }

    /// An id that sorts by time among its own, since its TUI shows messages in that order.
    pub fn new_message_id(&self) -> String {
        let time = (jiff::Timestamp::now().as_millisecond() as u64 * 0x1000) & 0xffff_ffff_ffff;
        let id = format!("msg_{time:012x}{}", &uuid::Uuid::new_v4().simple().to_string()[..14]);
        self.state.borrow_mut().sent.push(id.clone());
        id
    }

    /// Returns once there is a turn that an abort would reach, or none to come.
    pub async fn turn_begun(&self) {
        let mut is_working = self.is_working.subscribe();
        tokio::select! {
            _ = is_working.wait_for(|is_working| *is_working) => {}
            () = self.context.tracker.until(|status| status.activity == Activity::Idle) => {}
        }
    }

    pub async fn run(self: Rc<Self>, mut events: impl Stream<Item = Value> + Unpin) {
        let why = loop {
            let idle_since = self.state.borrow().turn.as_ref().and_then(|turn| turn.idle_since);
            match timeout_at(idle_since.map_or(Instant::now() + SILENCE, |since| since + FINISH_TIME), events.next())
                .await
            {
                Ok(Some(event)) => {
                    if let Err(unknown) = self.take(event["type"].as_str().unwrap_or_default(), &event["properties"]) {
                        break unknown;
                    }
                }
                Ok(None) => break "its events stopped".to_owned(),
                Err(_) if idle_since.is_none() => {
                    let why = self.context.protocol_error("reporting its state", "it has gone silent").to_string();
                    self.context.tracker.set_activity(Activity::Unreachable(why));
                    continue;
                }
                Err(_) => {}
            }
            let is_over = |turn: &mut OpenTurn| {
                turn.idle_since.is_some_and(|since| turn.is_reply_final || since.elapsed() >= FINISH_TIME)
            };
            let ended = self.state.borrow_mut().turn.take_if(is_over);
            if let Some(turn) = ended {
                self.end_turn(turn).await;
            }
            self.report();
        };
        self.context.tracker.abandon(&self.context.protocol_error("reporting its state", why).to_string());
    }

    fn take(&self, kind: &str, event: &Value) -> Result<(), String> {
        let (state, info) = (&mut *self.state.borrow_mut(), &event["info"]);
        let is_ours = [event, info, &event["part"]].iter().any(|place| place["sessionID"] == state.session);
        match kind {
            // The person began another conversation.
            "session.created" if info["parentID"].is_null() && !is_ours => {
                if state.turn.is_some() || self.context.tracker.has_unanswered() {
                    self.context.tracker.all_ended(Turn::new(Outcome::Interrupted, ""), Activity::Busy);
                }
                *state = State::of(info);
            }
            "permission.asked" => {
                let detail =
                    event["metadata"]["command"].as_str().or(event["patterns"][0].as_str()).unwrap_or_default();
                let what = WaitingFor::permission(text(&event["id"]), event["permission"].as_str(), detail);
                state.requests.push((text(&event["id"]), what));
            }
            "question.asked" => {
                state.requests.push((
                    text(&event["id"]),
                    WaitingFor::other("question", &text(&event["questions"][0]["question"])),
                ));
            }
            "permission.replied" | "question.replied" | "question.rejected" => {
                state.requests.retain(|(id, _)| event["requestID"] != *id)
            }
            "message.part.updated" if event["part"]["type"] == "step-finish" => {
                self.context.tracker.add_usage(usage(&event["part"]))
            }
            _ if !is_ours => {}
            "session.updated" => state.name = name_of(info),
            "session.status" => match event["status"]["type"].as_str().unwrap_or_default() {
                "busy" | "retry" => state.turn.get_or_insert_default().idle_since = None,
                "idle" => state.turn.iter_mut().for_each(|turn| _ = turn.idle_since.get_or_insert_with(Instant::now)),
                other => return Err(format!("the status `{other}` is unknown")),
            },
            "session.error" => match &mut state.turn {
                Some(turn) => turn.error = Some(event["error"].clone()),
                // It failed before a turn began.
                None if !state.unanswered.is_empty() || !state.sent.is_empty() => {
                    let turn = OpenTurn {
                        error: Some(event["error"].clone()),
                        idle_since: Some(Instant::now()),
                        ..OpenTurn::default()
                    };
                    state.turn = Some(turn);
                }
                None => {}
            },
            "message.updated" if info["role"] == "user" => self.take_prompt(state, info),
            "message.updated" => self.take_reply(state, info),
            "message.part.updated" => state.turn.iter_mut().for_each(|turn| turn.take_part(&event["part"])),
            _ => {}
        }
        Ok(())
    }

    /// A message is told again whenever its summary changes.
    fn take_prompt(&self, state: &mut State, info: &Value) {
        let (id, created) = (text(&info["id"]), info["time"]["created"].as_u64().unwrap_or(0));
        let is_own = state.sent.extract_if(.., |sent| *sent == id).count() > 0;
        if is_own || created > state.newest_message {
            state.newest_message = state.newest_message.max(created);
            let key = if is_own { id.clone() } else { TYPED.to_owned() };
            self.context.tracker.accepted(&key);
            state.unanswered.push((id, key));
        }
    }

    fn take_reply(&self, state: &mut State, info: &Value) {
        // One reply answers its parent and every message before that.
        let answered = state.unanswered.iter().position(|(id, _)| info["parentID"] == *id).map_or(0, |last| last + 1);
        let Some(turn) = &mut state.turn else { return };
        if answered > 0 && turn.is_reply_final && turn.has_answered {
            let finished = std::mem::take(turn);
            self.context.tracker.turn_ended(finished.close(), Activity::Busy);
        }
        state.unanswered.drain(..answered).for_each(|(_, key)| self.context.tracker.consumed(&key));
        if info["id"] != turn.reply {
            (turn.reply, turn.texts, turn.error) = (text(&info["id"]), Vec::new(), None);
        }
        (turn.is_reply_final, turn.has_answered) = (!info["time"]["completed"].is_null(), info["finish"] == "stop");
        if info["error"].is_object() {
            turn.error = Some(info["error"].clone());
        }
    }

    async fn end_turn(&self, turn: OpenTurn) {
        let (tracker, turn) = (&self.context.tracker, turn.close());
        let stale = std::mem::take(&mut self.state.borrow_mut().requests);
        if turn.end.outcome == Outcome::Completed && turn.end.denied_tools.is_empty() {
            tracker.turn_ended(turn, Activity::Idle);
        } else {
            // It then leaves queued messages unanswered.
            let unshown = std::mem::take(&mut self.state.borrow_mut().sent);
            self.state.borrow_mut().unanswered.clear();
            let why = turn.end.error.clone();
            tracker.all_ended(turn, Activity::Idle);
            match why {
                Some(why) => unshown.iter().for_each(|id| tracker.dropped(id, &why)),
                None => self.state.borrow_mut().sent = unshown,
            }
        }
        // An abort leaves its request on the screen.
        for (id, what) in stale {
            let path = if what.request.is_some() {
                format!("/permission/{id}/reply")
            } else {
                format!("/question/{id}/reject")
            };
            let _gone_already = self.api.post(&path, &json!({"reply": "reject"})).await;
        }
    }

    fn report(&self) {
        let state = self.state.borrow();
        self.is_working.send_replace(state.turn.is_some());
        let activity = match (&state.turn, state.requests.first()) {
            (Some(turn), Some((_, request))) if turn.idle_since.is_none() => Activity::Waiting(request.clone()),
            (None, _) => Activity::Idle,
            _ => Activity::Busy,
        };
        let (id, name, server_url) = (state.session.clone(), state.name.clone(), Some(self.api.url.clone()));
        let names = Conversation { runtime: ADDRESS.into(), id, is_thread: false, name, server_url };
        self.context.tracker.update(|status| (status.activity, status.conversation) = (activity, Some(names)));
    }
}

impl OpenTurn {
    fn take_part(&mut self, part: &Value) {
        if is_denial(part) {
            self.denied.push(text(&part["tool"]));
        } else if part["type"] == "text" && part["messageID"] == self.reply {
            self.texts.retain(|(id, _)| part["id"] != *id);
            self.texts.push((text(&part["id"]), text(&part["text"])));
        }
    }

    fn close(self) -> Turn {
        let answer = self.texts.into_iter().map(|(_, text)| text).collect::<Vec<_>>().join("\n");
        let mut turn = match &self.error {
            Some(error) if error["name"] != "MessageAbortedError" => failed_turn(error),
            None if self.has_answered || !self.denied.is_empty() || !answer.is_empty() => {
                Turn::new(Outcome::Completed, &answer)
            }
            _ => Turn::new(Outcome::Interrupted, &answer),
        };
        turn.end.denied_tools = self.denied;
        turn
    }
}
