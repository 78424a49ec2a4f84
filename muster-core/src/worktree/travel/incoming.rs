//! Brings a launch's work from its mirror into the checkout. Nothing that the far side says is believed.

use std::io::{self, Write};
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::{MirrorRequest, Peer, Submodule, large};
use crate::error::{Error, ErrorKind, Result};
use crate::sys::files::unnamed_file;
use crate::worktree::merge::{Job, Receipt, some_of};
use crate::worktree::repo::{Repo, is_object_id, revisions};
use crate::worktree::{Git, Manifest, lfs, start, submodules};

/// The most bytes in one pack, and in the large files of one launch.
const MOST_BYTES: u64 = 8 << 30;
/// How many of the checkout's newest refs are named, so that their history is not sent back.
const MOST_KNOWN: &str = "--count=200";

/// What the far side says of a worktree. Its mirror has each of these commits.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Offer {
    pub base: Option<String>,
    /// The commit of its branch.
    pub tip: Option<String>,
    /// All of its work, if that was asked for and git has not stopped in the middle of something there.
    pub work: Option<Receipt>,
    /// The command that git has stopped in.
    pub unfinished: Option<String>,
    pub warnings: Vec<String>,
}

/// Work that the checkout has the objects of.
pub(crate) struct Fetched {
    pub commit: String,
    /// If not, `commit` was made there to hold what the agent had left uncommitted.
    pub(in crate::worktree) is_committed: bool,
}

/// Takes no more than so many bytes.
struct Capped<W> {
    out: W,
    room: u64,
}

impl<W: Write> Write for Capped<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let too_much = || io::Error::other("it is more than was asked for, or than the limit of 8 GiB");
        self.room = self.room.checked_sub(bytes.len() as u64).ok_or_else(too_much)?;
        self.out.write_all(bytes).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}

struct Fetch<'a> {
    manifest: &'a Manifest,
    peer: &'a dyn Peer,
    spare: &'a Path,
    warnings: Vec<String>,
}

impl Manifest {
    /// What the far side offers. With `job`, all of the work, and else only the branch. `is_at_work` is whether its agent
    /// may be changing it.
    pub fn offer(&mut self, git: &Git, job: Option<&Job>, is_at_work: bool, spare: &Path) -> Result<Offer> {
        let mut offer = Offer { base: self.worktree.base.clone(), ..Offer::default() };
        match job.map(|job| self.collect(git, job, false, spare)).transpose()? {
            Some(Ok((receipt, warnings))) => {
                let known = [self.saved_commits(&self.checkout_repo(git))?, receipt.heads.clone()].concat();
                offer.warnings = warnings;
                offer.warnings.extend(self.work_on_the_side(&self.own_repo(git)?, &known)?);
                offer.work = Some(receipt);
            }
            Some(Err(command)) => offer.unfinished = Some(command.to_owned()),
            None => offer.warnings = self.catch_up(git, spare, is_at_work)?,
        }
        offer.tip = self.checkout_repo(git).commit(&self.branch_ref())?;
        Ok(offer)
    }

    /// Takes what is offered into the checkout at `top`, with its large files and its submodules' commits, and updates
    /// the branch there. What a person should hear is added to the offer's warnings.
    pub fn fetch(
        &mut self,
        git: &Git,
        top: &Path,
        peer: &dyn Peer,
        offer: &mut Offer,
        spare: &Path,
    ) -> Result<Option<Fetched>> {
        let checkout = start::checkout(git, top)?;
        let work = offer
            .work
            .as_ref()
            .map(|receipt| Fetched { commit: receipt.commit.clone(), is_committed: receipt.is_committed() });
        let tips: Vec<String> = work.iter().map(|work| &work.commit).chain(&offer.tip).cloned().collect();
        if !tips.iter().chain(&offer.base).all(|id| is_object_id(id)) {
            return Err(garbled("names something that is no commit"));
        }
        let mut known = vec![start::head(&checkout)?];
        known.extend(checkout.present(offer.base.as_slice())?);
        let mut fetch = Fetch { manifest: self, peer, spare, warnings: Vec::new() };
        if !tips.is_empty() && !fetch.commits(&checkout, Path::new(""), &tips, &known)? {
            return Err(garbled("has not sent the commits that it named"));
        }
        offer.warnings.append(&mut fetch.warnings);
        let base = checkout.present(offer.base.as_slice())?.pop();
        if base != self.worktree.base {
            self.amend(|manifest| manifest.worktree.base = base)?;
        }
        if let Some(tip) = &offer.tip {
            offer.warnings.extend(self.publish_away(&checkout, tip)?);
        }
        Ok(work)
    }
}

