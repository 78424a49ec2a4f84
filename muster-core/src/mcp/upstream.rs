//! The MCP servers that agents are given. They run outside the fence, behind a filter.

use std::process::Stdio;
use std::time::Duration;

use rmcp::model::{
    CallToolRequestParams, CallToolResponse, ErrorData, ListToolsResult, PaginatedRequestParams, ServerCapabilities,
    ServerConfig, Tool,
};
use rmcp::service::{
    ClientInitializeError, Peer, RequestContext, RoleClient, RoleServer, RunningService, ServiceError,
};
use rmcp::transport::StreamableHttpClientTransport;
use rmcp::transport::streamable_http_client::{StreamableHttpClientTransportConfig, StreamableHttpError};
use rmcp::{ServerHandler, ServiceExt};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::process::Command;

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

/// How long a server gets to exit once its input is closed.
pub(crate) const CLOSING_TIME: Duration = Duration::from_secs(1);

/// A running server. Dropping it kills it; [`close`](Self::close) asks first.
pub(crate) struct Upstream {
    client: RunningService<RoleClient, ()>,
    filter: Filter,
    process: Option<GroupLeader>,
}

/// A server as an agent sees it.
#[derive(Clone)]
struct Filter {
    server: Peer<RoleClient>,
    tools: Vec<Tool>,
    call_time: Duration,
}

fn required<'a>(env: &'a Env, name: &str) -> Result<&'a str, String> {
    var(env, name).ok_or_else(|| format!("the variable {name} is not set"))
}

impl Upstream {
    /// Starts the server and lists its tools, or says why that failed.
    pub async fn start(server: &McpServer, env: &Env, cwd: &std::path::Path) -> Result<Self, String> {
        let time = server.start_time();
        let started = tokio::time::timeout(time, Self::connect(server, env, cwd)).await;
        let started = started.unwrap_or_else(|_| Err(format!("it did not list its tools within {time:?}")));
        started.map_err(|cause| without_secrets(cause, server, env))
    }

    async fn connect(server: &McpServer, env: &Env, cwd: &std::path::Path) -> Result<Self, String> {
        let (client, process) = match &server.url {
            Some(url) => {
                let mut config = StreamableHttpClientTransportConfig::with_uri(url.as_str());
                if let Some(name) = &server.bearer_token_env_var {
                    config = config.auth_header(required(env, name)?);
                }
                let client = crate::sys::http::client().build().map_err(|cause| cause.to_string())?;
                (().serve(StreamableHttpClientTransport::with_client(client, config)).await, None)
            }
            None => {
                let mut process = spawn(server, env, cwd)?;
                let stdout = process.0.stdout.take().expect("it was piped");
                let stdin = process.0.stdin.take().expect("it was piped");
                (().serve((stdout, stdin)).await, Some(process))
            }
        };
        let client = client.map_err(|cause| match cause {
            ClientInitializeError::ConnectionClosed(_) | ClientInitializeError::TransportError { .. }
                if process.is_some() =>
            {
                "it exited without an answer; its command, run by hand, shows why".to_owned()
            }
            ClientInitializeError::TransportError { error, .. } => {
                format!("it cannot be reached: {}", root_cause(&*error.error))
            }
            cause => format!("it did not start: {cause}"),
        })?;
        let mut tools = client.list_all_tools().await.map_err(|cause| format!("it did not list its tools: {cause}"))?;
        if let Some(chosen) = &server.tools {
            if let Some(missing) = chosen.iter().find(|name| !tools.iter().any(|tool| tool.name == **name)) {
                return Err(format!("it has no tool called `{missing}`"));
            }
            tools.retain(|tool| chosen.iter().any(|name| tool.name == *name));
        }
        let filter = Filter { server: client.peer().clone(), tools, call_time: server.call_time() };
        Ok(Self { client, filter, process })
    }

    /// Hangs up, which is how MCP tells a server to end, and kills what is then left of it.
    pub async fn close(self) {
        let process = self.process.as_ref().and_then(|group| Process::with_pid(group.0.id()? as i32));
        let ended = async {
            self.client.cancel().await.or_trace("close the connection to an MCP server");
            if let Some(process) = process {
                process.exited().await;
            }
        };
        wait_at_most(CLOSING_TIME, ended).await;
    }

    /// Serves the chosen tools on `streams` until the agent hangs up.
    pub async fn serve_to(
        self,
        streams: (impl AsyncRead + Send + Unpin + 'static, impl AsyncWrite + Send + Unpin + 'static),
    ) {
        if let Ok(service) = self.filter.clone().serve(streams).await {
            service.waiting().await.or_trace("serve an MCP server's tools");
        }
        self.close().await;
    }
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

fn spawn(server: &McpServer, env: &Env, cwd: &std::path::Path) -> Result<GroupLeader, String> {
    let program = server.command.as_deref().unwrap_or_default();
    let mut command = Command::new(expand_tilde(program.as_ref(), user_home(env).as_deref()));
    command.args(&server.args).current_dir(cwd).env_clear().process_group(0);
    command.envs(USUAL_VARIABLES.into_iter().filter_map(|name| Some((name, var(env, name)?))));
    for name in &server.env_vars {
        command.env(name, required(env, name)?);
    }
    command.envs(&server.env).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
    command.spawn().map(GroupLeader).map_err(|cause| format!("`{program}` could not be started: {cause}"))
}

impl ServerHandler for Filter {
    fn get_info(&self) -> ServerConfig {
        let mut info = ServerConfig::new(ServerCapabilities::builder().enable_tools().build());
        info.instructions = self.server.peer_info().and_then(|upstream| upstream.instructions.clone());
        info
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        Ok(ListToolsResult::with_all_items(self.tools.clone()))
    }

    async fn call_tool(
        &self,
        mut call: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        if !self.tools.iter().any(|tool| tool.name == call.name) {
            return Err(ErrorData::invalid_params(format!("the tool `{}` is not offered", call.name), None));
        }
        call.meta = None;
        let answered = tokio::time::timeout(self.call_time, self.server.call_tool_once(call));
        match context.ct.run_until_cancelled(answered).await {
            Some(Ok(Ok(response))) => Ok(response),
            Some(Ok(Err(ServiceError::McpError(error)))) => Err(error),
            Some(Ok(Err(_))) => Err(ErrorData::internal_error("the server stopped answering", None)),
            Some(Err(_)) => {
                let message = format!("the server did not answer within {:?}, its `tool_timeout_sec`", self.call_time);
                Err(ErrorData::internal_error(message, None))
            }
            None => Err(ErrorData::internal_error("the call was cancelled", None)),
        }
    }
}
