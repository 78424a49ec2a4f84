//! What is particular to Claude Code's turns.

use muster_testbed::{Terminal, eventually};
use serde_json::json;

use crate::{Job, behaviour, text, texts};

behaviour!(an_answer_goes_on_past_the_limit_on_output: [claude] as session, task);
fn an_answer_goes_on_past_the_limit_on_output(job: Job) {
    assert_eq!(job.answer("%%max PART-ONE-%% %%say PART-TWO%%"), "PART-ONE-PART-TWO");
}

behaviour!(work_is_done_by_a_model_without_the_automatic_mode: [claude] as session, task);
fn work_is_done_by_a_model_without_the_automatic_mode(job: Job) {
    let prompt = format!("%%run touch ran%% %%write {} text%%", job.env.work.join("written").display());
    job.run("--model claude-sonnet-4-5", &prompt).exits(0);
    assert!(job.env.work.join("ran").exists() && job.env.work.join("written").exists());
}

behaviour!(a_turn_lasts_until_an_mcp_call_in_the_background_returns: [claude] as session);
fn a_turn_lasts_until_an_mcp_call_in_the_background_returns(mut job: Job) {
    job.env.set("CLAUDE_CODE_MCP_AUTO_BACKGROUND_MS", "1000");
    job.env.sh("mkfifo gate").exits(0);
    let helper = json!({"runtime": "shell", "kind": "task", "prompt": "cat gate", "wait": true});
    job.env.ok_with(
        &job.line("--allow-launch --prompt"),
        &[&format!("%%mcp muster run {helper}%% %%later%% %%say final%%")],
    );
    eventually("its first word", || texts(&job.transcript(), "text", 0).contains(&"I will report back").then_some(()));
    job.env.sh("echo >gate").exits(0);
    job.until_answered();
    assert_eq!(job.env.run("answer a").out, "final\n");
}

behaviour!(a_question_and_a_plan_show_what_they_ask_and_deny_closes_them: [claude] as session);
fn a_question_and_a_plan_show_what_they_ask_and_deny_closes_them(job: Job) {
    job.env.ok(&job.line("--level normal"));
    let options = json!([{"label": "a", "description": "a"}, {"label": "b", "description": "b"}]);
    let questions =
        json!({"questions": [{"question": "Which one?", "header": "h", "multiSelect": false, "options": options}]});
    let ask = format!("%%tool AskUserQuestion {questions}%%");
    for (prompt, asked) in [(&*ask, "Which one?"), ("%%tool EnterPlanMode {}%% %%tool ExitPlanMode {}%%", "plan mode")]
    {
        job.env.ok_with("send a", &[prompt]);
        let record = job
            .env
            .until("a", |record| record["waiting_for"]["detail"].as_str().is_some_and(|said| said.contains(asked)));
        assert_eq!(record["waiting_for"]["kind"], "question");
        job.env.run("approve a").fails_with(&["takes a person"]);
        job.env.run("send a --type yes").fails_with(&["not delivered", "muster deny"]);
        job.env.ok("deny a");
        job.until_state("idle");
    }
}

behaviour!(a_permission_is_named_while_the_model_still_streams: [claude] as session);
fn a_permission_is_named_while_the_model_still_streams(job: Job) {
    job.env.ok_with(&job.line("--level normal --prompt"), &["%%ask touch first ¦ touch second%% %%slow gate%%"]);
    let asks = |command: &str| {
        job.env
            .until("a", |record| record["waiting_for"]["detail"].as_str().is_some_and(|said| said.contains(command)));
    };
    asks("touch first");
    job.model.open("gate");
    job.env.ok("approve a");
    asks("touch second");
}

behaviour!(a_dialog_of_its_own_shows_its_text: [claude] as session);
fn a_dialog_of_its_own_shows_its_text(mut job: Job) {
    job.env.variables.remove("CLAUDE_CODE_AUTO_MODE_SERVER");
    job.start("%%agent @@over@@%%");
    let waiting = &job.until_state("waiting")["waiting_for"];
    assert!(waiting["kind"] == "dialog" && text(&waiting["detail"]).contains("Auto mode can't check"), "{waiting}");
    job.env.ok("deny a");
    job.until_state("idle");
}

behaviour!(the_view_of_agents_cannot_take_the_conversation_away: [claude] as session);
fn the_view_of_agents_cannot_take_the_conversation_away(job: Job) {
    job.run("--host pty", "%%say hello%%").exits(0);
    let terminal = Terminal::open(&job.env, "muster attach a");
    assert!(!terminal.until("shift+tab").contains("for agents"));
    ["Left", "Left"].into_iter().for_each(|key| terminal.press(key));
    assert_eq!(job.ask("%%say still here%%")["answer"], "still here");
}

behaviour!(a_task_shows_a_rate_limit_and_counts_what_it_used_before_a_stop: [claude] as task);
fn a_task_shows_a_rate_limit_and_counts_what_it_used_before_a_stop(mut job: Job) {
    job.env.let_agents_retry();
    job.start("%%run true%% %%fail 429%% %%retry-after 50%%");
    let limit = &job.until_state("waiting")["waiting_for"];
    assert!(limit["kind"] == "rate-limit" && limit["until"].is_string(), "{limit}");
    job.assert_usage_is_exact();
}
