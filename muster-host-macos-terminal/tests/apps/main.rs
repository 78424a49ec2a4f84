//! The host and the viewers, with stand-ins for `osascript` and `open`.

#[path = "../common/mod.rs"]
mod common;
mod mac;
mod quoting;
mod refusals;
#[cfg(target_os = "macos")]
mod scripts;
mod windows;

const APPS: [&str; 3] = ["terminal", "iterm2", "ghostty"];
