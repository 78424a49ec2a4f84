//! Closing a changelog's open section.

use cargo_metadata::semver::Version;

pub const OPEN: &str = "## Unreleased";

pub struct Closed {
    pub text: String,
    /// Whether the section says anything.
    pub has_notes: bool,
}

/// Gives the open section to `version`, and opens an empty one above it.
pub fn close(changelog: &str, version: &Version, date: &str) -> Option<Closed> {
    let mut lines: Vec<&str> = changelog.lines().collect();
    let open = lines.iter().position(|line| line.trim_end() == OPEN)?;
    let has_notes = lines[open + 1..].iter().take_while(|line| !line.starts_with("## ")).any(|line| !line.is_empty());
    let headings = format!("{OPEN}\n\n## {version} - {date}");
    lines[open] = &headings;
    Some(Closed { text: lines.join("\n") + "\n", has_notes })
}
