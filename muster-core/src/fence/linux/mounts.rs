//! The exceptions that Landlock cannot make: hidden paths, and read-only paths inside writable ones.
//!
//! The parent works out the mounts from the names of the paths alone, and each step looks up its own file. In a user
//! namespace the child can search directories that the parent cannot, and a path in one must still be hidden.

use std::collections::BTreeMap;
use std::ffi::{CStr, CString};
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use nix::libc;
use rustix::fs::{
    CWD, FileType, Mode, OFlags, Stat, fchmod, fstat, lstat, mkdir, open, readlinkat_raw, sendfile, stat, symlink,
};
use rustix::io::Errno;
use rustix::mount::{UnmountFlags, unmount};
use rustix::stdio::stdin;

use super::mount_calls::{Subtree, bind, devpts, make_read_only, tmpfs};
use super::steps::{Slot, Steps, c_path};
use crate::error::{Result, Tolerate};
use crate::fence::Spec;

/// Room for the longest target of a link, and a NUL.
type LinkBuffer = [u8; libc::PATH_MAX as usize + 1];

/// Adds the steps that follow the entry into a mount namespace.
pub(super) fn add_steps(steps: &mut Steps, spec: &Spec) -> Result<()> {
    cover_with_copies(steps, &spec.copied, &spec.canary)?;
    pin_ancestors(steps, spec)?;
    hide_and_keep(steps, spec)?;
    for path in spec.read_only.iter().filter(|path| is_writable(spec, path)) {
        let target = c_path(path)?;
        steps.add(format!("make {} read-only", path.display()), move || {
            if exists(&target) {
                bind(&target, &target)?;
                make_read_only(&target)?;
            }
            Ok(())
        });
    }
    // New ptys then come from an instance of their own, and the user's other terminals are gone.
    steps.add("mount a private /dev/pts", || {
        name_own_terminal()?;
        devpts()
    });
    if !spec.outer.writable.iter().chain(&spec.visible).any(|path| path.starts_with("/dev/shm")) {
        steps.add("mount a private /dev/shm", || match stat(c"/dev/shm") {
            Ok(found) if is_dir(&found) => tmpfs(c"/dev/shm", c"mode=1777"),
            _ => Ok(()),
        });
    }
    Ok(())
}

fn is_writable(spec: &Spec, path: &Path) -> bool {
    spec.outer.writable.iter().any(|root| path.starts_with(root))
}

fn is_below_hidden(spec: &Spec, path: &Path) -> bool {
    spec.hidden.iter().any(|dir| path.starts_with(dir) && path != dir)
}

fn exists(path: &CStr) -> bool {
    stat(path).is_ok()
}

fn is_dir(found: &Stat) -> bool {
    FileType::from_raw_mode(found.st_mode).is_dir()
}

fn read_link<'a>(dir: impl AsFd, path: &CStr, buffer: &'a mut LinkBuffer) -> rustix::io::Result<&'a CStr> {
    let length = readlinkat_raw(dir, path, &mut buffer[..libc::PATH_MAX as usize])?;
    buffer[length] = 0;
    CStr::from_bytes_until_nul(buffer).map_err(|_| Errno::NAMETOOLONG)
}

fn create_file(path: &CStr) -> rustix::io::Result<OwnedFd> {
    open(path, OFlags::CREATE | OFlags::WRONLY | OFlags::CLOEXEC, Mode::from_raw_mode(0o666))
}

/// Covers each file with a read-only copy that is the user's own. `spare` is a directory to mount on for a moment.
fn cover_with_copies(steps: &mut Steps, files: &[PathBuf], spare: &Path) -> Result<()> {
    if files.is_empty() {
        return Ok(());
    }
    let mut pairs = Vec::new();
    for (index, file) in files.iter().enumerate() {
        pairs.push((c_path(file)?, c_path(&spare.join(index.to_string()))?));
    }
    let spare = c_path(spare)?;
    steps.add("copy ssh's config into the fence", move || {
        tmpfs(&spare, c"mode=0700")?;
        for (file, copy) in &pairs {
            copy_file(file, copy)?;
            bind(copy, file)?;
            make_read_only(file)?;
        }
        Ok(unmount(&spare, UnmountFlags::DETACH)?)
    });
    Ok(())
}

