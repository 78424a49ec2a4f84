//! `muster run`.

use std::io::IsTerminal;
use std::path::PathBuf;
use std::sync::OnceLock;
use std::time::Duration;

use muster_core::{
    Fence, GitMode, JobVerdict, Kind, Level, Muster, Network, Outcome, Permissions, Preview, Record, Request, Sandbox,
    State, Step, TimeLimit,
};

use super::completions::{launches, machines};
use super::job::JobArgs;
use crate::failure::{Exit, Failure};
use crate::print::{Printer, plain, tell, write_stderr};
use crate::render;
use crate::signals::signalled;
use crate::values::{self, choice};

#[derive(clap::Args)]
#[command(after_help = "Example:\n  muster run shell --kind task --prompt 'uname -a' --wait\n  \
    muster run claude --name docs --level work --worktree --prompt 'Fix the broken links'")]
pub(crate) struct Args {
    #[arg(help = format!("{}, or a runtime from the config", values::runtime_names(|_| true)))]
    runtime: String,
    /// The first message, at most 512 KiB
    #[arg(long, allow_hyphen_values = true, value_name = "TEXT")]
    prompt: Option<String>,
    /// Read the first message from a file, or from standard input with `-`
    #[arg(long, conflicts_with = "prompt", value_name = "FILE")]
    prompt_file: Option<PathBuf>,
    /// A name to address it by
    #[arg(long)]
    name: Option<String>,
    /// A session is talked to; a task works through one prompt and exits [default: session]
    #[arg(long, value_parser = choice::<Kind>(Kind::WORDS))]
    kind: Option<Kind>,
    /// How far it is trusted [default: read]
    #[arg(long, group = "preset", value_parser = choice::<Level>(Level::WORDS))]
    level: Option<Level>,
    /// Work in a git worktree and branch of its own; naming an existing one uses it again
    #[arg(long, num_args = 0..=1, default_missing_value = "", value_name = "NAME")]
    worktree: Option<String>,
    /// Answer the agent's question about trusting the directory
    #[arg(long)]
    trust: bool,
    /// The model; OpenCode takes provider/model
    #[arg(long)]
    model: Option<String>,
    /// Wait for a task's end or a session's first turn, and add the answer
    #[arg(long)]
    wait: bool,
    /// Print what would be launched, and launch nothing
    #[arg(long)]
    dry_run: bool,

    /// Run one of the agent's slash commands, in place of a first message
    #[arg(long, help_heading = "Start", conflicts_with_all = ["prompt", "prompt_file"], value_name = "TEXT")]
    command: Option<String>,
    /// The directory to work in [default: the current one]
    #[arg(long, help_heading = "Start", value_name = "DIR", value_hint = clap::ValueHint::DirPath)]
    cwd: Option<PathBuf>,
    /// A directory by its name under [projects]
    #[arg(long, help_heading = "Start", conflicts_with = "cwd", value_name = "NAME")]
    project: Option<String>,
    /// The machine to launch on, from [machines]; in a checkout it implies --worktree, with private git
    #[arg(long, help_heading = "Start", value_name = "NAME", add = machines())]
    on: Option<String>,
    /// At max_concurrent, wait in line for a slot and return at once
    #[arg(long, help_heading = "Start")]
    queue: bool,
    /// Makes a retry safe: the same key gives the same launch
    #[arg(long, help_heading = "Start", allow_hyphen_values = true, value_name = "KEY")]
    request_key: Option<String>,

    /// Share the checkout's repository, or have one of its own [default: shared]
    #[arg(long, help_heading = "Worktree", value_parser = choice::<GitMode>(GitMode::WORDS))]
    git: Option<GitMode>,
    /// The commit, branch or launch to start from [default: HEAD]
    #[arg(long, help_heading = "Worktree", value_name = "REF")]
    base: Option<String>,
    /// The name of its branch [default: muster/NAME]
    #[arg(long, help_heading = "Worktree", value_name = "NAME")]
    branch: Option<String>,

