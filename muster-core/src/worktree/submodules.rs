//! A worktree's submodules: filling them from the checkout's, and bringing their commits back.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use super::ref_lock::{RefChange, RefLock};
use super::repo::{Repo, is_object_id};
use super::unsaved::left_behind;
use super::{Git, Manifest, lfs, settings};
use crate::error::Result;
use crate::git::Repository;
use crate::sys::files::list_dir;

/// How the keys start that a clone gets from the config of the checkout's submodule.
const PASSED_ON: [&str; 4] = ["filter.lfs.", "lfs.skipdownloaderrors", "user.email", "user.name"];

/// One of a worktree's submodules. Its repository goes with the worktree.
pub(super) struct Module {
    pub name: PathBuf,
    pub repo: Repo,
    /// The same submodule in the checkout, if that has it.
    pub in_checkout: Option<Repo>,
    /// The newest of its commits that neither the checkout's nor a remote has.
    pub unsaved: Vec<String>,
}

/// Checks out each submodule that `checkout` has checked out, and theirs in turn.
///
/// They are cloned from the checkout's own, which needs no network and has the commits that were never pushed. The
/// checkout's cannot be written meanwhile, so git copies their objects: an agent could write through a hard link.
pub(super) fn fill(git: &Git, checkout: &Path, worktree: &Repository) -> Result<()> {
    let writable = [&*worktree.top, &*worktree.git_dir];
    let git = git.seeing(checkout).seeing(&worktree.top);
    let mut pending = vec![PathBuf::new()];
    while let Some(below) = pending.pop() {
        let parent = worktree.top.join(&below);
        let declared = declared(&git, &parent)?;
        if declared.is_empty() {
            continue;
        }
        let gitlinks = gitlinks(&git, &parent)?;
        for (name, path) in declared.iter().filter(|(_, path)| gitlinks.contains(path)) {
            let path = path.as_str();
            let source = checkout.join(&below).join(path);
            if !source.join(".git").exists() {
                continue;
            }
            let settings = [
                ("protocol.file.allow".to_owned(), "always".to_owned()),
                (format!("submodule.{name}.active"), "true".to_owned()),
                (format!("submodule.{name}.url"), source.to_string_lossy().into_owned()),
            ];
            let mut own = settings::list(&git, &source)?;
            own.retain(|it| it.is_repositorys() && PASSED_ON.iter().any(|start| it.key.starts_with(start)));
            let own: Vec<(String, String)> = own.into_iter().map(|setting| (setting.key, setting.value)).collect();
            let options: Vec<String> =
                settings.iter().chain(&own).map(|(key, value)| format!("{key}={value}")).collect();
            let options = options.iter().flat_map(|option| ["-c", option]);
            let update = [
                "--literal-pathspecs",
                "submodule",
                "--quiet",
                "update",
                "--checkout",
                "--no-recommend-shallow",
                "--",
                path,
            ];
            git.change(&parent, &writable, &options.chain(update).collect::<Vec<_>>())?;
            let origin = git.read(&source, &["config", "--default=", "remote.origin.url"])?;
            for (key, value) in
                own.into_iter().chain((!origin.is_empty()).then(|| ("remote.origin.url".into(), origin)))
            {
                git.change(&parent.join(path), &writable, &["config", "--", &key, &value])?;
            }
            pending.push(below.join(path));
        }
    }
    Ok(())
}

/// The name and the path of each submodule that `.gitmodules` in `top` declares.
pub(super) fn declared(git: &Git, top: &Path) -> Result<Vec<(String, String)>> {
    if !top.join(".gitmodules").is_file() {
        return Ok(Vec::new());
    }
    let name_and_path = |setting: &String| {
        let (key, path) = setting.split_once('\n')?;
        Some((key.strip_prefix("submodule.")?.strip_suffix(".path")?.to_owned(), path.to_owned()))
    };
    Ok(git.list(top, &["config", "-z", "--file=.gitmodules", "--list"])?.iter().filter_map(name_and_path).collect())
}

/// The paths at which the index of the repository in `top` has another repository's commit.
pub(super) fn gitlinks(git: &Git, top: &Path) -> Result<Vec<String>> {
    let staged = git.list(top, &["ls-files", "-z", "--stage"])?;
    let paths = staged.iter().filter(|line| line.starts_with("160000 ")).filter_map(|line| line.split_once('\t'));
    let mut paths: Vec<String> = paths.map(|(_, path)| path.to_owned()).collect();
    paths.dedup();
    Ok(paths)
}

impl Manifest {
    /// Copies the submodules' new commits and large files into the checkout's submodules. Merging the worktree's
    /// branch brings along only the names of those commits.
    pub(super) fn bring_submodules(&self, git: &Git, spare: &Path) -> Result<Vec<Module>> {
        let mut modules = self.modules(git)?;
        for module in &mut modules {
            let Some(target) = module.in_checkout.as_ref().filter(|_| !module.unsaved.is_empty()) else { continue };
            lfs::copy(&module.repo.place.git_dir.join("lfs"), target)?;
            for commit in std::mem::take(&mut module.unsaved) {
                target.fetch(&module.repo, &commit, spare)?;
                self.keep_in_submodule(target, &commit)?;
            }
        }
        Ok(modules)
    }

