//! An agent's slash command.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::text::{check_message, head};
use crate::error::{Error, Result, choose_from};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct SlashCommand {
    /// Without its slash.
    pub name: String,
    pub args: String,
}

impl SlashCommand {
    /// Reads `/name args`. The slash may be left out.
    pub fn parse(text: &str) -> Result<Self> {
        check_message("command", text)?;
        let text = text.trim();
        let (name, args) = text.split_once(char::is_whitespace).unwrap_or((text, ""));
        let name = name.strip_prefix('/').unwrap_or(name);
        if !name.starts_with(char::is_alphanumeric) || name.len() > 200 || name.contains(char::is_control) {
            let message = format!("`{}` is not the name of a command", head(name, 200));
            return Err(Error::usage(message, "Write it as you would type it, such as `/compact`."));
        }
        Ok(Self { name: name.to_owned(), args: args.trim_start().to_owned() })
    }

    /// Refuses it unless it is one of `known`, the commands that `agent` can run here.
    pub fn require_among(&self, agent: &str, known: &[String]) -> Result<()> {
        if known.contains(&self.name) {
            return Ok(());
        }
        let message = format!("{agent} has no command `/{}` that Muster can run", self.name);
        Err(Error::usage(message, choose_from(&self.name, known)))
    }
}

impl fmt::Display for SlashCommand {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.args.as_str() {
            "" => write!(f, "/{}", self.name),
            args => write!(f, "/{} {args}", self.name),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_slash_is_optional_and_the_arguments_stay_as_they_are() {
        for (text, read) in [("compact", "/compact"), (" /kit:ship  a\n b ", "/kit:ship a\n b")] {
            assert_eq!(SlashCommand::parse(text).unwrap().to_string(), read);
        }
        for text in ["", "/", "//x", "!ls", "--help", "/a\x1bb"] {
            assert!(SlashCommand::parse(text).is_err(), "{text:?}");
        }
    }
}
