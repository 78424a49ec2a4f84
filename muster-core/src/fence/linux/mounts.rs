//! The exceptions that Landlock cannot make: hiding paths, and read-only spots in writable ones.

use std::ffi::CStr;
use std::fs::{self, File};
use std::io::{self, IsTerminal};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::path::{Path, PathBuf};

use nix::fcntl::{OFlag, open};
use nix::mount::{MntFlags, MsFlags, mount, umount2};
use nix::sched::{CloneFlags, clone, unshare};
use nix::sys::stat::Mode;
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{getegid, geteuid};
use nix::{NixPath, libc};

use crate::error::{ErrorContext, Result};
use crate::fence::{Namespace, Spec};

const NONE: Option<&CStr> = None;

/// Maps the user's own ids to themselves.
struct IdMaps {
    user: String,
    group: String,
}

impl IdMaps {
    fn new() -> Self {
        Self { user: format!("{0} {0} 1", geteuid()), group: format!("{0} {0} 1", getegid()) }
    }
}

/// Allocates nothing, so that [`probe`] can call it in a child of a process with many threads.
fn separate(how: Namespace, ids: &IdMaps) -> nix::Result<()> {
    if how == Namespace::User {
        unshare(CloneFlags::CLONE_NEWUSER | CloneFlags::CLONE_NEWNS)?;
        let files = [
            (c"/proc/self/setgroups", "deny"),
            (c"/proc/self/uid_map", &ids.user),
            (c"/proc/self/gid_map", &ids.group),
        ];
        for (path, content) in files {
            nix::unistd::write(open(path, OFlag::O_WRONLY | OFlag::O_CLOEXEC, Mode::empty())?, content.as_bytes())?;
        }
    } else {
        unshare(CloneFlags::CLONE_NEWNS)?;
    }
    mount(NONE, c"/", NONE, MsFlags::MS_REC | MsFlags::MS_SLAVE, NONE)
}

/// Tries it in a child. Containers and some distributions forbid it in ways that nothing else shows.
pub(super) fn probe() -> Option<Namespace> {
    let ids = IdMaps::new();
    let works = |&how: &Namespace| {
        // Sharing the memory saves copying its map, which is most of a fork.
        let (flags, mut stack) = (CloneFlags::CLONE_VM | CloneFlags::CLONE_VFORK, vec![0; 64 << 10]);
        let attempt = Box::new(|| separate(how, &ids).is_err().into());
        // SAFETY: the child makes only system calls, on a stack of its own, and this thread stands still
        // until it has exited.
        let child = unsafe { clone(attempt, &mut stack, flags, Some(libc::SIGCHLD)) };
        matches!(child.and_then(|child| waitpid(child, None)), Ok(WaitStatus::Exited(_, 0)))
    };
    geteuid().is_root().then_some(Namespace::Privileged).into_iter().chain([Namespace::User]).find(works)
}

pub(super) fn enter(how: Namespace, spec: &Spec) -> Result<()> {
    separate(how, &IdMaps::new()).context("make a mount namespace")?;
    cover_with_copies(&spec.copied, &spec.canary).context("copy ssh's config into the fence")?;
    let writable = &spec.outer.writable;
    let is_writable = |path: &Path| writable.iter().any(|root| path.starts_with(root));
    let hidden: Vec<&PathBuf> = spec.hidden.iter().filter(|path| path.exists()).collect();

    // A mount point cannot be renamed, but a directory above it could be, and another put there.
    let mut pinned: Vec<&Path> = hidden.iter().flat_map(|path| path.ancestors().skip(1)).collect();
    pinned.retain(|dir| dir.parent().is_some_and(is_writable));
    pinned.sort_unstable();
    pinned.dedup();
    for dir in pinned {
        Subtree::of(dir).and_then(|tree| tree.put_at(dir)).context(format_args!("pin {}", dir.display()))?;
    }

    // From the outside in, since what is hidden and what is kept can each lie in the other.
    let kept = take_kept(spec, &hidden)?.into_iter().map(|(path, kept)| (path, Some(kept)));
    let mut steps: Vec<_> = kept.chain(hidden.into_iter().map(|path| (path, None))).collect();
    steps.sort_by_key(|(path, _)| *path);
    let mut covers = Vec::new();
    for (path, kept) in steps {
        match kept {
            Some(kept) => kept.restore(path).context(format_args!("keep {} visible", path.display()))?,
            None => {
                covers.extend(path.is_dir().then_some(path));
                hide(path).context(format_args!("hide {}", path.display()))?;
            }
        }
    }
    for dir in covers {
        seal(dir).context(format_args!("seal {}", dir.display()))?;
    }
    for path in spec.read_only.iter().filter(|path| path.exists() && is_writable(path)) {
        let protect = Subtree::of(path).and_then(|tree| tree.put_at(path)).and_then(|()| seal(path));
        protect.context(format_args!("make {} read-only", path.display()))?;
    }
    own_terminals().context("mount a private /dev/pts")?;
    if Path::new("/dev/shm").is_dir() && !writable.iter().chain(&spec.visible).any(|path| path.starts_with("/dev/shm"))
    {
        tmpfs(Path::new("/dev/shm"), c"mode=1777").context("mount a private /dev/shm")?;
    }
    Ok(())
}

/// Covers each file with a read-only copy that is the user's own. `spare` is a directory to mount on for a moment.
fn cover_with_copies(files: &[PathBuf], spare: &Path) -> io::Result<()> {
    if files.is_empty() {
        return Ok(());
    }
    tmpfs(spare, c"mode=0700")?;
    for (index, file) in files.iter().enumerate() {
        let copy = spare.join(index.to_string());
        fs::copy(file, &copy)?;
        Subtree::of(&copy)?.put_at(file)?;
        seal(file)?;
    }
    Ok(umount2(spare, MntFlags::MNT_DETACH)?)
}

