//! The far side's copy of a checkout: a repository without files, in Muster's home.

use std::fs::File;
use std::io::{Seek, Write, sink};
use std::path::{Path, PathBuf};

use super::{MirrorReply, MirrorRequest, Part, SENT, is_plain, large};
use crate::config::project;
use crate::error::{Error, ErrorContext, Result, Trace};
use crate::git::Repository;
use crate::model::address::is_name;
use crate::sys::files::{list_dir, lock_file, private_dir, read_untrusted, remove_file, remove_tree, replace};
use crate::sys::paths::Home;
use crate::worktree::git::Input;
use crate::worktree::ref_lock::{RefChange, RefLock};
use crate::worktree::repo::{Repo, object_format_option, revisions};
use crate::worktree::{Git, lfs, locate, manifests_in, start};

/// No project's directory is called so.
const DIR: &str = "mirrors";
/// As `git lfs install` sets them. A file whose content has not travelled stays a pointer.
const LFS_SETTINGS: [(&str, &str); 5] = [
    ("filter.lfs.clean", "git-lfs clean -- %f"),
    ("filter.lfs.smudge", "git-lfs smudge -- %f"),
    ("filter.lfs.process", "git-lfs filter-process"),
    ("filter.lfs.required", "true"),
    ("lfs.skipdownloaderrors", "true"),
];
/// How many of its commits a mirror names, so that their history is not sent again.
const MOST_KNOWN: &str = "--count=500";

pub(crate) struct Mirror<'a> {
    home: &'a Home,
    top: PathBuf,
}

pub(crate) fn is_mirror(home: &Home, top: &Path) -> bool {
    top.parent() == Some(&home.worktrees().join(DIR))
}

pub(crate) fn mirrors(home: &Home) -> Vec<Mirror<'_>> {
    let tops = list_dir(&home.worktrees().join(DIR)).into_iter().filter(|top| top.is_dir() && !top.is_symlink());
    tops.map(|top| Mirror { home, top }).collect()
}

fn not_plain(what: impl std::fmt::Display) -> Error {
    Error::usage(format!("`{what}` is no place in a mirror"), "Use the same version of Muster on both machines.")
}

impl<'a> Mirror<'a> {
    pub fn at(home: &'a Home, key: &str) -> Result<Self> {
        is_name(key).then(|| Self { home, top: home.worktrees().join(DIR).join(key) }).ok_or_else(|| not_plain(key))
    }

    pub fn top(&self) -> &Path {
        &self.top
    }

    fn below(&self, path: &Path) -> Result<PathBuf> {
        is_plain(path).then(|| self.top.join(path).components().collect()).ok_or_else(|| not_plain(path.display()))
    }

    /// The directory that stands for `path` of the checkout. It is made if it is missing.
    pub fn directory(&self, path: &Path) -> Result<PathBuf> {
        self.below(path).and_then(|dir| private_dir(&dir).map(|()| dir))
    }

    fn lock(&self) -> Result<File> {
        lock_file(&self.top.with_extension("lock"))
    }

    /// Any worktree that could be made from it, for the locks and the manifests beside that.
    fn some_worktree(&self) -> Result<crate::Worktree> {
        let git_dir = self.top.join(".git");
        let place = Repository { top: self.top.clone(), common_dir: git_dir.clone(), git_dir, lender: None };
        locate(self.home, &place, "any")
    }

    fn repo(&self, git: &Git, path: &Path) -> Result<Repo> {
        start::checkout(&git.seeing(&self.top), &self.below(path)?)
    }

