//! `--options`.

use std::collections::BTreeMap;

use crate::error::{Error, Result, choose_from};
use crate::model::request::Request;
use crate::runtime::Runtimes;

/// Options of the npm Muster, each with what to do without it.
const LEFT_OUT: [(&str, &str); 5] = [
    ("guard", "Use the fence (`--level work`), or `--level normal` with hooks of your own."),
    ("restrict-mcp", "A sealed launch has only the servers of `--mcp`."),
    ("inherit-profile", "Use `--level normal`."),
    ("report-launch", "Follow `muster events`."),
    ("provenance", "Put it in `metadata=JSON`."),
];

#[derive(Default)]
pub(super) struct Options {
    pub trust: bool,
    /// Those that some runtime has for itself.
    pub switches: Vec<String>,
    pub metadata: BTreeMap<String, String>,
}

/// Reads the options, and leaves all but the metadata in the request.
pub(super) fn take(request: &mut Request, runtimes: &Runtimes) -> Result<Options> {
    let switches: Vec<&str> = runtimes.iter().flat_map(|runtime| runtime.features().switches).copied().collect();
    let mut options = Options::default();
    for option in &request.options {
        match option.split_once('=').unwrap_or((option, "")) {
            ("auto-approve-path", "") => options.trust = true,
            (name, "") if switches.contains(&name) => options.switches.push(name.to_owned()),
            ("metadata", json) => options.metadata = read_metadata(json)?,
            (name, _) => {
                let known = [&["auto-approve-path"], &switches[..], &["metadata=JSON"]].concat();
                return Err(match LEFT_OUT.iter().find(|(known, _)| *known == name) {
                    Some((_, cure)) => Error::refused(format!("this Muster does not have the option `{name}`"), *cure),
                    None => Error::usage(format!("`{option}` is not an option"), choose_from(name, &known)),
                });
            }
        }
    }
    request.options.retain(|option| !option.starts_with("metadata"));
    request.options.iter_mut().for_each(|option| option.truncate(option.trim_end_matches('=').len()));
    request.options.sort_unstable();
    request.options.dedup();
    Ok(options)
}

fn read_metadata(json: &str) -> Result<BTreeMap<String, String>> {
    let fits = |notes: &BTreeMap<String, String>| {
        notes.len() <= 32 && notes.iter().all(|(key, value)| (1..=64).contains(&key.len()) && value.len() <= 1024)
    };
    let notes = (json.len() <= 16 << 10).then(|| serde_json::from_str(json).ok()).flatten();
    notes.filter(fits).ok_or_else(|| {
        Error::usage(
            "`metadata=` is not a JSON object within the limits",
            "Give at most 32 strings, with keys up to 64 bytes, values up to 1024, and 16 KiB in all.",
        )
    })
}
