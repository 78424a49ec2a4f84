//! The capabilities that root gives up inside the fence.

use std::io;

use rustix::io::Errno;
use rustix::thread::{CapabilitySet, capabilities, remove_capability_from_bounding_set, set_capabilities};

/// What root keeps: the capabilities that concern files, its own ids and low ports. The others
/// would let it undo the mounts, load a module, open a file by handle or raise a hard limit.
const KEPT: CapabilitySet = CapabilitySet::CHOWN
    .union(CapabilitySet::DAC_OVERRIDE)
    .union(CapabilitySet::FOWNER)
    .union(CapabilitySet::FSETID)
    .union(CapabilitySet::KILL)
    .union(CapabilitySet::SETGID)
    .union(CapabilitySet::SETUID)
    .union(CapabilitySet::NET_BIND_SERVICE);

/// Drops all the others, for this process and whatever it runs. It is async-signal-safe.
pub(super) fn drop_dangerous() -> io::Result<()> {
    let all = (0..u64::BITS).map(|number| CapabilitySet::from_bits_retain(1 << number));
    for capability in all.filter(|capability| !KEPT.contains(*capability)) {
        match remove_capability_from_bounding_set(capability) {
            Ok(()) => {}
            // The kernel has no more capabilities, or root lacks CAP_SETPCAP, as in some containers.
            Err(Errno::INVAL | Errno::PERM) => break,
            Err(other) => return Err(other.into()),
        }
    }
    // The bounding set does not limit what is inheritable. Under `no_new_privs`, which the fence sets, an exec gives
    // back nothing that is missing from the permitted set.
    let mut sets = capabilities(None)?;
    sets.effective &= KEPT;
    sets.permitted &= KEPT;
    sets.inheritable &= KEPT;
    Ok(set_capabilities(None, sets)?)
}
