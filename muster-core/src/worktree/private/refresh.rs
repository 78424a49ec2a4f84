//! Brings the checkout's branches and tags, as they are today, into a private repository.

use std::collections::BTreeMap;
use std::path::Path;

use super::borrowed::LENT;
use crate::error::Result;
use crate::worktree::ref_lock::{RefChange, RefLock, update_refs};
use crate::worktree::repo::Ref;
use crate::worktree::{Git, Manifest};

/// Marks each commit in the file `$0` as the end of the history, unless its parents are there.
const ADD_SHALLOW: &str = r#"while read -r id; do
    grep -qs "$id" .git/shallow || git rev-list -1 "$id" --parents >/dev/null 2>&1 || echo "$id" >>.git/shallow
done <"$0""#;

impl Manifest {
    /// A branch that the agent has checked out, or has its own commits on, stays as it is.
    pub(in crate::worktree) fn refresh(&self, git: &Git) -> Result<()> {
        if !self.is_private() {
            return Ok(());
        }
        let own = self.own_repo(git)?;
        let lock = RefLock::take(&self.worktree)?;
        let before = self.borrowed()?;
        let mut borrowed = before.clone();
        self.lend(&lock, &self.checkout_repo(git), &mut borrowed)?;
        // The agent can make its git hang, and must not hold up the other launches by that.
        drop(lock);

        let shallow = self.common_dir.join("shallow");
        if borrowed.refs != before.refs && shallow.is_file() {
            own.git.run_script(ADD_SHALLOW, own.top(), &[own.top()], &[shallow])?;
        }
        let mut present = own.refs(&LENT)?;
        let is_gone = |name: &String, found: &Ref| {
            !borrowed.refs.contains_key(name) && before.refs.get(name) == Some(&found.value) && !found.is_checked_out
        };
        let gone = present.extract_if(.., |name, found| is_gone(name, found));
        let deletions: Vec<RefChange> = gone.map(|(name, found)| RefChange::delete(name, Some(found.value))).collect();
        update_refs(&own, own.top(), &deletions, None)?;

        let mut changes = Vec::new();
        for (name, value) in &borrowed.refs {
            let is_updated = match present.get(name) {
                None => !is_in_the_way(&present, name),
                Some(found) if found.value == *value || found.is_checked_out => false,
                // The agent may have fetched or pushed since.
                Some(_) if name.starts_with("refs/remotes/") => before.refs.get(name) != Some(value),
                Some(found) if borrowed.is_copy(&found.value) || borrowed.published.contains(&found.value) => true,
                Some(found) => own.commit(&found.value)?.is_none() || own.contains(value, &found.value)?,
            };
            if is_updated {
                changes.push(RefChange::set(name, value));
            }
        }
        update_refs(&own, own.top(), &changes, None)?;
        if borrowed.refs != before.refs {
            self.refresh_submodules(git)?;
            let lock = RefLock::take(&self.worktree)?;
            self.save_borrowed(&lock, &super::Borrowed { refs: borrowed.refs, ..self.borrowed()? })?;
        }
        Ok(())
    }
}

/// Whether git could not make the ref `name`, since one of `present` is a part of its name, or the other way round.
fn is_in_the_way(present: &BTreeMap<String, Ref>, name: &str) -> bool {
    let below = format!("{name}/");
    Path::new(name).ancestors().filter_map(Path::to_str).any(|above| present.contains_key(above))
        || present.range(below.clone()..).next().is_some_and(|(other, _)| other.starts_with(&below))
}
