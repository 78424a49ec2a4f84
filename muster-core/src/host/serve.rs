//! Serving a [`Host`] as an installed executable.

use std::io::{IsTerminal, Write};
use std::process::ExitCode;

use serde::Serialize;
use serde_json::Value;

use super::protocol::{self, Reply, Request, VERSION};
use super::{Context, Host, HostError, ROLE};

/// The whole `main` of an executable `muster-host-NAME`. With that on `PATH`, `host = "NAME"`
/// works with any `muster`.
///
/// It answers one request, or runs [`Host::serve_role`]. The answer goes to standard output, so
/// the host must print nothing there. Call it outside any async runtime: it makes its own.
///
/// ```no_run
/// # fn main_of(my_host: impl muster_core::host::Host) -> std::process::ExitCode {
/// muster_core::host::serve(my_host)
/// # }
/// ```
pub fn serve(host: impl Host) -> ExitCode {
    let args: Vec<String> = std::env::args_os().skip(1).map(|arg| arg.to_string_lossy().into_owned()).collect();
    match args.as_slice() {
        [role, _name, args @ ..] if role == ROLE => host.serve_role(args),
        [method] if !method.starts_with('-') && !std::io::stdin().is_terminal() => {
            let reply = serde_json::to_string(&Reply::from(answer_input(&host, method))).expect("it is plain data");
            writeln!(std::io::stdout(), "{reply}").map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
        }
        _ => {
            let description = host.describe();
            eprintln!("A host for Muster (protocol {VERSION}): {}", description.summary);
            eprintln!("Put it on PATH as muster-host-{0}, and use `muster run --host {0}`.", description.name);
            ExitCode::FAILURE
        }
    }
}

fn answer_input(host: &dyn Host, method: &str) -> Result<Value, HostError> {
    let message = serde_json::from_reader(std::io::stdin().lock());
    let message = message.map_err(|cause| HostError::failed("read Muster's request", cause))?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    runtime.map_err(|cause| HostError::failed("start the host", cause))?.block_on(answer(host, method, message))
}

pub(super) async fn answer(host: &dyn Host, method: &str, message: Value) -> Result<Value, HostError> {
    let unreadable = |cause: &dyn std::fmt::Display| HostError::failed("read Muster's request", cause);
    if protocol::version_of(&message) != Some(VERSION) {
        return Err(unreadable(&format_args!("this host speaks protocol {VERSION} only")));
    }
    let request: Request = serde_json::from_value(message).map_err(|cause| unreadable(&cause))?;
    let launch = request.launch.as_ref().ok_or_else(|| unreadable(&"it has no `launch`"));
    let terminal = request.terminal.as_ref().ok_or_else(|| unreadable(&"it has no `terminal`"));

    // The host's helper processes are served by this executable, not by Muster's.
    let executable = std::env::current_exe().map_err(|cause| HostError::failed("find the host's executable", cause))?;
    let description = host.describe();
    let context = Context::new(&description, executable, request.settings, &super::context::process_env());
    match method {
        protocol::DESCRIBE => json(description),
        protocol::CHECK => json(host.check(&context).await?),
        protocol::START => json(host.start(&context, launch?).await?),
        protocol::IS_OPEN => json(host.is_open(&context, terminal?).await?),
        protocol::STOP => json(host.stop(&context, terminal?).await?),
        protocol::IS_ATTACHED => json(host.is_attached(&context, terminal?).await?),
        protocol::SOCKETS => json(host.sockets(&context)),
        // A method that a later Muster adds takes `null` to mean its default.
        _ => Ok(Value::Null),
    }
}

fn json(value: impl Serialize) -> Result<Value, HostError> {
    serde_json::to_value(value).map_err(|cause| HostError::failed("write the reply", cause))
}
