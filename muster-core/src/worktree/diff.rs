//! A worktree's changes as a patch: all of the agent's work, and only that.

use std::collections::HashSet;
use std::io::Write;
use std::path::{Path, PathBuf};

use super::repo::inner_repository;
use super::{Git, Manifest, index, lfs, submodules};
use crate::error::{Error, ErrorContext, Result, Trace};
use crate::git::Repository;
use crate::model::record::Changes;
use crate::sys::files::{private_dir, replace};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Form {
    Patch,
    /// A patch that only names binary files.
    Text,
    /// A line for each file.
    Stat,
    /// As `git diff --numstat`.
    Numbers,
}

/// Keeps the first MiB of what is written to it.
struct FirstMib(Vec<u8>);

impl Write for FirstMib {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.0.extend(bytes.iter().take((1 << 20) - self.0.len()));
        Ok(bytes.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

/// The worktree itself, a submodule, or a repository that the agent made inside it.
struct Part {
    /// Its path in the worktree, with a slash at the end unless it is empty.
    prefix: String,
    top: PathBuf,
    git_dir: PathBuf,
    common_dir: PathBuf,
    /// The commit to compare with. Without one, all of it is new.
    base: Option<String>,
}

impl Manifest {
    /// Writes the committed, uncommitted and untracked changes. `spare` is a directory to work in: the repository
    /// itself stays as it is.
    pub fn diff(&self, git: &Git, spare: &Path, form: Form, out: &mut dyn Write) -> Result<()> {
        let own = self.own_repo(git)?;
        let base = Some(self.start_of_work(&own.git)?);
        let Repository { top, git_dir, common_dir, .. } = own.place;
        let mut pending = vec![Part { prefix: String::new(), top, git_dir, common_dir, base }];
        let mut count = 0;
        while let Some(part) = pending.pop() {
            count += 1;
            let spare = spare.join(count.to_string());
            let inner = part.write(&own.git, &spare, form, out)?;
            // The patch has only a pointer to a changed LFS file. As by hand, the file is stored where `git apply` finds it.
            if form == Form::Patch && count == 1 {
                lfs::copy(&lfs::spare_store(&spare), &self.checkout_repo(git))?;
            }
            pending.extend(inner.into_iter().rev());
        }
        Ok(())
    }

    /// Counts the files and lines of the diff. It also keeps the start of the diff in the file `patch`.
    pub(super) fn count_changes(&self, git: &Git, spare: &Path, patch: &Path) -> Result<Changes> {
        let (mut lines, mut start) = (Vec::new(), FirstMib(Vec::new()));
        self.diff(git, &spare.join("count"), Form::Numbers, &mut lines)?;
        if !lines.is_empty() {
            self.diff(git, &spare.join("text"), Form::Text, &mut start).or_trace("make the diff");
        }
        replace(patch, &start.0).or_trace("keep the diff");
        Ok(count(&lines))
    }

    /// The commit that the agent's work stands on: the worktree's base, or a newer one that it has merged or rebased on.
    ///
    /// A commit is someone else's if another branch has it and the worktree's reflog does not show it being made. Where
    /// that gives no clear answer it is the base, which shows too much and never too little.
    fn start_of_work(&self, git: &Git) -> Result<String> {
        let (top, branch) = (&self.worktree.path, &self.worktree.branch);
        let base = self.worktree.base.clone().unwrap_or_else(|| "HEAD".to_owned());
        let lines = |args: &[&str]| Ok::<_, Error>(git.read(top, args)?.lines().map(str::to_owned).collect::<Vec<_>>());
        let since_base = lines(&["rev-list", "--ignore-missing", "--parents", "HEAD", "--not", &base])?;
        if since_base.is_empty() {
            return Ok(base);
        }
        let reflog = lines(&["log", "--walk-reflogs", "--no-show-signature", "--format=%H %gs", "HEAD", "--"])?;
        let (local, pushed) = (format!("--exclude={branch}"), format!("--exclude=*/{branch}"));
        let others = ["--not", &local, "--branches", &pushed, "--remotes"];
        let only_here = lines(&[&["rev-list", "HEAD"], &others[..], &[&base]].concat())?;
        let made_here =
            reflog.iter().filter_map(|entry| entry.split_once(' ')).filter(|(_, subject)| makes_commit(subject));
        let own: HashSet<&str> =
            made_here.map(|(commit, _)| commit).chain(only_here.iter().map(String::as_str)).collect();

        let foreign =
            since_base.iter().map(|line| line.split(' ')).filter_map(|mut words| Some((words.next()?, words)));
        let foreign: Vec<_> = foreign.filter(|(commit, _)| !own.contains(commit)).collect();
        let parents: HashSet<&str> = foreign.iter().flat_map(|(_, parents)| parents.clone()).collect();
        let newest: Vec<&str> =
            foreign.iter().map(|(commit, _)| *commit).filter(|commit| !parents.contains(commit)).collect();
        if newest.is_empty() || reflog.is_empty() {
            return Ok(base);
        }
        let is_on_base = git.read(top, &["rev-list", "-1", &base, "--not", "HEAD"])?.is_empty();
        let candidates = newest.into_iter().chain(is_on_base.then_some(base.as_str()));
        let tips = lines(&["merge-base", "--independent"].into_iter().chain(candidates).collect::<Vec<_>>())?;
        Ok(match &tips[..] {
            [only] => only.clone(),
            _ => base,
        })
    }
}

/// Adds up what git prints with `--numstat`. A binary file has no lines.
pub(super) fn count(lines: &[u8]) -> Changes {
    let mut changes = Changes::default();
    for line in String::from_utf8_lossy(lines).lines() {
        let mut numbers = line.split('\t').map(|number| number.parse::<u32>().map_or(0, u64::from));
        changes.files += 1;
        changes.insertions += numbers.next().unwrap_or(0);
        changes.deletions += numbers.next().unwrap_or(0);
    }
    changes
}

/// Whether a reflog entry tells of a new commit, and not of a move to one that was there.
fn makes_commit(subject: &str) -> bool {
    let (action, detail) = subject.split_once(": ").unwrap_or((subject, ""));
    let is_move = ["", "checkout", "reset"].contains(&action)
        || ["(start)", "(finish)", "(abort)", "(reset)"].iter().any(|step| action.ends_with(step))
        || (!action.starts_with("commit") && detail.eq_ignore_ascii_case("fast-forward"));
    !is_move
}

impl Part {
    /// Writes its own changes, and gives the repositories inside it.
    fn write(&self, git: &Git, spare: &Path, form: Form, out: &mut dyn Write) -> Result<Vec<Self>> {
        let (top, text) = (&self.top, |path: &Path| path.to_string_lossy().into_owned());
        let objects = spare.join("objects");
        private_dir(&objects)?;
        let git = index::unmarked_copy(&git.at(&self.git_dir, top), &self.git_dir, top, spare)?.with([
            ("GIT_OBJECT_DIRECTORY", text(&objects)),
            ("GIT_ALTERNATE_OBJECT_DIRECTORIES", serde_json::json!(self.common_dir.join("objects")).to_string()),
        ]);
        let storage = lfs::spare_store_setting(spare);
        let run =
            |args: &[&str], out: &mut dyn Write| git.stream(top, &[spare], &[&["-c", &storage], args].concat(), out);

        let untracked = git.list(top, &["ls-files", "-z", "--others", "--exclude-standard"])?;
        // Git lists an untracked repository as a directory, and refuses to add anything beside one that has no commit.
        let mut inner: Vec<String> =
            untracked.iter().filter_map(|path| path.strip_suffix('/')).map(str::to_owned).collect();
        let left_out: Vec<String> = inner.iter().map(|path| format!(":(exclude,literal){path}")).collect();
        let add = ["add", "--intent-to-add", "--", "."].into_iter().chain(left_out.iter().map(String::as_str));
        run(&add.collect::<Vec<_>>(), &mut std::io::sink())?;

        let base = self.base.clone().map_or_else(|| git.read(top, &["hash-object", "-t", "tree", "/dev/null"]), Ok)?;
        let (from, to) = (format!("--src-prefix=a/{}", self.prefix), format!("--dst-prefix=b/{}", self.prefix));
        let option = match form {
            Form::Patch => "--binary",
            Form::Text => "--patch",
            Form::Stat => "--stat",
            Form::Numbers => "--numstat",
        };
        let plain = [
            "--no-ext-diff",
            "--no-textconv",
            "--no-color",
            "--no-relative",
            "--submodule=short",
            "--ignore-submodules=dirty",
        ];
        let diff = [&["diff", option, &from, &to], &plain[..], &[&base, "--"]].concat();
        if form == Form::Stat && !self.prefix.is_empty() {
            let mut lines = Vec::new();
            run(&diff, &mut lines)?;
            let heading = if lines.is_empty() { String::new() } else { format!("in {}\n", self.prefix) };
            out.write_all(&[heading.as_bytes(), &lines].concat()).context("write the diff")?;
        } else {
            run(&diff, out)?;
        }

        inner.extend(submodules::gitlinks(&git, top)?);
        let is_second_worktree =
            |dir: &Path| inner_repository(dir).is_ok_and(|found| found.common_dir == self.common_dir);
        inner.retain(|path| {
            top.join(path).join(".git").symlink_metadata().is_ok() && !is_second_worktree(&top.join(path))
        });
        inner.sort_unstable();
        inner.iter().map(|path| self.inner(&git, &base, path)).collect()
    }

    fn inner(&self, git: &Git, base: &str, path: &str) -> Result<Self> {
        let (top, prefix) = (self.top.join(path), format!("{}{path}/", self.prefix));
        let Repository { git_dir, common_dir, .. } = inner_repository(&top)?;
        let listed = git.read(&self.top, &["--literal-pathspecs", "ls-tree", base, "--", path])?;
        let commit = listed.strip_prefix("160000 commit ").and_then(|rest| rest.split_once('\t'));
        Ok(Self { prefix, top, git_dir, common_dir, base: commit.map(|(commit, _)| commit.to_owned()) })
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_an_entry_that_is_known_to_be_a_move_is_one() {
        let moves = [
            "",
            "reset: moving to HEAD",
            "rebase (start): checkout main",
            "merge main: Fast-forward",
            "rebase: fast-forward",
        ];
        let commits = [
            "commit: Fast-forward",
            "rebase (pick): a (start)",
            "cherry-pick: x",
            "merge main: Merge made",
            "new: kind",
        ];
        assert_eq!(moves.map(super::makes_commit), [false; 5]);
        assert_eq!(commits.map(super::makes_commit), [true; 5]);
    }
}
