//! On whose behalf Muster acts.

use serde::{Deserialize, Serialize};

use super::entry::Entry;
use super::id::LaunchId;
use super::record::Requester;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Caller {
    /// The user, who may do anything that the config allows.
    #[default]
    Local,
    Remote(Requester),
    /// An agent that was allowed to launch helpers.
    Launch(LaunchId),
}

impl Caller {
    pub fn sees(&self, entry: &Entry) -> bool {
        *self == Self::Local || *self == entry.caller
    }

    pub fn parent(&self) -> Option<LaunchId> {
        match self {
            Self::Launch(id) => Some(*id),
            _ => None,
        }
    }

    pub fn requester(&self) -> Option<&Requester> {
        match self {
            Self::Remote(requester) => Some(requester),
            _ => None,
        }
    }

    /// The name under which its request keys are stored. A subject holds no newline.
    pub fn key_space(&self) -> String {
        match self {
            Self::Local => String::new(),
            Self::Remote(Requester { authority, subject }) => format!("{authority}\n{subject}"),
            Self::Launch(id) => id.to_string(),
        }
    }
}
