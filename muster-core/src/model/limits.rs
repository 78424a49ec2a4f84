//! What a launch may reach and use, and what it did.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::choice::LimitedBy;
use super::hosts::AllowedHost;
use super::is_default;
use super::text::head;
use crate::error::{Error, Result};

const MOST_HOSTS: usize = 1000;
const CPUS: std::ops::RangeInclusive<f64> = 0.01..=4096.0;
/// Linux has no more process ids.
const PROCESSES: std::ops::RangeInclusive<u32> = 1..=4_194_304;

/// Limits on what a launch reaches and uses. What is left unset comes from the config.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct LimitOptions {
    /// The only hosts that it can reach, beside its agent's model and the config's: names, `*.name` or addresses, each
    /// with an optional port. Naming one gives its commands the network.
    #[serde(skip_serializing_if = "is_default")]
    pub allow_hosts: Option<Vec<AllowedHost>>,
    /// Keeps keys, logins, browser profiles and shell histories from its commands and file tools.
    #[serde(skip_serializing_if = "is_default")]
    pub hide_secrets: bool,
    /// Paths and variables that are not hidden as secrets.
    #[serde(skip_serializing_if = "is_default")]
    pub reveal: Vec<String>,
    /// The memory that all its processes may use together, such as `2G`.
    #[serde(skip_serializing_if = "is_default")]
    pub memory: Option<Size>,
    /// How many processors' worth of time they may use, such as 1.5.
    #[serde(skip_serializing_if = "is_default")]
    pub cpus: Option<f64>,
    /// How many processes and threads it may have at once.
    #[serde(skip_serializing_if = "is_default")]
    pub max_processes: Option<u32>,
}

/// The limits on a launch's processes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Resources {
    /// The memory of each launch, such as `2G`.
    pub memory: Option<Size>,
    /// How many processors' worth of time each may use.
    pub cpus: Option<f64>,
    /// How many processes and threads each may have at once.
    pub max_processes: Option<u32>,
}

/// A launch's limits, and how it met them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct LimitReport {
    /// What holds it to `memory`, `cpus` and `max_processes`.
    pub by: Option<LimitedBy>,
    /// In bytes.
    pub memory: Option<Size>,
    /// How many processors' worth of time it may use.
    pub cpus: Option<f64>,
    /// How many processes and threads it may have.
    pub max_processes: Option<u32>,
    /// The most memory that it has used, in bytes. It is measured if `by` is set.
    #[serde(default, deserialize_with = "Size::measured_if_any")]
    pub peak_memory: Option<Size>,
    /// How many of its processes were killed for memory.
    pub memory_kills: u64,
    /// How many processes it could not start, or lost, at `max_processes`.
    pub processes_refused: u64,
    /// Its allow-list, apart from its agent's own hosts. Without one it can reach any host.
    pub allow_hosts: Option<Vec<AllowedHost>>,
    /// The first 20 hosts that it was refused, each with its port.
    pub refused_hosts: Vec<String>,
    /// Why it has no network any more.
    #[serde(default, skip_serializing_if = "is_default")]
    pub network_error: Option<String>,
    /// Whether secrets are hidden from it.
    pub hide_secrets: bool,
}

/// How a launch has met its limits, as the registry stores it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct LimitUse {
    pub by: Option<LimitedBy>,
    /// The cgroup of its latest run, until that is removed.
    pub cgroup: Option<PathBuf>,
    pub peak_memory: Option<u64>,
    pub memory_kills: u64,
    pub processes_refused: u64,
    pub refused_hosts: Vec<String>,
    pub network_error: Option<String>,
}

/// What a launch's limits came to on this system. Its helpers get no more.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Reach {
    /// Its agent's own hosts.
    pub endpoints: Vec<AllowedHost>,
    /// The paths and the variables of the secrets that its agent has.
    pub own_secrets: Vec<String>,
    /// The secrets that exist, and that its commands cannot read.
    pub hidden: Vec<PathBuf>,
}

