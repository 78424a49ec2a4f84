//! What a launch is given besides its process, and how that is taken away again.

pub(crate) mod browser;
pub(crate) mod cache;
pub(crate) mod git;
pub(crate) mod litter;
pub(crate) mod scratch;
