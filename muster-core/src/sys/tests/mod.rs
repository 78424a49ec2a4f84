//! What each system's module must do alike.

#[cfg(target_os = "linux")]
mod linux;

use std::io::Write;
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use nix::sys::signal::Signal;

use super::os;
use crate::model::id::Process;

/// A child that runs until its input is closed.
struct Idle(Child);

impl Idle {
    fn start(command: &mut Command) -> Self {
        Self(command.stdin(Stdio::piped()).spawn().unwrap())
    }

    fn pid(&self) -> i32 {
        self.0.id() as i32
    }

    fn process(&self) -> Process {
        Process::with_pid(self.pid()).unwrap()
    }

    /// Closes its input, and gives the signal that ended it, if one did.
    fn finish(&mut self) -> Option<i32> {
        self.0.wait().unwrap().signal()
    }
}

impl Drop for Idle {
    fn drop(&mut self) {
        self.finish();
    }
}

fn own_pid() -> i32 {
    std::process::id() as i32
}

#[test]
fn a_signal_reaches_the_process_and_not_a_later_holder_of_its_pid() {
    let mut child = Idle::start(&mut Command::new("cat"));
    let earlier = Process { start: child.process().start - 1, ..child.process() };
    earlier.signal(&[Signal::SIGKILL]);
    assert_eq!(child.finish(), None);

    let mut child = Idle::start(&mut Command::new("cat"));
    child.process().signal(&[Signal::SIGKILL]);
    assert_eq!(child.finish(), Some(Signal::SIGKILL as i32));
}

#[test]
fn a_process_that_is_gone_counts_as_confined() {
    let mut child = Idle::start(&mut Command::new("cat"));
    assert!(!os::is_marked_confined(child.pid()));
    child.finish();
    assert!(os::is_marked_confined(child.pid()));
}

#[test]
fn a_listener_counts_only_for_the_process_that_holds_it() {
    let stranger = Idle::start(&mut Command::new("cat"));
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    assert!(os::listens_on_loopback(port, &[own_pid()]));
    assert!(os::listens_on_loopback(port, &[stranger.pid(), own_pid()]));
    assert!(!os::listens_on_loopback(port, &[stranger.pid()]));
    assert!(!os::listens_on_loopback(port, &[]));
}

#[test]
fn a_connected_socket_is_no_listener() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let server_port = listener.local_addr().unwrap().port();
    let client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    assert!(!os::listens_on_loopback(client.local_addr().unwrap().port(), &[own_pid()]));

    // An accepted connection has the listener's own address and port.
    let accepted = std::os::fd::OwnedFd::from(listener.accept().unwrap().0);
    let holder = Idle::start(Command::new("cat").stdout(accepted));
    assert!(!os::listens_on_loopback(server_port, &[holder.pid()]));
}

#[test]
fn the_link_to_the_executable_leads_to_it() {
    let inode = |path: std::path::PathBuf| path.metadata().unwrap().ino();
    let expected = os::RUNNING_EXECUTABLE.map(|_| inode(std::env::current_exe().unwrap()));
    assert_eq!(os::own_executable_link().map(inode), expected);
}

#[tokio::test]
async fn a_write_to_an_open_file_in_a_watched_directory_is_reported() {
    let dir = tempfile::tempdir().unwrap();
    let mut file = std::fs::File::create(dir.path().join("file")).unwrap();
    let mut watch = os::FileWatch::new();
    watch.add(dir.path());
    file.write_all(b"more").unwrap();
    assert!(tokio::time::timeout(Duration::from_secs(120), watch.changed()).await.is_ok());
}
