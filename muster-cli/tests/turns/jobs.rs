//! Checks, budgets and retries.

use muster_testbed::{Finished, eventually, signal};
use nix::sys::signal::Signal::SIGKILL;
use serde_json::{Value, json};

use crate::{Job, behaviour, text, texts, tokens};

/// A million tokens out cost $10, so each reply of a loop costs $0.50.
const PRICES: &str = "[prices.scripted]\ninput = 0\noutput = 10\n[prices.one]\ninput = 0\noutput = 10\n[prices.sonnet]\ninput = 0\noutput = 10\n";

/// Whether the request that holds `later` also has the conversation from `earlier` on.
fn goes_on(job: &Job, earlier: &str, later: &str) -> bool {
    job.model.heard(later).body.to_string().contains(earlier)
}

behaviour!(a_failed_check_goes_back_into_the_conversation: [claude, codex, opencode, gemini] as session, task);
fn a_failed_check_goes_back_into_the_conversation(job: Job) {
    job.model.when("what is missing: 42", "%%run touch good%% %%say mended%%");
    let record = job
        .run("--attempts 3 --check 'test -e good || ! echo what is missing: $((6 * 7))'", "%%say first$()try%%")
        .exits(0)
        .json();
    assert_eq!([&record["answer"], &record["verdict"]], ["mended", "passed"]);
    assert_eq!(record["check"], json!({"passed": true, "attempts": 2, "exit_code": 0}));
    assert!(goes_on(&job, "first$()try", "what is missing: 42"));
    assert_eq!(texts(&job.transcript(), "check", 0).len(), 2);
    if job.kind == "session" {
        assert_eq!(job.ask("%%run rm good%%")["answer"], "mended");
    }
    job.assert_usage_is_exact();
}

behaviour!(a_cap_ends_a_loop_within_one_call_and_a_new_one_lets_it_go_on: [claude, codex, opencode] as session, task);
fn a_cap_ends_a_loop_within_one_call_and_a_new_one_lets_it_go_on(job: Job) {
    job.model.when("cut off by its budget", "%%say finished%%");
    // The pause stands for the time that a real call takes.
    let ended = job.run("--max-tokens 120000", "%%loop sleep 1; echo >>kept%%").exits(1);
    let record = ended.json();
    assert_eq!([&record["end_reason"], &record["verdict"]], ["budget", "over-budget"]);
    assert!(ended.err.contains("its cap is 120000"), "{}", ended.err);
    let calls = job.model.take_tokens().output / 50_000;
    assert!((3..=4).contains(&calls) && tokens([&record]).output >= 150_000, "{calls} calls: {record}");
    assert_eq!(job.env.ok("resume a --max-tokens 900000 --wait --timeout 100")["answer"], "finished");
    assert!(goes_on(&job, ">>kept", "cut off by its budget") && job.env.work.join("kept").exists());
}

behaviour!(subagents_count_toward_a_cap: [claude, codex, opencode] as task);
fn subagents_count_toward_a_cap(job: Job) {
    let record = job.run("--max-tokens 120000", "%%agent @@loop sleep 1; echo@@%% %%await%%").exits(1).json();
    assert_eq!(record["verdict"], "over-budget");
    assert!(job.model.take_tokens().output < 250_000);
}

behaviour!(cost_is_capped_by_a_price_and_refused_without_one: [claude, codex, opencode] as session);
fn cost_is_capped_by_a_price_and_refused_without_one(job: Job) {
    let flags = if job.agent == "claude" { "--max-cost 0.9 --model sonnet" } else { "--max-cost 0.9" };
    job.run(flags, "hello").fails_with(&["cannot be enforced", "[prices."]);
    assert_eq!(job.env.ok("list"), json!([]));
    job.env.config(PRICES);
    let record = job.run(flags, "%%loop sleep 1; echo%%").exits(1).json();
    assert!(record["verdict"] == "over-budget" && record["usage"]["cost_usd"].as_f64() > Some(0.9), "{record}");
    assert!(job.model.take_tokens().output < 200_000);
}

behaviour!(its_own_cost_is_capped_over_all_attempts: [claude] as task);
fn its_own_cost_is_capped_over_all_attempts(job: Job) {
    let one_call = job.run("", "hello").exits(0).json()["usage"]["cost_usd"].as_f64().unwrap();
    let cap = one_call * 2.6;
    let record = job.run(&format!("--max-cost {cap} --check false --attempts 9"), "hello").exits(1).json();
    let cost = record["usage"]["cost_usd"].as_f64().unwrap();
    assert!(record["verdict"] == "over-budget" && cost >= cap && cost < cap + one_call * 1.2, "{one_call}: {record}");
}

behaviour!(a_cap_is_refused_where_calls_are_not_counted: [gemini] as task);
fn a_cap_is_refused_where_calls_are_not_counted(job: Job) {
    job.run("--max-tokens 1000", "hello").fails_with(&["cannot be enforced"]);
}

