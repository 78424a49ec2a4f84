//! Relays between the terminal that the host gave and the agent's own.

use std::cell::RefCell;
use std::rc::Rc;

use futures_util::FutureExt;
use tokio::signal::unix::{SignalKind, signal};

use super::{Supervisor, request_stop};
use crate::console::{Console, OutputQueue};
use crate::error::{ErrorContext, Result, Trace};
use crate::model::choice::EndReason;
use crate::model::entry::{Activity, Ending};
use crate::runtime::Title;
use crate::screen::{RESET, Scrollback};
use crate::sys::paths::StateDir;
use crate::sys::terminal::{RawTerminal, Size};

pub(super) struct Terminal {
    host: RawTerminal,
    console: Rc<Console>,
    output_queue: Rc<OutputQueue>,
    title: RefCell<Title>,
}

impl Terminal {
    pub fn open(state: &StateDir, headless: bool, title: Title) -> Result<Self> {
        let host = RawTerminal::enter().context("use the terminal that the host gave")?;
        let console = Console::open(Size::of(&host.fd), Scrollback::new(state.path()), headless);
        let console = Rc::new(console.context("open a pseudo-terminal")?);
        Ok(Self { output_queue: console.output_queue(), host, console, title: RefCell::new(title) })
    }

    pub fn console(&self) -> Rc<Console> {
        Rc::clone(&self.console)
    }

    pub fn set_title(&self, text: String) {
        self.console.set_title(&text, false);
        self.title.replace(Title::Fixed(text));
    }

    /// Gives the agent the size of the host's terminal, unless a viewer's counts.
    pub fn fit_host(&self) {
        if !self.console.has_viewers() {
            self.console.resize(Size::of(&self.host.fd));
        }
    }

    /// Saves the last screen, and leaves the host's terminal as it was found.
    pub async fn close(&self) {
        self.console.catch_up();
        self.console.screen_mut().close();
        self.output_queue.flushed().await;
        if let Err(cause) = nix::unistd::write(&self.host.fd, RESET.as_bytes()) {
            tracing::debug!(%cause, "the host's terminal has hung up, or is full");
        }
        self.host.restore();
    }

    async fn pass_input(&self) {
        let mut keys = [0; 4096];
        while let Ok(length @ 1..) = self.host.fd.read(&mut keys).await {
            self.console.forward_input(&keys[..length]).await.or_trace("pass keys on");
        }
    }

    async fn follow_size(&self) {
        let Ok(mut resized) = signal(SignalKind::window_change()) else { return std::future::pending().await };
        loop {
            self.fit_host();
            resized.recv().await;
        }
    }
}

impl Supervisor {
    pub(super) async fn relay_terminal(self: Rc<Self>) {
        let Some(terminal) = &self.terminal else { return };
        let console = &*terminal.console;
        let host_is_gone = async {
            tokio::select! {
                _ = terminal.output_queue.pump(console, async |bytes| terminal.host.fd.write_all(bytes).await) => {}
                () = terminal.pass_input() => {}
            }
            terminal.output_queue.abandon();
            request_stop(&self.stop, Ending::now(EndReason::TerminalClosed));
        };
        // The relay outlasts the host, so that an agent on its way out never blocks on a write.
        let relay = console.relay().map(|ended| ended.or_trace("read the agent's terminal"));
        tokio::join!(relay, host_is_gone, terminal.follow_size(), self.follow_status(terminal));
    }

    /// Keeps the title in step with the name, and a person's answer to a dialog from counting as a draft.
    async fn follow_status(&self, Terminal { console, title, .. }: &Terminal) {
        let mut changes = self.context.tracker.changes();
        let mut named = None;
        let mut had_draft = None;
        loop {
            let status = changes.borrow_and_update().clone();
            let name =
                self.claimed.request.name.clone().or(status.conversation.and_then(|conversation| conversation.name));
            if named.as_ref() != Some(&name) {
                let runtime = &self.context.command_spec.runtime;
                let default = name.as_ref().map_or_else(|| runtime.clone(), |name| format!("{name} · {runtime}"));
                match &*title.borrow() {
                    Title::Fixed(asked) => console.set_title(asked, false),
                    title => console.set_title(&default.replace(char::is_control, ""), *title == Title::FromAgent),
                }
                named = Some(name);
            }
            match (matches!(status.activity, Activity::Waiting(_)), had_draft) {
                (true, None) => had_draft = Some(console.has_draft()),
                (false, Some(before)) => {
                    console.set_draft(before);
                    had_draft = None;
                }
                _ => {}
            }
            changes.changed().await.expect("the tracker holds the sender");
        }
    }
}
