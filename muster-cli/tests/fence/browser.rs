//! Chromium inside the fence, by hand and through Playwright. The cases are in `browser.mjs`.

use std::path::Path;

use muster_testbed::{Bed, program, skip};

use crate::agents::{attempt, world};
use crate::linux::drop_root;
use crate::{bed, fenced, text};

const DUMP: &str = "--headless --dump-dom 'data:text/html,<script>document.write(6 * 7)</script>'";
const DUMPED: &str = "<body>42";

fn with_playwright() -> Option<Bed> {
    program("chromium").and(program("node"))?;
    let modules = std::env::var_os("MUSTER_TEST_NODE_MODULES");
    let modules = modules.or_else(|| skip("Playwright is lent only by `cargo xtask test`"))?;
    let mut bed = bed();
    bed.set("NODE_PATH", modules);
    bed.write("browser.mjs", include_str!("browser.mjs"));
    Some(bed)
}

/// What the case printed.
#[track_caller]
fn case(bed: &Bed, name: &str) -> String {
    fenced(bed, "--level work", &format!("node ../browser.mjs {name}")).exits(0).out
}

#[test]
fn input_tabs_pictures_events_recordings_and_files() {
    let Some(bed) = with_playwright() else { return };
    case(&bed, "features");
}

#[test]
fn a_heavy_page() {
    let Some(bed) = with_playwright() else { return };
    case(&bed, "heavy");
}

#[test]
fn a_profile_outlasts_a_close_a_launch_and_a_kill() {
    let Some(bed) = with_playwright() else { return };
    assert_eq!(case(&bed, "profile"), "1 2\n");
    assert_eq!(case(&bed, "killed"), "3 4\n");
}

#[test]
fn twenty_cycles_leave_nothing() {
    let Some(bed) = with_playwright() else { return };
    case(&bed, "cycles");
    bed.assert_nothing_left();
    assert_eq!(
        bed.sh("ls -A ~ .").out.split_whitespace().collect::<Vec<_>>(),
        [".:", &format!("{}:", bed.home().display()), ".muster"]
    );
}

#[test]
fn playwright_starts_the_browser_that_it_installed_itself() {
    let Some(bed) = with_playwright() else { return };
    bed.sh("at=$(node ../browser.mjs where); mkdir -p ${at%/*}; ln -s $(command -v chromium) $at").exits(0);
    case(&bed, "own");
}

#[test]
fn agent_browser_finds_it_by_itself() {
    let Some(bed) = with_playwright() else { return };
    let script = "PATH=$NODE_PATH/.bin:$PATH
        agent-browser open 'data:text/html,<button onclick=this.textContent=6*7>go</button>'
        agent-browser click button; agent-browser snapshot; agent-browser screenshot; agent-browser close
        grep -l PNG $TMPDIR/*.png";
    assert!(fenced(&bed, "--level work", script).exits(0).out.contains("button \"42\""));
}

#[test]
fn two_launches_at_once_each_reach_their_own_devtools() {
    let Some(_) = program("chromium").and(program("curl")) else { return };
    let bed = bed();
    let launches = ["chromium", "google-chrome"].map(|name| {
        let command = format!("{name} --headless --remote-debugging-port=0 data:,{name}");
        (name, bed.ok_with("run shell --level work --kind task --prompt", &[&command]))
    });
    let pages = |record: &serde_json::Value| {
        let said = bed.until_output(text(&record["launch_id"]), "/devtools/browser/");
        let address = said.split("ws://").nth(1).unwrap().split('/').next().unwrap();
        let listed = || Some(bed.sh(&format!("curl -fsS http://{address}/json")).exits(0).out);
        muster_testbed::eventually("its page", || listed().filter(|pages| pages.contains("data:,")))
    };
    for (name, record) in &launches {
        assert!(pages(record).contains(&format!("data:,{name}")));
    }
    bed.ok_with("stop", &[text(&launches[0].1["launch_id"])]);
    assert!(pages(&launches[1].1).contains("data:,google-chrome"));
}

#[test]
fn it_fails_without_the_launcher_and_works_with_it_even_at_read() {
    let Some(real) = program("chromium") else { return };
    for config in ["", "[fence]\nnamespace = false\nlandlock_abi = 3\n"] {
        let mut bed = bed();
        bed.config(config);
        bed.set("XDG_CONFIG_HOME", bed.home().join("config"));
        drop_root(&mut bed);
        let bare = format!("{} --no-sandbox {DUMP}", real.display());
        let ran = fenced(&bed, "--level read", &bare);
        assert!(ran.code != 0 && !ran.out.contains(DUMPED), "{ran:?}");
        // Tools often clear the environment.
        let launched = fenced(&bed, "--level read", &format!("env -i $(command -v chromium) {DUMP}"));
        assert!(launched.exits(0).out.contains(DUMPED));
        // So it was the fence that stopped the bare one.
        assert!(bed.sh(&format!("TMPDIR=$PWD {bare}")).exits(0).out.contains(DUMPED));
    }
}

#[test]
fn each_variable_leads_to_the_chosen_binary_with_its_links_resolved() {
    let mut bed = bed();
    let real = bed.install("real chrome", "#!/bin/sh\necho \"$0\"\n");
    std::os::unix::fs::symlink(&real, bed.path("link")).unwrap();
    bed.set("CHROME_PATH", bed.path("link"));
    let names = [
        "chromium",
        "google-chrome",
        "$AGENT_BROWSER_EXECUTABLE_PATH",
        "$CHROME_BIN",
        "$CHROME_PATH",
        "$PLAYWRIGHT_MCP_EXECUTABLE_PATH",
        "$PUPPETEER_EXECUTABLE_PATH",
    ];
    let said = fenced(&bed, "", &names.join("\n")).exits(0).out;
    assert_eq!(said.lines().map(Path::new).collect::<Vec<_>>(), names.map(|_| real.as_path()));
}

#[test]
fn each_agent_can_use_it() {
    let Some(((bed, _model), _)) = world().zip(program("chromium")) else { return };
    for options in
        ["claude --level unattended", "codex --level work", "codex --level unattended", "opencode --level work"]
    {
        let record = attempt(&bed, options, &format!("%%run chromium {DUMP} 2>&1 | tail%%"));
        assert!(text(&record["answer"]).contains(DUMPED), "{record}");
    }
}
