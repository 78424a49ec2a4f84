//! The session of a terminal agent that is described by patterns on its screen.

mod submit;

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use async_trait::async_trait;
use tokio::time::Instant;

use self::submit::{Reading, submit};
use crate::config::CustomRuntime;
use crate::error::{Error, ErrorKind, Result};
use crate::model::entry::Activity;
use crate::model::record::WaitingFor;
use crate::model::text::digest;
use crate::runtime::{AgentContext, AgentEvent, AgentTerminal, Message, Receipt, Session, TYPED, TurnResult};
use crate::sys::time::wait_at_most;

/// A ready screen must stand this long: programs draw in pieces.
const STEADY: Duration = Duration::from_millis(25);
/// How long a turn that has shown no sign of work gets to show one, before it has failed.
const SLOW_TO_START: Duration = Duration::from_secs(15);

pub(super) async fn start(context: &Rc<AgentContext>, described: &CustomRuntime) -> Result<Rc<dyn Session>> {
    let terminal = context.terminal()?;
    terminal.spawn(context.planned_command())?;
    let session = Rc::new(DescribedSession {
        context: Rc::clone(context),
        terminal,
        described: described.clone(),
        turn: RefCell::default(),
        is_typing: Cell::new(false),
        dialogs: Cell::new(0),
    });
    context.step("waiting for `ready` to match the screen");
    let observer = Rc::clone(&session);
    context.spawn_supervised("following the agent", async move { observer.observe().await });
    context.tracker.until(|status| matches!(status.activity, Activity::Idle | Activity::Waiting(_))).await;
    if let Activity::Waiting(dialog) = context.tracker.activity() {
        let message = format!("{} stopped at a dialog (\"{}\")", context.title, dialog.detail);
        return Err(Error::unavailable(message, "Start it by hand in that directory, and answer the dialog once."));
    }
    session.terminal.begin(&*session).await?;
    Ok(session)
}

struct DescribedSession {
    context: Rc<AgentContext>,
    terminal: AgentTerminal,
    described: CustomRuntime,
    turn: RefCell<Option<OpenTurn>>,
    /// The screen then shows Muster's text, and says nothing about the agent.
    is_typing: Cell<bool>,
    /// How many dialogs have closed. With its text, this names a dialog.
    dialogs: Cell<u64>,
}

struct OpenTurn {
    /// What Muster typed, if it began the turn.
    message: String,
    began: Instant,
    has_worked: bool,
    result: TurnResult,
}

impl OpenTurn {
    fn new(message: &str, has_worked: bool) -> Self {
        Self { message: message.to_owned(), began: Instant::now(), has_worked, result: TurnResult::Completed }
    }
}

impl DescribedSession {
    async fn observe(&self) {
        let mut changes = self.terminal.console.changes();
        let mut ready_since = None;
        loop {
            changes.mark_unchanged();
            let next_look = if self.is_typing.get() { None } else { self.look(&mut ready_since) };
            wait_at_most(next_look.unwrap_or(Duration::MAX), changes.changed()).await;
        }
    }

    /// Reports what the screen shows. Returns when to look again if nothing changes.
    fn look(&self, ready_since: &mut Option<Instant>) -> Option<Duration> {
        let console = &*self.terminal.console;
        let tracker = &self.context.tracker;
        let reading = Reading::of(&self.described, console);
        if reading.waiting.is_none() && matches!(tracker.activity(), Activity::Waiting(_)) {
            self.dialogs.set(self.dialogs.get() + 1);
        }
        if reading.is_idle() {
            let steady_for = ready_since.get_or_insert_with(Instant::now).elapsed();
            return if steady_for < STEADY { Some(STEADY - steady_for) } else { self.end_turn() };
        }
        *ready_since = None;
        if reading.is_busy || reading.waiting.is_some() {
            let mut turn = self.turn.borrow_mut();
            if turn.is_none() && tracker.activity() == Activity::Idle {
                console.screen_mut().mark();
                *turn = Some(OpenTurn::new("", true));
                tracker.emit(AgentEvent::Resumed);
            }
            if let Some(turn) = turn.as_mut() {
                turn.has_worked = true;
            }
        }
        tracker.emit(AgentEvent::Activity(match &reading.waiting {
            Some(line) => {
                let request = format!("{}-{}", self.dialogs.get() + 1, &digest(line.as_bytes())[..6]);
                Activity::Waiting(WaitingFor::permission(request, None, line.trim()))
            }
            None => Activity::Busy,
        }));
        None
    }