/// What one host and port got from a launch.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct HostTraffic {
    /// The host with its port. `*` sums up those beyond the first thousand.
    pub host: String,
    /// Connections that were made.
    pub reached: u64,
    /// Connections that were not allowed.
    pub refused: u64,
    /// Connections that were allowed, and could not be made.
    pub failed: u64,
    /// Bytes to the host.
    pub sent: u64,
    /// Bytes from it.
    pub received: u64,
    /// Why the latest one was refused, or failed.
    #[serde(skip_serializing_if = "is_default")]
    pub reason: Option<String>,
}

/// What a launch's processes use at this moment.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ResourceUse {
    /// Their own memory, without files that they have mapped.
    #[serde(deserialize_with = "Size::measured")]
    pub memory: Size,
    /// The processor time that they have had so far.
    pub processor_seconds: f64,
    /// How many processes and threads there are.
    pub processes: u32,
}

impl LimitOptions {
    pub(crate) fn resources(&self) -> Resources {
        Resources { memory: self.memory, cpus: self.cpus, max_processes: self.max_processes }
    }

    pub(crate) fn with_resources(self, Resources { memory, cpus, max_processes }: Resources) -> Self {
        Self { memory, cpus, max_processes, ..self }
    }

    /// These, with the lists of `below` added and its values where these have none.
    pub(crate) fn over(&self, below: &Self) -> Self {
        let mut both = Self {
            hide_secrets: self.hide_secrets || below.hide_secrets,
            ..below.clone().with_resources(self.resources().or(below.resources()))
        };
        if let Some(hosts) = &self.allow_hosts {
            add_new(both.allow_hosts.get_or_insert_default(), hosts);
        }
        add_new(&mut both.reveal, &self.reveal);
        both
    }

    /// The first thing that these ask for and `ceiling` does not allow.
    pub(crate) fn beyond(&self, ceiling: &Self) -> Option<String> {
        fn above<T: PartialOrd + fmt::Display>(key: &str, asked: Option<T>, most: Option<T>) -> Option<String> {
            asked.zip(most).filter(|(asked, most)| asked > most).map(|(_, most)| format!("`{key}` above {most}"))
        }
        let is_beyond = |host: &&AllowedHost| {
            ceiling.allow_hosts.as_ref().is_some_and(|list| !list.iter().any(|listed| listed.covers(host)))
        };
        let host = self.allow_hosts.iter().flatten().find(is_beyond).map(|host| format!("the host `{host}`"));
        let secret =
            self.reveal.iter().find(|name| !ceiling.reveal.contains(name)).map(|name| format!("the secret `{name}`"));
        host.or(secret)
            .or(above("memory", self.memory, ceiling.memory))
            .or(above("cpus", self.cpus, ceiling.cpus))
            .or(above("max_processes", self.max_processes, ceiling.max_processes))
    }

    pub(crate) fn check(&self) -> Result<()> {
        if self.allow_hosts.as_ref().is_some_and(|hosts| hosts.len() > MOST_HOSTS) {
            return Err(Error::usage(format!("an allow-list may have {MOST_HOSTS} hosts"), "Use `*.name` for some."));
        }
        self.resources().check()
    }

    /// Whether they keep it from a host or a secret.
    pub(crate) fn limit_access(&self) -> bool {
        self.allow_hosts.is_some() || self.hide_secrets
    }

    /// `None` if there is no limit.
    pub(crate) fn report(&self, used: &LimitUse) -> Option<LimitReport> {
        (!is_default(self)).then(|| LimitReport {
            by: used.by,
            memory: self.memory,
            cpus: self.cpus,
            max_processes: self.max_processes,
            peak_memory: used.peak_memory.map(Size),
            memory_kills: used.memory_kills,
            processes_refused: used.processes_refused,
            allow_hosts: self.allow_hosts.clone(),
            refused_hosts: used.refused_hosts.clone(),
            network_error: used.network_error.clone(),
            hide_secrets: self.hide_secrets,
        })
    }
}

