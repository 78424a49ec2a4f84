//! The three apps, and how they differ.

use std::path::{Path, PathBuf};

use muster_core::host::{Context, HostError};

use crate::quote;

/// A terminal drops the rest of a longer typed line.
const TYPED_LIMIT: usize = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum App {
    Terminal,
    Iterm2,
    Ghostty,
}

impl App {
    /// The preferred one first.
    pub const ALL: [Self; 3] = [Self::Terminal, Self::Iterm2, Self::Ghostty];

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|app| app.name().eq_ignore_ascii_case(name))
    }

    /// What the config and `--open` call it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Terminal => "terminal",
            Self::Iterm2 => "iterm2",
            Self::Ghostty => "ghostty",
        }
    }

    /// What people call it.
    pub fn title(self) -> &'static str {
        match self {
            Self::Terminal => "Terminal.app",
            Self::Iterm2 => "iTerm2",
            Self::Ghostty => "Ghostty",
        }
    }

    pub fn script(self) -> &'static str {
        match self {
            Self::Terminal => include_str!("scripts/terminal.applescript"),
            Self::Iterm2 => include_str!("scripts/iterm2.applescript"),
            Self::Ghostty => include_str!("scripts/ghostty.applescript"),
        }
    }

    /// Says why it cannot be used here, if so. It starts nothing.
    pub fn check(self, context: &Context) -> Result<(), HostError> {
        self.tool(context, "osascript")?;
        let bundle = match self {
            Self::Terminal => return Ok(()),
            Self::Iterm2 => "Applications/iTerm.app",
            Self::Ghostty => "Applications/Ghostty.app",
        };
        if context.var("HOME").into_iter().chain(["/"]).any(|base| Path::new(base).join(bundle).is_dir()) {
            return Ok(());
        }
        Err(HostError::Unavailable(format!(
            "{} was not found at /{bundle} or ~/{bundle}; install it, or pick another terminal",
            self.title()
        )))
    }

    /// A program that comes with macOS.
    pub fn tool(self, context: &Context, name: &str) -> Result<PathBuf, HostError> {
        let title = self.title();
        context.find(name).ok_or_else(|| {
            HostError::Unavailable(match cfg!(target_os = "macos") {
                true => format!("{title} needs `{name}`, which was not found on PATH; add /usr/bin to PATH"),
                false => format!("{title} needs macOS; pick another host, or name a terminal under [open.apps]"),
            })
        })
    }

    /// The line from which this app recovers exactly `argv`.
    pub fn command_line(self, argv: &[String]) -> Result<String, HostError> {
        let line = match self {
            // It is typed into a login shell, where a start-up prompt can eat the first key.
            Self::Terminal => quote::for_any_shell(argv).map(|words| format!("  exec {words}")),
            Self::Iterm2 => quote::for_iterm2(argv),
            Self::Ghostty => quote::for_any_shell(argv),
        };
        let title = self.title();
        let refusal = match line {
            Ok(line) if self != Self::Terminal || line.len() <= TYPED_LIMIT => return Ok(line),
            Ok(_) => format!("{title} cannot take a command of over {TYPED_LIMIT} bytes; put Muster at a shorter path"),
            Err(word) => format!("{title} cannot be given {word:?} unchanged; use a plainer path, or another terminal"),
        };
        Err(HostError::Failed(refusal))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn terminal_takes_a_line_of_1000_bytes() {
        let line = |bytes: usize| App::Terminal.command_line(&["x".repeat(bytes - "  exec ''".len())]);
        assert_eq!(line(1000).unwrap().len(), 1000);
        assert!(line(1001).unwrap_err().to_string().contains("over 1000 bytes"));
    }
}
