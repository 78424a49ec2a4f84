//! Terminal.app, iTerm2 and Ghostty for Muster: as the host `macos-terminal`, which runs a session
//! in a window, and as viewers, which show a session that runs in any host.
//!
//! The crate reaches macOS only through `osascript` and `open`, as found on the caller's `PATH`.

mod app;
mod automation;
mod host;
mod quote;
mod viewer;

use muster_core::host::Hosts;

use self::app::App;
pub use self::host::MacosTerminalHost;
use self::viewer::AppViewer;

/// Adds the host `macos-terminal` and the viewers `terminal`, `iterm2` and `ghostty`.
pub fn register(hosts: Hosts) -> Hosts {
    App::ALL.map(AppViewer).into_iter().fold(hosts.with(MacosTerminalHost::new()), Hosts::with_viewer)
}
