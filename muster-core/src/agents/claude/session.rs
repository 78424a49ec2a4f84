//! Starting Claude Code's TUI, and talking to it.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use async_trait::async_trait;
use serde_json::json;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep_until, timeout};

use super::decoder::Input;
use super::observer::{Observer, Shared, Start};
use super::{Details, as_text, commands};
use crate::console::Keyboard;
use crate::error::{Error, ErrorKind, Result};
use crate::model::command::SlashCommand;
use crate::model::entry::Activity;
use crate::model::record::WaitingFor;
use crate::runtime::{
    AgentContext, AgentEvent, AgentTerminal, Message, Prompt, Receipt, Session, TYPED, Ticket, join_briefly,
};
use crate::sys::connection::Connection;
use crate::sys::files::private_dir;
use crate::sys::process::is_own_descendant;
use crate::sys::time::wait_at_most;

/// Linux refuses a single argument of 128 KiB.
const ARGV_BYTES: usize = 100 << 10;

/// Its socket takes 30 messages at once and then one every two seconds. It drops the rest, and
/// does not tell of each, so Muster stays a little below that.
const BURST: u32 = 27;
const PACE: Duration = Duration::from_millis(2100);
const BY_HAND: &str = "Start `claude` by hand in that directory, and answer it once.";

const TO_TRUST: &str = "Pass `--trust`, or start `claude` there once by hand and answer it.";
/// What can stand between its start and its prompt: the text, its name, and the cure.
const DIALOGS: [(&str, &str, &str); 11] = [
    ("Trust this folder?", "its trust dialog", TO_TRUST),
    ("Trust this repository?", "its trust dialog", TO_TRUST),
    ("Detected a custom API key", "its question about ANTHROPIC_API_KEY", BY_HAND),
    ("running in Bypass Permissions mode", "its bypass warning", "Pass `--options accept-bypass-warning`."),
    ("New MCP server", "its question about the project's MCP servers", BY_HAND),
    ("Allow external", "its question about instructions from outside the project", BY_HAND),
    ("Settings Error", "an error in its settings", "Correct the settings file; `claude doctor` names it."),
    ("Configuration error", "an error in .claude.json", BY_HAND),
    ("Select login method", "its login dialog", "Run `claude auth login`."),
    ("Choose the text style", "its first-run setup", BY_HAND),
    ("Welcome to Claude Code", "its first-run setup", BY_HAND),
];

pub(super) struct ClaudeSession {
    context: Rc<AgentContext>,
    terminal: AgentTerminal,
    shared: Rc<Shared>,
    /// What was last written to the socket.
    last_sent: RefCell<String>,
    /// When its socket will take a whole burst again.
    rested_at: Cell<Instant>,
    observing: Cell<Option<JoinHandle<()>>>,
}

impl ClaudeSession {
    pub async fn start(context: &Rc<AgentContext>, Details { config, resume, .. }: Details) -> Result<Rc<Self>> {
        let prompt = context.command_spec.prompt.as_deref();
        let in_argv = prompt.filter(|prompt| prompt.len() <= ARGV_BYTES);
        let mut command = context.planned_command();
        command.args(in_argv.iter().flat_map(|prompt| ["--".to_owned(), as_text(prompt)]));
        let first = in_argv.map(|prompt| context.tracker.expect(TYPED, prompt));

        // The observer watches these.
        private_dir(&config.sessions())?;
        private_dir(&config.projects())?;
        let terminal = context.terminal()?;
        let totals = resume.and_then(|id| config.totals(&context.command_spec.cwd, &id));
        let start = Start::now();
        let pid = terminal.spawn(command)?.process.pid;
        let mark = |how_far| context.prompt.set(if in_argv.is_some() { how_far } else { Prompt::Held });
        mark(Prompt::InArguments);
        let session = Rc::new(Self {
            context: Rc::clone(context),
            terminal,
            shared: Rc::default(),
            last_sent: RefCell::default(),
            rested_at: Cell::new(Instant::now()),
            observing: Cell::default(),
        });
        let observer = Observer::new(context, &session.terminal, &session.shared, config, pid, start, totals);
        session.observing.set(Some(context.spawn_to_join("following the agent", observer.run())));

        context.step("waiting for its session record");
        // If it stops at a dialog, it has not read the prompt yet.
        session.registered().await.inspect_err(|_| mark(Prompt::Held))?;
        mark(Prompt::Out);
        context.step("connecting to its socket");
        session.connect().await?;
        context.step("waiting for the prompt to reach its transcript");
        tokio::select! {
            biased;
            taken = session.first_prompt(first, prompt) => taken?,
            dialog = session.dialog() => return Err(dialog),
        }
        Ok(session)
    }

