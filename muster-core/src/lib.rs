//! Muster's core.

pub mod host;