    /// `upload` has the bytes that followed the request, and those for the near side go to `out`.
    pub fn answer(&self, git: &Git, request: MirrorRequest, upload: File, out: &mut dyn Write) -> Result<MirrorReply> {
        let mut reply = MirrorReply::default();
        match request {
            MirrorRequest::Open { project_file, identity, parts } => {
                let lock = self.lock()?;
                lock.set_modified(std::time::SystemTime::now()).or_trace("note the use of a mirror");
                reply.repositories = parts.iter().map(|part| self.open(git, part, &identity)).collect::<Result<_>>()?;
                let path = self.top.join(project::FILE);
                project_file.map_or_else(|| remove_file(&path), |text| replace(&path, text.as_bytes()))?;
            }
            MirrorRequest::Lacks { path, mut files } => {
                let store = lfs::store_of(&self.with_lfs(git, &path)?)?;
                files.retain(|file| !file.is_in(&store));
                reply.files = files;
            }
            MirrorRequest::PutLarge { path, files } => {
                large::read(&lfs::store_of(&self.repo(git, &path)?)?, &files, upload)?
            }
            MirrorRequest::PutPack { part, tags } => self.put(&self.repo(git, &part.path)?, &part, tags, upload)?,
            MirrorRequest::GetPack { path, tips, known } => {
                // A submodule that the checkout did not have at the launch has no repository here.
                if let Some(repo) = self.repo(git, &path).or_trace("open a mirror")
                    && let tips @ [_, ..] = &repo.present(&tips)?[..]
                {
                    repo.pack(&[], tips, &known, out)?;
                }
            }
            MirrorRequest::GetLarge { path, mut files } => {
                let store = lfs::store_of(&self.repo(git, &path)?)?;
                files.retain(|file| file.is_in(&store));
                large::write(&store, &files, out)?;
                reply.files = files;
            }
        }
        Ok(reply)
    }

    /// Gives the commits that the part's repository has, unless it needs nothing.
    fn open(&self, git: &Git, part: &Part, identity: &[(String, String)]) -> Result<Option<Vec<String>>> {
        let (top, git_dir) = (self.directory(&part.path)?, self.top.join(".git").join(&part.git_dir));
        let Some(head) = part.tips.first().filter(|_| is_plain(&part.git_dir)) else {
            return Err(not_plain(part.git_dir.display()));
        };
        // Git makes the objects' directory last.
        if !git_dir.join("objects").is_dir() || !top.join(".git").exists() {
            private_dir(&git_dir)?;
            let format = object_format_option(head);
            let apart = (top != self.top).then(|| format!("--separate-git-dir={}", git_dir.display()));
            let init: Vec<&str> = ["init", "--quiet", &format].into_iter().chain(apart.as_deref()).collect();
            git.with([("GIT_DEFAULT_REF_FORMAT", "files".to_owned())]).change(&top, &[&self.top], &init)?;
        }
        let repo = self.repo(git, &part.path)?;
        if repo.identity()? != identity {
            identity.iter().try_for_each(|(key, value)| self.configure(&repo, key, value))?;
        }
        let sent = repo.refs(&[SENT])?;
        if part.tips.iter().all(|tip| sent.contains_key(&format!("{SENT}/{tip}"))) {
            return self.move_head(&repo, part).map(|()| None);
        }
        let newest =
            ["for-each-ref", "--format=%(objectname)", "--sort=-committerdate", MOST_KNOWN, SENT, "refs/heads"];
        repo.lines(&[], &newest, "").map(Some)
    }

    fn configure(&self, repo: &Repo, key: &str, value: &str) -> Result<()> {
        repo.run(&[&self.top], &["config", "--", key, value], &[]).map(drop)
    }

    fn with_lfs(&self, git: &Git, path: &Path) -> Result<Repo> {
        let (repo, _lock_guard) = (self.repo(git, path)?, self.lock()?);
        // They are set in order, so a repository that has the last has them all.
        let [.., (last_key, _)] = LFS_SETTINGS;
        if repo.read(&["config", "--local", "--default=", last_key])?.is_empty() {
            repo.read(&["lfs", "version"]).map_err(|error| {
                Error::unavailable("the checkout has files in LFS, and git-lfs is missing", "Install it there.")
                    .with_source(error)
            })?;
            LFS_SETTINGS.iter().try_for_each(|(key, value)| self.configure(&repo, key, value))?;
        }
        Ok(repo)
    }

