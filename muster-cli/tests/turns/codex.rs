//! What is particular to Codex's turns.

use muster_testbed::{Terminal, eventually};
use serde_json::json;

use crate::{Job, behaviour, text, texts};

behaviour!(nothing_is_typed_into_the_question_about_a_plan: [codex] as session);
fn nothing_is_typed_into_the_question_about_a_plan(job: Job) {
    job.env.ok(&job.line("--host pty"));
    let terminal = Terminal::open(&job.env, "muster attach a");
    terminal.until("Ask Codex");
    terminal.press("BTab");
    terminal.until("Plan mode");
    let planned = job.env.ok_with("send a --type --wait", &["%%say <proposed_plan>\nthe plan\n</proposed_plan>%%"]);
    assert_eq!(text(&planned["answer"]).trim(), "the plan");
    terminal.until("Implement this plan?");
    job.env.run("send a --type 'do NOT implement'").fails_with(&["not delivered"]);
    assert!(text(&job.until_state("waiting")["waiting_for"]["detail"]).starts_with("Implement this plan?"));
    job.env.ok("deny a");
    job.until_state("idle");
    assert_eq!(job.model.exchanges().len(), 1);
}

behaviour!(a_subagent_that_the_model_does_not_wait_for_is_not_lost_from_sight: [codex] as session, task);
fn a_subagent_that_the_model_does_not_wait_for_is_not_lost_from_sight(job: Job) {
    job.start("%%agent @@hold gate@@ @@over@@%% %%say started%%");
    if job.kind == "task" {
        return assert_eq!(job.until_answered()["last_turn"]["unfinished"], json!(["a subagent"]));
    }
    eventually("its last word", || texts(&job.transcript(), "text", 0).contains(&"started").then_some(()));
    assert_eq!(job.env.ok("show a")["state"], "busy");
    job.model.open("gate");
    assert_eq!(job.until_answered()["last_turn"], json!({"outcome": "completed"}));
    job.assert_usage_is_exact();
}

behaviour!(a_huge_diff_leaves_it_reachable: [codex] as session);
fn a_huge_diff_leaves_it_reachable(job: Job) {
    job.env.write("work/big", format!("{}\n", "x".repeat(999)).repeat(18_000));
    let patch = "apply_patch <<'END'\n*** Begin Patch\n*** Delete File: big\n*** End Patch\nEND";
    assert_eq!(job.answer(&format!("%%run {patch}%% %%say gone%%")), "gone");
    assert!(!job.env.work.join("big").exists());
}

behaviour!(the_provider_sees_the_client_that_it_sees_by_hand: [codex] as session);
fn the_provider_sees_the_client_that_it_sees_by_hand(job: Job) {
    let product = |prompt| job.model.heard(prompt).client.split(' ').next().unwrap().to_owned();
    let _terminal_guard = Terminal::open(&job.env, "codex --no-daemon 'by hand'");
    job.answer("launched");
    assert_eq!(product("launched"), product("by hand"));
}
