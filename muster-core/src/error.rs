//! The one error type of the launcher.

use std::fmt;
use std::io;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// The result of anything that the launcher does.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, and what to do about it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Error {
    kind: ErrorKind,
    message: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    cure: Option<String>,
    /// It does not cross to another process, so `message` holds its text too.
    #[serde(skip)]
    source: Source,
}

/// The error that this one was made from. It takes no part in comparisons.
#[derive(Clone, Debug, Default)]
struct Source(Option<Arc<dyn std::error::Error + Send + Sync>>);

impl PartialEq for Source {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Eq for Source {}

// A source is only ever read, so a panic cannot leave it half changed.
impl std::panic::UnwindSafe for Source {}
impl std::panic::RefUnwindSafe for Source {}

/// The kinds of [`Error`] that a caller may want to tell apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum ErrorKind {
    /// The request makes no sense as it stands.
    Usage,
    /// The config file is wrong.
    Config,
    /// A limit or a policy forbids it.
    Refused,
    /// No launch has that id.
    NotFound,
    /// The launch is not in a state that allows it.
    WrongState,
    /// A host, an agent or a fence is not to be had here.
    Unavailable,
    /// The launch failed. Nothing runs, and a retry is safe.
    LaunchFailed,
    /// An agent may run, which a stop ends, or may have acted on its prompt. A retry could repeat its work.
    LaunchUnknown,
    /// The agent did not take the message. A retry is safe.
    NotDelivered,
    /// The agent may or may not have the message. A retry could repeat it.
    DeliveryUnknown,
    /// The agent did something that Muster does not expect of it.
    Agent,
    /// The time ran out.
    Timeout,
    /// Another process held the registry for too long.
    RegistryBusy,
    /// The registry cannot be read or written.
    Registry,
    /// Another machine does not answer. Its launches may well go on.
    // Serde needs `System` last, and that keeps the number that it was released with.
    Unreachable = 15,
    /// The operating system refused, or the kind is from a newer Muster.
    #[serde(other)]
    System = 14,
}

impl Error {
    /// An error whose `message` names the cause.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), cure: None, source: Source::default() }
    }

    /// Adds what the user can do about it.
    #[must_use]
    pub fn with_cure(mut self, cure: impl Into<String>) -> Self {
        self.cure = Some(cure.into());
        self
    }

    /// The kind of error.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// The cause.
    pub fn message(&self) -> &str {
        &self.message
    }

    /// What the user can do about it, if anything is known.
    pub fn cure(&self) -> Option<&str> {
        self.cure.as_deref()
    }

    pub(crate) fn usage(message: impl Into<String>, cure: impl Into<String>) -> Self {
        Self::new(ErrorKind::Usage, message).with_cure(cure)
    }

    pub(crate) fn refused(message: impl Into<String>, cure: impl Into<String>) -> Self {
        Self::new(ErrorKind::Refused, message).with_cure(cure)
    }

    pub(crate) fn unavailable(message: impl Into<String>, cure: impl Into<String>) -> Self {
        Self::new(ErrorKind::Unavailable, message).with_cure(cure)
    }

    /// The error of a start that was given up when the agent may already have had its prompt.
    pub(crate) fn after_the_prompt(self) -> Self {
        let warning = "It was stopped, but may have acted on its prompt; look at `muster output` before you retry.";
        let cure = self.cure().map_or(warning.to_owned(), |cure| format!("{cure} {warning}"));
        self.of_kind(ErrorKind::LaunchUnknown).with_cure(cure)
    }

    pub(crate) fn with_source(mut self, source: impl std::error::Error + Send + Sync + 'static) -> Self {
        self.source = Source(Some(Arc::new(source)));
        self
    }

    /// The same error in other words, with its kind, its cure and its source.
    pub(crate) fn reworded(mut self, reword: impl FnOnce(&str) -> String) -> Self {
        self.message = reword(&self.message);
        self
    }

    pub(crate) fn of_kind(mut self, kind: ErrorKind) -> Self {
        self.kind = kind;
        self
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)?;
        match &self.cure {
            Some(cure) if self.message.contains('\n') => write!(f, "\n{cure}"),
            Some(cure) => write!(f, ". {cure}"),
            None => Ok(()),
        }
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        Some(self.source.0.as_deref()?)
    }
}

/// Labels a failed system call with the action that was in progress.
pub(crate) trait ErrorContext<T> {
    /// `action` completes the sentence "could not …".
    fn context(self, action: impl fmt::Display) -> Result<T>;
}

impl<T, E: Into<io::Error>> ErrorContext<T> for Result<T, E> {
    fn context(self, action: impl fmt::Display) -> Result<T> {
        self.map_err(|cause| {
            let cause = cause.into();
            let kind = cause.kind();
            let error = Error::new(ErrorKind::System, format!("could not {action}: {cause}")).with_source(cause);
            match kind {
                io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => {
                    error.with_cure("Free some space on that disk, then try again.")
                }
                _ => error,
            }
        })
    }
}

/// For a failure that must not stop the work in progress.
pub(crate) trait Trace<T> {
    /// Logs the error as a warning, and goes on. `action` completes the sentence "could not …".
    fn or_trace(self, action: impl fmt::Display) -> Option<T>;
}

impl<T, E: fmt::Display> Trace<T> for Result<T, E> {
    fn or_trace(self, action: impl fmt::Display) -> Option<T> {
        self.inspect_err(|cause| tracing::warn!("could not {action}: {cause}")).ok()
    }
}

/// For a system call that is expected to fail in one way, such as removing a file that may not exist.
pub(crate) trait Tolerate {
    /// Counts an error of the kind `expected` as success.
    fn tolerate(self, expected: io::ErrorKind) -> io::Result<()>;
}

impl<T, E: Into<io::Error>> Tolerate for Result<T, E> {
    fn tolerate(self, expected: io::ErrorKind) -> io::Result<()> {
        match self.map_err(Into::into) {
            Err(cause) if cause.kind() != expected => Err(cause),
            _ => Ok(()),
        }
    }
}

/// "Did you mean …?" for the one of `known` that `typed` is closest to, if any is close.
pub(crate) fn suggestion<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> Option<String> {
    let typed = typed.to_lowercase();
    let scored = known.into_iter().map(|word| (strsim::jaro(&typed, &word.to_lowercase()), word));
    let (score, word) = scored.max_by(|a, b| a.0.total_cmp(&b.0))?;
    (score > 0.75).then(|| format!("Did you mean `{word}`?"))
}

/// The cure for a name that is not among `known`: the nearest one, and the whole list.
pub(crate) fn choose_from<S: AsRef<str>>(typed: &str, known: &[S]) -> String {
    let known: Vec<&str> = known.iter().map(AsRef::as_ref).collect();
    let list = match known.as_slice() {
        [] => "There are none.".to_owned(),
        _ => format!("Choose from: {}.", known.join(", ")),
    };
    match suggestion(typed, known) {
        Some(nearest) => format!("{nearest} {list}"),
        None => list,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failed_system_call_stays_the_source_when_the_error_is_reworded() {
        let error = std::fs::read("/no/such/file").context("read it").unwrap_err();
        let error = error.of_kind(ErrorKind::Usage).reworded(str::to_uppercase);
        let source = std::error::Error::source(&error).unwrap().downcast_ref::<io::Error>().unwrap();
        assert_eq!(source.kind(), io::ErrorKind::NotFound);
        assert_eq!(serde_json::from_value::<Error>(serde_json::json!(error)).unwrap(), error);
    }
}
