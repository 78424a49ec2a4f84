//! Making sense of what an installed host printed.

use std::process::Output;

use serde::de::DeserializeOwned;
use serde_json::{Deserializer, Value};

use super::exchange::Fault;
use crate::host::HostError;
use crate::host::protocol::{self, Outcome, Reply, VERSION};

/// How many characters of a host's output an error quotes.
const EXCERPT: usize = 300;

/// The host's answer or its own error; or else what is wrong with its output.
pub(super) fn read<T: DeserializeOwned>(output: &Output) -> Result<Result<T, HostError>, Fault> {
    // Whatever follows the first value may be the output of a daemon that the host started.
    let first = Deserializer::from_slice(&output.stdout).into_iter::<Value>().next().and_then(Result::ok);
    let outcome = match first.and_then(|message| protocol::version_of(&message).zip(Some(message))) {
        Some((VERSION, message)) => serde_json::from_value::<Reply>(message).map_err(Fault::Misshapen),
        Some((other, _)) => return Err(Fault::Version(other)),
        None if output.stdout.trim_ascii().is_empty() => Err(Fault::Silent),
        None => Err(Fault::Rubbish(excerpt(&output.stdout))),
    };
    match outcome.map(|reply| reply.outcome) {
        Ok(Outcome::Error(error)) => Ok(Err(error)),
        _ if !output.status.success() => Err(Fault::Crashed(match excerpt(&output.stderr).as_str() {
            "" => output.status.to_string(),
            said => format!("{}, saying {said:?}", output.status),
        })),
        Ok(Outcome::Ok(value)) => serde_json::from_value(value).map(Ok).map_err(Fault::Misshapen),
        Err(fault) => Err(fault),
    }
}

fn excerpt(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).trim().chars().take(EXCERPT).collect()
}
