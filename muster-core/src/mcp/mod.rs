//! The MCP servers that agents are given.

pub(crate) mod relay;
mod upstream;

pub(crate) use self::upstream::{CLOSING_TIME, Upstream};
