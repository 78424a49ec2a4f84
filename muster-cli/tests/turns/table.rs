//! The behaviours that every runtime should have. One that lists its agents is for those that have the thing.

use muster_testbed::{Finished, eventually};
use serde_json::{Value, json};

use crate::{Job, behaviour, text, texts, tokens};

behaviour!(a_slow_job_with_tools_has_the_answer_transcript_and_usage_that_were_served: every as session, task);
fn a_slow_job_with_tools_has_the_answer_transcript_and_usage_that_were_served(job: Job) {
    let prompt = "%%think pondering%% %%chat looking%% %%run echo one$()ran ¦ touch made ../escaped%% %%slow gate%% %%say all ¦ well%%";
    let started = job.start(prompt);
    job.model.heard("%%slow gate%%");
    let follower = job.env.spawn("transcript a --follow --format json", &[]);
    let record = job.env.ok("show a");
    assert_eq!([&record["turns"], &started["enforcement"]], [&json!(0), &json!("kernel")]);
    assert_eq!(record["state"], if job.kind == "task" { "running" } else { "busy" });
    job.model.open("gate");
    assert_eq!(job.until_answered()["last_turn"], json!({"outcome": "completed"}));
    assert_eq!(job.env.run("answer a").out, "all\nwell\n");
    assert!(job.env.work.join("made").exists() && !job.env.path("escaped").exists());
    job.assert_usage_is_exact();

    let transcript = job.transcript();
    let said = ["message", "text", "answer"].map(|kind| texts(&transcript, kind, 0));
    assert_eq!(said, [[prompt], ["looking"], ["all\nwell"]], "{transcript:#?}");
    assert!(texts(&transcript, "thought", 0).iter().any(|thought| thought.contains("pondering")), "{transcript:#?}");
    let calls: Vec<&Value> = transcript.iter().filter(|entry| entry["kind"] == "tool-call").collect();
    assert_eq!(calls.len(), 2, "{transcript:#?}");
    let echo = calls.iter().find(|call| text(&call["text"]).contains("echo one")).unwrap();
    let result = transcript.iter().find(|entry| entry["kind"] == "tool-result" && entry["call"] == echo["call"]);
    assert!(text(&result.unwrap()["text"]).contains("oneran"), "{transcript:#?}");
    let followed: Vec<Value> =
        Finished::after(follower).exits(0).out.lines().map(|line| line.parse().unwrap()).collect();
    assert_eq!(followed, transcript);
}

behaviour!(a_model_error_fails_the_turn: every as session, task);
fn a_model_error_fails_the_turn(job: Job) {
    let record = job.run("", "%%fail 400%%").exits(1).json();
    assert_eq!([&record["last_turn"]["outcome"], &record["answer"]], ["failed", ""]);
    // Kimi Code says nothing of it.
    let cause = if job.agent == "kimi" { "no sign of work" } else { "scripted failure 400" };
    assert!(text(&record["last_turn"]["error"]).contains(cause), "{record}");
    assert!(texts(&job.transcript(), "error", 0).last().unwrap().contains(cause));
    match job.kind {
        "task" => assert_eq!(record["exit_code"], 1),
        _ => assert_eq!(job.ask("%%say better%%")["answer"], "better"),
    }
}

// Gemini CLI reports nothing for a turn that fails.
behaviour!(what_a_failed_turn_used_is_counted: [claude, codex, opencode, copilot, qwen] as task);
fn what_a_failed_turn_used_is_counted(job: Job) {
    job.run("", "%%run true%% %%fail 400%%").fails_with(&["scripted failure 400"]);
    job.assert_usage_is_exact();
}

behaviour!(a_turn_lasts_until_its_subagent_is_done: [claude, codex, opencode, gemini, copilot, qwen] as session, task);
fn a_turn_lasts_until_its_subagent_is_done(job: Job) {
    let once = if job.kind == "session" { "--once" } else { "" };
    let prompt = "%%agent @@run touch inner@@ @@hold gate@@ @@over@@%% %%await%% %%later%% %%say final%%";
    let waiter = job.env.spawn(&job.line(&format!("{once} --wait --prompt")), &[prompt]);
    job.model.heard("%%hold gate%%");
    if ["claude", "qwen"].contains(&job.agent) {
        eventually("the agent's first word", || {
            job.model.exchanges().iter().any(|seen| !seen.results.is_empty()).then_some(())
        });
    }
    job.model.open("gate");
    let record = Finished::after(waiter).exits(0).json();
    assert_eq!(record["answer"], "final");
    assert_eq!([&record["last_turn"], &record["turns"]], [&json!({"outcome": "completed"}), &json!(1)]);
    assert!(job.env.work.join("inner").exists());
    // These tell nothing of a subagent but its start and its end.
    if !["gemini", "qwen"].contains(&job.agent) {
        let transcript = job.transcript();
        assert_eq!(texts(&transcript, "text", 1), ["the work is over"], "{transcript:#?}");
        let inner = transcript.iter().find(|entry| entry["kind"] == "tool-call" && entry["depth"] == 1).unwrap();
        assert!(text(&inner["text"]).contains("touch inner"));
        assert_eq!(inner["parent"], transcript.iter().find(|entry| entry["kind"] == "tool-call").unwrap()["call"]);
        job.assert_usage_is_exact();
    }
}

