//! Git worktrees that Muster makes for launches.
//!
//! ```text
//! worktrees/<project>/NAME/        the working tree, on the branch muster/NAME
//! worktrees/<project>/NAME.json    the manifest, which no launch can write
//! worktrees/<project>/NAME.ready   the setup command has succeeded
//! ```

mod git;

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

pub(crate) use self::git::Git;
use super::git::Repository;
use crate::error::{Doing, Error, Result};
use crate::model::address::is_name;
use crate::model::caller::Caller;
use crate::model::record::Worktree;
use crate::sys::files::{list_dir, private_dir, private_file, read_untrusted, remove_tree, replace};
use crate::sys::paths::Home;

const MANIFEST_VERSION: u32 = 1;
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
}

/// Where the worktree `name` of `source` is, or will be.
pub(crate) fn locate(home: &Home, source: &Repository, name: &str) -> Result<Worktree> {
    if !is_name(name) || name.len() > 100 || name.starts_with('-') {
        let cure = "Use at most 100 letters, digits, - and _.";
        return Err(Error::usage(format!("`{name}` is not a name for a worktree"), cure));
    }
    let path = home.worktrees().join(super::project_key(source.main_checkout())).join(name);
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

/// Makes and removes one project's worktrees one at a time, as git needs.
pub(crate) fn lock(worktree: &Worktree) -> Result<File> {
    let path = worktree.path.with_file_name(".lock");
    path.parent().map(private_dir).transpose()?;
    let lock = private_file().open(&path).and_then(|file| file.lock().map(|()| file));
    lock.doing(format_args!("lock {}", path.display()))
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
    let _turn = lock(wanted)?;
    match Manifest::of(&wanted.path) {
        Some(found) if *caller != Caller::Local && found.caller != *caller => {
            return Err(Error::refused(format!("the worktree `{}` is another caller's", wanted.name), "Name another."));
        }
        Some(found) if found.git_dir.is_some() && wanted.path.is_dir() => return Ok(found.worktree),
        // No agent has worked in one that a crash left half made.
        Some(found) if found.git_dir.is_none() => found.remove(git)?,
        Some(found) => found.remove_tree(git)?,
        None if wanted.path.symlink_metadata().is_ok() => {
            return Err(Error::refused(format!("{} is not Muster's", wanted.path.display()), "Name another worktree."));
        }
        None => {}
    }
    let gone = || Error::usage(format!("{} is no longer a git checkout", wanted.repository.display()), "Restore it.");
    let source = Repository::containing(&wanted.repository).ok_or_else(gone)?;
    if git.read(&source.top, &["rev-parse", "--verify", "--quiet", &format!("refs/heads/{}", wanted.branch)]).is_ok() {
        let message = format!("the branch {} exists, without its worktree", wanted.branch);
        return Err(Error::refused(message, "Name another worktree, or merge and delete that branch."));
    }
    let base = start.map_or_else(|| head(git, &source.top), Ok)?;
    let worktree = Worktree { base: Some(base.clone()), ..wanted.clone() };
    let common_dir = source.common_dir;
    let mut manifest =
        Manifest { version: MANIFEST_VERSION, worktree, common_dir, git_dir: None, caller: caller.clone() };
    manifest.save()?;
    if let Err(error) = manifest.check_out(git, &base, copy) {
        let _the_first_error_matters = manifest.remove(git);
        return Err(error);
    }
    Ok(manifest.worktree)
}

impl Manifest {
    pub fn of(path: &Path) -> Option<Self> {
        let manifest: Self = serde_json::from_str(&read_untrusted(&path.with_extension("json")).ok()?).ok()?;
        (manifest.version == MANIFEST_VERSION && manifest.worktree.path == path && !path.is_symlink())
            .then_some(manifest)
    }

    fn save(&self) -> Result<()> {
        replace(&self.worktree.path.with_extension("json"), &serde_json::to_vec(self).doing("describe the worktree")?)
    }

    fn check_out(&mut self, git: &Git, base: &str, copy: &[String]) -> Result<()> {
        let Worktree { path, branch, repository, .. } = &self.worktree;
        private_dir(path)?;
        let add = ["worktree", "add", "--quiet", "--no-track", "-b", branch, &path.to_string_lossy(), base];
        git.change(repository, &[&self.common_dir, path], &add)?;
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
        self.git_dir = Repository::containing(path).map(|made| made.git_dir);
        self.save()
    }

    /// The options that keep git from believing the worktree's own `.git`.
    fn place(&self) -> Result<[String; 2]> {
        let path = &self.worktree.path;
        if path.is_dir() && !self.common_dir.is_dir() {
            let message = format!("the repository {} has moved or is gone", self.common_dir.display());
            return Err(Error::usage(message, format!("Move it back; the files are still in {}.", path.display())));
        }
        let git_dir = self.git_dir.as_ref().filter(|dir| dir.is_dir() && path.is_dir()).ok_or_else(|| {
            Error::usage(
                format!("{} is no longer a git worktree", path.display()),
                "`muster prune ID --force` discards it.",
            )
        })?;
        Ok([format!("--git-dir={}", git_dir.display()), format!("--work-tree={}", path.display())])
    }

    /// Writes the committed, uncommitted and untracked changes since the start as a patch.
    /// `spare` is a directory to work in: the repository itself stays as it is.
    pub fn diff(&self, git: &Git, spare: &Path, options: &[&str], out: &mut dyn Write) -> Result<()> {
        let [git_dir, work_tree] = self.place()?;
        let (index, objects) = (spare.join("index"), spare.join("objects"));
        private_dir(&objects)?;
        let git = git.with([
            ("GIT_INDEX_FILE", index.to_string_lossy().into_owned()),
            ("GIT_OBJECT_DIRECTORY", objects.to_string_lossy().into_owned()),
            ("GIT_ALTERNATE_OBJECT_DIRECTORIES", serde_json::json!(self.common_dir.join("objects")).to_string()),
        ]);
        let (path, base) = (&self.worktree.path, self.worktree.base.as_deref().unwrap_or("HEAD"));
        let real_index = self.git_dir.iter().find_map(|dir| crate::sys::files::open_untrusted(&dir.join("index")).ok());
        if let Some(mut real) = real_index {
            // Git rereads the files that are as new as the index, so the copy keeps its age.
            let copied = File::create(&index).and_then(|mut copy| {
                std::io::copy(&mut real, &mut copy)?;
                copy.set_modified(real.metadata()?.modified()?)
            });
            copied.doing("copy the worktree's index")?;
        }
        // A nested repository with no commit cannot be added; the rest is still shown.
        let _partly =
            git.change(path, &[spare], &[&git_dir, &work_tree, "add", "--intent-to-add", "--ignore-errors", "."]);
        let diff = [&git_dir, &work_tree, "diff", "--no-ext-diff", "--no-textconv", "--no-color"];
        git.stream(path, &[spare], &[&diff, options, &[base, "--"]].concat(), out)
    }

    /// What would be lost with the worktree, if anything.
    pub fn unsaved_work(&self, git: &Git) -> Result<Option<&'static str>> {
        let Worktree { path, branch, base, .. } = &self.worktree;
        let [git_dir, work_tree] = self.place()?;
        let status = ["status", "--porcelain", "--untracked-files=normal", "--ignore-submodules=none"];
        if !git.read(path, &[&[git_dir.as_str(), &work_tree], &status[..]].concat())?.is_empty() {
            return Ok(Some("it has uncommitted changes"));
        }
        let (own, not_musters) = (format!("refs/heads/{branch}"), format!("--exclude={BRANCH_PREFIX}*"));
        let unmerged =
            [&git_dir, "rev-list", "-1", "--ignore-missing", "HEAD", &own, "--not", &not_musters, "--branches"];
        let unmerged = [&unmerged[..], &["--remotes", base.as_deref().unwrap_or("--tags")]].concat();
        Ok((!git.read(path, &unmerged)?.is_empty()).then_some("it has commits that no other branch has"))
    }

    fn remove_tree(&self, git: &Git) -> Result<()> {
        let path = &self.worktree.path;
        remove_tree(path).doing(format_args!("remove {}", path.display()))?;
        let _never_set_up = fs::remove_file(ready_marker(&self.worktree));
        let forget = ["worktree", "remove", "--force", "--force", &path.to_string_lossy()];
        let _git_forgot_it_already = git.change(&self.common_dir, &[&self.common_dir], &forget);
        Ok(())
    }

    /// Removes the worktree and its branch, whatever they hold.
    pub fn remove(&self, git: &Git) -> Result<()> {
        self.remove_tree(git)?;
        let delete = ["branch", "--quiet", "-D", &self.worktree.branch];
        let _gone_or_checked_out_elsewhere = git.change(&self.common_dir, &[&self.common_dir], &delete);
        let manifest = self.worktree.path.with_extension("json");
        fs::remove_file(&manifest).doing(format_args!("remove {}", manifest.display()))
    }
}
