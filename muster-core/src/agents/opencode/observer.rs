//! Feeds the events of OpenCode's server to the decoder.

use std::cell::RefCell;
use std::rc::Rc;

use futures_util::{Stream, StreamExt};
use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::time::timeout;

use super::api::{Api, Fault};
use super::decoder::{Input, SessionDecoder};
use super::wire::Session;
use crate::model::entry::Activity;
use crate::runtime::AgentContext;

pub(super) struct Observer {
    context: Rc<AgentContext>,
    api: Rc<Api>,
    decoder: RefCell<SessionDecoder>,
    is_working: watch::Sender<bool>,
}

impl Observer {
    pub fn new(context: &Rc<AgentContext>, api: &Rc<Api>, session: Session) -> Self {
        let observer = Self {
            context: Rc::clone(context),
            api: Rc::clone(api),
            decoder: RefCell::default(),
            is_working: watch::Sender::default(),
        };
        observer.feed(Input::Opened { session, server_url: api.url.clone() });
        observer
    }

    pub fn session(&self) -> String {
        self.decoder.borrow().session().to_owned()
    }

    pub fn open_question(&self) -> Option<String> {
        self.decoder.borrow().open_question().map(str::to_owned)
    }

    /// An id that sorts by time among its own, since its TUI shows messages in that order.
    pub fn new_message_id(&self) -> String {
        let time = (Timestamp::now().as_millisecond() as u64 * 0x1000) & 0xffff_ffff_ffff;
        let id = format!("msg_{time:012x}{}", &uuid::Uuid::new_v4().simple().to_string()[..14]);
        self.feed(Input::Sent(id.clone()));
        id
    }

    /// Returns once there is a turn that an abort would reach, or none to come.
    pub async fn turn_begun(&self) {
        let mut is_working = self.is_working.subscribe();
        tokio::select! {
            _ = is_working.wait_for(|is_working| *is_working) => {}
            () = self.context.tracker.until(|status| status.activity == Activity::Idle || status.hold.is_some()) => {}
        }
    }

    pub async fn run(self: Rc<Self>, mut events: impl Stream<Item = Value> + Unpin) {
        while !self.decoder.borrow().is_lost() {
            let limit = self.decoder.borrow().timeout(Timestamp::now());
            self.feed(match timeout(limit, events.next()).await {
                Ok(Some(event)) => Input::Event(event),
                Ok(None) => Input::Closed,
                Err(_) => Input::TimedOut,
            });
            self.reject_stale_requests().await;
        }
    }

    fn feed(&self, input: Input) {
        self.context.tracker.feed(&mut *self.decoder.borrow_mut(), input);
        self.is_working.send_replace(self.decoder.borrow().is_working());
    }

    async fn reject_stale_requests(&self) {
        let stale = self.decoder.borrow_mut().take_stale_requests();
        for (id, what) in stale {
            let path = match what.request {
                Some(_) => format!("/permission/{id}/reply"),
                None => format!("/question/{id}/reject"),
            };
            match self.api.tell(&path, &json!({"reply": "reject"})).await {
                // It refuses one that has gone already.
                Ok(()) | Err(Fault::Refused(..)) => {}
                Err(fault) => tracing::warn!(%fault, "a request of an ended turn may still be on the screen"),
            }
        }
    }
}
