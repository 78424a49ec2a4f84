//! What a session has running in the background. Each piece ends with a notification, on which the model acts.

use super::wire::{SessionStatus, SystemRow, ToolResult, ToolUse};
use crate::runtime::{AgentEvent, Work};

/// How a message begins that tells of the end of such work.
pub(super) const NOTIFICATION: &str = "<task-notification>";

/// How a message from a subagent begins. In the automatic mode, a subagent's report is such a message.
pub(super) const REPORT: &str = "<agent-message from=";

#[derive(Clone, Copy, PartialEq)]
enum WorkKind {
    Subagent,
    /// Subagents and workflows that only a count tells of.
    Counted,
    McpCall,
    Command,
}

#[derive(Default)]
pub(super) struct Background {
    running: Vec<(WorkKind, Work)>,
    turns: u64,
}

impl Background {
    pub fn report(&self) -> AgentEvent {
        AgentEvent::Background(self.running.iter().map(|(_, work)| work.clone()).collect())
    }

    pub fn has_subagents(&self) -> bool {
        self.running.iter().any(|(kind, _)| matches!(kind, WorkKind::Subagent | WorkKind::Counted))
    }

    /// `details` is what the transcript has beside the result.
    pub fn take_result(&mut self, call: &ToolUse, result: &ToolResult, details: &serde_json::Value) {
        if call.name == "TaskStop" {
            self.running.retain(|(_, work)| call.input["task_id"] != work.id.as_str());
        } else if let Some(id) = details["backgroundTaskId"].as_str() {
            self.running.push((WorkKind::Command, Work::command(id, &call.detail())));
        } else if let Some(id) = details["agentId"].as_str().filter(|_| details["isAsync"] == true) {
            self.running.push((WorkKind::Subagent, Work::call(id, "a subagent")));
        } else if let Some(id) = moved_call(&result.content.text()).filter(|_| call.name.starts_with("mcp__")) {
            self.running.push((WorkKind::McpCall, Work::call(id, &call.name)));
        }
    }

    pub fn take_notification(&mut self, text: &str) {
        self.running.retain(|(_, work)| !text.contains(&format!("<task-id>{}</task-id>", work.id)));
    }

    /// Takes the counts on the row that ends one of Claude Code's own turns.
    pub fn take_counts(&mut self, row: &SystemRow) {
        self.turns += 1;
        self.running.retain(|(kind, _)| *kind != WorkKind::Counted);
        if row.pending_workflow_count > 0 || (row.pending_background_agent_count > 0 && !self.has_subagents()) {
            self.running.push((WorkKind::Counted, Work::call(&format!("after turn {}", self.turns), "subagents")));
        }
    }

    /// Whether some of it cannot be running if the session has `status`. Its notification is then due.
    pub fn is_overdue(&self, status: &SessionStatus) -> bool {
        self.running.iter().any(|(kind, _)| is_ruled_out(*kind, status))
    }

    pub fn forget_overdue(&mut self, status: &SessionStatus) {
        self.running.retain(|(kind, _)| !is_ruled_out(*kind, status));
    }
}

fn is_ruled_out(kind: WorkKind, status: &SessionStatus) -> bool {
    match kind {
        WorkKind::Subagent | WorkKind::Counted => matches!(status, SessionStatus::Idle | SessionStatus::Shell),
        WorkKind::Command => *status == SessionStatus::Idle,
        WorkKind::McpCall => false,
    }
}

/// The id of an MCP call that took too long. Only the words of its result tell of that.
fn moved_call(result: &str) -> Option<&str> {
    result.strip_prefix("MCP tool \"")?.split_once("moved to the background as task ")?.1.split_whitespace().next()
}
