//! Named steps at which a test can hold a process, in order to kill or race it exactly there.
//!
//! They exist only in builds with debug assertions.

use std::io::ErrorKind;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;

use crate::error::{Tolerate, Trace};
use crate::model::{Env, var};

pub(crate) const VARIABLE: &str = "MUSTER_CHECKPOINTS";

/// As [`reach`], for code that blocks.
pub(crate) fn reach_blocking(env: &Env, step: &str) {
    use std::io::{Read, Write};
    if cfg!(debug_assertions)
        && let Some(path) = var(env, VARIABLE)
        && let Ok(mut test) = std::os::unix::net::UnixStream::connect(path)
        && writeln!(test, "{step} {}", std::process::id()).is_ok()
    {
        test.read(&mut [0]).tolerate(ErrorKind::ConnectionReset).or_trace("wait at a checkpoint");
    }
}

/// Tells the socket in `MUSTER_CHECKPOINTS` that `step` is reached, and waits until it hangs up.
pub(crate) async fn reach(env: &Env, step: &str) {
    tracing::debug!(step, "reached");
    if cfg!(debug_assertions)
        && let Some(path) = var(env, VARIABLE)
        && let Ok(mut test) = UnixStream::connect(path).await
        && test.write_all(format!("{step} {}\n", std::process::id()).as_bytes()).await.is_ok()
    {
        test.read(&mut [0]).await.tolerate(ErrorKind::ConnectionReset).or_trace("wait at a checkpoint");
    }
}
