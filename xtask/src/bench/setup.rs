//! What a user's own set-up adds to a start.

use std::path::Path;

use muster_testbed::TestEnv;
use serde_json::json;

use super::measure::{median, report, time};

const SKILLS: usize = 50;
const SETTINGS_BYTES: usize = 1 << 20;
const PAIRS: usize = 61;

/// An environment whose agents are programs that exit at once, so that only Muster's own work is timed.
fn with_stand_ins(muster: &Path) -> TestEnv {
    let mut env = super::roomy_env(muster);
    for agent in ["claude", "codex", "opencode"] {
        env.install(agent, "#!/bin/sh\ncase \"$*\" in *'mcp list'*) echo '[]' ;; esac\n");
    }
    for key in ["ANTHROPIC_API_KEY", "CODEX_API_KEY"] {
        env.set(key, "made-up");
    }
    env
}

/// Settings grow by what the user has approved: commands in Claude Code and OpenCode, and projects in Codex.
fn live_in(env: &TestEnv) {
    let entries =
        |entry: &dyn Fn(usize) -> String| (0..SETTINGS_BYTES.div_ceil(entry(0).len())).map(entry).collect::<Vec<_>>();
    let command = |n| format!("npm run build --workspace packages/component-{n:06} -- --mode production");
    let denied: Vec<String> = (0..100).map(|n| format!("Read(secrets-{n}/**)")).collect();
    let allowed = entries(&|n| format!("Bash({})", command(n)));
    env.write("home/.claude/settings.json", json!({"permissions": {"allow": allowed, "deny": denied}}).to_string());
    let projects =
        entries(&|n| format!("[projects.\"/home/alice/src/customers/project-{n:06}\"]\ntrust_level = \"trusted\"\n\n"));
    env.write("home/.codex/config.toml", projects.concat());
    let rules: serde_json::Map<_, _> = entries(&command).into_iter().map(|rule| (rule, json!("allow"))).collect();
    env.write("home/.config/opencode/opencode.json", json!({"permission": {"bash": rules}}).to_string());
    for dir in [".claude", ".codex", ".config/opencode"] {
        for n in 0..SKILLS {
            let steps = "Do the next step.\n".repeat(250);
            let text = format!("---\nname: skill-{n}\ndescription: Use it for job {n}.\n---\n{steps}");
            env.write(format!("home/{dir}/skills/skill-{n}/SKILL.md"), text);
        }
    }
}

pub fn lived_in(muster: &Path) {
    let (blank, lived_in) = (with_stand_ins(muster), with_stand_ins(muster));
    live_in(&lived_in);
    for agent in ["claude", "codex", "opencode"] {
        let run = format!("run {agent} --kind task --level work --fence muster --prompt hello");
        let added = |index: usize| {
            let [first, second] = if index.is_multiple_of(2) { [&blank, &lived_in] } else { [&lived_in, &blank] };
            let [first, second] = [first, second].map(|env| time(env.muster(&run, &[])));
            if index.is_multiple_of(2) { second - first } else { first - second }
        };
        let work = format!("Added to a start of `{agent}` by {SKILLS} skills and 1 MB of settings");
        report(&work, median((0..PAIRS).map(added)), 10.0, "ms");
    }
}
