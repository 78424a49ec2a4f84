//! A real sshd on loopback.

use std::net::{TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::process::Stdio;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;

use crate::{TestEnv, program};

/// Hands each connection to `sshd -i`, so that no port has to be guessed.
pub struct Sshd {
    /// Where it listens.
    pub port: u16,
    is_over: Arc<AtomicBool>,
    listener: Option<JoinHandle<()>>,
}

impl Sshd {
    /// Lets in the keys of the environment's file `authorized_keys`, and writes its own key to the file `known_hosts`.
    #[track_caller]
    pub fn start(env: &TestEnv) -> Option<Self> {
        let sshd = program("sshd")?;
        let variables: Vec<String> =
            env.variables.iter().map(|(name, value)| format!("\"{name}={}\"", value.display())).collect();
        let variables = variables.join(" ");
        let root = env.path("").display().to_string();
        env.sh(&format!("ssh-keygen -qt ed25519 -N '' -f {root}host")).exits(0);
        let config = env.write(
            "sshd_config",
            format!(
                "HostKey {root}host\nAuthorizedKeysFile {root}authorized_keys\nStrictModes no\nUsePAM no\n\
                 AuthenticationMethods publickey\nPermitRootLogin forced-commands-only\nSetEnv {variables}\n"
            ),
        );
        let listener = TcpListener::bind("127.0.0.1:0").expect("loopback is up");
        let port = listener.local_addr().expect("it is bound").port();
        env.write("known_hosts", format!("[127.0.0.1]:{port} {}", env.read("host.pub")));
        // As root, sshd needs this directory. It is made where only sshd sees it.
        let is_root = cfg!(target_os = "linux") && nix::unistd::geteuid().is_root() && env.user.is_none();
        let private_run =
            r#"exec unshare --mount sh -c 'mount -t tmpfs none /run && mkdir /run/sshd && exec "$@"' sh "$@""#;
        let mut command = env.command("/bin/sh");
        command.args(["-c", if is_root { private_run } else { r#"exec "$@""# }, "sh"]);
        let log = std::fs::File::create(env.path("sshd.log")).expect("the environment can be written");
        command.arg(sshd).args(["-i", "-e", "-f"]).arg(config).stderr(log);
        let is_over = Arc::<AtomicBool>::default();
        let is_told = Arc::clone(&is_over);
        let listener = std::thread::spawn(move || {
            let serve = |stream: TcpStream| {
                let child = command.stdin(OwnedFd::from(stream.try_clone()?)).stdout(OwnedFd::from(stream)).spawn();
                command.stdin(Stdio::null()).stdout(Stdio::null());
                child
            };
            let streams = listener.incoming().flatten().take_while(|_| !is_told.load(Ordering::SeqCst));
            for child in streams.map(serve).collect::<Vec<_>>() {
                child.and_then(|mut child| child.wait()).expect("sshd runs");
            }
        });
        Some(Self { port, is_over, listener: Some(listener) })
    }
}

impl Drop for Sshd {
    fn drop(&mut self) {
        self.is_over.store(true, Ordering::SeqCst);
        // A connection wakes the thread, which then sees the flag.
        if let Err(cause) = TcpStream::connect(("127.0.0.1", self.port)) {
            eprintln!("could not wake the listener of sshd: {cause}");
        }
        if let Some(listener) = self.listener.take() {
            assert!(listener.join().is_ok() || std::thread::panicking(), "the listener of sshd panicked");
        }
    }
}
