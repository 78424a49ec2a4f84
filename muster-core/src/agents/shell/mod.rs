//! `shell`: a POSIX shell, for trying Muster without an agent and for confined background work.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use async_trait::async_trait;
use tokio::time::Instant;

use crate::error::{Error, ErrorKind, Result, Trace};
use crate::model::entry::Activity;
use crate::model::record::WaitingFor;
use crate::runtime::{
    AgentContext, AgentEvent, AgentProbes, AgentTerminal, Features, Invocation, LoginCheck, Message, Metering,
    ProbeContext, Receipt, Requirements, Runtime, Session, TYPED, TurnResult,
};
use crate::screen::ShellPrompt;
use crate::sys::files::replace;
use crate::sys::time::wait_at_most;

/// The prompts carry OSC 133 marks, which tell when a command is over and with what status.
/// Ctrl-A and Ctrl-B tell a line editor that the marks take no room.
const PS1: &str = "\x01\x1b]133;D;$?\x07\x02$ ";
const PS2: &str = "\x01\x1b]133;A;k=s\x07\x02> ";
/// Moves the script off standard input, so that its commands cannot read it away.
const RUN_STDIN: &str = r#"exec "$0" /dev/fd/3 3<&0 </dev/null"#;
/// The kernel cuts a longer typed line.
const LINE_BYTES: usize = 900;
/// How long an idle shell is polled after each change, since a command can take the terminal without printing.
const POLL_TIME: Duration = Duration::from_millis(200);

struct Shell;

super::register!(Shell);

#[async_trait(?Send)]
impl Runtime for Shell {
    fn name(&self) -> &str {
        crate::runtime::SHELL
    }

    fn title(&self) -> &str {
        "the shell"
    }

    fn features(&self) -> Features {
        Features { metering: Metering::NoModel, ..Features::PROGRAM }
    }

    fn probe(&self, context: &ProbeContext) -> Result<AgentProbes> {
        let program = context.program("/bin/sh", "Name a POSIX shell with `--executable`.")?;
        let invocation = if context.is_task() {
            Invocation {
                args: vec!["-c".into(), RUN_STDIN.into(), program.to_string_lossy().into_owned()],
                ..Invocation::default()
            }
        } else {
            let env = [("PS1", PS1), ("PS2", PS2), ("ENV", "/dev/null"), ("HISTFILE", "/dev/null")];
            let env = env.map(|(name, value)| (name.to_owned(), value.to_owned())).into();
            Invocation { args: vec!["-i".into()], env, ..Invocation::default() }
        };
        let requirements = Requirements { program, ..Requirements::default() };
        Ok(AgentProbes { requirements, login: LoginCheck::Present, own_fence: None, planner: Box::new(invocation) })
    }

    async fn start_session(&self, context: &Rc<AgentContext>) -> Result<Rc<dyn Session>> {
        let terminal = context.terminal()?;
        let pid = terminal.spawn(context.planned_command())?.process.pid;
        let session = Rc::new(ShellSession {
            context: Rc::clone(context),
            terminal,
            pid,
            command: RefCell::default(),
            scripts: Cell::new(0),
        });
        context.step("waiting for the shell's prompt");
        let observer = Rc::clone(&session);
        context.spawn_supervised("following the agent", async move { observer.observe().await });
        context.tracker.until(|status| status.activity == Activity::Idle).await;
        session.terminal.begin(&*session).await?;
        Ok(session)
    }
}

struct ShellSession {
    context: Rc<AgentContext>,
    terminal: AgentTerminal,
    pid: i32,
    /// The command of Muster's that is running.
    command: RefCell<Option<Running>>,
    scripts: Cell<u64>,
}

struct Running {
    /// How many prompts had been shown when it was typed.
    prompts: u64,
    /// Why Muster cut it short.
    cut: Option<TurnResult>,
}

impl ShellSession {
    async fn observe(&self) {
        let console = &self.terminal.console;
        let mut changes = console.changes();
        loop {
            let quiet = changes.borrow_and_update().elapsed();
            let holds_terminal = console.pty().foreground() == Some(self.pid);
            self.look(holds_terminal).await;
            let is_at_rest = self.context.tracker.activity() == Activity::Idle && quiet > POLL_TIME;
            wait_at_most(if is_at_rest { Duration::MAX } else { POLL_TIME / 4 }, changes.changed()).await;
        }
    }

