//! Chromium inside the fence, by hand and through Playwright. The cases are in `browser.mjs`.

use std::path::Path;

use muster_testbed::{TestEnv, program, skip};

use crate::agents::{attempt, world};
use crate::linux::drop_root;
use crate::{fenced, test_env, text};

const DUMP: &str = "--headless --dump-dom 'data:text/html,<script>document.write(6 * 7)</script>'";
const DUMPED: &str = "<body>42";

fn with_playwright() -> Option<TestEnv> {
    program("chromium").and(program("node"))?;
    let modules = std::env::var_os("MUSTER_TEST_NODE_MODULES");
    let modules = modules.or_else(|| skip("Playwright is lent only by `cargo xtask test`"))?;
    let mut env = test_env();
    env.set("NODE_PATH", modules);
    env.write("browser.mjs", include_str!("browser.mjs"));
    Some(env)
}

/// What the case printed.
#[track_caller]
fn case(env: &TestEnv, name: &str) -> String {
    fenced(env, "--level work", &format!("node ../browser.mjs {name}")).exits(0).out
}

#[test]
fn input_tabs_pictures_events_recordings_and_files() {
    let Some(env) = with_playwright() else { return };
    case(&env, "features");
}

#[test]
fn a_heavy_page() {
    let Some(env) = with_playwright() else { return };
    case(&env, "heavy");
}

#[test]
fn a_profile_outlasts_a_close_a_launch_and_a_kill() {
    let Some(env) = with_playwright() else { return };
    assert_eq!(case(&env, "profile"), "1 2\n");
    assert_eq!(case(&env, "killed"), "3 4\n");
}

#[test]
fn twenty_cycles_leave_nothing() {
    let Some(env) = with_playwright() else { return };
    case(&env, "cycles");
    env.assert_nothing_left();
    assert_eq!(
        env.sh("ls -A ~ .").out.split_whitespace().collect::<Vec<_>>(),
        [".:", &format!("{}:", env.home().display()), ".muster"]
    );
}

#[test]
fn playwright_starts_the_browser_that_it_installed_itself() {
    let Some(env) = with_playwright() else { return };
    env.sh("at=$(node ../browser.mjs where); mkdir -p ${at%/*}; ln -s $(command -v chromium) $at").exits(0);
    case(&env, "own");
}

#[test]
fn agent_browser_finds_it_by_itself() {
    let Some(env) = with_playwright() else { return };
    let script = "PATH=$NODE_PATH/.bin:$PATH
        agent-browser open 'data:text/html,<button onclick=this.textContent=6*7>go</button>'
        agent-browser click button; agent-browser snapshot; agent-browser screenshot; agent-browser close
        grep -l PNG $TMPDIR/*.png";
    assert!(fenced(&env, "--level work", script).exits(0).out.contains("button \"42\""));
}

#[test]
fn two_launches_at_once_each_reach_their_own_devtools() {
    let Some(_) = program("chromium").and(program("curl")) else { return };
    let env = test_env();
    let launches = ["chromium", "google-chrome"].map(|name| {
        let command = format!("{name} --headless --remote-debugging-port=0 data:,{name}");
        (name, env.ok_with("run shell --level work --kind task --prompt", &[&command]))
    });
    let pages = |record: &serde_json::Value| {
        let said = env.until_output(text(&record["launch_id"]), "/devtools/browser/");
        let address = said.split("ws://").nth(1).unwrap().split('/').next().unwrap();
        let listed = || Some(env.sh(&format!("curl -fsS http://{address}/json")).exits(0).out);
        muster_testbed::eventually("its page", || listed().filter(|pages| pages.contains("data:,")))
    };
    for (name, record) in &launches {
        assert!(pages(record).contains(&format!("data:,{name}")));
    }
    env.ok_with("stop", &[text(&launches[0].1["launch_id"])]);
    assert!(pages(&launches[1].1).contains("data:,google-chrome"));
}

#[test]
fn it_fails_without_the_launcher_and_works_with_it_even_at_read() {
    let Some(real) = program("chromium") else { return };
    for config in ["", "[fence]\nnamespace = false\nlandlock_abi = 3\n"] {
        let mut env = test_env();
        env.config(config);
        env.set("XDG_CONFIG_HOME", env.home().join("config"));
        drop_root(&mut env);
        let bare = format!("{} --no-sandbox {DUMP}", real.display());
        let ran = fenced(&env, "--level read", &bare);
        assert!(ran.code != 0 && !ran.out.contains(DUMPED), "{ran:?}");
        // Tools often clear the environment.
        let launched = fenced(&env, "--level read", &format!("env -i $(command -v chromium) {DUMP}"));
        assert!(launched.exits(0).out.contains(DUMPED));
        // So it was the fence that stopped the bare one.
        assert!(env.sh(&format!("TMPDIR=$PWD {bare}")).exits(0).out.contains(DUMPED));
    }
}

#[test]
fn each_variable_leads_to_the_chosen_binary_with_its_links_resolved() {
    let mut env = test_env();
    let real = env.install("real chrome", "#!/bin/sh\necho \"$0\"\n");
    std::os::unix::fs::symlink(&real, env.path("link")).unwrap();
    env.set("CHROME_PATH", env.path("link"));
    let names = [
        "chromium",
        "google-chrome",
        "$AGENT_BROWSER_EXECUTABLE_PATH",
        "$CHROME_BIN",
        "$CHROME_PATH",
        "$PLAYWRIGHT_MCP_EXECUTABLE_PATH",
        "$PUPPETEER_EXECUTABLE_PATH",
    ];
    let said = fenced(&env, "", &names.join("\n")).exits(0).out;
    assert_eq!(said.lines().map(Path::new).collect::<Vec<_>>(), names.map(|_| real.as_path()));
}

#[test]
fn each_agent_can_use_it() {
    let Some(((env, _model), _)) = world().zip(program("chromium")) else { return };
    for options in
        ["claude --level unattended", "codex --level work", "codex --level unattended", "opencode --level work"]
    {
        let record = attempt(&env, options, &format!("%%run chromium {DUMP} 2>&1 | tail%%"));
        assert!(text(&record["answer"]).contains(DUMPED), "{record}");
    }
}
