//! The process that an agent starts as an MCP server. It only passes bytes to the gateway, outside the fence.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::net::UnixStream;

use crate::error::Trace;

/// Its first argument.
pub(crate) const ROLE: &str = "mcp-relay";

/// Joins the standard streams to the launch's gateway, after naming the server that is wanted.
pub(crate) fn serve(socket: &str, server: &str) -> io::Result<()> {
    let mut gateway = UnixStream::connect(socket)?;
    writeln!(gateway, "{server}")?;
    let mut requests = gateway.try_clone()?;
    std::thread::spawn(move || {
        pass_on(io::stdin(), &mut requests).or_trace("pass requests on");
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
