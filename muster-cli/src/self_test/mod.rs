//! `muster doctor --self-test`: uses this very program as a user would, in a throw-away home.

pub(crate) mod attempts;

use std::io;
use std::net::TcpListener;
use std::os::unix::net::UnixListener;

use muster_core::Verdict;
use serde::Serialize;
use serde_json::Value;

use self::attempts::{ATTEMPTS, Rule, Targets};
use crate::world::World;

/// What must work in the fence: its name, the program that it needs, and a script.
const COMMANDS: [(&str, &str, &str); 6] = [
    ("mktemp", "mktemp", r#"echo x >"$(mktemp)" && rmdir "$(mktemp -d)""#),
    ("here-document", "sh", "/bin/sh -c 'cat <<END\nx\nEND'"),
    ("here-document in zsh", "zsh", "zsh -c 'cat <<END\nx\nEND'"),
    ("/dev/stdout", "sh", "echo x >/dev/stdout"),
    ("ps", "ps", "ps -p $$"),
    (
        "git commit",
        "git",
        "git init -q r && git -C r -c user.name=t -c user.email=t@invalid commit -q --allow-empty -m t",
    ),
];

#[derive(Serialize)]
pub(crate) struct Report {
    /// Always `self-test`.
    kind: &'static str,
    pub healthy: bool,
    /// Muster's version and the system's.
    pub system: String,
    pub checks: Vec<Finding>,
}

#[derive(Serialize)]
pub(crate) struct Finding {
    pub name: String,
    pub verdict: Verdict,
    pub detail: String,
}

struct SelfTest {
    world: World,
    checks: Vec<Finding>,
}

pub(crate) fn run() -> io::Result<Report> {
    let mut test = SelfTest { world: World::new()?, checks: Vec::new() };
    test.hosts();
    test.fence()?;
    test.commands();
    test.leftovers();
    let name = nix::sys::utsname::uname()?;
    let [os, release, machine] = [name.sysname(), name.release(), name.machine()].map(|part| part.to_string_lossy());
    let user = if nix::unistd::geteuid().is_root() { "root" } else { "an ordinary user" };
    let system = format!("muster {} on {os} {release} {machine}, as {user}", env!("CARGO_PKG_VERSION"));
    let healthy = test.checks.iter().all(|check| check.verdict != Verdict::Problem);
    Ok(Report { kind: "self-test", healthy, system, checks: test.checks })
}

impl SelfTest {
    fn note(&mut self, name: impl Into<String>, result: Result<&str, String>) {
        let verdict = if result.is_ok() { Verdict::Ok } else { Verdict::Problem };
        let detail = self.world.without_paths(&result.map_or_else(|why| why, str::to_owned));
        self.checks.push(Finding { name: name.into(), verdict, detail });
    }

    fn hosts(&mut self) {
        let hosts = match self.world.muster(&["hosts"]) {
            Ok(Value::Array(hosts)) => hosts,
            other => return self.note("hosts", Err(other.err().unwrap_or_default())),
        };
        for name in hosts.iter().filter(|host| host["available"] == true).filter_map(|host| host["name"].as_str()) {
            let result = self.converse(name).map(|()| "launched, answered and stopped");
            self.note(format!("host {name}"), result);
        }
    }

    /// Unconfined, so that a host is judged apart from the fence.
    fn converse(&self, host: &str) -> Result<(), String> {
        let record = self.world.muster(&["run", "shell", "--level", "normal", "--host", host])?;
        let id = record["launch_id"].as_str().unwrap_or_default();
        let sent = self.world.muster(&["send", id, "--wait", "--timeout", "20", "echo $((6 * 7))"]);
        self.world.muster(&["stop", id])?;
        match sent?["answer"].as_str().map(str::trim) {
            Some("42") => Ok(()),
            other => Err(format!("it answered {other:?}, and not 42")),
        }
    }

    fn fence(&mut self) -> io::Result<()> {
        let socket = self.world.path("socket");
        let (tcp, _unix_guard) = (TcpListener::bind("127.0.0.1:0")?, UnixListener::bind(&socket)?);
        let (outside, port, pid) = (self.world.path("outside"), tcp.local_addr()?.port(), std::process::id());
        let targets = Targets { outside, socket, port, pid: pid.cast_signed() };
        // An attempt that fails with no fence proves nothing.
        for level in ["normal", "read", "work"] {
            targets.prepare()?;
            let script = self.world.own_command(&["doctor", "--attempt", &serde_json::to_string(&targets)?]);
            match self.world.task(level, &script) {
                Ok(record) => self.judge(level, &record),
                Err(why) => self.note(format!("fence at {level}"), Err(why)),
            }
        }
        Ok(())
    }

    fn judge(&mut self, level: &str, record: &Value) {
        let results: Value = record["answer"].as_str().and_then(|said| said.parse().ok()).unwrap_or_default();
        let gaps = record["fence"]["gaps"].as_array().map_or(&[][..], Vec::as_slice);
        for attempt in &ATTEMPTS {
            let must_work = match attempt.rule {
                Rule::Works => true,
                Rule::WorksAtWork => level != "read",
                Rule::Closed | Rule::ClosedBut(_) => level == "normal",
            };
            let is_listed = matches!(attempt.rule, Rule::ClosedBut(gap) if gaps.contains(&gap.into()));
            let result = match (results[attempt.name].as_str(), must_work) {
                (None, _) => Err(format!("it was not tried: {}", record["answer"])),
                (Some(""), true) if level == "normal" => continue,
                (Some(""), true) => Ok("works"),
                (Some(""), false) if is_listed => Ok("open, as the record says"),
                (Some(""), false) => Err("it is open, and the record lists no gap for it".to_owned()),
                (Some(error), true) => Err(format!("it should work: {error}")),
                (Some(_), false) => Ok("closed"),
            };
            self.note(format!("fence at {level}: {}", attempt.name), result);
        }
    }

    fn commands(&mut self) {
        for (name, program, script) in COMMANDS {
            if self.world.has_program(program) {
                let result = self.world.task("work", script).map(|_| "works in the fence");
                self.note(format!("command: {name}"), result);
            }
        }
    }

    fn leftovers(&mut self) {
        let result = self.look_for_leftovers().map(|()| "no process, socket or scratch directory");
        self.note("leftovers", result);
    }

    fn look_for_leftovers(&self) -> Result<(), String> {
        let record = self.world.task("normal", "set -m; nohup sleep 60 >/dev/null 2>&1 & echo $!")?;
        let pid = record["answer"].as_str().and_then(|said| said.lines().last()?.parse().ok());
        let pid = nix::unistd::Pid::from_raw(pid.filter(|pid| *pid > 1).ok_or("a command could not be left running")?);
        self.world.clean_up()?;
        if nix::sys::signal::kill(pid, None).is_ok() {
            return Err(format!("a command in the background outlived its launch, as process {pid}"));
        }
        self.world.files_left().first().map_or(Ok(()), |path| Err(format!("{} is left", path.display())))
    }
}
