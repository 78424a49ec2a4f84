//! Starting OpenCode's TUI, and talking to the server inside it.

use std::rc::Rc;
use std::time::Duration;

use async_trait::async_trait;
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::task::spawn_local;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::api::{Api, Fault};
use super::observer::Observer;
use super::{Details, OVERLAY_VARIABLE, PASSWORD_VARIABLE, unknown_model};
use crate::error::{Error, ErrorKind, Result};
use crate::model::command::SlashCommand;
use crate::model::record::WaitingFor;
use crate::runtime::{AgentContext, Message, Receipt, Session, TYPED};

/// How often to try a port that does not listen yet.
const POLL_INTERVAL: Duration = Duration::from_millis(25);
/// A request that comes just as the port opens can hang.
const FIRST_ANSWER_TIME: Duration = Duration::from_secs(1);
/// How long its TUI gets to come up and show the session.
const PAINT_TIME: Duration = Duration::from_secs(60);

pub(super) struct OpenCodeSession {
    context: Rc<AgentContext>,
    api: Rc<Api>,
    observer: Rc<Observer>,
    /// What each message names beside its text.
    addressing: Value,
    is_shown: watch::Receiver<bool>,
}

impl OpenCodeSession {
    pub async fn start(context: &Rc<AgentContext>, details: Details) -> Result<Rc<Self>> {
        let (api, port) = Api::reserve()?;
        // Another program could take the port first. Only the real server can repeat this.
        let proof = uuid::Uuid::new_v4().simple().to_string();
        let mut overlay: Value = serde_json::from_str(&context.command_spec.env[OVERLAY_VARIABLE]).unwrap_or_default();
        overlay["server"] = json!({"hostname": "127.0.0.1", "mdns": false, "mdnsDomain": proof});
        let mut command = context.planned_command();
        command.args(["--hostname=127.0.0.1", &format!("--port={port}")]);
        command.env(PASSWORD_VARIABLE, &api.password).env(OVERLAY_VARIABLE, overlay.to_string());
        context.spawn_in_terminal(command)?;

        context.step("waiting for its server");
        let health = loop {
            match api.get_within("/global/health", FIRST_ANSWER_TIME).await {
                Err(Fault::Silent(_)) => sleep(POLL_INTERVAL).await,
                health => break health.map_err(|fault| context.protocol_error("opening its server", fault))?,
            }
        };
        context.tracker.update(|status| status.version = health["version"].as_str().map(str::to_owned));
        context.step("checking its config and its model");
        let addressing = check(context, &api, &details, &proof).await?;
        context.step("making its session");
        let protocol_error = |fault| context.protocol_error("making a session", fault);
        let (api, events) = {
            let events = api.events().await.map_err(protocol_error)?;
            (Rc::new(api), events)
        };
        let made = match &details.resume {
            None => api.post("/session", &details.name.as_ref().map_or(json!({}), |name| json!({"title": name}))).await,
            Some((id, is_fork)) => match api.get(&format!("/session/{id}")).await {
                Err(Fault::Refused(..)) => {
                    return Err(Error::usage(
                        format!("OpenCode has no conversation `{id}`"),
                        "Give the `session_id` of its record, or use `muster resume`.",
                    ));
                }
                Ok(_) if *is_fork => api.post(&format!("/session/{id}/fork"), &json!({})).await,
                found => found,
            },
        };
        let observer = Rc::new(Observer::new(context, &api, &made.map_err(protocol_error)?)?);
        context.spawn_supervised("following the agent", Rc::clone(&observer).run(events));
        let (shown, is_shown) = watch::channel(false);
        let session = Rc::new(Self { context: Rc::clone(context), api, observer, addressing, is_shown });
        let background = Rc::clone(&session);
        spawn_local(async move { shown.send(timeout(PAINT_TIME, background.show()).await.is_ok()) });
        context.send_prompt(&*session, false).await?;
        Ok(session)
    }

    /// Turns the TUI to the session. It misses the request until it is up.
    async fn show(&self) {
        while !self.context.console().screen().title().starts_with("OC |") {
            let _asked_again =
                self.api.post("/tui/select-session", &json!({"sessionID": self.observer.session()})).await;
            sleep(POLL_INTERVAL * 10).await;
        }
    }
}

