//! The helper processes of a launch. Each is the launching program, started again.

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;

use crate::cleanup::sweep;
use crate::error::{Error, ErrorContext, ErrorKind, Result, Trace};
use crate::fence::tool;
use crate::host::{self, Hosts};
use crate::mcp::relay;
use crate::network::ssh;
use crate::process_tree::{ATTEND, SUPERVISE};
use crate::sys::fd::close_inherited;
use crate::{agents, attendant, link, ops, slurm, slurm_job, supervisor, worktree};

/// Serves as one of Muster's helper processes, if this process was started as one.
///
/// Call it first in `main`, before any thread or async runtime, and exit with what it returns. It reserves the first
/// arguments `supervise`, `attend`, `sweep`, `view`, `mcp-relay`, `host-role`, and those that start with `muster-`, and
/// the program names `bash`, `zsh`, `sh`, `dash` and `ksh`.
pub fn serve_roles(hosts: &Hosts) -> Option<ExitCode> {
    let args: Vec<OsString> = std::env::args_os().collect();
    let (program, args) = args.split_first()?;
    if tool::is_wrapper(Path::new(program)) {
        let Err(error) = tool::serve(args);
        return Some(finish(Err(error)));
    }
    if let [role, args @ ..] = args
        && role == ssh::SSH_ROLE
    {
        let Err(error) = ssh::become_ssh(args);
        return Some(finish(Err(error)));
    }
    if let [role, task, argv @ ..] = args
        && role == ops::FOREGROUND_ROLE
    {
        let mut status = 0;
        let code = block_on(|| async { ops::serve_foreground(hosts, task, argv).await.map(|given| status = given) });
        return Some(if status == 0 { code } else { status.into() });
    }
    let args: Vec<String> = args.iter().map(|arg| arg.to_string_lossy().into_owned()).collect();
    let (role, args) = args.split_first()?;
    Some(match (role.as_str(), args) {
        (SUPERVISE, [socket]) => detached(|| supervisor::serve(Path::new(socket), hosts, agents::runtimes())),
        (ATTEND, [which, _home]) if which == attendant::STANDBY => detached(|| attendant::stand_by(hosts)),
        (ATTEND, [_launch]) => detached(|| attendant::serve(hosts)),
        (link::ROLE, [] | [_]) => detached(|| ops::serve_link(hosts, args.first().map(String::as_str))),
        (slurm::JOB_ROLE, [home, id]) => detached(|| slurm_job::keep(home, id)),
        (slurm::JOB_ROLE, [_home, id, which]) if which == slurm_job::WORKER => detached(|| slurm_job::work(hosts, id)),
        (ops::MOVER_ROLE, [_home]) => {
            close_inherited();
            finish(ops::move_jobs(hosts))
        }
        (ops::VIEW_ROLE, [socket]) => block_on(|| ops::view(Path::new(socket))),
        (worktree::sync::ROLE, []) => finish(worktree::sync::serve()),
        (relay::ROLE, [socket, server]) => {
            finish(relay::serve(socket, server).context(format_args!("reach the MCP server {server}")))
        }
        (ssh::CONNECT_ROLE, [proxy, host, port]) => finish(ssh::connect(proxy, host, port)),
        (sweep::ROLE, [_, ..]) if std::env::var_os(crate::process_tree::MARKER).is_some() => {
            sweep::run(args);
            ExitCode::SUCCESS
        }
        (host::ROLE, [name, args @ ..]) => match hosts.get(name) {
            Some(host) => host.serve_role(args),
            None => finish(Err(Error::new(ErrorKind::Usage, format!("this program has no host `{name}`")))),
        },
        _ => return None,
    })
}

fn finish(result: Result<()>) -> ExitCode {
    result.map_or_else(
        |error| {
            writeln!(io::stderr(), "[muster] {error}").or_trace("report an error");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

fn detached<F: Future<Output = Result<()>>>(role: impl FnOnce() -> F) -> ExitCode {
    close_inherited();
    block_on(role)
}

/// Stack probes touch every page of a function's frame. If this were inlined, each process would pay in memory for the
/// largest role's future.
#[inline(never)]
fn block_on<F: Future<Output = Result<()>>>(role: impl FnOnce() -> F) -> ExitCode {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().context("start an event loop");
    finish(runtime.and_then(|runtime| {
        let result = tokio::task::LocalSet::new().block_on(&runtime, Box::pin(role()));
        runtime.shutdown_background();
        result
    }))
}
