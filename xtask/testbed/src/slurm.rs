//! A real Slurm cluster with munge and three nodes, in namespaces of the test's own.
//!
//! Its network has loopback alone, so that real agents can run there. Each node has its own process ids, boot id, `/tmp`
//! and run directory. They share one environment's directory, as a cluster's nodes share their homes.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::{DirBuilderExt, chown};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use nix::sched::{CloneFlags, unshare};

use crate::{Finished, SLURM_VARIABLE, TestEnv, does_not_apply, eventually, skip};

const SCRIPT: &str = include_str!("slurm.sh");
const CONFIG: &str = "/run/slurm/slurm.conf";
const NODES: [&str; 3] = ["n1", "n2", "n3"];

/// The partitions are `cpu` and `urgent`, which preempts it. Each node has two processors.
pub struct Slurm {
    /// By name. Each ends with its standard input.
    daemons: Vec<(&'static str, Child)>,
}

fn command(program: &str) -> Command {
    let mut command = Command::new(program);
    command.env_clear().env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin").env("SLURM_CONF", CONFIG).current_dir("/");
    command
}

fn own_sockets(node: &str) -> PathBuf {
    Path::new(CONFIG).with_file_name(format!("{node}.sockets"))
}

impl Slurm {
    /// Moves the calling thread to the login node. Call it before anything else of the test's is made.
    #[track_caller]
    pub fn enter() -> Option<Self> {
        if !nix::unistd::geteuid().is_root() {
            return does_not_apply("only root can run Slurm's daemons");
        }
        let packages = std::env::var_os(SLURM_VARIABLE)
            .or_else(|| skip("`cargo xtask test` unpacks Slurm from Debian's packages"))?;
        unshare(CloneFlags::CLONE_NEWNET | CloneFlags::CLONE_NEWNS | CloneFlags::CLONE_NEWUTS)
            .expect("root can make namespaces");
        Finished::of(command("sh").args(["-c", SCRIPT, "sh", "site"]).arg(packages)).exits(0);
        Some(Self { daemons: Vec::new() })
    }

    /// Starts the daemons, for the user of `env`.
    pub fn start(&mut self, env: &mut TestEnv) {
        env.set("SLURM_CONF", CONFIG);
        for dir in NODES.map(own_sockets).into_iter().chain([env.run_dir()]) {
            fs::DirBuilder::new().recursive(true).mode(0o700).create(&dir).expect("root can write there");
            chown(&dir, env.user, env.user).expect("it was just made");
        }
        self.run("controller", "");
        let places = format!("{}\n{}\n", env.path("").display(), env.run_dir().display());
        NODES.into_iter().for_each(|node| self.run(node, &places));
        eventually("three idle nodes", || (self.admin("sinfo -h -p cpu -t idle -o %D") == "3\n").then_some(()));
    }

    fn run(&mut self, name: &'static str, input: &str) {
        let mut unshare = command("unshare");
        unshare.args(["--mount", "--uts", "--pid", "--fork", "--kill-child", "--mount-proc", "sh", "-c", SCRIPT, "sh"]);
        unshare.args(NODES.contains(&name).then_some("node")).arg(name);
        let mut child = unshare.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().expect("unshare starts");
        child.stdin.as_mut().expect("it was piped").write_all(input.as_bytes()).expect("it reads");
        let said = BufReader::new(child.stdout.as_mut().expect("it was piped")).lines().next();
        self.daemons.push((name, child));
        assert!(said.is_some(), "{name} did not start");
    }

    /// Runs a script as root, and gives what it printed.
    #[track_caller]
    pub fn admin(&self, script: &str) -> String {
        Finished::of(command("sh").args(["-ec", script])).exits(0).out
    }

    /// Every process of a node, or of the `controller`, dies at once.
    pub fn power_off(&mut self, name: &str) {
        for (_, mut child) in self.daemons.extract_if(.., |(own, _)| *own == name) {
            // This closes its standard input.
            child.wait().expect("it is this test's child");
        }
    }

    /// Asserts that no job is left, and nothing of `env` on a node that still runs.
    #[track_caller]
    pub fn assert_idle(&self, env: &TestEnv) {
        eventually("an empty queue", || self.admin("squeue -h").is_empty().then_some(()));
        env.assert_nothing_left();
        for (node, _) in self.daemons.iter().filter(|(name, _)| NODES.contains(name)) {
            let left: Vec<_> = fs::read_dir(own_sockets(node)).expect("it was made").collect();
            assert!(left.is_empty(), "left on {node}: {left:?}");
        }
    }
}

impl Drop for Slurm {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", Finished::of(command("sh").args(["-c", "tail -n 5 /run/slurm/*.log"])).out);
        }
        NODES.into_iter().chain(["controller"]).for_each(|name| self.power_off(name));
    }
}
