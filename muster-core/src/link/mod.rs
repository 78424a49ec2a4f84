//! A link to another Muster: a command whose standard streams lead to it.
//!
//! The far side speaks first, with a [`Hello`]. After that the near side makes one call at a time, and the far side
//! sends a sign of life each second until it has replied.
//!
//! ssh holds standard input back for a round trip. So a short first call that only reads is also given as the command's
//! argument, in base64. The far side answers that, and passes over the copy. A forced command may drop the argument.

mod far_end;
mod frame;
mod near_end;
mod route;

use std::io;
use std::sync::{Mutex, MutexGuard, PoisonError};

use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;

pub(crate) use self::far_end::FarEnd;
#[cfg(any(test, fuzzing))]
pub(crate) use self::frame::Decoder;
pub(crate) use self::frame::{DATA_LIMIT, Frame, Stream};
pub(crate) use self::near_end::{Fault, Links};
pub(crate) use self::route::{Route, drop_near_variables};

/// The first argument of the process that serves a link.
pub(crate) const ROLE: &str = "muster-machine";
/// The version of the protocol. New calls and fields leave it as it is.
pub(crate) const PROTOCOL: u32 = 1;
/// The longest line that the far side may send.
const REPLY_LIMIT: usize = 64 << 20;

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Hello {
    /// Muster's version.
    muster: String,
    /// The versions of the protocol that it speaks.
    protocols: Vec<u32>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// What flows during a call, beside the call and its reply.
pub(crate) struct Streams<'a> {
    /// From the near side, up to a [`Frame::End`].
    pub input: Option<&'a mut mpsc::Receiver<Frame>>,
    /// To the near side.
    pub output: &'a mut (dyn FnMut(Frame) -> io::Result<()> + Send),
}

impl Streams<'_> {
    /// The next frame from the near side. It is `None` once the link has closed.
    pub async fn receive(&mut self) -> Option<Frame> {
        self.input.as_mut()?.recv().await
    }
}

/// What is written goes to the near side as data.
impl io::Write for Streams<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        (self.output)(Frame::Data(Stream::Main, bytes.to_owned())).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
