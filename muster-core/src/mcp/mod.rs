//! The MCP servers that agents are given.

mod filter;
pub(crate) mod relay;
mod upstream;

pub(crate) use self::upstream::{CLOSING_TIME, Upstream};
