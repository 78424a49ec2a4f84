//! `muster sandbox`: one command in the foreground.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use muster_testbed::{Finished, Terminal, is_alive, signal};
use nix::sys::signal::Signal;

use crate::{fenced, test_env};

#[test]
fn the_streams_the_arguments_and_the_status_are_the_commands() {
    let env = test_env();
    let mut command = env.muster("sandbox -- sh -c", &[r#"cat; echo "$1" >&2; exit 7"#, "sh", "--level a b"]);
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(b"input").unwrap();
    let ran = Finished::after(child).exits(7);
    assert_eq!((ran.out.as_str(), ran.err.as_str()), ("input", "--level a b\n"));
    fenced(&env, "", "kill -KILL $$").exits(137);
    env.run("sandbox -- no-such-program").fails_with(&["no-such-program"]);
    env.assert_nothing_left();
    assert_eq!(env.ok("list"), serde_json::json!([]));
}

#[test]
fn the_level_is_the_flags_or_else_the_configs() {
    let env = test_env();
    for (config, options, writes) in [
        ("", "", false),
        ("", "--level work", true),
        ("level = 'work'", "", true),
        ("level = 'work'", "--level read", false),
        ("level = 'normal'", "", false),
    ] {
        env.config(config);
        let ran = fenced(&env, options, "echo ran; echo >new");
        assert_eq!((ran.out.as_str(), ran.code == 0), ("ran\n", writes), "{config} {options}");
        fenced(&env, options, "! (echo >../new)").exits(0);
    }
    env.run("sandbox --level normal -- true").fails_with(&["read", "work"]);
}

#[test]
fn output_can_go_to_a_file_outside_but_input_stays_unwritable() {
    let env = test_env();
    env.write("input", "kept\n");
    env.sh("muster sandbox -- sh -c 'cat >/dev/stdout; ! (echo >/dev/stdin)' <../input >../output").exits(0);
    assert_eq!([env.read("input"), env.read("output")], ["kept\n", "kept\n"]);
}

#[test]
fn a_signal_reaches_the_command_and_what_it_started_ends_with_it() {
    let env = test_env();
    let mut child = env.spawn("sandbox -- sh -c", &["trap 'exit 9' TERM; nohup sleep 600 >/dev/null & echo $!; wait"]);
    let mut line = String::new();
    BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
    let background = line.trim().parse().unwrap();
    assert!(is_alive(background));
    signal(child.id() as i32, Signal::SIGTERM);
    Finished::after(child).exits(9);
    assert!(!is_alive(background));
    env.assert_nothing_left();
}

#[test]
fn it_is_interactive_on_a_terminal() {
    let env = test_env();
    let script = r#"tty && echo ask >/dev/tty && read -r word && echo "got $word" >/dev/stderr && exec cat"#;
    let terminal = Terminal::open(&env, &format!("trap : INT; muster sandbox -- sh -c '{script}'"));
    terminal.until("ask");
    terminal.write("this\n");
    terminal.until("got this");
    terminal.press("C-c");
    terminal.until("[exit 130]");
}

/// On macOS this is what tries the ways out of the fence.
#[test]
fn the_self_test_passes_and_names_no_personal_path() {
    let mut env = test_env();
    if cfg!(target_os = "macos") {
        // No test may open a window of the real Terminal.
        let stand_ins = concat!(env!("CARGO_MANIFEST_DIR"), "/../muster-host-macos-terminal/tests/stand-ins");
        env.set("PATH", format!("{stand_ins}:{}", env.variables["PATH"].display()));
    }
    #[cfg(target_os = "linux")]
    let Some(()) = crate::linux::needs_fence(&env) else { return };
    let report = env.run("doctor --self-test --format human").exits(0).out;
    for line in ["host pty", "fence at read: write outside", "command: here-document", "leftovers"] {
        assert!(report.lines().any(|said| said.starts_with("ok") && said.contains(line)), "{line}: {report}");
    }
    assert!(!report.contains("/tmp/") && !env.muster_home().exists(), "{report}");
}
