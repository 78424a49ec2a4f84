//! What the caller passes on to Muster, such as ignored signals or capabilities, does not weaken the fence.

use std::os::unix::process::CommandExt;

use muster_testbed::{Finished, does_not_apply, program};
use nix::sys::signal::{SigHandler, Signal, signal};

use crate::linux::{is_root, needs_namespace};
use crate::test_env;

#[test]
fn a_caller_that_ignores_sigchld_still_gets_a_namespace() {
    let env = test_env();
    let Some(()) = needs_namespace(&env) else { return };
    let mut command = env.muster("sandbox -- readlink /proc/self/ns/mnt", &[]);
    // SAFETY: `signal` is async-signal-safe, and no handler is installed.
    unsafe { command.pre_exec(|| Ok(signal(Signal::SIGCHLD, SigHandler::SigIgn).map(drop)?)) };
    let inside = Finished::of(&mut command).exits(0).out;
    assert_ne!(inside, env.sh("readlink /proc/self/ns/mnt").exits(0).out);
}

#[test]
fn root_keeps_no_dangerous_capability_however_it_was_started() {
    let Some(_) = program("setpriv") else { return };
    let Some(()) = is_root().then_some(()).or_else(|| does_not_apply("it is about root")) else { return };
    let env = test_env();
    // CHOWN, DAC_OVERRIDE, FOWNER, FSETID, KILL, SETGID, SETUID and NET_BIND_SERVICE.
    const KEPT: u64 = 0x4fb;
    for options in ["", "--inh-caps +net_raw", "--bounding-set -setpcap"] {
        let script = format!("setpriv {options} muster sandbox -- grep -E '^Cap(Inh|Prm|Eff|Amb)' /proc/self/status");
        let sets = env.sh(&script).exits(0).out;
        assert_eq!(sets.lines().count(), 4);
        for (name, set) in sets.lines().map(|line| line.split_once('\t').unwrap()) {
            assert_eq!(u64::from_str_radix(set, 16).unwrap() & !KEPT, 0, "{name} after `setpriv {options}`");
        }
    }
}