    #[command(flatten)]
    job: JobArgs,
    /// Queue it until that launch is over, and start from its work; skip it if that went wrong
    #[arg(long, conflicts_with = "attach", help_heading = "Job", value_name = "ID", add = launches())]
    after: Option<String>,

    /// The same as --level read
    #[arg(long, group = "preset", help_heading = "Containment")]
    read_only: bool,
    /// The same as --level work
    #[arg(long, group = "preset", help_heading = "Containment")]
    write_here: bool,
    /// The same as --level open
    #[arg(long, group = "preset", help_heading = "Containment")]
    unrestricted: bool,
    /// When the agent asks before it uses a tool
    #[arg(long, conflicts_with = "preset", help_heading = "Containment", value_parser = choice::<Permissions>(Permissions::WORDS))]
    permissions: Option<Permissions>,
    /// What the kernel lets it write
    #[arg(long, conflicts_with = "preset", help_heading = "Containment", value_parser = choice::<Sandbox>(Sandbox::WORDS))]
    sandbox: Option<Sandbox>,
    /// Whose sandbox confines it [default: auto]
    #[arg(long, help_heading = "Containment", value_parser = choice::<Fence>(Fence::WORDS))]
    fence: Option<Fence>,
    /// Whether its commands have the network [default: off at read, on at work]
    #[arg(long, help_heading = "Containment", value_parser = choice::<Network>(Network::WORDS))]
    network: Option<Network>,
    /// Let its commands write one more directory; repeatable
    #[arg(long, help_heading = "Containment", value_name = "DIR", value_hint = clap::ValueHint::DirPath)]
    writable: Vec<PathBuf>,
    /// Keep the agent's hooks and MCP servers, inside Muster's fence
    #[arg(long, help_heading = "Containment")]
    unsealed: bool,
    #[command(flatten)]
    limits: super::limits::LimitArgs,

    /// The account to run under
    #[arg(long, help_heading = "Agent", value_name = "NAME")]
    identity: Option<String>,
    /// Give it a server from [mcp_servers], in place of the defaults; repeatable
    #[arg(long, help_heading = "Agent", value_name = "NAME")]
    mcp: Vec<String>,
    /// Give it no MCP server
    #[arg(long, conflicts_with = "mcp", help_heading = "Agent")]
    no_mcp: bool,
    /// Load an OpenCode plugin from [plugins], in place of the defaults; repeatable
    #[arg(long, help_heading = "Agent", value_name = "NAME")]
    plugin: Vec<String>,
    /// Load no plugin
    #[arg(long, conflicts_with = "plugin", help_heading = "Agent")]
    no_plugin: bool,
    /// Give it tools to launch helpers, which get no more than it has
    #[arg(long, help_heading = "Agent")]
    allow_launch: bool,
    /// Go on with a conversation, by the agent's own id
    #[arg(long, help_heading = "Agent", value_name = "ID")]
    resume: Option<String>,
    /// With --resume: go on in a copy
    #[arg(long, help_heading = "Agent")]
    fork_session: bool,
    /// The agent's program, by absolute path
    #[arg(long, help_heading = "Agent", value_name = "PATH")]
    executable: Option<PathBuf>,
    /// auto-approve-path, accept-bypass-warning, accept-cross-session or metadata=JSON; repeatable
    #[arg(long, help_heading = "Agent", value_name = "OPTION")]
    options: Vec<String>,

    /// Where the session runs; `muster hosts` lists them [default: auto]
    #[arg(long, help_heading = "Terminal")]
    host: Option<String>,
    /// Attach once it is reachable
    #[arg(long, conflicts_with_all = ["wait", "queue", "dry_run"], help_heading = "Terminal")]
    attach: bool,
    /// Open a terminal window onto it
    #[arg(long, num_args = 0..=1, default_missing_value = "auto", help_heading = "Terminal", value_name = "APP")]
    open: Option<String>,
    /// Deprecated: write --open APP
    #[arg(long, requires = "open", help_heading = "Terminal", value_name = "APP")]
    terminal: Option<String>,
    /// The title of its terminal
    #[arg(long, allow_hyphen_values = true, help_heading = "Terminal")]
    title: Option<String>,

