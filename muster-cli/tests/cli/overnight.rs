//! The guide in docs/overnight.md, with real agents.

use std::collections::BTreeMap;

use muster_testbed::{TestEnv, Tokens, code_blocks, eventually, is_alive, signal};
use nix::sys::signal::Signal::{SIGKILL, SIGSTOP};
use serde_json::{Value, json};

use crate::{column, test_env, text};

const GUIDE: &str = include_str!("../../../docs/overnight.md");
/// These hold the four slots when everything is killed.
const CUT_OFF: [&str; 4] = ["logout", "avatar", "theme", "paging"];

/// As at a power cut, no process sees another die.
pub fn kill_everything(env: &TestEnv) {
    env.processes().iter().for_each(|(pid, _)| signal(*pid, SIGSTOP));
    env.processes().iter().filter(|(pid, _)| is_alive(*pid)).for_each(|(pid, _)| signal(*pid, SIGKILL));
}

#[test]
fn twenty_jobs_outlast_a_kill_and_the_good_work_is_merged() {
    let mut env = test_env();
    let Some(model) = env.with_agents() else { return };
    model.count_distinctly();
    env.set("CLAUDE_CODE_AUTO_MODE_SERVER", "0");
    env.config("[queue]\nretry_pause = '1s'\nrate_limit_hold = '1s'\n[prices.scripted]\ninput = 2\noutput = 10\n[prices.one]\ninput = 1\noutput = 5");
    env.init_git();
    env.write("work/night.toml", code_blocks(GUIDE, "toml")[0]);
    env.sh(r"printf 'test:\n\t! grep -sH broken *.txt | grep .\n' >Makefile; git add .; git commit -qm project")
        .exits(0);
    model.when("dates.txt:broken", "%%run echo mended >dates.txt%% %%say The parser now takes two-digit years.%%");
    model.when("unicode.txt:broken", "%%say I cannot find why the test fails.%%");
    model.when("cut off by a rate limit", "%%run echo export >>export.txt%%");
    model.when("cut off by a restart", "%%say Done, after the restart.%%");
    let mut names = Vec::new();
    for line in code_blocks(GUIDE, "toml")[0].lines().filter(|line| line.starts_with("  { name")) {
        let [_, name, _, prompt, ..] = line.split('"').collect::<Vec<_>>()[..] else { panic!("{line}") };
        let script = match name {
            "dates" | "unicode" => format!("%%run echo broken >{name}.txt%%"),
            "speed" => "%%loop echo tuned >>speed.txt; f() { [ $1 -lt 2 ] || sleep 1000; }; f%%".to_owned(),
            "export" => "%%fail 429%%".to_owned(),
            "orders" => "%%run grep -q schema schema.txt && echo orders >>orders.txt%%".to_owned(),
            "audit" => "%%say Every dependency is in use.%%".to_owned(),
            _ if CUT_OFF.contains(&name) => format!("%%run echo {name} >>{name}.txt%% %%stall never%%"),
            _ => format!("%%run echo {name} >>{name}.txt%% %%say Done.%%"),
        };
        model.when(prompt, &script);
        names.push(name);
    }
    assert_eq!(names.len(), 20);
    let commands: Vec<&str> = code_blocks(GUIDE, "sh").into_iter().flat_map(str::lines).collect();
    let [start, again, report, page, merge, prune] = commands[..] else { panic!("{commands:?}") };

    assert_eq!(column(&env.sh(start).exits(0).json()["jobs"], "action"), ["start"; 20]);
    for name in CUT_OFF {
        env.until(name, |record| record["usage"].is_object());
        eventually("the tool's result", || {
            let is_stalled = |seen: &muster_testbed::Exchange| {
                !seen.results.is_empty() && seen.body.to_string().contains(&format!(">>{name}.txt"))
            };
            model.exchanges().iter().any(is_stalled).then_some(())
        });
    }
    kill_everything(&env);
    let plan = env.ok("batch night.toml --dry-run");
    let is_resumed = |name: &&str| {
        plan["jobs"].as_array().unwrap().iter().any(|job| job["name"] == *name && job["action"] == "resume")
    };
    assert!(CUT_OFF.iter().all(is_resumed) && plan["jobs"][0]["action"] == "done", "{plan}");
    env.sh(again).exits(1);
    assert_eq!(column(&env.ok("batch night.toml")["jobs"], "action"), ["done"; 20]);

    let report = env.sh(report).exits(0).json();
    let jobs: BTreeMap<&str, &Value> =
        report["jobs"].as_array().unwrap().iter().map(|job| (text(&job["name"]), job)).collect();
    assert_eq!(
        column(&report["jobs"], "name")[..3],
        ["unicode", "speed", "audit"],
        "{}",
        env.run("report --format human").out
    );
    assert_eq!(
        report["totals"]["verdicts"],
        json!({"check-failed": 1, "over-budget": 1, "no-changes": 1, "passed": 17})
    );
    assert_eq!(jobs["dates"]["record"]["check"], json!({"passed": true, "attempts": 2, "exit_code": 0}));
    assert_eq!(jobs["unicode"]["record"]["check"], json!({"passed": false, "attempts": 3, "exit_code": 2}));
    assert_eq!(jobs["export"]["record"]["retries"], 1);
    for name in CUT_OFF {
        let earlier = env.ok_with("show", &[text(&jobs[name]["record"]["follows"])]);
        let conversation = |record: &Value| (record["session_id"].clone(), record["thread_id"].clone());
        assert_eq!(conversation(&earlier), conversation(&jobs[name]["record"]), "{name}");
    }
    let total = |field: &str| report["totals"]["usage"][field].as_u64().unwrap();
    let totals =
        Tokens { input: total("input_tokens"), cached: total("cached_input_tokens"), output: total("output_tokens") };
    assert_eq!(totals, model.take_tokens());
    env.sh(page).exits(0);
    assert!(env.read("work/night.html").contains("<ins>+mended"));

    env.sh(merge).exits(0);
    names.retain(|name| !["unicode", "speed", "audit"].contains(name));
    names.sort_unstable();
    let expected: String =
        names.iter().map(|name| format!("{name}.txt:{}\n", if *name == "dates" { "mended" } else { name })).collect();
    assert_eq!(env.sh("git grep . main -- '*.txt' | cut -d: -f2-").out, expected);
    env.sh(prune).exits(0);
    assert_eq!(env.sh("ls ~/.muster/worktrees/*/ | grep -v '[.]'").out, "night-speed\nnight-unicode\n");
    assert_eq!(column(&env.ok("batch night.toml")["jobs"], "action"), ["done"; 20]);
    env.ok("prune");
}