    fn put(&self, repo: &Repo, part: &Part, tags: Vec<(String, String)>, mut pack: File) -> Result<()> {
        pack.rewind().context("read a pack")?;
        repo.git.pipe(
            repo.top(),
            &[&repo.objects],
            &["index-pack", "--stdin", "--fix-thin"],
            Input::File(&pack),
            &mut sink(),
        )?;
        let _lock_guard = self.lock()?;
        self.note_shallow(repo, part)?;
        let lock = RefLock::take(&self.some_worktree()?)?;
        // A commit that a new one reaches needs no ref of its own.
        let reached = part.tips.iter().map(|tip| format!("--merged={tip}"));
        let list: Vec<String> = ["for-each-ref".into(), "--format=%(refname)".into()]
            .into_iter()
            .chain(reached)
            .chain([SENT.into()])
            .collect();
        let mut changes: Vec<RefChange> =
            part.tips.iter().map(|tip| RefChange::set(format!("{SENT}/{tip}"), tip)).collect();
        for name in String::from_utf8_lossy(&repo.run(&[], &list, &[])?).lines() {
            if changes.iter().all(|change| change.name != name) {
                changes.push(RefChange::delete(name, None));
            }
        }
        lock.update(repo, &changes, None)?;
        lock.update(repo, &new_tags(repo, tags)?, None).or_trace("copy the checkout's tags");
        drop(lock);
        self.move_head(repo, part)?;
        repo.run(&[&self.top], &["-c", "gc.autoDetach=false", "gc", "--auto", "--quiet"], &[])
            .or_trace("pack a mirror");
        Ok(())
    }

    /// Marks each commit at which the checkout's history ends, if the mirror's ends there too.
    fn note_shallow(&self, repo: &Repo, part: &Part) -> Result<()> {
        let path = repo.place.common_dir.join("shallow");
        let mut listed = read_untrusted(&path).unwrap_or_default();
        for id in repo.present(&part.shallow)? {
            let commit = repo.read(&["cat-file", "commit", &id])?;
            let header = commit.lines().take_while(|line| !line.is_empty());
            let parents: Vec<String> =
                header.filter_map(|line| line.strip_prefix("parent ")).map(str::to_owned).collect();
            if !listed.contains(&id) && repo.present(&parents)? != parents {
                listed += &format!("{id}\n");
                replace(&path, listed.as_bytes())?;
            }
        }
        Ok(())
    }

    /// Puts it on the checkout's branch, or detaches it if a launch here has a branch that is in the way.
    fn move_head(&self, repo: &Repo, part: &Part) -> Result<()> {
        let Some(head) = part.tips.first() else { return Ok(()) };
        let worktree = self.some_worktree()?;
        if repo.commit("HEAD").ok().flatten().as_ref() == Some(head) && repo.current_branch()? == part.branch {
            return Ok(());
        }
        let lock = RefLock::take(&worktree)?;
        lock.update(repo, &[RefChange::set("HEAD", head)], None)?;
        let launches = worktree.path.parent().map(manifests_in).unwrap_or_default();
        let is_free = |branch: &&String| launches.iter().all(|launch| launch.branch_ref() != **branch);
        if let Some(branch) = part.branch.as_ref().filter(is_free)
            && lock
                .update(repo, &[RefChange::set(branch, head)], Some("muster: from the checkout"))
                .or_trace("copy a branch")
                .is_some()
        {
            repo.run(&[&self.top], &["symbolic-ref", "HEAD", branch], &[])?;
        }
        Ok(())
    }

    /// Whether no worktree has been made from it that is still there, and nothing was sent to it after `time`.
    pub fn is_unused_since(&self, time: jiff::Timestamp) -> bool {
        let used = self.top.with_extension("lock").metadata().and_then(|found| found.modified());
        used.is_ok_and(|used| jiff::Timestamp::try_from(used).is_ok_and(|used| used <= time))
            && self.some_worktree().is_ok_and(|any| any.path.parent().map(manifests_in).unwrap_or_default().is_empty())
    }

    pub fn remove(&self) -> Result<()> {
        let _lock_guard = self.lock()?;
        remove_tree(&self.top).context(format_args!("remove {}", self.top.display()))
    }
}

/// Those of the checkout's `tags` that are new here, and whose commits have arrived.
fn new_tags(repo: &Repo, mut tags: Vec<(String, String)>) -> Result<Vec<RefChange>> {
    let present = repo.refs(&["refs/tags"])?;
    tags.retain(|(name, value)| present.get(name).is_none_or(|found| found.value != *value));
    let commits: Vec<String> = tags.iter().map(|(_, value)| format!("{value}^{{commit}}")).collect();
    let kinds = repo.lines(&[], &["cat-file", "--batch-check=%(objecttype)"], &revisions(&commits, []))?;
    Ok(tags
        .iter()
        .zip(kinds)
        .filter(|(_, kind)| kind == "commit")
        .map(|((name, value), _)| RefChange::set(name, value))
        .collect())
}
