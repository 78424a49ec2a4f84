//! Starts one MCP server outside the fence, and serves it to the agent through a filter.

use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use rmcp::ServiceExt;
use rmcp::model::ProtocolVersion;
use rmcp::service::{ClientInitializeError, ClientLifecycleMode, ClientServiceExt, RoleClient, RunningService};
use rmcp::transport::StreamableHttpClientTransport;
use rmcp::transport::streamable_http_client::{StreamableHttpClientTransportConfig, StreamableHttpError};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::process::Command;

use super::filter::{Client, Filter};
use crate::config::McpServer;
use crate::error::Trace;
use crate::host::process_group::GroupLeader;
use crate::model::id::Process;
use crate::model::{Env, var};
use crate::sys::files::expand_tilde;
use crate::sys::paths::user_home;
use crate::sys::time::wait_at_most;

/// The variables that a server inherits even if its config does not name them.
const USUAL_VARIABLES: [&str; 8] = ["HOME", "LANG", "LOGNAME", "PATH", "SHELL", "TERM", "TMPDIR", "USER"];
/// It inherits these too. Without them, `npx` and `uvx` cannot fetch it behind a proxy.
const NETWORK_VARIABLES: [&str; 13] = [
    "ALL_PROXY",
    "HTTPS_PROXY",
    "HTTP_PROXY",
    "NO_PROXY",
    "all_proxy",
    "https_proxy",
    "http_proxy",
    "no_proxy",
    "CURL_CA_BUNDLE",
    "NODE_EXTRA_CA_CERTS",
    "REQUESTS_CA_BUNDLE",
    "SSL_CERT_DIR",
    "SSL_CERT_FILE",
];

/// How long a server gets to exit once its input is closed.
pub(crate) const CLOSING_TIME: Duration = Duration::from_secs(1);

/// A running server. Dropping it kills it; [`close`](Self::close) asks first.
pub(crate) struct Upstream {
    client: RunningService<RoleClient, Client>,
    filter: Filter,
    process: Option<GroupLeader>,
}

enum Failure {
    /// It did not take the greeting.
    Refused(String),
    Other(String),
}

impl From<String> for Failure {
    fn from(why: String) -> Self {
        Self::Other(why)
    }
}

fn required<'a>(env: &'a Env, name: &str) -> Result<&'a str, String> {
    var(env, name).ok_or_else(|| format!("the variable {name} is not set"))
}

impl Upstream {
    /// Starts the server in `cwd` and lists its tools, or says why that failed. `root` is where the agent works.
    pub async fn start(server: &McpServer, env: &Env, cwd: &Path, root: Option<&Path>) -> Result<Self, String> {
        let time = server.start_time();
        let connect = async {
            match Self::connect(server, env, cwd, root, ClientLifecycleMode::Initialize).await {
                // Most servers know only the older greeting, and some exit at the newer one. So that comes second.
                Err(Failure::Refused(why)) => {
                    let newer = ClientLifecycleMode::Discover { preferred_versions: vec![ProtocolVersion::LATEST] };
                    Self::connect(server, env, cwd, root, newer).await.map_err(|_| why)
                }
                connected => connected.map_err(|(Failure::Refused(why) | Failure::Other(why))| why),
            }
        };
        let started = tokio::time::timeout(time, connect).await;
        let started = started.unwrap_or_else(|_| Err(format!("it did not list its tools within {time:?}")));
        started.map_err(|cause| without_secrets(cause, server, env))
    }

