//! Processes, terminals and files. What differs between systems is in `linux` and `macos`.

pub(crate) mod anchor;
pub(crate) mod checkpoint;
pub(crate) mod command;
pub(crate) mod connection;
pub(crate) mod fd;
pub(crate) mod files;
pub(crate) mod http;
pub(crate) mod log;
pub(crate) mod paths;
pub(crate) mod process;
pub(crate) mod reaper;
pub(crate) mod terminal;
#[cfg(test)]
mod tests;
pub(crate) mod time;

#[cfg_attr(target_os = "linux", path = "linux.rs")]
#[cfg_attr(target_os = "macos", path = "macos.rs")]
pub(crate) mod os;
