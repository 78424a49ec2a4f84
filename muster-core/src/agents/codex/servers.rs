//! The options that turn Codex's MCP servers off and on. Codex has no switch for all of them, so each must be named.

use serde_json::{Value, json};

use super::Details;
use super::policy::{Profile, set};
use super::wire::ListedServer;
use crate::error::{Result, Trace};
use crate::runtime::AgentContext;

/// The options of the process that runs the tools, with the user's own MCP servers off if it is sealed, and the selected
/// ones on.
pub(super) async fn options(context: &AgentContext, details: &Details) -> Result<Vec<String>> {
    match guess(details) {
        Some(guessed) if are_all_off(context, &guessed).await => Ok(guessed),
        _ => options_from_list(context, details).await,
    }
}

/// The options that seal it, if it has no servers but the expected ones. [`are_all_off`] must confirm them.
pub(super) fn guess(details: &Details) -> Option<Vec<String>> {
    let expected = details.expected_servers.as_ref().filter(|_| details.is_sealed && details.mcp.is_empty())?;
    let mut options = policy(details);
    if !expected.is_empty() {
        options.extend(set("mcp_servers", expected.iter().map(|name| turned_off(name)).collect()));
    }
    Some(options)
}

/// Asks Codex whether it would start no server under `options`.
pub(super) async fn are_all_off(context: &AgentContext, options: &[String]) -> bool {
    // If the list fails for another reason than a wrong guess, the next one fails too and is reported.
    let listed = servers(context, options).await.or_trace("list the MCP servers under guessed options");
    listed.is_some_and(|listed| listed.iter().all(|(_, is_on)| !is_on))
}

fn policy(details: &Details) -> Vec<String> {
    [details.policy.clone(), details.own_profile.iter().flat_map(Profile::options).collect()].concat()
}

fn turned_off(name: &str) -> (String, Value) {
    (name.to_owned(), json!({"enabled": false}))
}

/// As [`options`], without a guess.
pub(super) async fn options_from_list(context: &AgentContext, details: &Details) -> Result<Vec<String>> {
    let policy = policy(details);
    if !details.is_sealed && details.mcp.is_empty() {
        return Ok(policy);
    }
    let inherited = servers(context, &policy).await?;
    let off = inherited.iter().filter(|_| details.is_sealed).map(|(name, _)| turned_off(name));
    let mut table: serde_json::Map<_, _> = off.collect();
    for relay in &details.mcp {
        let mut names = [relay.name.clone()].into_iter().chain((1..).map(|n| format!("muster_{}_{n}", relay.name)));
        let name = names.find(|name| inherited.iter().all(|(taken, _)| taken != name)).unwrap_or_default();
        let server = json!({
            "command": relay.program,
            "args": relay.args,
            "required": true,
            "startup_timeout_sec": 70,
            // A helper's whole task can be one call.
            "tool_timeout_sec": 86_400,
            "default_tools_approval_mode": "approve",
        });
        table.insert(name, server);
    }
    if table.is_empty() {
        return Ok(policy);
    }
    let options = [policy, set("mcp_servers", table.into()).into()].concat();
    if details.is_sealed && !inherited.is_empty() {
        let is_inherited = |name: &String| inherited.iter().any(|(known, _)| known == name);
        if let Some((name, _)) =
            servers(context, &options).await?.iter().find(|(name, is_on)| *is_on && is_inherited(name))
        {
            return Err(context.protocol_error("being sealed", format_args!("its MCP server `{name}` stays on")));
        }
    }
    Ok(options)
}

/// Each server that Codex would know under `options`, and whether it is on.
async fn servers(context: &AgentContext, options: &[String]) -> Result<Vec<(String, bool)>> {
    context.step("listing its MCP servers");
    let mut command = context.command();
    command.args(options).args(["mcp", "list", "--json"]);
    let protocol_error = |what: &dyn std::fmt::Display| context.protocol_error("listing its MCP servers", what);
    let listed = context.capture(command, "").await?.map_err(|how| protocol_error(&format_args!("it {how}")))?;
    let listed: Vec<ListedServer> = serde_json::from_str(&listed).map_err(|cause| protocol_error(&cause))?;
    Ok(listed.into_iter().map(|server| (server.name, server.enabled != Some(false))).collect())
}
