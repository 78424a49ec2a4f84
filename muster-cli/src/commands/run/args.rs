//! The flags of `muster run`, and the request that they make.

use std::path::PathBuf;
use std::time::Duration;

use muster_core::{Fence, GitMode, Kind, Level, Network, Permissions, Request, Sandbox, TimeLimit};

use crate::commands::completions::{launches, machines};
use crate::commands::job::JobArgs;
use crate::commands::limits::LimitArgs;
use crate::failure::Failure;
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
    pub(super) wait: bool,
    /// Print what would be launched, and launch nothing
    #[arg(long)]
    pub(super) dry_run: bool,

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
    limits: LimitArgs,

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
    pub(super) attach: bool,
    /// Open a terminal window onto it
    #[arg(long, num_args = 0..=1, default_missing_value = "auto", help_heading = "Terminal", value_name = "APP")]
    open: Option<String>,
    /// Deprecated: write --open APP
    #[arg(long, requires = "open", help_heading = "Terminal", value_name = "APP")]
    pub(super) terminal: Option<String>,
    /// The title of its terminal
    #[arg(long, allow_hyphen_values = true, help_heading = "Terminal")]
    title: Option<String>,

    /// With --wait: stop it after this many seconds, or a duration such as 10m
    #[arg(long, requires = "wait", help_heading = "Ending", value_name = "T", value_parser = values::timeout)]
    pub(super) timeout: Option<Duration>,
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
    pub(super) fn into_request(self) -> Result<Request, Failure> {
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
