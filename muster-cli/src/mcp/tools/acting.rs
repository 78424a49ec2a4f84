//! The longer of the tools that launch, send and merge.

use muster_core::{BatchOptions, Error, ErrorKind, MergeOptions, Request, Result, SendOptions};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Timeout, duration, waited};
use crate::mcp::tool::Call;

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct Batch {
    /// The TOML file.
    file: std::path::PathBuf,
    /// Only checks it, and says what would start.
    #[serde(default)]
    dry_run: bool,
}

pub(super) async fn batch(call: Call, Batch { file, dry_run }: Batch) -> Result<Value> {
    let (muster, mut options) = (call.muster.clone(), BatchOptions::default());
    options.dry_run = dry_run;
    Ok(json!(call.to_completion(async move { muster.batch(&file, &options).await }).await?))
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct Merge {
    /// The launches, in the order to merge them.
    ids: Vec<String>,
    /// Also the good work of this group.
    group: Option<String>,
    /// Also takes work whose check failed.
    #[serde(default)]
    force: bool,
    /// Makes one commit of each launch's work, in place of a merge commit.
    #[serde(default)]
    squash: bool,
    /// Only says which would conflict.
    #[serde(default)]
    dry_run: bool,
}

pub(super) async fn merge(call: Call, Merge { ids, group, force, squash, dry_run }: Merge) -> Result<Value> {
    let (muster, mut options) = (call.muster.clone(), MergeOptions::default());
    options.group = group;
    options.force = force;
    options.squash = squash;
    options.dry_run = dry_run;
    Ok(json!(call.to_completion(async move { muster.merge(&ids, &options).await }).await?))
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct Run {
    #[serde(flatten)]
    request: Request,
    /// Waits for a task's end or a session's first turn, and adds `answer`.
    #[serde(default)]
    wait: bool,
    /// With `wait`: stops the launch after this long. Seconds, or a duration such as `10m`.
    timeout: Option<Timeout>,
    /// Gives the plan, and launches nothing.
    #[serde(default)]
    dry_run: bool,
}

pub(super) async fn run(call: Call, args: Run) -> Result<Value> {
    let (muster, step, timeout) = (call.muster.clone(), call.step.clone(), duration(args.timeout)?);
    if args.dry_run {
        return Ok(json!(muster.dry_run(args.request).await?));
    }
    if (args.wait && args.request.prompt.is_none() && args.request.command.is_none())
        || (timeout.is_some() && !args.wait)
    {
        return Err(
            Error::new(ErrorKind::Usage, "`wait` needs `prompt`, and `timeout` needs `wait`").with_cure("Add that.")
        );
    }
    let launch =
        async move { muster.run_with_steps(args.request, &|now| step.send_modify(|text| *text = now.text)).await };
    let record = call.to_completion(launch).await?;
    if !args.wait {
        return Ok(json!(record));
    }
    call.step.send_replace(format!("waiting for the answer of {}", record.launch_id));
    Ok(waited(call.muster.first_answer(&record.launch_id, timeout).await?, false))
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct Message {
    id: String,
    /// The message, at most 512 KiB.
    text: String,
    /// Waits for the turn that answers it, and adds `answer`.
    #[serde(default)]
    wait: bool,
    /// Types it as the user, once the agent is idle.
    #[serde(default, rename = "type")]
    typed: bool,
    /// The text is one of the agent's slash commands, such as `/compact`, and is run once it is idle.
    #[serde(default)]
    command: bool,
    /// For the delivery and the wait together. Seconds, or a duration such as `10m`.
    timeout: Option<Timeout>,
}

pub(super) async fn send(call: Call, args: Message) -> Result<Value> {
    let mut options = SendOptions::default();
    options.wait = args.wait;
    options.typed = args.typed;
    options.timeout = duration(args.timeout)?;
    options.command = args.command;
    Ok(json!(call.muster.send(&args.id, &args.text, &options).await?))
}
