//! Telling whether Codex's program is still the one that was checked.

use std::path::{Path, PathBuf};

use crate::model::var;
use crate::runtime::{CheckInputs, ProbeContext};
use crate::sys::files::resolve;

/// The inputs of a check that runs `program` with these `files` and `settings`. A wrapper or a version manager's shim has none: it stays
/// the same when the Codex behind it is replaced.
pub(super) fn check_inputs(
    context: &ProbeContext,
    program: &Path,
    files: impl IntoIterator<Item = PathBuf>,
    settings: Vec<String>,
) -> Option<CheckInputs> {
    let real = resolve(program);
    if !real.ends_with("@openai/codex/bin/codex.js") && !is_native_codex(&real) {
        return None;
    }
    // Its sandbox prefers the system's bubblewrap to its own.
    let bubblewrap = which::which_in("bwrap", var(context.env, "PATH"), "/").ok();
    let variables = context.env.iter().filter(|(name, _)| name.starts_with("CODEX_"));
    Some(CheckInputs {
        files: [real].into_iter().chain(bubblewrap).chain(files).collect(),
        words: variables.map(|(name, value)| format!("{name}={value}")).chain(settings).collect(),
    })
}

fn is_native_codex(path: &Path) -> bool {
    /// Codex has far more, and a shim far less.
    const LEAST_BYTES: u64 = 32 << 20;
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"codex"))
        && path.metadata().is_ok_and(|file| file.len() > LEAST_BYTES)
}
