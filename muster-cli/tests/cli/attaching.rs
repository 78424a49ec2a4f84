//! A person at a terminal.

use muster_testbed::{Terminal, TestEnv, eventually};

use crate::{HOSTS, ask, test_env, text};

/// Waits until the shell `a` has the size that `stty size` prints as `size`.
#[track_caller]
fn until_size(env: &TestEnv, size: &str) {
    eventually(&format!("the size {size}"), || (ask(env, "a", "stty size") == size).then_some(()));
}

#[test]
fn a_person_attaches_resizes_types_and_detaches() {
    let env = test_env();
    // The test's terminal is a tmux, in which the hint would take a row.
    env.config("tmux_status = 'off'");
    for (host, detach) in [("tmux", &["C-b", "d"][..]), ("pty", &["C-\\"])] {
        env.ok_with("run shell --name a --wait --prompt 'echo be$()fore' --host", &[host]);
        let terminal = Terminal::open(&env, "muster attach a");
        terminal.until("before");
        terminal.resize(61, 17);
        until_size(&env, "17 61");
        terminal.write("echo ty$()ped\r");
        terminal.until("typed");
        for key in detach {
            terminal.press(key);
        }
        terminal.until("[exit 0]");
        assert_eq!(ask(&env, "a", "echo on"), "on");
        env.ok("stop a");
    }
}

#[test]
fn the_size_returns_when_a_viewer_leaves() {
    let env = test_env();
    env.ok("run shell --name a --host pty");
    let large = Terminal::open(&env, "muster attach a");
    until_size(&env, "24 80");
    large.resize(100, 30);
    until_size(&env, "30 100");
    let small = Terminal::open(&env, "muster attach a");
    until_size(&env, "24 80");
    small.press("C-\\");
    until_size(&env, "30 100");
    large.press("C-\\");
    until_size(&env, "35 120");
}

/// Presses Ctrl-Z in the attached `agent`, in each of `encodings`, and has a conversation by keyboard after each.
fn comes_back_from_ctrl_z(agent: &str, encodings: &[&str]) {
    for host in HOSTS {
        let mut env = test_env();
        let Some(model) = env.with_agents() else { return };
        env.ok_with("run --name a --wait --prompt '%%say hello%%' --host", &[host, agent]);
        let terminal = Terminal::open(&env, "muster attach a");
        terminal.until("hello");
        // tmux encodes a key anew for the program in it, so only the supervisor passes each encoding on as it is.
        let encodings = if host == "tmux" { &encodings[..1] } else { encodings };
        for (round, ctrl_z) in encodings.iter().enumerate() {
            let last_prompt = if round == 0 { "hello".to_owned() } else { format!("round{}", round - 1) };
            let log = env.path(format!("output-{round}"));
            let record = format!("cat >{}", log.display());
            // Each agent turns bracketed paste off to suspend itself, then turns it on and draws the conversation again.
            // Codex discards what is typed before it draws.
            let redrawn = || {
                let output = env.read(&log);
                let (_, suspended) = output.split_once("\x1b[?2004l")?;
                let (_, resumed) = suspended.split_once("\x1b[?2004h")?;
                resumed.contains(&last_prompt).then_some(())
            };
            let pipe = ["pipe-pane", &record];
            if host == "tmux" { env.tmux(&pipe) } else { terminal.tmux(&pipe) }.exits(0);
            terminal.write(ctrl_z);
            eventually(&format!("{agent} in {host} to be back from {ctrl_z:?}"), redrawn);

            let message = format!("round{round}");
            terminal.write(&format!("\x1b[200~{message}\x1b[201~"));
            terminal.until(&message);
            terminal.press("Enter");
            assert!(model.heard(&message).prompts.iter().any(|prompt| prompt.contains(&message)));
            env.until("a", |record| record["turns"] == round + 2 && record["state"] == "idle");
        }
    }
}

