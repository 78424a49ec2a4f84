//! `registry.json`, the registry of the npm Muster. It is only ever read.

use std::io::ErrorKind::NotFound;

use serde_json::Value;

use crate::error::{Error, ErrorKind, Result};
use crate::model::id::Process;
use crate::model::record::Requester;
use crate::sys::files::read_untrusted;
use crate::sys::paths::Home;

fn launches(home: &Home) -> Result<Vec<Value>> {
    let path = home.path().join("registry.json");
    let parsed = match read_untrusted(&path) {
        Err(cause) if cause.kind() == NotFound => return Ok(Vec::new()),
        text => text.and_then(|text| Ok(serde_json::from_str(&text)?)),
    };
    parsed.map_err(|cause| {
        Error::new(ErrorKind::Registry, format!("the npm Muster's {} cannot be read: {cause}", path.display()))
            .with_cure("Move it away once you no longer need its request keys.")
    })
}

fn field<'a>(launch: &'a Value, names: &[&str]) -> Option<&'a str> {
    names.iter().find_map(|name| launch[name].as_str())
}

/// Refuses a key that the npm Muster has used: its launch may have done the work.
pub(crate) fn refuse_key(home: &Home, requester: Option<&Requester>, key: &str) -> Result<()> {
    let caller = requester.map(|requester| (requester.authority.as_str(), requester.subject.as_str()));
    let is_same = |launch: &Value| {
        let owner = launch["requester"]["authority"].as_str().zip(launch["requester"]["subject"].as_str());
        // The user is refused any owner's key, since the old file may name its local caller too.
        field(launch, &["request_key", "requestKey"]) == Some(key) && (caller.is_none() || owner == caller)
    };
    match launches(home)?.iter().any(is_same) {
        true => Err(Error::refused(format!("the request key `{key}` was used by the npm Muster"), "Use a new key.")),
        false => Ok(()),
    }
}

/// A warning if sessions of the npm Muster may still run.
pub(crate) fn warning(home: &Home) -> Option<String> {
    let launches = match launches(home) {
        Ok(launches) => launches,
        Err(error) => return Some(error.to_string()),
    };
    let is_live = |launch: &&Value| {
        let pid = launch["pid"].as_i64().or(launch["root"]["pid"].as_i64());
        matches!(field(launch, &["state", "status"]), Some("starting" | "running" | "idle" | "busy"))
            && pid.is_none_or(|pid| Process::with_pid(pid as i32).is_some_and(Process::is_alive))
    };
    let ids: Vec<&str> = launches.iter().filter(is_live).map(|launch| field(launch, &["id"]).unwrap_or("?")).collect();
    (!ids.is_empty()).then(|| {
        format!(
            "registry.json lists launches of the npm Muster that may still run: {}. This Muster neither counts nor \
             stops them; stop them with the npm Muster.",
            ids.join(", ")
        )
    })
}
