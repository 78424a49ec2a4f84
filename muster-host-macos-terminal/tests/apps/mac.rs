//! A throw-away Mac.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::Command;
use std::sync::mpsc;
use std::time::Duration;

use muster_core::host::{Context, Host, HostError, Hosts, Launch, Terminal};
use muster_host_macos_terminal::{MacosTerminalHost, register};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::common;

pub struct Mac {
    home: TempDir,
    pub env: BTreeMap<String, String>,
}

impl Mac {
    pub fn new() -> Self {
        let home = TempDir::new_in("/tmp").unwrap();
        let env = [("HOME".into(), home.path().display().to_string()), ("PATH".into(), common::furnish(home.path()))];
        assert!(Command::new("mkfifo").arg(home.path().join("fifo")).status().unwrap().success());
        Self { home, env: env.into() }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.home.path().join(name)
    }

    pub fn context(&self, settings: Value) -> Context {
        let settings = serde_json::from_value(settings).unwrap();
        Context::new(&MacosTerminalHost::new().describe(), "/bin/false", settings, &self.env)
    }

    pub fn start(&self, app: &str, argv: Vec<String>) -> Result<Terminal, HostError> {
        let launch = Launch::new("1", argv, self.path("spare"));
        block_on(MacosTerminalHost::new().start(&self.context(json!({"terminal": app})), &launch))
    }

    pub fn view(&self, app: &str, argv: Vec<String>) -> Result<(), HostError> {
        let hosts = register(Hosts::new());
        let viewer = hosts.viewers().find(|viewer| viewer.describe().name == app).unwrap();
        block_on(viewer.open(&self.context(json!({})), &argv))
    }

    /// A command that reports `words` if it has a terminal, and then runs until that hangs up.
    pub fn reporter(&self, words: &[String]) -> Vec<String> {
        let script = r#"test -t 0 && exec 3>"$HOME/fifo" && printf '%s\n' "$#" "$@" >&3 && exec cat"#;
        std::fs::write(self.path("report"), script).unwrap();
        [&["/bin/sh".into(), self.path("report").display().to_string()], words].concat()
    }

    /// The words that a reporter got, and the rest of its report, which ends when it does.
    pub fn report(&self) -> (Vec<String>, impl Iterator<Item = String> + use<>) {
        let (fifo, (sender, opened)) = (self.path("fifo"), mpsc::channel());
        std::thread::spawn(move || sender.send(File::open(fifo).unwrap()));
        let fifo = opened.recv_timeout(Duration::from_secs(60)).expect("the command never ran");
        let mut lines = BufReader::new(fifo).lines().map(Result::unwrap);
        let count = lines.next().unwrap().parse().unwrap();
        (lines.by_ref().take(count).collect(), lines)
    }

    pub fn windows(&self) -> Vec<String> {
        self.at_the_windows(&["list"]).lines().map(str::to_owned).collect()
    }

    /// As a person would.
    pub fn close_windows(&self) {
        for window in self.windows() {
            self.at_the_windows(&["close", &window]);
        }
    }

    fn at_the_windows(&self, args: &[&str]) -> String {
        let mut command = Command::new(format!("{}/windows", common::STAND_INS));
        String::from_utf8(command.args(args).env("HOME", self.home.path()).output().unwrap().stdout).unwrap()
    }
}

impl Drop for Mac {
    fn drop(&mut self) {
        self.close_windows();
    }
}

pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(future)
}
