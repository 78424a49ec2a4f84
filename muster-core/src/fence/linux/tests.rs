//! The fence against the real kernel, under an allocator that no forked child may use.

use std::alloc::{GlobalAlloc, Layout, System};
use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};

use nix::libc;

use crate::config::FenceConfig;
use crate::error::Result;
use crate::fence::{Kernel, Layer, Namespace, Spec, kernel, spawn};
use crate::model::choice::Network;
use crate::sys::os;

/// The exit code of a child that used the allocator before its exec.
const ALLOCATED_AFTER_FORK: i32 = 99;

/// Stands for an embedder's allocator, whose lock another thread may have held at the fork.
struct ParentOnly;

#[global_allocator]
static ALLOCATOR: ParentOnly = ParentOnly;

fn exit_if_forked() {
    static PARENT: AtomicU32 = AtomicU32::new(0);
    let own = std::process::id();
    if PARENT.compare_exchange(0, own, Ordering::Relaxed, Ordering::Relaxed).is_err_and(|parent| parent != own) {
        // SAFETY: `_exit` runs no code of this process.
        unsafe { libc::_exit(ALLOCATED_AFTER_FORK) };
    }
}

// SAFETY: each call is passed on to the system's allocator unchanged.
unsafe impl GlobalAlloc for ParentOnly {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        exit_if_forked();
        // SAFETY: the caller keeps the same contract.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        exit_if_forked();
        // SAFETY: the caller keeps the same contract.
        unsafe { System.dealloc(pointer, layout) }
    }
}

/// Each fence that this system offers, the one without a namespace first.
fn kernels() -> Vec<Kernel> {
    let best = kernel(&FenceConfig::default()).expect("this system has a fence");
    let Kernel::Landlock { abi, namespace, has_guard } = best else { return vec![best] };
    let mut namespaces = vec![None];
    namespaces.extend(namespace.map(Some));
    let allows_user_namespace = || Command::new("unshare").args(["-Urm", "true"]).output().unwrap().status.success();
    if namespace == Some(Namespace::Privileged) && allows_user_namespace() {
        namespaces.push(Some(Namespace::User));
    }
    let of = |namespace| {
        let oldest = Kernel::Landlock { abi: 2, namespace, has_guard: true };
        let by_mounts = namespace.map(|namespace| Kernel::Mounts { namespace });
        [Kernel::Landlock { abi, namespace, has_guard }, oldest].into_iter().chain(by_mounts)
    };
    namespaces.into_iter().flat_map(of).collect()
}

/// A directory tree, and a fence around it that needs every kind of step.
struct Fixture {
    root: PathBuf,
    spec: Spec,
    _removal: tempfile::TempDir,
}

impl Fixture {
    fn new(kernel: Kernel) -> Self {
        let removal = tempfile::tempdir().unwrap();
        let root = removal.path().canonicalize().unwrap();
        let files = [
            "canary/file",
            "copied",
            "home/secret",
            "home/a/b/scratch/.env",
            "home/a/shown",
            "home/docs/page",
            "work/hooks/hook",
            "work/above/private/secret",
        ];
        for file in files.map(|file| root.join(file)) {
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(file, "text\n").unwrap();
        }
        fs::set_permissions(root.join("copied"), fs::Permissions::from_mode(0o664)).unwrap();
        symlink("a/b/scratch", root.join("home/link")).unwrap();
        let paths = |names: &[&str]| names.iter().map(|name| root.join(name)).collect();
        let spec = Spec {
            kernel,
            outer: Layer::new(paths(&["work", "home/a/b/scratch", "missing"]), Network::Off),
            proxied: None,
            has_cgroup: false,
            tools: None,
            sockets: paths(&["home/missing.sock"]),
            hidden: paths(&["home", "home/a/b/scratch/.env", "work/above/private", "work/free/missing"]),
            visible: paths(&["home/link", "home/a/shown", "home/docs"]),
            read_only: paths(&["work/hooks", "work/missing"]),
            copied: paths(&["copied"]),
            canary: root.join("canary"),
        };
        Self { root, spec, _removal: removal }
    }

    /// Runs a script in the fence, with a terminal as its input, and gives what it printed.
    fn run(&self, script: &str) -> Result<String> {
        let terminal = nix::pty::openpty(None, None).unwrap();
        let mut command = Command::new("/bin/sh");
        command.args(["-c", script]).current_dir(&self.root);
        let child = spawn(command, Some(&self.spec), |command| {
            command.stdin(terminal.slave).stdout(Stdio::piped()).stderr(Stdio::null());
        })?;
        let output = child.wait_with_output().unwrap();
        assert_ne!(output.status.code(), Some(ALLOCATED_AFTER_FORK), "the child allocated before its exec");
        Ok(String::from_utf8(output.stdout).unwrap())
    }