    async fn connect(
        server: &McpServer,
        env: &Env,
        cwd: &Path,
        root: Option<&Path>,
        greeting: ClientLifecycleMode,
    ) -> Result<Self, Failure> {
        let handler = Client::new(root);
        let (client, process) = match &server.url {
            Some(url) => {
                let mut config = StreamableHttpClientTransportConfig::with_uri(url.as_str());
                if let Some(name) = &server.bearer_token_env_var {
                    config = config.auth_header(required(env, name)?);
                }
                let client = crate::sys::http::client().build().map_err(|cause| cause.to_string())?;
                let transport = StreamableHttpClientTransport::with_client(client, config);
                (handler.serve_with_lifecycle(transport, greeting).await, None)
            }
            None => {
                let mut process = spawn(server, env, cwd)?;
                let stdout = process.0.stdout.take().expect("it was piped");
                let stdin = process.0.stdin.take().expect("it was piped");
                (handler.serve_with_lifecycle((stdout, stdin), greeting).await, Some(process))
            }
        };
        let client = client.map_err(|cause| match cause {
            ClientInitializeError::ConnectionClosed(_) | ClientInitializeError::TransportError { .. }
                if process.is_some() =>
            {
                Failure::Other("it exited without an answer; its command, run by hand, shows why".to_owned())
            }
            ClientInitializeError::TransportError { error, .. } => {
                Failure::Refused(format!("it cannot be reached: {}", root_cause(&*error.error)))
            }
            cause => Failure::Refused(format!("it did not start: {cause}")),
        })?;
        let filter = Filter::new(&client, server).await?;
        Ok(Self { client, filter, process })
    }

    /// Hangs up, which is how MCP tells a server to end, and kills what is then left of it.
    pub async fn close(self) {
        let process = self.leader();
        let ended = async {
            self.client.cancel().await.or_trace("close the connection to an MCP server");
            if let Some(process) = process {
                process.exited().await;
            }
        };
        wait_at_most(CLOSING_TIME, ended).await;
    }

    /// Serves the chosen tools on `streams`, until the agent hangs up or the server is gone.
    pub async fn serve_to(
        self,
        streams: (impl AsyncRead + Send + Unpin + 'static, impl AsyncWrite + Send + Unpin + 'static),
    ) {
        match self.filter.clone().serve(streams).await {
            Ok(service) => {
                let agent = service.peer().clone();
                tokio::select! {
                    ended = service.waiting() => {
                        ended.or_trace("serve an MCP server's tools");
                    }
                    () = server_is_gone(self.leader()) => {}
                    never = self.filter.follow_tools(agent) => match never {},
                }
            }
            Err(cause) => tracing::debug!(%cause, "the agent did not greet an MCP server"),
        }
        self.close().await;
    }

    /// The server's own process, unless it is reached by a URL.
    fn leader(&self) -> Option<Process> {
        Process::with_pid(self.process.as_ref()?.0.id()? as i32)
    }
}

/// Returns a moment after `process` has exited, so that the agent still gets the errors of its open calls.
async fn server_is_gone(process: Option<Process>) {
    match process {
        Some(process) => process.exited().await,
        None => std::future::pending().await,
    }
    tokio::time::sleep(CLOSING_TIME / 4).await;
}

/// The innermost cause of an error. The HTTP client's own message says only that it could not send.
fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    match (error.downcast_ref::<StreamableHttpError<reqwest::Error>>(), error.source()) {
        (Some(StreamableHttpError::Client(cause)), _) => root_cause(cause),
        (_, Some(cause)) => root_cause(cause),
        _ => error.to_string(),
    }
}

/// Redacts an error's text. A URL can hold a secret, and a server can repeat the token that it rejects.
fn without_secrets(mut text: String, server: &McpServer, env: &Env) -> String {
    let parsed = server.url.as_deref().and_then(|url| reqwest::Url::parse(url).ok());
    let secrets = [
        server.url.as_deref(),
        parsed.as_ref().map(reqwest::Url::as_str),
        parsed.as_ref().and_then(reqwest::Url::query),
        server.bearer_token_env_var.as_ref().and_then(|name| var(env, name)),
    ];
    for secret in secrets.into_iter().flatten().filter(|secret| !secret.is_empty()) {
        text = text.replace(secret, "…");
    }
    text
}

fn spawn(server: &McpServer, env: &Env, cwd: &Path) -> Result<GroupLeader, String> {
    let program = server.command.as_deref().unwrap_or_default();
    let mut command = Command::new(expand_tilde(program.as_ref(), user_home(env).as_deref()));
    command.args(&server.args).current_dir(cwd).env_clear().process_group(0);
    command.envs(USUAL_VARIABLES.into_iter().chain(NETWORK_VARIABLES).filter_map(|name| Some((name, var(env, name)?))));
    for name in &server.env_vars {
        command.env(name, required(env, name)?);
    }
    command.envs(&server.env).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
    command.spawn().map(GroupLeader).map_err(|cause| format!("`{program}` could not be started: {cause}"))
}
