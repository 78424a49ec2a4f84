//! `muster report`.

use muster_testbed::{Finished, TestEnv, program, skip};
use serde_json::json;

use crate::{column, test_env};

const HOSTILE: &str =
    "</pre></blockquote><script>document.title='ran'</script><img src=x onerror=\"document.title='ran'\">";

/// A night of four jobs, one of which says [`HOSTILE`] wherever it can.
fn after_a_night() -> TestEnv {
    let env = test_env();
    env.config("level = 'work'");
    env.init_git();
    env.write("home/hostile", format!("{HOSTILE}\x1b]0;title\x07{}\n", "x".repeat(400)));
    let run = |flags: &str, prompt: &str| {
        env.run_with(&format!("run shell --kind task --worktree --group night {flags} --prompt"), &[prompt])
    };
    run("--wait --name good --check true", "echo good >good; echo All done.").exits(0);
    run("--wait --name bad --check 'cat ~/hostile; false'", "tee '<b>' <~/hostile").exits(4);
    run("--wait --name same", "true").exits(0);
    run("--name slow", "sleep 1000").exits(0);
    env
}

#[test]
fn those_that_need_a_person_come_first_and_each_next_command_works() {
    let env = after_a_night();
    let report = env.ok("report");
    assert_eq!(column(&report["jobs"], "name"), ["bad", "same", "good", "slow"]);
    assert_eq!([&report["totals"]["jobs"], &report["totals"]["unfinished"]], [&json!(4), &json!(1)]);
    let shown = env.run("report --format human").out;
    for words in [
        "Needs you\n  bad  check-failed  1 file +1 -0 · check failed with exit code 1",
        "\"All done.\"",
        "$ muster merge good",
    ] {
        assert!(shown.contains(words) && !shown.contains('\x1b'), "{shown}");
    }
    env.ok("stop slow");
    for next in column(&env.ok("report")["jobs"], "next") {
        env.sh(&next).exits(0);
    }
    let merged = env.ok("report --group night")["jobs"][3].clone();
    assert_eq!([&merged["merged"], &merged["next"]], [&json!(true), &json!("muster prune good")]);
    // A follow-up is a part of its job.
    env.ok("resume same --prompt 'touch new' --wait");
    let report = env.ok("report --group night");
    assert_eq!([&report["totals"]["jobs"], &report["totals"]["verdicts"]["unchecked"]], [&json!(4), &json!(1)]);
    muster_testbed::eventually("all to be older", || (env.ok("report --since 1s")["jobs"] == json!([])).then_some(()));
}

#[test]
fn the_page_keeps_an_agents_text_as_text_and_fits_a_phone_by_day_and_night() {
    let Some(chromium) = program("chromium").filter(|_| program("node").is_some()) else { return };
    let modules = std::env::var_os("MUSTER_TEST_NODE_MODULES");
    let Some(modules) = modules.or_else(|| skip("Playwright is lent only by `cargo xtask test`")) else { return };
    let env = after_a_night();
    env.ok("report --html night.html");
    env.run("report --html missing/night.html").fails_with(&["could not write"]);
    let script = env.write("report.mjs", include_str!("report.mjs"));
    let mut node = env.command("node");
    let seen = Finished::of(node.env("NODE_PATH", modules).arg(script).arg(chromium).arg(env.work.join("night.html")))
        .exits(0)
        .json();
    for scheme in ["light", "dark"] {
        let page = &seen[scheme];
        assert_eq!(
            [&page["title"], &page["requests"], &page["foreign"], &page["overflow"]],
            [&json!("Muster report"), &json!(1), &json!(0), &json!(0)]
        );
        assert_eq!(page["bars"], 4);
        // The answer, the diff, the check's output, and the answer and the check in the transcript.
        assert_eq!(crate::text(&page["text"]).matches(HOSTILE).count(), 5);
    }
    assert_ne!(seen["light"]["background"], seen["dark"]["background"]);
}
