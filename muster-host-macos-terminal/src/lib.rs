//! Terminal.app, iTerm2 and Ghostty for Muster.

use muster_core::host::Hosts;

/// Adds the host `macos-terminal` and the viewers of the three apps.
pub fn register(hosts: Hosts) -> Hosts {
    hosts
}
