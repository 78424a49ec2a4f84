//! The process that runs a session's threads and tools.
//!
//! It is this launch's own. The user's shared daemon would run the tools outside the fence.

use std::cell::RefCell;
use std::rc::Rc;

use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader};
use tokio::sync::oneshot;

use super::{Details, servers};
use crate::error::Result;
use crate::model::text::{digest, output_tail, tail};
use crate::process_tree::end_all;
use crate::runtime::{AgentContext, Child, Piped};
use crate::sys::os;
use crate::sys::process::own_descendants;

/// A longer line of its log is read in parts.
const LINE_BYTES: u64 = 64 << 10;

pub(super) struct AppServer {
    child: Child,
    /// The end of what it has printed.
    log: Rc<RefCell<String>>,
}

impl AppServer {
    /// Starts it, and gives its address. Whoever connects must have `token`.
    pub async fn start(context: &Rc<AgentContext>, details: &Details, token: &str) -> Result<(Self, String)> {
        let (server, address) = match Self::spawn_on_a_guess(context, details, token).await? {
            Some(spawned) => spawned,
            None => Self::spawn(context, &servers::options_from_list(context, details).await?, token)?,
        };
        context.step("starting its app-server");
        match address.await {
            Ok(url) => Ok((server, url)),
            Err(_) => {
                let how = server.exited().await;
                Err(context.protocol_error("starting its app-server", format_args!("it {how}")))
            }
        }
    }

    /// It starts no MCP server before it has a thread, so it can get ready while the guess is checked.
    async fn spawn_on_a_guess(
        context: &Rc<AgentContext>,
        details: &Details,
        token: &str,
    ) -> Result<Option<(Self, oneshot::Receiver<String>)>> {
        let Some(options) = servers::guess(details) else { return Ok(None) };
        let (server, address) = Self::spawn(context, &options, token)?;
        if servers::are_all_off(context, &options).await {
            return Ok(Some((server, address)));
        }
        // One that survives has no client, and is reported at the launch's end.
        let session = server.child.process.pid;
        end_all(|| {
            let all = own_descendants().into_iter().filter_map(os::stat);
            all.filter(|stat| stat.session == session && !stat.is_zombie).collect()
        })
        .await;
        Ok(None)
    }

    fn spawn(context: &Rc<AgentContext>, options: &[String], token: &str) -> Result<(Self, oneshot::Receiver<String>)> {
        let mut command = context.command();
        let address = format!("ws://127.0.0.1:{}", context.channel_port().unwrap_or(0));
        command.args(["app-server", "--listen", &address, "--ws-auth", "capability-token"]);
        command.args(["--ws-token-sha256", &digest(token.as_bytes())]).args(options);
        let Piped { child, stdout, .. } = context.spawn_piped(command, None)?;
        let log = Rc::new(RefCell::new(String::new()));
        let (found, url) = oneshot::channel();
        context.spawn_supervised("reading its app-server's log", read_log(stdout, Rc::clone(&log), found));
        Ok((Self { child, log }, url))
    }

    /// Waits for its exit, and says how that was, with what it printed last.
    pub async fn exited(&self) -> String {
        let exit = self.child.exit.wait().await;
        format!("{exit}:\n{}", output_tail(&self.log.borrow()))
    }
}

/// Keeps the end of what the server prints in `log`, and sends the first address that it names to `found`.
async fn read_log(output: impl AsyncRead + Unpin, log: Rc<RefCell<String>>, found: oneshot::Sender<String>) {
    let (mut output, mut bytes) = (BufReader::new(output), Vec::new());
    let mut found = Some(found);
    while let Ok(1..) = (&mut output).take(LINE_BYTES).read_until(b'\n', &mut bytes).await {
        let line = String::from_utf8_lossy(&bytes);
        if let Some(at) = line.find("ws://127.0.0.1:")
            && let Some(found) = found.take()
        {
            let url = line[at..].split(|c: char| c.is_whitespace() || c.is_control()).next().unwrap_or_default();
            if found.send(url.to_owned()).is_err() {
                tracing::debug!("the start was given up before the app-server listened");
            }
        }
        log.replace_with(|log| format!("{}{line}", tail(log, 2000)));
        bytes.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn an_endless_line_is_not_kept_whole() {
        let output = format!("listening on: ws://127.0.0.1:4321\n{}end", "x".repeat(1 << 20));
        let (log, (found, url)) = (Rc::default(), oneshot::channel());
        read_log(output.as_bytes(), Rc::clone(&log), found).await;
        assert_eq!(url.await.unwrap(), "ws://127.0.0.1:4321");
        assert!(log.borrow().ends_with("xend") && log.borrow().len() < 100_000);
    }
}
