//! Users' text: its limits, and how it is kept from acting as anything but text.

use crate::error::{Error, Result};

/// The most bytes in a prompt, a message, or a recorded answer.
pub(crate) const MESSAGE_LIMIT: usize = 512 * 1024;
const TITLE_CHARS: usize = 100;

/// Refuses a prompt or a message, as `what` calls it, that is blank or too long.
pub(crate) fn check_message(what: &str, text: &str) -> Result<()> {
    if text.len() > MESSAGE_LIMIT {
        return Err(too_long(what));
    }
    if text.trim().is_empty() {
        return Err(Error::usage(format!("the {what} is blank"), "Say what the agent should do."));
    }
    if text.contains('\0') {
        return Err(Error::usage(format!("the {what} holds a NUL character"), "Give it as text, in UTF-8."));
    }
    Ok(())
}

pub(crate) fn too_long(what: &str) -> Error {
    Error::refused(
        format!("the {what} is longer than the limit of 512 KiB"),
        "Put the text in a file and ask the agent to read it.",
    )
}

/// A title without control characters, cut to length.
pub(crate) fn title(text: &str) -> Result<String> {
    let plain: String = text.chars().filter(|c| !c.is_control()).collect();
    match plain.trim().chars().take(TITLE_CHARS).collect::<String>() {
        title if title.is_empty() => Err(Error::usage("the title is empty", "Give it some visible text.")),
        title => Ok(title),
    }
}

/// The end of `text`, at most `limit` bytes of it.
pub(crate) fn tail(text: &str, limit: usize) -> &str {
    &text[text.ceil_char_boundary(text.len().saturating_sub(limit))..]
}

/// The start of `text`, at most `limit` bytes of it.
pub(crate) fn head(text: &str, limit: usize) -> &str {
    &text[..text.floor_char_boundary(limit)]
}

/// The last lines that a program printed, for an error message.
pub(crate) fn output_tail(text: &str) -> String {
    let lines: Vec<&str> = text.lines().map(str::trim_end).filter(|line| !line.is_empty()).collect();
    tail(&lines[lines.len().saturating_sub(20)..].join("\n"), 2000).to_owned()
}

/// `text` with each control character but the line feed and the tab written as an escape.
pub(crate) fn spell_out_controls(text: &str) -> String {
    let mut spelled = String::with_capacity(text.len());
    for c in text.chars() {
        if c.is_control() && c != '\n' && c != '\t' { spelled.extend(c.escape_debug()) } else { spelled.push(c) }
    }
    spelled
}

/// SHA-256, in hex.
pub(crate) fn digest(bytes: &[u8]) -> String {
    use sha2::Digest;
    sha2::Sha256::digest(bytes).iter().map(|byte| format!("{byte:02x}")).collect()
}
