//! `open`: a terminal window onto a session.

use std::collections::BTreeMap;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use tokio::process::Command;
use tokio::time::sleep;

use super::call::ask;
use super::{Muster, VIEW_ROLE, executable, far};
use crate::config::Config;
use crate::control::Call;
use crate::error::{Error, ErrorKind, Result, choose_from};
use crate::host::{Context, Viewer};
use crate::launch::LaunchEnv;
use crate::model::entry::Entry;
use crate::model::record::Record;
use crate::model::var;
use crate::placement::explain;
use crate::sys::files::expand_tilde;
use crate::sys::paths::user_home;
use crate::sys::time::wait_at_most;

/// How long an app from the config gets to attach, or to fail.
const APP_TIME: Duration = Duration::from_secs(10);
/// How long a window that cannot be detected gets in which to fail, as when someone is attached already.
const MOMENT: Duration = Duration::from_millis(500);

pub(super) enum App {
    Registered(Arc<dyn Viewer>, Context),
    /// The program by its path, and its arguments with their placeholders.
    Configured(Vec<String>),
}

impl Muster {
    /// Opens a window onto a session, in `app` or else the config's terminal.
    pub async fn open(&self, id: &str, app: Option<&str>) -> Result<Record> {
        self.require_local("open a window")?;
        if let Some((machine, id)) = self.far(id)? {
            return self.open_far(&machine, &id, app).await;
        }
        let entry = self.live_session(id)?;
        self.open_entry(&self.config()?, &entry, app).await.map(|entry| entry.record())
    }

    pub(super) async fn choose_viewer(&self, env: LaunchEnv<'_>, asked: Option<&str>) -> Result<(String, App)> {
        let config = env.config;
        let registered: Vec<String> = self.hosts.viewers().map(|viewer| viewer.describe().name).collect();
        if let Some(name) =
            config.open.apps.keys().find(|name| registered.iter().any(|known| known.eq_ignore_ascii_case(name)))
        {
            return Err(Error::new(ErrorKind::Config, format!("[open.apps.{name}] has the name of a built-in app"))
                .with_cure("Rename it."));
        }
        let named = [asked, config.terminal.as_deref()]
            .into_iter()
            .flatten()
            .map(str::trim)
            .find(|name| !name.eq_ignore_ascii_case("auto"));
        let name = named.or(registered.first().map(String::as_str)).unwrap_or("auto");
        if let Some((name, app)) = config.open.apps.iter().find(|(known, _)| known.eq_ignore_ascii_case(name)) {
            let mut argv = app.command.clone();
            let program = expand_tilde(argv[0].as_ref(), user_home(env.variables).as_deref());
            let program = which::which_in(program, var(env.variables, "PATH"), "/").map_err(|_| {
                let cure = format!("Install it, or correct [open.apps.{name}] in config.toml.");
                Error::unavailable(format!("the terminal app {name} is unavailable: `{}` was not found", argv[0]), cure)
            })?;
            argv[0] = program.to_string_lossy().into_owned();
            return Ok((name.to_string(), App::Configured(argv)));
        }
        let Some(viewer) = self.hosts.viewers().find(|viewer| viewer.describe().name.eq_ignore_ascii_case(name)) else {
            let known: Vec<String> =
                registered.iter().cloned().chain(config.open.apps.keys().map(ToString::to_string)).collect();
            let cure = format!("{} [open.apps.NAME] in config.toml adds one.", choose_from(name, &known));
            return Err(Error::usage(format!("there is no terminal app called `{name}`"), cure));
        };
        let description = viewer.describe();
        let context = env.context(&description);
        viewer
            .check(&context)
            .await
            .map_err(|error| explain(&format!("the terminal app {}", description.name), error))?;
        Ok((description.name, App::Registered(Arc::clone(viewer), context)))
    }

