//! An identity: a directory that stands in for an agent's own, with one account's login.
//!
//! Launches share it rather than copy it. An agent then guards its refresh of a login exactly as
//! it does between two of the user's own sessions, and no copy can go stale.

use std::io::ErrorKind::NotFound;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::error::{Error, ErrorContext, ErrorKind, Result, choose_from};
use crate::model::address::is_name;
use crate::sys::files::{list_dir, private_dir, read_untrusted, replace, resolve};
use crate::sys::paths::Home;

const MANIFEST: &str = "identity.json";

#[derive(Clone, Debug)]
pub(crate) struct Identity {
    pub name: String,
    pub dir: PathBuf,
    pub manifest: Manifest,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Manifest {
    /// The runtime that it is for.
    pub agent: String,
    /// The variable that holds its token, in place of a file.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub token_env: Option<String>,
    /// `created`, `version`, and whatever else was there.
    #[serde(flatten)]
    rest: Map<String, Value>,
}

impl Identity {
    pub fn names(home: &Home) -> Vec<String> {
        let dirs = list_dir(&home.identities()).into_iter().filter(|dir| dir.join(MANIFEST).exists());
        dirs.filter_map(|dir| Some(dir.file_name()?.to_str()?.to_owned())).collect()
    }

    fn dir(home: &Home, name: &str) -> Result<PathBuf> {
        if !is_name(name) || name.len() > 64 {
            let cure = "Use at most 64 letters, digits, - and _.";
            return Err(Error::usage(format!("`{name}` is not a name for an identity"), cure));
        }
        Ok(resolve(&home.identities().join(name)))
    }

    pub fn find(home: &Home, name: &str) -> Result<Option<Self>> {
        let dir = Self::dir(home, name)?;
        let path = dir.join(MANIFEST);
        let manifest = match read_untrusted(&path) {
            Err(cause) if cause.kind() == NotFound => return Ok(None),
            text => text.and_then(|text| Ok(serde_json::from_str(&text)?)),
        };
        let manifest = manifest.map_err(|cause| {
            Error::new(ErrorKind::Config, format!("{} cannot be read: {cause}", path.display()))
                .with_cure("It must hold at least {\"agent\": NAME}.")
        })?;
        Ok(Some(Self { name: name.to_owned(), dir, manifest }))
    }

    pub fn open(home: &Home, name: &str) -> Result<Self> {
        Self::find(home, name)?.ok_or_else(|| {
            let cure = format!("{} `muster setup-identity` makes one.", choose_from(name, &Self::names(home)));
            Error::usage(format!("there is no identity called `{name}`"), cure)
        })
    }

    /// A new identity, which is not yet on disk.
    pub fn new(home: &Home, name: &str, agent: &str) -> Result<Self> {
        let rest = [("version", 1.into()), ("created", jiff::Timestamp::now().to_string().into())];
        let rest = rest.into_iter().map(|(key, value)| (key.to_owned(), value)).collect();
        let manifest = Manifest { agent: agent.to_owned(), token_env: None, rest };
        Ok(Self { name: name.to_owned(), dir: Self::dir(home, name)?, manifest })
    }

    pub fn save(&self) -> Result<()> {
        private_dir(&self.dir)?;
        replace(&self.manifest_file(), &serde_json::to_vec_pretty(&self.manifest).context("describe the identity")?)
    }

    pub fn manifest_file(&self) -> PathBuf {
        self.dir.join(MANIFEST)
    }

    pub fn token_file(&self) -> PathBuf {
        self.dir.join("token")
    }

    /// The credential of an agent that saves its login in the file `name`, or what is missing.
    pub fn credential_file(&self, name: &str) -> Result<(String, crate::model::Env), String> {
        let file = self.dir.join(name);
        if file.is_file() {
            Ok((file.display().to_string(), Default::default()))
        } else {
            Err(format!("there is no {}", file.display()))
        }
    }

    pub fn require_agent(&self, agent: &str) -> Result<()> {
        if self.manifest.agent.eq_ignore_ascii_case(agent) {
            return Ok(());
        }
        let message = format!("the identity `{}` is for {}, not {agent}", self.name, self.manifest.agent);
        Err(Error::usage(message, "Use another name; an identity keeps its agent."))
    }
}
