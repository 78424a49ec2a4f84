//! GitHub Copilot CLI.

mod dialect;
mod package;
#[cfg(test)]
mod tests;

use serde_json::json;

use crate::acp::{BuiltIn, Layout, Setup};
use crate::error::Result;
use crate::model::record::Dropped;
use crate::model::var;
use crate::runtime::setup::{BY_LEVEL, UNSEAL};
use crate::runtime::{Login, ModelAccess};
use crate::sys::files::{list_dir, read_untrusted};
use crate::sys::paths::user_dir;

const KEY_VARIABLES: [&str; 4] = ["COPILOT_GITHUB_TOKEN", "GH_TOKEN", "GITHUB_TOKEN", "COPILOT_PROVIDER_BASE_URL"];
const ALLOW_ALL: &str = "COPILOT_ALLOW_ALL";

super::register!(BuiltIn {
    name: "copilot",
    title: "GitHub Copilot CLI",
    how_to_install: "Install Copilot CLI (`npm install -g @github/copilot`), or name it with `--executable`.",
    markers: &["COPILOT_CLI", "COPILOT_AGENT_SESSION_ID"],
    layout: Layout {
        dir: ".copilot",
        variable: "COPILOT_HOME",
        beside: None,
        state: &["session-state"],
        login_file: "config.json",
        transient: &["logs", "session-store.db", "session-store.db-shm", "session-store.db-wal"],
        trusted: &[
            "settings.json",
            "config.json",
            "copilot-instructions.md",
            "mcp-config.json",
            "agents",
            "extensions",
            "hooks",
            "installed-plugins",
            "pkg",
            "skills",
        ],
        project_settings: &[".github/copilot/settings.json", ".github/copilot/settings.local.json"],
    },
    login: Login {
        args: &["login"],
        advice: "Run `copilot login`, or set COPILOT_GITHUB_TOKEN.",
        token_prefix: None,
        rival_variables: &KEY_VARIABLES,
        seed: &[],
    },
    is_logged_in,
    prepare,
    access,
    dialect: || Box::<dialect::Copilot>::default(),
});

/// It also takes the login of GitHub's `gh`.
fn is_logged_in(setup: &Setup) -> bool {
    let env = setup.context.env;
    let saved = read_untrusted(&setup.dir.join("config.json")).unwrap_or_default().to_lowercase().replace('_', "");
    KEY_VARIABLES.iter().any(|name| var(env, name).is_some())
        || saved.contains("loggedinuser")
        || user_dir(env, "XDG_CONFIG_HOME", ".config").join("gh/hosts.yml").exists()
}

fn access(setup: &Setup) -> ModelAccess {
    let (mut access, env) = (setup.access(&["COPILOT_*"], &["COPILOT_PROVIDER_BASE_URL"]), setup.context.env);

    if access.endpoints.is_empty() {
        let plans = ["", "individual.", "business.", "enterprise."];
        access.endpoints.extend(plans.map(|plan| format!("https://api.{plan}githubcopilot.com")));
        access.add_hosts(&["api.github.com"]);
        if var(env, "COPILOT_GITHUB_TOKEN").is_none() {
            access.add_variables(&["GH_TOKEN", "GITHUB_TOKEN"]);
            access.files.push(user_dir(env, "XDG_CONFIG_HOME", ".config").join("gh"));
        }
    }
    access
}

fn prepare(setup: &mut Setup) -> Result<()> {
    let context = setup.context;
    setup.add_args(&["--acp"]);
    if context.request.sandbox.confines() {
        setup.add_args(&["--no-auto-update"]);
        package::unpack(context, &setup.program()?)?;
    }
    // Through the protocol it takes only servers that speak HTTP.
    for relay in context.mcp {
        let server = json!({"type": "local", "command": relay.program, "args": relay.args, "tools": ["*"]});
        setup.invocation.args.push(format!("--additional-mcp-config={}", json!({"mcpServers": {&relay.name: server}})));
    }
    if var(context.env, ALLOW_ALL).is_some() && !setup.approves_all() {
        setup.set_variable(ALLOW_ALL, "false");
        setup.invocation.dropped.push(Dropped::new(format!("the variable {ALLOW_ALL}"), "the environment", BY_LEVEL));
    }
    if !context.is_sealed() {
        return Ok(());
    }
    setup.refuse_project_keys(&["/hooks", "/enabledPlugins"], UNSEAL)?;
    for top in context.project_dirs() {
        // It runs a project's hooks even in a folder that was never trusted.
        for (dir, what) in [(".github/hooks", "hooks"), (".github/extensions", "extensions")] {
            if !list_dir(&top.join(dir)).is_empty() {
                return Err(setup.refusal(what, &top.join(dir), UNSEAL));
            }
        }
        for path in [".mcp.json", ".github/mcp.json"].map(|name| top.join(name)) {
            let file = Setup::read_json(&path)?;
            let servers = file["mcpServers"].as_object().or(file.as_object()).into_iter().flatten();
            let others =
                servers.map(|(name, _)| name).filter(|name| context.mcp.iter().all(|relay| relay.name != **name));
            let off: Vec<String> = others.map(|name| format!("--disable-mcp-server={name}")).collect();
            setup.invocation.dropped.extend((!off.is_empty()).then(|| Dropped::new("MCP servers", path, UNSEAL)));
            setup.invocation.args.extend(off);
        }
    }
    setup.seal_off("/hooks", "hooks");
    setup.seal_off("/enabledPlugins", "plugins");
    setup.leave_out("hooks", "hooks");
    setup.leave_out("mcp-config.json", "MCP servers");
    setup.leave_out("extensions", "extensions");
    setup.leave_out("installed-plugins", "plugins");
    // That server acts on GitHub in the user's name, which no fence holds back.
    setup.add_args(&["--disable-builtin-mcps"]);
    if var(context.env, "COPILOT_OFFLINE").is_none() {
        setup.invocation.dropped.push(Dropped::new("its built-in MCP server for GitHub", &setup.dir, UNSEAL));
    }
    Ok(())
}

#[cfg(any(test, fuzzing))]
crate::runtime::replay::fuzz_target!("copilot", crate::acp::replay::Speaking<dialect::Copilot>);
