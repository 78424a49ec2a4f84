//! Runs Muster sessions in zellij 0.43: one zellij session for each launch.
//!
//! This is an example of a host from a third party. It uses only Muster's public API.

mod layout;
mod zellij;

use std::path::PathBuf;

use muster_core::host::{Capabilities, Context, Description, Host, HostError, Launch, Terminal, async_trait};
use serde::Deserialize;

use self::zellij::Zellij;

/// The host `zellij`.
pub struct ZellijHost;

/// `[hosts.zellij]`
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Settings {
    /// Show zellij's bar below the session.
    bar: bool,
}

#[async_trait]
impl Host for ZellijHost {
    fn describe(&self) -> Description {
        let mut description = Description::new("zellij", "a zellij session");
        description.capabilities = Capabilities::DURABLE;
        description.variables = vec![zellij::SOCKET_DIR.into()];
        description.terminal_variables = ["ZELLIJ", "ZELLIJ_PANE_ID", "ZELLIJ_SESSION_NAME"].map(Into::into).into();
        // `closes_itself` stays false: a session outlasts its command while a plugin is loading.
        description
    }

    async fn check(&self, context: &Context) -> Result<(), HostError> {
        context.settings::<Settings>()?;
        Zellij::find(context).map(drop)
    }

    async fn start(&self, context: &Context, launch: &Launch) -> Result<Terminal, HostError> {
        let (zellij, settings) = (Zellij::find(context)?, context.settings::<Settings>()?);
        let session = format!("muster-{}", launch.id);
        zellij.create(&session, &layout::one_pane(&launch.argv, settings.bar)).await?;
        Ok(Terminal::new(&session).attached_by(zellij.attach_argv(&session)))
    }

    async fn is_open(&self, context: &Context, terminal: &Terminal) -> Result<bool, HostError> {
        Ok(Zellij::find(context)?.has(&terminal.id))
    }

    async fn stop(&self, context: &Context, terminal: &Terminal) -> Result<(), HostError> {
        Zellij::find(context)?.kill(&terminal.id).await
    }

    fn sockets(&self, context: &Context) -> Vec<PathBuf> {
        zellij::socket_dirs(context)
    }
}
