//! The user's commands: `--on-exit` and `[notify]`. An agent's text reaches them only as data.

use std::process::Stdio;
use std::time::Duration;

use jiff::Timestamp;
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use serde_json::json;
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

use super::Attendant;
use crate::config::CommandLine;
use crate::error::Result;
use crate::model::choice::{Kind, Occasion, State};
use crate::model::entry::Entry;
use crate::model::event::Event;
use crate::model::record::HookRun;
use crate::model::text::head;
use crate::sys::files::{private_dir, private_file};

/// A notification that takes longer is cut short, so that the next can go out.
const NOTIFY_TIME: Duration = Duration::from_secs(60);
/// The most of a text that goes into a variable.
const VARIABLE_BYTES: usize = 4000;

fn occasions(event: &Event) -> impl Iterator<Item = Occasion> {
    let turn = event.turn_ended && event.kind == Kind::Session;
    let all = [
        (turn, Occasion::Turn),
        (event.state == State::Waiting, Occasion::Waiting),
        (event.state.has_ended(), Occasion::End),
    ];
    all.into_iter().filter_map(|(applies, occasion)| applies.then_some(occasion))
}

impl Attendant {
    pub(super) async fn run_on_exit(&self, entry: &Entry) -> Result<()> {
        let Some(script) = self.on_exit.clone() else { return Ok(()) };
        let store = self.muster.open_or_create_store()?;
        let mut run = HookRun { claimed_at: Timestamp::now(), result: None };
        let entry = store.update(entry.id, |entry| entry.on_exit = Some(run.clone()))?;
        let record = [("RECORD", json!(entry.record()).to_string())];
        run.result = Some(self.run_hook(&CommandLine::Script(script), &entry, &record, "", Duration::MAX).await);
        store.update(entry.id, |entry| entry.on_exit = Some(run)).map(drop)
    }

    /// Runs the command for each of the launch's events, in order, up to its end.
    pub(super) async fn notify(&self) -> Result<()> {
        let Some(notify) = &self.config.notify else { return Ok(()) };
        let (store, id, mut cursor) = (self.muster.open_or_create_store()?, self.resolved.id, 0);
        loop {
            let (notifier, entry) = (store.notifier(), store.current(id)?);
            let events = store.events_after(cursor, Some(id))?;
            if events.is_empty() {
                notifier.changed(&[entry]).await;
            }
            for event in events {
                for occasion in
                    occasions(&event).filter(|occasion| notify.on.as_ref().is_none_or(|on| on.contains(occasion)))
                {
                    let entry = store.get(id)?;
                    let text = match (&event.waiting_for, occasion) {
                        (Some(what), Occasion::Waiting) => what.detail.clone(),
                        _ => {
                            let answer =
                                std::fs::read_to_string(self.muster.caller_context.home.state(id).answer()).ok();
                            let error = entry.error().or(entry.last_turn.as_ref().and_then(|turn| turn.error.clone()));
                            let answer = answer.filter(|answer| !answer.is_empty());
                            entry.error().filter(|_| occasion == Occasion::End).or(answer).or(error).unwrap_or_default()
                        }
                    };
                    let input = json!({"occasion": occasion, "text": text, "event": event, "record": entry.record()});
                    let variables = [
                        ("EVENT", occasion.to_string()),
                        ("STATE", event.state.to_string()),
                        ("TEXT", head(&text, VARIABLE_BYTES).to_owned()),
                    ];
                    let result =
                        self.run_hook(&notify.command, &entry, &variables, &format!("{input}\n"), NOTIFY_TIME).await;
                    tracing::debug!(result, "notified");
                }
                if event.state.has_ended() {
                    return Ok(());
                }
                cursor = event.cursor;
            }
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
        let (caller_context, record) = (&self.muster.caller_context, entry.record());
        let state = caller_context.home.state(entry.id);
        let argv = match line {
            CommandLine::Script(script) => vec!["/bin/sh".to_owned(), "-c".to_owned(), script.clone()],
            CommandLine::Argv(argv) => argv.clone(),
        };
        let program = crate::sys::files::expand_tilde(
            argv.first().map_or("", String::as_str).as_ref(),
            crate::sys::paths::user_home(&caller_context.env).as_deref(),
        );
        let variables = [
            ("ID", record.id),
            ("LAUNCH", record.launch_id),
            ("NAME", entry.label()),
            ("RUNTIME", record.runtime),
            ("KIND", record.kind.to_string()),
            ("STATE", record.state.to_string()),
            ("EXIT_CODE", record.exit_code.map(|code| code.to_string()).unwrap_or_default()),
            ("SIGNAL", record.signal.unwrap_or_default()),
            (
                "OUTPUT",
                Some(state.task_output())
                    .filter(|path| path.exists())
                    .unwrap_or_default()
                    .to_string_lossy()
                    .into_owned(),
            ),
            ("ERROR", head(&record.error.unwrap_or_default(), VARIABLE_BYTES).to_owned()),
        ];
        let mut command = Command::new(program);
        command.args(argv.iter().skip(1)).envs(&caller_context.env).process_group(0).stdin(Stdio::piped());
        command.current_dir(caller_context.cwd.as_deref().filter(|cwd| cwd.is_dir()).unwrap_or("/".as_ref()));
        command.envs(
            variables.iter().chain(more).map(|(name, value)| (format!("MUSTER_{name}"), value.replace('\0', ""))),
        );
        let log = || {
            let log =
                private_dir(state.path()).ok().and_then(|()| private_file().append(true).open(state.hook_log()).ok());
            log.map_or(Stdio::null(), Stdio::from)
        };
        let mut child = match command.stdout(log()).stderr(log()).spawn() {
            Ok(child) => child,
            Err(cause) => {
                tracing::warn!(%cause, "a hook could not be started");
                return format!("could not be started: {cause}");
            }
        };
        let (mut stdin, group) =
            (child.stdin.take().expect("it was piped"), child.id().map(|pid| Pid::from_raw(pid as i32)));
        let run = async {
            let _does_not_read = stdin.write_all(input.as_bytes()).await;
            drop(stdin);
            child.wait().await
        };
        match tokio::time::timeout(limit, run).await {
            Ok(status) => status.map_or_else(|cause| cause.to_string(), |status| status.to_string()),
            Err(_) => {
                let _gone_meanwhile = group.map(|group| killpg(group, Signal::SIGKILL));
                "ran out of time".to_owned()
            }
        }
    }
}
