//! The `muster` command, as a library. A program that adds a host of its own is only this:
//!
//! ```no_run
//! # use muster_host_pty::PtyHost as MyHost;
//! fn main() -> std::process::ExitCode {
//!     muster_cli::Cli::new().host(MyHost::new()).run()
//! }
//! ```

mod commands;
mod demo;
mod failure;
mod mcp;
mod print;
mod render;
mod report;
mod results;
mod self_test;
mod signals;
mod top;
mod values;
mod visible;
mod world;

use std::process::ExitCode;

use clap::FromArgMatches;
use muster_core::Muster;
use muster_core::host::{Host, Hosts, Viewer};

use self::commands::Arguments;
use self::failure::{Exit, Failure};
use self::print::Printer;

/// The whole command, with the hosts and viewers that it is to know.
#[must_use]
pub struct Cli {
    hosts: Hosts,
}

impl Default for Cli {
    fn default() -> Self {
        Self::new()
    }
}

impl Cli {
    /// The command with its built-in hosts and viewers.
    pub fn new() -> Self {
        let hosts = Hosts::new().with(muster_host_tmux::TmuxHost::new()).with(muster_host_pty::PtyHost::new());
        Self { hosts: muster_host_macos_terminal::register(hosts) }
    }

    /// Adds a host, in place of any that has the same name.
    pub fn host(self, host: impl Host + 'static) -> Self {
        Self { hosts: self.hosts.with(host) }
    }

    /// Adds a viewer for `--open`, in place of any that has the same name.
    pub fn viewer(self, viewer: impl Viewer + 'static) -> Self {
        Self { hosts: self.hosts.with_viewer(viewer) }
    }

    /// Acts on this process's arguments. Call it first in `main`, and return what it gives.
    pub fn run(self) -> ExitCode {
        if let Some(code) = muster_core::serve_roles(&self.hosts) {
            return code;
        }
        commands::completions::answer_shell();
        muster_core::log_to_stderr();
        self.dispatch().unwrap_or_else(Failure::report).into()
    }

    // Not inlined, so that a helper process does not touch the pages of its large stack frame.
    #[inline(never)]
    fn dispatch(self) -> Result<Exit, Failure> {
        let arguments = Arguments::from_arg_matches_mut(&mut commands::command().try_get_matches()?)?;
        let muster = Muster::new(self.hosts)?.with_delegation(mcp::delegation_args());
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let printer = Printer::new(arguments.format);
        let exit = runtime.block_on(commands::run(arguments.command, muster, &printer));
        // A read of standard input may still be pending.
        runtime.shutdown_background();
        exit
    }
}

/// The command line, from which the reference and the man page are generated.
#[doc(hidden)]
pub fn command() -> clap::Command {
    commands::command()
}