    /// With --wait: stop it after this many seconds, or a duration such as 10m
    #[arg(long, requires = "wait", help_heading = "Ending", value_name = "T", value_parser = values::timeout)]
    timeout: Option<Duration>,
    /// Stop the session after its first turn
    #[arg(long, help_heading = "Ending")]
    once: bool,
    /// Stop the session after this long with no input, output, turn or viewer
    #[arg(long, help_heading = "Ending", value_name = "DUR")]
    idle_timeout: Option<TimeLimit>,
    /// Stop it this long after its start
    #[arg(long, help_heading = "Ending", value_name = "DUR")]
    ttl: Option<TimeLimit>,
    /// Run a shell command, unconfined, when it ends in any way
    #[arg(long, help_heading = "Ending", value_name = "CMD")]
    on_exit: Option<String>,

    /// Arguments for the agent, from its allow-list
    #[arg(last = true)]
    args: Vec<String>,
}

impl Args {
    fn into_request(self) -> Result<Request, Failure> {
        let chosen = |names: Vec<String>, none: bool| (none || !names.is_empty()).then_some(names);
        let presets = [(self.read_only, Level::Read), (self.write_here, Level::Work), (self.unrestricted, Level::Open)];
        let app = self.open.clone().filter(|app| app != "auto");
        if app.is_some() && self.terminal.is_some() {
            return Err(Failure::usage("`--open APP` and `--terminal` each name the app", "Keep only `--open APP`."));
        }
        let mut request = Request::new(self.runtime);
        request.prompt = values::message(self.prompt, self.prompt_file.as_deref())?;
        request.command = self.command;
        request.writable = self.writable;
        request.unsealed = self.unsealed;
        request.kind = self.kind.unwrap_or_default();
        request.level = self.level.or(presets.into_iter().find_map(|(is_given, level)| is_given.then_some(level)));
        request.options = self.options.into_iter().chain(self.trust.then(|| "auto-approve-path".to_owned())).collect();
        request.name = self.name;
        request.on = self.on;
        request.cwd = self.cwd;
        request.project = self.project;
        request.worktree = self.worktree;
        request.git = self.git;
        request.base = self.base;
        request.branch = self.branch;
        request.queue = self.queue;
        request.request_key = self.request_key;
        request.permissions = self.permissions;
        request.sandbox = self.sandbox;
        request.fence = self.fence;
        request.network = self.network;
        request.limits = self.limits.options(self.network)?;
        request.model = self.model;
        request.identity = self.identity;
        request.executable = self.executable;
        request.mcp = chosen(self.mcp, self.no_mcp);
        request.plugin = chosen(self.plugin, self.no_plugin);
        request.resume = self.resume;
        request.fork_session = self.fork_session;
        request.allow_launch = self.allow_launch;
        request.host = self.host;
        request.title = self.title;
        request.open = self.open.is_some();
        request.terminal = app.or(self.terminal);
        request.once = self.once;
        request.idle_timeout = self.idle_timeout;
        request.ttl = self.ttl;
        request.on_exit = self.on_exit;
        request.args = self.args;
        request.after = self.after;
        self.job.fill(&mut request);
        Ok(request)
    }
}