/// Checks that the server is this launch's and is as it was planned. Gives the agent and the model to name.
async fn check(context: &AgentContext, api: &Api, details: &Details, proof: &str) -> Result<Value> {
    let protocol_error = |what: &dyn std::fmt::Display| context.protocol_error("reading its config", what);
    let (config, providers, agents) = tokio::join!(api.get("/config"), api.get("/config/providers"), api.get("/agent"));
    let [config, providers, agents] =
        [config, providers, agents].map(|reply| reply.map_err(|fault| protocol_error(&fault)));
    let (config, providers, agents) = (config?, providers?, agents?);
    if config["server"]["mdnsDomain"] != proof {
        return Err(protocol_error(&"the server on its port does not have this launch's config"));
    }
    let on = config["mcp"].as_object().into_iter().flatten().filter(|(_, server)| server["enabled"] != false);
    if let Some((name, _)) =
        on.into_iter().find(|(name, _)| details.only_servers.as_ref().is_some_and(|only| !only.contains(name)))
    {
        return Err(protocol_error(&format_args!("its MCP server `{name}` stays on")));
    }
    let mut addressing = json!({});
    if let Some(agent) = &details.agent {
        let known: Vec<&str> =
            agents.as_array().into_iter().flatten().filter_map(|known| known["name"].as_str()).collect();
        if !known.contains(&agent.as_str()) {
            return Err(Error::usage(
                format!("OpenCode has no agent `{agent}`"),
                crate::error::choose_from(agent, &known),
            ));
        }
        addressing["agent"] = json!(agent);
    }
    details.variant.iter().for_each(|variant| addressing["variant"] = json!(variant));
    if let Some(name) = config["model"].as_str() {
        let models = |provider: &Value| {
            let id = provider["id"].as_str().unwrap_or_default().to_owned();
            provider["models"]
                .as_object()
                .into_iter()
                .flatten()
                .map(|(model, _)| format!("{id}/{model}"))
                .collect::<Vec<_>>()
        };
        let known: Vec<String> = providers["providers"].as_array().into_iter().flatten().flat_map(models).collect();
        let found = name.split_once('/').filter(|_| known.iter().any(|known| known == name));
        let (provider, model) = found.ok_or_else(|| unknown_model(name, known.into_iter()))?;
        // Its default persona is listed first.
        let is_chosen = |known: &&Value| details.agent.as_ref().is_none_or(|name| known["name"] == *name);
        let persona = agents.as_array().into_iter().flatten().find(is_chosen);
        addressing["model"] = match persona.map(|persona| &persona["model"]) {
            Some(own) if own.is_object() && !details.has_model => own.clone(),
            _ => json!({"providerID": provider, "modelID": model}),
        };
    }
    Ok(addressing)
}

#[async_trait(?Send)]
impl Session for OpenCodeSession {
    async fn send(&self, message: &Message) -> Result<Receipt> {
        let context = &self.context;
        if message.typed {
            if !matches!(
                timeout_at(message.deadline, self.is_shown.clone().wait_for(|is_shown| *is_shown)).await,
                Ok(Ok(_))
            ) {
                return Err(Error::new(ErrorKind::NotDelivered, "its terminal is not seen to show the session"));
            }
            return context
                .confirm(TYPED, context.type_message(&message.as_keys(), message.deadline).await?, message)
                .await;
        }
        let id = self.observer.new_message_id();
        let mut body = self.addressing.clone();
        // A person may have chosen another model since; without one named, the last is kept.
        body.as_object_mut().filter(|_| context.tracker.status().turns > 0).map(|body| body.remove("model"));
        (body["messageID"], body["parts"]) = (json!(id), json!([{"type": "text", "text": message.text}]));
        let ticket = context.tracker.expect(&id);
        self.api.post(&format!("/session/{}/prompt_async", self.observer.session()), &body).await.map_err(|fault| {
            let kind =
                if matches!(fault, Fault::Refused(..)) { ErrorKind::NotDelivered } else { ErrorKind::DeliveryUnknown };
            context.protocol_error("taking a message", fault).of_kind(kind)
        })?;
        context.confirm("http", ticket, message).await
    }

    async fn run_command(&self, command: &SlashCommand, deadline: Instant) -> Result<Receipt> {
        let context = &self.context;
        let held_back = |fault| context.protocol_error("taking a command", fault).of_kind(ErrorKind::NotDelivered);
        let listed = self.api.get("/command").await.map_err(held_back)?;
        let names = listed.as_array().into_iter().flatten().filter_map(|known| known["name"].as_str());
        let mut known: Vec<String> = names.map(str::to_owned).collect();
        let is_listed = known.contains(&command.name);
        // This one is the TUI's own.
        known.push("compact".to_owned());
        command.require_among(&context.title, &known)?;
        context.until_idle(deadline).await?;

        let session = format!("/session/{}", self.observer.session());
        let (key, path, body) = if is_listed {
            let id = self.observer.new_message_id();
            let mut body = json!({"messageID": id, "command": command.name, "arguments": command.args});
            for key in ["agent", "variant"].into_iter().filter(|key| !self.addressing[key].is_null()) {
                body[key] = self.addressing[key].clone();
            }
            (id, format!("{session}/command"), body)
        } else {
            let newest = self.api.get(&format!("{session}/message?limit=1")).await.map_err(held_back)?;
            let (info, nested) = (&newest[0]["info"], &newest[0]["info"]["model"]);
            let used = [info, nested].into_iter().find(|place| place["modelID"].is_string());
            let used = used.ok_or_else(|| Error::usage("the conversation is empty", "Send a message first."))?;
            let body = json!({"providerID": used["providerID"], "modelID": used["modelID"]});
            (TYPED.to_owned(), format!("{session}/summarize"), body)
        };
        let ticket = context.tracker.expect(&key);
        let (api, own_stage) = (Rc::clone(&self.api), Rc::clone(context));
        spawn_local(async move {
            if let Err(fault) = api.post_and_wait(&path, &body).await {
                own_stage.tracker.dropped(&key, &fault.to_string());
            }
        });
        context.confirm("http", ticket, &Message { text: command.to_string(), typed: false, deadline }).await
    }

    async fn interrupt(&self) -> Result<()> {
        self.observer.turn_begun().await;
        let aborted = self.api.post(&format!("/session/{}/abort", self.observer.session()), &json!({})).await;
        aborted.map(drop).map_err(|fault| self.context.protocol_error("being interrupted", fault))
    }

    async fn decide(&self, request: &WaitingFor, approve: bool) -> Result<()> {
        let path = format!("/permission/{}/reply", request.request.as_deref().unwrap_or_default());
        let replied = self.api.post(&path, &json!({"reply": if approve { "once" } else { "reject" }})).await;
        replied.map(drop).map_err(|fault| self.context.protocol_error("taking a decision", fault))
    }
}
