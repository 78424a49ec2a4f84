//! The host and the viewers, with stand-ins for `osascript` and `open`.

#[macro_use]
extern crate muster_testbed;

#[path = "../common/mod.rs"]
mod common;
mod mac;
mod quoting;
mod refusals;
#[cfg(target_os = "macos")]
mod scripts;
mod windows;

fn main() -> std::process::ExitCode {
    muster_testbed::run_tests()
}

const APPS: [&str; 3] = ["terminal", "iterm2", "ghostty"];
