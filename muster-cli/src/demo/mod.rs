//! `muster demo`: a small batch from its start to its merge, with a script in place of an agent.

use std::io::{self, IsTerminal, Write};
use std::pin::pin;
use std::process::Stdio;
use std::time::Duration;

use muster_core::{Error, ErrorKind};
use serde_json::json;
use tokio::time::timeout;

use crate::failure::{Exit, Failure};
use crate::print::tell;
use crate::signals::signalled;
use crate::world::World;

/// How long a signal may take to get through the event loop.
const SIGNAL_DELAY: Duration = Duration::from_millis(200);
const BATCH: &str = include_str!("night.toml");
const STAND_IN: &str = include_str!("stand-in.sh");
const PROJECT: &str = "git init -q && git symbolic-ref HEAD refs/heads/main
    echo 'echo Hello' >hello.sh && echo '# Greetings' >README.md && git add . && git commit -qm 'Say hello'";

pub(crate) async fn run() -> Result<Exit, Failure> {
    let mut interrupted = pin!(signalled()?);
    let world = World::new()?;
    let shown = tokio::select! {
        biased;
        exit = &mut interrupted => Ok(exit),
        shown = show(&world) => shown.map(|()| Exit::Success),
    };
    // Ctrl-C ends the running step too, and that may be noticed first.
    let shown = match shown {
        Err(failure) => timeout(SIGNAL_DELAY, interrupted).await.map_err(|_| failure),
        shown => shown,
    };
    world.clean_up().unwrap_or_else(tell);
    shown
}

async fn show(world: &World) -> Result<(), Failure> {
    set_up(world)?;
    say("This demo runs in a throw-away repository and home, and needs no account.\n\
         Its agent is a stand-in: a script with no model, which makes fixed changes.\n\n\
         Here is night.toml, a batch of four jobs. Muster runs the check when a job has finished.")?;
    say(BATCH.trim_end())?;
    pause("start the jobs, and watch them in `muster top`. Leave that with q").await?;
    step(world, "muster batch ../night.toml").await?;
    if is_watched() {
        step(world, "muster top").await?;
    }
    step(world, "muster wait --group night").await?;
    pause("see the report").await?;
    step(world, "muster report --group night").await?;
    say("`shorter` failed its check, so `merge` leaves it out.")?;
    say(if world.path("home/outside").exists() {
        "The fence did not keep `escape` from writing outside its worktree. Run `muster doctor --self-test`."
    } else {
        "The fence kept `escape` from changing anything."
    })?;
    pause("merge the good work").await?;
    step(world, "muster merge --group night").await?;
    step(world, "git --no-pager log --oneline --first-parent").await?;
    say("That is all, and the demo's files are now removed. To try a real agent, run this in a project:\n\n    \
         muster run claude --kind task --wait --trust --prompt 'What does this project do?'")
}

fn set_up(world: &World) -> Result<(), Failure> {
    let write = |path: &str, text: &str| std::fs::write(world.path(path), text);
    std::fs::create_dir(world.path("home/.muster"))?;
    // A list of plain strings is the same in JSON and in TOML. A runtime must describe a session too, though none is run.
    let command = json!(["sh", world.path("stand-in.sh")]);
    write(
        "home/.muster/config.toml",
        &format!("[runtimes.stand-in]\ncommand = {command}\ntask_command = {command}\nready = '^>'\n"),
    )?;
    write("home/.gitconfig", "[user]\nname = Muster demo\nemail = demo@example.invalid\n")?;
    write("stand-in.sh", STAND_IN)?;
    write("night.toml", BATCH)?;
    let made = world.command("sh").args(["-ec", PROJECT]).output()?;
    if !made.status.success() {
        let said = String::from_utf8_lossy(&made.stderr);
        let error =
            Error::new(ErrorKind::Unavailable, format!("the demo's repository cannot be made: {}", said.trim()));
        return Err(error.with_cure("Install git.").into());
    }
    Ok(())
}

fn is_watched() -> bool {
    io::stdin().is_terminal() && io::stdout().is_terminal()
}

fn say(text: &str) -> Result<(), Failure> {
    Ok(writeln!(io::stdout(), "\n{text}")?)
}

async fn pause(next: &str) -> Result<(), Failure> {
    if is_watched() {
        say(&format!("Press Enter to {next}."))?;
        tokio::task::spawn_blocking(|| io::stdin().read_line(&mut String::new())).await.map_err(io::Error::other)??;
    }
    Ok(())
}

/// Shows a command, and runs it on this terminal.
async fn step(world: &World, line: &str) -> Result<(), Failure> {
    say(&format!("$ {line}"))?;
    let (program, args) = line.split_once(' ').unwrap_or((line, ""));
    let mut command = tokio::process::Command::from(match program {
        "muster" => world.muster_command(&["--format=human"]),
        _ => world.command(program),
    });
    if command.args(args.split(' ')).stdin(Stdio::inherit()).kill_on_drop(true).status().await?.success() {
        return Ok(());
    }
    let error = Error::new(ErrorKind::System, format!("the demo ends here, since `{line}` failed"));
    Err(error.with_cure("`muster doctor` checks this system.").into())
}
