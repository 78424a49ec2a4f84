//! Greets the agent, and opens the session that the launch asks for.

use agent_client_protocol_schema::ProtocolVersion;
use agent_client_protocol_schema::v1::{
    ForkSessionRequest, Implementation, InitializeRequest, InitializeResponse, LoadSessionRequest, McpServer,
    McpServerStdio, NewSessionRequest, ResumeSessionRequest, SessionConfigKind, SessionConfigOption,
    SessionConfigOptionCategory, SessionConfigSelectOptions,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::connection::Connection;
use super::{Details, TRY_BY_HAND};
use crate::error::{Error, Result, choose_from};
use crate::model::text::head;
use crate::runtime::{AgentContext, AgentEvent, McpRelay};

/// What the responses that open a session have in common.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Opened {
    session_id: Option<String>,
    config_options: Option<Vec<Value>>,
    /// The earlier way to offer models, which many agents still use.
    models: Value,
}

pub(super) struct Opener<'a> {
    pub context: &'a AgentContext,
    pub connection: &'a Connection,
    pub details: &'a Details,
}

impl Opener<'_> {
    /// Gives the session's id.
    pub async fn open(&self) -> Result<String> {
        let Self { context, details, .. } = self;
        let capabilities = self.greet().await?.agent_capabilities;
        context.step("opening its session");
        let cwd = &context.command_spec.cwd;
        let server = |relay: &McpRelay| McpServerStdio::new(&relay.name, &relay.program).args(relay.args.clone());
        let servers: Vec<McpServer> = details.mcp.iter().map(server).map(McpServer::Stdio).collect();
        let cannot = |what: &str, cure: &str| Err(Error::usage(format!("{} cannot {what}", context.agent()), cure));
        let (method, params) = match details.resume.clone() {
            None => ("session/new", json!(NewSessionRequest::new(cwd).mcp_servers(servers))),
            Some((id, true)) if capabilities.session_capabilities.fork.is_some() => {
                ("session/fork", json!(ForkSessionRequest::new(id, cwd).mcp_servers(servers)))
            }
            Some((_, true)) => return cannot("fork a conversation", "Leave out `--fork-session`."),
            Some((id, false)) if capabilities.session_capabilities.resume.is_some() => {
                ("session/resume", json!(ResumeSessionRequest::new(id, cwd).mcp_servers(servers)))
            }
            Some((id, false)) if capabilities.load_session => {
                ("session/load", json!(LoadSessionRequest::new(id, cwd).mcp_servers(servers)))
            }
            Some(_) => return cannot("go on with a conversation", "Launch it afresh with `muster run`."),
        };
        let opened = self.call::<Option<Opened>>("opening its session", method, params).await?.unwrap_or_default();
        let resumed = details.resume.as_ref().filter(|(_, is_fork)| !is_fork).map(|(id, _)| id);
        let id = opened.session_id.as_ref().or(resumed).filter(|id| (1..=200).contains(&id.len())).cloned();
        let id = id.ok_or_else(|| context.protocol_error("opening its session", "it gave the session no id"))?;
        if let Some(model) = &details.model {
            self.choose_model(&id, opened, model).await?;
        }
        Ok(id)
    }

    async fn greet(&self) -> Result<InitializeResponse> {
        self.context.step("waiting for its greeting");
        let own = Implementation::new("muster", env!("CARGO_PKG_VERSION"));
        let request = InitializeRequest::new(ProtocolVersion::V1).client_info(own);
        let greeting: InitializeResponse = self.call("being greeted", "initialize", request).await?;
        if let Some(agent) = &greeting.agent_info {
            self.context.tracker.emit(AgentEvent::Version(head(&agent.version, 40).to_owned()));
        }
        if greeting.protocol_version != ProtocolVersion::V1 {
            let what = format!("it speaks version {} of ACP, and Muster version 1", greeting.protocol_version);
            return Err(self.context.protocol_error("being greeted", what));
        }
        Ok(greeting)
    }

    async fn choose_model(&self, session: &str, opened: Opened, model: &str) -> Result<()> {
        let options = opened.config_options.into_iter().flatten();
        let mut options = options.filter_map(|option| SessionConfigOption::deserialize(option).ok());
        let option = options.find(|option| option.category == Some(SessionConfigOptionCategory::Model));
        let offered = option.as_ref().map_or_else(|| listed_models(&opened.models), choices);
        let agent = self.context.agent();
        if offered.is_empty() {
            let cure = "Leave out `--model`, and name the model in the agent's own settings or command.";
            return Err(Error::usage(format!("{agent} offers no choice of model"), cure));
        }
        let chosen = offered.iter().find(|(id, _)| id == model).or(offered.iter().find(|(_, name)| name == model));
        let Some((id, _)) = chosen else {
            let ids: Vec<&str> = offered.iter().map(|(id, _)| id.as_str()).collect();
            return Err(Error::usage(format!("{agent} has no model `{model}`"), choose_from(model, &ids)));
        };
        let (method, params) = match option {
            Some(option) => {
                ("session/set_config_option", json!({"sessionId": session, "configId": option.id, "value": id}))
            }
            None => ("session/set_model", json!({"sessionId": session, "modelId": id})),
        };
        self.call::<Value>("choosing its model", method, params).await.map(drop)
    }

    /// `step` follows "while".
    async fn call<T: DeserializeOwned>(&self, step: &str, method: &str, params: impl Serialize) -> Result<T> {
        let agent = self.context.agent();
        match self.connection.call(method, params).await {
            Some(Ok(result)) => serde_json::from_value(result)
                .map_err(|_| self.context.protocol_error(step, format_args!("its reply to `{method}` cannot be read"))),
            Some(Err(refusal)) if refusal.asks_for_login() => {
                Err(Error::unavailable(format!("{agent} is not logged in: {refusal}"), &self.details.login_advice))
            }
            Some(Err(refusal)) => Err(Error::unavailable(
                format!("{agent} failed while {step}: {}", head(&refusal.to_string(), 2000)),
                TRY_BY_HAND,
            )),
            None => Err(self.context.protocol_error(step, "it closed its output")),
        }
    }
}

/// The id and the name of each choice of an option.
fn choices(option: &SessionConfigOption) -> Vec<(String, String)> {
    let SessionConfigKind::Select(select) = &option.kind else { return Vec::new() };
    let all = match &select.options {
        SessionConfigSelectOptions::Ungrouped(all) => all.iter().collect(),
        SessionConfigSelectOptions::Grouped(groups) => groups.iter().flat_map(|group| &group.options).collect(),
        _ => Vec::new(),
    };
    all.into_iter().map(|choice| (choice.value.to_string(), choice.name.clone())).collect()
}

fn listed_models(models: &Value) -> Vec<(String, String)> {
    let pair = |model: &Value| {
        Some((model["modelId"].as_str()?.to_owned(), model["name"].as_str().unwrap_or_default().to_owned()))
    };
    models["availableModels"].as_array().into_iter().flatten().filter_map(pair).collect()
}
