//! A stand-in for the internet, in network and mount namespaces of the test's own. Nothing in it leads anywhere else.

use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use nix::sched::{CloneFlags, unshare};

use crate::{Finished, TestEnv, does_not_apply, program};

/// Makes the addresses, the names and a certificate. Its arguments are the public and the private address.
const SET_UP: &str = r#"
mount --make-rprivate /; ip link set lo up; ip address add "$1" dev lo; ip address add "$2" dev lo
printf '127.0.0.1 localhost local.test\n%s listed.test a.listed.test other.test\n%s inner.test\n' "$1" "$2" >hosts
echo "nameserver $1" >resolv.conf; mount --bind hosts /etc/hosts; mount --bind resolv.conf /etc/resolv.conf
new='openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2'
$new -subj /CN=authority -keyout ca.key -out ca.pem -addext keyUsage=keyCertSign
$new -subj /CN=site -keyout site.key -out site.pem -CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE \
    -addext subjectAltName=DNS:listed.test,DNS:a.listed.test,DNS:other.test,DNS:inner.test,DNS:far.test"#;

/// `listed.test`, `a.listed.test` and `other.test` are public, `inner.test` is private, and `local.test` is loopback.
/// All serve the environment's directory `internet/www`, by HTTP and HTTPS. A proxy listens on port 3128.
pub struct Internet {
    server: Child,
    log: PathBuf,
}

impl Internet {
    /// An address that is set aside for documentation.
    pub const PUBLIC: &str = "203.0.113.7";
    /// The address of `inner.test`.
    pub const PRIVATE: &str = "10.0.0.7";

    /// Moves the calling thread into it, and has the environment's tools trust its certificate.
    #[track_caller]
    pub fn start(env: &mut TestEnv) -> Option<Self> {
        if !nix::unistd::geteuid().is_root() {
            return does_not_apply("only root can give one thread a network of its own");
        }
        let python = program("curl").and(program("openssl")).and(program("python3"))?;
        unshare(CloneFlags::CLONE_NEWNET | CloneFlags::CLONE_NEWNS).expect("root can make namespaces");
        env.write("internet/www/hello", "hello\n");
        let top = env.path("internet");
        Finished::of(Command::new("sh").current_dir(&top).args(["-ec", SET_UP, "sh", Self::PUBLIC, Self::PRIVATE]))
            .exits(0);
        for name in ["CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "NODE_EXTRA_CA_CERTS", "PIP_CERT", "CARGO_HTTP_CAINFO"] {
            env.set(name, top.join("ca.pem"));
        }
        let mut command = Command::new(python);
        command.args(["-c", include_str!("internet.py")]).arg(&top).arg(Self::PUBLIC);
        let mut server = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().expect("Python starts");
        let said = BufReader::new(server.stdout.take().expect("it was piped")).lines().next();
        assert!(said.is_some(), "the servers did not start");
        Some(Self { server, log: top.join("log") })
    }

    /// A line for each request and each packet that has arrived.
    pub fn log(&self) -> String {
        std::fs::read_to_string(&self.log).unwrap_or_default()
    }
}

impl Drop for Internet {
    fn drop(&mut self) {
        self.server.kill().and_then(|()| self.server.wait()).expect("it is this test's child");
    }
}
