//! Runs Muster sessions in tmux: one session for each launch, on a server of Muster's own.

mod hint;
mod recover;
mod server;

use std::path::PathBuf;

use muster_core::host::{Capabilities, Context, Description, Host, HostError, Launch, Terminal, async_trait};
use serde::Deserialize;
use tmux_interface::{HasSession, KillSession, ListClients, NewSession, SetOption, StartServer, TmuxCommand};

use self::server::{Server, literal};

/// How many times to try a start that fails because the server is exiting after its last session.
const ATTEMPTS: usize = 20;

/// Options for the whole server. Those that an older tmux lacks are passed over.
const OPTIONS: [(&str, &str); 10] = [
    ("mouse", "on"),
    ("history-limit", "50000"),
    // Shift+Enter reaches the agent as a key of its own.
    ("extended-keys", "always"),
    ("extended-keys-format", "csi-u"),
    ("terminal-features[90]", "xterm*:extkeys"),
    ("focus-events", "on"),
    // The supervisor sets the pane's title.
    ("set-titles", "on"),
    ("set-titles-string", "#{pane_title}"),
    ("automatic-rename-format", "#{pane_title}"),
    hint::COPY_TERM_PROGRAM,
];

/// The host `tmux`. It needs tmux 3.2a or newer.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct TmuxHost;

impl TmuxHost {
    /// The host, to be registered.
    pub fn new() -> Self {
        Self
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Settings {
    tmux_status: Option<String>,
}

/// The setting `tmux_status`, if the user has set it.
fn status(context: &Context) -> Result<Option<String>, HostError> {
    let Some(typed) = context.settings::<Settings>()?.tmux_status else { return Ok(None) };
    match typed.to_lowercase().as_str() {
        status @ ("on" | "off") => Ok(Some(status.to_owned())),
        _ => Err(HostError::Config(format!("`tmux_status` is `{typed}`; write \"on\" or \"off\""))),
    }
}

/// Without the `=`, tmux takes any session whose name starts alike.
fn exactly(session: &str) -> String {
    format!("={session}:")
}

fn creation(session: &str, argv: &[String], status: Option<&str>) -> Vec<TmuxCommand<'static>> {
    let option = |(name, value)| SetOption::new().global().quiet().option(name).value(value).build();
    let mut new_session = NewSession::new().detached().session_name(session.to_owned()).width(120).height(35).build();
    new_session.push_param("--");
    // tmux would have a shell split a lone argument.
    let prefix: &[&str] = if argv.len() == 1 { &["/bin/sh", "-c", r#"exec "$0""#] } else { &[] };
    for word in prefix.iter().copied().chain(argv.iter().map(String::as_str)) {
        new_session.push_param(literal(word));
    }
    let shows_hint = status != Some("off");
    let status = status.unwrap_or("off");

    let mut commands = vec![StartServer::new().build()];
    // A pane takes its history limit when it is made, so the options come first.
    commands.extend(OPTIONS.map(option));
    commands.push(new_session);
    commands.push(SetOption::new().target_pane(exactly(session)).option("status").value(status.to_owned()).build());
    if shows_hint {
        commands.push(hint::hook(exactly(session), status));
    }
    commands
}

#[async_trait]
impl Host for TmuxHost {
    fn describe(&self) -> Description {
        let mut description = Description::new("tmux", "a session on Muster's own tmux server");
        description.rank = Some(100);
        description.capabilities = Capabilities::DURABLE;
        description.closes_itself = true;
        description.config_keys = vec!["tmux_status".into()];
        description.variables = vec!["MUSTER_TMUX_SERVER".into(), "TMUX_TMPDIR".into(), server::JOB_DIR.into()];
        description.terminal_variables = vec!["TMUX".into(), "TMUX_PANE".into()];
        description
    }

    async fn check(&self, context: &Context) -> Result<(), HostError> {
        status(context)?;
        Server::of(context)?.check_version().await
    }

    async fn start(&self, context: &Context, launch: &Launch) -> Result<Terminal, HostError> {
        let (server, status) = (Server::of(context)?, status(context)?);
        let session = format!("muster-{}", launch.id);
        let mut attempts = 1;
        while let Err(said) = server.run(creation(&session, &launch.argv, status.as_deref())).await? {
            if !server::is_gone(&said) || attempts == ATTEMPTS {
                // A later command of the sequence can fail after the session was made.
                if let Err(error) = self.stop(context, &Terminal::new(session)).await {
                    tracing::warn!(%error, "a tmux session may be left from a start that failed");
                }
                return Err(HostError::failed("make a tmux session", said));
            }
            tracing::debug!(said, "the tmux server was exiting");
            attempts += 1;
        }
        let target = format!("={session}");
        Ok(Terminal::new(session)
            .attached_by(server.attach_argv(&target))
            .with_placeholder("tmux", server.program())
            .with_placeholder("server", server.name())
            .with_placeholder("target", target))
    }

    async fn is_open(&self, context: &Context, terminal: &Terminal) -> Result<bool, HostError> {
        let command = HasSession::new().target_session(exactly(&terminal.id)).build();
        Ok(Server::of(context)?.ask(command).await?.is_some())
    }

    async fn stop(&self, context: &Context, terminal: &Terminal) -> Result<(), HostError> {
        let command = KillSession::new().target_session(exactly(&terminal.id)).build();
        Server::of(context)?.ask(command).await.map(drop)
    }

    async fn is_attached(&self, context: &Context, terminal: &Terminal) -> Result<bool, HostError> {
        let command = ListClients::new().target_session(exactly(&terminal.id)).format("client").build();
        Ok(Server::of(context)?.ask(command).await?.is_some_and(|clients| !clients.is_empty()))
    }

    fn sockets(&self, context: &Context) -> Vec<PathBuf> {
        // The user's own servers listen in the same directories.
        vec![server::socket_dir(context.var("TMUX_TMPDIR")), server::socket_dir(None)]
    }
}
