//! Feeds the app-server's notifications to the decoder, and makes the calls that it asks for.

use std::cell::{Ref, RefCell};
use std::rc::Rc;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::sync::{mpsc, watch};
use tokio::time::sleep;

use super::decoder::{Call, Input, SessionDecoder};
use super::rollouts::Rollouts;
use super::rpc::{Fault, Rpc};
use crate::model::entry::Activity;
use crate::runtime::{AgentContext, AgentTerminal, Moment, TaskLog};

/// How often to ask for what no notification tells: a resumed thread, and when one can be joined.
const POLL_INTERVAL: Duration = Duration::from_millis(20);

pub(super) struct Observer {
    context: Rc<AgentContext>,
    rpc: Rc<Rpc>,
    /// The permission profile that each thread is given.
    profile: Option<String>,
    decoder: RefCell<SessionDecoder>,
    running_turn: watch::Sender<Option<String>>,
}

impl Observer {
    pub fn new(context: &Rc<AgentContext>, rpc: &Rc<Rpc>, profile: Option<String>) -> Self {
        Self {
            context: Rc::clone(context),
            rpc: Rc::clone(rpc),
            profile,
            decoder: RefCell::default(),
            running_turn: watch::Sender::default(),
        }
    }

    pub fn decoder(&self) -> Ref<'_, SessionDecoder> {
        self.decoder.borrow()
    }

    pub fn thread(&self) -> String {
        self.decoder().thread().unwrap_or_default().to_owned()
    }

    pub fn feed(&self, input: Input) {
        self.context.tracker.feed(&mut *self.decoder.borrow_mut(), input);
        self.running_turn.send_replace(self.decoder().running_turn().map(str::to_owned));
    }

    /// The running turn, or the one that is about to start; `None` if there turns out to be none.
    pub async fn next_turn(&self) -> Option<String> {
        let mut turn = self.running_turn.subscribe();
        tokio::select! {
            running = turn.wait_for(Option::is_some) => running.ok()?.clone(),
            () = self.context.tracker.until(|status| status.activity == Activity::Idle || status.hold.is_some()) => None,
        }
    }

    pub async fn watch_menus(self: Rc<Self>, terminal: AgentTerminal) {
        let mut changes = terminal.console.changes();
        let mut shown = None;
        while changes.changed().await.is_ok() {
            let menu = super::menu::on_screen(&terminal.console.screen().text());
            if menu != shown {
                shown.clone_from(&menu);
                self.feed(Input::Menu(menu));
            }
            sleep(POLL_INTERVAL).await;
        }
    }

    pub async fn run(self: Rc<Self>, mut notices: mpsc::UnboundedReceiver<Value>, mut rollouts: Rollouts) {
        while !self.decoder().is_lost() {
            let (next_call, has_thread) = (self.decoder().next_call(), self.decoder().thread().is_some());
            let call = match next_call {
                Some(call) => call,
                None => tokio::select! {
                    biased;
                    notice = notices.recv() => {
                        if notice.as_ref().is_some_and(may_follow_a_command) {
                            self.feed_refused_commands(&mut rollouts);
                        }
                        self.feed(notice.map_or(Input::Closed, Input::Notice));
                        continue;
                    }
                    () = sleep(POLL_INTERVAL), if !has_thread => Call::ListThreads,
                },
            };
            let reply = self.make(&call).await;
            self.feed(Input::Reply(call, reply));
        }
    }

    fn feed_refused_commands(&self, rollouts: &mut Rollouts) {
        let thread = self.thread();
        while let Some(mut row) = rollouts.next_row(Some(&thread), Moment::Tick) {
            if let Some(Ok(command)) = row.get_mut("refused").map(|command| serde_json::from_value(command.take())) {
                self.feed(Input::Refused(command));
            }
        }
    }

    async fn make(&self, call: &Call) -> Result<Value, Fault> {
        let rpc = &self.rpc;
        let subscribe = |thread| rpc.call("thread/resume", json!({"threadId": thread, "excludeTurns": true}));
        match call {
            Call::ListThreads => rpc.call("thread/loaded/list", json!({})).await,
            Call::ReadThread(thread) => rpc.call("thread/read", json!({"threadId": thread})).await,
            Call::Configure(thread) if self.profile.is_some() => {
                let settings = json!({"threadId": thread.id, "permissions": self.profile, "approvalPolicy": "never"});
                rpc.call("thread/settings/update", settings).await
            }
            // Its reply repeats the thread's settings, which the decoder does not need.
            Call::Subscribe(thread) => subscribe(thread).await.and(Ok(Value::Null)),
            Call::Join { thread, attempt } => {
                if *attempt > 0 {
                    sleep(POLL_INTERVAL).await;
                }
                subscribe(thread).await?;
                rpc.call("thread/turns/list", json!({"threadId": thread, "limit": 1, "itemsView": "full"})).await
            }
            Call::StartQueue(thread) if self.context.tracker.has_unanswered() => {
                rpc.call("thread/queue/start", json!({"threadId": thread})).await
            }
            Call::Configure(_) | Call::StartQueue(_) => Ok(Value::Null),
        }
    }
}

fn may_follow_a_command(notice: &Value) -> bool {
    let is_of_the_model = notice["params"]["item"]["type"] != "userMessage";
    notice["method"] == "turn/completed" || (notice["method"] == "item/started" && is_of_the_model)
}
