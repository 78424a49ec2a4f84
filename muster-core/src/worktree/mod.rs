//! Git worktrees that Muster makes for launches.
//!
//! ```text
//! worktrees/<project>/NAME/        the working tree, on the branch muster/NAME
//! worktrees/<project>/NAME.json    the manifest, which no launch can write
//! worktrees/<project>/NAME.ready   the setup command has succeeded
//! ```

mod diff;
mod git;
mod index;
mod submodules;
mod unsaved;

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

pub(crate) use self::git::Git;
use crate::error::{Error, ErrorContext, Result, Tolerate, Trace};
use crate::git::Repository;
use crate::model::address::is_name;
use crate::model::caller::Caller;
use crate::model::record::Worktree;
use crate::sys::files::{list_dir, private_dir, private_file, read_untrusted, remove_tree, replace, resolve};
use crate::sys::paths::Home;

const MANIFEST_VERSION: u32 = 1;
const LOCK_FILE: &str = "locked";
const BRANCH_PREFIX: &str = "muster/";
/// Copies each path in `$@` from the directory `$0`, unless git put something there.
const COPY: &str = r#"for path; do
    [ -e "./$path" ] || { mkdir -p "./$(dirname "./$path")" && cp -pRP "$0/$path" "./$path"; } || exit
done"#;

/// The proof that Muster made a worktree, and all that it believes about it.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Manifest {
    version: u32,
    pub worktree: Worktree,
    common_dir: PathBuf,
    /// Unset until git has made it.
    git_dir: Option<PathBuf>,
    caller: Caller,
    /// It has been used only on a system without a fence, and so by no confined launch.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_had_no_fence: bool,
}

/// Where the worktree `name` of `source` is, or will be.
pub(crate) fn locate(home: &Home, source: &Repository, name: &str) -> Result<Worktree> {
    if !is_name(name) || name.len() > 100 || name.starts_with('-') {
        let cure = "Use at most 100 letters, digits, - and _.";
        return Err(Error::usage(format!("`{name}` is not a name for a worktree"), cure));
    }
    let path = home.worktrees().join(crate::sys::paths::project_key(source.main_checkout())).join(name);
    let branch = format!("{BRANCH_PREFIX}{name}");
    Ok(Worktree { name: name.to_owned(), path, branch, repository: source.top.clone(), base: None })
}

/// Exists once the setup command has succeeded in the worktree.
pub(crate) fn ready_marker(worktree: &Worktree) -> PathBuf {
    worktree.path.with_extension("ready")
}

/// Every worktree that Muster can prove it made.
pub(crate) fn all(home: &Home) -> Vec<Manifest> {
    let files = list_dir(&home.worktrees()).into_iter().flat_map(|project| list_dir(&project));
    let manifests = files.filter(|file| file.extension().is_some_and(|end| end == "json"));
    manifests.filter_map(|file| Manifest::of(&file.with_extension(""))).collect()
}

/// The lock files that Muster's worktrees of `repository` lack, since an earlier release made none.
pub(crate) fn missing_locks(home: &Home, repository: &Repository) -> Vec<PathBuf> {
    let is_musters = |git_dir: &Path| {
        read_untrusted(&git_dir.join("gitdir"))
            .is_ok_and(|place| resolve(&git_dir.join(place.trim())).starts_with(home.worktrees()))
    };
    let unlocked =
        list_dir(&repository.common_dir.join("worktrees")).into_iter().filter(|dir| !dir.join(LOCK_FILE).exists());
    unlocked.filter(|dir| !dir.is_symlink() && is_musters(dir)).map(|dir| dir.join(LOCK_FILE)).collect()
}

/// Does what `git worktree lock` does. A fence hides the other launches' worktrees, and `git worktree prune` or
/// `git gc` in there would take them for deleted.
pub(crate) fn write_lock(path: &Path) -> Result<()> {
    replace(path, b"made by Muster; `muster prune` removes it")
}

/// Makes and removes one project's worktrees one at a time, as git needs.
pub(crate) fn lock(worktree: &Worktree) -> Result<File> {
    let path = worktree.path.with_file_name(".lock");
    if let Some(dir) = path.parent() {
        private_dir(dir)?;
    }
    let lock = private_file().open(&path).and_then(|file| file.lock().map(|()| file));
    lock.context(format_args!("lock {}", path.display()))
}

