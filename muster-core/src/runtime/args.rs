//! The arguments after `--`. Only those on a runtime's list pass, since others could undo the fence.

use crate::error::{Error, Result};
use crate::model::request::Request;

/// The allowed arguments, as flag and value.
pub(crate) struct Args {
    pub model: Option<String>,
    pub others: Vec<(String, String)>,
}

impl Args {
    /// Reads `--flag value` and `--flag=value`. `--model` and `-m` are always allowed.
    pub fn read(request: &Request, allowed: &[&str]) -> Result<Self> {
        let mut args = Self { model: request.model.clone(), others: Vec::new() };
        let mut words = request.args.iter();
        while let Some(word) = words.next() {
            let (flag, inline) =
                word.split_once('=').map_or((word.as_str(), None), |(flag, value)| (flag, Some(value)));
            let is_model = matches!(flag, "--model" | "-m");
            if !is_model && !allowed.contains(&flag) {
                return Err(Error::refused(
                    format!("`{flag}` may not be passed to {}", request.runtime),
                    format!("After `--` it takes only: {}.", [&["--model"], allowed].concat().join(", ")),
                ));
            }
            let value = inline.or_else(|| words.next().map(String::as_str)).filter(|value| is_value(value));
            let value = value.ok_or_else(|| Error::usage(format!("`{flag}` has no value"), "Give it one."))?.to_owned();
            if !is_model {
                args.others.push((flag.to_owned(), value));
            } else if args.model.replace(value).is_some() {
                return Err(Error::usage("the model is given twice", "Keep only `--model`."));
            }
        }
        if let Some(model) = args.model.as_ref().filter(|model| !is_value(model)) {
            return Err(Error::usage(format!("`{model}` is not the name of a model"), "Give `--model` a name."));
        }
        Ok(args)
    }

    /// Refuses a model that names its provider, which only OpenCode understands.
    pub fn with_plain_model(self) -> Result<Self> {
        match self.model.as_ref().filter(|model| model.contains('/')) {
            Some(model) => Err(Error::usage(
                format!("the model `{model}` names a provider, which only OpenCode takes"),
                "Give the model's name alone.",
            )),
            None => Ok(self),
        }
    }

    pub fn get(&self, flag: &str) -> Option<&str> {
        self.others.iter().rev().find(|(known, _)| known == flag).map(|(_, value)| value.as_str())
    }
}

fn is_value(text: &str) -> bool {
    !text.trim().is_empty() && !text.starts_with('-')
}
