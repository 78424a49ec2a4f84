//! Holding a launcher or a supervisor at a named step. Only a debug build has the steps.

use std::io::{BufRead, BufReader};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use crate::{TestEnv, eventually};

/// The socket at which processes report their steps.
pub struct Checkpoints {
    listener: UnixListener,
    path: PathBuf,
}

/// A process that stands at a step until this is dropped.
pub struct Held {
    /// The process.
    pub pid: i32,
    _line: UnixStream,
}

impl Checkpoints {
    /// The steps of a start, in order. The launcher takes the first two, and the supervisor the rest.
    pub const OF_START: [&str; 7] = ["reserved", "hosted", "briefed", "claimed", "prepared", "spawned", "ready"];

    /// Starts `muster` with `line`, reporting to a new socket.
    pub fn watch(env: &TestEnv, line: &str) -> (Self, Child) {
        let (checkpoints, mut command) = Self::on(env, line);
        (checkpoints, command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().expect("muster starts"))
    }

    /// As [`Self::watch`], for a caller that starts the command itself.
    pub fn on(env: &TestEnv, line: &str) -> (Self, Command) {
        let path = env.path("checkpoints");
        if path.exists() {
            std::fs::remove_file(&path).expect("the environment can be written");
        }
        let listener = UnixListener::bind(&path).expect("the environment can be written");
        std::os::unix::fs::chown(&path, env.user, env.user).expect("it was just made");
        listener.set_nonblocking(true).expect("it is a socket");
        let mut command = env.muster(line, &[]);
        command.env("MUSTER_CHECKPOINTS", &path);
        (Self { listener, path }, command)
    }

    /// Lets each step pass until `step`, and holds that. Later steps pass by themselves.
    #[track_caller]
    pub fn hold_at(self, step: &str) -> Held {
        loop {
            let (line, _) = eventually(step, || self.listener.accept().ok());
            line.set_nonblocking(false).expect("it is a socket");
            let mut said = String::new();
            BufReader::new(&line).read_line(&mut said).expect("a step is named");
            if let Some(pid) = said.strip_prefix(step).and_then(|pid| pid.trim().parse().ok()) {
                std::fs::remove_file(&self.path).expect("it was bound here");
                return Held { pid, _line: line };
            }
        }
    }
}