    fn feed(&self, input: Input) {
        self.context.tracker.feed(&mut *self.shared.decoder.borrow_mut(), input);
        self.shared.sent.notify_one();
    }

    fn note_typed(&self) {
        self.feed(Input::Sent { key: TYPED.to_owned(), text: String::new() });
    }

    async fn registered(&self) -> Result<()> {
        let mut screen = self.terminal.console.changes();
        let has_record = self.context.tracker.until(|status| status.conversation.is_some());
        tokio::pin!(has_record);
        loop {
            tokio::select! {
                biased;
                () = &mut has_record => return Ok(()),
                // Once it has a record, the screen may show the prompt, which could say anything.
                _ = screen.changed() => if self.shared.decoder.borrow().record().session_id.is_empty() {
                    self.terminal.check_for_dialog(&DIALOGS)?;
                },
            }
        }
    }

    async fn first_prompt(&self, in_argv: Option<Ticket>, prompt: Option<&str>) -> Result<()> {
        let deadline = self.context.deadline.get();
        match (in_argv, prompt) {
            (Some(mut ticket), _) => {
                self.note_typed();
                let taken = ticket.accepted(deadline + Duration::from_secs(1)).await;
                self.feed(Input::DeliveryOver { has_failed: !matches!(taken, Some(Ok(()))) });
                taken.unwrap_or_else(|| {
                    Err(self.context.protocol_error("taking the prompt", "its transcript does not have it"))
                })
            }
            (None, Some(_)) => self.context.send_prompt(self, true).await,
            (None, None) => {
                self.context.tracker.until(|status| status.activity == Activity::Idle).await;
                self.context.send_prompt(self, true).await
            }
        }
    }

    /// Returns when something other than a turn has stood in the way for a while.
    async fn dialog(&self) -> Error {
        let tracker = &self.context.tracker;
        let is_blocked = |activity: &Activity| match activity {
            Activity::Waiting(what) => what.kind == "dialog",
            other => matches!(other, Activity::Unreachable(_)),
        };
        loop {
            tracker.until(|status| is_blocked(&status.activity)).await;
            if timeout(Duration::from_secs(1), tracker.until(|status| !is_blocked(&status.activity))).await.is_err() {
                let screen = crate::model::text::output_tail(&self.terminal.console.screen().text());
                return match tracker.activity() {
                    Activity::Unreachable(why) => Error::new(ErrorKind::Agent, why),
                    _ => Error::unavailable(format!("Claude Code stopped at a dialog:\n{screen}"), BY_HAND),
                };
            }
        }
    }

    async fn connect(&self) -> Result<Connection> {
        let protocol_error = |what: String| self.context.protocol_error("opening its message socket", what);
        let path = self.shared.decoder.borrow().record().messaging_socket_path.clone();
        let path = path.ok_or_else(|| protocol_error("its session record names none".into()))?;
        let connection =
            Connection::connect(&path).await.map_err(|cause| protocol_error(format!("{}: {cause}", path.display())))?;
        // The agent can write its record, and must not steer a message to some other program.
        if !connection.peer().is_some_and(is_own_descendant) {
            return Err(protocol_error(format!("{} belongs to another process", path.display())));
        }
        Ok(connection)
    }

    async fn keep_pace(&self, deadline: Instant) -> Result<()> {
        let now = Instant::now();
        let wait = self.rested_at.get().duration_since(now).saturating_sub(PACE * BURST);
        if !wait.is_zero() {
            if now + wait > deadline {
                let error = Error::new(
                    ErrorKind::NotDelivered,
                    "Claude Code takes only a message every two seconds after a burst",
                );
                return Err(error.with_cure("Give a longer `--timeout`."));
            }
            sleep_until(now + wait).await;
        }
        self.rested_at.set(self.rested_at.get().max(now) + PACE);
        Ok(())
    }

    async fn by_socket(&self, Message { text, deadline, .. }: &Message) -> Result<Ticket> {
        self.keep_pace(*deadline).await?;
        let mut connection = self.connect().await.map_err(|error| error.of_kind(ErrorKind::NotDelivered))?;
        let id = uuid::Uuid::new_v4().to_string();
        let ticket = self.context.tracker.expect(&id, text);
        // It drops a repeat of the previous message.
        let text = if *self.last_sent.borrow() == *text { format!("{text}\n") } else { text.to_owned() };
        let line =
            json!({"type": "user", "message": {"role": "user", "content": text}, "priority": "next", "msg_id": id});

        self.last_sent.replace(text.clone());
        self.feed(Input::Sent { key: id, text });
        let written = connection.writer.send(&line).await;
        written.map_err(|cause| {
            self.context.protocol_error("taking a message", cause).of_kind(ErrorKind::DeliveryUnknown)
        })?;
        Ok(ticket)
    }

