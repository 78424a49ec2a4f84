//! The model, and the arguments after `--`. Only those on a runtime's list pass, since others could undo the fence.

use crate::error::{Error, Result};
use crate::model::choice::Permissions;
use crate::model::request::Request;
use crate::runtime::{ModelForm, Runtime};

pub(super) struct Args {
    pub model: Option<String>,
    /// As flag and value.
    pub others: Vec<(String, String)>,
}

/// Reads `--flag value` and `--flag=value`. `--model` and `-m` are always allowed.
pub(super) fn read(request: &Request, runtime: &dyn Runtime, permissions: Permissions) -> Result<Args> {
    let features = runtime.features();
    let allowed = features.args.iter().filter(|arg| !arg.loads_code || permissions == Permissions::Normal);
    let allowed: Vec<&str> = ["--model"].into_iter().chain(allowed.map(|arg| arg.flag)).collect();
    let mut args = Args { model: request.model.clone(), others: Vec::new() };
    let mut words = request.args.iter();
    while let Some(word) = words.next() {
        let (flag, inline) = word.split_once('=').map_or((word.as_str(), None), |(flag, value)| (flag, Some(value)));
        let is_model = matches!(flag, "--model" | "-m");
        if !is_model && !allowed.contains(&flag) {
            return Err(Error::refused(
                format!("`{flag}` may not be passed to {}", request.runtime),
                format!("After `--` it takes only: {}.", allowed.join(", ")),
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
    match &args.model {
        Some(model) if !is_value(model) => {
            Err(Error::usage(format!("`{model}` is not the name of a model"), "Give `--model` a name."))
        }
        Some(model) if model.contains('/') && features.model == ModelForm::Plain => Err(Error::usage(
            format!("the model `{model}` names a provider, which {} does not take", runtime.title()),
            "Give the model's name alone.",
        )),
        _ => Ok(args),
    }
}

fn is_value(text: &str) -> bool {
    !text.trim().is_empty() && !text.starts_with('-')
}
