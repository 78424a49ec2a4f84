//! The MCP servers that agents are given. They run outside the fence, behind a filter.

use std::process::Stdio;

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, ErrorData, ListToolsResult, PaginatedRequestParams, ServerCapabilities,
    ServerConfig, Tool,
};
use rmcp::service::{RequestContext, RoleClient, RoleServer, RunningService, ServiceError};
use rmcp::transport::StreamableHttpClientTransport;
use rmcp::transport::streamable_http_client::StreamableHttpClientTransportConfig;
use rmcp::{ServerHandler, ServiceExt};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::process::{Child, Command};

use crate::config::McpServer;
use crate::model::{Env, var};
use crate::sys::files::expand_tilde;
use crate::sys::paths::user_home;

/// What a server's process inherits without asking.
const USUAL_VARIABLES: [&str; 8] = ["HOME", "LANG", "LOGNAME", "PATH", "SHELL", "TERM", "TMPDIR", "USER"];

/// A running server, and the tools of it that an agent may use.
pub(crate) struct Upstream {
    client: RunningService<RoleClient, ()>,
    tools: Vec<Tool>,
    _process: Option<Group>,
}

/// A process and its group, which end when this is dropped.
struct Group(Child);

impl Drop for Group {
    fn drop(&mut self) {
        // It is not reaped before this, so the number is still its own.
        if let Some(pid) = self.0.id() {
            let _gone_meanwhile = killpg(Pid::from_raw(pid as i32), Signal::SIGKILL);
        }
    }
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
        // An address can hold a secret.
        started.map_err(|cause| server.url.iter().fold(cause, |cause, url| cause.replace(url, "its address")))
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
                let streams = process.0.stdout.take().zip(process.0.stdin.take()).expect("they were piped");
                (().serve(streams).await, Some(process))
            }
        };
        let client = client.map_err(|cause| format!("it did not start: {cause}"))?;
        let mut tools = client.list_all_tools().await.map_err(|cause| format!("it did not list its tools: {cause}"))?;
        if let Some(chosen) = &server.tools {
            if let Some(missing) = chosen.iter().find(|name| !tools.iter().any(|tool| tool.name == **name)) {
                return Err(format!("it has no tool called `{missing}`"));
            }
            tools.retain(|tool| chosen.iter().any(|name| tool.name == *name));
        }
        Ok(Self { client, tools, _process: process })
    }

    /// Serves the chosen tools on `streams` until the agent hangs up.
    pub async fn serve_to(
        self,
        streams: (impl AsyncRead + Send + Unpin + 'static, impl AsyncWrite + Send + Unpin + 'static),
    ) {
        if let Ok(service) = self.serve(streams).await {
            let _however_it_ended = service.waiting().await;
        }
    }
}

fn spawn(server: &McpServer, env: &Env, cwd: &std::path::Path) -> Result<Group, String> {
    let program = server.command.as_deref().unwrap_or_default();
    let mut command = Command::new(expand_tilde(program.as_ref(), user_home(env).as_deref()));
    command.args(&server.args).current_dir(cwd).env_clear().process_group(0);
    command.envs(USUAL_VARIABLES.into_iter().filter_map(|name| Some((name, var(env, name)?))));
    for name in &server.env_vars {
        command.env(name, required(env, name)?);
    }
    command.envs(&server.env).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
    command.spawn().map(Group).map_err(|cause| format!("`{program}` could not be started: {cause}"))
}

impl ServerHandler for Upstream {
    fn get_info(&self) -> ServerConfig {
        let mut info = ServerConfig::new(ServerCapabilities::builder().enable_tools().build());
        info.instructions = self.client.peer_info().and_then(|upstream| upstream.instructions.clone());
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
        match context.ct.run_until_cancelled(self.client.call_tool(call)).await {
            Some(Ok(result)) => Ok(result.into()),
            Some(Err(ServiceError::McpError(error))) => Err(error),
            Some(Err(_)) => Err(ErrorData::internal_error("the server stopped answering", None)),
            None => Err(ErrorData::internal_error("the call was cancelled", None)),
        }
    }
}
