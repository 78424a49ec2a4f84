//! The MCP servers that agents are given.

mod upstream;

pub(crate) use self::upstream::{CLOSING_TIME, Upstream};
