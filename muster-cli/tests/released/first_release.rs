//! A program that was written against the Rust API of the first release. Never change it.

use std::process::ExitCode;
use std::time::Duration;

use muster_core::host::Hosts;
use muster_core::{
    EndReason, Enforcement, ErrorKind, Kind, Level, Muster, Prune, Request, ResumeOptions, SandboxRequest, SendOptions,
    State, Until,
};

fn main() -> Result<ExitCode, Box<dyn std::error::Error>> {
    let hosts = Hosts::new().with(muster_host_pty::PtyHost::new());
    if let Some(code) = muster_core::serve_roles(&hosts) {
        return Ok(code);
    }
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(async {
        let muster = Muster::new(hosts)?;
        task(&muster).await?;
        session(&muster).await?;
        // A caller may do its work on a task of its own.
        let shared = muster.clone();
        tokio::spawn(async move { clean_up(&shared).await }).await??;
        // Last, since it ends all of this process's children.
        let mut reading = SandboxRequest::default();
        reading.level = Some(Level::Read);
        assert_eq!(muster.sandbox(&reading, &["touch".into(), "new".into()]).await?, 1);
        println!("all went as it did");
        Ok(ExitCode::SUCCESS)
    })
}

async fn task(muster: &Muster) -> muster_core::Result<()> {
    let mut request = Request::new("shell");
    request.kind = Kind::Task;
    request.level = Some(Level::Work);
    request.worktree = Some("edit".into());
    request.prompt = Some("echo two >file; echo done".into());
    muster.dry_run(request.clone()).await?;
    let started = muster.run(request).await?;
    assert_eq!(started.enforcement, Enforcement::Kernel);
    let waited = muster.first_answer(&started.launch_id, None).await?;
    assert_eq!((waited.timed_out, waited.records[0].answer.as_deref()), (false, Some("done")));
    let (mut diff, mut output) = (Vec::new(), Vec::new());
    muster.diff(&started.launch_id, &mut diff)?;
    muster.output(&started.launch_id, &mut output).await?;
    assert!(String::from_utf8_lossy(&diff).contains("+two") && output == b"done\n");
    let states: Vec<State> = muster.events(0)?.iter().map(|event| event.state).collect();
    assert_eq!(states, [State::Starting, State::Running, State::Exited]);
    Ok(())
}

async fn session(muster: &Muster) -> muster_core::Result<()> {
    let mut request = Request::new("shell");
    request.name = Some("talk".into());
    muster.run(request).await?;
    let mut options = SendOptions::default();
    options.wait = true;
    assert_eq!(muster.send("talk", "echo $((6 * 7))", &options).await?.answer.as_deref(), Some("42"));
    muster.wait(&["talk".into()], Until::Idle, Some(Duration::from_secs(100))).await?;
    assert!(muster.screen("talk").await?.contains("42") && muster.answer("talk")? == "42");
    assert_eq!(muster.title("talk", "Talk").await?.title.as_deref(), Some("Talk"));
    assert!(muster.stop("talk").await?.stopped);
    assert_eq!(muster.show("talk")?.end_reason, Some(EndReason::Stop));
    assert_eq!(muster.resume("talk", &ResumeOptions::default()).await?.state, State::Idle);
    assert_eq!((muster.list()?.len(), muster.list_live()?.len()), (3, 1));
    assert_eq!(muster.show("nobody").map(drop).map_err(|error| error.kind()), Err(ErrorKind::NotFound));
    Ok(())
}

async fn clean_up(muster: &Muster) -> muster_core::Result<()> {
    assert_eq!(muster.stop_all().await?.len(), 1);
    let mut options = Prune::default();
    options.older_than = Some(Duration::ZERO);
    assert_eq!(muster.prune(&options).await?.kept.len(), 1);
    assert_eq!(muster.list()?.len(), 1);
    Ok(())
}