fn add_new<T: Clone + PartialEq>(list: &mut Vec<T>, more: &[T]) {
    for item in more {
        if !list.contains(item) {
            list.push(item.clone());
        }
    }
}

impl Resources {
    pub fn or(self, other: Self) -> Self {
        Self {
            memory: self.memory.or(other.memory),
            cpus: self.cpus.or(other.cpus),
            max_processes: self.max_processes.or(other.max_processes),
        }
    }

    /// The lower of each.
    pub fn least(self, other: Self) -> Self {
        Self {
            memory: self.memory.into_iter().chain(other.memory).min(),
            cpus: self.cpus.into_iter().chain(other.cpus).reduce(f64::min),
            max_processes: self.max_processes.into_iter().chain(other.max_processes).min(),
        }
    }

    pub fn check(&self) -> Result<()> {
        fn within<T: PartialOrd + fmt::Display>(
            key: &str,
            value: Option<T>,
            range: std::ops::RangeInclusive<T>,
        ) -> Result<()> {
            let Some(value) = value.filter(|value| !range.contains(value)) else { return Ok(()) };
            Err(Error::usage(
                format!("`{key}` is {value}"),
                format!("Give a number from {} to {}.", range.start(), range.end()),
            ))
        }
        within("cpus", self.cpus, CPUS).and(within("max_processes", self.max_processes, PROCESSES))
    }
}

/// An amount of memory. It is read from text such as `512M` or `1.5 GB`, in powers of 1024, or from a number of bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "WrittenSize")]
#[schemars(inline, with = "WrittenSize")]
pub struct Size(pub(crate) u64);

#[derive(Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a size, such as \"2G\"")]
#[schemars(inline)]
enum WrittenSize {
    Text(String),
    Bytes(u64),
}

impl Size {
    /// In bytes.
    pub fn bytes(self) -> u64 {
        self.0
    }

    /// Reads a measurement, which can be smaller than any limit.
    fn measured<'de, D: serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        u64::deserialize(from).map(Self)
    }

    fn measured_if_any<'de, D: serde::Deserializer<'de>>(from: D) -> Result<Option<Self>, D::Error> {
        Ok(Option::deserialize(from)?.map(Self))
    }
}

impl FromStr for Size {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        // Less than the first is a number whose unit was forgotten.
        const SIZES: std::ops::Range<u64> = 1 << 20..1 << 60;
        let bytes = parse_size::Config::new().with_binary().parse_size(text.trim()).ok();
        bytes.filter(|bytes| SIZES.contains(bytes)).map(Self).ok_or_else(|| {
            Error::usage(
                format!("`{}` is not a size of memory", head(text, 100)),
                "Write 1M or more, such as 512M or 2G.",
            )
        })
    }
}

impl TryFrom<WrittenSize> for Size {
    type Error = Error;

    fn try_from(written: WrittenSize) -> Result<Self> {
        match written {
            WrittenSize::Text(text) => text.parse(),
            WrittenSize::Bytes(bytes) => bytes.to_string().parse(),
        }
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.div_ceil(1 << 20) {
            mebibytes @ ..1024 => write!(f, "{mebibytes}M"),
            mebibytes => write!(f, "{}G", (mebibytes as f64 / 102.4).round() / 10.0),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_count_in_powers_of_1024() {
        for typed in ["1536M", "1536m", " 1.5 GB ", "1.5GiB", "1610612736"] {
            let size: Size = typed.parse().unwrap();
            assert_eq!((size.bytes(), size.to_string().as_str()), (1536 << 20, "1.5G"), "{typed}");
        }
        for typed in ["", "512", "0", "-1G", "lots", "2X", "99999999999T"] {
            assert_eq!(typed.parse::<Size>().unwrap_err().message(), format!("`{typed}` is not a size of memory"));
        }
    }
}