    pub(super) async fn open_entry(&self, config: &Config, entry: &Entry, asked: Option<&str>) -> Result<Entry> {
        let executable = executable()?;
        let (name, app) = self.choose_viewer(self.launcher().env(config, &executable), asked).await?;
        let own = || {
            [executable.clone(), VIEW_ROLE.into(), entry.control_socket()]
                .map(|word| word.to_string_lossy().into_owned())
                .into()
        };
        let attach: Vec<String> =
            entry.placement.as_ref().and_then(|placement| placement.terminal.attach.clone()).unwrap_or_else(own);
        self.restore_sockets(entry).await;
        match app {
            App::Registered(viewer, context) => show_in(&name, &*viewer, &context, &attach).await?,
            App::Configured(command) => {
                let values = entry.placement.as_ref().map(|placement| placement.terminal.placeholders.clone());
                let argv = fill(&name, &command, &attach, &values.unwrap_or_default(), &entry.label())?;
                self.run_app(&name, argv, entry).await?
            }
        }
        self.open_or_create_store()?.update(entry.id, |entry| entry.opened = Some(name))
    }

    /// The window is on this machine, and attaches through a link.
    pub(super) async fn open_far(&self, machine: &far::Machine, id: &str, asked: Option<&str>) -> Result<Record> {
        let record: Record = machine.ask(far::Call::Show { id: id.to_owned() }).await?;
        if record.attach_hint.is_none() {
            let message = format!("{id} is a {} that is {}, and has no terminal", record.kind, record.state);
            return Err(
                Error::new(ErrorKind::WrongState, message).with_cure("`muster output` shows what it has printed.")
            );
        }
        let (config, executable) = (self.config()?, executable()?);
        let (name, app) = self.choose_viewer(self.launcher().env(&config, &executable), asked).await?;
        let attach = self.foreground_argv(&record.launch_id, far::Foreground::Attach)?;
        let attach: Vec<String> = attach.iter().map(|word| word.to_string_lossy().into_owned()).collect();
        match app {
            App::Registered(viewer, context) => show_in(&name, &*viewer, &context, &attach).await?,
            App::Configured(command) => {
                let argv = fill(&name, &command, &attach, &BTreeMap::new(), id)?;
                let mut command = Command::new(&argv[0]);
                command.args(&argv[1..]);
                run_until(&name, &argv, command, sleep(MOMENT)).await?;
            }
        }
        Ok(Record { terminal_opened: true, terminal: Some(name), ..record })
    }

    async fn run_app(&self, name: &str, argv: Vec<String>, entry: &Entry) -> Result<()> {
        let command = self.attach_command(&argv, entry).await;
        let was_watched = ask(entry, Call::Watched).await == Ok(true);
        let attached = async {
            sleep(if was_watched { MOMENT } else { Duration::ZERO }).await;
            while ask(entry, Call::Watched).await == Ok(false) {
                sleep(Duration::from_millis(20)).await;
            }
        };
        run_until(name, &argv, command, attached).await
    }
}

async fn show_in(name: &str, viewer: &dyn Viewer, context: &Context, attach: &[String]) -> Result<()> {
    viewer.open(context, attach).await.map_err(|error| explain(&format!("the terminal app {name}"), error))
}

/// Some apps exit once the window is up, and some stay for as long as it is.
async fn run_until(
    name: &str,
    argv: &[String],
    mut command: Command,
    attached: impl Future<Output = ()>,
) -> Result<()> {
    let failed = |how: &dyn std::fmt::Display| {
        let cure = format!("Try `{}` by hand.", shlex::try_join(argv.iter().map(String::as_str)).unwrap_or_default());
        Error::unavailable(format!("the terminal app {name} failed: {how}"), cure)
    };
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).process_group(0);
    let mut app = command.spawn().map_err(|cause| failed(&cause))?;
    tokio::select! {
        status = app.wait() => match status.map_err(|cause| failed(&cause))? {
            status if status.success() => Ok(()),
            status => Err(failed(&status)),
        },
        () = wait_at_most(APP_TIME, attached) => Ok(()),
    }
}

/// `values` are the placeholders of the session `label`.
fn fill(
    name: &str,
    command: &[String],
    attach: &[String],
    values: &BTreeMap<String, String>,
    label: &str,
) -> Result<Vec<String>> {
    if !values.contains_key("target") && !command.iter().any(|word| word == "{attach}") {
        let message = format!("[open.apps.{name}] uses {{target}}, which the host of {label} does not have");
        return Err(Error::usage(message, "Use {attach} there, which works with every host."));
    }
    let filled = |word: &String| match word.as_str() {
        "{attach}" => attach.to_vec(),
        _ => vec![values.iter().fold(word.clone(), |word, (key, value)| word.replace(&format!("{{{key}}}"), value))],
    };
    Ok(command.iter().flat_map(filled).collect())
}
