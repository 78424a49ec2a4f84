//! Tracing, filtered by `MUSTER_LOG`.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::fmt::MakeWriter;
use tracing_subscriber::prelude::*;

use super::files::{private_dir, private_file};
use crate::model::{Env, var};

pub(crate) const VARIABLE: &str = "MUSTER_LOG";

fn install(filter: Targets, writer: impl for<'a> MakeWriter<'a> + Send + Sync + 'static) {
    // Libraries trace whole messages, with any secret in them.
    let is_own = tracing_subscriber::filter::filter_fn(|event| event.target().starts_with("muster"));
    let layer = tracing_subscriber::fmt::layer().with_writer(writer).with_filter(is_own);
    if tracing_subscriber::registry().with(filter).with(layer).try_init().is_err() {
        tracing::debug!("the program has installed a tracing subscriber of its own, which stays");
    }
}

/// Sends Muster's tracing to standard error, if `MUSTER_LOG` asks for any.
pub fn log_to_stderr() {
    match std::env::var(VARIABLE).ok().filter(|filter| !filter.is_empty()).map(|filter| filter.parse()) {
        Some(Ok(filter)) => install(filter, std::io::stderr),
        Some(Err(cause)) => eprintln!("[muster] {VARIABLE} is ignored: {cause}. Write a level such as `debug`."),
        None => {}
    }
}

/// Sends warnings, and what `MUSTER_LOG` asks for, to a file that is made when first needed.
pub(crate) fn to_file(env: &Env, path: PathBuf) {
    let asked = var(env, VARIABLE).and_then(|filter| filter.parse().ok());
    let open = move || -> Box<dyn Write> {
        match open_log(&path) {
            Some(file) => Box::new(file),
            // There is nowhere to report that the log cannot be written.
            None => Box::new(std::io::sink()),
        }
    };
    install(asked.unwrap_or_else(|| Targets::new().with_default(LevelFilter::WARN)), open);
}

fn open_log(path: &Path) -> Option<File> {
    private_dir(path.parent()?).ok()?;
    private_file().append(true).open(path).ok()
}
