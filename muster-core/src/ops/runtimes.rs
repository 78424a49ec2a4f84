//! The built-in runtimes, for help texts and dashboards.

/// A built-in runtime.
#[doc(hidden)]
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RuntimeInfo {
    /// What a request calls it.
    pub name: String,
    /// Whether it has a login, and so can run under an identity.
    pub has_login: bool,
    /// The characters that can begin a line of the input box on its screen.
    pub input_marks: Vec<char>,
}

/// The built-in runtimes, in the order of their names.
#[doc(hidden)]
pub fn runtimes() -> Vec<RuntimeInfo> {
    let describe = |runtime: &dyn crate::runtime::Runtime| RuntimeInfo {
        name: runtime.name().to_owned(),
        has_login: runtime.account().is_some(),
        input_marks: runtime.features().input_marks.to_vec(),
    };
    crate::agents::runtimes().iter().map(describe).collect()
}
