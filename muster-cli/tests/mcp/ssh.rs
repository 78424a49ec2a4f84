//! A requester on another machine: a real sshd, with `muster mcp` as each key's forced command.

use std::net::{TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;

use muster_testbed::{Bed, Ran, program};
use serde_json::json;

use crate::client::Client;
use crate::install::documented;
use crate::requesters::enrol;
use crate::server::{drive_with_sdk, held_task};
use crate::{assert_holds, bed, each};

/// Listens on loopback and hands each connection to `sshd -i`, so that no port has to be guessed.
struct Sshd {
    port: u16,
    is_over: Arc<AtomicBool>,
    listener: Option<JoinHandle<()>>,
}

impl Sshd {
    /// The hosts `laptop`, `desktop` and `unlisted` of the file `ssh_config` log in with a key each; `stranger`'s is not authorized.
    fn start(bed: &Bed) -> Option<Self> {
        let sshd = program("sshd")?;
        bed.sh(
            "cd ..; for key in host laptop desktop unlisted stranger; do ssh-keygen -qt ed25519 -N '' -f $key; done",
        )
        .exits(0);
        let forced = documented("restrict,command=").split(" ssh-ed25519").next().unwrap();
        let forced = forced.replace("/usr/local/bin/muster", &bed.muster.to_string_lossy());
        let line = |name: &str| format!("{} {}", forced.replace("laptop", name), bed.read(format!("{name}.pub")));
        bed.write("authorized_keys", ["laptop", "desktop", "unlisted"].map(line).concat());
        let env: Vec<String> = bed.env.iter().map(|(name, value)| format!("\"{name}={}\"", value.display())).collect();
        let (root, env) = (bed.path("").display().to_string(), env.join(" "));
        let config = bed.write(
            "sshd_config",
            format!(
                "HostKey {root}host\nAuthorizedKeysFile {root}authorized_keys\nStrictModes no\nUsePAM no\n\
                 AuthenticationMethods publickey\nPermitRootLogin forced-commands-only\nSetEnv {env}\n"
            ),
        );
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        bed.write("known_hosts", format!("[127.0.0.1]:{port} {}", bed.read("host.pub")));
        bed.write(
            "ssh_config",
            format!(
                "HostName 127.0.0.1\nPort {port}\nIdentityFile {root}%n\nIdentitiesOnly yes\nIdentityAgent none\n\
                 UserKnownHostsFile {root}known_hosts\nBatchMode yes\nRequestTTY no\n"
            ),
        );
        // As root, sshd needs this directory. It is made where only sshd sees it.
        let is_root = cfg!(target_os = "linux") && nix::unistd::geteuid().is_root();
        let private_run =
            r#"exec unshare --mount sh -c 'mount -t tmpfs none /run && mkdir /run/sshd && exec "$@"' sh "$@""#;
        let mut command = bed.command("/bin/sh");
        command.args(["-c", if is_root { private_run } else { r#"exec "$@""# }, "sh"]);
        command
            .arg(sshd)
            .args(["-i", "-e", "-f"])
            .arg(config)
            .stderr(std::fs::File::create(bed.path("sshd.log")).unwrap());
        let is_over = Arc::<AtomicBool>::default();
        let is_told = Arc::clone(&is_over);
        let listener = std::thread::spawn(move || {
            let serve = |stream: TcpStream| {
                let child = command.stdin(OwnedFd::from(stream.try_clone()?)).stdout(OwnedFd::from(stream)).spawn();
                command.stdin(std::process::Stdio::null()).stdout(std::process::Stdio::null());
                child
            };
            let streams = listener.incoming().flatten().take_while(|_| !is_told.load(Ordering::SeqCst));
            for child in streams.map(serve).collect::<Vec<_>>() {
                child.unwrap().wait().unwrap();
            }
        });
        Some(Self { port, is_over, listener: Some(listener) })
    }
}

impl Drop for Sshd {
    fn drop(&mut self) {
        self.is_over.store(true, Ordering::SeqCst);
        drop(TcpStream::connect(("127.0.0.1", self.port)));
        drop(self.listener.take().map(JoinHandle::join));
    }
}

fn ssh(bed: &Bed, who: &str) -> std::process::Command {
    let mut command = bed.command("ssh");
    command.arg("-F").arg(bed.path("ssh_config")).arg(who);
    command
}

#[test]
fn the_official_client_launches_talks_to_and_stops_a_session_through_ssh() {
    let bed = bed();
    enrol(&bed, "");
    let Some(_sshd) = Sshd::start(&bed) else { return };
    bed.ok("run shell --name local");
    let Some(seen) = drive_with_sdk(&bed, &["ssh", "-F", "../ssh_config", "laptop"]) else { return };
    assert_eq!(seen["run"]["requester"], json!({"authority": "ssh", "subject": "laptop"}));
    assert_eq!(seen["run"]["enforcement"], "kernel");
}

#[test]
fn the_key_decides_who_calls_and_a_launch_outlives_the_connection() {
    let bed = bed();
    enrol(&bed, "");
    let Some(_sshd) = Sshd::start(&bed) else { return };
    let mut laptop = Client::start(ssh(&bed, "laptop")).greeted();
    laptop.ok("run", held_task());
    laptop.begin("wait", json!({"id": "held"}));
    laptop.progress("wait");
    drop(laptop);

    let mut with_own_command = ssh(&bed, "desktop");
    with_own_command.arg("muster mcp --allow-launch");
    assert_eq!(Client::start(with_own_command).greeted().ok("list", json!({})), json!([]));
    assert_holds(&Ran::of(&mut ssh(&bed, "stranger")).exits(255).err, "Permission denied");
    Ran::of(&mut ssh(&bed, "unlisted")).fails_with(&["ssh:unlisted is not enrolled"]);

    let mut laptop = Client::start(ssh(&bed, "laptop")).greeted();
    assert_eq!(each(&laptop.ok("list", json!({})), "state"), ["running"]);
    bed.write("work/go", "");
    assert_eq!(laptop.ok("wait", json!({"id": "held"}))["exit_code"], 0);
}
