//! The command line. Each verb that does more than call and print has a file of its own.

mod batch;
pub(crate) mod completions;
mod decide;
mod doctor;
mod events;
mod help;
mod identities;
mod init;
mod job;
mod limits;
mod list;
mod machines;
mod merge;
mod prune;
mod report;
mod resume;
mod run;
mod sandbox;
mod send;
mod stop;
mod transcript;
mod wait;

use std::io::{IsTerminal, Write};

use clap::{ArgAction, CommandFactory};
use muster_core::Muster;

use self::completions::launches;
use crate::failure::{Exit, Failure};
use crate::print::{Format, Printer, Text, plain, tell};
use crate::visible::Content;
use crate::{demo, mcp, render, results, top};

/// Launch coding agents, confined by the kernel, and talk to them
#[derive(clap::Parser)]
#[command(name = "muster", version, disable_version_flag = true, max_term_width = 100)]
#[command(after_help = "Example:\n  muster run claude --name docs --level work --prompt 'Fix the broken links'\n\n\
    An ID is a launch id or a unique prefix of one, the agent's own id, or a name.\n\
    With @NAME after it, it is a launch on that machine.")]
pub(crate) struct Arguments {
    #[command(subcommand)]
    pub command: Option<Command>,
    /// How to print results [default: human on a terminal, json otherwise]
    #[arg(long, global = true, ignore_case = true, hide_possible_values = true, value_name = "json|human")]
    pub format: Option<Format>,
    /// Print version
    #[arg(short = 'v', long, short_alias = 'V', action = ArgAction::Version)]
    version: (),
}

/// The command line, with its help.
pub(crate) fn command() -> clap::Command {
    let command = Arguments::command();
    let template = help::template(&command);
    command.help_template(template)
}

#[derive(clap::Args)]
pub(crate) struct One {
    /// The launch
    #[arg(add = launches())]
    id: String,
}