/// The commit that a checkout is at.
pub(crate) fn head(git: &Git, checkout: &Path) -> Result<String> {
    git.read(checkout, &["rev-parse", "--verify", "--quiet", "HEAD^{commit}"]).map_err(|_| {
        let message = format!("git finds no commit to start from in {}", checkout.display());
        Error::usage(message, "Commit something there; `git log` must work.")
    })
}

/// Makes the worktree, unless `caller` has it already. It starts at the commit `start`, or else at
/// `HEAD`. `copy` holds patterns of files to bring along.
pub(crate) fn provide(
    git: &Git,
    wanted: &Worktree,
    start: Option<String>,
    copy: &[String],
    caller: &Caller,
) -> Result<Worktree> {
    let _lock_guard = lock(wanted)?;
    match Manifest::of(&wanted.path) {
        Some(found) if *caller != Caller::Local && found.caller != *caller => {
            return Err(Error::refused(format!("the worktree `{}` is another caller's", wanted.name), "Name another."));
        }
        Some(mut found) if found.git_dir.is_some() && wanted.path.is_dir() => {
            if found.has_had_no_fence && git.is_fenced() {
                found.has_had_no_fence = false;
                found.save()?;
            }
            return Ok(found.worktree);
        }
        Some(found) if !found.has_had_no_fence && !git.is_fenced() => {
            let message = format!("{} is gone, and there is no fence in which to clear it up", wanted.path.display());
            return Err(Error::refused(message, "Name another worktree."));
        }
        // No agent has worked in one that a crash left half made.
        Some(found) if found.git_dir.is_none() => found.remove(git)?,
        Some(found) => match found.unsaved_in_submodules(git)? {
            Some(work) => {
                let message = format!("{} is gone, but {work}", wanted.path.display());
                return Err(Error::refused(message, "Name another worktree."));
            }
            None => found.remove_tree(git)?,
        },
        None if wanted.path.symlink_metadata().is_ok() => {
            return Err(Error::refused(format!("{} is not Muster's", wanted.path.display()), "Name another worktree."));
        }
        None => {}
    }
    let gone = || Error::usage(format!("{} is no longer a git checkout", wanted.repository.display()), "Restore it.");
    let source = Repository::containing(&wanted.repository).ok_or_else(gone)?;
    require_free_branch(git, &source.top, &wanted.branch)?;
    let base = start.map_or_else(|| head(git, &source.top), Ok)?;
    let worktree = Worktree { base: Some(base.clone()), ..wanted.clone() };
    let common_dir = source.common_dir;
    let mut manifest = Manifest {
        version: MANIFEST_VERSION,
        worktree,
        common_dir,
        git_dir: None,
        caller: caller.clone(),
        has_had_no_fence: !git.is_fenced(),
    };
    manifest.save()?;
    if let Err(error) = manifest.check_out(git, &base, copy) {
        manifest.remove(git).or_trace("remove a half-made worktree");
        return Err(error);
    }
    Ok(manifest.worktree)
}

/// Git keeps a branch as a file, so neither it nor a part of its name may be another branch.
fn require_free_branch(git: &Git, checkout: &Path, branch: &str) -> Result<()> {
    let parent = BRANCH_PREFIX.trim_end_matches('/');
    let listed =
        git.read(checkout, &["for-each-ref", "--format=%(refname:lstrip=2)", &format!("refs/heads/{parent}")])?;
    for other in listed.lines() {
        if other == branch {
            let message = format!("the branch {branch} exists, without its worktree");
            return Err(Error::refused(message, "Name another worktree, or merge and delete that branch."));
        }
        if other == parent || Path::new(other).starts_with(branch) {
            let message = format!("git cannot make the branch {branch} beside the branch {other}");
            return Err(Error::refused(message, format!("Rename that one, with `git branch -m {other} NEW-NAME`.")));
        }
    }
    Ok(())
}

impl Manifest {
    pub fn of(path: &Path) -> Option<Self> {
        let manifest: Self = serde_json::from_str(&read_untrusted(&path.with_extension("json")).ok()?).ok()?;
        (manifest.version == MANIFEST_VERSION && manifest.worktree.path == path && !path.is_symlink())
            .then_some(manifest)
    }

    fn save(&self) -> Result<()> {
        replace(&self.worktree.path.with_extension("json"), &serde_json::to_vec(self).context("describe the worktree")?)
    }

