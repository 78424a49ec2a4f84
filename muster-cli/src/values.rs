//! Argument values that several commands share.

use std::path::Path;
use std::str::FromStr;
use std::time::Duration;

use clap::builder::{PossibleValue, TypedValueParser};
use muster_core::Error;

use crate::failure::Failure;

/// Reads one of the core's choices, and lists its words in help and completions.
#[derive(Clone)]
pub(crate) struct Choice<T>(&'static [&'static str], std::marker::PhantomData<T>);

pub(crate) fn choice<T>(words: &'static [&'static str]) -> Choice<T> {
    Choice(words, std::marker::PhantomData)
}

impl<T: FromStr<Err = Error> + Clone + Send + Sync + 'static> TypedValueParser for Choice<T> {
    type Value = T;

    fn parse_ref(
        &self,
        command: &clap::Command,
        arg: Option<&clap::Arg>,
        value: &std::ffi::OsStr,
    ) -> Result<T, clap::Error> {
        (|text: &str| text.parse::<T>()).parse_ref(command, arg, value)
    }

    fn possible_values(&self) -> Option<Box<dyn Iterator<Item = PossibleValue> + '_>> {
        Some(Box::new(self.0.iter().map(PossibleValue::new)))
    }
}

/// A number of seconds, or a duration such as `5m`.
pub(crate) fn timeout(text: &str) -> Result<Duration, Error> {
    let seconds = text.trim().parse::<f64>().ok().filter(|seconds| *seconds < 3e9);
    seconds
        .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok())
        .map_or_else(|| muster_core::parse_duration(text), Ok)
}

/// The text that was given, or else that of the file.
pub(crate) fn message(text: Option<String>, file: Option<&Path>) -> Result<Option<String>, Failure> {
    Ok(file.map(muster_core::read_message).transpose()?.or(text))
}

/// The built-in runtimes for which `is_wanted` holds, as a list for a person.
pub(crate) fn runtime_names(is_wanted: fn(&muster_core::RuntimeInfo) -> bool) -> String {
    muster_core::runtimes().into_iter().filter(is_wanted).map(|runtime| runtime.name).collect::<Vec<_>>().join(", ")
}
