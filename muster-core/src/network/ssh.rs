//! Leads ssh, which reads no proxy variable, through the launch's proxy.

use std::convert::Infallible;
use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, Write};
use std::net::{Ipv4Addr, Shutdown, TcpStream};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use crate::error::{Error, ErrorContext, ErrorKind, Result, Trace};
use crate::sys::fd::pass_on;

/// The first argument of the process that becomes ssh. Then come the script that stands for ssh, the real one, the
/// proxy's port, and ssh's own arguments.
pub(crate) const SSH_ROLE: &str = "muster-ssh";
/// The first argument of ssh's `ProxyCommand`. Then come the proxy's port, a host and its port.
pub(crate) const CONNECT_ROLE: &str = "muster-connect";

pub(crate) fn become_ssh(args: &[OsString]) -> Result<Infallible> {
    let [script, ssh, port, args @ ..] = args else {
        return Err(Error::new(ErrorKind::Usage, "arguments are missing"));
    };
    let settings = Command::new(ssh).arg("-G").args(args).stdin(Stdio::null()).stderr(Stdio::null()).output();
    let settings = settings.context("ask ssh for its settings")?.stdout;
    let has_route = settings
        .split(|byte| *byte == b'\n')
        .any(|line| line.starts_with(b"proxyjump ") || line.starts_with(b"proxycommand "));
    let mut command = Command::new(ssh);
    // It starts itself by this name to reach a jump host, which then goes through the proxy.
    command.arg0(script);
    if !has_route {
        let own = std::env::current_exe().context("find Muster's executable")?.to_string_lossy().replace('%', "%%");
        let own = shlex::try_quote(&own).map_err(io::Error::other).context("quote Muster's path")?;
        command.arg(format!("-oProxyCommand={own} {CONNECT_ROLE} {} %h %p", port.display()));
    }
    Err(command.args(args).exec()).context(format_args!("run {}", ssh.display()))
}

/// Joins the standard streams to a tunnel.
pub(crate) fn connect(proxy: &str, host: &str, port: &str) -> Result<()> {
    let target = if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") };
    let tunnel = || {
        let mut stream = TcpStream::connect((Ipv4Addr::LOCALHOST, proxy.parse().map_err(io::Error::other)?))?;
        stream.set_nodelay(true)?;
        stream.write_all(format!("CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n\r\n").as_bytes())?;
        let mut reader = BufReader::new(stream.try_clone()?);
        let is_header = |line: &io::Result<String>| !line.as_ref().is_ok_and(String::is_empty);
        let header: Vec<String> = (&mut reader).lines().take_while(is_header).collect::<io::Result<_>>()?;
        match header.first().and_then(|status| status.split_once(' ')?.1.split_once(' ')) {
            Some(("200", _)) => {}
            status => return Err(io::Error::other(status.map_or("the proxy gave no answer", |(_, why)| why))),
        }
        std::thread::spawn(move || {
            pass_on(io::stdin(), &mut stream)
                .and_then(|()| stream.shutdown(Shutdown::Write))
                .or_trace("pass on ssh's bytes")
        });
        pass_on(reader, &mut io::stdout())
    };
    tunnel().context(format_args!("reach {target}"))
}
