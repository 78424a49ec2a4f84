//! The dashboard, in a real terminal of 80 by 24.

use muster_testbed::Terminal;

use crate::test_env;

#[test]
fn every_key_acts_on_the_selected_launch() {
    let env = test_env();
    env.init_git();
    let agent =
        r#"while printf '> '; read m; do printf 'Allow this? '; read a; printf '\033[2J\033[Hgot %s\n' "$a"; done"#;
    env.config(&format!(
        "level = 'work'\n[runtimes.asker]\ncommand = ['sh', {}]\nready = '^> $'\nwaiting = 'Allow'\n\
         approve = \"yes\\n\"\ndeny = \"no\\n\"",
        serde_json::json!(env.write("asker", agent)),
    ));
    env.ok("run shell --name editor --host pty --worktree edits --wait --prompt 'echo added | tee -a file'");
    env.ok("run asker --name asker --prompt go");
    env.until("asker", |record| record["state"] == "waiting");

    let terminal = Terminal::open(&env, "NO_COLOR=1 muster top");
    let screen = terminal.until("muster/edits");
    assert!(screen.lines().nth(2).unwrap().starts_with("> asker  waiting"), "{screen}");
    assert!(screen.contains("q quit"));
    let painted = terminal.tmux(&["capture-pane", "-pe"]).out;
    assert!(!["[38;", "[31m", "[32m", "[33m"].iter().any(|colour| painted.contains(colour)));

    terminal.write("\x1b[200~xy\x1b[201~y");
    terminal.until("got yes");
    // Otherwise the `1 waiting` below could still be the first request.
    terminal.until("2 idle");
    terminal.write("sagain\r");
    terminal.until("1 waiting");
    terminal.write("n");
    terminal.until("got no");

    terminal.write("/edit\r");
    terminal.until_that("only the editor", |screen| screen.contains("> editor") && !screen.contains("asker"));
    terminal.write("d");
    terminal.until("+added");
    terminal.write("q\r");
    terminal.until_that("the session", |screen| screen.contains("tee -a") && !screen.contains("NAME"));
    terminal.press("C-\\");
    terminal.until("NAME");
    terminal.write("xy");
    terminal.until("1 ended");
    terminal.write("q");
    terminal.until("[exit 0]");
    assert_eq!(crate::column(&env.ok("list --live"), "name"), ["asker"]);
}

#[test]
fn it_survives_any_size_and_needs_a_terminal() {
    let env = test_env();
    env.run("top").fails_with(&["needs a terminal"]);
    env.ok("run shell --name a --wait --prompt 'echo 界界界'");
    let terminal = Terminal::open(&env, "muster top");
    for (cols, rows) in [(1, 1), (9, 3), (200, 60)] {
        terminal.until_that("a frame", |screen| !screen.is_empty());
        terminal.resize(cols, rows);
    }
    terminal.until("LAST LINE");
    terminal.write("q");
    terminal.until("[exit 0]");
}

#[test]
fn bash_completes_live_names() {
    let env = test_env();
    env.ok("run shell --name lighthouse");
    let terminal = Terminal::open(&env, "PS1=ready: bash --norc");
    terminal.until("ready:");
    terminal.write("eval \"$(muster completions bash)\"; echo lo$()aded\r");
    terminal.until("loaded");
    terminal.write("muster sto\tligh\t");
    terminal.until("muster stop lighthouse");
}

#[test]
fn work_is_reviewed_followed_up_merged_and_pruned() {
    let env = crate::worktrees::checkout();
    crate::worktrees::work(&env, "clash", "echo clash >file");
    let script = "# Count\nseq 100 >a; echo two >file; printf '%0140d\\033[2Jend\\n' 0 >wide";
    crate::worktrees::work(&env, "count", script);
    let terminal = Terminal::open(&env, "muster top");
    assert!(terminal.until("3 +102 -1").contains("m merge"));
    terminal.write("/count\r?");
    terminal.until("prune the record");
    terminal.write(" d");
    terminal.until("diff of count  1-22/");
    assert!(terminal.tmux(&["capture-pane", "-pe"]).out.lines().any(|line| line.contains("[3") && line.contains("+1")));
    terminal.write(" ");
    terminal.until("diff of count  23-44/");
    terminal.write("]");
    assert!(terminal.until("-one").contains("\\u{1b}[2Jend"));
    terminal.write("t");
    assert!(terminal.until("transcript of count").contains("# Count"));
    terminal.write("fecho more >more\r");
    terminal.until("4 +103 -1");
    assert_eq!(terminal.until("exited 0").matches("muster/count").count(), 1);
    terminal.write("ms");
    terminal.until("count  merged into main");
    assert_eq!(env.sh("git log -1 --format=%s; cat more").out, "Count\nmore\n");
    terminal.write("py");
    terminal.until("Nothing matches");
    terminal.press("Escape");
    terminal.until("> clash");
    terminal.write("my");
    assert!(terminal.until("conflicts with main").contains("muster resume clash"));
    terminal.write("py");
    terminal.until("kept: it has uncommitted changes");
    terminal.write("q");
    terminal.until("[exit 0]");
}
