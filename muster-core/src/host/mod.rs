//! Hosts: the terminals that sessions run in.
//!
//! A host does one thing. It runs a short command, Muster's supervisor, in a terminal that
//! outlives the caller. Reading the screen, typing, confinement and stopping are the
//! supervisor's work, so every host gets them.
//!
//! A host is either linked into a program, through [`Hosts`], or installed as an executable of
//! its own, through [`serve`].

pub(crate) mod context;
pub(crate) mod description;
mod error;
#[cfg(any(feature = "launcher", feature = "conformance"))]
pub(crate) mod installed;
#[cfg(any(feature = "launcher", feature = "conformance"))]
pub(crate) mod process_group;
pub(crate) mod protocol;
mod registry;
mod serve;
mod viewer;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::ExitCode;

pub use async_trait::async_trait;
use serde::{Deserialize, Serialize};

pub use self::context::Context;
pub use self::description::{Capabilities, Description};
pub use self::error::HostError;
pub use self::registry::Hosts;
pub use self::serve::serve;
pub use self::viewer::Viewer;

/// The first argument of [`Context::role_command`].
pub(crate) const ROLE: &str = "host-role";

/// Somewhere a session can run.
///
/// The methods are called from different processes, possibly days apart, so a host keeps no
/// state of its own: whatever it needs later goes into the [`Terminal`] that `start` returns.
#[async_trait]
pub trait Host: Send + Sync {
    /// What this host is called and what it can do.
    fn describe(&self) -> Description;

    /// Says whether this host can start a session here and now, and if not, why.
    async fn check(&self, context: &Context) -> Result<(), HostError>;

    /// Runs `launch.argv`, exactly as given, in a new terminal.
    async fn start(&self, context: &Context, launch: &Launch) -> Result<Terminal, HostError>;

    /// Whether the terminal still exists.
    async fn is_open(&self, context: &Context, terminal: &Terminal) -> Result<bool, HostError>;

    /// Closes this terminal and no other. Closing one that is already gone succeeds.
    async fn stop(&self, context: &Context, terminal: &Terminal) -> Result<(), HostError>;

    /// Whether a person is looking at the terminal. A watched session is never idle.
    async fn is_attached(&self, _context: &Context, _terminal: &Terminal) -> Result<bool, HostError> {
        Ok(false)
    }

    /// Sockets, or directories of sockets, through which a confined agent could command this
    /// host. The fence hides them.
    fn sockets(&self, _context: &Context) -> Vec<PathBuf> {
        Vec::new()
    }

    /// The `main` of a helper process that was started with [`Context::role_command`].
    fn serve_role(&self, _args: &[String]) -> ExitCode {
        eprintln!("[muster] the host {} has no helper process", self.describe().name);
        ExitCode::FAILURE
    }
}

/// What a host is asked to run. It holds no prompt, directory or secret.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Launch {
    /// Unique to this launch. Letters, digits and `-` only.
    pub id: String,
    /// The program, by absolute path, and its arguments.
    pub argv: Vec<String>,
    /// A short private path at which the host may bind a Unix socket. Muster removes it.
    pub spare_socket: PathBuf,
}

impl Launch {
    /// Describes a launch. Muster makes these; a host needs this only in its own tests.
    pub fn new(id: impl Into<String>, argv: Vec<String>, spare_socket: impl Into<PathBuf>) -> Self {
        Self { id: id.into(), argv, spare_socket: spare_socket.into() }
    }
}

/// A terminal that a host has opened. Muster stores it and hands it back.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Terminal {
    /// Whatever the host needs to find this terminal again.
    pub id: String,
    /// The command that attaches a person to it. Without one, `muster attach` goes through
    /// the supervisor.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub attach: Option<Vec<String>>,
    /// What `{NAME}` stands for in the command of an `[open.apps]` viewer.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub placeholders: BTreeMap<String, String>,
}

impl Terminal {
    /// A terminal that the host knows as `id`.
    pub fn new(id: impl Into<String>) -> Self {
        Self { id: id.into(), attach: None, placeholders: BTreeMap::new() }
    }

    /// Gives `{name}` a value in the command of an `[open.apps]` viewer.
    #[must_use]
    pub fn with_placeholder(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.placeholders.insert(name.into(), value.into());
        self
    }

    /// Sets the command that attaches a person.
    #[must_use]
    pub fn attached_by(mut self, argv: Vec<String>) -> Self {
        self.attach = Some(argv);
        self
    }
}
