//! The protocol side of the server: listing, checking arguments, progress and cancellation.

use std::sync::Arc;
use std::time::Duration;

use muster_core::{Error, ErrorKind, Muster};
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, ErrorData, Implementation, ListToolsResult,
    PaginatedRequestParams, ProgressNotificationParam, ServerCapabilities, ServerConfig,
};
use rmcp::service::{RequestContext, RoleServer, ServerInitializeError, ServiceError};
use rmcp::{ServerHandler, ServiceExt};
use serde_json::json;
use tokio::sync::{RwLock, watch};

use super::clients;
use super::tool::{Call, Tool};
use super::transport::Stdio;
use crate::failure::{Exit, Failure};
use crate::print::tell;

/// How often a long call says that it is still at it.
const HEARTBEAT: Duration = Duration::from_secs(1);

const INSTRUCTIONS: &str = "Muster launches coding agents, confined by the kernel. `run` with kind `task` and \
    `wait` gives one answer; a session is then talked to with `send`. Give a `requestKey` to make a retry safe.";

struct Server {
    muster: Muster,
    tools: Vec<Tool>,
    /// Read-locked by each launch that is under way, so that the server finishes those before it exits.
    launching: Arc<RwLock<()>>,
}

pub(super) async fn serve(muster: Muster, tools: Vec<Tool>) -> Result<Exit, Failure> {
    let launching = Arc::<RwLock<()>>::default();
    match (Server { muster, tools, launching: Arc::clone(&launching) }).serve(Stdio::open()).await {
        Ok(service) => {
            if let Err(cause) = service.waiting().await {
                tell(format_args!("the MCP server failed: {cause}"));
            }
        }
        Err(ServerInitializeError::ConnectionClosed(_)) => {}
        Err(cause) => {
            return Err(Failure::usage(
                format!("the MCP client did not begin properly: {cause}"),
                "Send `initialize` first.",
            ));
        }
    }
    // Waits for the launches that are under way.
    let _launching_guard = launching.write().await;
    Ok(Exit::Success)
}

impl ServerHandler for Server {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("muster", env!("CARGO_PKG_VERSION")))
            .with_instructions(INSTRUCTIONS)
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        Ok(ListToolsResult::with_all_items(self.tools.iter().map(|tool| tool.listing.clone()).collect()))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let tool = self.tools.iter().find(|tool| tool.listing.name == request.name).ok_or_else(|| {
            let error = Error::new(ErrorKind::Refused, format!("this server offers no tool called `{}`", request.name))
                .with_cure("Tools that act need `muster mcp --allow-launch` or `--allow-approve`.");
            ErrorData::invalid_params(error.to_string(), Some(describe(&error)))
        })?;
        let (step, steps) = watch::channel(format!("{} is under way", request.name));
        let call = Call { muster: self.muster.clone(), step, launching: Arc::clone(&self.launching) };
        let result = tokio::select! {
            result = dispatch(tool, request, call) => result,
            never = report_progress(&context, steps) => match never {},
            () = context.ct.cancelled() => Err(Error::new(ErrorKind::Timeout, "the call was cancelled")),
        };
        Ok(match result {
            Ok(value) => clients::success(context.peer.peer_info().as_deref(), value),
            Err(error) => CallToolResult::error(vec![ContentBlock::text(describe(&error).to_string())]),
        }
        .into())
    }
}

fn describe(error: &Error) -> serde_json::Value {
    json!({"error": error.to_string(), "kind": error.kind()})
}

async fn dispatch(tool: &Tool, request: CallToolRequestParams, call: Call) -> muster_core::Result<serde_json::Value> {
    let arguments = request.arguments.unwrap_or_default();
    let known =
        tool.listing.input_schema.get("properties").and_then(|known| known.as_object()).cloned().unwrap_or_default();
    if let Some(extra) = arguments.keys().find(|name| !known.contains_key(*name)) {
        let known: Vec<&str> = known.keys().map(String::as_str).collect();
        return Err(Error::new(ErrorKind::Usage, format!("`{}` has no argument `{extra}`", request.name))
            .with_cure(format!("It takes: {}.", known.join(", "))));
    }
    (tool.run)(call, arguments.into()).await
}

async fn report_progress(
    context: &RequestContext<RoleServer>,
    mut steps: watch::Receiver<String>,
) -> std::convert::Infallible {
    let Some(token) = context.meta.get_progress_token() else { return std::future::pending().await };
    let mut count = 0.0;
    loop {
        tokio::select! {
            Ok(()) = steps.changed() => {}
            () = tokio::time::sleep(HEARTBEAT) => {}
        }
        count += 1.0;
        let progress =
            ProgressNotificationParam::new(token.clone(), count).with_message(steps.borrow_and_update().clone());
        if let Err(cause) = context.peer.notify_progress(progress).await {
            // The call goes on without reports.
            if !matches!(cause, ServiceError::TransportClosed) {
                tell(format_args!("could not report progress to the MCP client: {cause}"));
            }
            return std::future::pending().await;
        }
    }
}
