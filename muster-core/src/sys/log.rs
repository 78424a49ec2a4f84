//! Tracing, filtered by `MUSTER_LOG`.

use std::io::Write;
use std::path::PathBuf;

use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::fmt::MakeWriter;
use tracing_subscriber::prelude::*;

use super::files::private_file;
use crate::model::{Env, var};

pub(crate) const VARIABLE: &str = "MUSTER_LOG";

fn install(filter: Targets, writer: impl for<'a> MakeWriter<'a> + Send + Sync + 'static) {
    // Libraries trace whole messages, with any secret in them.
    let is_own = tracing_subscriber::filter::filter_fn(|event| event.target().starts_with("muster"));
    let layer = tracing_subscriber::fmt::layer().with_writer(writer).with_filter(is_own);
    let _set_by_the_embedder = tracing_subscriber::registry().with(filter).with(layer).try_init();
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
        let _there_already = path.parent().map(super::files::private_dir);
        private_file()
            .append(true)
            .open(&path)
            .map_or_else(|_| Box::new(std::io::sink()) as _, |file| Box::new(file) as _)
    };
    install(asked.unwrap_or_else(|| Targets::new().with_default(LevelFilter::WARN)), open);
}
