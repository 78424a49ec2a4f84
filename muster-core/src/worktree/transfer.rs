//! Copies objects from an agent's repository into the checkout's.
//!
//! A fetch would run git on both sides in one fence. Here the sender can write nothing, and the receiver checks each
//! object and all that it points to.

use std::fs::File;
use std::io::Seek;
use std::os::unix::fs::FileExt;
use std::path::Path;

use super::git::Input;
use super::repo::{Repo, revisions};
use crate::error::{Error, ErrorContext, ErrorKind, Result};
use crate::sys::files::unnamed_file;

/// As git's `transfer.unpackLimit`: fewer objects are stored loose.
const UNPACK_LIMIT: u32 = 100;

impl Repo {
    /// Takes the commit `id` from `from`, with its history.
    pub fn fetch(&self, from: &Self, id: &str, spare: &Path) -> Result<()> {
        if self.commit(id)?.is_some() {
            return Ok(());
        }
        let mut known = self.lines(&[], &["rev-parse", "--all"], "")?;
        known.extend(self.commit("HEAD")?);
        self.copy(&from.reading(self), &["--revs"], &revisions(&[id.to_owned()], &known), spare).map_err(|error| {
            error.with_cure("If the launch has fetched commits that the checkout lacks, run `git fetch` there, with `--unshallow` in a shallow clone.")
        })?;
        match self.commit(id)? {
            Some(_) => Ok(()),
            None => Err(Error::new(ErrorKind::System, format!("{} lacks the commit {id}", from.top().display()))),
        }
    }

    /// Takes the tree `id` from `from`. This repository has the tree `known` already.
    pub fn fetch_tree(&self, from: &Self, id: &str, known: Option<&str>, spare: &Path) -> Result<()> {
        let Some(known) = known else { return self.copy(from, &["--revs"], &format!("{id}\n"), spare) };
        // Git would walk all of both trees to find what is new.
        let new = from
            .entries(&["-t"], known, id)?
            .into_iter()
            .filter_map(|change| change.new)
            .filter(|new| !new.is_submodule());
        let wanted: String = new.map(|new| new.id).chain([id.to_owned()]).map(|id| id + "\n").collect();
        self.copy(from, &[], &wanted, spare)
    }

    /// `wanted` is the input of `git pack-objects`.
    fn copy(&self, from: &Self, options: &[&str], wanted: &str, spare: &Path) -> Result<()> {
        let mut pack = unnamed_file(spare)?;
        let send = [&["pack-objects", "--quiet", "--stdout", "--delta-base-offset"], options].concat();
        from.git.pipe(from.top(), &[], &send, Input::Bytes(wanted.as_bytes()), &mut pack)?;
        self.take_pack(pack)
    }

    /// Takes the objects of a pack that anyone may have made.
    pub fn take_pack(&self, mut pack: File) -> Result<()> {
        let mut count = [0; 4];
        pack.read_exact_at(&mut count, 8).and_then(|()| pack.rewind()).context("read a pack")?;
        let receive: &[&str] = match u32::from_be_bytes(count) {
            0 => return Ok(()),
            1..UNPACK_LIMIT => &["unpack-objects", "-q", "--strict"],
            _ => &["index-pack", "--stdin", "--strict", "--fix-thin"],
        };
        let received = self.git.pipe(self.top(), &[&self.objects], receive, Input::File(&pack), &mut std::io::sink());
        received.map_err(|error| error.reworded(|why| format!("the checkout did not take the launch's objects: {why}")))
    }
}
