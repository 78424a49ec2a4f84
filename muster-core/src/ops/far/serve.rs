//! The process at the far end of a link.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use serde_json::Value;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;
use tokio::time::timeout;

use super::call::{Call, Envelope};
use super::machine::Client;
use crate::error::{ErrorContext, Result, Trace};
use crate::host::Hosts;
use crate::link::{FarEnd, Frame, Streams, drop_near_variables};
use crate::ops::Muster;
use crate::slurm::Reporter;

/// A near side that has gone to sleep closes nothing.
const IDLE_TIME: Duration = Duration::from_secs(60);

/// The `main` of that process.
pub(crate) async fn serve(hosts: &Hosts, early_call: Option<&str>) -> Result<()> {
    // A call that has begun is seen through, though the near side ends the link's command.
    let mut terminated = signal(SignalKind::terminate()).context("handle signals")?;
    let (end, mut frames) = FarEnd::open(early_call).context("answer on the link")?;
    let mut kept = None;
    loop {
        let sent = tokio::select! {
            biased;
            _ = terminated.recv() => return Ok(()),
            frame = timeout(IDLE_TIME, frames.recv()) => match frame {
                Ok(Some(Frame::Call(sent))) => sent,
                // Input that an earlier call has left unread.
                Ok(Some(_)) => continue,
                Err(_) if end.is_receiving() => continue,
                Ok(None) | Err(_) => return Ok(()),
            },
        };
        end.begin_call();
        let result = match prepare(hosts, &mut kept, &sent) {
            Ok((muster, call)) => {
                let (ends_with_link, is_run) = (call.ends_with_link(), matches!(call, Call::Run { .. }));
                let has_spoken = AtomicBool::new(false);
                let abandoned = async {
                    tokio::select! {
                        () = end.closed() => {}
                        _ = terminated.recv() => {}
                    }
                    // Before a launch's first step nothing is recorded, and a caller who has given up has no id to stop.
                    if !(ends_with_link || is_run && !has_spoken.load(Ordering::Relaxed)) {
                        std::future::pending().await
                    }
                };
                let send = |frame| {
                    has_spoken.store(true, Ordering::Relaxed);
                    end.send(&frame)
                };
                tokio::select! {
                    biased;
                    result = answer(&muster, call, send, &mut frames) => result,
                    () = abandoned => return Ok(()),
                }
            }
            Err(error) => Err(error),
        };
        if end.reply(result).or_trace("reply on the link").is_none() {
            return Ok(());
        }
    }
}

/// `kept` lasts from call to call, with its registry open. A link's machine does not change.
fn prepare(hosts: &Hosts, kept: &mut Option<Muster>, sent: &Value) -> Result<(Muster, Call)> {
    let Envelope { machine, slurm, env, delegation, call, .. } = Envelope::open(sent)?;
    let mut muster = match kept {
        Some(muster) => muster.clone(),
        None => {
            let mut muster = Muster::new(hosts.clone())?;
            let context = Arc::make_mut(&mut muster.caller_context);
            drop_near_variables(&mut context.env, &mut context.opaque_env);
            kept.insert(muster.serving(&machine, slurm)?).clone()
        }
    };
    let context = Arc::make_mut(&mut muster.caller_context);
    context.env.extend(env);
    context.delegation = delegation;
    Ok((muster, call))
}

async fn answer(
    muster: &Muster,
    call: Call,
    mut send: impl FnMut(Frame) -> io::Result<()> + Send,
    frames: &mut mpsc::Receiver<Frame>,
) -> Result<Value> {
    let mut streams = Streams { input: call.has_input().then_some(frames), output: &mut send };
    let reporter = Reporter::of(&muster.caller_context.home);
    let _step_guard = reporter.as_ref().map(Reporter::begin_step).transpose()?;
    let result = muster.following_cluster(muster.call(call, &mut streams)).await;
    if let Some(reporter) = reporter {
        // So the login node knows what the call has led to by the time that it has the reply.
        reporter.publish(&*muster.store()?, false).or_trace("add to the job's report");
    }
    result
}
