//! A person at a terminal, who runs a host's attach command.

use std::io::{Read, Write};
use std::time::Duration;

use libtest_mimic::Failed;
use portable_pty::{Child, CommandBuilder, MasterPty, PtySize, native_pty_system};
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

use super::{Setup, Verdict, within};

/// Dropping it closes the person's window.
pub(super) struct Person {
    client: Box<dyn Child + Send + Sync>,
    keyboard: Box<dyn Write + Send>,
    screen: UnboundedReceiver<Vec<u8>>,
    _window: Box<dyn MasterPty + Send>,
}

impl Person {
    /// Runs `argv` from a shell that knows nothing of the launch.
    pub fn attach(argv: &[String], setup: &Setup) -> Verdict<Self> {
        let pair = native_pty_system().openpty(PtySize { rows: 35, cols: 120, ..PtySize::default() })?;
        let mut command = CommandBuilder::from_argv(argv.iter().map(Into::into).collect());
        command.env_clear();
        command.env("HOME", setup.dir());
        command.env("TMPDIR", setup.dir());
        command.env("PATH", "/usr/bin:/bin");
        command.env("TERM", "xterm-256color");
        let mut reader = pair.master.try_clone_reader()?;
        let keyboard = pair.master.take_writer()?;
        let client = pair.slave.spawn_command(command).map_err(|cause| format!("the attach command: {cause}"))?;
        let (sender, screen) = unbounded_channel();
        std::thread::spawn(move || {
            let mut buffer = [0; 4096];
            while let Ok(length @ 1..) = reader.read(&mut buffer)
                && sender.send(buffer[..length].to_vec()).is_ok()
            {}
        });
        Ok(Self { client, keyboard, screen, _window: pair.master })
    }

    pub async fn see(&mut self, word: &str) -> Verdict {
        let mut shown = Vec::new();
        while !String::from_utf8_lossy(&shown).contains(word) {
            let Some(more) = within("the attach command to show the session", self.screen.recv()).await? else {
                let shown = String::from_utf8_lossy(&shown);
                return Err(format!("the attach command ended without showing the session; it said {shown:?}").into());
            };
            shown.extend(more);
        }
        Ok(())
    }

    /// A client may take the first keys for its terminal's answer to a query, so once is not enough.
    pub async fn keep_entering(&mut self, line: &str) -> Failed {
        loop {
            if let Err(cause) = self.keyboard.write_all(format!("{line}\r").as_bytes()) {
                return format!("the attach command takes no input: {cause}").into();
            }
            tokio::time::sleep(Duration::from_millis(500)).await;
        }
    }
}

impl Drop for Person {
    fn drop(&mut self) {
        // `kill` sends SIGHUP first. It must come before `keyboard` is dropped, which types an end of file.
        if let Err(cause) = self.client.kill().and_then(|()| self.client.wait()) {
            eprintln!("the attach command could not be ended: {cause}");
        }
    }
}