behaviour!(helpers_count_toward_their_parents_cap: [codex] as task);
fn helpers_count_toward_their_parents_cap(job: Job) {
    job.model.when("Help forever", "%%loop sleep 1; echo%%");
    job.model.when("Delegate", r#"%%mcp muster run {"runtime": "codex", "kind": "task", "prompt": "Help forever", "wait": true}%% %%stall never%%"#);
    assert_eq!(job.run("--allow-launch --max-tokens 120000", "Delegate").exits(1).json()["verdict"], "over-budget");
    eventually("the helper's end", || (job.env.ok("list --live") == json!([])).then_some(()));
    let totals = job.env.ok("report")["totals"].clone();
    assert!(totals["jobs"] == 1 && (150_000..250_000).contains(&tokens([&totals]).output), "{totals}");
}

behaviour!(the_days_budget_ends_what_runs_and_holds_the_queue: [codex] as task);
fn the_days_budget_ends_what_runs_and_holds_the_queue(job: Job) {
    let set_budget =
        |dollars: f64| job.env.config(&format!("max_concurrent = 2\nbudget.per_day = {dollars}\n{PRICES}"));
    set_budget(0.9);
    job.env.ok("run codex --kind task --name other --prompt '%%hold never%%'");
    job.start("%%hold gate%% %%loop sleep 1; echo%%");
    job.env.ok("run codex --kind task --name next --queue --prompt hello");
    job.model.open("gate");
    let ended = job.env.ok("wait a other");
    assert_eq!([&ended[0]["end_reason"], &ended[1]["end_reason"]], ["budget", "budget"]);
    let held = job.env.until("next", |record| record["waiting_for"]["kind"] == "budget");
    assert!(text(&held["waiting_for"]["detail"]).contains("per_day"));
    job.run("", "hello").fails_with(&["day's budget", "--queue"]);
    set_budget(50.0);
    assert_eq!(job.env.ok("wait next")["verdict"], "unchecked");
}

behaviour!(a_rate_limit_and_an_overload_are_retried_in_the_same_conversation: [claude, codex, opencode] as session, task);
fn a_rate_limit_and_an_overload_are_retried_in_the_same_conversation(job: Job) {
    job.env.config("[queue]\nretry_pause = '1s'");
    // OpenCode waits out an overload by itself.
    let (retries, second) = if job.agent == "opencode" { (1, "%%say through%%") } else { (2, "%%fail 503%%") };
    job.model.when("cut off by a rate limit", second);
    job.model.when("cut off by an overloaded model", "%%say through%%");
    let record = job.run("--retries 2", "%%run echo first$()step%% %%fail 429%%").exits(0).json();
    assert_eq!([&record["answer"], &record["retries"]], [&json!("through"), &json!(retries)]);
    assert!(goes_on(&job, "firststep", "cut off by a rate limit"));
    job.assert_usage_is_exact();
}

behaviour!(a_crash_is_retried_in_the_same_conversation: [claude, codex, opencode] as session, task);
fn a_crash_is_retried_in_the_same_conversation(job: Job) {
    job.env.config("[queue]\nretry_pause = '1s'");
    job.model.when("cut off by a crash", "%%say recovered%%");
    let waiting = job
        .env
        .spawn(&job.line("--retries 1 --wait --timeout 100 --prompt"), &["%%run echo first$()step%% %%stall never%%"]);
    eventually("the second call", || job.model.exchanges().iter().any(|seen| !seen.results.is_empty()).then_some(()));
    job.env.until("a", |record| record["usage"].is_object() && record["state"] != "starting");
    // Claude Code writes its transcript in batches.
    eventually("its history", || {
        (job.env.sh("grep -rqs firststep ~/.claude ~/.codex ~/.local ~/.muster/state/*/agent").code == 0).then_some(())
    });
    let is_agent = |argv: &str| {
        argv.split(' ').take(2).any(|word| word.contains(job.agent))
            && !argv.starts_with(&*job.env.muster.to_string_lossy())
    };
    let agents: Vec<i32> =
        job.env.processes().into_iter().filter(|(_, argv)| is_agent(argv)).map(|(pid, _)| pid).collect();
    agents.into_iter().filter(|pid| muster_testbed::is_alive(*pid)).for_each(|pid| signal(pid, SIGKILL));
    let record: Value = Finished::after(waiting).exits(0).json();
    assert_eq!([&record["answer"], &record["retries"]], [&json!("recovered"), &json!(1)]);
    assert!(goes_on(&job, "first$()step", "cut off by a crash"));
}

behaviour!(an_agent_with_a_cap_does_not_outlive_its_supervisor: [claude] as task);
fn an_agent_with_a_cap_does_not_outlive_its_supervisor(job: Job) {
    let record = job.env.ok_with(&job.line("--max-tokens 900000 --prompt"), &["%%hold never%%"]);
    job.model.heard("%%hold never%%");
    signal(record["supervisor_pid"].as_i64().unwrap() as i32, SIGKILL);
    assert_eq!(job.env.ok("wait a")["end_reason"], "lost");
}

behaviour!(an_agent_queued_before_the_day_had_a_cap_does_not_outlive_its_supervisor: [claude] as task);
fn an_agent_queued_before_the_day_had_a_cap_does_not_outlive_its_supervisor(job: Job) {
    job.env.config("max_concurrent = 1");
    job.env.ok("run shell --kind task --name first --prompt 'sleep 600'");
    job.env.ok_with(&job.line("--model sonnet --queue --prompt"), &["%%hold never%%"]);
    job.env.config(&format!("max_concurrent = 1\nbudget.per_day = 50\n{PRICES}"));
    job.env.ok("stop first");
    job.model.heard("%%hold never%%");
    let record = job.env.until("a", |record| record["state"] == "running");
    signal(record["supervisor_pid"].as_i64().unwrap() as i32, SIGKILL);
    assert_eq!(job.env.ok("wait a")["end_reason"], "lost");
}
