//! What passes between an agent and an MCP server: the chosen tools, their progress, and where the agent works.

use std::collections::HashMap;
use std::convert::Infallible;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use rmcp::model::{
    CallToolRequest, CallToolRequestParams, CallToolResponse, CallToolResult, ClientConfig, ClientRequest, ErrorData,
    ListToolsResult, PaginatedRequestParams, ProgressNotificationParam, ProgressToken, ServerCapabilities,
    ServerConfig, ServerResult, Tool,
};
use rmcp::service::{
    NotificationContext, Peer, PeerRequestOptions, RequestContext, RoleClient, RoleServer, RunningService, ServiceError,
};
use rmcp::{ClientHandler, ServerHandler};
use serde_json::json;
use tokio::sync::{Notify, watch};

use crate::config::McpServer;
use crate::error::Trace;

/// Muster, as the server sees it.
pub(super) struct Client {
    /// The URL of the agent's directory.
    root: Option<String>,
    shared: Arc<Shared>,
}

/// The server, as the agent sees it.
#[derive(Clone)]
pub(super) struct Filter {
    server: Peer<RoleClient>,
    chosen: Option<Vec<String>>,
    call_time: Duration,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    tools: Mutex<Vec<Tool>>,
    tools_changed: Notify,
    /// Where the progress of each open call goes.
    progress: Mutex<HashMap<ProgressToken, watch::Sender<Option<ProgressNotificationParam>>>>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Client {
    pub fn new(root: Option<&Path>) -> Self {
        let root = root.and_then(|dir| reqwest::Url::from_file_path(dir).ok()).map(String::from);
        Self { root, shared: Arc::default() }
    }
}

#[expect(deprecated, reason = "the newest protocol has no roots, and the servers that people use still ask for them")]
impl ClientHandler for Client {
    fn get_info(&self) -> ClientConfig {
        let mut info = ClientConfig::default();
        info.capabilities.roots = self.root.as_ref().map(|_| Default::default());
        info
    }

    async fn list_roots(&self, _: RequestContext<RoleClient>) -> Result<rmcp::model::ListRootsResult, ErrorData> {
        let roots: Vec<_> = self.root.iter().map(|uri| json!({"uri": uri})).collect();
        serde_json::from_value(json!({"roots": roots}))
            .map_err(|cause| ErrorData::internal_error(cause.to_string(), None))
    }

    async fn on_progress(&self, progress: ProgressNotificationParam, _: NotificationContext<RoleClient>) {
        if let Some(call) = lock(&self.shared.progress).get(&progress.progress_token) {
            call.send_replace(Some(progress));
        }
    }

    async fn on_tool_list_changed(&self, _: NotificationContext<RoleClient>) {
        self.shared.tools_changed.notify_one();
    }
}

impl Filter {
    pub async fn new(client: &RunningService<RoleClient, Client>, server: &McpServer) -> Result<Self, String> {
        let shared = Arc::clone(&client.service().shared);
        let filter =
            Self { server: client.peer().clone(), chosen: server.tools.clone(), call_time: server.call_time(), shared };
        filter.read_tools().await?;
        match filter.chosen.iter().flatten().find(|name| !filter.offers(name)) {
            Some(missing) => Err(format!("it has no tool called `{missing}`")),
            None => Ok(filter),
        }
    }

    async fn read_tools(&self) -> Result<(), String> {
        let listed = self.server.list_all_tools().await;
        let mut tools = listed.map_err(|cause| format!("it did not list its tools: {cause}"))?;
        tools.retain(|tool| self.chosen.as_ref().is_none_or(|chosen| chosen.iter().any(|name| tool.name == *name)));
        *lock(&self.shared.tools) = tools;
        Ok(())
    }

    fn offers(&self, name: &str) -> bool {
        lock(&self.shared.tools).iter().any(|tool| tool.name == name)
    }

    /// Tells the agent whenever the server's tools have changed.
    pub async fn follow_tools(&self, agent: Peer<RoleServer>) -> Infallible {
        loop {
            self.shared.tools_changed.notified().await;
            if self.read_tools().await.or_trace("list an MCP server's tools again").is_some() {
                agent.notify_tool_list_changed().await.or_trace("tell the agent of new tools");
            }
        }
    }

    /// Gives `None` if the agent has cancelled the call. Each report of progress gives the server its time anew.
    async fn forward(
        &self,
        call: CallToolRequestParams,
        context: &RequestContext<RoleServer>,
    ) -> Option<Result<ServerResult, ServiceError>> {
        let request = ClientRequest::CallToolRequest(CallToolRequest::new(call));
        let mut handle = match self.server.send_cancellable_request(request, PeerRequestOptions::no_options()).await {
            Ok(handle) => handle,
            Err(cause) => return Some(Err(cause)),
        };
        let (report, mut reports) = watch::channel(None);
        let token = handle.progress_token.clone();
        lock(&self.shared.progress).insert(token.clone(), report);
        let outcome = loop {
            tokio::select! {
                response = &mut handle.rx => break Some(response.unwrap_or(Err(ServiceError::TransportClosed))),
                () = context.ct.cancelled() => break None,
                () = tokio::time::sleep(self.call_time) => break Some(Err(ServiceError::Timeout { timeout: self.call_time })),
                Ok(()) = reports.changed() => {}
            }
            let progress = reports.borrow_and_update().clone();
            if let Some((mut progress, own_token)) = progress.zip(context.meta.get_progress_token()) {
                progress.progress_token = own_token;
                context.peer.notify_progress(progress).await.or_trace("tell the agent of a call's progress");
            }
        };
        lock(&self.shared.progress).remove(&token);
        if matches!(outcome, None | Some(Err(ServiceError::Timeout { .. }))) {
            handle.cancel(None).await.or_trace("cancel a call");
        }
        outcome
    }
}

impl ServerHandler for Filter {
    fn get_info(&self) -> ServerConfig {
        let capabilities = ServerCapabilities::builder().enable_tools().enable_tool_list_changed();
        let mut info = ServerConfig::new(capabilities.build());
        info.instructions = self.server.peer_info().and_then(|upstream| upstream.instructions.clone());
        info
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        Ok(ListToolsResult::with_all_items(lock(&self.shared.tools).clone()))
    }

    async fn call_tool(
        &self,
        mut call: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        if !self.offers(&call.name) {
            return Err(ErrorData::invalid_params(format!("the tool `{}` is not offered", call.name), None));
        }
        call.meta = None;
        let why = match self.forward(call, &context).await {
            Some(Ok(ServerResult::CallToolResult(result))) => return Ok(result.into()),
            Some(Ok(ServerResult::InputRequiredResult(asked))) => return Ok(CallToolResponse::InputRequired(asked)),
            Some(Ok(ServerResult::EmptyResult(_))) => return Ok(CallToolResult::success(Vec::new()).into()),
            Some(Ok(_)) => "the server's answer is no result of a tool".to_owned(),
            Some(Err(ServiceError::McpError(error))) => return Err(error),
            Some(Err(ServiceError::Timeout { timeout })) => {
                format!("the server did not answer within {timeout:?}, its `tool_timeout_sec`")
            }
            Some(Err(_)) => "the server stopped answering".to_owned(),
            None => "the call was cancelled".to_owned(),
        };
        Err(ErrorData::internal_error(why, None))
    }
}
