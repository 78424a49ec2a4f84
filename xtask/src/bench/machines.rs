//! Other machines, each behind a real sshd and a relay that delays its link.

use std::path::Path;
use std::time::Duration;

use muster_testbed::{OtherHost, TestEnv};

use super::measure::{compare, median, report, state, time};

const MACHINES: u32 = 20;
/// The round trip to the machine `mN` takes N times this.
const STEP: Duration = Duration::from_millis(5);
const JOBS: usize = 100;

/// This machine, with a shared connection to each of the others.
struct Fleet {
    hosts: Vec<OtherHost>,
    near: TestEnv,
}

impl Fleet {
    fn new(muster: &Path) -> Self {
        let near = TestEnv::new(muster);
        near.config(&(1..=MACHINES).map(|n| format!("machines.m{n}.ssh = 'm{n}'\n")).collect::<String>());
        let sockets = near.path("ssh-%n");
        near.write(
            "ssh_config",
            format!("ControlMaster auto\nControlPersist yes\nControlPath {}\n", sockets.display()),
        );
        let start = |n| {
            let host = OtherHost::start(&near, &format!("m{n}"), TestEnv::new(muster)).expect("OpenSSH is installed");
            near.sh(&format!("ssh m{n} true >/dev/null 2>&1")).exits(0);
            host.delay(STEP * n / 2);
            host
        };
        Self { hosts: (1..=MACHINES).map(start).collect(), near }
    }
}

impl Drop for Fleet {
    fn drop(&mut self) {
        self.hosts.iter().for_each(|host| drop(host.ok("stop --all")));
        (1..=MACHINES).for_each(|n| drop(self.near.sh(&format!("ssh -O exit m{n}"))));
    }
}

pub fn over_ssh(muster: &Path) {
    let fleet = Fleet::new(muster);
    let (near, far) = (&fleet.near, &fleet.hosts[3]);
    fleet.hosts.iter().for_each(|host| drop(host.ok("run shell --name one")));
    let bare = || {
        let mut ssh = near.command("ssh");
        ssh.args(["m4", "true"]);
        time(ssh)
    };
    for (verb, there, here) in [
        ("show", "show one@m4", "show one"),
        ("send", "send one@m4 true", "send one true"),
        ("run", "run shell --on m4 --kind task --prompt true", "run shell --kind task --prompt true"),
    ] {
        let added = || time(near.muster(there, &[])) - time(far.muster(here, &[]));
        compare(
            [&format!("`{verb}` on another machine, less its time there"), "`ssh HOST true`"],
            1.2,
            31,
            added,
            bare,
        );
    }
    let list = |on: &str| time(near.muster("list --live --on", &[on]));
    let slowest = format!("m{MACHINES}");
    compare(["`list --on all`, 20 machines", "the slowest alone"], 1.5, 21, || list("all"), || list(&slowest));
    let busy_for_list = || {
        let before = crate::proc::busy_time();
        list("all");
        (crate::proc::busy_time() - before).as_secs_f64() * 1e3
    };
    let busy = median((0..21).map(|_| busy_for_list()));
    fleet.hosts[0].silence();
    report("The same, with one that is silent", median((0..3).map(|_| list("all"))) / 1e3, 5.0, "s");
    fleet.hosts[0].restore();
    state("Processor time for a list of all 20, on both sides", busy, "ms");

    near.init_git();
    let launch = |script: &str| {
        near.sh(&format!("{script}; git add .; git commit -qm next")).exits(0);
        far.take_traffic();
        near.ok("run shell --on m4 --kind task --prompt true");
        far.take_traffic()[0] as f64 / 1e3
    };
    launch("head -c 20000000 /dev/urandom >large");
    state("Sent for a second launch from a repository of 20 MB, one commit later", launch("echo line >small"), "kB");

    let jobs = (0..JOBS).map(|n| format!("[[jobs]]\nname = 'j{n}'\nprompt = 'sleep 1000'\n"));
    near.write("jobs.toml", format!("[defaults]\nruntime = 'shell'\non = 'm4'\n{}", jobs.collect::<String>()));
    state("Handing a batch of 100 jobs to a machine", time(near.muster("batch ../jobs.toml", &[])), "ms");
    far.take_traffic();
    state("Listing them", median((0..11).map(|_| list("m4"))), "ms");
    state("Received for that list", far.take_traffic()[1] as f64 / 11e3, "kB");
}
