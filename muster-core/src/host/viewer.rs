//! Viewers: the terminal programs that show a running session to a person.

use async_trait::async_trait;

use super::{Context, Description, HostError};

/// A way to open a window onto a session, for `--open`.
#[async_trait]
pub trait Viewer: Send + Sync {
    /// What it is called and which variables it reads. `auto` takes the viewer of the highest rank.
    fn describe(&self) -> Description;

    /// Says whether it can open a window here and now, and if not, why.
    async fn check(&self, context: &Context) -> Result<(), HostError>;

    /// Opens a window that runs `argv`, whose program is given by absolute path.
    async fn open(&self, context: &Context, argv: &[String]) -> Result<(), HostError>;
}
