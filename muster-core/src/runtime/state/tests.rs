use AgentEvent::{MessageAccepted, MessageConsumed, ReplyBegan};

use super::*;
use crate::model::choice::Outcome;
use crate::runtime::Work;

fn run(events: impl IntoIterator<Item = AgentEvent>) -> (State, Vec<Effect>) {
    let mut state = State::new("Agent");
    let effects = events.into_iter().flat_map(|event| state.apply(event)).collect();
    (state, effects)
}

fn last_turn(events: impl IntoIterator<Item = AgentEvent>) -> Turn {
    match run(events).1.pop() {
        Some(Effect::TurnEnded(_, turn)) => turn,
        other => panic!("no turn ended: {other:?}"),
    }
}

fn text(part: &str, text: &str) -> AgentEvent {
    AgentEvent::Text { part: part.into(), text: text.into() }
}

fn sent(key: &str) -> AgentEvent {
    AgentEvent::MessageSent { key: key.into(), text: format!("message {key}") }
}

fn completed() -> AgentEvent {
    AgentEvent::turn_ended(TurnResult::Completed)
}

#[test]
fn the_answer_is_the_newest_text_of_each_part_of_the_last_reply() {
    let more = AgentEvent::MoreText("!".into());
    let events = [text("a", "looking"), ReplyBegan, text("b", "o"), text("b", "one"), text("c", "two"), more];
    assert_eq!(last_turn(events.into_iter().chain([completed()])).answer, "one\ntwo!");
}

#[test]
fn nothing_of_one_turn_passes_to_the_next() {
    let turn = last_turn([text("a", "one"), AgentEvent::ToolDenied("Bash".into()), completed(), completed()]);
    assert_eq!(turn, Turn::new(Outcome::Completed, ""));
}

#[test]
fn a_failed_turn_keeps_only_an_answer_that_was_stated() {
    let failed = || AgentEvent::turn_ended(TurnResult::Failed { error: "429".into(), is_rate_limited: true });
    let turn = last_turn([text("a", "half"), failed()]);
    assert_eq!((turn.answer.as_str(), turn.end.error.as_deref(), turn.end.rate_limited), ("", Some("429"), true));
    assert_eq!(last_turn([AgentEvent::Answer("printed".into()), failed()]).answer, "printed");
}

#[test]
fn an_agent_is_busy_until_each_accepted_message_is_answered() {
    let first = [sent("a"), MessageConsumed("a".into())];
    let second = [sent("b"), MessageAccepted("b".into())];
    let (mut state, effects) = run(first.into_iter().chain(second).chain([completed()]));
    let turn = || Turn::new(Outcome::Completed, "");
    assert_eq!(effects, [Effect::Delivered(1), Effect::Delivered(2), Effect::TurnEnded(vec![1], turn())]);
    assert_eq!(state.status().activity, Activity::Busy);
    assert_eq!(state.apply(MessageConsumed("b".into())), []);
    assert_eq!(state.apply(completed()), [Effect::TurnEnded(vec![2], turn())]);
    assert_eq!((state.status().activity, state.status().turns), (Activity::Idle, 2));
}

#[test]
fn a_key_that_is_used_again_stands_for_the_newer_message() {
    let (state, effects) = run([sent("a"), sent("a"), MessageAccepted("a".into())]);
    assert_eq!(effects, [Effect::Delivered(2)]);
    assert!(!state.is_pending(1));
}

#[test]
fn a_dropped_message_is_no_turn() {
    let error = Error::new(ErrorKind::NotDelivered, "full");
    let dropped = || AgentEvent::MessageDropped { key: "a".into(), error: error.clone() };
    assert_eq!(run([sent("a"), dropped()]).1, [Effect::NotDelivered(1, error.clone())]);
    let (state, effects) = run([sent("a"), MessageAccepted("a".into()), dropped()]);
    assert_eq!(effects[1], Effect::Unanswered(1, Turn::failed("full")));
    assert_eq!(state.status().turns, 0);
}

#[test]
fn a_lost_agent_is_named_with_its_version_and_owes_no_answer() {
    let lost = AgentEvent::Lost(Unexpected::new("reporting", "silence"));
    let version = AgentEvent::Version("1.2".into());
    let (state, _) = run([version, sent("a"), MessageAccepted("a".into()), lost]);
    let Activity::Unreachable(why) = state.status().activity else { panic!("it is reachable") };
    assert!(why.starts_with("Agent 1.2 did not behave as expected while reporting: silence"), "{why}");
    assert!(!state.has_unanswered());
}

