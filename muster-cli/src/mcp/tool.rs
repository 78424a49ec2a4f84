//! What a tool is: who gets it, what a call gives it, and how its arguments are read.

use std::pin::Pin;
use std::sync::Arc;

use muster_core::{Error, ErrorKind, Muster, Result};
use rmcp::model::ToolAnnotations;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::sync::{RwLock, watch};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Access {
    Read,
    Launch,
    /// Not for a remote caller or a delegating agent.
    LaunchLocally,
    Approve,
}

pub(super) struct Call {
    pub muster: Muster,
    /// What to report as the progress.
    pub step: watch::Sender<String>,
    pub launching: Arc<RwLock<()>>,
}

impl Call {
    /// A launch or a merge that has begun is seen through, even if the call is cancelled or the client leaves.
    pub async fn to_completion<T: Send + 'static>(
        &self,
        launch: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<T> {
        let under_way = Arc::clone(&self.launching).read_owned().await;
        let task = tokio::spawn(async move { (launch.await, under_way).0 });
        task.await.map_err(|cause| Error::new(ErrorKind::LaunchUnknown, cause.to_string()))?
    }
}

type Pending = Pin<Box<dyn Future<Output = Result<Value>> + Send>>;

pub(super) struct Tool {
    pub listing: rmcp::model::Tool,
    pub access: Access,
    pub run: Box<dyn Fn(Call, Value) -> Pending + Send + Sync>,
}

pub(super) fn tool<A, F>(name: &'static str, access: Access, about: &'static str, run: fn(Call, A) -> F) -> Tool
where
    A: DeserializeOwned + JsonSchema + Send + 'static,
    F: Future<Output = Result<Value>> + Send + 'static,
{
    let listing = rmcp::model::Tool::new(name, about, super::schema::of::<A>())
        .annotate(ToolAnnotations::new().read_only(access == Access::Read));
    let run = move |call, arguments| -> Pending {
        let arguments = read(name, arguments);
        Box::pin(async move { run(call, arguments?).await })
    };
    Tool { listing, access, run: Box::new(run) }
}

/// Serde does not say which argument it could not read. It is the one without which the error is another.
fn read<A: DeserializeOwned>(tool: &str, arguments: Value) -> Result<A> {
    A::deserialize(&arguments).map_err(|cause| {
        let cause = cause.to_string();
        let is_at_fault = |name: &&String| {
            let mut others = arguments.clone();
            if let Some(others) = others.as_object_mut() {
                others.shift_remove(*name);
            }
            !cause.starts_with("missing field")
                && !A::deserialize(others).is_err_and(|other| other.to_string() == cause)
        };
        let message = match arguments.as_object().and_then(|given| given.keys().find(is_at_fault)) {
            Some(name) => format!("the argument `{name}` of `{tool}` is wrong: {cause}"),
            None => format!("the arguments of `{tool}` are wrong: {cause}"),
        };
        Error::new(ErrorKind::Usage, message)
    })
}
