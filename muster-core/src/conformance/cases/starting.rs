//! `start` runs the command, as given, in a terminal.

use crate::conformance::bench::Bench;
use crate::conformance::launcher::Launcher;
use crate::conformance::probe::Request;
use crate::conformance::{Verdict, require, within};

/// What an ordinary path can hold. Every host must pass these on.
const AWKWARD: &[&str] = &["two words", "it's", "naïve 日本語", "(a) & [b]", "-x", "a=b,c:d", "100%", "#1"];

/// What a shell, tmux, AppleScript or a layout file would act on. A host may refuse a group.
const HOSTILE: &[&[&str]] = &[
    &["end;", ";", "a|b", "<c>", "*", "?", "~", "{a,b}", "!!", "`echo x`", "#{pane_id}", "#(echo x)", " ", "--"],
    &["$HOME", "$(echo x)", "$$", "\"", "a\"b", "\\", "\\;", "\\(x)", "\\n", "'\\''"],
    &["", "last"],
    &["a\nb", "a\tb", "\r", "\u{1b}[0m", "\u{3}"],
];

pub async fn gives_a_terminal(bench: &Bench) -> Verdict {
    let mut session = bench.start("1").await?;
    require(session.findings.streams_are_terminals, "the command's input and output are not all a terminal")?;
    require(session.findings.is_in_foreground, "the command is not in the foreground of a controlling terminal")?;
    // More than a terminal holds, so this ends only if something reads it.
    session.request(Request::Print { line: "x".repeat(63), times: 2048 }).await?;
    require(bench.is_intact(&mut session).await?, "the command has ended, or `is_open` says so")
}

pub async fn passes_awkward_paths(bench: &Bench) -> Verdict {
    let (mut launch, listener) = bench.launch("1", AWKWARD)?;
    let program = bench.setup.dir().join("Jo's café (v=2)");
    std::os::unix::fs::symlink(&launch.argv[0], &program)?;
    launch.argv[0] = program.to_string_lossy().into_owned();
    unchanged(AWKWARD, &bench.start_launch(&launch, &listener).await?.findings.args)
}

pub async fn never_changes_an_argument(bench: &Bench) -> Verdict {
    for (index, args) in HOSTILE.iter().enumerate() {
        let (launch, listener) = bench.launch(&index.to_string(), args)?;
        if let Ok(terminal) = within("`start` to return", bench.host.start(&bench.context, &launch)).await? {
            unchanged(args, &bench.adopt(terminal, &listener).await?.findings.args)?;
        }
    }
    Ok(())
}

fn unchanged(given: &[&str], got: &[String]) -> Verdict {
    require(given == got, format!("the arguments were changed\n given: {given:?}\n   got: {got:?}"))
}

pub async fn keeps_the_callers_environment_out(bench: &Bench) -> Verdict {
    let (_launcher_guard, session) = Launcher::start(bench).await?;
    let leak = "a variable of the caller reached the terminal; start programs with `Context::command`";
    require(!session.findings.sees_secret, leak)
}

pub async fn starts_several_at_once(bench: &Bench) -> Verdict {
    let (a, b, c) = tokio::join!(bench.start("1"), bench.start("2"), bench.start("3"));
    let mut sessions = [a?, b?, c?];
    let [a, b, c] = sessions.each_ref().map(|session| &session.terminal.id);
    require(a != b && b != c && a != c, format!("terminals share an id: {a}, {b}, {c}"))?;
    for session in &mut sessions {
        require(bench.is_intact(session).await?, "one start ended another's session")?;
    }
    Ok(())
}
