//! The tools. Each gives the JSON that the command of the same name prints.

use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use muster_core::{
    BatchOptions, Error, ErrorKind, Kind, MergeOptions, Muster, ReportOptions, Request, Result, ResumeOptions,
    SendOptions, Until, Waited,
};
use rmcp::model::ToolAnnotations;
use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::sync::{RwLock, watch};

use crate::results::{self, decide, interrupt, is_in, listed, opened, scope, titled};

/// The most of an output or a diff that a result holds. Escaped twice, it still fits a message.
const TEXT_LIMIT: usize = 512 << 10;
/// About as many records as fit a message.
const LIST_LIMIT: usize = 1000;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Access {
    Read,
    Launch,
    /// Not for a remote caller or a delegating agent.
    LaunchLocally,
    Approve,
}

pub(super) struct Call {
    pub muster: Muster,
    /// What to report as the progress.
    pub step: watch::Sender<String>,
    pub launching: Arc<RwLock<()>>,
}

type Pending = Pin<Box<dyn Future<Output = Result<Value>> + Send>>;

pub(super) struct Tool {
    pub listing: rmcp::model::Tool,
    pub access: Access,
    pub run: Box<dyn Fn(Call, Value) -> Pending + Send + Sync>,
}

fn tool<A, F>(name: &'static str, access: Access, about: &'static str, run: fn(Call, A) -> F) -> Tool
where
    A: DeserializeOwned + JsonSchema + Send + 'static,
    F: Future<Output = Result<Value>> + Send + 'static,
{
    let listing = rmcp::model::Tool::new(name, about, super::schema::of::<A>())
        .annotate(ToolAnnotations::new().read_only(access == Access::Read));
    let run = move |call, arguments| -> Pending {
        let arguments = read(name, arguments);
        Box::pin(async move { run(call, arguments?).await })
    };
    Tool { listing, access, run: Box::new(run) }
}

/// Serde does not say which argument it could not read. It is the one without which the error is another.
fn read<A: DeserializeOwned>(tool: &str, arguments: Value) -> Result<A> {
    A::deserialize(&arguments).map_err(|cause| {
        let cause = cause.to_string();
        let is_at_fault = |name: &&String| {
            let mut others = arguments.clone();
            if let Some(others) = others.as_object_mut() {
                others.shift_remove(*name);
            }
            !cause.starts_with("missing field")
                && !A::deserialize(others).is_err_and(|other| other.to_string() == cause)
        };
        let message = match arguments.as_object().and_then(|given| given.keys().find(is_at_fault)) {
            Some(name) => format!("the argument `{name}` of `{tool}` is wrong: {cause}"),
            None => format!("the arguments of `{tool}` are wrong: {cause}"),
        };
        Error::new(ErrorKind::Usage, message)
    })
}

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
struct Report {
    /// Only this group's jobs, in place of those of the last 24 hours.
    group: Option<String>,
    /// The machine, by its name in the config, or `all`. The default is this one.
    on: Option<String>,
}

