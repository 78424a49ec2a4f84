//! The macOS terminals, with stand-ins for `osascript` and `open`.

use muster_testbed::{Bed, Ran, eventually, program};

use crate::{answering_shell, bed, source, status};

const APPS: [&str; 3] = ["terminal", "iterm2", "ghostty"];

fn mac(config: &str) -> Option<Bed> {
    program("tmux")?;
    let mut bed = bed();
    let mut path = source("muster-host-macos-terminal/tests/stand-ins").into_os_string();
    path.extend([":".as_ref(), bed.env["PATH"].as_os_str()]);
    bed.set("PATH", path);
    for bundle in ["iTerm.app", "Ghostty.app"] {
        std::fs::create_dir_all(bed.home().join("Applications").join(bundle)).unwrap();
    }
    bed.config(config);
    Some(bed)
}

fn hosting_in(app: &str) -> Option<Bed> {
    mac(&format!("host = 'macos-terminal'\nterminal = '{app}'\n"))
}

fn windows(bed: &Bed) -> Vec<String> {
    bed.sh("windows list").out.lines().map(str::to_owned).collect()
}

fn the_window(bed: &Bed) -> String {
    let [window] = windows(bed).try_into().unwrap();
    window
}

#[test]
fn a_stop_closes_the_window() {
    for app in APPS {
        let Some(bed) = hosting_in(app) else { return };
        let id = answering_shell(&bed, "macos-terminal");
        assert!(the_window(&bed).starts_with(app));
        bed.ok_with("stop", &[&id]);
        eventually("the window to close", || windows(&bed).is_empty().then_some(()));
    }
}

#[test]
fn a_session_that_exits_closes_its_window_and_keeps_its_exit_code() {
    for app in APPS {
        let Some(bed) = hosting_in(app) else { return };
        let id = answering_shell(&bed, "macos-terminal");
        bed.run_with("send", &[&id, "exit 7"]);
        eventually("the window to close", || windows(&bed).is_empty().then_some(()));
        assert_eq!(bed.ok_with("show", &[&id])["exit_code"], 7);
    }
}

#[test]
fn closing_the_window_ends_the_session() {
    for app in APPS {
        let Some(bed) = hosting_in(app) else { return };
        let id = answering_shell(&bed, "macos-terminal");
        bed.sh(&format!("windows close {}", the_window(&bed))).exits(0);
        bed.until(&id, |record| record["end_reason"].is_string());
        bed.assert_nothing_left();
    }
}

#[test]
fn refused_consent_is_a_failed_launch_with_the_cure() {
    let Some(bed) = hosting_in("terminal") else { return };
    bed.write("home/osascript-says", "execution error: Not authorized. (-1743)");
    bed.run("run shell").fails_with(&["refused consent", "Privacy & Security > Automation"]);
    assert_eq!(bed.ok("list")[0]["state"], "failed");
}

#[test]
fn each_viewer_shows_a_session_and_leaves_it_running() {
    for (app, host) in APPS.into_iter().flat_map(|app| [(app, "tmux"), (app, "pty")]) {
        let Some(bed) = mac(&format!("host = '{host}'\n")) else { return };
        let id = answering_shell(&bed, host);
        bed.run_with("open", &[&id, app]).exits(0);
        let window = the_window(&bed);
        let socket = bed.home().join("windows").join(&window);
        let screen = || Ran::of(bed.command("tmux").arg("-S").arg(&socket).args(["capture-pane", "-p"])).out;
        eventually("the session in the window", || screen().contains("6 * 7").then_some(()));
        bed.sh(&format!("windows close {window}")).exits(0);
        assert_eq!(bed.ok_with("send", &[&id, "true"])["delivered"], true);
    }
}

#[test]
fn it_is_available_only_on_a_mac() {
    let status = status(&bed(), "macos-terminal");
    assert_eq!(status["available"], cfg!(target_os = "macos"));
    assert!(status["reason"].as_str().is_none_or(|reason| reason.contains("needs macOS")), "{status}");
}
