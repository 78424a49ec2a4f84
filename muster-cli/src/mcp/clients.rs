//! What particular MCP clients need.

use rmcp::model::{CallToolResult, ContentBlock, InitializeRequestParams};
use serde_json::{Value, json};

/// The result of a call that gave `value`.
pub(super) fn success(client: Option<&InitializeRequestParams>, value: Value) -> CallToolResult {
    let mut result = CallToolResult::success(vec![ContentBlock::text(value.to_string())]);
    // Gemini CLI makes structured content of the text if there is none, and then refuses it for being a list. Other
    // clients would show it to their model in place of the text.
    if value.is_array() && client.is_some_and(|client| client.client_info.name.starts_with("gemini-cli")) {
        result.structured_content = Some(json!({"items": value}));
    }
    result
}
