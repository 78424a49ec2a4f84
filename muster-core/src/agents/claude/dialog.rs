//! What a session waits for. Its record says only that it waits; the transcript and the screen say for what.

use super::wire::ToolUse;
use crate::model::record::WaitingFor;

/// What the record says while a tool asks for permission.
pub(super) const PERMISSION_PROMPT: &str = "permission prompt";
/// How the dialog about a plan begins, without and with a plan to show.
const PLAN_HEADINGS: [&str; 2] = ["Exit plan mode?", "Would you like to proceed?"];
const UNKNOWN: &str = "see its screen, with `muster output`";

/// The text of the dialog on `screen`, on one line, without its hints about keys.
pub(super) fn on_screen(screen: &str) -> Option<String> {
    let lines: Vec<&str> = screen.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
    // Below the hints may stand a line about a stream that has stalled, but never the input.
    let is_hints = |line: &&str| line.to_lowercase().contains("esc to") && !line.contains("esc to interrupt");
    let hints = lines.iter().rposition(is_hints).filter(|&at| !lines[at..].iter().any(|line| line.starts_with('❯')))?;
    let top = lines[..hints].iter().rposition(|line| line.chars().all(|c| c == '─'))?;
    let text = lines[top + 1..hints].iter().copied().filter(|line| line.contains(char::is_alphanumeric));
    Some(text.collect::<Vec<_>>().join(" "))
}

/// `reason` is the record's, and `request` would name a permission request.
pub(super) fn waiting_for(reason: &str, request: String, running: &[ToolUse], shown: Option<&str>) -> WaitingFor {
    let called = |name: &str| running.iter().find(|tool| tool.name == name);
    let exit = called("ExitPlanMode");
    // The screen can show the dialog before the transcript has the call.
    let shows_plan = shown.is_some_and(|shown| PLAN_HEADINGS.iter().any(|heading| shown.starts_with(heading)));
    if reason == PERMISSION_PROMPT && (exit.is_some() || shows_plan) {
        // Its choices change the permission mode, so no `approve` makes one.
        let plan = exit.and_then(|exit| exit.input["plan"].as_str()).or(shown).unwrap_or(UNKNOWN);
        return WaitingFor::other("question", &format!("Leave plan mode? {plan}"));
    }
    match (reason, running) {
        (PERMISSION_PROMPT, [tool]) if !matches!(tool.name.as_str(), "Agent" | "Task") => {
            WaitingFor::permission(request, Some(&tool.name), &tool.detail())
        }
        // Nothing but the screen says which of several tools asks, or what a subagent wants.
        (PERMISSION_PROMPT, _) => {
            let asked = shown.map_or(UNKNOWN, |shown| shown.split(" Do you want to proceed").next().unwrap_or(shown));
            let tool = running.iter().find(|tool| asked.contains(&tool.detail()));
            WaitingFor::permission(request, tool.map(|tool| tool.name.as_str()), asked)
        }
        ("input needed", _) => {
            let question = called("AskUserQuestion").map(ToolUse::detail);
            WaitingFor::other("question", question.as_deref().or(shown).unwrap_or(reason))
        }
        _ => WaitingFor::other("dialog", shown.unwrap_or(reason)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_plan_is_a_question_before_the_transcript_has_its_call() {
        let kind = |shown| waiting_for(PERMISSION_PROMPT, "1".into(), &[], Some(shown)).kind;
        assert_eq!(kind("Exit plan mode? Claude wants to exit plan mode ❯ 1. Yes"), "question");
        assert_eq!(kind("Would you like to proceed? ❯ 1. Yes, and use auto mode"), "question");
        assert_eq!(kind("Bash command echo Exit plan mode? Do you want to proceed? ❯ 1. Yes"), "permission");
    }
}
