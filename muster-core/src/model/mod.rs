//! The data that every other part shares. Nothing here touches the system.

pub(crate) mod address;
pub(crate) mod caller;
pub(crate) mod choice;
pub(crate) mod duration;
pub(crate) mod entry;
pub(crate) mod event;
pub(crate) mod id;
pub(crate) mod record;
pub(crate) mod request;
pub(crate) mod text;

/// Environment variables by name.
pub(crate) type Env = std::collections::BTreeMap<String, String>;

/// A variable of `env`, unless it is empty.
pub(crate) fn var<'a>(env: &'a Env, name: &str) -> Option<&'a str> {
    env.get(name).map(String::as_str).filter(|value| !value.is_empty())
}

/// For serde's `skip_serializing_if`.
pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
