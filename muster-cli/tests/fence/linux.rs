//! What this kernel offers, and running as someone other than root.

use std::path::Path;
use std::process::Command;

use muster_testbed::{Finished, TestEnv, does_not_apply};
use nix::libc;
use serde_json::Value;

use crate::texts;

const NOBODY: u32 = 65534;

/// The kernel's Landlock ABI.
pub fn abi() -> i64 {
    // SAFETY: with the flag 1 the call only gives the version, and wants a null pointer and no size.
    unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, std::ptr::null::<u8>(), 0usize, 1u32) }
}

pub fn is_root() -> bool {
    nix::unistd::geteuid().is_root()
}

/// Gives all that is in the environment to a user who is not root, and runs later commands as that user.
pub fn drop_root(env: &mut TestEnv) {
    if !is_root() {
        return;
    }
    // The build directory may be in root's home.
    let copy = env.path("bin/muster");
    Finished::of(Command::new("cp").arg("--remove-destination").args([&env.muster, &copy])).exits(0);
    Finished::of(Command::new("chown").args(["-hR", &format!("{NOBODY}:{NOBODY}")]).arg(env.path(""))).exits(0);
    env.muster = copy;
    env.user = Some(NOBODY);
}

/// Whether the environment's user can have a mount namespace.
pub fn allows_namespace(env: &TestEnv) -> bool {
    env.sh("unshare --mount true || unshare --user --map-root-user --mount true").code == 0
}

/// Skips the test unless it can.
pub fn needs_namespace(env: &TestEnv) -> Option<()> {
    allows_namespace(env).then_some(()).or_else(|| does_not_apply("this system allows no mount namespace"))
}

/// Skips the test unless Muster has some fence here.
pub fn needs_fence(env: &TestEnv) -> Option<()> {
    (abi() >= 2 || allows_namespace(env)).then_some(()).or_else(|| does_not_apply("this system has no fence"))
}

pub fn has_gap(record: &Value, gap: &str) -> bool {
    texts(&record["fence"]["gaps"]).contains(&gap)
}

/// Whether the record says that tool commands may write `path`.
pub fn is_granted(record: &Value, path: &Path) -> bool {
    texts(&record["fence"]["writable"]).iter().any(|root| path.starts_with(root))
}
