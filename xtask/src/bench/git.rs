//! Private git and `merge`, on a large repository.

use std::fmt::Write as _;
use std::path::Path;

use muster_testbed::TestEnv;

use super::measure::{compare, report, time};

const FILES: usize = 50_000;
const COMMITS: usize = 100_000;
const PAIRS: usize = 7;

fn file(number: usize) -> String {
    format!("src/part-{:02}/unit-{:02}/file-{number}.txt", number / 1000, number / 50 % 20)
}

/// The first commit has every file, and each later one changes one. There is a tag for each thousand.
fn large_checkout(muster: &Path) -> TestEnv {
    let env = super::roomy_env(muster);
    env.init_git();
    let mut stream = String::new();
    for commit in 0..COMMITS {
        let from = if commit == 0 { "from refs/heads/main^0\n" } else { "" };
        let time = 1_600_000_000 + commit;
        let head = format!("commit refs/heads/main\ncommitter T <t@example.invalid> {time} +0000\ndata 2\nc\n{from}");
        stream += &head;
        for number in if commit == 0 { 0..FILES } else { commit % FILES..commit % FILES + 1 } {
            let text = format!("file {number}, as of commit {commit}\n").repeat(8);
            write!(stream, "M 644 inline {}\ndata {}\n{text}", file(number), text.len()).expect("it is a string");
        }
        if commit % 1000 == 0 {
            write!(stream, "reset refs/tags/v{commit}\nfrom refs/heads/main\n\n").expect("it is a string");
        }
    }
    env.write("history", stream);
    env.sh("git fast-import --quiet <../history; rm ../history; git reset -q --hard; git config gc.auto 0").exits(0);
    env
}

fn shell(env: &TestEnv, script: &str) -> std::process::Command {
    let mut shell = env.command("sh");
    shell.args(["-ec", script]);
    shell
}

pub fn private_and_merge(muster: &Path) {
    let env = large_checkout(muster);
    let mut size = 0.0;
    let private = || {
        let taken = time(env.muster("run shell --kind task --level work --name p --git private --prompt true", &[]));
        let sizes = env.sh(r#"muster wait p >/dev/null; cd "$(muster path p)"; du -sk --exclude=index .git | cut -f1"#);
        size = sizes.exits(0).out.trim().parse::<f64>().expect("du prints a number") / 1024.0;
        env.sh("muster prune p; sync").exits(0);
        taken
    };
    let linked = || {
        let taken = time(shell(&env, "git worktree add -q -b linked ~/linked"));
        env.sh("git worktree remove ~/linked; git branch -qD linked; sync").exits(0);
        taken
    };
    compare(["A task in a new private repository of 50,000 files", "`git worktree add`"], 1.2, PAIRS, private, linked);
    report("Its `.git`, beside the index", size, 10.0, "MB");

    env.ok("run shell --kind task --level work --name m --git private --wait --prompt true");
    env.sh("git worktree add -q -b linked ~/linked").exits(0);
    // Each side commits five files, leaves five more and a new one uncommitted, and finds that main has moved on.
    let work = |first: usize, round: usize| {
        let edit = |numbers: std::ops::Range<usize>| {
            numbers.map(|n| format!("echo {round} >>{}\n", file(first + n * 997))).collect::<String>()
        };
        format!(
            "git add -A; git commit -qm left --allow-empty; git merge -q main\n{}git commit -qam work\n{}touch new-{first}-{round}",
            edit(0..5),
            edit(5..10)
        )
    };
    let move_on =
        |round: usize| drop(env.sh(&format!("echo {round} >>file; git commit -qam on; sleep 1; git status")).exits(0));
    let (mut our_rounds, mut their_rounds) = (0.., 0..);
    let ours = || {
        let round = our_rounds.next().expect("it is endless");
        env.ok_with("resume m --wait --prompt", &[&work(0, round)]);
        move_on(round);
        time(env.muster("merge m", &[]))
    };
    let theirs = || {
        let round = their_rounds.next().expect("it is endless");
        env.sh(&format!("cd ~/linked; {}", work(20_000, round))).exits(0);
        move_on(round);
        time(shell(
            &env,
            "git -C ~/linked add -A; git -C ~/linked commit -qm rest; git merge -q --no-ff --no-edit linked",
        ))
    };
    compare(["`merge` there, with uncommitted work", "`git add`, `commit` and `merge`"], 1.5, PAIRS, ours, theirs);
}
