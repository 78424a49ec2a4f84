//! A person at a terminal.

use muster_testbed::{Terminal, eventually};

use crate::{HOSTS, ask, bed, text};

#[test]
fn a_person_attaches_resizes_types_and_detaches() {
    let bed = bed();
    for (host, detach) in [("tmux", &["C-b", "d"][..]), ("pty", &["C-\\"])] {
        bed.ok_with("run shell --name a --wait --prompt 'echo be$()fore' --host", &[host]);
        let terminal = Terminal::open(&bed, "muster attach a");
        terminal.until("before");
        terminal.resize(61, 17);
        eventually("the new size", || (ask(&bed, "a", "stty size") == "17 61").then_some(()));
        terminal.write("echo ty$()ped\r");
        terminal.until("typed");
        detach.iter().for_each(|key| terminal.press(key));
        terminal.until("[exit 0]");
        assert_eq!(ask(&bed, "a", "echo on"), "on");
        bed.ok("stop a");
    }
}

#[test]
fn a_message_waits_for_a_persons_draft() {
    let bed = bed();
    for host in HOSTS {
        let terminal =
            Terminal::open(&bed, &format!("muster run shell --name a --attach --host {host} --prompt 'echo u$()p'"));
        terminal.until("up\n$");
        terminal.write("echo ha$()lf");
        terminal.until("ha$()lf");
        bed.run("send a --timeout 0.2 'echo mine'").fails_with(&["unsent text", "A retry is safe"]);
        terminal.press("Enter");
        terminal.until("half\n");
        assert_eq!(ask(&bed, "a", "echo mine"), "mine");
        bed.ok("stop a");
        terminal.until("[exit 0]");
    }
}

#[test]
fn queries_are_answered_with_nobody_attached() {
    let bed = bed();
    let query = r"printf '\033[5;9H\033[6n'; stty raw -echo; r=$(dd bs=1 count=6 2>/dev/null); stty sane; echo; echo got ${r#??}";
    for host in HOSTS {
        let record = bed.ok_with("run shell --wait --host", &[host, "--prompt", query]);
        assert!(text(&record["answer"]).ends_with("got 5;9R"), "{record}");
    }
}

#[test]
fn shift_enter_reaches_the_agent_in_tmux() {
    let bed = bed();
    bed.ok(r#"run shell --name a --prompt 'stty raw; printf "\033[>4;1mre%s" ady; cat -v'"#);
    bed.until_output("a", "ready");
    let terminal = Terminal::open(&bed, "TERM=xterm-256color muster attach a");
    terminal.until("ready");
    terminal.write("\x1b[13;2u");
    bed.until_output("a", "[13;2u");
}

#[test]
fn a_title_is_text() {
    let bed = bed();
    let shown = || bed.tmux(&["display", "-p", "#{pane_title}"]).out;
    bed.ok("run shell --name a");
    eventually("the default title", || (shown() == "a · shell\n").then_some(()));
    assert_eq!(bed.ok_with("title a", &["#(touch x) \x1b\x07#{pid};"])["title"], "#(touch x) #{pid};");
    ask(&bed, "a", r"printf '\033]2;mine\007'");
    eventually("the new title", || (shown() == "#(touch x) #{pid};\n").then_some(()));
}

#[test]
fn a_terminal_gets_a_table_and_no_escape_from_a_launch() {
    let bed = bed();
    bed.ok(r#"run shell --name a --kind task --wait --prompt 'printf "\033]2;taken\007\033[2Jplain"'"#);
    let terminal = Terminal::open(&bed, "muster list; muster output a; echo; muster answer a");
    let screen = terminal.until("[exit 0]");
    assert!(screen.starts_with("NAME  STATE     RUNTIME  KIND  LEVEL"), "{screen}");
    assert_eq!(screen.matches("plain").count(), 2);
    assert_ne!(terminal.tmux(&["display", "-p", "#{pane_title}"]).out, "taken\n");
}

#[test]
fn a_launch_on_a_terminal_shows_its_step_its_level_and_its_gaps() {
    let bed = bed();
    let gate = crate::held(&bed, "gate");
    bed.config(&format!("[runtimes.slow]\ncommand = ['sh', '-c', '{gate}; printf \"> \"; cat']\nready = '^> $'"));
    let terminal = Terminal::open(&bed, "muster run slow");
    terminal.until("waiting for `ready`");
    crate::release(&bed, "gate");
    let screen = terminal.until("[exit 0]");
    assert!(screen.contains("the level is `read`") && screen.contains("gaps: "), "{screen}");
}

#[test]
#[cfg(target_os = "linux")]
fn a_real_xterm_is_a_viewer_for_each_host() {
    use std::io::BufRead;
    let (Some(xvfb), Some(_)) = (muster_testbed::program("Xvfb"), muster_testbed::program("xterm")) else { return };
    let mut bed = bed();
    let mut server = bed.command(xvfb);
    server.args(["-displayfd", "1", "-terminate", "-nolisten", "tcp", "-nolisten", "unix"]);
    let mut server = server.stdout(std::process::Stdio::piped()).spawn().unwrap();
    let display = std::io::BufReader::new(server.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    bed.set("DISPLAY", format!(":{display}"));
    bed.config("terminal = 'xterm'\n[open.apps.xterm]\ncommand = ['xterm', '-geometry', '71x19', '-e', '{attach}']");
    assert_eq!(bed.ok("run shell --name tmux --open")["terminal"], "xterm");
    bed.ok("run shell --name pty --host pty");
    assert_eq!(bed.ok("open pty")["opened"], true);
    for name in HOSTS {
        eventually("the window's size", || (ask(&bed, name, "stty size") == "19 71").then_some(()));
    }
    bed.ok("stop --all");
    // It exits with its last window.
    assert!(server.wait().unwrap().success());
}
