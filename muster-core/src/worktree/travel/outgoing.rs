//! Sends a checkout's commits to its mirror. Only what is missing there travels.

use std::io::sink;
use std::path::{Path, PathBuf};

use super::{MirrorRequest, Part, Peer, Submodule, large};
use crate::config::project;
use crate::error::Result;
use crate::sys::files::{list_dir, read_untrusted, unnamed_file};
use crate::worktree::repo::Repo;
use crate::worktree::{Git, lfs, start};

/// What is to travel.
pub(crate) struct Departure<'a> {
    /// The checkout, whose `HEAD` and current branch go along.
    pub top: &'a Path,
    /// Another commit that a worktree is to start from.
    pub base: Option<&'a str>,
    /// The checkout whose project file applies.
    pub project: &'a Path,
}

/// Gives the commit that the checkout is at. `spare` is a directory to work in.
pub(crate) fn send(git: &Git, peer: &dyn Peer, departure: &Departure, spare: &Path) -> Result<String> {
    let checkout = start::checkout(git, departure.top)?;
    let head = start::head(&checkout)?;
    let tips = [head.as_str()].into_iter().chain(departure.base.filter(|base| *base != head)).map(str::to_owned);
    let top = Part {
        branch: checkout.current_branch()?,
        ..part_of(&checkout, PathBuf::new(), PathBuf::new(), tips.collect())
    };
    let mut parts = vec![(checkout.clone(), top)];
    let mut next = 0;
    while let Some((repo, part)) = parts.get(next) {
        parts.extend(submodule_parts(repo, part)?);
        next += 1;
    }
    let open = MirrorRequest::Open {
        project_file: read_untrusted(&departure.project.join(project::FILE)).ok(),
        identity: checkout.identity()?,
        parts: parts.iter().map(|(_, part)| part.clone()).collect(),
    };
    let theirs = peer.ask(open, None, &mut sink())?.repositories;
    for ((repo, part), known) in parts.into_iter().zip(theirs).rev() {
        if let Some(known) = known {
            // These come first, so that a commit that has arrived is whole.
            send_large_files(&repo, &part, peer, spare)?;
            send_commits(&repo, part, &known, peer, spare)?;
        }
    }
    Ok(head)
}

fn part_of(repo: &Repo, path: PathBuf, git_dir: PathBuf, tips: Vec<String>) -> Part {
    let shallow = read_untrusted(&repo.place.common_dir.join("shallow")).unwrap_or_default();
    Part { path, git_dir, tips, branch: None, shallow: shallow.lines().map(str::to_owned).collect() }
}

/// The submodules that the tips of `part` name, and of which the checkout has those commits.
fn submodule_parts(repo: &Repo, part: &Part) -> Result<Vec<(Repo, Part)>> {
    let mut parts = Vec::new();
    for Submodule { name, path, repo: inner } in repo.checked_out_submodules()? {
        let mut named = Vec::new();
        for tip in &part.tips {
            let line = repo.read(&["--literal-pathspecs", "ls-tree", tip, "--", &path])?;
            named.extend(
                line.strip_prefix("160000 commit ").and_then(|rest| rest.split('\t').next()).map(str::to_owned),
            );
        }
        named.dedup();
        let tips = inner.present(&named)?;
        if !tips.is_empty() {
            let part = part_of(&inner, part.path.join(path), part.git_dir.join("modules").join(name), tips);
            parts.push((inner, part));
        }
    }
    Ok(parts)
}

/// Only those of the tips themselves travel. Their history may have many more.
fn send_large_files(repo: &Repo, part: &Part, peer: &dyn Peer, spare: &Path) -> Result<()> {
    let store = lfs::store_of(repo)?;
    if list_dir(&store.join("objects")).is_empty() {
        return Ok(());
    }
    let mut here = large::pointed_to(repo, &["--no-walk"], &part.tips, &[])?;
    here.retain(|file| file.is_in(&store));
    if here.is_empty() {
        return Ok(());
    }
    let mut lacking =
        peer.ask(MirrorRequest::Lacks { path: part.path.clone(), files: here.clone() }, None, &mut sink())?.files;
    lacking.retain(|file| here.binary_search(file).is_ok());
    lacking.sort();
    lacking.dedup();
    if !lacking.is_empty() {
        let mut contents = unnamed_file(spare)?;
        large::write(&store, &lacking, &mut contents)?;
        peer.ask(MirrorRequest::PutLarge { path: part.path.clone(), files: lacking }, Some(contents), &mut sink())?;
    }
    Ok(())
}

fn send_commits(repo: &Repo, part: Part, known: &[String], peer: &dyn Peer, spare: &Path) -> Result<()> {
    let mut pack = unnamed_file(spare)?;
    repo.pack(&["--include-tag"], &part.tips, known, &mut pack).map_err(|error| {
        error.with_cure(
            "If the checkout is a partial clone, fetch all of it first, with `git fetch --refetch --no-filter`.",
        )
    })?;
    let tags = repo.refs(&["refs/tags"])?.into_iter().map(|(name, found)| (name, found.value)).collect();
    peer.ask(MirrorRequest::PutPack { part, tags }, Some(pack), &mut sink()).map(drop)
}
