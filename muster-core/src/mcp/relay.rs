//! The process that an agent starts as an MCP server. It only passes bytes to the gateway, outside the fence.

use std::io::{self, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;

use crate::error::{Tolerate, Trace};
use crate::sys::fd::pass_on;

/// Its first argument.
pub(crate) const ROLE: &str = "mcp-relay";

/// Joins the standard streams to the launch's gateway, after naming the server that is wanted.
pub(crate) fn serve(socket: &str, server: &str) -> io::Result<()> {
    let mut gateway = UnixStream::connect(socket)?;
    writeln!(gateway, "{server}")?;
    let mut requests = gateway.try_clone()?;
    std::thread::spawn(move || {
        pass_on(io::stdin(), &mut requests).or_trace("pass requests on");
        // The gateway may have hung up first.
        requests.shutdown(Shutdown::Write).tolerate(io::ErrorKind::NotConnected).or_trace("end the requests");
    });
    pass_on(gateway, &mut io::stdout())
}
