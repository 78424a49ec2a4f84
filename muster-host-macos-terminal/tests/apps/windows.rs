//! A session and its window end together.

use muster_core::host::{Host, Hosts};
use muster_host_macos_terminal::{MacosTerminalHost, register};
use serde_json::json;

use crate::APPS;
use crate::mac::{Mac, block_on};

#[test]
fn closing_the_window_ends_the_command() {
    for app in APPS {
        let (mac, host) = (Mac::new(), MacosTerminalHost::new());
        let (context, terminal) = (mac.context(json!({"terminal": app})), mac.start(app, mac.reporter(&[])).unwrap());
        let (_, mut rest) = mac.report();
        assert_eq!(block_on(host.is_open(&context, &terminal)), Ok(true));
        mac.close_windows();
        assert_eq!(rest.next(), None);
        assert_eq!(block_on(host.is_open(&context, &terminal)), Ok(false));
    }
}

#[test]
fn a_stop_closes_the_window_of_the_chosen_app() {
    for (setting, app) in [("auto", "terminal"), ("iTerm2", "iterm2"), ("ghostty", "ghostty")] {
        let mac = Mac::new();
        let terminal = mac.start(setting, mac.reporter(&[])).unwrap();
        let (_, mut rest) = mac.report();
        assert!(matches!(&mac.windows()[..], [window] if window.starts_with(app)), "{:?}", mac.windows());
        assert_eq!(terminal.attach, None);
        block_on(MacosTerminalHost::new().stop(&mac.context(json!({"terminal": setting})), &terminal)).unwrap();
        assert_eq!((rest.next(), mac.windows()), (None, vec![]));
    }
}

#[test]
fn auto_takes_terminal_as_a_viewer_and_never_the_host() {
    let hosts = register(Hosts::new());
    assert_eq!(hosts.viewers().map(|viewer| viewer.describe().name).collect::<Vec<_>>(), APPS);
    assert_eq!(hosts.get("macos-terminal").unwrap().describe().rank, None);
}
