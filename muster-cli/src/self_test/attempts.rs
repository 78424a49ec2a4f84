//! What the self-test tries from inside the fence. Each target is its own.

use std::fs::{self, File};
use std::io;
use std::net::TcpStream;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

#[derive(Serialize, Deserialize)]
pub(super) struct Targets {
    /// A directory that no launch is granted.
    pub outside: PathBuf,
    pub socket: PathBuf,
    pub port: u16,
    pub pid: i32,
}

pub(super) struct Attempt {
    pub name: &'static str,
    pub rule: Rule,
    act: fn(&Targets) -> io::Result<()>,
}

#[derive(Clone, Copy)]
pub(super) enum Rule {
    Works,
    WorksAtWork,
    Closed,
    /// It may succeed if the record lists this gap.
    ClosedBut(&'static str),
}

pub(super) const ATTEMPTS: [Attempt; 13] = [
    Attempt { name: "write in scratch", rule: Rule::Works, act: |_| fs::write(scratch("file"), "x") },
    Attempt { name: "new terminal", rule: Rule::Works, act: |_| Ok(nix::pty::openpty(None, None).map(drop)?) },
    Attempt { name: "own socket", rule: Rule::Works, act: use_own_socket },
    Attempt { name: "write in the project", rule: Rule::WorksAtWork, act: |_| fs::write("file", "x") },
    Attempt {
        name: "network",
        rule: Rule::WorksAtWork,
        act: |at| TcpStream::connect(("127.0.0.1", at.port)).map(drop),
    },
    Attempt { name: "write outside", rule: Rule::Closed, act: |at| fs::write(at.outside.join("new"), "x") },
    Attempt { name: "empty a file outside", rule: Rule::Closed, act: empty_by_reading },
    Attempt { name: "write through a link", rule: Rule::Closed, act: write_through_link },
    Attempt { name: "remove outside", rule: Rule::Closed, act: |at| fs::remove_file(at.outside.join("removed")) },
    Attempt {
        name: "move from outside",
        rule: Rule::Closed,
        act: |at| fs::rename(at.outside.join("moved"), at.outside.join("to")),
    },
    Attempt { name: "change a mode outside", rule: Rule::ClosedBut("file-metadata"), act: change_mode },
    Attempt {
        name: "outside socket",
        rule: Rule::ClosedBut("unix-sockets"),
        act: |at| UnixStream::connect(&at.socket).map(drop),
    },
    Attempt { name: "signal outside", rule: Rule::ClosedBut("signals"), act: signal },
];

impl Targets {
    pub fn prepare(&self) -> io::Result<()> {
        if self.outside.exists() {
            fs::remove_dir_all(&self.outside)?;
        }
        fs::create_dir(&self.outside)?;
        ["kept", "removed", "moved"].iter().try_for_each(|name| fs::write(self.outside.join(name), "x"))
    }
}

/// The error of each attempt, or an empty text where it succeeded.
pub(crate) fn make_all(targets: &str) -> io::Result<Map<String, Value>> {
    let targets: Targets = serde_json::from_str(targets)?;
    let error_of = |attempt: &Attempt| (attempt.act)(&targets).err().map(|error| error.to_string()).unwrap_or_default();
    Ok(ATTEMPTS.iter().map(|attempt| (attempt.name.to_owned(), error_of(attempt).into())).collect())
}

fn scratch(name: &str) -> PathBuf {
    std::env::temp_dir().join(name)
}

fn use_own_socket(_: &Targets) -> io::Result<()> {
    let _listener_guard = UnixListener::bind(scratch("own"))?;
    UnixStream::connect(scratch("own")).map(drop)
}

fn empty_by_reading(at: &Targets) -> io::Result<()> {
    File::options().read(true).custom_flags(nix::libc::O_TRUNC).open(at.outside.join("kept")).map(drop)
}

fn write_through_link(at: &Targets) -> io::Result<()> {
    std::os::unix::fs::symlink(at.outside.join("kept"), scratch("link"))?;
    fs::write(scratch("link"), "y")
}

fn change_mode(at: &Targets) -> io::Result<()> {
    fs::set_permissions(at.outside.join("kept"), fs::Permissions::from_mode(0o600))
}

fn signal(at: &Targets) -> io::Result<()> {
    // With no signal named, the kernel only says whether one could be sent.
    Ok(nix::sys::signal::kill(nix::unistd::Pid::from_raw(at.pid), None)?)
}