fn garbled(what: &str) -> Error {
    Error::new(ErrorKind::System, format!("its machine {what}")).with_cure("Nothing was taken. Look at that machine.")
}

impl Fetch<'_> {
    /// Says whether `repo`, which is at `path` in the checkout, has all of `tips` afterwards. It has all that `known`
    /// reaches.
    fn commits(&mut self, repo: &Repo, path: &Path, tips: &[String], known: &[String]) -> Result<bool> {
        if repo.present(tips)? != tips {
            let newest = ["for-each-ref", "--format=%(objectname)", "--sort=-committerdate", MOST_KNOWN];
            let known = [known, &repo.lines(&[], &newest, "")?].concat();
            let mut pack = Capped { out: unnamed_file(self.spare)?, room: MOST_BYTES };
            self.peer.ask(MirrorRequest::GetPack { path: path.into(), tips: tips.into(), known }, None, &mut pack)?;
            if pack.room < MOST_BYTES {
                repo.take_pack(pack.out)?;
            }
        }
        let arrived = repo.present(tips)?;
        self.large_files(repo, path, &arrived, known)?;
        for submodule in repo.checked_out_submodules()? {
            self.submodule(repo, path, &submodule, &arrived, known)?;
        }
        Ok(arrived == tips)
    }

    fn large_files(&mut self, repo: &Repo, path: &Path, tips: &[String], known: &[String]) -> Result<()> {
        let mut wanted = large::pointed_to(repo, &[], tips, known)?;
        if wanted.is_empty() {
            return Ok(());
        }
        let store = lfs::store_of(repo)?;
        wanted.retain(|file| !file.is_in(&store));
        if wanted.is_empty() {
            return Ok(());
        }
        let bytes = wanted.iter().fold(0, |sum, file| file.size.saturating_add(sum));
        let mut contents = Capped { out: unnamed_file(self.spare)?, room: bytes.min(MOST_BYTES) };
        let sent = self
            .peer
            .ask(MirrorRequest::GetLarge { path: path.into(), files: wanted.clone() }, None, &mut contents)?
            .files;
        if sent.iter().any(|file| wanted.binary_search(file).is_err()) {
            return Err(garbled("has sent a large file that was not asked for"));
        }
        large::read(&store, &sent, contents.out)?;
        let missing: Vec<String> = wanted.into_iter().filter(|file| !file.is_in(&store)).map(|file| file.id).collect();
        if !missing.is_empty() {
            self.warnings.push(format!("its machine lacks the content of the LFS objects {}", some_of(&missing)));
        }
        Ok(())
    }

    /// Takes each commit of `submodule` that a new commit of `repo` names.
    fn submodule(
        &mut self,
        repo: &Repo,
        path: &Path,
        submodule: &Submodule,
        tips: &[String],
        known: &[String],
    ) -> Result<()> {
        let Submodule { path: below, repo: inner, .. } = submodule;
        let log =
            ["--literal-pathspecs", "log", "--stdin", "--raw", "-m", "--full-history", "--no-abbrev", "--no-renames"];
        let more = ["--no-show-signature", "--ignore-submodules=none", "--format=", "--", below];
        let changes = repo.lines(&[], &[&log[..], &more].concat(), &revisions(tips, known))?;
        let mut named: Vec<String> = changes.iter().filter_map(|line| submodules::new_gitlink(line)).collect();
        named.sort_unstable();
        named.dedup();
        if tips.is_empty() || named.is_empty() {
            return Ok(());
        }
        let path = path.join(below);
        if !self.commits(inner, &path, &named, inner.commit("HEAD")?.as_slice())? {
            self.warnings
                .push(format!("its machine lacks a commit of the submodule {}; a remote may have it", path.display()));
        }
        inner.present(&named)?.iter().try_for_each(|commit| self.manifest.keep_in_submodule(inner, commit))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pack_may_have_8_gib() {
        let (mut pack, mebibyte) = (Capped { out: io::sink(), room: MOST_BYTES }, vec![0; 1 << 20]);
        for _ in 0..8 << 10 {
            pack.write_all(&mebibyte).unwrap();
        }
        assert!(pack.write_all(&[0]).unwrap_err().to_string().contains("limit of 8 GiB"));
    }
}