    fn end_turn(&self) -> Option<Duration> {
        let console = &*self.terminal.console;
        let tracker = &self.context.tracker;
        let Some(turn) = self.turn.take() else {
            tracker.emit(AgentEvent::Activity(Activity::Idle));
            return None;
        };
        let answer = self.answer_in(&console.screen().marked(), &turn.message);
        let time_limit = SLOW_TO_START.saturating_sub(turn.began.elapsed());
        // The border of an input box is no answer.
        let has_sign = turn.has_worked || answer.contains(char::is_alphanumeric);
        if !has_sign && !time_limit.is_zero() {
            self.turn.replace(Some(turn));
            return Some(time_limit);
        }
        console.screen_mut().unmark();
        if has_sign {
            tracker.emit(AgentEvent::Answer(answer));
            tracker.emit(AgentEvent::turn_ended(turn.result));
        } else {
            let name = &self.context.title;
            tracker.emit(AgentEvent::turn_ended(TurnResult::failed(format!(
                "{name} took the message, and showed no sign of work within {SLOW_TO_START:?}. If it is only slow, set \
                 `busy` under [runtimes.{name}] to what it shows meanwhile."
            ))));
        }
        None
    }

    /// What was printed between the echo of the message and the input at the bottom.
    fn answer_in(&self, shown: &str, message: &str) -> String {
        let mut lines: Vec<&str> = shown.lines().collect();
        if let Some(input) = lines.iter().rposition(|line| self.described.is_ready(line)) {
            lines.truncate(input);
        }
        let mut echoed = 0;
        for typed in message.lines().map(str::trim).filter(|typed| !typed.is_empty()) {
            echoed += lines[echoed..].iter().position(|line| line.contains(typed)).map_or(0, |found| found + 1);
        }
        lines[echoed..].join("\n").trim().to_owned()
    }

    async fn press(&self, keys: &str) -> Result<()> {
        self.terminal.console.keyboard().await.press(keys).await
    }
}

#[async_trait(?Send)]
impl Session for DescribedSession {
    async fn send(&self, message: &Message) -> Result<Receipt> {
        struct Typing<'a>(&'a DescribedSession);
        impl Drop for Typing<'_> {
            fn drop(&mut self) {
                self.0.is_typing.set(false);
                self.0.terminal.console.touch();
            }
        }
        let keyboard = self.terminal.idle_keyboard(message.deadline).await?;
        self.is_typing.set(true);
        let _typing_guard = Typing(self);
        let has_worked = submit(&self.described, &self.terminal.console, &keyboard, message).await?;
        let ticket = self.context.tracker.expect(TYPED, &message.text);
        self.turn.replace(Some(OpenTurn::new(&message.text, has_worked)));
        self.context.tracker.emit(AgentEvent::MessageConsumed(TYPED.to_owned()));
        Ok(Receipt { channel: TYPED, ticket })
    }

    async fn interrupt(&self) -> Result<()> {
        if let Some(turn) = self.turn.borrow_mut().as_mut() {
            turn.result = TurnResult::Interrupted;
            turn.has_worked = true;
        }
        self.press(self.described.interrupt.as_deref().unwrap_or("\x03")).await
    }

    async fn decide(&self, _: &WaitingFor, approve: bool) -> Result<()> {
        let (key, keys) = if approve { ("approve", &self.described.approve) } else { ("deny", &self.described.deny) };
        let name = &self.context.command_spec.runtime;
        let keys = keys.as_deref().ok_or_else(|| {
            Error::new(ErrorKind::Config, format!("Muster does not know which keys {key} a request of {name}"))
                .with_cure(format!("Attach and answer it; for later launches, set `{key}` under [runtimes.{name}]."))
        })?;
        self.press(keys).await
    }
}
