//! Remote callers, and what each may do.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::Deserialize;

use super::{Config, ConfigPath, Name};
use crate::error::{Error, Result};
use crate::model::choice::{Enforcement, Level};
use crate::model::hosts::AllowedHost;
use crate::model::limits::{LimitOptions, Resources};
use crate::model::record::Requester;

/// The bounds of a remote caller's launches.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Profile {
    /// Where they may start. The top-level roots apply too.
    pub allowed_roots: Vec<ConfigPath>,
    /// Their highest level, and their default. It is `read` unless set, and never `open`.
    pub level: Option<Level>,
    /// What must hold them to it. The default is `kernel`.
    pub min_enforcement: Option<Enforcement>,
    /// The variables that pass to them, beside PATH, HOME, USER, SHELL, TMPDIR, TERM and LANG.
    #[serde(default)]
    pub env_allow: Vec<String>,
    /// Variables to set for them.
    #[serde(default)]
    pub env_defaults: BTreeMap<String, String>,
    /// The identities that they may use. A single one is their default.
    #[serde(default)]
    pub identities: Vec<Name>,
    /// The only hosts that they can reach, in place of those under `[fence]`.
    pub allow_hosts: Option<Vec<AllowedHost>>,
    /// Hides secrets from them.
    #[serde(default)]
    pub hide_secrets: bool,
    /// The most that each may use, in place of `[limits]`.
    #[serde(default)]
    pub limits: Resources,
}

/// A remote caller.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct RequesterEntry {
    /// Who vouches for it, such as `ssh`. Printable ASCII, at most 200 characters.
    pub authority: String,
    /// Its name with that authority. Printable ASCII, at most 400 characters.
    pub subject: String,
    /// A name under `[requester_profiles]`.
    pub profile: Name,
    /// A note for people, at most 200 characters.
    pub label: Option<String>,
}

impl Profile {
    pub fn level(&self) -> Level {
        self.level.unwrap_or(Level::Read)
    }

    pub fn min_enforcement(&self) -> Enforcement {
        let default = if self.level() == Level::Normal { Enforcement::None } else { Enforcement::Kernel };
        self.min_enforcement.unwrap_or(default)
    }

    pub fn limit_options(&self) -> LimitOptions {
        let (allow_hosts, hide_secrets) = (self.allow_hosts.clone(), self.hide_secrets);
        LimitOptions { allow_hosts, hide_secrets, ..LimitOptions::default() }.with_resources(self.limits)
    }

    fn fault(&self) -> Option<&'static str> {
        if self.allowed_roots.is_empty() {
            Some("`allowed_roots` must name a directory")
        } else if self.level() == Level::Open {
            Some("a remote caller never gets the level `open`")
        } else if (self.level() == Level::Normal) != (self.min_enforcement() == Enforcement::None) {
            Some("the level `normal` and `min_enforcement = \"none\"` go only with each other")
        } else if self.level() == Level::Normal && (self.allow_hosts.is_some() || self.hide_secrets) {
            Some("`allow_hosts` and `hide_secrets` take a fence, and the level `normal` has none")
        } else {
            None
        }
    }
}

impl Config {
    pub fn profile_of(&self, requester: &Requester) -> Result<&Profile> {
        let Requester { authority, subject } = requester;
        let enrolled = self.requesters.iter().find(|known| known.authority == *authority && known.subject == *subject);
        enrolled.and_then(|enrolled| self.requester_profiles.get(&enrolled.profile)).ok_or_else(|| {
            let message = format!("the requester {authority}:{subject} is not enrolled");
            Error::refused(message, "Add it under [[requesters]] in config.toml.")
        })
    }

    pub(super) fn check_requesters(&self) -> Result<(), String> {
        let mut profiles = self.requester_profiles.iter();
        if let Some((name, fault)) = profiles.find_map(|(name, profile)| Some((name, profile.fault()?))) {
            return Err(format!("`requester_profiles.{name}`: {fault}"));
        }
        for (name, profile) in &self.requester_profiles {
            profile.limit_options().check().map_err(|error| format!("`requester_profiles.{name}`: {error}"))?;
        }
        let is_plain =
            |text: &str, most| (1..=most).contains(&text.len()) && text.bytes().all(|b| matches!(b, b' '..=b'~'));
        let mut seen = BTreeSet::new();
        for (index, RequesterEntry { authority, subject, profile, label }) in self.requesters.iter().enumerate() {
            let fault = if !is_plain(authority, 200) || !is_plain(subject, 400) {
                "`authority` and `subject` are printable ASCII, of at most 200 and 400 characters".to_owned()
            } else if label.as_ref().is_some_and(|label| label.chars().count() > 200) {
                "`label` is longer than 200 characters".to_owned()
            } else if !self.requester_profiles.contains_key(profile) {
                format!("the profile `{profile}` is not under [requester_profiles]")
            } else if !seen.insert((authority, subject)) {
                format!("{authority}:{subject} is enrolled twice")
            } else {
                continue;
            };
            return Err(format!("`requesters[{index}]`: {fault}"));
        }
        Ok(())
    }
}
