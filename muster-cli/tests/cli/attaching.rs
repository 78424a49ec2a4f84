//! A person at a terminal.

use muster_testbed::{Terminal, eventually};

use crate::{HOSTS, ask, test_env, text};

#[test]
fn a_person_attaches_resizes_types_and_detaches() {
    let env = test_env();
    for (host, detach) in [("tmux", &["C-b", "d"][..]), ("pty", &["C-\\"])] {
        env.ok_with("run shell --name a --wait --prompt 'echo be$()fore' --host", &[host]);
        let terminal = Terminal::open(&env, "muster attach a");
        terminal.until("before");
        terminal.resize(61, 17);
        eventually("the new size", || (ask(&env, "a", "stty size") == "17 61").then_some(()));
        terminal.write("echo ty$()ped\r");
        terminal.until("typed");
        detach.iter().for_each(|key| terminal.press(key));
        terminal.until("[exit 0]");
        assert_eq!(ask(&env, "a", "echo on"), "on");
        env.ok("stop a");
    }
}

#[test]
fn a_message_waits_for_a_persons_draft() {
    let env = test_env();
    for host in HOSTS {
        let terminal =
            Terminal::open(&env, &format!("muster run shell --name a --attach --host {host} --prompt 'echo u$()p'"));
        terminal.until("up\n$");
        terminal.write("echo ha$()lf");
        terminal.until("ha$()lf");
        env.run("send a --timeout 0.2 'echo mine'").fails_with(&["unsent text", "A retry is safe"]);
        terminal.press("Enter");
        terminal.until("half\n");
        assert_eq!(ask(&env, "a", "echo mine"), "mine");
        env.ok("stop a");
        terminal.until("[exit 0]");
    }
}

#[test]
fn queries_are_answered_with_nobody_attached() {
    let env = test_env();
    let query = r"printf '\033[5;9H\033[6n'; stty raw -echo; r=$(dd bs=1 count=6 2>/dev/null); stty sane; echo; echo got ${r#??}";
    for host in HOSTS {
        let record = env.ok_with("run shell --wait --host", &[host, "--prompt", query]);
        assert!(text(&record["answer"]).ends_with("got 5;9R"), "{record}");
    }
}

#[test]
fn shift_enter_reaches_the_agent_in_tmux() {
    let env = test_env();
    env.ok(r#"run shell --name a --prompt 'stty raw; printf "\033[>4;1mre%s" ady; cat -v'"#);
    env.until_output("a", "ready");
    let terminal = Terminal::open(&env, "TERM=xterm-256color muster attach a");
    terminal.until("ready");
    terminal.write("\x1b[13;2u");
    env.until_output("a", "[13;2u");
}

#[test]
fn a_title_is_text() {
    let env = test_env();
    let shown = || env.tmux(&["display", "-p", "#{pane_title}"]).out;
    env.ok("run shell --name a");
    eventually("the default title", || (shown() == "a · shell\n").then_some(()));
    assert_eq!(env.ok_with("title a", &["#(touch x) \x1b\x07#{pid};"])["title"], "#(touch x) #{pid};");
    ask(&env, "a", r"printf '\033]2;mine\007'");
    eventually("the new title", || (shown() == "#(touch x) #{pid};\n").then_some(()));
}

#[test]
fn a_terminal_gets_a_table_and_no_escape_from_a_launch() {
    let env = test_env();
    env.ok(r#"run shell --name a --kind task --wait --prompt 'printf "\033]2;taken\007\033[2Jplain"'"#);
    let terminal = Terminal::open(&env, "muster list; muster output a; echo; muster answer a");
    let screen = terminal.until("[exit 0]");
    assert!(screen.starts_with("NAME  STATE     RUNTIME  KIND  LEVEL"), "{screen}");
    assert_eq!(screen.matches("plain").count(), 2);
    assert_ne!(terminal.tmux(&["display", "-p", "#{pane_title}"]).out, "taken\n");
}

#[test]
fn a_launch_on_a_terminal_shows_its_step_its_level_and_its_gaps() {
    let env = test_env();
    let gate = crate::held(&env, "gate");
    env.config(&format!("[runtimes.slow]\ncommand = ['sh', '-c', '{gate}; printf \"> \"; cat']\nready = '^> $'"));
    let terminal = Terminal::open(&env, "muster run slow");
    terminal.until("waiting for `ready`");
    crate::release(&env, "gate");
    let screen = terminal.until("[exit 0]");
    assert!(screen.contains("the level is `read`") && screen.contains("gaps: "), "{screen}");
}

#[test]
#[cfg(target_os = "linux")]
fn a_real_xterm_is_a_viewer_for_each_host() {
    use std::io::BufRead;
    let (Some(xvfb), Some(_)) = (muster_testbed::program("Xvfb"), muster_testbed::program("xterm")) else { return };
    let mut env = test_env();
    let mut server = env.command(xvfb);
    server.args(["-displayfd", "1", "-terminate", "-nolisten", "tcp", "-nolisten", "unix"]);
    let mut server = server.stdout(std::process::Stdio::piped()).spawn().unwrap();
    let display = std::io::BufReader::new(server.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    env.set("DISPLAY", format!(":{display}"));
    env.config("terminal = 'xterm'\n[open.apps.xterm]\ncommand = ['xterm', '-geometry', '71x19', '-e', '{attach}']");
    assert_eq!(env.ok("run shell --name tmux --open")["terminal"], "xterm");
    env.ok("run shell --name pty --host pty");
    assert_eq!(env.ok("open pty")["opened"], true);
    for name in HOSTS {
        eventually("the window's size", || (ask(&env, name, "stty size") == "19 71").then_some(()));
    }
    env.ok("stop --all");
    // It exits with its last window.
    assert!(server.wait().unwrap().success());
}
