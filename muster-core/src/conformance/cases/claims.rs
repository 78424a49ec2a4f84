//! A host is what it says that it is.

use crate::conformance::bench::Bench;
use crate::conformance::launcher::Launcher;
use crate::conformance::person::Person;
use crate::conformance::probe::Request;
use crate::conformance::{Verdict, require, within};
use crate::host::HostError;
use crate::host::description::is_name;

pub async fn describes_itself(bench: &Bench) -> Verdict {
    let (name, can) = (&bench.description.name, bench.description.capabilities);
    require(is_name(name), format!("the name {name:?} is not made of lower-case letters, digits, - and _"))?;
    require(name != "auto", "the name `auto` is taken")?;
    require(bench.description.summary.lines().count() == 1, "the summary is not one line")?;
    require(can.watchable || !can.attachable, "it is attachable, yet not watchable")?;
    let sockets = bench.host.sockets(&bench.context);
    require(sockets.iter().all(|path| path.is_absolute()), format!("`sockets` has a relative path: {sockets:?}"))
}

pub async fn refuses_an_unknown_setting(bench: &Bench) -> Verdict {
    let context =
        bench.setup.context(&bench.description, [("no_such_key".into(), true.into())].into_iter().collect())?;
    match within("`check` to return", bench.host.check(&context)).await? {
        Err(HostError::Config(message)) if message.contains("no_such_key") => Ok(()),
        other => Err(format!("`check` should give a config error that names the key, and gave {other:?}").into()),
    }
}

pub async fn outlives_its_launcher_if_it_says_so(bench: &Bench) -> Verdict {
    if !bench.description.capabilities.survives_parent_exit {
        return Ok(());
    }
    let (launcher, mut session) = Launcher::start(bench).await?;
    launcher.kill().await?;
    require(bench.is_intact(&mut session).await?, "it claims `survives_parent_exit`, yet ended with its launcher")
}

pub async fn closes_itself_if_it_says_so(bench: &Bench) -> Verdict {
    if !bench.description.closes_itself {
        return Ok(());
    }
    let mut session = bench.start("1").await?;
    session.request(Request::Exit).await?;
    let lie = "it claims `closes_itself`, yet the terminal is open after its command has exited";
    bench.wait_while(async || bench.is_open(&session.terminal).await, lie).await
}

/// Without an attach command a person attaches through the supervisor, which is not the host's work.
pub async fn attaches_if_it_says_so(bench: &Bench) -> Verdict {
    let mut session = bench.start("1").await?;
    let Some(argv) = session.terminal.attach.clone() else { return Ok(()) };
    require(bench.description.capabilities.attachable, "it gives an attach command, yet is not `attachable`")?;
    require(argv.first().is_some_and(|program| program.starts_with('/')), "the attach command has no absolute path")?;
    require(!bench.is_attached(&session.terminal).await?, "`is_attached` is true before anyone has attached")?;

    session.request(Request::Print { line: "greetings".into(), times: 1 }).await?;
    let mut person = Person::attach(&argv, &bench.setup)?;
    person.see("greetings").await?;
    let read = tokio::select! {
        read = session.request(Request::ReadLine) => read?,
        failure = person.keep_entering("likewise") => return Err(failure),
    };
    require(
        read.as_deref() == Some("likewise"),
        format!("a person typed \"likewise\", and the command read {read:?}"),
    )?;

    drop(person);
    let stuck = "`is_attached` is true after the person has left";
    bench.wait_while(async || bench.is_attached(&session.terminal).await, stuck).await?;
    require(bench.is_intact(&mut session).await?, "it claims `attachable`, yet ended when the person left")
}
