//! The tool calls of a turn. An agent tells of each in pieces, and may begin with any of them.

use agent_client_protocol_schema::v1::{ContentBlock, ToolCallContent, ToolCallStatus, ToolCallUpdate, ToolKind};
use serde_json::{Map, Value};

use crate::runtime::{AgentEvent, Item};

/// An agent that ends no call cannot make Muster remember more than this many.
const OPEN_LIMIT: usize = 1000;

#[derive(Default)]
pub(super) struct Calls(Vec<Call>);

#[derive(Default)]
pub(super) struct Call {
    id: String,
    /// The call that started the subagent which makes this one.
    parent: Option<String>,
    pub kind: ToolKind,
    name: Option<String>,
    title: String,
    input: Map<String, Value>,
    output: String,
    is_told: bool,
}

impl Calls {
    /// The call whose subagent is at work. What is said meanwhile is the subagent's.
    pub fn open_subagent(&self) -> Option<&str> {
        self.0.iter().rfind(|call| call.is_told && call.starts_subagent()).map(|call| call.id.as_str())
    }

    /// Takes a piece of a call. `is_asking` is set if it comes with a request for permission.
    pub fn take(&mut self, update: ToolCallUpdate, is_asking: bool, events: &mut Vec<AgentEvent>) -> Option<&Call> {
        let ToolCallUpdate { tool_call_id, fields, meta, .. } = update;
        let (id, meta) = (tool_call_id.to_string(), Value::from(meta.unwrap_or_default()));
        let at = self.0.iter().position(|call| call.id == id).unwrap_or_else(|| {
            let parent = self.parent_in(&meta);
            self.0.drain(..self.0.len().saturating_sub(OPEN_LIMIT));
            self.0.push(Call { id, parent, ..Call::default() });
            self.0.len() - 1
        });
        let call = &mut self.0[at];
        call.kind = fields.kind.unwrap_or(call.kind);
        call.name = fields.name.or(meta["toolName"].as_str().map(str::to_owned)).or(call.name.take());
        call.title = fields.title.unwrap_or(std::mem::take(&mut call.title));
        if let Some(Value::Object(input)) = fields.raw_input {
            call.input.extend(input);
        }
        let shown = fields.content.map(|content| content.iter().filter_map(text_of).collect::<Vec<_>>().join("\n"));
        let is_over = matches!(fields.status, Some(ToolCallStatus::Completed | ToolCallStatus::Failed));
        // Some show the input as JSON while the model still writes it.
        let shown_input = shown.as_ref().filter(|text| !is_over && call.input.is_empty() && text.starts_with('{'));
        let is_input_shown = shown_input.is_some();
        call.input
            .extend(shown_input.and_then(|text| serde_json::from_str::<Map<_, _>>(text).ok()).unwrap_or_default());
        let raw = || fields.raw_output.map(|raw| raw.as_str().map_or_else(|| raw.to_string(), str::to_owned));
        // What comes with a call that has not begun describes it.
        let has_begun = !is_asking && !is_input_shown && fields.status != Some(ToolCallStatus::Pending);
        if let Some(output) = shown.filter(|text| !text.is_empty()).or_else(raw).filter(|_| has_begun) {
            call.output = output;
        }
        let is_known = is_asking || !call.input.is_empty() || fields.status.is_some_and(|_| has_begun);
        if is_known && !std::mem::replace(&mut call.is_told, true) {
            let item = Item::ToolCall { id: call.id.clone(), tool: call.tool(), detail: call.detail() };
            events.push(AgentEvent::item_of(call.parent.as_deref(), item));
        }
        let has_failed = fields.status == Some(ToolCallStatus::Failed);
        if is_asking || !is_over {
            return self.0.get(at);
        }
        let Call { id, parent, output, .. } = self.0.remove(at);
        events.push(AgentEvent::item_of(parent.as_deref(), Item::ToolResult { id, text: output, has_failed }));
        None
    }

    /// Agents mark a subagent's call in their own ways, some of them one level down.
    fn parent_in(&self, meta: &Value) -> Option<String> {
        let mut tables = [meta].into_iter().chain(meta.as_object().into_iter().flat_map(Map::values));
        tables.find_map(|table| {
            let named = ["parentToolCallId", "parentToolUseId"].iter().find_map(|key| table[key].as_str());
            named.or(table["agentId"].as_str().map(|own| self.open_subagent().unwrap_or(own))).map(str::to_owned)
        })
    }
}

impl Call {
    pub fn tool(&self) -> String {
        let kind = || serde_json::json!(self.kind).as_str().unwrap_or_default().to_owned();
        self.name.clone().unwrap_or_else(kind)
    }

    /// What a person needs to know of it. A title may be only the model's own description.
    pub fn detail(&self) -> String {
        let keys = ["command", "file_path", "path", "url", "prompt"];
        keys.iter().find_map(|key| self.input.get(*key)?.as_str()).unwrap_or(&self.title).to_owned()
    }

    fn starts_subagent(&self) -> bool {
        ["agent_type", "subagent_type", "agent_name"].iter().any(|key| self.input.contains_key(*key))
    }
}

fn text_of(content: &ToolCallContent) -> Option<String> {
    match content {
        ToolCallContent::Content(content) => match &content.content {
            ContentBlock::Text(text) => Some(text.text.clone()),
            _ => None,
        },
        ToolCallContent::Diff(diff) => Some(format!("changed {}", diff.path.display())),
        _ => None,
    }
}
