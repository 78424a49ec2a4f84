//! Gemini CLI.

mod dialect;
#[cfg(test)]
mod tests;

use std::path::Path;

use crate::acp::{BuiltIn, Layout, Setup};
use crate::error::{Error, Result};
use crate::model::choice::Network;
use crate::model::record::Dropped;
use crate::model::var;
use crate::runtime::setup::{MOVE_TO_USER, UNSEAL};
use crate::runtime::{Login, ModelAccess};
use crate::sys::files::resolve;

const KEY_VARIABLES: [&str; 4] =
    ["GEMINI_API_KEY", "GOOGLE_API_KEY", "GOOGLE_GENAI_USE_VERTEXAI", "GOOGLE_GENAI_USE_GCA"];
const ROUTE_VARIABLES: [&str; 3] = ["GOOGLE_GEMINI_BASE_URL", "GOOGLE_VERTEX_BASE_URL", "CODE_ASSIST_ENDPOINT"];
const TRUST_VARIABLE: &str = "GEMINI_CLI_TRUST_WORKSPACE";
/// The settings that name a command, beside hooks and MCP servers.
const COMMANDS: [&str; 2] = ["/tools/discoveryCommand", "/mcp/serverCommand"];

super::register!(BuiltIn {
    name: "gemini",
    title: "Gemini CLI",
    how_to_install: "Install Gemini CLI (`npm install -g @google/gemini-cli`), or name it with `--executable`.",
    markers: &["GEMINI_CLI", "GEMINI_CLI_IDE_*"],
    layout: Layout {
        dir: ".gemini",
        variable: "GEMINI_CLI_HOME",
        beside: Some(&[".agents", ".env"]),
        state: &["history", "tmp"],
        login_file: "oauth_creds.json",
        transient: &["projects.json", "state.json"],
        trusted: &[
            "settings.json",
            ".env",
            "GEMINI.md",
            "agents",
            "commands",
            "extensions",
            "policies",
            "skills",
            "tmp/bin",
            "trustedFolders.json",
        ],
        project_settings: &[".gemini/settings.json"],
    },
    login: Login {
        args: &[],
        advice: "Start `gemini` by hand and sign in, or set GEMINI_API_KEY.",
        token_prefix: None,
        rival_variables: &KEY_VARIABLES,
        seed: &[],
    },
    is_logged_in: |setup| setup.has_variable(&KEY_VARIABLES)
        || setup.settings["security"]["auth"]["selectedType"].is_string(),
    prepare,
    access,
    dialect: || Box::new(dialect::Gemini),
});

fn access(setup: &Setup) -> ModelAccess {
    let mut access = setup.access(&["GEMINI_*", "GOOGLE_*"], &ROUTE_VARIABLES);
    let login = setup.settings["security"]["auth"]["selectedType"].as_str();
    if login == Some("vertex-ai") || setup.own_variable("GOOGLE_GENAI_USE_VERTEXAI").is_some() {
        access.add_vertex(setup.own_variable("GOOGLE_CLOUD_LOCATION").as_deref(), setup.context.user_home);
    } else if login == Some("oauth-personal") || setup.own_variable("GOOGLE_GENAI_USE_GCA").is_some() {
        access.add_hosts(&["cloudcode-pa.googleapis.com", "oauth2.googleapis.com"]);
    } else if access.endpoints.is_empty() {
        access.add_hosts(&["generativelanguage.googleapis.com"]);
    }
    access
}

fn prepare(setup: &mut Setup) -> Result<()> {
    let context = setup.context;
    setup.add_args(&["--acp"]);
    // It would start a second Node process, only to give that more memory.
    setup.set_variable("GEMINI_CLI_NO_RELAUNCH", "true");
    let is_trusted = decide_trust(setup)?;
    if context.request.sandbox.confines() {
        setup.set_variable("GEMINI_SANDBOX", "false");
        setup.drop_setting("/tools/sandbox", "its own sandbox", "Muster's fence takes its place.");
    }
    if !context.has_policy() {
        return Ok(());
    }
    // Over ACP it refuses to start a subagent in any other mode. Deny rules still hold. It takes the mode only in a
    // trusted folder, and would no longer ask before it fetches a page.
    let is_offline = context.request.sandbox.confines() && context.request.network == Network::Off;
    let is_yolo =
        setup.approves_all() && is_trusted && !is_offline && setup.settings["security"]["disableYoloMode"] != true;
    setup.add_args(&[if is_yolo { "--approval-mode=yolo" } else { "--approval-mode=default" }]);
    setup.refuse_project_keys(&["/security/auth", "/telemetry/otlpEndpoint"], MOVE_TO_USER)?;
    if is_trusted {
        setup.refuse_project_route(&ROUTE_VARIABLES)?;
    }
    if context.is_sealed() {
        setup.refuse_project_keys(&[&COMMANDS[..], &["/hooksConfig/enabled"]].concat(), UNSEAL)?;
        setup.seal_off("/hooks", "hooks");
        setup.set(&["hooksConfig", "enabled"], false.into());
        setup.seal_off("/mcpServers", "MCP servers");
        setup.invocation.args.extend(setup.only_own_servers("--allowed-mcp-server-names"));
        COMMANDS.iter().for_each(|pointer| setup.seal_off(pointer, "a command that provides tools"));
        setup.note_extensions();
    }
    Ok(())
}

/// Says whether it will load the project's files. Over ACP it never asks, and silently skips an untrusted project's.
fn decide_trust(setup: &mut Setup) -> Result<bool> {
    let context = setup.context;
    let by_hand = var(context.env, TRUST_VARIABLE) == Some("true")
        || setup.settings["security"]["folderTrust"]["enabled"] == false
        || is_listed_as_trusted(&setup.dir, &context.request.cwd);
    if let Some((path, _)) =
        setup.project.first().filter(|_| context.request.trust && !by_hand && !context.request.sandbox.confines())
    {
        return Err(Error::refused(
            format!("trusting {} would load {}, unconfined", context.cwd.display(), path.display()),
            "Start `gemini` there once and answer its question yourself, or use `--level work`.",
        ));
    }
    if by_hand || context.request.trust {
        // A worktree has its checkout's trust.
        setup.set_variable(TRUST_VARIABLE, "true");
        return Ok(true);
    }
    setup.project.clear();
    let unloaded = [".gemini", "GEMINI.md"].map(|name| context.cwd.join(name));
    let unloaded = unloaded.into_iter().filter(|path| path.exists() && *path != setup.dir);
    let cure = "Pass `--trust`, or start `gemini` there once by hand and trust the folder.";
    let dropped: Vec<Dropped> = unloaded.map(|path| Dropped::new("the project's own set-up", path, cure)).collect();
    setup.invocation.dropped.extend(dropped);
    Ok(false)
}

/// The rule for the longest path decides.
fn is_listed_as_trusted(dir: &Path, cwd: &Path) -> bool {
    let rules = Setup::read_json(&dir.join("trustedFolders.json")).unwrap_or_default();
    let applies = |(path, level): &(&String, &serde_json::Value)| {
        let path = resolve(path.as_ref());
        cwd.starts_with(path.parent().filter(|_| *level == "TRUST_PARENT").unwrap_or(&path))
    };
    let rule = rules.as_object().into_iter().flatten().filter(applies).max_by_key(|(path, _)| path.len());
    rule.is_some_and(|(_, level)| level == "TRUST_FOLDER" || level == "TRUST_PARENT")
}

#[cfg(any(test, fuzzing))]
crate::runtime::replay::fuzz_target!("gemini", crate::acp::replay::Speaking<dialect::Gemini>);
