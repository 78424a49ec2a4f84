//! The user's commands: `--on-exit` and `[notify]`. An agent's text reaches them only as data.

use std::fs::File;
use std::io;
use std::process::Stdio;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::json;
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

use super::Attendant;
use crate::config::CommandLine;
use crate::error::{ErrorContext, Result, Tolerate, Trace};
use crate::host::process_group;
use crate::model::choice::{Kind, Occasion, State};
use crate::model::entry::Entry;
use crate::model::event::Event;
use crate::model::record::HookRun;
use crate::model::text::head;
use crate::sys::files::{expand_tilde, private_dir, private_file};
use crate::sys::paths::{StateDir, user_home};

/// A notification that takes longer is cut short, so that the next can go out.
const NOTIFY_TIME: Duration = Duration::from_secs(60);
/// The longest text that goes into an environment variable.
const VARIABLE_BYTES: usize = 4000;

/// Limits how many commands run at once. A thousand jobs can end in one moment, as when the one before them fails.
static RUNNING: tokio::sync::Semaphore = tokio::sync::Semaphore::const_new(32);

fn occasions(event: &Event) -> Vec<Occasion> {
    let mut occasions = Vec::new();
    if event.turn_ended && event.kind == Kind::Session {
        occasions.push(Occasion::Turn);
    }
    if event.state == State::Waiting {
        occasions.push(Occasion::Waiting);
    }
    if event.state.has_ended() {
        occasions.push(Occasion::End);
    }
    occasions
}

fn open_log(state: &StateDir) -> Result<File> {
    private_dir(state.path())?;
    let path = state.hook_log();
    private_file().append(true).open(&path).context(format_args!("open {}", path.display()))
}

impl Attendant {
    pub(super) async fn run_on_exit(&self, entry: &Entry) -> Result<()> {
        let Some(script) = self.submission.on_exit.clone() else { return Ok(()) };
        let _permit_guard = RUNNING.acquire().await;
        let store = self.shared.muster.open_or_create_store()?;
        let mut run = HookRun { claimed_at: Timestamp::now(), result: None };
        // An attendant that this one has replaced may have begun it.
        let entry = store.update(entry.id, |entry| _ = entry.on_exit.get_or_insert(run.clone()))?;
        if entry.on_exit.as_ref() != Some(&run) {
            return Ok(());
        }
        let record = [("RECORD", json!(entry.record()).to_string())];
        run.result = Some(self.run_hook(&CommandLine::Script(script), &entry, &record, "", Duration::MAX).await);
        store.update(entry.id, |entry| entry.on_exit = Some(run)).map(drop)
    }

    /// Runs the command for each of the launch's events, in order, up to its end.
    pub(super) async fn notify(&self) -> Result<()> {
        let Some(notify) = &self.shared.config.notify else { return Ok(()) };
        let store = self.shared.muster.open_or_create_store()?;
        let id = self.id;
        let entry = store.get(id)?;
        let mut cursor = entry.job.notified;
        if entry.ending().is_some() && store.events_after(cursor, Some(id))?.is_empty() {
            return Ok(());
        }
        loop {
            // Taken before the reads, so that no change falls between them and the wait.
            let notifier = store.notifier();
            let entry = store.current(id)?;
            let events = store.events_after(cursor, Some(id))?;
            if events.is_empty() {
                notifier.changed(&[entry]).await;
            }
            for event in events {
                for occasion in occasions(&event) {
                    if notify.on.as_ref().is_none_or(|on| on.contains(&occasion)) {
                        let entry = store.update(id, |entry| entry.job.notified = event.cursor)?;
                        self.notify_once(&notify.command, &entry, &event, occasion).await;
                    }
                }
                if event.state.has_ended() {
                    return Ok(());
                }
                cursor = event.cursor;
            }
        }
    }

