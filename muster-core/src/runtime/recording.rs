//! Recordings of all that reaches a launch's decoder and reducer, for tests to replay.
//!
//! Only a build with debug assertions makes them, since they hold the whole conversation.

use std::fs::File;
use std::io::Write;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::error::Trace;
use crate::model::{Env, var};
use crate::sys::files::private_file;

/// Names the file to record into.
pub(crate) const VARIABLE: &str = "MUSTER_RECORD";

/// One line of a recording.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Line<I, E> {
    /// An input of the decoder's, with its time.
    Input(Timestamp, I),
    /// An event that did not come from the decoder.
    Event(E),
}

#[derive(Default)]
pub(crate) struct Recording(Option<File>);

impl Recording {
    pub fn open(env: &Env) -> Self {
        let path = var(env, VARIABLE).filter(|_| cfg!(debug_assertions));
        Self(path.and_then(|path| private_file().append(true).open(path).or_trace("open the recording")))
    }

    pub(super) fn add(&self, line: &Line<impl Serialize, impl Serialize>) {
        if cfg!(debug_assertions)
            && let Some(mut file) = self.0.as_ref()
        {
            file.write_all(format!("{}\n", serde_json::json!(line)).as_bytes()).or_trace("add to the recording");
        }
    }
}
