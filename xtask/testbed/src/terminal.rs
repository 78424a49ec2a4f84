//! A person's terminal, played by a tmux server of its own.

use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use crate::{Finished, TEST_TIMEOUT, TestEnv};

/// One window, until this is dropped.
pub struct Terminal<'a> {
    env: &'a TestEnv,
    server: String,
}

impl<'a> Terminal<'a> {
    /// Runs `script` in a window of 80 by 24. When it ends, the window shows `[exit N]` and stays.
    pub fn open(env: &'a TestEnv, script: &str) -> Self {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        let terminal = Self { env, server: format!("person-{}", COUNT.fetch_add(1, Ordering::Relaxed)) };
        let script = format!("{script}\necho \"[exit $?]\"; exec cat");
        terminal
            .tmux(&["new-session", "-d", "-x", "80", "-y", "24", "/bin/sh", "-c", &script, ";", "set", "status", "off"])
            .exits(0);
        terminal
    }

    /// Runs a tmux command against this terminal.
    pub fn tmux(&self, args: &[&str]) -> Finished {
        Finished::of(self.env.command("tmux").args(["-u", "-f", "/dev/null", "-L", &self.server]).args(args))
    }

    /// Types text.
    pub fn write(&self, text: &str) {
        self.tmux(&["send-keys", "-l", "--", text]).exits(0);
    }

    /// Presses a key, by tmux's name for it.
    pub fn press(&self, key: &str) {
        self.tmux(&["send-keys", key]).exits(0);
    }

    /// Changes the window's size.
    pub fn resize(&self, cols: u16, rows: u16) {
        self.tmux(&["resize-window", "-x", &cols.to_string(), "-y", &rows.to_string()]).exits(0);
    }

    /// What it shows.
    pub fn screen(&self) -> String {
        self.tmux(&["capture-pane", "-pJ"]).out
    }

    /// What it shows, as soon as that holds `text`.
    #[track_caller]
    pub fn until(&self, text: &str) -> String {
        self.until_that(text, |screen| screen.contains(text))
    }

    /// What it shows, as soon as `is_reached` holds for it.
    #[track_caller]
    pub fn until_that(&self, what: &str, is_reached: impl Fn(&str) -> bool) -> String {
        let began = Instant::now();
        loop {
            let screen = self.screen();
            if is_reached(&screen) {
                return screen;
            }
            assert!(began.elapsed() < TEST_TIMEOUT, "gave up waiting for `{what}` on:\n{screen}");
            std::thread::sleep(Duration::from_millis(20));
        }
    }
}

impl Drop for Terminal<'_> {
    fn drop(&mut self) {
        self.tmux(&["kill-server"]);
    }
}
