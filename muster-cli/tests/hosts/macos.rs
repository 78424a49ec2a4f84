//! The macOS terminals, with stand-ins for `osascript` and `open`.

use muster_testbed::{Finished, TestEnv, eventually, program};

use crate::{answering_shell, source, status, test_env};

const APPS: [&str; 3] = ["terminal", "iterm2", "ghostty"];

fn mac(config: &str) -> Option<TestEnv> {
    program("tmux")?;
    let mut env = test_env();
    let mut path = source("muster-host-macos-terminal/tests/stand-ins").into_os_string();
    path.extend([":".as_ref(), env.variables["PATH"].as_os_str()]);
    env.set("PATH", path);
    for bundle in ["iTerm.app", "Ghostty.app"] {
        std::fs::create_dir_all(env.home().join("Applications").join(bundle)).unwrap();
    }
    env.config(config);
    Some(env)
}

fn hosting_in(app: &str) -> Option<TestEnv> {
    mac(&format!("host = 'macos-terminal'\nterminal = '{app}'\n"))
}

fn windows(env: &TestEnv) -> Vec<String> {
    env.sh("windows list").out.lines().map(str::to_owned).collect()
}

fn the_window(env: &TestEnv) -> String {
    let [window] = windows(env).try_into().unwrap();
    window
}

#[test]
fn a_stop_closes_the_window() {
    for app in APPS {
        let Some(env) = hosting_in(app) else { return };
        let id = answering_shell(&env, "macos-terminal");
        assert!(the_window(&env).starts_with(app));
        env.ok_with("stop", &[&id]);
        eventually("the window to close", || windows(&env).is_empty().then_some(()));
    }
}

#[test]
fn a_session_that_exits_closes_its_window_and_keeps_its_exit_code() {
    for app in APPS {
        let Some(env) = hosting_in(app) else { return };
        let id = answering_shell(&env, "macos-terminal");
        env.run_with("send", &[&id, "exit 7"]);
        eventually("the window to close", || windows(&env).is_empty().then_some(()));
        assert_eq!(env.ok_with("show", &[&id])["exit_code"], 7);
    }
}

#[test]
fn closing_the_window_ends_the_session() {
    for app in APPS {
        let Some(env) = hosting_in(app) else { return };
        let id = answering_shell(&env, "macos-terminal");
        env.sh(&format!("windows close {}", the_window(&env))).exits(0);
        env.until(&id, |record| record["end_reason"].is_string());
        env.assert_nothing_left();
    }
}

#[test]
fn refused_consent_is_a_failed_launch_with_the_cure() {
    let Some(env) = hosting_in("terminal") else { return };
    env.write("home/osascript-says", "execution error: Not authorized. (-1743)");
    env.run("run shell").fails_with(&["refused consent", "Privacy & Security > Automation"]);
    assert_eq!(env.ok("list")[0]["state"], "failed");
}

#[test]
fn each_viewer_shows_a_session_and_leaves_it_running() {
    for (app, host) in APPS.into_iter().flat_map(|app| [(app, "tmux"), (app, "pty")]) {
        let Some(env) = mac(&format!("host = '{host}'\n")) else { return };
        let id = answering_shell(&env, host);
        env.run_with("open", &[&id, app]).exits(0);
        let window = the_window(&env);
        let socket = env.home().join("windows").join(&window);
        let screen = || Finished::of(env.command("tmux").arg("-S").arg(&socket).args(["capture-pane", "-p"])).out;
        eventually("the session in the window", || screen().contains("6 * 7").then_some(()));
        env.sh(&format!("windows close {window}")).exits(0);
        assert_eq!(env.ok_with("send", &[&id, "true"])["delivered"], true);
    }
}

#[test]
fn it_is_available_only_on_a_mac() {
    let status = status(&test_env(), "macos-terminal");
    assert_eq!(status["available"], cfg!(target_os = "macos"));
    assert!(status["reason"].as_str().is_none_or(|reason| reason.contains("needs macOS")), "{status}");
}
