//! An ordinary user, also when root runs the tests.

use std::cell::Cell;
use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{PermissionsExt, chown};
use std::path::{Path, PathBuf};
use std::process::Command;

use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, unshare};
use rustix::thread::{Gid, Uid, set_thread_groups, set_thread_res_gid, set_thread_res_uid};

use crate::{AGENTS_VARIABLE, Finished, TestEnv};

/// Not 65534, which is also how root looks from inside a user namespace.
const USER: u32 = 54321;
const SYSTEM_PATH: [&str; 5] = ["/usr/local/bin", "/usr/bin", "/bin", "/usr/sbin", "/sbin"];

impl TestEnv {
    /// A world whose commands run without privileges, in `home/corp/alice/src/app`. `tools` come first on its `PATH`.
    ///
    /// If root calls this, the directories above that home stay root's, and the calling thread moves into a mount
    /// namespace in which the user exists and can reach the tools. The machine itself is not changed.
    pub fn of_ordinary_user(muster: impl Into<PathBuf>, tools: &[PathBuf]) -> Self {
        let mut env = Self::new(muster);
        let home = env.path("home/corp/alice");
        env.work = home.join("src/app");
        fs::create_dir_all(&env.work).expect("the environment can be written");
        env.set("HOME", &home);
        let path = [env.path("bin")].into_iter().chain(tools.iter().cloned()).chain(SYSTEM_PATH.map(PathBuf::from));
        env.set("PATH", std::env::join_paths(path).expect("no directory has a colon"));
        if nix::unistd::geteuid().is_root() {
            enter_namespace(&[tools, std::slice::from_ref(&env.muster)].concat());
            chown(env.path(""), Some(USER), Some(USER)).expect("root can give the environment away");
            Finished::of(Command::new("chown").args(["-hR", &format!("{USER}:{USER}")]).args([home, env.path("bin")]))
                .exits(0);
            env.user = Some(USER);
        }
        env
    }
}

/// Runs `work` without privileges. If root calls this, `work` gets a thread that is itself the user, and that can reach
/// `paths` and the agents. Its commands then start as fast as any, where a change of user would take a fork.
pub fn as_ordinary_user<T: Send>(paths: &[PathBuf], work: impl FnOnce() -> T + Send) -> T {
    if !nix::unistd::geteuid().is_root() {
        return work();
    }
    let as_user = || {
        enter_namespace(paths);
        let (user, group) = (Uid::from_raw(USER), Gid::from_raw(USER));
        set_thread_groups(&[])
            .and_then(|()| set_thread_res_gid(group, group, group))
            .and_then(|()| set_thread_res_uid(user, user, user))
            .expect("root can become anyone");
        work()
    };
    std::thread::scope(|scope| scope.spawn(as_user).join()).unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

fn enter_namespace(paths: &[PathBuf]) {
    let agents = std::env::var_os(AGENTS_VARIABLE).unwrap_or_default();
    let needed: Vec<PathBuf> = std::env::split_paths(&agents).chain(paths.iter().cloned()).collect();
    thread_local!(static IS_INSIDE: Cell<bool> = const { Cell::new(false) });
    if !IS_INSIDE.replace(true) {
        unshare(CloneFlags::CLONE_NEWNS).expect("root can have a mount namespace");
        mount(None::<&str>, "/", None::<&str>, MsFlags::MS_REC | MsFlags::MS_PRIVATE, None::<&str>)
            .expect("the namespace is this thread's");
        // Many systems have a file there, and ssh checks who owns it.
        let includes = Path::new("/etc/ssh/ssh_config.d");
        cover(includes);
        fs::write(includes.join("site.conf"), "ServerAliveInterval 321\n").expect("it was just mounted");
        let users = fs::read_to_string("/etc/passwd").expect("there are users");
        let with_alice = includes.join("passwd");
        fs::write(&with_alice, format!("{users}alice:*:{USER}:{USER}::/:/usr/bin/zsh\n")).expect("it was just mounted");
        bind(&with_alice, Path::new("/etc/passwd"));
    }
    let is_closed = |dir: &&Path| dir.metadata().is_ok_and(|found| found.permissions().mode() & 0o001 == 0);
    while let Some(closed) = needed.iter().find_map(|path| path.ancestors().filter(is_closed).last()) {
        let real = File::open(closed).expect("root can open it");
        cover(closed);
        let mut ways_in: Vec<_> =
            needed.iter().filter_map(|path| path.strip_prefix(closed).ok()?.iter().next()).collect();
        ways_in.sort_unstable();
        ways_in.dedup();
        for name in ways_in {
            fs::create_dir(closed.join(name)).expect("it was just mounted");
            bind(&Path::new(&format!("/proc/thread-self/fd/{}", real.as_raw_fd())).join(name), &closed.join(name));
        }
    }
}

/// Puts an empty directory that anyone may enter over `dir`.
fn cover(dir: &Path) {
    mount(Some("tmpfs"), dir, Some("tmpfs"), MsFlags::empty(), Some("mode=755"))
        .unwrap_or_else(|cause| panic!("cannot cover {}: {cause}", dir.display()));
}

fn bind(from: &Path, to: &Path) {
    mount(Some(from), to, None::<&str>, MsFlags::MS_BIND | MsFlags::MS_REC, None::<&str>)
        .unwrap_or_else(|cause| panic!("cannot bind {}: {cause}", to.display()));
}