pub(super) async fn run(args: Args, muster: &Muster, printer: &Printer) -> Result<Exit, Failure> {
    if args.terminal.is_some() {
        tell("`--terminal APP` is deprecated; write `--open APP`");
    }
    let Args { wait, timeout, attach, dry_run, .. } = args;
    let request = args.into_request()?;
    let muster = &timeout.map_or_else(|| muster.clone(), |limit| muster.clone().with_lock_timeout(limit));
    if dry_run {
        return printer.print(&muster.dry_run(request).await?, preview);
    }
    if wait && request.prompt.is_none() && request.command.is_none() {
        return Err(Failure::usage("`--wait` has no turn to wait for", "Add `--prompt` or `--prompt-file`."));
    }
    if attach && (request.kind == Kind::Task || !std::io::stdin().is_terminal()) {
        return Err(Failure::usage(
            "`--attach` needs a session, and a terminal",
            "Leave it out; `muster output --follow` shows any launch.",
        ));
    }
    let has_no_level = request.level.is_none() && request.permissions.is_none() && request.sandbox.is_none();
    let mut signalled = std::pin::pin!(signalled()?);
    let (is_watched, own) = (std::io::stderr().is_terminal(), OnceLock::new());
    let on_step = |step: Step| {
        own.get_or_init(|| {
            if is_watched {
                tell_dropped(muster, &step.launch_id);
            }
            step.launch_id
        });
        show_step(is_watched, &step.text);
    };
    let started = tokio::select! {
        started = muster.run_with_steps(request, &on_step) => Ok(started),
        exit = &mut signalled => Err(exit),
    };
    show_step(is_watched, "");
    let record = match started {
        Ok(started) => started?,
        Err(exit) => return give_up(muster, own.get().map(String::as_str), exit).await,
    };
    record.warnings.iter().map(plain).for_each(tell);
    if has_no_level && is_watched && record.level == Some(Level::Read) {
        tell("the level is `read`, so it cannot change your files; `--level work` lets it");
    }
    if wait {
        return answer_or_signal(muster, &record, timeout, printer, signalled).await;
    }
    printer.print(&record, render::record)?;
    if attach {
        if record.state == State::Queued {
            muster.wait(std::slice::from_ref(&record.launch_id), muster_core::Until::Idle, None).await?;
        }
        muster.attach(&record.launch_id).await?;
    }
    Ok(Exit::Success)
}

/// One line about what the launch does without, before its agent starts.
fn tell_dropped(muster: &Muster, launch: &str) {
    const NAMED: usize = 3;
    let record = match muster.show(launch) {
        Ok(record) if record.dropped.is_empty() => return,
        Ok(record) => record,
        Err(error) => return tell(error),
    };
    let mut kinds: Vec<&str> = Vec::new();
    for dropped in &record.dropped {
        if !kinds.contains(&dropped.what.as_str()) {
            kinds.push(&dropped.what);
        }
    }
    let more = if kinds.len() > NAMED { format!(" and {} more", kinds.len() - NAMED) } else { String::new() };
    kinds.truncate(NAMED);
    tell(plain(format_args!(
        "dropped: {}{more}; `muster show {}` has the cures",
        kinds.join(", "),
        render::label(&record)
    )));
}

/// Waits for the first answer. A signal stops a task, and leaves a session running.
pub(super) async fn answer_or_signal(
    muster: &Muster,
    started: &Record,
    timeout: Option<Duration>,
    printer: &Printer,
    signalled: impl Future<Output = Exit>,
) -> Result<Exit, Failure> {
    tokio::select! {
        exit = await_answer(muster, started, timeout, printer) => exit,
        exit = signalled => give_up(muster, (started.kind == Kind::Task).then_some(&started.launch_id), exit).await,
    }
}

async fn await_answer(
    muster: &Muster,
    started: &Record,
    timeout: Option<Duration>,
    printer: &Printer,
) -> Result<Exit, Failure> {
    let waited = match muster.first_answer(&started.launch_id, timeout).await {
        Err(error) if error.kind() == muster_core::ErrorKind::Timeout => {
            tell(format_args!("{error} `muster stop {}` ends this one.", started.launch_id));
            return Ok(Exit::TimedOut);
        }
        waited => waited?,
    };
    let record = &waited.records[0];
    printer.print(record, render::record)?;
    Ok(match &record.last_turn {
        _ if waited.timed_out => {
            tell("the time ran out, and the launch was stopped");
            Exit::TimedOut
        }
        Some(turn) if record.state != State::Unknown && !is_cut_short(record) => {
            Exit::of_turn(turn, record.check, &render::label(record))
        }
        _ => {
            tell(
                record
                    .error
                    .clone()
                    .unwrap_or_else(|| format!("it ended without an answer: {}", render::state(record))),
            );
            Exit::Failure
        }
    })
}