fn copy_file(from: &CStr, to: &CStr) -> io::Result<()> {
    let source = open(from, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty())?;
    let copy = create_file(to)?;
    while sendfile(&copy, &source, None, 1 << 20)? > 0 {}
    Ok(fchmod(&copy, Mode::from_raw_mode(fstat(&source)?.st_mode))?)
}

/// Makes a mount point of each directory above a hidden path that could otherwise be renamed, and another put there.
fn pin_ancestors(steps: &mut Steps, spec: &Spec) -> Result<()> {
    let mut hidden_below: BTreeMap<&Path, Vec<CString>> = BTreeMap::new();
    for path in &spec.hidden {
        for dir in path.ancestors().skip(1) {
            if dir.parent().is_some_and(|parent| is_writable(spec, parent)) {
                hidden_below.entry(dir).or_default().push(c_path(path)?);
            }
        }
    }
    for (dir, hidden) in hidden_below {
        let target = c_path(dir)?;
        steps.add(format!("pin {}", dir.display()), move || {
            if hidden.iter().any(|path| exists(path)) { bind(&target, &target) } else { Ok(()) }
        });
    }
    Ok(())
}

/// Covers the hidden paths, and puts back what must stay visible inside them.
fn hide_and_keep(steps: &mut Steps, spec: &Spec) -> Result<()> {
    enum Change {
        Restore(Arc<Kept>),
        Hide,
    }
    let mut changes = Vec::new();
    for path in paths_to_keep(spec) {
        let kept = Arc::new(Kept::new(spec, path)?);
        changes.push((path, Change::Restore(Arc::clone(&kept))));
        steps.add(format!("keep {} visible", path.display()), move || kept.save());
    }
    changes.extend(spec.hidden.iter().map(|path| (path, Change::Hide)));
    // From the outside in, since what is hidden and what is kept can each lie in the other.
    changes.sort_by_key(|(path, _)| *path);
    let mut covers = Vec::new();
    for (path, change) in changes {
        match change {
            Change::Restore(kept) => steps.add(format!("keep {} visible", path.display()), move || kept.restore()),
            Change::Hide => {
                let cover = Arc::new(Cover { path: c_path(path)?, tmpfs: Slot::default() });
                covers.push((path, Arc::clone(&cover)));
                steps.add(format!("hide {}", path.display()), move || cover.mount())
            }
        };
    }
    // Last, since the mount points of what is kept are made inside the covers.
    for (path, cover) in covers {
        steps.add(format!("seal {}", path.display()), move || cover.seal());
    }
    Ok(())
}

/// What hides one path: an empty tmpfs over a directory, or `/dev/null` over anything else.
struct Cover {
    path: CString,
    /// Set once a tmpfs has been mounted.
    tmpfs: Slot<()>,
}

impl Cover {
    fn mount(&self) -> io::Result<()> {
        match stat(&self.path) {
            Ok(found) if is_dir(&found) => {
                self.tmpfs.get_or_init(|| ());
                tmpfs(&self.path, c"mode=0700")
            }
            Ok(_) => bind(c"/dev/null", &self.path),
            // It does not exist, or lies inside something that is hidden already.
            Err(_) => Ok(()),
        }
    }

    fn seal(&self) -> io::Result<()> {
        if self.tmpfs.get().is_some() { make_read_only(&self.path) } else { Ok(()) }
    }
}

