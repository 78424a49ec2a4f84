//! Each way of not working has an error that says what to do.

use std::fs;
use std::path::Path;

use muster_core::host::{Host, HostError, Hosts, Launch};
use muster_host_macos_terminal::{MacosTerminalHost, register};
use serde_json::{Value, json};

use crate::APPS;
use crate::mac::{Mac, block_on};

fn check(mac: &Mac, settings: Value) -> Result<(), HostError> {
    block_on(MacosTerminalHost::new().check(&mac.context(settings)))
}

#[track_caller]
fn assert_unavailable<T: std::fmt::Debug>(result: Result<T, HostError>, expected: &str) {
    assert!(matches!(&result, Err(HostError::Unavailable(why)) if why.contains(expected)), "{result:?}");
}

#[test]
fn without_osascript_nothing_is_available() {
    let mut mac = Mac::new();
    let (path, expected) = match cfg!(target_os = "macos") {
        true => ("/bin", "add /usr/bin to PATH"),
        false => ("/usr/bin:/bin", "needs macOS"),
    };
    mac.env.insert("PATH".into(), path.into());
    assert_unavailable(check(&mac, json!({})), expected);
    for viewer in register(Hosts::new()).viewers() {
        assert_unavailable(block_on(viewer.check(&mac.context(json!({})))), expected);
    }
}

#[test]
fn a_missing_app_is_named_and_no_other_takes_its_place() {
    for (app, bundle) in [("iterm2", "Applications/iTerm.app"), ("ghostty", "Applications/Ghostty.app")] {
        if Path::new("/").join(bundle).exists() {
            muster_testbed::does_not_apply::<()>(&format!("/{bundle} is installed"));
            continue;
        }
        let mac = Mac::new();
        fs::remove_dir(mac.path(bundle)).unwrap();
        assert_unavailable(check(&mac, json!({"terminal": app})), bundle);
        assert_unavailable(mac.view(app, mac.reporter(&[])), bundle);
        assert_eq!(mac.windows(), [""; 0]);
    }
}

#[test]
fn bad_settings_are_named() {
    let cases = [
        (json!({"terminal": "xterm"}), "in `xterm`; under [hosts.macos-terminal]"),
        (json!({"timeout_sec": 0}), "`timeout_sec` is 0"),
        (json!({"timeout_sec": 1e30}), "up to 600"),
    ];
    for (settings, expected) in cases {
        let result = check(&Mac::new(), settings);
        assert!(matches!(&result, Err(HostError::Config(why)) if why.contains(expected)), "{result:?}");
    }
}

#[test]
fn refused_consent_says_where_to_give_it() {
    let mac = Mac::new();
    fs::write(mac.path("osascript-says"), "9:15: execution error: Not authorized. (-1743)\n").unwrap();
    for app in APPS {
        assert_unavailable(mac.start(app, mac.reporter(&[])), "Privacy & Security > Automation");
    }
    assert_unavailable(mac.view("terminal", mac.reporter(&[])), "refused consent to control Terminal.app");
    // That viewer sends no Apple Event.
    mac.view("ghostty", mac.reporter(&["shown".into()])).unwrap();
    assert_eq!(mac.report().0, ["shown"]);
}

#[test]
fn an_unanswered_consent_dialog_times_out() {
    let mac = Mac::new();
    fs::write(mac.path("osascript-hangs"), "").unwrap();
    let (context, launch) = (mac.context(json!({"timeout_sec": 0.05})), Launch::new("1", mac.reporter(&[]), "/s"));
    let error = block_on(MacosTerminalHost::new().start(&context, &launch)).unwrap_err().to_string();
    assert!(error.contains("no answer in 50ms; if macOS asks for consent"), "{error}");
}

#[test]
fn an_old_ghostty_is_told_from_other_failures() {
    let mac = Mac::new();
    fs::write(mac.path("osascript-says"), "1:2: syntax error: Expected end of line. (-2741)\n").unwrap();
    assert_unavailable(mac.start("ghostty", mac.reporter(&[])), "Ghostty 1.3 or newer");
    let other = mac.start("iterm2", mac.reporter(&[]));
    assert!(matches!(&other, Err(HostError::Failed(why)) if why.contains("Expected end of line")), "{other:?}");
}