#[test]
fn a_task_succeeds_only_if_its_agent_and_its_exit_status_agree() {
    use Outcome::{Completed, Failed, Interrupted};
    let (done, refused) = (Some(TurnResult::Completed), Some(TurnResult::failed("refused")));
    // Whether it has a decoder, what it reported, its exit code, whether it was stopped; then the turn.
    let table = [
        (true, done.clone(), 0, false, Completed, "reply", ""),
        (true, done.clone(), 1, false, Failed, "", "exited with code 1:\nprinted"),
        (true, done, 1, true, Interrupted, "", ""),
        (true, refused.clone(), 0, false, Failed, "", "refused"),
        (true, refused, 1, true, Failed, "", "refused"),
        (true, None, 0, false, Failed, "", "it reported no result"),
        (false, None, 0, false, Completed, "printed", ""),
        (false, None, 3, false, Failed, "printed", "exited with code 3"),
        (false, None, 3, true, Interrupted, "printed", ""),
    ];
    for (row, (has_decoder, result, code, was_stopped, outcome, answer, error)) in table.into_iter().enumerate() {
        let output = "printed\n".to_owned();
        let exit = TaskExit { exit: Some(Exit::Code(code)), was_stopped, has_decoder, output, is_output_cut: false };
        let turn = last_turn([text("a", "reply"), AgentEvent::TaskResult(result), AgentEvent::TaskExited(exit)]);
        assert_eq!((turn.end.outcome, turn.answer.as_str()), (outcome, answer), "row {row}");
        assert_eq!(turn.end.error.is_some(), !error.is_empty(), "row {row}");
        assert!(turn.end.error.unwrap_or_default().contains(error), "row {row}");
    }
}

fn asked(key: &str) -> [AgentEvent; 2] {
    [sent(key), MessageConsumed(key.into())]
}

#[test]
fn a_turn_lasts_until_its_subagent_is_over_and_the_agent_has_had_its_last_word() {
    let subagent = AgentEvent::Background(vec![Work::call("s", "a subagent")]);
    let (mut state, _) = run(asked("a").into_iter().chain([subagent, text("1", "later"), completed()]));
    assert_eq!((state.status().activity, state.status().hold), (Activity::Busy, Some(Hold::Calls)));
    for event in
        [AgentEvent::WaitOver, AgentEvent::Resumed, AgentEvent::Background(vec![]), ReplyBegan, text("2", "now")]
    {
        assert_eq!(state.apply(event), []);
    }
    assert_eq!(state.apply(completed()), [Effect::TurnEnded(vec![1], Turn::new(Outcome::Completed, "now"))]);
    let entries: Vec<_> = state.take_entries().into_iter().map(|entry| [entry.kind, entry.text]).collect();
    assert_eq!(entries, [["message", "message a"], ["text", "later"], ["answer", "now"]]);
}

#[test]
fn a_command_holds_its_own_turn_until_the_wait_is_over_or_a_message_comes() {
    let server = || AgentEvent::Background(vec![Work::command("c", "serve")]);
    for ending in [vec![AgentEvent::WaitOver], asked("b").into()] {
        let held = asked("a").into_iter().chain([server(), text("1", "up"), completed()]);
        let (mut state, effects) = run(held.chain(ending));
        let Effect::TurnEnded(senders, turn) = &effects[1] else { panic!("{effects:?}") };
        assert_eq!(
            (&senders[..], turn.answer.as_str(), &turn.end.unfinished[..]),
            (&[1][..], "up", &["serve".to_owned()][..])
        );
        state.apply(server());
        assert!(
            matches!(&state.apply(completed())[..], [Effect::TurnEnded(_, turn)] if turn.end.unfinished.is_empty())
        );
    }
}

#[test]
fn senders_who_share_a_turn_are_told_and_one_that_was_passed_over_gets_no_answer() {
    let cut =
        AgentEvent::TurnEnded { result: TurnResult::Interrupted, then: Activity::Idle, answered: Answered::Accepted };
    let queued = [sent("c"), MessageAccepted("c".into()), text("1", "half"), cut];
    let (_, effects) = run([asked("a"), asked("b")].concat().into_iter().chain(queued));
    assert_eq!(effects[3], Effect::Unanswered(3, Turn::new(Outcome::Interrupted, "")));
    assert!(matches!(&effects[4], Effect::TurnEnded(senders, turn) if *senders == [1, 2] && turn.end.merged));
}

#[test]
fn the_end_of_a_launch_ends_only_a_turn_that_is_open() {
    let ended = || AgentEvent::Ended(TurnResult::Interrupted);
    let first = || asked("a").into_iter().chain([text("1", "one"), completed()]);
    assert_eq!(run(first().chain([ended()])).0.status().turns, 1);
    assert_eq!(last_turn(first().chain(asked("b")).chain([ended()])), Turn::new(Outcome::Interrupted, ""));
}

#[test]
fn subagents_nest_and_long_results_and_endless_replies_are_cut() {
    let call = |id: &str| Item::ToolCall { id: id.into(), tool: "agent".into(), detail: String::new() };
    let result = Item::ToolResult { id: "c".into(), text: "x".repeat(100_000), has_failed: false };
    let items = [(None, call("a")), (Some("a"), call("b")), (Some("b"), result)];
    let (mut state, _) = run(items.map(|(parent, item)| AgentEvent::item_of(parent, item)));
    let entries = state.take_entries();
    assert_eq!(entries.iter().map(|entry| entry.depth).collect::<Vec<_>>(), [0, 1, 2]);
    assert_eq!((entries[2].text.len(), entries[2].cut_bytes), (65_536, 34_464));

    let turn = last_turn((0..100).map(|_| AgentEvent::MoreText("é".repeat(50_000))).chain([completed()]));
    assert!(turn.end.answer_truncated && turn.answer.len() == 512 << 10);
}