behaviour!(an_interrupt_ends_a_turn_that_waits_for_a_subagent: [claude, codex, qwen] as session);
fn an_interrupt_ends_a_turn_that_waits_for_a_subagent(job: Job) {
    job.start("%%agent @@hold never@@%% %%later%% %%say final%%");
    job.model.heard("%%hold never%%");
    eventually("its first word", || texts(&job.transcript(), "text", 0).contains(&"I will report back").then_some(()));
    assert_eq!(job.env.ok("show a")["state"], "busy");
    assert_eq!(job.env.ok("interrupt a")["interrupted"], true);
    assert_eq!(
        job.transcript().iter().find(|entry| entry["kind"] == "answer").unwrap()["turn"]["outcome"],
        "interrupted"
    );
    job.until_state("idle");
    assert_eq!(job.ask("%%say next%%")["answer"], "next");
}

behaviour!(a_turn_waits_for_a_command_in_the_background: [claude, codex, qwen] as session);
fn a_turn_waits_for_a_command_in_the_background(job: Job) {
    job.env.sh("mkfifo gate").exits(0);
    job.start("%%background cat gate%% %%later%% %%say final%%");
    eventually("its first word", || texts(&job.transcript(), "text", 0).contains(&"I will report back").then_some(()));
    assert_eq!(job.env.ok("show a")["turns"], 0);
    job.env.sh("echo >gate").exits(0);
    assert_eq!(job.until_answered()["last_turn"], json!({"outcome": "completed"}));
    // Codex does not tell its model of the end.
    assert_eq!(job.env.run("answer a").out, if job.agent == "codex" { "I will report back\n" } else { "final\n" });
}

behaviour!(a_command_that_goes_on_holds_a_turn_only_so_long: [claude, codex, qwen] as session);
fn a_command_that_goes_on_holds_a_turn_only_so_long(job: Job) {
    for (config, command) in [("", "python3 -m http.server 0"), ("session.background_wait = '1s'", "tail -f /dev/null")]
    {
        job.env.config(config);
        let record = job.run("", &format!("%%background {command}%% %%say started%%")).exits(0).json();
        assert_eq!(record["answer"], "started");
        assert!(text(&record["last_turn"]["unfinished"][0]).contains(command), "{record}");
        assert_eq!(job.ask("%%say next%%")["turn"], json!({"outcome": "completed"}));
        job.env.ok("stop a");
    }
}

behaviour!(a_compaction_of_earlier_turns: [gemini] as session);
fn a_compaction_of_earlier_turns(job: Job) {
    a_compaction_is_part_of_the_turn(job);
}

behaviour!(a_compaction_is_part_of_the_turn: [claude, codex, opencode, copilot, qwen] as session, task);
fn a_compaction_is_part_of_the_turn(job: Job) {
    job.env.edit_in_home(
        ".codex/config.toml",
        "model_provider =",
        "model_auto_compact_token_limit = 50000\nmodel_provider =",
    );
    job.env.edit_in_home(
        ".config/opencode/opencode.json",
        r#""one":{}"#,
        r#""one":{"limit":{"context":100000,"output":4000}}"#,
    );
    let full = match job.agent {
        "claude" | "gemini" => 990_000,
        "qwen" => 170_000,
        _ => 125_000,
    };
    let prompt = format!("%%run seq 3000%% %%full {full}%% %%say final%%");
    let (record, turns) = match job.agent {
        // It summarises only earlier turns, which a task does not have.
        "gemini" => {
            job.answer("%%run seq 9000%%");
            job.ask(&prompt);
            (job.env.ok("show a"), 2)
        }
        _ => (job.run("", &prompt).exits(0).json(), 1),
    };
    assert!(job.model.summaries() > 0);
    assert_eq!((&*job.env.run("answer a").out, &record["turns"]), ("final\n", &json!(turns)));
    let transcript = job.transcript();
    assert!(!json!(transcript).to_string().contains("Scripted summary"), "{transcript:#?}");
    // Over ACP, only Qwen Code tells of a compaction, and none counts it within the turn.
    if !["gemini", "copilot"].contains(&job.agent) {
        assert_eq!(texts(&transcript, "compaction", 0).len(), 1, "{transcript:#?}");
    }
    if !["gemini", "copilot", "qwen"].contains(&job.agent) {
        job.assert_usage_is_exact();
    }
}

