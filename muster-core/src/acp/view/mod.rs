//! The screen of an agent that draws none: the conversation as it streams, a line to type in, and keys for permissions.
//!
//! Muster draws it into the session's console, so every host, `attach`, `output` and `top` work as for any agent.

mod keys;
mod page;

use std::cell::RefCell;
use std::rc::Rc;

use tokio::sync::{Notify, watch};

use self::keys::{Key, Keys};
use self::page::Page;
use crate::console::Console;
use crate::error::{ErrorContext, Result, Trace};
use crate::model::entry::Activity;
use crate::model::record::WaitingFor;
use crate::model::text::MESSAGE_LIMIT;
use crate::model::transcript::kind;
use crate::runtime::{AgentContext, Shown};
use crate::sys::fd::Fd;
use crate::sys::terminal::Size;

pub(super) const PROMPT_MARK: char = '›';
/// The agent is not read while so many bytes wait to be drawn.
const BACKLOG_BYTES: usize = 64 << 10;
const BRACKETED_PASTE: &str = "\x1b[?2004h";

/// What a person asks for.
pub(super) enum Action {
    Send(String),
    Interrupt,
    Decide(WaitingFor, bool),
}

pub(super) struct View {
    context: Rc<AgentContext>,
    terminal: Fd,
    page: RefCell<Page>,
    keys: RefCell<Keys>,
    changed: Notify,
    /// Whether all that has changed has been drawn.
    is_drawn: watch::Sender<bool>,
}

impl View {
    pub fn open(context: &Rc<AgentContext>, console: &Console) -> Result<Rc<Self>> {
        let view = Rc::new(Self {
            context: Rc::clone(context),
            terminal: console.pty().raw_slave().context("draw in the terminal")?,
            page: RefCell::default(),
            keys: RefCell::default(),
            changed: Notify::new(),
            is_drawn: watch::Sender::new(true),
        });
        let shown_in = Rc::clone(&view);
        context.tracker.display_with(move |shown| match shown {
            Shown::Text(text) => shown_in.show_text(text),
            // It has streamed already.
            Shown::Entry(entry) if entry.kind == kind::TEXT && entry.depth == 0 => {}
            Shown::Entry(entry) => shown_in.change(|page| page.add_entry(entry)),
        });
        context.spawn_supervised("drawing the conversation", Rc::clone(&view).draw());
        Ok(view)
    }

    pub fn show_text(&self, text: &str) {
        self.change(|page| page.add_text(text));
    }

    /// Shows lines of Muster's own.
    pub fn show_note(&self, note: &str) {
        self.change(|page| page.add_note(note));
    }

    fn change(&self, change: impl FnOnce(&mut Page)) {
        change(&mut self.page.borrow_mut());
        self.is_drawn.send_replace(false);
        self.changed.notify_one();
    }

    pub async fn room(&self) {
        if self.page.borrow().backlog() > BACKLOG_BYTES {
            self.flushed().await;
        }
    }

    pub async fn flushed(&self) {
        self.is_drawn.subscribe().wait_for(|is_drawn| *is_drawn).await.expect("the view holds the sender");
    }

    async fn draw(self: Rc<Self>) {
        let mut changes = self.context.tracker.changes();
        self.terminal.write_all(BRACKETED_PASTE.as_bytes()).await.or_trace("draw the conversation");
        loop {
            let activity = changes.borrow_and_update().activity.clone();
            let drawn = self.page.borrow_mut().draw(&activity, Size::of(&self.terminal).cols.into());
            self.terminal.write_all(drawn.as_bytes()).await.or_trace("draw the conversation");
            self.is_drawn.send_replace(self.page.borrow().backlog() == 0);
            tokio::select! {
                () = self.changed.notified() => {}
                _ = changes.changed() => {}
            }
        }
    }

    /// Takes keys until one asks for something.
    pub async fn next_action(&self) -> Option<Action> {
        let mut bytes = [0; 4096];
        loop {
            let Some(key) = self.keys.borrow_mut().next() else {
                let length = self.terminal.read(&mut bytes).await.ok().filter(|length| *length > 0)?;
                self.keys.borrow_mut().take(&bytes[..length]);
                continue;
            };
            let mut action = None;
            self.change(|page| action = act_on(key, &mut page.draft, self.context.tracker.activity()));
            if action.is_some() {
                return action;
            }
        }
    }
}

/// A letter answers a request only if the input is empty, so a person in the middle of a message answers none.
fn act_on(key: Key, draft: &mut String, activity: Activity) -> Option<Action> {
    match (key, activity) {
        (Key::Typed(letter @ ('y' | 'n')), Activity::Waiting(request))
            if draft.is_empty() && request.request.is_some() =>
        {
            return Some(Action::Decide(request, letter == 'y'));
        }
        (Key::Typed(letter) | Key::Pasted(letter), _) => {
            if draft.len() < MESSAGE_LIMIT - 4 {
                draft.push(letter);
            }
        }
        (Key::Enter, _) if !draft.trim().is_empty() => return Some(Action::Send(std::mem::take(draft))),
        (Key::Backspace, _) => draft.truncate(draft.floor_char_boundary(draft.len().saturating_sub(1))),
        (Key::DeleteWord, _) => draft.truncate(draft.trim_end().trim_end_matches(|c: char| !c.is_whitespace()).len()),
        (Key::Escape, Activity::Busy | Activity::Waiting(_)) => return Some(Action::Interrupt),
        (Key::Cancel, Activity::Busy | Activity::Waiting(_)) if draft.is_empty() => return Some(Action::Interrupt),
        (Key::Cancel | Key::Clear | Key::Enter, _) => draft.clear(),
        (Key::Escape, _) => {}
    }
    None
}
