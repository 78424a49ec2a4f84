//! What `doctor` reports. Its JSON is a public format.

use std::path::PathBuf;

use jiff::Timestamp;
use serde::Serialize;

use crate::error::Error;

/// What `doctor` found.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Diagnosis {
    /// Always `doctor`.
    pub kind: String,
    /// No check found a problem.
    pub healthy: bool,
    /// Each finding.
    pub checks: Vec<Check>,
    /// The plugins that are files.
    pub plugins: Vec<PluginCheck>,
    /// How many of them are stale.
    pub stale: usize,
}

/// One finding.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Check {
    /// What was checked.
    pub name: String,
    /// How it stands.
    pub verdict: Verdict,
    /// What was found.
    pub detail: String,
    /// What to do about it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cure: Option<String>,
}

/// How a check came out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Verdict {
    /// All is well.
    Ok,
    /// Something is missing that not everyone needs.
    Warning,
    /// Something that was configured, or that every launch needs, does not work.
    Problem,
}

impl Check {
    pub(crate) fn ok(name: impl ToString, detail: impl ToString) -> Self {
        Self { name: name.to_string(), verdict: Verdict::Ok, detail: detail.to_string(), cure: None }
    }

    pub(crate) fn bad(verdict: Verdict, name: impl ToString, detail: impl ToString, cure: impl ToString) -> Self {
        Self { verdict, cure: Some(cure.to_string()), ..Self::ok(name, detail) }
    }

    /// `cure` is for an error that names none.
    pub(crate) fn problem(name: &str, error: &Error, cure: &str) -> Self {
        Self::bad(Verdict::Problem, name, error.message(), error.cure().unwrap_or(cure))
    }
}

/// A plugin's file, against the copy of its package that is installed on this machine.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct PluginCheck {
    /// Its name in the config.
    pub name: String,
    /// Its file.
    pub path: PathBuf,
    /// The package that the file is a copy of.
    pub package: Option<String>,
    /// `current`, `stale`, `missing`, or `unchecked` if no copy of the package is installed.
    pub status: String,
    /// When the file last changed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub local_mtime: Option<Timestamp>,
}

/// The checks so far.
#[derive(Default)]
pub(crate) struct Findings {
    pub checks: Vec<Check>,
    pub plugins: Vec<PluginCheck>,
}

impl Findings {
    pub fn conclude(self) -> Diagnosis {
        let Self { checks, plugins } = self;
        let stale = plugins.iter().filter(|plugin| plugin.status == "stale").count();
        let healthy = checks.iter().all(|check| check.verdict != Verdict::Problem);
        Diagnosis { kind: "doctor".into(), healthy, checks, plugins, stale }
    }
}