    /// Stops the subagents, which Escape does not reach. The model is told of that, and begins to reply.
    async fn stop_subagents(&self, keyboard: &Keyboard<'_>) -> Result<()> {
        // Ctrl-X Ctrl-K, twice: the first time, it only asks for confirmation.
        for _ in 0..2 {
            keyboard.press("\x18\x0b").await?;
            keyboard.wait_until_read(Duration::from_secs(1)).await;
            keyboard.wait_for_quiet(Duration::from_millis(50), Duration::from_millis(300)).await;
        }
        wait_at_most(Duration::from_secs(5), self.context.tracker.until(|status| status.hold.is_none())).await;
        Ok(())
    }

    async fn by_typing(&self, message: &Message) -> Result<Ticket> {
        let ticket = self.terminal.type_message(&as_text(&message.text), message).await?;
        self.note_typed();
        Ok(ticket)
    }
}

#[async_trait(?Send)]
impl Session for ClaudeSession {
    async fn send(&self, message: &Message) -> Result<Receipt> {
        let (channel, ticket) = match message.typed {
            true => (TYPED, self.by_typing(message).await?),
            false => ("socket", self.by_socket(message).await?),
        };
        let receipt = self.context.confirm(channel, ticket, message).await;
        self.feed(Input::DeliveryOver { has_failed: receipt.is_err() });
        receipt
    }

    async fn run_command(&self, command: &SlashCommand, deadline: Instant) -> Result<Receipt> {
        let context = &self.context;
        let tracker = &context.tracker;
        commands::require_known(context, command).await?;
        let message = Message { text: command.to_string(), typed: true, deadline };
        let ticket = self.terminal.type_message(&message.text, &message).await?;
        self.feed(Input::CommandTyped);
        // A command such as `/compact` writes its rows only at its end, but shows as work at once.
        let begun = async {
            tracker.until(|status| status.activity != Activity::Idle).await;
            tracker.emit(AgentEvent::MessageAccepted(TYPED.to_owned()));
            std::future::pending().await
        };
        let receipt = tokio::select! {
            biased;
            receipt = context.confirm(TYPED, ticket, &message) => receipt,
            never = begun => never,
        };
        self.feed(Input::DeliveryOver { has_failed: receipt.is_err() });
        receipt
    }

    async fn interrupt(&self) -> Result<()> {
        let console = &self.terminal.console;
        let tracker = &self.context.tracker;
        let keyboard = console.keyboard().await;
        let had_draft = console.has_draft();
        let turns = tracker.status().turns;
        if self.shared.decoder.borrow().has_subagents() {
            self.stop_subagents(&keyboard).await?;
        }
        if tracker.status().turns > turns || tracker.status().hold.is_some() {
            return Ok(());
        }
        keyboard.press("\x1b").await?;
        wait_at_most(Duration::from_secs(5), tracker.until(|status| status.turns > turns)).await;
        let is_prompt_restored = self.shared.decoder.borrow_mut().take_prompt_restored();
        if is_prompt_restored && !had_draft {
            // Otherwise the next typed message would be joined to the old prompt.
            keyboard.press("\x03").await?;
            console.set_draft(false);
        }
        Ok(())
    }

    async fn dismiss(&self) -> Result<()> {
        self.terminal.dismiss().await
    }

    async fn finish(&self) {
        self.shared.gone.notify_one();
        join_briefly(self.observing.take()).await;
    }

    async fn decide(&self, request: &WaitingFor, approve: bool) -> Result<()> {
        let console = &self.terminal.console;
        let tracker = &self.context.tracker;
        let keyboard = console.keyboard().await;
        let is_pending =
            |activity: &Activity| matches!(activity, Activity::Waiting(now) if now.request == request.request);
        let dialog = || {
            let screen = console.screen().text();
            screen
                .rfind("Do you want to")
                .map(|start| screen[start..].to_owned())
                .filter(|dialog| dialog.lines().any(|line| line.ends_with("1. Yes")))
        };
        keyboard.wait_for_quiet(Duration::from_millis(30), Duration::from_millis(300)).await;
        // It ignores keys for a moment after a dialog opens.
        for _ in 0..4 {
            if !is_pending(&tracker.activity()) {
                return Ok(());
            }
            if dialog().is_some() {
                keyboard.press(if approve { "1" } else { "\x1b" }).await?;
            }
            wait_at_most(Duration::from_secs(1), tracker.until(|status| !is_pending(&status.activity))).await;
        }
        match is_pending(&tracker.activity()) {
            true => Err(self.context.protocol_error(
                "asking for permission",
                "its dialog is not the one that Muster knows; attach and answer it",
            )),
            false => Ok(()),
        }
    }
}
