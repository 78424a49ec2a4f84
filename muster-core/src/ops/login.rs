//! An agent's login, on the user's terminal.

use std::io::IsTerminal;
use std::os::unix::process::CommandExt;
use std::process::Command;

use crate::error::{Error, ErrorContext, Result};
use crate::sys::terminal::{Pty, RawTerminal, Size, take_control_of_stdin};

/// The fewest characters that follow a token's prefix.
const TOKEN_CHARS: usize = 40;

/// Runs the login. With `token_prefix`, gives the token that it prints and keeps that off the screen.
pub(super) async fn run(command: Command, token_prefix: Option<&str>) -> Result<Option<String>> {
    if !std::io::stdin().is_terminal() {
        return Err(Error::usage(
            "`--interactive` needs a terminal",
            "Leave it out to have the login command printed.",
        ));
    }
    let (status, token) = match token_prefix {
        Some(prefix) => relay(command, prefix).await.context("run the login")?,
        None => (tokio::process::Command::from(command).status().await.context("run the login")?, None),
    };
    match token {
        None if !status.success() => Err(Error::unavailable(format!("the login failed ({status})"), "Try again.")),
        None if token_prefix.is_some() => {
            Err(Error::unavailable("the login printed no token", "Try again, or use `--token-env`."))
        }
        token => Ok(token),
    }
}

async fn relay(mut command: Command, prefix: &str) -> std::io::Result<(std::process::ExitStatus, Option<String>)> {
    let terminal = RawTerminal::enter()?;
    // So wide that a token is never wrapped.
    let Pty { master, slave } = Pty::open(Size { cols: 1000, ..Size::of(&terminal.fd) })?;
    command.stdin(slave.try_clone()?).stdout(slave.try_clone()?).stderr(slave);
    // SAFETY: both make only system calls.
    unsafe { command.pre_exec(|| nix::unistd::setsid().map_err(Into::into).and_then(|_| take_control_of_stdin())) };
    let mut child = tokio::process::Command::from(command).spawn()?;
    let mut mask = Mask { prefix: prefix.as_bytes(), held: Vec::new(), token: None };
    let pass_keys = async {
        let mut keys = [0; 1024];
        while let Ok(length @ 1..) = terminal.fd.read(&mut keys).await
            && master.write_all(&keys[..length]).await.is_ok()
        {}
        std::future::pending().await
    };
    let show = async {
        let mut output = [0; 4096];
        while let length @ 1.. = master.read(&mut output).await? {
            terminal.fd.write_all(&mask.filter(&output[..length])).await?;
        }
        terminal.fd.write_all(&mask.filter(b"\r")).await
    };
    tokio::select! {
        shown = show => shown?,
        () = pass_keys => {}
    }
    Ok((child.wait().await?, mask.token))
}

/// Takes tokens out of a stream, wherever the reads happen to cut it.
struct Mask<'a> {
    prefix: &'a [u8],
    /// What may turn out to be a token.
    held: Vec<u8>,
    token: Option<String>,
}

impl Mask<'_> {
    fn filter(&mut self, bytes: &[u8]) -> Vec<u8> {
        let mut shown = Vec::new();
        for &byte in bytes {
            let is_in_token = self.held.len() >= self.prefix.len();
            if is_in_token && !(byte.is_ascii_alphanumeric() || b"-_".contains(&byte)) {
                let token = std::mem::take(&mut self.held);
                if token.len() >= self.prefix.len() + TOKEN_CHARS {
                    self.token = String::from_utf8(token).ok();
                }
                shown.extend(b"[token hidden by muster]");
            }
            self.held.push(byte);
            while self.held.len() <= self.prefix.len() && !self.prefix.starts_with(&self.held) {
                shown.push(self.held.remove(0));
            }
        }
        shown
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_is_hidden_wherever_the_stream_is_cut() {
        let token = format!("sk-x-{}", "a".repeat(TOKEN_CHARS));
        let stream = format!("ask\x1b[1m{token}\x1b[0m!");
        for cut in 0..stream.len() {
            let mut mask = Mask { prefix: b"sk-x-", held: Vec::new(), token: None };
            let (first, second) = stream.as_bytes().split_at(cut);
            assert_eq!(
                [mask.filter(first), mask.filter(second)].concat(),
                b"ask\x1b[1m[token hidden by muster]\x1b[0m!"
            );
            assert_eq!(mask.token.as_ref(), Some(&token));
        }
    }
}