    async fn notify_once(&self, command: &CommandLine, entry: &Entry, event: &Event, occasion: Occasion) {
        let _permit_guard = RUNNING.acquire().await;
        let text = self.notification_text(entry, event, occasion);
        let input = json!({"occasion": occasion, "text": text, "event": event, "record": entry.record()});
        let variables = [
            ("EVENT", occasion.to_string()),
            ("STATE", event.state.to_string()),
            ("VERDICT", event.verdict.map(|verdict| verdict.to_string()).unwrap_or_default()),
            ("TEXT", head(&text, VARIABLE_BYTES).to_owned()),
        ];
        let result = self.run_hook(command, entry, &variables, &format!("{input}\n"), NOTIFY_TIME).await;
        tracing::debug!(result, "notified");
    }

    /// What the agent waits for, or the error that ended it, or else its last answer or error.
    fn notification_text(&self, entry: &Entry, event: &Event, occasion: Occasion) -> String {
        if occasion == Occasion::Waiting
            && let Some(what) = &event.waiting_for
        {
            return what.detail.clone();
        }
        if occasion == Occasion::End
            && let Some(error) = entry.error()
        {
            return error;
        }
        match std::fs::read_to_string(self.shared.muster.caller_context.home.state(entry.id).answer()) {
            Ok(answer) if !answer.is_empty() => answer,
            _ => entry.error().or_else(|| entry.last_turn.as_ref()?.error.clone()).unwrap_or_default(),
        }
    }

    /// Runs a command in the caller's directory and environment. Says how it ended.
    async fn run_hook(
        &self,
        line: &CommandLine,
        entry: &Entry,
        more: &[(&str, String)],
        input: &str,
        limit: Duration,
    ) -> String {
        let caller_context = &self.shared.muster.caller_context;
        let record = entry.record();
        let state = caller_context.home.state(entry.id);
        let argv = match line {
            CommandLine::Script(script) => vec!["/bin/sh".to_owned(), "-c".to_owned(), script.clone()],
            CommandLine::Argv(argv) => argv.clone(),
        };
        let program = argv.first().map_or("", String::as_str);
        let program = expand_tilde(program.as_ref(), user_home(&caller_context.env).as_deref());
        let output = state.task_output();
        let variables = [
            ("ID", record.id),
            ("LAUNCH", record.launch_id),
            ("NAME", entry.label()),
            ("RUNTIME", record.runtime),
            ("KIND", record.kind.to_string()),
            ("STATE", record.state.to_string()),
            ("VERDICT", record.verdict.map(|verdict| verdict.to_string()).unwrap_or_default()),
            ("GROUP", record.group.unwrap_or_default()),
            ("EXIT_CODE", record.exit_code.map(|code| code.to_string()).unwrap_or_default()),
            ("SIGNAL", record.signal.unwrap_or_default()),
            ("OUTPUT", if output.exists() { output.to_string_lossy().into_owned() } else { String::new() }),
            ("ERROR", head(&record.error.unwrap_or_default(), VARIABLE_BYTES).to_owned()),
        ];
        let mut command = Command::new(program);
        command.args(argv.iter().skip(1)).envs(&caller_context.env).process_group(0).stdin(Stdio::piped());
        command.current_dir(caller_context.cwd.as_deref().filter(|cwd| cwd.is_dir()).unwrap_or("/".as_ref()));
        for (name, value) in variables.iter().chain(more) {
            command.env(format!("MUSTER_{name}"), value.replace('\0', ""));
        }
        let log = || open_log(&state).or_trace("log a hook's output").map_or(Stdio::null(), Stdio::from);
        let mut child = match command.stdout(log()).stderr(log()).spawn() {
            Ok(child) => child,
            Err(cause) => {
                tracing::warn!(%cause, "a hook could not be started");
                return format!("could not be started: {cause}");
            }
        };
        let mut stdin = child.stdin.take().expect("it was piped");
        let run = async {
            // A hook need not read its input.
            stdin.write_all(input.as_bytes()).await.tolerate(io::ErrorKind::BrokenPipe).or_trace("write to a hook");
            drop(stdin);
            child.wait().await
        };
        match tokio::time::timeout(limit, run).await {
            Ok(status) => status.map_or_else(|cause| cause.to_string(), |status| status.to_string()),
            Err(_) => {
                if let Some(leader) = child.id() {
                    process_group::kill(leader);
                }
                "ran out of time".to_owned()
            }
        }
    }
}
