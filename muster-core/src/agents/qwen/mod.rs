//! Qwen Code.

mod dialect;
#[cfg(test)]
mod tests;

use crate::acp::{BuiltIn, Layout, Setup};
use crate::error::{Error, Result};
use crate::runtime::setup::{MOVE_TO_USER, UNSEAL};
use crate::runtime::{Login, ModelAccess};

const KEY_VARIABLES: [&str; 5] =
    ["OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GEMINI_API_KEY", "GOOGLE_API_KEY", "DASHSCOPE_API_KEY"];
const ROUTE_VARIABLES: [&str; 3] = ["OPENAI_BASE_URL", "ANTHROPIC_BASE_URL", "GOOGLE_GEMINI_BASE_URL"];
/// The settings by which a project could choose where the prompt and the key go.
const ROUTES: [&str; 6] =
    ["/security/auth", "/modelProviders", "/model/baseUrl", "/env", "/proxy", "/telemetry/otlpEndpoint"];
/// The settings that name a command, beside hooks and MCP servers.
const COMMANDS: [&str; 2] = ["/tools/discoveryCommand", "/mcp/serverCommand"];

super::register!(BuiltIn {
    name: "qwen",
    title: "Qwen Code",
    how_to_install: "Install Qwen Code (`npm install -g @qwen-code/qwen-code`, with Node 22 or later), or name it with `--executable`.",
    markers: &["QWEN_CODE", "QWEN_CODE_IDE_*", "QWEN_CODE_SESSION_ID"],
    layout: Layout {
        dir: ".qwen",
        variable: "QWEN_HOME",
        beside: None,
        state: &["memories", "projects", "tmp"],
        login_file: "oauth_creds.json",
        transient: &["debug", "extension-store", "sessions", "usage", "usage_record.jsonl"],
        trusted: &[
            "settings.json",
            ".env",
            "QWEN.md",
            "agents",
            "commands",
            "extensions",
            "skills",
            "trustedFolders.json"
        ],
        project_settings: &[".qwen/settings.json"],
    },
    login: Login {
        args: &[],
        advice: "Start `qwen` by hand and choose a provider, or set OPENAI_API_KEY, OPENAI_BASE_URL and OPENAI_MODEL.",
        token_prefix: None,
        rival_variables: &KEY_VARIABLES,
        seed: &[],
    },
    is_logged_in: |setup| setup.has_variable(&KEY_VARIABLES) || has_chosen_provider(setup),
    prepare,
    access,
    dialect: || Box::<dialect::Qwen>::default(),
});

fn has_chosen_provider(setup: &Setup) -> bool {
    setup.settings["security"]["auth"]["selectedType"].is_string()
}

fn access(setup: &Setup) -> ModelAccess {
    let mut access = setup.access(&["QWEN_*"], &ROUTE_VARIABLES);
    let settings = &setup.settings;
    let auth = &settings["security"]["auth"];
    let lists = settings["modelProviders"].as_object().into_iter().flat_map(|providers| providers.values());
    let models = lists.filter_map(|list| list.as_array().or(list["models"].as_array())).flatten();
    for place in models.chain([auth, &settings["model"]]) {
        access.endpoints.extend(place["baseUrl"].as_str().map(str::to_owned));
        access.variables.extend(place["envKey"].as_str().map(str::to_owned));
    }
    access
        .endpoints
        .extend(ROUTE_VARIABLES.iter().filter_map(|name| settings["env"][name].as_str()).map(str::to_owned));
    let (keys, hosts): (&[&str], &[&str]) = match auth["selectedType"].as_str() {
        Some("qwen-oauth") => (&[], &["chat.qwen.ai", "portal.qwen.ai"]),
        Some("anthropic") => (&["ANTHROPIC_API_KEY"], &["api.anthropic.com"]),
        Some("gemini" | "vertex-ai") => (&["GEMINI_API_KEY", "GOOGLE_API_KEY"], &["generativelanguage.googleapis.com"]),
        _ => (&["OPENAI_API_KEY", "DASHSCOPE_API_KEY"], &["api.openai.com", "dashscope.aliyuncs.com"]),
    };
    access.add_variables(keys);
    if access.endpoints.is_empty() || keys.is_empty() {
        access.add_hosts(hosts);
    }
    access
}

fn prepare(setup: &mut Setup) -> Result<()> {
    let context = setup.context;
    setup.add_args(&["--acp"]);
    if !has_chosen_provider(setup) && setup.has_variable(&["OPENAI_API_KEY"]) {
        setup.add_args(&["--auth-type=openai"]);
    }
    if context.request.sandbox.confines() {
        setup.set_variable("QWEN_SANDBOX", "false");
        setup.drop_setting("/tools/sandbox", "its own sandbox", "Muster's fence takes its place.");
    }
    if !context.has_policy() {
        return refuse_bypass(setup);
    }
    // A subagent in the background cannot ask, so it would be refused what the level allows. Deny rules still hold.
    setup.add_args(&[if setup.approves_all() { "--approval-mode=yolo" } else { "--approval-mode=default" }]);
    setup.refuse_project_keys(&ROUTES, MOVE_TO_USER)?;
    setup.refuse_project_route(&ROUTE_VARIABLES)?;
    if context.is_sealed() {
        setup.refuse_project_keys(&[&COMMANDS[..], &["/disableAllHooks"]].concat(), UNSEAL)?;
        setup.seal_off("/hooks", "hooks");
        setup.set(&["disableAllHooks"], true.into());
        setup.seal_off("/mcpServers", "MCP servers");
        setup.invocation.args.extend(setup.only_own_servers("--allowed-mcp-server-names"));
        COMMANDS.iter().for_each(|pointer| setup.seal_off(pointer, "a command that provides tools"));
        setup.note_extensions();
    }
    Ok(())
}

fn refuse_bypass(setup: &Setup) -> Result<()> {
    let user = (setup.dir.join("settings.json"), setup.settings.clone());
    let sets_mode = |(_, values): &&(_, serde_json::Value)| values["tools"]["approvalMode"].is_string();
    let nearest = setup.project.iter().find(sets_mode);
    // Only the working directory's own file is sure to override the user's.
    let of_user = Some(&user).filter(|_| !nearest.is_some_and(|(path, _)| path.starts_with(setup.context.cwd)));
    match nearest.into_iter().chain(of_user).find(|(_, values)| values["tools"]["approvalMode"] == "yolo") {
        Some((path, _)) => Err(Error::refused(
            format!(
                "{} makes Qwen Code bypass its permissions, which the level `normal` does not allow",
                path.display()
            ),
            "Change `tools.approvalMode` there, or use `--level open`.",
        )),
        None => Ok(()),
    }
}

#[cfg(any(test, fuzzing))]
crate::runtime::replay::fuzz_target!("qwen", crate::acp::replay::Speaking<dialect::Qwen>);