    /// Gives each submodule the commits of the checkout's, which a newer branch may name and no remote may have.
    pub(super) fn refresh_submodules(&self, git: &Git) -> Result<()> {
        for Module { repo, in_checkout, .. } in self.find_modules(git) {
            let Some(source) = in_checkout else { continue };
            let options =
                ["-c", "protocol.file.allow=always", "fetch", "--quiet", "--no-tags", "--no-recurse-submodules"];
            let refs = ["+HEAD:refs/remotes/checkout/HEAD", "+refs/muster/*:refs/remotes/checkout/*"];
            let from = source.top().to_string_lossy();
            let fetch = [&options[..], &["--no-auto-gc", "--no-write-fetch-head", &from], &refs].concat();
            repo.git.seeing(source.top()).change(repo.top(), &[&self.worktree.path], &fetch)?;
        }
        Ok(())
    }

    /// The ref stays after a prune, since nothing else holds the commit until the user pushes it.
    pub(super) fn keep_in_submodule(&self, module: &Repo, commit: &str) -> Result<()> {
        let keep = RefChange::set(format!("refs/muster/{commit:.12}"), commit);
        RefLock::take(&self.worktree)?.update(module, &[keep], None)
    }

    pub(super) fn modules(&self, git: &Git) -> Result<Vec<Module>> {
        let mut modules = self.find_modules(git);
        let Some(git_dir) = self.git_dir.as_ref().filter(|_| !modules.is_empty()) else { return Ok(modules) };
        let common_dir = if self.is_private() { git_dir } else { &self.common_dir }.clone();
        let place = Repository { top: git_dir.clone(), git_dir: git_dir.clone(), common_dir, lender: None };
        let base = self.worktree.base.as_deref().unwrap_or("--remotes");
        let mut recorded = recorded_commits(&Repo::new(&git.distrusting(), place), base)?;
        for module in &modules {
            recorded.extend(recorded_commits(&module.repo, "--remotes")?);
        }
        for module in &mut modules {
            module.unsaved = unsaved_tips(&module.repo, module.in_checkout.as_ref(), &recorded)?;
        }
        Ok(modules)
    }

    /// As [`Self::modules`], without asking git what is unsaved.
    fn find_modules(&self, git: &Git) -> Vec<Module> {
        let Some(git_dir) = self.git_dir.as_ref().filter(|dir| dir.is_dir() && !dir.is_symlink()) else {
            return Vec::new();
        };
        let (below, checkout) = (git_dir.join("modules"), &self.worktree.repository);
        let source = Repository::containing(checkout).map_or(self.common_dir.clone(), |found| found.git_dir);
        let own_git = git.distrusting().seeing(git_dir);
        let module = |dir: PathBuf| {
            let name = dir.strip_prefix(&below).unwrap_or(&dir).to_owned();
            let places = [source.join("modules").join(&name), checkout.join(&name).join(".git")];
            let in_checkout = places.iter().find(|dir| is_git_dir(dir)).map(|dir| Repo::without_files(git, dir));
            Module { name, repo: Repo::without_files(&own_git, &dir), in_checkout, unsaved: Vec::new() }
        };
        git_dirs_below(&below).into_iter().map(module).collect()
    }
}

fn unsaved_tips(module: &Repo, in_checkout: Option<&Repo>, recorded: &[String]) -> Result<Vec<String>> {
    let mut saved = Vec::new();
    let mut module = module.clone();
    if let Some(checkouts) = in_checkout {
        saved = checkouts.lines(&[], &["rev-parse", "HEAD", "--branches", "--tags", "--glob=refs/muster"], "")?;
        module = module.reading(checkouts);
    }
    let named = [recorded, &left_behind(&module.place.git_dir)].concat();
    let listed = module.commits_beyond(&["--parents", "--all", "--not", "--remotes"], &named, &saved)?;
    let parents: HashSet<&str> = listed.iter().flat_map(|line| line.split(' ').skip(1)).collect();
    let commits = listed.iter().filter_map(|line| line.split(' ').next());
    Ok(commits.filter(|commit| is_object_id(commit) && !parents.contains(commit)).map(str::to_owned).collect())
}

/// The submodule commits that the commits of `HEAD` name, apart from those of `since`.
fn recorded_commits(repo: &Repo, since: &str) -> Result<Vec<String>> {
    let log = [
        "log",
        "--raw",
        "-m",
        "--no-abbrev",
        "--no-renames",
        "--no-show-signature",
        "--ignore-submodules=none",
        "--format=",
    ];
    let changes = repo.read(&[&log[..], &["--ignore-missing", "HEAD", "--not", since, "--"]].concat())?;
    Ok(changes.lines().filter_map(new_gitlink).collect())
}

/// The submodule's new commit in a line of git's `--raw` diff, if the line is about one.
pub(super) fn new_gitlink(line: &str) -> Option<String> {
    match line.split(' ').collect::<Vec<_>>()[..] {
        [_, "160000", _, commit, ..] => Some(commit.to_owned()),
        _ => None,
    }
}

pub(super) fn is_git_dir(dir: &Path) -> bool {
    dir.join("HEAD").is_file() && dir.join("objects").is_dir()
}

/// The git directories under a `modules` directory, and under theirs. A submodule's name may hold slashes.
fn git_dirs_below(modules: &Path) -> Vec<PathBuf> {
    let mut found = Vec::new();
    let mut pending = vec![modules.to_owned()];
    while let Some(dir) = pending.pop() {
        if dir.is_symlink() {
            continue;
        }
        if is_git_dir(&dir) {
            pending.push(dir.join("modules"));
            found.push(dir);
        } else {
            pending.extend(list_dir(&dir));
        }
    }
    found
}
