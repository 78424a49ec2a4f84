//! The host: a session runs in a window, with nothing in between.

use std::time::Duration;

use muster_core::host::{Capabilities, Context, Description, Host, HostError, Launch, Terminal, async_trait};
use serde::Deserialize;

use crate::app::App;
use crate::automation::{Automation, SCRIPT_TIMEOUT};

const TERMINAL_VARIABLES: [&str; 7] = [
    "GHOSTTY_BIN_DIR",
    "GHOSTTY_RESOURCES_DIR",
    "ITERM_PROFILE",
    "ITERM_SESSION_ID",
    "TERM_PROGRAM",
    "TERM_PROGRAM_VERSION",
    "TERM_SESSION_ID",
];

/// The host `macos-terminal`. It opens windows, so `auto` never picks it.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct MacosTerminalHost;

impl MacosTerminalHost {
    /// The host alone. [`register`](crate::register) adds the viewers too.
    pub fn new() -> Self {
        Self
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Settings {
    terminal: Option<String>,
    timeout_sec: Option<f64>,
}

/// The app that the settings choose.
fn chosen(context: &Context) -> Result<Automation<'_>, HostError> {
    let settings: Settings = context.settings()?;
    let app = match settings.terminal.filter(|name| !name.eq_ignore_ascii_case("auto")) {
        None => App::Terminal,
        Some(name) => App::named(&name).ok_or_else(|| {
            HostError::Config(format!(
                "the host macos-terminal cannot run a session in `{name}`; under [hosts.macos-terminal], \
                 set `terminal` to \"terminal\", \"iterm2\" or \"ghostty\""
            ))
        })?,
    };
    let time_limit = match settings.timeout_sec {
        None => SCRIPT_TIMEOUT,
        Some(seconds) if seconds > 0.0 && seconds <= 600.0 => Duration::from_secs_f64(seconds),
        Some(seconds) => {
            return Err(HostError::Config(format!("`timeout_sec` is {seconds}; write a number above 0, up to 600")));
        }
    };
    Ok(Automation { app, context, time_limit })
}

#[async_trait]
impl Host for MacosTerminalHost {
    fn describe(&self) -> Description {
        let mut description = Description::new("macos-terminal", "a window of Terminal.app, iTerm2 or Ghostty");
        description.capabilities = Capabilities::DURABLE;
        description.config_keys = vec!["terminal".into()];
        description.terminal_variables = TERMINAL_VARIABLES.map(str::to_owned).into();
        description
    }

    async fn check(&self, context: &Context) -> Result<(), HostError> {
        chosen(context)?.app.check(context)
    }

    async fn start(&self, context: &Context, launch: &Launch) -> Result<Terminal, HostError> {
        chosen(context)?.open(&launch.argv).await.map(Terminal::new)
    }

    async fn is_open(&self, context: &Context, terminal: &Terminal) -> Result<bool, HostError> {
        chosen(context)?.exists(&terminal.id).await
    }

    async fn stop(&self, context: &Context, terminal: &Terminal) -> Result<(), HostError> {
        chosen(context)?.close(&terminal.id).await
    }
}
