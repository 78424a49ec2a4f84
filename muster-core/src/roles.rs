//! The helper processes of a launch. Each is the launching program, started again.

use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::ExitCode;

use crate::cleanup::sweep;
use crate::error::{Error, ErrorContext, ErrorKind, Result};
use crate::fence::tool;
use crate::host::{self, Hosts};
use crate::process_tree::{ATTEND, SUPERVISE};
use crate::sys::fd::close_inherited;
use crate::{attendant, ops, plan, supervisor};

/// Serves as one of Muster's helper processes, if this process was started as one.
///
/// Call it first in `main`, before any thread or async runtime, and exit with what it returns.
/// It claims the first arguments `supervise`, `attend`, `sweep`, `view`, `mcp-relay` and
/// `host-role`, and the program names `bash`, `zsh`, `sh`, `dash` and `ksh`.
pub fn serve_roles(hosts: &Hosts) -> Option<ExitCode> {
    let args: Vec<OsString> = std::env::args_os().collect();
    let (program, args) = args.split_first()?;
    if tool::is_wrapper(Path::new(program)) {
        let Err(error) = tool::serve(args);
        return Some(finish(Err(error)));
    }
    let args: Vec<String> = args.iter().map(|arg| arg.to_string_lossy().into_owned()).collect();
    let (role, args) = args.split_first()?;
    Some(match (role.as_str(), args) {
        (SUPERVISE, [socket]) => detached(|| supervisor::serve(Path::new(socket), hosts)),
        (ATTEND, [_launch]) => detached(|| attendant::serve(hosts)),
        (ops::VIEW_ROLE, [socket]) => block_on(|| ops::view(Path::new(socket))),
        (plan::RELAY_ROLE, [socket, server]) => {
            finish(relay(socket, server).context(format_args!("reach the MCP server {server}")))
        }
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
            let _nobody_reads = writeln!(io::stderr(), "[muster] {error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

fn detached<F: Future<Output = Result<()>>>(role: impl FnOnce() -> F) -> ExitCode {
    close_inherited();
    block_on(role)
}

/// A frame's pages are all touched on entry, so each role's large future stays in a frame of its own.
#[inline(never)]
fn block_on<F: Future<Output = Result<()>>>(role: impl FnOnce() -> F) -> ExitCode {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().context("start an event loop");
    finish(runtime.and_then(|runtime| {
        let result = tokio::task::LocalSet::new().block_on(&runtime, Box::pin(role()));
        runtime.shutdown_background();
        result
    }))
}

/// Joins the standard streams to the launch's gateway, after naming the server that is wanted.
fn relay(socket: &str, server: &str) -> io::Result<()> {
    let mut gateway = UnixStream::connect(socket)?;
    writeln!(gateway, "{server}")?;
    let mut requests = gateway.try_clone()?;
    std::thread::spawn(move || {
        let _until_either_closes = pass_on(io::stdin(), &mut requests);
        requests.shutdown(std::net::Shutdown::Write)
    });
    pass_on(gateway, &mut io::stdout())
}

/// Not `io::copy`: on Linux that splices, and a splice that waits for a socket locks the pipe against its reader.
fn pass_on(from: impl Read, to: &mut impl Write) -> io::Result<()> {
    let mut from = BufReader::new(from);
    while let bytes @ [_, ..] = from.fill_buf()? {
        let length = bytes.len();
        to.write_all(bytes).and_then(|()| to.flush())?;
        from.consume(length);
    }
    Ok(())
}