    #[track_caller]
    fn assert_succeeds(&self, script: &str, expected: bool) {
        let printed = self.run(&format!("({script}) >/dev/null && echo yes || echo no")).unwrap();
        assert_eq!(printed, if expected { "yes\n" } else { "no\n" }, "`{script}` under {:?}", self.spec.kernel);
    }

    #[track_caller]
    fn assert_refused(&self, cause: &str) {
        let error = self.run("echo >work/ran").unwrap_err();
        assert_eq!(error.message(), format!("the fence could not be put up: {cause}"));
        assert!(!self.root.join("work/ran").exists());
    }
}

#[test]
fn only_the_grants_can_be_written() {
    for fixture in kernels().into_iter().map(Fixture::new) {
        fixture.assert_succeeds("echo >work/new && echo >home/a/b/scratch/new", true);
        fixture.assert_succeeds("echo >new", false);
        fixture.assert_succeeds("echo >home/new", false);
        fixture.assert_succeeds("echo >home/docs/new", false);
    }
}

#[test]
fn a_namespace_hides_pins_and_protects_paths() {
    for fixture in kernels().into_iter().map(Fixture::new) {
        let is_open = !fixture.spec.kernel.makes_exceptions();
        fs::create_dir(fixture.root.join("work/free")).unwrap();
        fixture.assert_succeeds("grep text home/a/shown && grep text home/docs/page", true);
        fixture.assert_succeeds("test -L home/link && echo >home/link/new", true);
        fixture.assert_succeeds("mv work/free work/moved", true);
        fixture.assert_succeeds("grep text home/secret", is_open);
        fixture.assert_succeeds("grep text home/a/b/scratch/.env", is_open);
        fixture.assert_succeeds("grep text work/above/private/secret", is_open);
        fixture.assert_succeeds("echo >work/above/private/new", is_open);
        fixture.assert_succeeds("echo >work/hooks/hook", is_open);
        fixture.assert_succeeds("chmod 600 home/a/shown", is_open);
        fixture.assert_succeeds("mv work/above work/elsewhere", is_open);
    }
}

#[test]
fn a_namespace_covers_a_file_with_a_copy_and_names_the_terminal() {
    for fixture in kernels().into_iter().map(Fixture::new) {
        let has_namespace = fixture.spec.kernel.makes_exceptions();
        assert_eq!(fixture.run("cat copied; stat -c %a copied").unwrap(), "text\n664\n");
        fixture.assert_succeeds("test $(stat -c %d copied) != $(stat -c %d .)", has_namespace);
        fixture.assert_succeeds("test $(tty) = /dev/console", has_namespace && Path::new("/dev/console").exists());
    }
}

#[test]
fn a_grant_that_has_become_a_link_is_refused() {
    for mut fixture in kernels().into_iter().map(Fixture::new) {
        let grant = fixture.root.join("replaced");
        symlink("work", &grant).unwrap();
        fixture.spec.outer.writable.push(grant.clone());
        fixture.assert_refused(&format!("could not grant {}: it has been replaced with a link", grant.display()));
    }
}

#[test]
fn a_failed_step_is_named_with_its_cause() {
    for mut fixture in kernels().into_iter().map(Fixture::new) {
        fixture.spec.canary = fixture.root.join("gone");
        let canary = fixture.spec.canary.display();
        fixture.assert_refused(&format!("could not open {canary}: No such file or directory (os error 2)"));
    }
}

#[test]
fn a_fence_that_lets_the_canary_be_written_runs_nothing() {
    for mut fixture in kernels().into_iter().map(Fixture::new) {
        fixture.spec.outer.writable.push(fixture.spec.canary.clone());
        fixture.assert_refused("could not trust it: a write outside the grants succeeded");
        assert_eq!(fs::read_dir(&fixture.spec.canary).unwrap().count(), 1);
    }
}

#[test]
fn a_confined_process_is_marked_and_cannot_remove_the_mark() {
    for fixture in kernels().into_iter().map(Fixture::new) {
        let mut command = Command::new("bash");
        command.args(["-c", "ulimit -H -x 1 && echo raised || echo refused; exec cat"]);
        let mut child = spawn(command, Some(&fixture.spec), |command| {
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        })
        .unwrap();
        let mut outcome = String::new();
        BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut outcome).unwrap();
        let is_marked = os::is_marked_confined(child.id() as i32);
        child.wait().unwrap();
        assert_eq!(outcome, "refused\n");
        assert!(is_marked);
    }
}
