//! The ports that a launch in a worktree has to itself.

use std::collections::HashSet;
use std::net::{Ipv4Addr, TcpListener};
use std::path::Path;

use crate::model::text::digest;

/// The variable that holds the first.
pub(crate) const VARIABLE: &str = "MUSTER_PORT";
pub(crate) const COUNT: u16 = 10;
const LOWEST: u16 = 20_000;
/// They end below 32768, where Linux's ports for outgoing connections begin.
const BLOCKS: u16 = 1276;

/// The first port of each block, in the order in which the worktree at `path` tries them. The order is always the
/// same, so a port that the setup wrote into a file usually holds for later launches too.
pub(crate) fn candidates(path: &Path) -> impl Iterator<Item = u16> + use<> {
    let hash = digest(path.as_os_str().as_encoded_bytes());
    let first = u16::from_str_radix(&hash[..4], 16).expect("a digest is hexadecimal") % BLOCKS;
    (0..BLOCKS).map(move |step| LOWEST + (first + step) % BLOCKS * COUNT)
}

/// The first block that is not `taken` by a launch, and in which no other program listens.
pub(crate) fn choose(path: &Path, taken: &HashSet<u16>) -> Option<u16> {
    let is_used = |port| {
        TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_err_and(|cause| cause.kind() == std::io::ErrorKind::AddrInUse)
    };
    candidates(path).find(|first| !taken.contains(first) && !(*first..first + COUNT).any(is_used))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_blocks_are_all_ports_from_20000_to_32759_and_then_none_is_left() {
        let path = Path::new("/worktree");
        let mut ports: Vec<u16> = candidates(path).flat_map(|first| first..first + COUNT).collect();
        ports.sort_unstable();
        assert!(ports.into_iter().eq(20_000..=32_759));
        assert_eq!(choose(path, &candidates(path).collect()), None);
    }
}