// Only the command that is used gets its arguments built, so each one's description must stand here.
#[derive(clap::Subcommand)]
#[command(defer = true)]
pub(crate) enum Command {
    /// Try Muster in a throw-away repository, with a script in place of an agent
    #[command(after_help = "Example:\n  muster demo")]
    Demo,
    /// Write a .muster.toml that suits this project, and offer a config of your own
    Init(init::Args),
    /// Launch an agent, and return once it can be reached
    Run(Box<run::Args>),
    /// Queue the jobs of a TOML file, or of a directory of prompt files
    ///
    /// Run again, it starts only what is not done. With --wait it exits 0 if all went well, 4 if only checks failed, and 1 otherwise.
    Batch(Box<batch::Args>),
    /// Say what happened, and what needs you
    Report(report::Args),
    /// List launches, oldest first
    List(list::Args),
    /// Show one launch's record
    #[command(after_help = "Example:\n  muster show docs")]
    Show(One),
    /// Watch and steer every launch from one screen
    #[command(after_help = "Example:\n  muster top\n  muster top --on all")]
    Top(machines::On),
    /// Send a message to a session, and report only what is known to have arrived
    Send(send::Args),
    /// Print the last answer, also after the end
    #[command(after_help = "Example:\n  muster answer docs")]
    Answer(One),
    /// Print a task's output, or a session's scrollback and screen
    #[command(after_help = "Example:\n  muster output docs --follow")]
    Output {
        #[command(flatten)]
        launch: One,
        /// Go on until the launch ends
        #[arg(long, short)]
        follow: bool,
    },
    /// Print the conversation: messages, answers, tool calls, permissions and errors
    ///
    /// It prints text, or one line of JSON for each entry with `--format json`.
    Transcript(transcript::Args),
    /// Wait for launches to end, or to finish their turn
    ///
    /// Exits 0 however they ended, 2 if an id names no launch, and 124 if the time runs out.
    Wait(wait::Args),
    /// Join a session's terminal
    ///
    /// Detach with Ctrl-B and then d in tmux, and with Ctrl-\ in any other host.
    #[command(after_help = "Example:\n  muster attach docs")]
    Attach(One),
    /// Open a terminal window onto a session
    #[command(after_help = "Example:\n  muster open docs ghostty")]
    Open {
        #[command(flatten)]
        launch: One,
        /// terminal, iterm2, ghostty, or an app from the config [default: the config's `terminal`]
        app: Option<String>,
    },
    /// Approve the permission request that a session waits for
    #[command(after_help = "Example:\n  muster approve docs")]
    Approve(decide::Args),
    /// Deny the permission request that a session waits for, or close its dialog
    #[command(after_help = "Example:\n  muster deny docs")]
    Deny(decide::Args),
    /// Cut a session's turn short
    #[command(after_help = "Example:\n  muster interrupt docs")]
    Interrupt(One),
    /// Set the title of a session's terminal
    #[command(after_help = "Example:\n  muster title docs 'Link check'")]
    Title {
        #[command(flatten)]
        launch: One,
        /// The title
        #[arg(allow_hyphen_values = true)]
        text: String,
    },
    /// Show all that changed in a launch's worktree: committed, uncommitted and untracked
    #[command(after_help = "Example:\n  muster diff docs --stat")]
    Diff {
        #[command(flatten)]
        launch: One,
        /// One line for each file, in place of the patch
        #[arg(long)]
        stat: bool,
    },
    /// Print the directory that a launch works in
    #[command(after_help = "Example:\n  code \"$(muster path docs)\"")]
    Path(One),
    /// Run a command in a launch's directory and inside its fence, also after its end
    ///
    /// Its exit status is the command's.
    #[command(after_help = "Example:\n  muster exec docs -- npm test")]
    Exec {
        #[command(flatten)]
        launch: One,
        #[command(flatten)]
        limits: limits::LimitArgs,
        /// The command and its arguments
        #[arg(trailing_var_arg = true, required = true, value_name = "CMD")]
        command: Vec<std::ffi::OsString>,
    },
    /// List the hosts that a launch with an allow-list has reached, and was refused
    #[command(after_help = "Example:\n  muster network docs")]
    Network(One),
    /// Admit a host to the allow-list of a launch that runs
    Allow(limits::Allow),
    /// Bring launches' work, committed or not, into the checkout's current branch
    ///
    /// A conflict changes nothing and exits 1; the other launches are still merged.
    Merge(merge::Args),
    /// End launches, with every process that they started
    Stop(stop::Args),
    /// Open ended launches again, or follow up on them, in the same conversation and directory
    Resume(resume::Args),
    /// Print a line for each change of state, in order
    Events(events::Args),
    /// Remove what crashes left and, if asked, old launches
    ///
    /// A worktree goes with its launch's record, and only if it holds nothing uncommitted or unmerged.
    Prune(prune::Args),
    /// Run one command inside the fence that an agent's commands get
    ///
    /// Its exit status is the command's.
    Sandbox(sandbox::Args),
    /// List the hosts, and why any is unavailable
    #[command(after_help = "Example:\n  muster hosts")]
    Hosts,
    /// List the machines that you can launch on, or why one cannot be reached
    #[command(after_help = "Example:\n  muster machines")]
    Machines,
    /// Check the config, hosts, agents, fence, plugins and leftovers
    #[command(after_help = "Example:\n  muster doctor\n  muster doctor --self-test")]
    Doctor(doctor::Args),
    /// List the accounts that agents can run under
    #[command(after_help = "Example:\n  muster identities")]
    Identities,
    /// Make an account for an agent to run under, and log it in
    SetupIdentity(identities::Setup),
    /// Serve Muster's tools over MCP, on standard input and output
    ///
    /// Without flags, the tools only read.
    Mcp(mcp::Args),
    /// Print a script that completes commands, flags and the names of launches
    Completions(completions::Args),
}