/// Something inside a hidden directory that must stay.
enum Kept {
    Link(PathBuf),
    Mount { tree: Subtree, is_dir: bool, is_writable: bool },
}

fn take_kept<'a>(spec: &'a Spec, hidden: &[&PathBuf]) -> Result<Vec<(&'a PathBuf, Kept)>> {
    let mut paths: Vec<&PathBuf> = spec.outer.writable.iter().chain(&spec.visible).chain(&spec.sockets).collect();
    paths.retain(|path| {
        hidden.iter().any(|dir| path.starts_with(dir) && path != dir) && path.symlink_metadata().is_ok()
    });
    // In a writable directory it is in sight already, and a mount would keep it from being replaced.
    let nearest = |dirs: &mut dyn Iterator<Item = &'a PathBuf>, path: &Path| {
        dirs.filter(|dir| path.starts_with(dir)).map(|dir| dir.as_os_str().len()).max()
    };
    let writable = &spec.outer.writable;
    paths.retain(|path| {
        writable.contains(path) || nearest(&mut writable.iter(), path) <= nearest(&mut spec.hidden.iter(), path)
    });
    paths.sort_unstable();
    paths.dedup();
    let take = |path: &'a PathBuf| {
        let kept = match path.read_link() {
            Ok(target) => Kept::Link(target),
            Err(_) => Kept::Mount {
                tree: Subtree::of(path).context(format_args!("keep {} visible", path.display()))?,
                is_dir: path.is_dir(),
                is_writable: spec.outer.writable.contains(path),
            },
        };
        Ok((path, kept))
    };
    paths.into_iter().map(take).collect()
}

impl Kept {
    fn restore(self, path: &Path) -> io::Result<()> {
        let is_there = path.symlink_metadata().is_ok();
        path.parent().map(fs::create_dir_all).transpose()?;
        match self {
            Self::Link(_) if is_there => Ok(()),
            Self::Link(target) => std::os::unix::fs::symlink(target, path),
            Self::Mount { tree, is_dir, is_writable } => {
                if !is_there {
                    if is_dir { fs::create_dir(path)? } else { drop(File::create(path)?) }
                }
                tree.put_at(path)?;
                if is_writable { Ok(()) } else { seal(path) }
            }
        }
    }
}

fn hide(path: &Path) -> io::Result<()> {
    match path.metadata() {
        Ok(found) if found.is_dir() => tmpfs(path, c"mode=0700"),
        Ok(_) => Subtree::of(Path::new("/dev/null"))?.put_at(path),
        // It lay inside something that is hidden already.
        Err(_) => Ok(()),
    }
}

fn tmpfs(at: &Path, options: &CStr) -> io::Result<()> {
    Ok(mount(Some(c"tmpfs"), at, Some(c"tmpfs"), MsFlags::MS_NOSUID | MsFlags::MS_NODEV, Some(options))?)
}

/// New ptys then come from an instance of their own, and the user's other terminals are gone.
fn own_terminals() -> io::Result<()> {
    // The process's own terminal needs a name too, or `ttyname` fails.
    let console = Path::new("/dev/console");
    if io::stdin().is_terminal() && console.exists() {
        let _stays_nameless = nix::unistd::ttyname(io::stdin()).map(|name| Subtree::of(&name)?.put_at(console));
    }
    let options = c"newinstance,ptmxmode=0666,mode=0620";
    Ok(mount(Some(c"devpts"), c"/dev/pts", Some(c"devpts"), MsFlags::MS_NOSUID | MsFlags::MS_NOEXEC, Some(options))?)
}

/// Makes the mount at `path` read-only, and leaves those below it as they are.
fn seal(path: &Path) -> io::Result<()> {
    const READ_ONLY: [u64; 4] = [1, 0, 0, 0];
    let status = path.with_nix_path(|path| {
        // SAFETY: the path ends in NUL, and the array has the layout of a `mount_attr`.
        unsafe {
            libc::syscall(
                libc::SYS_mount_setattr,
                libc::AT_FDCWD,
                path.as_ptr(),
                0,
                READ_ONLY.as_ptr(),
                size_of_val(&READ_ONLY),
            )
        }
    })?;
    Ok(nix::Error::result(status).map(drop)?)
}

/// A copy of the mounts at a path, which can be put back after that path has been covered.
struct Subtree(OwnedFd);

impl Subtree {
    fn of(path: &Path) -> io::Result<Self> {
        let flags = libc::OPEN_TREE_CLONE | libc::OPEN_TREE_CLOEXEC | libc::AT_RECURSIVE as u32;
        // SAFETY: the path ends in NUL.
        let fd = path.with_nix_path(|path| unsafe {
            libc::syscall(libc::SYS_open_tree, libc::AT_FDCWD, path.as_ptr(), flags)
        })?;
        // SAFETY: a successful call returns a new descriptor that nothing else owns.
        Ok(Self(unsafe { OwnedFd::from_raw_fd(nix::Error::result(fd)? as i32) }))
    }

    fn put_at(self, path: &Path) -> io::Result<()> {
        let flags = libc::MOVE_MOUNT_F_EMPTY_PATH | libc::MOVE_MOUNT_T_SYMLINKS;
        let status = path.with_nix_path(|path| {
            // SAFETY: both paths end in NUL, and the descriptor is open.
            unsafe {
                libc::syscall(
                    libc::SYS_move_mount,
                    self.0.as_raw_fd(),
                    c"".as_ptr(),
                    libc::AT_FDCWD,
                    path.as_ptr(),
                    flags,
                )
            }
        })?;
        Ok(nix::Error::result(status).map(drop)?)
    }
}
