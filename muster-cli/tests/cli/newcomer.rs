//! What a newcomer meets first: the demo, the help, the first guide and the page of errors.

use muster_testbed::{Terminal, code_blocks};

use crate::test_env;

/// The directory of a demo that is under way.
fn demo_dir(terminal: &Terminal) -> std::path::PathBuf {
    let pane = terminal.tmux(&["display", "-p", "#{pane_pid}"]).out;
    let script =
        format!("for pid in $(pgrep -s {}); do readlink /proc/$pid/cwd; done | grep /work$ | tail -1", pane.trim());
    let found = std::process::Command::new("sh").args(["-c", &script]).output().unwrap();
    String::from_utf8(found.stdout).unwrap().trim().into()
}

#[test]
fn the_demo_merges_the_good_work_and_leaves_the_users_home_alone() {
    let env = test_env();
    let out = env.run("demo").exits(0).out;
    for words in ["is a stand-in", "check-failed", "The fence refused the write", "Merge muster/night-readme"] {
        assert!(out.contains(words), "`{words}` is not in: {out}");
    }
    assert!(!out.contains("Merge muster/night-shorter"), "{out}");
    assert_eq!(env.run("list").out, "[]\n");
}

#[test]
fn on_a_terminal_the_demo_shows_top_and_an_interrupt_removes_it() {
    if !cfg!(target_os = "linux") {
        return muster_testbed::does_not_apply::<()>("it reads /proc").unwrap_or_default();
    }
    let env = test_env();
    let terminal = Terminal::open(&env, "trap : INT; muster demo");
    terminal.until("Press Enter to start");
    terminal.write("\r");
    terminal.until_that("top", |screen| screen.contains("q quit") && screen.contains("goodbye"));
    let dir = demo_dir(&terminal);
    assert!(dir.join("hello.sh").exists(), "{dir:?}");
    terminal.write("q");
    terminal.until("$ muster wait");
    terminal.press("C-c");
    terminal.until("[exit 130]");
    assert!(!dir.exists());
}

#[test]
fn the_help_lists_each_command_once() {
    let help = test_env().run("--help").exits(0).out;
    for command in muster_cli::command().get_subcommands() {
        assert_eq!(help.matches(&format!("\n  {:16}", command.get_name())).count(), 1, "{}", command.get_name());
    }
}

#[test]
fn the_first_guide_ends_with_the_work_merged() {
    let mut env = test_env();
    let Some(model) = env.with_agents() else { return };
    env.set("CLAUDE_CODE_AUTO_MODE_SERVER", "0");
    env.init_git();
    model.when("What does this project do", "%%run touch forbidden%% %%say It greets.%%");
    model.when("Fix the broken links", "%%run echo fixed >links%%");
    model.when("Now check the spelling", "%%run echo spelled >>links%%");
    let blocks = code_blocks(include_str!("../../../docs/first-agent.md"), "sh");
    let commands = blocks.into_iter().flat_map(str::lines);
    let printed: String = commands.map(|command| env.sh(command).exits(0).out).collect();
    assert!(printed.contains("It greets.") && printed.contains("+spelled"), "{printed}");
    assert_eq!(env.sh("git show main:links; ls; git branch").out, "fixed\nspelled\nfile\nlinks\n* main\n");
}

#[test]
fn the_page_of_errors_quotes_what_is_printed() {
    let page = include_str!("../../../docs/errors.md");
    let env = test_env();
    env.config("max_concurrent = 1\nmax_concurent = 2");
    env.init_git();
    let script = "muster run claude; muster run shell --level open; muster show nobody
        muster run shell --kind task --prompt true --max-cost 1
        muster run shell --kind task --level work --name a --worktree --wait --check false --prompt 'echo a >file'
        muster merge a; echo b >file; muster merge a --force; git commit -qam b; muster merge a --force; muster prune a
        muster run shell --name b; muster run shell; muster stop b; muster send b hello
        cd; muster run shell --worktree";
    let ran = muster_testbed::Finished::of(env.command("sh").args(["-c", script]));
    let printed = ran.out + &ran.err;
    // These take a real agent, an old kernel or a fault. The tests of those parts provoke them.
    let elsewhere =
        ["trust dialog", "is not logged in", "cannot be confined", "delivery unknown", "is held by another"];
    let quotes = page.lines().filter_map(|line| line.strip_prefix("| \"")?.split('"').next());
    let quotes: Vec<&str> = quotes.filter(|quote| !elsewhere.iter().any(|words| quote.contains(words))).collect();
    assert!(quotes.len() > 10);
    for quote in quotes {
        assert!(printed.contains(quote), "`{quote}` is not in: {printed}");
    }
}