fn paths_to_keep(spec: &Spec) -> Vec<&PathBuf> {
    let writable = &spec.outer.writable;
    let nearest = |dirs: &[PathBuf], path: &Path| {
        dirs.iter().filter(|dir| path.starts_with(dir)).map(|dir| dir.as_os_str().len()).max()
    };
    let mut paths: Vec<&PathBuf> = writable.iter().chain(&spec.visible).chain(&spec.sockets).collect();
    paths.retain(|path| is_below_hidden(spec, path));
    // A path inside a writable directory is visible already, and a mount would keep it from being replaced.
    paths.retain(|path| writable.contains(path) || nearest(writable, path) <= nearest(&spec.hidden, path));
    paths.sort_unstable();
    paths.dedup();
    paths
}

/// A path inside a hidden directory that stays visible.
struct Kept {
    path: CString,
    /// The directories above it that a cover takes away, the outermost first.
    ancestors: Vec<CString>,
    is_writable: bool,
    /// Unset if the path does not exist.
    saved: Slot<Saved>,
}

enum Saved {
    /// The symbolic link itself, opened with `O_PATH`.
    Link(OwnedFd),
    Mount {
        tree: Subtree,
        is_dir: bool,
    },
}

impl Kept {
    fn new(spec: &Spec, path: &Path) -> Result<Self> {
        let covered = path.ancestors().skip(1).take_while(|dir| is_below_hidden(spec, dir));
        let mut ancestors = covered.map(c_path).collect::<Result<Vec<_>>>()?;
        ancestors.reverse();
        let is_writable = spec.outer.writable.iter().any(|grant| grant == path);
        Ok(Self { path: c_path(path)?, ancestors, is_writable, saved: Slot::default() })
    }

    /// Takes hold of it before it is covered.
    fn save(&self) -> io::Result<()> {
        let Ok(found) = lstat(&self.path) else { return Ok(()) };
        let saved = if FileType::from_raw_mode(found.st_mode).is_symlink() {
            Saved::Link(open(&self.path, OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())?)
        } else {
            Saved::Mount { tree: Subtree::of(&self.path)?, is_dir: is_dir(&found) }
        };
        self.saved.get_or_init(|| saved);
        Ok(())
    }

    fn restore(&self) -> io::Result<()> {
        let Some(saved) = self.saved.get() else { return Ok(()) };
        if lstat(&self.path).is_err() {
            self.recreate(saved)?;
        }
        if let Saved::Mount { tree, .. } = saved {
            tree.put_at(&self.path)?;
            if !self.is_writable {
                make_read_only(&self.path)?;
            }
        }
        Ok(())
    }

    /// Makes the link or the mount point inside the cover.
    fn recreate(&self, saved: &Saved) -> io::Result<()> {
        let dir_mode = Mode::from_raw_mode(0o777);
        for dir in &self.ancestors {
            mkdir(dir, dir_mode).tolerate(ErrorKind::AlreadyExists)?;
        }
        match saved {
            Saved::Link(link) => symlink(read_link(link, c"", &mut [0; _])?, &self.path)?,
            Saved::Mount { is_dir: true, .. } => mkdir(&self.path, dir_mode)?,
            Saved::Mount { is_dir: false, .. } => create_file(&self.path).map(drop)?,
        }
        Ok(())
    }
}

/// Binds the terminal on standard input to `/dev/console`. Its name in `/dev/pts` is about to go, and without a name
/// `ttyname` fails.
fn name_own_terminal() -> io::Result<()> {
    if !rustix::termios::isatty(stdin()) {
        return Ok(());
    }
    let mut buffer = [0; _];
    let name = read_link(CWD, c"/proc/self/fd/0", &mut buffer)?;
    let terminal = fstat(stdin())?;
    // A terminal from another mount namespace has a name that leads nowhere here, or to someone else's terminal.
    if !stat(name).is_ok_and(|named| named.st_dev == terminal.st_dev && named.st_ino == terminal.st_ino) {
        return Ok(());
    }
    match bind(name, c"/dev/console") {
        // There is no console, or it may not be mounted on. The terminal works without a name.
        Err(cause)
            if matches!(cause.raw_os_error(), Some(libc::ENOENT | libc::EACCES | libc::EPERM | libc::EINVAL)) =>
        {
            Ok(())
        }
        result => result,
    }
}
