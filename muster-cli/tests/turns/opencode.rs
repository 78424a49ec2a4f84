//! What is particular to OpenCode's turns.

use muster_testbed::Finished;
use serde_json::json;

use crate::{Job, behaviour, texts};

fn limit_context(job: &Job) {
    job.env.edit_in_home(
        ".config/opencode/opencode.json",
        r#""one":{}"#,
        r#""one":{"limit":{"context":100000,"output":4000}}"#,
    );
}

behaviour!(a_turn_gets_over_a_full_context: [opencode] as session, task);
fn a_turn_gets_over_a_full_context(job: Job) {
    limit_context(&job);
    let record = job.run("", "%%run true%% %%overflow%% %%say final%%").exits(0).json();
    assert_eq!([&record["answer"], &record["last_turn"]], [&json!("final"), &json!({"outcome": "completed"})]);
    assert!(texts(&job.transcript(), "error", 0)[0].contains("too long"));
}

behaviour!(an_answer_stands_although_a_compaction_follows_it: [opencode] as session);
fn an_answer_stands_although_a_compaction_follows_it(job: Job) {
    limit_context(&job);
    assert_eq!(job.answer("%%full 99000%% %%over%%"), "the work is over");
    assert_eq!((job.model.summaries(), job.model.exchanges().len()), (1, 2));
}

behaviour!(a_typed_message_can_be_the_first: [opencode] as session);
fn a_typed_message_can_be_the_first(mut job: Job) {
    job.env.set("OPENCODE_DISABLE_TERMINAL_TITLE", "1");
    let launch = job.env.ok("run opencode");
    assert_eq!(
        job.env.ok_with("send --type --wait", &[crate::text(&launch["launch_id"]), "%%say typed%%"])["answer"],
        "typed"
    );
}

behaviour!(a_queued_sender_gets_nothing_of_the_turn_that_is_interrupted: [opencode] as session);
fn a_queued_sender_gets_nothing_of_the_turn_that_is_interrupted(job: Job) {
    job.start("%%slow never%% %%say the first sender's text%%");
    job.model.heard("%%slow never%%");
    let sender = job.env.spawn("send a --wait second-message", &[]);
    job.env.until_output("a", "second-message");
    job.env.ok("interrupt a");
    let sent = Finished::after(sender).exits(1).json();
    assert_eq!([&sent["answer"], &sent["turn"]["outcome"]], ["", "interrupted"]);
}