    fn check_out(&mut self, git: &Git, base: &str, copy: &[String]) -> Result<()> {
        let Worktree { path, branch, repository, .. } = &self.worktree;
        private_dir(path)?;
        let add = ["worktree", "add", "--quiet", "--lock", "--no-track", "-b", branch, &path.to_string_lossy(), base];
        git.change(repository, &[&self.common_dir, path], &add)?;
        let made = Repository::containing(path).filter(|made| made.top == resolve(path));
        if let Some(made) = &made {
            write_lock(&made.git_dir.join(LOCK_FILE))?;
            submodules::fill(git, repository, made)?;
        }
        let top = glob::Pattern::escape(&repository.to_string_lossy());
        let mut args = vec!["-c".to_owned(), COPY.to_owned(), repository.to_string_lossy().into_owned()];
        for pattern in copy {
            let refuse =
                || Error::usage(format!("`worktree.copy` holds `{pattern}`"), "Use glob patterns inside the checkout.");
            let is_inside = !pattern.starts_with(['/', '~']) && !pattern.split('/').any(|part| part == "..");
            let found = glob::glob(&format!("{top}/{pattern}")).ok().filter(|_| is_inside).ok_or_else(refuse)?;
            args.extend(
                found.flatten().filter_map(|file| Some(file.strip_prefix(repository).ok()?.to_str()?.to_owned())),
            );
        }
        if args.len() > 3 {
            git.run_beside("/bin/sh", path, &args)?;
        }
        self.git_dir = made.map(|made| made.git_dir);
        self.save()
    }

    /// The worktree's own git directory. Its `.git` file is not believed.
    fn git_dir(&self) -> Result<&Path> {
        let path = &self.worktree.path;
        if path.is_dir() && !self.common_dir.is_dir() {
            let message = format!("the repository {} has moved or is gone", self.common_dir.display());
            return Err(Error::usage(message, format!("Move it back; the files are still in {}.", path.display())));
        }
        self.git_dir.as_deref().filter(|dir| dir.is_dir() && path.is_dir()).ok_or_else(|| {
            Error::usage(
                format!("{} is no longer a git worktree", path.display()),
                "`muster prune ID --force` discards it.",
            )
        })
    }

    fn remove_tree(&self, git: &Git) -> Result<()> {
        let path = &self.worktree.path;
        remove_tree(path).context(format_args!("remove {}", path.display()))?;
        let marker = ready_marker(&self.worktree);
        fs::remove_file(&marker)
            .tolerate(io::ErrorKind::NotFound)
            .context(format_args!("remove {}", marker.display()))?;
        let forget = ["worktree", "remove", "--force", "--force", &path.to_string_lossy()];
        match git.change(&self.common_dir, &[&self.common_dir], &forget) {
            Err(error) if self.is_known_to_git(git)? => Err(error),
            _ => Ok(()),
        }
    }

    fn has_repository(&self) -> bool {
        self.common_dir.join("HEAD").exists()
    }

    fn is_known_to_git(&self, git: &Git) -> Result<bool> {
        if !self.has_repository() {
            return Ok(false);
        }
        let listed = git.read(&self.common_dir, &["worktree", "list", "--porcelain"])?;
        Ok(listed.contains(&format!("worktree {}\n", resolve(&self.worktree.path).display())))
    }

    /// Whether the branch exists, and is checked out nowhere.
    fn has_unused_branch(&self, git: &Git) -> Result<bool> {
        if !self.has_repository() {
            return Ok(false);
        }
        let name = format!("refs/heads/{}", self.worktree.branch);
        Ok(git.read(&self.common_dir, &["for-each-ref", "--format=%(refname) %(worktreepath)", &name])? == name)
    }

    /// Removes the worktree and its branch, whatever they hold. A branch that is checked out elsewhere stays.
    pub fn remove(&self, git: &Git) -> Result<()> {
        self.remove_tree(git)?;
        let delete = ["branch", "--quiet", "-D", &self.worktree.branch];
        if let Err(error) = git.change(&self.common_dir, &[&self.common_dir], &delete)
            && self.has_unused_branch(git)?
        {
            return Err(error);
        }
        let manifest = self.worktree.path.with_extension("json");
        fs::remove_file(&manifest).context(format_args!("remove {}", manifest.display()))
    }
}
