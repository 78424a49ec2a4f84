//! Config values that are checked as they are read.

use std::borrow::Borrow;
use std::ops::Deref;
use std::path::{Path, PathBuf};

use regex_lite::Regex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::address::is_name;
use crate::sys::files::{expand_tilde, resolve};

/// Letters, digits, `-` and `_`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(inline)]
pub(crate) struct Name(String);

impl TryFrom<String> for Name {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        if is_name(&text) {
            Ok(Self(text))
        } else {
            Err(format!("`{text}` is not a name; use letters, digits, - and _"))
        }
    }
}

impl Deref for Name {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl std::fmt::Display for Name {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(f)
    }
}

impl Borrow<str> for Name {
    fn borrow(&self) -> &str {
        &self.0
    }
}

impl AsRef<str> for Name {
    fn as_ref(&self) -> &str {
        &self.0
    }
}

/// An absolute path, or one that starts with `~/`.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "PathBuf")]
#[schemars(inline)]
pub(crate) struct ConfigPath(PathBuf);

impl TryFrom<PathBuf> for ConfigPath {
    type Error = String;

    fn try_from(path: PathBuf) -> Result<Self, String> {
        if path.is_absolute() || path.starts_with("~") {
            return Ok(Self(path));
        }
        Err(format!("`{}` would depend on the current directory; start it with / or ~/", path.display()))
    }
}

impl ConfigPath {
    pub fn expanded(&self, user_home: Option<&Path>) -> PathBuf {
        expand_tilde(&self.0, user_home)
    }

    /// With `~` expanded and links resolved.
    pub fn resolved(&self, user_home: Option<&Path>) -> PathBuf {
        resolve(&self.expanded(user_home))
    }
}

/// A path, `$VAR` with or without a path below it, `ssh-agent` or `gpg-agent`.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(inline, with = "String")]
pub(crate) enum SocketName {
    Path(ConfigPath),
    Variable { name: String, below: PathBuf },
    GpgAgent,
}

impl TryFrom<String> for SocketName {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        if text.eq_ignore_ascii_case("ssh-agent") {
            return Ok(Self::Variable { name: "SSH_AUTH_SOCK".into(), below: PathBuf::new() });
        }
        if text.eq_ignore_ascii_case("gpg-agent") {
            return Ok(Self::GpgAgent);
        }
        let Some(rest) = text.strip_prefix('$') else {
            let path = ConfigPath::try_from(PathBuf::from(text));
            return path.map(Self::Path).map_err(|why| format!("{why}, or write $VAR, ssh-agent or gpg-agent"));
        };
        let (name, below) = rest.split_once('/').unwrap_or((rest, ""));
        let name = name.strip_prefix('{').and_then(|name| name.strip_suffix('}')).unwrap_or(name);
        if !crate::model::is_variable_name(name) {
            return Err(format!("`{text}` names no variable; write $VAR or $VAR/path"));
        }
        Ok(Self::Variable { name: name.to_owned(), below: below.trim_start_matches('/').into() })
    }
}

/// A regular expression.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
#[schemars(inline)]
pub(crate) struct Pattern(#[schemars(with = "String")] Regex);

impl TryFrom<String> for Pattern {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        Regex::new(&text).map(Self).map_err(|cause| format!("`{text}` is not a regular expression: {cause}"))
    }
}

impl From<Pattern> for String {
    fn from(pattern: Pattern) -> Self {
        pattern.0.as_str().to_owned()
    }
}

impl Pattern {
    /// A screen cannot tell a printed space from an empty cell, so a line is tried with and
    /// without one at its end.
    pub fn matches(&self, line: &str) -> bool {
        self.0.is_match(line) || self.0.is_match(&format!("{line} "))
    }
}
