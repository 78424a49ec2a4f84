//! Claude Code's slash commands. It would send one that it does not have to the model, as text.

use serde::Deserialize;
use serde_json::json;

use super::Details;
use crate::error::{Error, Result};
use crate::model::command::SlashCommand;
use crate::runtime::AgentContext;

#[derive(Deserialize)]
struct Line {
    response: Response,
}

#[derive(Deserialize)]
struct Response {
    response: Initialized,
}

#[derive(Deserialize)]
struct Initialized {
    commands: Vec<Known>,
}

#[derive(Deserialize)]
struct Known {
    name: String,
    #[serde(default)]
    aliases: Vec<String>,
}

/// Refuses a command unless Claude Code lists it for a run without a terminal, which leaves out those that only
/// open a dialog. Asking calls no model and runs no hook.
pub(super) async fn require_known(context: &AgentContext, command: &SlashCommand) -> Result<()> {
    let mut asking = context.command();
    asking.args(["-p", "--input-format=stream-json", "--output-format=stream-json", "--verbose"]);
    asking.args(["--no-session-persistence", "--strict-mcp-config", r#"--settings={"disableAllHooks":true}"#]);
    asking.args(context.details::<Details>()?.setup_args);
    let request = json!({"type": "control_request", "request_id": "1", "request": {"subtype": "initialize"}});
    let failure = |what: String| -> Error {
        context.protocol_error("listing its commands", what).of_kind(crate::ErrorKind::NotDelivered)
    };
    let printed =
        context.capture(asking, &format!("{request}\n")).await?.map_err(|how| failure(format!("it {how}")))?;
    let listed = printed.lines().find_map(|line| serde_json::from_str::<Line>(line).ok());
    let commands = listed.ok_or_else(|| failure("it named none".into()))?.response.response.commands;
    let names: Vec<String> =
        commands.into_iter().flat_map(|known| [known.name].into_iter().chain(known.aliases)).collect();
    command.require_among(&context.title, &names)
}
