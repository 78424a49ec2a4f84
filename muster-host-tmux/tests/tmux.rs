//! What is particular to tmux, against a real server.

#[macro_use]
extern crate muster_testbed;

use std::collections::BTreeMap;
use std::process::Command;

use muster_core::host::{Context, Host, HostError, Launch, Terminal};
use muster_host_tmux::TmuxHost;
use muster_testbed::program;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use serde_json::{Value, json};
use tempfile::TempDir;

fn main() -> std::process::ExitCode {
    muster_testbed::run_tests()
}

/// A tmux server of the test's own.
struct Server {
    dir: TempDir,
    context: Context,
}

impl Server {
    /// `None` if there is no tmux to test with.
    fn new(settings: Value) -> Option<Self> {
        let dir = TempDir::new_in("/tmp").unwrap();
        let env = [("PATH", std::env::var("PATH").unwrap()), ("TMUX_TMPDIR", dir.path().display().to_string())];
        let env = BTreeMap::from(env.map(|(name, value)| (name.to_owned(), value)));
        let settings = serde_json::from_value(settings).unwrap();
        let context = Context::new(&TmuxHost::new().describe(), "/bin/false", settings, &env);
        program("tmux")?;
        Some(Self { dir, context })
    }

    fn start(&self, id: &str, argv: &[impl ToString]) -> Result<Terminal, HostError> {
        let launch = Launch::new(id, argv.iter().map(ToString::to_string).collect(), "/unused");
        block_on(TmuxHost::new().start(&self.context, &launch))
    }

    fn tmux(&self, args: &[&str]) -> String {
        let mut command = Command::new("tmux");
        command.env_remove("TMUX").env("TMUX_TMPDIR", self.dir.path()).args(["-u", "-L", "muster"]).args(args);
        String::from_utf8(command.output().unwrap().stdout).unwrap().trim_end().to_owned()
    }

    /// A fifo in the server's directory. Reading it waits for a session to write.
    fn fifo(&self, name: &str) -> String {
        let path = self.dir.path().join(name);
        nix::unistd::mkfifo(&path, nix::sys::stat::Mode::S_IRWXU).unwrap();
        path.display().to_string()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.tmux(&["kill-server"]);
    }
}

fn block_on<T>(future: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(future)
}

