//! The tool calls of a turn. An agent tells of each in pieces, and may begin with any of them.

use agent_client_protocol_schema::v1::{
    ContentBlock, ToolCallContent, ToolCallStatus, ToolCallUpdate, ToolCallUpdateFields, ToolKind,
};
use serde_json::{Map, Value};

use crate::runtime::{AgentEvent, Item};

/// The most open calls that are remembered, in case an agent never ends them.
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
    /// The transcript has the call.
    is_told: bool,
}

impl Calls {
    /// The call whose subagent is at work. What is said meanwhile is the subagent's.
    pub fn open_subagent(&self) -> Option<&str> {
        self.0.iter().rfind(|call| call.is_told && call.starts_subagent()).map(|call| call.id.as_str())
    }

    /// Takes a piece of a call, and gives the call unless that has ended it.
    ///
    /// `is_asking` is set if it comes with a request for permission.
    pub fn take(&mut self, update: ToolCallUpdate, is_asking: bool, events: &mut Vec<AgentEvent>) -> Option<&Call> {
        let ToolCallUpdate { tool_call_id, fields, meta, .. } = update;
        let meta = Value::from(meta.unwrap_or_default());
        let at = self.find_or_add(tool_call_id.to_string(), &meta);
        let call = &mut self.0[at];
        let status = fields.status;
        let has_begun = call.merge(fields, &meta, is_asking);
        let is_known = is_asking || !call.input.is_empty() || (status.is_some() && has_begun);
        if is_known && !std::mem::replace(&mut call.is_told, true) {
            let item = Item::ToolCall { id: call.id.clone(), tool: call.tool(), detail: call.detail() };
            events.push(AgentEvent::item_of(call.parent.as_deref(), item));
        }
        if is_asking || !is_over(status) {
            return self.0.get(at);
        }
        let Call { id, parent, output, .. } = self.0.remove(at);
        let has_failed = status == Some(ToolCallStatus::Failed);
        events.push(AgentEvent::item_of(parent.as_deref(), Item::ToolResult { id, text: output, has_failed }));
        None
    }

    /// The index of the call `id`, which is added if it is new.
    fn find_or_add(&mut self, id: String, meta: &Value) -> usize {
        if let Some(at) = self.0.iter().position(|call| call.id == id) {
            return at;
        }
        let parent = self.parent_in(meta);
        self.0.drain(..self.0.len().saturating_sub(OPEN_LIMIT));
        self.0.push(Call { id, parent, ..Call::default() });
        self.0.len() - 1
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
    /// Adds what one piece tells. Says whether the call has begun to run, as far as this piece shows.
    fn merge(&mut self, fields: ToolCallUpdateFields, meta: &Value, is_asking: bool) -> bool {
        self.kind = fields.kind.unwrap_or(self.kind);
        self.name = fields.name.or(meta["toolName"].as_str().map(str::to_owned)).or(self.name.take());
        if let Some(title) = fields.title {
            self.title = title;
        }
        if let Some(Value::Object(input)) = fields.raw_input {
            self.input.extend(input);
        }
        let shown = fields.content.map(|content| content.iter().filter_map(text_of).collect::<Vec<_>>().join("\n"));
        // Some agents show the input as JSON while the model still writes it, so it may not be whole yet.
        if let Some(text) = shown.as_ref().filter(|text| text.starts_with('{'))
            && self.input.is_empty()
            && !is_over(fields.status)
        {
            self.input = serde_json::from_str(text).unwrap_or_default();
            return false;
        }
        // Until the call has begun, what is shown describes it and is not its output.
        if is_asking || fields.status == Some(ToolCallStatus::Pending) {
            return false;
        }
        let raw = || fields.raw_output.map(|raw| raw.as_str().map_or_else(|| raw.to_string(), str::to_owned));
        if let Some(output) = shown.filter(|text| !text.is_empty()).or_else(raw) {
            self.output = output;
        }
        true
    }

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

fn is_over(status: Option<ToolCallStatus>) -> bool {
    matches!(status, Some(ToolCallStatus::Completed | ToolCallStatus::Failed))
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
