//! The tools. Each gives the JSON that the command of the same name prints.

mod acting;
mod reading;

use std::time::Duration;

use muster_core::{Result, ResumeOptions, Waited};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use self::acting::{batch, merge, run, send};
use self::reading::{diff, list, output, report, wait};
use super::tool::{Access, Tool, tool};
use crate::results::{decide, interrupt, opened, titled};

pub(super) fn all() -> Vec<Tool> {
    use Access::{Approve, Launch, LaunchLocally, Read};
    vec![
        tool("list", Read, "Lists launches, oldest first.", list),
        tool("show", Read, "Gives one launch's record.", |call, One { id }| async move {
            Ok(json!(call.muster.show(&id)?))
        }),
        tool(
            "output",
            Read,
            "Gives the last 512 KiB of a task's output, or of a session's scrollback and screen.",
            output,
        ),
        tool("answer", Read, "Gives a launch's last answer.", |call, One { id }| async move {
            Ok(json!({"id": call.muster.show(&id)?.id, "answer": call.muster.answer(&id)?}))
        }),
        tool(
            "transcript",
            Read,
            "Gives a page of a launch's conversation: messages, answers, tool calls, permissions and errors.",
            |call, Page { id, cursor }| async move { Ok(json!(call.muster.transcript(&id, cursor)?)) },
        ),
        tool("wait", Read, "Waits for launches to end, or to finish their turn.", wait),
        tool("diff", Read, "Gives all that changed in a launch's worktree, as a patch.", diff),
        tool(
            "report",
            Read,
            "Says how each job came out, and what to do about it. Those that need a person come first.",
            report,
        ),
        tool(
            "network",
            Read,
            "Lists the hosts that a launch with an allow-list has reached, and was refused.",
            |call, One { id }| async move { Ok(json!(call.muster.network(&id).await?)) },
        ),
        tool("hosts", Read, "Lists where sessions can run.", |call, Nothing {}| async move {
            Ok(json!(call.muster.hosts().await?))
        }),
        tool(
            "machines",
            LaunchLocally,
            "Lists the machines that `on` can name, with their agents and free slots. An id such as `docs@box` is a launch on one.",
            |call, Nothing {}| async move { Ok(json!(call.muster.machines().await?)) },
        ),
        tool("run", Launch, "Launches an agent, and returns once it can be reached.", run),
        tool("send", Launch, "Sends a message to a session. An error says whether a retry is safe.", send),
        tool("interrupt", Launch, "Cuts a session's turn short.", |call, One { id }| async move {
            interrupt(&call.muster, &id).await
        }),
        tool("stop", Launch, "Ends a launch, with every process that it started.", |call, One { id }| async move {
            Ok(json!(call.muster.stop(&id).await?))
        }),
        tool("title", Launch, "Sets the title of a session's terminal.", |call, Title { id, title }| async move {
            call.muster.title(&id, &title).await.map(|record| titled(&record))
        }),
        tool("open", LaunchLocally, "Opens a terminal window onto a session.", |call, Open { id, app }| async move {
            call.muster.open(&id, app.as_deref()).await.map(|record| opened(&record))
        }),
        tool(
            "resume",
            LaunchLocally,
            "Opens an ended launch again, with its conversation.",
            |call, Resume { id, prompt, max_cost, max_tokens, memory }| async move {
                let (muster, mut options) = (call.muster.clone(), ResumeOptions::default());
                options.prompt = prompt;
                options.max_cost = max_cost;
                options.max_tokens = max_tokens;
                options.limits.memory = memory;
                Ok(json!(call.to_completion(async move { muster.resume(&id, &options).await }).await?))
            },
        ),
        tool("batch", LaunchLocally, "Queues the jobs of a batch file that are neither done nor under way.", batch),
        tool(
            "merge",
            LaunchLocally,
            "Brings launches' work, committed or not, into the checkout's current branch. A conflict changes nothing.",
            merge,
        ),
        tool(
            "approve",
            Approve,
            "Approves the permission request that a session waits for.",
            |call, Decide { id, request }| async move { decide(&call.muster, &id, request.as_deref(), true).await },
        ),
        tool(
            "deny",
            Approve,
            "Denies the permission request that a session waits for.",
            |call, Decide { id, request }| async move { decide(&call.muster, &id, request.as_deref(), false).await },
        ),
    ]
}

#[derive(Deserialize, JsonSchema)]
struct Nothing {}

#[derive(Deserialize, JsonSchema)]
struct One {
    /// A launch id or a unique prefix of one, the agent's own id, or a name.
    id: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Resume {
    /// A launch id or a unique prefix of one, the agent's own id, or a name.
    id: String,
    /// Follows up with this message. A task then goes on as a task.
    prompt: Option<String>,
    /// A new cap in US dollars, counted from now.
    max_cost: Option<f64>,
    /// A new cap in tokens, counted from now.
    max_tokens: Option<u64>,
    /// A new limit on its memory, such as `4G`.
    memory: Option<muster_core::Size>,
}

#[derive(Deserialize, JsonSchema)]
struct Page {
    id: String,
    /// The `cursor` of the page before. Without it, the first page.
    #[serde(default)]
    cursor: u64,
}

#[derive(Deserialize, JsonSchema)]
struct Title {
    id: String,
    /// Cut to 100 characters.
    title: String,
}

#[derive(Deserialize, JsonSchema)]
struct Open {
    id: String,
    /// The terminal app, in place of the config's.
    app: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
struct Decide {
    id: String,
    /// Answers only if this is the request, as `waiting_for.request` names it.
    request: Option<String>,
}

/// A number of seconds, or a duration such as `10m`.
#[derive(Deserialize, JsonSchema)]
#[serde(untagged, expecting = "`timeout` must be a number of seconds, or a duration such as 10m")]
enum Timeout {
    Seconds(f64),
    Text(String),
}

fn duration(timeout: Option<Timeout>) -> Result<Option<Duration>> {
    let text = timeout.map(|timeout| match timeout {
        Timeout::Seconds(seconds) => seconds.to_string(),
        Timeout::Text(text) => text,
    });
    text.as_deref().map(crate::values::timeout).transpose()
}

/// A record, or several; each says so if the time ran out.
fn waited(waited: Waited, as_list: bool) -> Value {
    let mut records: Vec<Value> = waited.records.iter().map(|record| json!(record)).collect();
    if waited.timed_out {
        for record in &mut records {
            record["timed_out"] = true.into();
        }
    }
    if as_list || records.len() != 1 { records.into() } else { records.remove(0) }
}