async fn report(call: Call, Report { group, on }: Report) -> Result<Value> {
    let mut options = ReportOptions::default();
    options.group = group;
    let muster = scope(&call.muster, on.as_deref(), None)?;
    let mut report = blocking(move || muster.report(&options)).await?;
    // The totals still count them all.
    report.jobs.truncate(LIST_LIMIT / 2);
    Ok(json!(report))
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Batch {
    /// The TOML file.
    file: std::path::PathBuf,
    /// Only checks it, and says what would start.
    #[serde(default)]
    dry_run: bool,
}

async fn batch(call: Call, Batch { file, dry_run }: Batch) -> Result<Value> {
    let (muster, mut options) = (call.muster.clone(), BatchOptions::default());
    options.dry_run = dry_run;
    Ok(json!(call.to_completion(async move { muster.batch(&file, &options).await }).await?))
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Merge {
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

async fn merge(call: Call, Merge { ids, group, force, squash, dry_run }: Merge) -> Result<Value> {
    let (muster, mut options) = (call.muster.clone(), MergeOptions::default());
    options.group = group;
    options.force = force;
    options.squash = squash;
    options.dry_run = dry_run;
    Ok(json!(call.to_completion(async move { muster.merge(&ids, &options).await }).await?))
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

#[derive(Deserialize, JsonSchema)]
struct List {
    kind: Option<Kind>,
    /// Leaves out those that have ended.
    #[serde(default)]
    live: bool,
    /// Only so many of the newest. Without it, more than 1000 are refused.
    limit: Option<usize>,
    /// Only the launches of this group.
    group: Option<String>,
    /// The machine, by its name in the config, or `all`. The default is this one.
    on: Option<String>,
}

async fn list(call: Call, args: List) -> Result<Value> {
    blocking(move || list_now(&call.muster, args)).await
}

/// Another machine may take seconds to answer, and other calls must go on meanwhile.
async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(|cause| Error::new(ErrorKind::System, cause.to_string()))?
}

fn list_now(muster: &Muster, List { kind, live, limit, group, on }: List) -> Result<Value> {
    let muster = scope(muster, on.as_deref(), group.as_deref())?;
    let mut records = match &group {
        _ if live => muster.list_live(),
        Some(_) => muster.list(),
        None => muster.list_newest(limit.unwrap_or(LIST_LIMIT + 1), kind),
    }?;
    records.retain(|record| kind.is_none_or(|kind| record.kind == kind) && is_in(record, group.as_deref()));
    if limit.is_none() && records.len() > LIST_LIMIT {
        let message = format!("there are more launches than the limit of {LIST_LIMIT}");
        return Err(Error::new(ErrorKind::Refused, message).with_cure("Give `live` or `limit`."));
    }
    Ok(listed(&records[records.len().saturating_sub(limit.unwrap_or(LIST_LIMIT))..], &muster.take_unreachable()))
}

/// Keeps the end of what is written to it.
#[derive(Default)]
struct Tail {
    bytes: VecDeque<u8>,
    is_cut: bool,
}

impl std::io::Write for Tail {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.bytes.extend(bytes);
        let excess = self.bytes.len().saturating_sub(TEXT_LIMIT);
        self.bytes.drain(..excess);
        self.is_cut |= excess > 0;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

impl Tail {
    fn result(mut self, id: &str, field: &str) -> Value {
        json!({"id": id, field: String::from_utf8_lossy(self.bytes.make_contiguous()), "truncated": self.is_cut})
    }
}

async fn output(call: Call, One { id }: One) -> Result<Value> {
    let (record, mut tail) = (call.muster.show(&id)?, Tail::default());
    call.muster.output_tail(&record.launch_id, TEXT_LIMIT as u64 + 1, &mut tail).await?;
    Ok(tail.result(&record.id, "output"))
}

async fn diff(call: Call, One { id }: One) -> Result<Value> {
    let diff = move || {
        let (record, mut tail) = (call.muster.show(&id)?, Tail::default());
        call.muster.diff(&record.launch_id, &mut tail)?;
        Ok(tail.result(&record.id, "diff"))
    };
    blocking(diff).await
}

#[derive(Deserialize, JsonSchema)]
struct Wait {
    /// The launch to wait for.
    id: Option<String>,
    /// Several, in place of `id`. The result is then a list, unless `any` is set.
    #[serde(default)]
    ids: Vec<String>,
    /// The jobs of this group, in place of `id`.
    group: Option<String>,
    until: Option<Until>,
    /// Returns with the first that gets there.
    #[serde(default)]
    any: bool,
    /// Gives up after this long, and sets `timed_out`. Seconds, or a duration such as `10m`.
    timeout: Option<Timeout>,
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

async fn wait(call: Call, args: Wait) -> Result<Value> {
    let (as_list, until, timeout) =
        (args.id.is_none() && !args.any, args.until.unwrap_or_default(), duration(args.timeout)?);
    let ids: Vec<String> = args.id.into_iter().chain(args.ids).collect();
    if ids.is_empty() && args.group.is_none() {
        return Err(Error::new(ErrorKind::Usage, "there is nothing to wait for").with_cure("Give `id` or `ids`."));
    }
    let wait = results::Wait { ids, group: args.group.as_deref(), until, any: args.any, timeout };
    Ok(waited(results::wait(&call.muster, wait).await?, as_list))
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Run {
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

impl Call {
    /// A launch or a merge that has begun is seen through, even if the call is cancelled or the client leaves.
    async fn to_completion<T: Send + 'static>(
        &self,
        launch: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<T> {
        let under_way = Arc::clone(&self.launching).read_owned().await;
        let task = tokio::spawn(async move { (launch.await, under_way).0 });
        task.await.map_err(|cause| Error::new(ErrorKind::LaunchUnknown, cause.to_string()))?
    }
}

async fn run(call: Call, args: Run) -> Result<Value> {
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
struct Message {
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

async fn send(call: Call, args: Message) -> Result<Value> {
    let mut options = SendOptions::default();
    options.wait = args.wait;
    options.typed = args.typed;
    options.timeout = duration(args.timeout)?;
    options.command = args.command;
    Ok(json!(call.muster.send(&args.id, &args.text, &options).await?))
}