/// Whether it ended between a turn and the check or the retry that was to follow, or at a cap.
fn is_cut_short(record: &Record) -> bool {
    let is_completed = record.last_turn.as_ref().is_some_and(|turn| turn.outcome == Outcome::Completed);
    use muster_core::EndReason::{Budget, Cancelled, Memory, NodeFailure, Preempted, TimeLimit};
    matches!(record.end_reason, Some(Budget | Memory | Cancelled | TimeLimit | Preempted | NodeFailure))
        || (is_completed && matches!(record.verdict, Some(JobVerdict::Stopped | JobVerdict::Failed)))
}

async fn give_up(muster: &Muster, launch: Option<&str>, exit: Exit) -> Result<Exit, Failure> {
    if let Some(launch) = launch {
        muster.stop(launch).await?;
        tell(format_args!("interrupted; the launch {launch} was stopped"));
    }
    Ok(exit)
}

/// Keeps the step on one line of the terminal. An empty one clears it.
pub(super) fn show_step(is_watched: bool, step: &str) {
    if is_watched && std::env::var("TERM").is_ok_and(|term| term != "dumb") {
        let text = if step.is_empty() { String::new() } else { format!("[muster] {}…", plain(step)) };
        write_stderr(&format!("\r\x1b[K{text}"));
    }
}

fn preview(plan: &Preview) -> String {
    let list = |items: Vec<String>| (!items.is_empty()).then(|| items.join("\n"));
    let fence = plan.fence.as_ref();
    let gaps = fence.map(|fence| fence.gaps.iter().map(|gap| gap.as_str()).collect::<Vec<_>>().join(", "));
    let fields = [
        ("machine", plan.machine.clone()),
        ("host", plan.host.clone()),
        ("directory", Some(render::path(&plan.cwd))),
        ("branch", plan.worktree.as_ref().map(render::branch)),
        ("base", plan.worktree.as_ref().and_then(|worktree| worktree.base.clone())),
        ("after", plan.after.clone()),
        ("group", plan.group.clone()),
        ("check", plan.check.clone()),
        ("attempts", plan.attempts.map(|attempts| attempts.to_string())),
        ("retries", (plan.retries > 0).then(|| plan.retries.to_string())),
        ("cap", render::caps(plan.max_cost, plan.max_tokens)),
        ("warnings", list(plan.warnings.clone())),
        ("level", Some(format!("{}, {}", plan.permissions, plan.sandbox))),
        ("fence", Some(fence.map_or("none".to_owned(), |fence| format!("by {}, network {}", fence.by, fence.network)))),
        ("gaps", gaps),
        ("writable", fence.and_then(|fence| list(fence.writable.iter().map(|dir| render::path(dir)).collect()))),
        ("limits", plan.limits.as_ref().and_then(render::limits)),
        ("hosts", plan.limits.as_ref().and_then(render::hosts)),
        ("its model", (!plan.agent_hosts.is_empty()).then(|| render::joined(&plan.agent_hosts))),
        (
            "hidden",
            list(
                plan.hidden.paths.iter().map(|path| render::path(path)).chain(plan.hidden.variables.clone()).collect(),
            ),
        ),
        ("mcp", list(plan.mcp.clone())),
        ("dropped", render::dropped(&plan.dropped)),
        ("command", Some(plan.argv.iter().map(plain).collect::<Vec<_>>().join(" "))),
        ("sets", Some(plan.env_set.join(" "))),
        ("unsets", Some(plan.env_removed.join(" "))),
    ];
    format!("would launch a {} {}\n{}", plan.runtime, plan.kind, render::fields(&fields))
}
