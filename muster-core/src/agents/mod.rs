//! The runtimes, each in a folder that holds all that is particular to it.
//!
//! This list is the only place outside its folder that names one. Its `mod.rs` registers it with [`register`].

mod claude;
mod codex;
mod configured;
mod copilot;
mod described;
mod gemini;
mod opencode;
mod qwen;
mod shell;

use std::sync::Arc;

use crate::runtime::{Runtime, Runtimes};

struct Registration(fn() -> Arc<dyn Runtime>);

inventory::collect!(Registration);

/// Makes a runtime one of the built-in ones.
macro_rules! register {
    ($runtime:expr) => {
        inventory::submit!($crate::agents::Registration(|| std::sync::Arc::new($runtime)));
    };
}
use register;

pub(crate) fn runtimes() -> Runtimes {
    let built_in = inventory::iter::<Registration>().map(|Registration(make)| make()).collect();
    Runtimes::new(built_in, configured::runtime)
}