/// Plain, in the kitty protocol, and as xterm's `modifyOtherKeys` sends it.
const CTRL_Z: [&str; 3] = ["\x1a", "\x1b[122;5u", "\x1b[27;5;122~"];

#[test]
fn claude_comes_back_from_ctrl_z() {
    comes_back_from_ctrl_z("claude", &CTRL_Z);
}

#[test]
fn opencode_comes_back_from_ctrl_z() {
    comes_back_from_ctrl_z("opencode", &CTRL_Z);
}

#[test]
fn codex_comes_back_from_ctrl_z() {
    // It does not read `modifyOtherKeys`.
    comes_back_from_ctrl_z("codex", &CTRL_Z[..2]);
}

#[test]
fn ctrl_z_suspends_the_job_of_a_shell() {
    let env = test_env();
    for host in HOSTS {
        env.ok_with("run shell --name a --host", &[host]);
        let terminal = Terminal::open(&env, "muster attach a");
        terminal.until("$");
        terminal.write("sh -c 'echo be$()gun; exec cat'\r");
        terminal.until("begun");
        terminal.press("C-z");
        terminal.until("Stopped");
        terminal.write("echo state $(ps -o stat= -p $(pgrep -P $$ -x cat))\r");
        terminal.until("state T");
        env.ok("stop a");
    }
}

#[test]
fn inside_a_persons_tmux_the_hinted_keys_detach_only_the_session() {
    let cases = [
        ("set -g focus-events on", &["C-b", "C-b", "d"][..]),
        ("set -g default-terminal xterm-256color", &["C-b", "C-b", "d"]),
        ("set -g prefix C-a", &["C-b", "d"]),
    ];
    for (setting, keys) in cases {
        let env = test_env();
        env.ok("run shell --name a");
        // tmux would take keys that come together for a paste.
        env.write("work/tmux.conf", format!("set -g assume-paste-time 0\n{setting}\n"));
        let own_tmux = "tmux -L own -f tmux.conf new-session 'muster attach a; echo attach exited $?; cat'";
        let terminal = Terminal::open(&env, own_tmux);
        terminal.until("Detach: Ctrl-B Ctrl-B d, or Ctrl-B d if no outer tmux takes Ctrl-B");
        for key in keys {
            terminal.press(key);
        }
        terminal.until("attach exited 0");
        assert_eq!(env.sh("tmux -L own list-clients -F client").out, "client\n");
        assert_eq!(ask(&env, "a", "echo on"), "on");
        terminal.press("C-d");
        terminal.until("[exit 0]");

        let plain = Terminal::open(&env, "env -u TERM_PROGRAM TERM=xterm-256color muster attach a");
        until_size(&env, "24 80");
        plain.until_that("no hint", |screen| screen.contains("24 80") && !screen.contains("Detach"));
    }
}

#[test]
fn a_terminal_without_a_terminfo_entry_attaches() {
    let env = test_env();
    env.ok("run shell --name a --wait --prompt 'echo be$()fore'");
    env.write("work/own.terminfo", "xterm-own|a terminal that only this user knows,\n\tuse=xterm-256color,\n");
    env.sh("tic -o ~/.terminfo own.terminfo").exits(0);
    let cases = [
        ("TERM=xterm-unheard-of", "xterm-256color"),
        ("-u TERM", "xterm-256color"),
        ("TERM=xterm-own", "xterm-own"),
        ("TERM=vt100", "vt100"),
    ];
    for (setting, used) in cases {
        let terminal = Terminal::open(&env, &format!("env {setting} muster attach a"));
        let screen = terminal.until_that("the session", |screen| screen.contains("before") || screen.contains("[exit"));
        assert_eq!(env.tmux(&["list-clients", "-F", "#{client_termname}"]).out.trim(), used, "{screen}");
        env.tmux(&["detach-client", "-s", env.tmux(&["display", "-p", "#{session_name}"]).out.trim()]).exits(0);
        terminal.until("[exit 0]");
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