#[test]
fn any_arguments_pass_through_unchanged() {
    let Some(server) = Server::new(json!({})) else { return };
    let (fifo, count) = (server.fifo("fifo"), std::cell::Cell::new(0));
    let word = r#"([;\\#{}()$~'" \n\t=:%-]|#\{pane_id\}|\\;|[^\x00]){0,6}"#;
    let config = Config { cases: 40, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() };
    let outcome = TestRunner::new(config).run(&proptest::collection::vec(word, 1..12), |words| {
        let report = ["/bin/sh", "-c", r#"printf '%s\0' "$@" >"$0""#, &fifo].map(str::to_owned);
        server.start(&count.replace(count.get() + 1).to_string(), &[&report[..], &words].concat()).unwrap();
        let reported = std::fs::read_to_string(&fifo).unwrap();
        proptest::prop_assert_eq!(reported.split_terminator('\0').collect::<Vec<_>>(), words);
        Ok(())
    });
    outcome.unwrap();
}

#[test]
fn a_lone_program_is_not_read_by_a_shell() {
    let Some(server) = Server::new(json!({})) else { return };
    let (fifo, program) = (server.fifo("fifo"), server.dir.path().join("a shell's $name=sh"));
    std::os::unix::fs::symlink("/bin/sh", &program).unwrap();
    server.start("1", &[program.display()]).unwrap();
    server.tmux(&["send-keys", "-t", "=muster-1:", &format!("echo ran >{fifo}"), "Enter"]);
    assert_eq!(std::fs::read_to_string(fifo).unwrap(), "ran\n");
}

#[test]
fn the_first_session_has_the_options() {
    let Some(server) = Server::new(json!({})) else { return };
    server.start("1", &["/bin/cat", "-"]).unwrap();
    let format = "#{history_limit} #{mouse} #{extended-keys} #{focus-events} #{status} #{pane_width}";
    assert_eq!(server.tmux(&["display-message", "-p", "-t", "=muster-1:", format]), "50000 1 always 1 off 120");
    server.start("2", &["/bin/cat", "-"]).unwrap();
    assert_eq!(server.tmux(&["show-options", "-s", "terminal-features"]).matches("xterm*:extkeys").count(), 1);
}

#[test]
fn tmux_status_is_for_its_own_session() {
    let Some(server) = Server::new(json!({"tmux_status": "ON"})) else { return };
    server.tmux(&["-f", "/dev/null", "new-session", "-d", "-s", "other", "cat", ";", "set", "-g", "status", "off"]);
    server.start("1", &["/bin/cat", "-"]).unwrap();
    assert_eq!(server.tmux(&["list-sessions", "-F", "#{session_name} #{status}"]), "muster-1 on\nother off");

    let wrong = block_on(TmuxHost::new().check(&Server::new(json!({"tmux_status": "top"})).unwrap().context));
    assert_eq!(wrong, Err(HostError::Config("`tmux_status` is `top`; write \"on\" or \"off\"".into())));
}

#[test]
fn the_placeholders_name_the_session() {
    let Some(server) = Server::new(json!({})) else { return };
    let words = server.start("1", &["/bin/cat", "-"]).unwrap().placeholders;
    let mut command = Command::new(&words["tmux"]);
    command.env("TMUX_TMPDIR", server.dir.path()).args(["-L", &words["server"], "has-session", "-t", &words["target"]]);
    assert!(command.status().unwrap().success());
}

/// The server exits with its last session, and a start can arrive just then.
#[test]
fn a_start_wins_a_race_with_the_last_sessions_exit() {
    let Some(server) = Server::new(json!({})) else { return };
    let (host, context) = (TmuxHost::new(), &server.context);
    let mut last = server.start("0", &["/bin/cat", "-"]).unwrap();
    for round in 1..60 {
        let launch = Launch::new(round.to_string(), vec!["/bin/cat".into(), "-".into()], "/unused");
        let (stopped, started) =
            block_on(async { tokio::join!(host.stop(context, &last), host.start(context, &launch)) });
        stopped.unwrap();
        last = started.unwrap();
        assert_eq!(server.tmux(&["list-sessions", "-F", "#{session_name}"]), last.id);
    }
}

/// The race above is lost only now and then. Here the first try always meets a dying server.
#[test]
fn a_start_tries_again_when_the_server_hangs_up() {
    let Some(server) = Server::new(json!({})) else { return };
    let dir = server.dir.path().join(format!("tmux-{}", nix::unistd::getuid()));
    std::os::unix::fs::DirBuilderExt::mode(&mut std::fs::DirBuilder::new(), 0o700).create(&dir).unwrap();
    let dying = std::os::unix::net::UnixListener::bind(dir.join("muster")).unwrap();
    let hang_up = std::thread::spawn(move || {
        let client = dying.accept().unwrap();
        std::fs::remove_file(dir.join("muster")).unwrap();
        drop(client);
    });
    let terminal = server.start("1", &["/bin/cat", "-"]).unwrap();
    hang_up.join().unwrap();
    assert_eq!(server.tmux(&["list-sessions", "-F", "#{session_name}"]), terminal.id);
}

#[test]
fn a_dead_servers_socket_does_not_vouch_for_an_old_tmux() {
    let Some(server) = Server::new(json!({})) else { return };
    let dir = server.dir.path().join(format!("tmux-{}", nix::unistd::getuid()));
    std::fs::create_dir(&dir).unwrap();
    drop(std::os::unix::net::UnixListener::bind(dir.join("muster")).unwrap());
    let script = "printf '#!/bin/sh\\necho tmux 2.9\\n' >tmux; chmod +x tmux";
    assert!(Command::new("sh").current_dir(&dir).args(["-ec", script]).status().unwrap().success());
    let env = [("PATH", dir.as_path()), ("TMUX_TMPDIR", server.dir.path())];
    let env = BTreeMap::from(env.map(|(name, value)| (name.to_owned(), value.display().to_string())));
    let context = Context::new(&TmuxHost::new().describe(), "/bin/false", Default::default(), &env);
    let refusal = block_on(TmuxHost::new().check(&context)).unwrap_err().to_string();
    assert!(refusal.contains("tmux 2.9 is too old"), "{refusal}");
}