behaviour!(a_resume_and_a_fork_count_only_their_own_tokens: every as session, task);
fn a_resume_and_a_fork_count_only_their_own_tokens(job: Job) {
    let first = job.run("", "remember zebra %%say one%%").exits(0).json();
    job.assert_usage_is_exact();
    let id = text(first.get("session_id").unwrap_or(&first["thread_id"]));
    let can_fork = ["claude", "codex", "opencode"].contains(&job.agent);
    let mut cost = first["usage"]["cost_usd"].as_f64();
    for (flag, word) in [("", "resumed"), ("--fork-session", "forked")].into_iter().take(if can_fork { 2 } else { 1 }) {
        let record = job.run(&format!("--resume {id} {flag}"), &format!("%%say {word}%%")).exits(0).json();
        assert_eq!(record["answer"], word);
        assert!(job.model.heard(word).body.to_string().contains("remember zebra"));
        job.assert_usage_is_exact();
        assert_eq!(texts(&job.transcript(), "message", 0).len(), 1);
        let own_cost = record["usage"]["cost_usd"].as_f64();
        assert!(own_cost.zip(cost).is_none_or(|(own, earlier)| own <= 1.9 * earlier), "{own_cost:?} after {cost:?}");
        cost = own_cost;
    }
}

behaviour!(a_stop_in_mid_turn_leaves_no_stale_answer: every as session);
fn a_stop_in_mid_turn_leaves_no_stale_answer(job: Job) {
    assert_eq!(job.answer("%%say early$()bird%%"), "early$()bird");
    job.env.ok("send a '%%hold never%%'");
    job.model.heard("%%hold never%%");
    job.env.until_output("a", "never");
    job.env.ok("stop a");
    let record = job.env.ok("show a");
    assert_eq!([&record["last_turn"]["outcome"], &record["turns"]], [&json!("interrupted"), &json!(2)]);
    assert_eq!(job.env.run("answer a").out, "\n");
    let output = job.env.run("output a").out;
    assert_eq!(output.matches("%%hold never%%").count(), 1, "{output}");
}

behaviour!(each_sender_gets_its_own_answer_or_a_mark: every as session);
fn each_sender_gets_its_own_answer_or_a_mark(job: Job) {
    job.start("%%hold gate%% %%say first%%");
    job.model.heard("%%hold gate%%");
    let words = ["w0", "w1", "w2", "w3", "w4"];
    let senders = words.map(|word| job.env.spawn("send a --wait --timeout 100", &[&format!("%%say {word}%%")]));
    if job.agent == "opencode" {
        job.env.until_output("a", "w4");
    }
    job.model.open("gate");
    for (word, sender) in words.into_iter().zip(senders) {
        let sent = Finished::after(sender).exits(0).json();
        assert!(sent["answer"] == word || sent["turn"]["merged"] == true, "{word}: {sent}");
    }
    job.until_state("idle");
    assert_eq!(texts(&job.transcript(), "message", 0).len(), 6);
}

behaviour!(a_broken_stream_and_an_overloaded_model_are_got_over: [claude, codex, opencode, gemini, copilot, qwen] as session);
fn a_broken_stream_and_an_overloaded_model_are_got_over(mut job: Job) {
    job.env.let_agents_retry();
    assert_eq!(job.answer("%%flake 529%% %%say recovered%%"), "recovered");
    let sent = job.env.run_with("send a --wait", &["%%think hm%% %%cut%% %%say the whole answer%%"]).json();
    match job.agent {
        // These do not always try again. Half an answer must then not pass for a whole one.
        "gemini" | "opencode" | "qwen" if sent["turn"]["outcome"] == "failed" => {}
        _ => assert!(text(&sent["answer"]).ends_with("the whole answer"), "{sent}"),
    }
    assert!(tokens(&job.transcript()).output > 0);
}

behaviour!(a_long_rate_limit_shows_and_holds_the_queue: [codex, opencode, gemini] as session, task);
fn a_long_rate_limit_shows_and_holds_the_queue(mut job: Job) {
    job.env.let_agents_retry();
    job.start("%%fail 429%% %%retry-after 3600%%");
    let limit = &job.until_state("waiting")["waiting_for"];
    assert_eq!(limit["kind"], "rate-limit");
    // The others do not say for how long.
    assert_eq!(limit["until"].is_string(), job.agent == "opencode", "{limit}");
    job.env.ok(&format!("run {} --name next --queue --prompt hi", job.agent));
    let next = job.env.until("next", |record| !record["waiting_for"].is_null());
    assert_eq!([&next["state"], &next["waiting_for"]["kind"]], ["queued", "rate-limit"]);
    assert_eq!(texts(&job.transcript(), "waiting", 0).len(), 1);
}

behaviour!(a_used_up_quota_is_a_rate_limit: [claude, codex, gemini] as task);
fn a_used_up_quota_is_a_rate_limit(job: Job) {
    let record = job.run("", "%%fail 429%% %%code insufficient_quota%%").exits(1).json();
    assert_eq!(record["last_turn"]["rate_limited"], true, "{record}");
}