pub(crate) async fn run(command: Option<Command>, muster: Muster, printer: &Printer) -> Result<Exit, Failure> {
    let Some(command) = command else { return without_command(muster, printer).await };
    // `top` has the screen, and shows an outage there.
    let muster =
        if matches!(command, Command::Top(_)) { muster } else { muster.with_outage_notices(|notice| tell(notice)) };
    if matches!(command, Command::Run(_) | Command::Batch(_) | Command::Hosts) {
        muster.warnings().into_iter().for_each(tell);
    }
    match command {
        Command::Run(args) => boxed(|| run::run(*args, &muster, printer)).await,
        Command::Batch(args) => boxed(|| batch::run(*args, &muster, printer)).await,
        Command::Report(args) => report::run(args, &muster, printer),
        Command::List(args) => list::run(args, &muster, printer),
        Command::Show(One { id }) => printer.print(&muster.show(&id)?, render::record),
        Command::Top(on) => top::run(on.select(&muster)?).await,
        Command::Send(args) => send::run(args, &muster, printer).await,
        Command::Answer(One { id }) => {
            writeln!(Text::stdout(Content::Output), "{}", muster.answer(&id)?)?;
            Ok(Exit::Success)
        }
        Command::Output { launch: One { id }, follow } => {
            let mut out = Text::stdout(Content::Output);
            let written =
                if follow { muster.follow_output(&id, &mut out).await } else { muster.output(&id, &mut out).await };
            out.finish(written)
        }
        Command::Transcript(args) => transcript::run(args, &muster, printer).await,
        Command::Wait(args) => wait::run(args, &muster, printer).await,
        Command::Attach(One { id }) => Ok(muster.attach(&id).await.map(|()| Exit::Success)?),
        Command::Open { launch: One { id }, app } => {
            let record = muster.open(&id, app.as_deref()).await?;
            printer.print(&results::opened(&record), |_| format!("opened {}", render::label(&record)))
        }
        Command::Approve(args) => decide::run(args, true, &muster, printer).await,
        Command::Deny(args) => decide::run(args, false, &muster, printer).await,
        Command::Interrupt(One { id }) => {
            let result = results::interrupt(&muster, &id).await?;
            printer.print(&result, |result| {
                if result["interrupted"] == true { "interrupted" } else { "it was idle" }.to_owned()
            })
        }
        Command::Title { launch: One { id }, text } => {
            let record = muster.title(&id, &text).await?;
            printer.print(&results::titled(&record), |_| plain(record.title.as_deref().unwrap_or_default()))
        }
        Command::Diff { launch: One { id }, stat } => {
            let mut out = Text::stdout(Content::Patch);
            let written = if stat { muster.diff_stat(&id, &mut out) } else { muster.diff(&id, &mut out) };
            out.finish(written)
        }
        Command::Path(One { id }) => {
            let path = muster.path(&id)?;
            let printer = printer.preferring_text();
            if printer.is_human() {
                writeln!(Text::stdout(Content::Patch), "{}", path.display())?;
                return Ok(Exit::Success);
            }
            printer.print(&serde_json::json!({"path": path}), |_| String::new())
        }
        Command::Exec { launch: One { id }, limits, command } => {
            let limits = limits.options(None)?;
            let status = boxed(|| muster.exec(&id, &limits, &command)).await;
            muster.take_notices().into_iter().for_each(tell);
            Ok(Exit::Status(status?))
        }
        Command::Network(One { id }) => boxed(|| limits::network(&id, &muster, printer)).await,
        Command::Allow(args) => boxed(|| limits::allow(args, &muster, printer)).await,
        Command::Merge(args) => merge::run(args, &muster, printer).await,
        Command::Demo => boxed(demo::run).await,
        Command::Init(args) => init::run(args, &muster, printer),
        Command::Stop(args) => stop::run(args, &muster, printer).await,
        Command::Resume(args) => boxed(|| resume::run(args, &muster, printer)).await,
        Command::Events(args) => events::run(args, &muster, printer).await,
        Command::Prune(args) => prune::run(args, &muster, printer).await,
        Command::Sandbox(args) => sandbox::run(args, &muster, printer).await,
        Command::Hosts => doctor::hosts(&muster, printer).await,
        Command::Machines => boxed(|| machines::run(&muster, printer)).await,
        Command::Doctor(args) => doctor::run(args, &muster, printer).await,
        Command::Identities => identities::list(&muster, printer),
        Command::SetupIdentity(args) => identities::set_up(args, &muster, printer).await,
        Command::Mcp(args) => boxed(|| mcp::run(args, muster, printer)).await,
        Command::Completions(args) => completions::run(args),
    }
}

/// Keeps a large future, and the frame that polls it, out of every other command's stack.
#[inline(never)]
fn boxed<'a, F: Future + 'a>(verb: impl FnOnce() -> F) -> std::pin::Pin<Box<dyn Future<Output = F::Output> + 'a>> {
    Box::pin(verb())
}

/// A person gets help, and a program gets the MCP server.
async fn without_command(muster: Muster, printer: &Printer) -> Result<Exit, Failure> {
    if !std::io::stdin().is_terminal() {
        return boxed(|| mcp::run(mcp::Args::default(), muster, printer)).await;
    }
    command().print_help()?;
    writeln!(anstream::stdout(), "\n{}", render::records(&muster.list_live()?).trim_end())?;
    Ok(Exit::Success)
}

/// One failure is told, and does not keep the rest from being tried.
async fn for_each_launch<T>(ids: &[String], act: impl AsyncFn(&str) -> muster_core::Result<T>) -> (Vec<T>, Exit) {
    let mut results = Vec::new();
    let mut exit = Exit::Success;
    for id in ids {
        match act(id).await {
            Ok(result) => results.push(result),
            Err(error) => exit = Failure::from(error).report(),
        }
    }
    (results, exit)
}
