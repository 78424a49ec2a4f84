//! The client against real executables.

mod wire;

use std::fs;
use std::io::Read;
use std::os::unix::fs::symlink;
use std::sync::Arc;

use nix::sys::stat::Mode;
use tempfile::TempDir;

use super::*;

const FAULTY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/faulty-host");

/// A home that is also the first directory on `PATH`.
struct Machine {
    dir: TempDir,
    env: BTreeMap<String, String>,
}

impl Machine {
    fn with(hosts: &[&str]) -> Self {
        let dir = TempDir::new().unwrap();
        for name in hosts {
            symlink(FAULTY, dir.path().join(format!("muster-host-{name}"))).unwrap();
        }
        nix::unistd::mkfifo(&dir.path().join("fifo"), Mode::S_IRWXU).unwrap();
        let home = dir.path().display();
        let env = [("HOME".into(), home.to_string()), ("PATH".into(), format!("{home}:/usr/bin:/bin"))].into();
        Self { dir, env }
    }

    async fn host(&self, name: &str) -> Result<Arc<dyn Host>, HostError> {
        find(name, &self.env).await.map(|host| host.expect("it is on PATH"))
    }

    fn context(&self) -> Context {
        Context::new(&Description::default(), "/bin/false", Map::new(), &self.env)
    }
}

fn launch() -> Launch {
    Launch::new("1f", vec!["/bin/muster".into(), "supervise".into(), "/run/1f.start".into()], "/run/1f.host")
}

#[tokio::test]
async fn each_fault_has_its_own_error() {
    let cases = [
        ("crashes", r#"asked to `start`, crashed (exit status: 3, saying "out of cheese"); repair"#),
        ("killed", "crashed (signal: 9"),
        ("recants", "crashed (exit status: 1)"),
        ("silent", "printed no reply"),
        ("rubbish", r#"printed "Welcome!\u{1b}[2J", which is not a reply"#),
        ("misshapen", "a reply of the wrong form: invalid type: integer `42`"),
        ("endless", "printed more than 1 MiB"),
        ("noisy", "printed more than 1 MiB"),
        ("newer", "answered in protocol 2, and this Muster speaks 1; upgrade Muster"),
        ("older", "answered in protocol 0, and this Muster speaks 1; upgrade the host"),
        ("misnamed", r#"calls itself "other""#),
    ];
    for (name, expected) in cases {
        let machine = Machine::with(&[name]);
        let started = async { machine.host(name).await?.start(&machine.context(), &launch()).await };
        let error = started.await.unwrap_err().to_string();
        assert!(error.contains(expected) && error.contains(&format!("/muster-host-{name}")), "{name}: {error}");
    }
}

#[tokio::test]
async fn a_hosts_own_error_keeps_its_kind() {
    let machine = Machine::with(&["refuses"]);
    let started = machine.host("refuses").await.unwrap().start(&machine.context(), &launch()).await;
    assert_eq!(started, Err(HostError::Unavailable("no display".into())));
}

#[tokio::test]
async fn a_hang_is_an_error() {
    let machine = Machine::with(&["hangs"]);
    let mut host = Installed::load(machine.dir.path().join("muster-host-hangs"), &machine.env).await.unwrap();
    host.time_limit = Duration::from_millis(50);
    let error = host.start(&machine.context(), &launch()).await.unwrap_err();
    assert!(error.to_string().contains("did not finish within 50ms"), "{error}");
}

#[tokio::test]
async fn an_abandoned_call_takes_its_helpers_with_it() {
    let machine = Machine::with(&["hangs"]);
    let (host, context, launch) = (machine.host("hangs").await.unwrap(), machine.context(), launch());
    let mut helper = tokio::select! {
        started = host.start(&context, &launch) => panic!("it answered: {started:?}"),
        opened = tokio::task::spawn_blocking({
            let fifo = machine.dir.path().join("fifo");
            || fs::File::open(fifo)
        }) => opened.unwrap().unwrap(),
    };
    assert_eq!(helper.read(&mut [0]).unwrap(), 0);
}

#[tokio::test]
async fn a_daemon_that_holds_the_output_is_neither_awaited_nor_killed() {
    let machine = Machine::with(&["daemon"]);
    let started = machine.host("daemon").await.unwrap().start(&machine.context(), &launch()).await;
    // This returns only if the daemon is still there to open the other end.
    fs::write(machine.dir.path().join("fifo"), "").unwrap();
    assert_eq!(started, Ok(Terminal::new("t")));
}

#[tokio::test]
async fn null_is_the_default_of_an_optional_method() {
    let machine = Machine::with(&["plain", "daemon"]);
    let (host, context) = (machine.host("plain").await.unwrap(), machine.context());
    assert_eq!(host.is_attached(&context, &Terminal::new("t")).await, Ok(false));
    assert_eq!(host.sockets(&context), [] as [PathBuf; 0]);
    assert_eq!(machine.host("daemon").await.unwrap().sockets(&context), [PathBuf::from("/run/daemon")]);
}

#[tokio::test]
async fn a_host_that_cannot_name_its_sockets_fails_its_check() {
    let machine = Machine::with(&["blind"]);
    let error = machine.host("blind").await.unwrap().check(&machine.context()).await.unwrap_err();
    assert!(error.to_string().contains("asked to `sockets`, crashed"), "{error}");
}

#[tokio::test]
async fn the_sockets_that_passed_the_check_are_the_ones_that_are_hidden() {
    let machine = Machine::with(&["fickle"]);
    let (host, context) = (machine.host("fickle").await.unwrap(), machine.context());
    host.check(&context).await.unwrap();
    assert_eq!(host.sockets(&context), [PathBuf::from("/run/daemon")]);
}

#[tokio::test]
async fn only_executables_with_proper_names_count() {
    let mut machine = Machine::with(&["b", "a", "a.bak"]);
    fs::write(machine.dir.path().join("muster-host-text"), "").unwrap();
    fs::create_dir(machine.dir.path().join("muster-host-dir")).unwrap();
    assert_eq!(names(&machine.env), ["a", "b"]);
    for name in ["text", "dir", "a.bak", "dir/../muster-host-a", "absent", ""] {
        assert!(find(name, &machine.env).await.unwrap().is_none(), "{name}");
    }
    let described = machine.host("A").await.unwrap().describe();
    assert_eq!((described.name.as_str(), described.rank), ("a", None));

    let to_root = "../".repeat(std::env::current_dir().unwrap().components().count());
    machine.env.insert("PATH".into(), format!("{to_root}{}", machine.dir.path().display()));
    assert_eq!(names(&machine.env), [""; 0]);
}
