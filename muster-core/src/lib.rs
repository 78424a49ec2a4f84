//! Muster's core.

#[cfg(feature = "conformance")]
pub mod conformance;
pub mod host;