    async fn look(&self, holds_terminal: bool) {
        let console = &*self.terminal.console;
        let tracker = &self.context.tracker;
        let (prompts, prompt) = console.prompt();
        let typed_at = self.command.borrow().as_ref().map(|running| running.prompts);
        match (typed_at, prompt) {
            _ if !holds_terminal => tracker.emit(AgentEvent::Activity(Activity::Busy)),
            (Some(before), Some(ShellPrompt::Ready(status))) if prompts > before => self.finish(status),
            (Some(before), Some(ShellPrompt::Continuation)) if prompts > before => {
                if let Some(running) = self.command.borrow_mut().as_mut() {
                    *running = Running { prompts, cut: Some(TurnResult::failed("the command is incomplete")) };
                }
                console.keyboard().await.press("\x03").await.or_trace("cancel an incomplete command");
            }
            (None, Some(ShellPrompt::Ready(_))) => tracker.emit(AgentEvent::Activity(Activity::Idle)),
            _ => tracker.emit(AgentEvent::Activity(Activity::Busy)),
        }
    }

    fn finish(&self, status: i32) {
        let shown = self.terminal.console.screen().marked();
        self.terminal.console.screen_mut().unmark();
        // The first line is the command's echo, and the end is the new prompt.
        let output = shown.split_once('\n').map_or("", |(_, rest)| rest);
        let output = output.strip_suffix('$').unwrap_or(output).trim_end();
        let tracker = &self.context.tracker;
        let result = self.command.take().and_then(|running| running.cut).unwrap_or_else(|| {
            tracker.emit(AgentEvent::Answer(output.to_owned()));
            match status {
                0 => TurnResult::Completed,
                _ => TurnResult::failed(format!("the command exited with code {status}")),
            }
        });
        tracker.emit(AgentEvent::turn_ended(result));
    }

    /// The line to type. What a terminal would change or cut goes through a file, and so does
    /// anything that could replace the prompt, whose marks must come back afterwards. Where `sh` is bash, a typed `!`
    /// would call up its history.
    fn line_for(&self, text: &str) -> Result<String> {
        let text = text.trim_end();
        if text.len() <= LINE_BYTES && !text.contains(|c: char| c.is_control() || c == '!') && !text.contains("PS1") {
            return Ok(text.to_owned());
        }
        let name = format!("script-{}.sh", self.scripts.replace(self.scripts.get() + 1) % 2);
        let path = self.context.notes_dir.join(name);
        replace(&path, format!("{text}\n\n_status=$? PS1='{PS1}'; return $_status\n").as_bytes())?;
        Ok(format!(". {}", shlex::try_quote(&path.to_string_lossy()).unwrap_or_default()))
    }
}

#[async_trait(?Send)]
impl Session for ShellSession {
    async fn send(&self, message: &Message) -> Result<Receipt> {
        let console = &*self.terminal.console;
        let tracker = &self.context.tracker;
        let keyboard = loop {
            let keyboard = self.terminal.idle_keyboard(message.deadline).await?;
            // A person's command may have taken the terminal a moment ago.
            if console.pty().foreground() == Some(self.pid) {
                break keyboard;
            }
            tracker.emit(AgentEvent::Activity(Activity::Busy));
        };
        let line = self.line_for(&message.text)?;
        let ticket = tracker.expect(TYPED, &message.text);
        console.screen_mut().mark();
        self.command.replace(Some(Running { prompts: console.prompt().0, cut: None }));
        tracker.emit(AgentEvent::MessageConsumed(TYPED.to_owned()));
        keyboard.press(&format!("{line}\r")).await?;
        let mut changes = console.changes();
        while console.pty().has_unread_input() {
            if Instant::now() >= message.deadline {
                console.pty().take_back_unread_input();
                self.command.take();
                let error = Error::new(ErrorKind::NotDelivered, "the shell does not read its input");
                tracker.emit(AgentEvent::MessageDropped { key: TYPED.to_owned(), error: error.clone() });
                return Err(error);
            }
            wait_at_most(Duration::from_millis(2), changes.changed()).await;
        }
        Ok(Receipt { channel: TYPED, ticket })
    }

    async fn interrupt(&self) -> Result<()> {
        if let Some(running) = self.command.borrow_mut().as_mut() {
            running.cut = Some(TurnResult::Interrupted);
        }
        self.terminal.console.keyboard().await.press("\x03").await
    }

    async fn decide(&self, _: &WaitingFor, _: bool) -> Result<()> {
        Err(Error::new(ErrorKind::WrongState, "a shell asks for no permission"))
    }
}
