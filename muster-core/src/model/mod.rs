//! The data that every other part shares. Nothing here touches the system.

pub(crate) mod address;
pub(crate) mod budget;
pub(crate) mod caller;
pub(crate) mod choice;
pub(crate) mod command;
pub(crate) mod diagnosis;
pub(crate) mod duration;
pub(crate) mod entry;
pub(crate) mod event;
pub(crate) mod hosts;
pub(crate) mod id;
pub(crate) mod job;
pub(crate) mod limits;
pub(crate) mod record;
pub(crate) mod request;
pub(crate) mod retry;
pub(crate) mod text;
pub(crate) mod transcript;
pub(crate) mod turn;
mod verdict;

/// Environment variables by name.
pub(crate) type Env = std::collections::BTreeMap<String, String>;

/// The variables whose name or value is not UTF-8. Muster passes them on, and reads none of them.
pub(crate) type OpaqueEnv = Vec<(std::ffi::OsString, std::ffi::OsString)>;

/// The error for such a variable, if Muster needs its value.
pub(crate) fn not_unicode(name: &std::ffi::OsStr) -> crate::Error {
    let message = format!("the variable {} is not UTF-8, and Muster must read it", name.display());
    crate::Error::usage(message, "Rename the directory in it, or take that part out.")
}

/// A variable of `env`, unless it is empty.
pub(crate) fn var<'a>(env: &'a Env, name: &str) -> Option<&'a str> {
    env.get(name).map(String::as_str).filter(|value| !value.is_empty())
}

/// Whether a shell takes `name` as the name of a variable.
pub(crate) fn is_variable_name(name: &str) -> bool {
    name.starts_with(|c: char| !c.is_ascii_digit()) && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

/// For serde's `skip_serializing_if`.
pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
