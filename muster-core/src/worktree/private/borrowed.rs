//! What a private repository has of the checkout's, and keeping that from the checkout's `git gc`.
//!
//! Git keeps only what a ref reaches. So each commit or tag that is lent gets a ref of its own in the checkout, a *pin*,
//! which stays until no private repository lists it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::error::{Error, ErrorContext, ErrorKind, Result};
use crate::model::text::digest;
use crate::sys::files::{read_untrusted, remove_durable, replace_durably};
use crate::worktree::ref_lock::{RefChange, RefLock};
use crate::worktree::repo::{Ref, Repo};
use crate::worktree::{BRANCH_PREFIX, Git, Manifest};

const VERSION: u32 = 1;
/// With more tags than this, none is pinned: so many pins would slow the user's own git, and tags are seldom deleted.
const MOST_PINNED_TAGS: usize = 200;
/// With more launches' branches than this, none is copied. Otherwise each job of a large batch would copy all those
/// before it.
const MOST_LENT_OF_LAUNCHES: usize = 100;
/// The refs that are copied.
pub(super) const LENT: [&str; 5] = ["refs/heads", "refs/remotes", "refs/tags", "refs/notes", "refs/replace"];

/// The file `NAME.refs`. It is changed only under the [`RefLock`].
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(in crate::worktree) struct Borrowed {
    pub(super) version: u32,
    /// The checkout's refs, as they were last copied.
    pub refs: BTreeMap<String, String>,
    /// Every value that one of them has had, and that is pinned.
    pub(super) copied: BTreeSet<String>,
    /// Those that are not.
    pub(super) unpinned: BTreeSet<String>,
    /// Every commit that the launch's branch in the checkout was to be set to.
    pub published: BTreeSet<String>,
    /// The commit that it was last set to.
    pub branch_at: String,
}

impl Borrowed {
    pub(super) fn at(base: &str) -> Self {
        let published = BTreeSet::from([base.to_owned()]);
        Self {
            version: VERSION,
            refs: BTreeMap::new(),
            copied: BTreeSet::new(),
            unpinned: BTreeSet::new(),
            published,
            branch_at: base.to_owned(),
        }
    }

    pub fn is_copy(&self, value: &str) -> bool {
        self.copied.contains(value) || self.unpinned.contains(value)
    }

    fn pinned(&self) -> impl Iterator<Item = &String> {
        self.copied.iter().chain(&self.published)
    }
}

impl Manifest {
    fn borrowed_file(&self) -> PathBuf {
        self.worktree.path.with_extension("refs")
    }

    /// Two homes may lend from one repository, and neither knows the other's worktrees.
    fn pin_prefix(&self) -> String {
        let project = self.worktree.path.parent().unwrap_or(&self.worktree.path);
        format!("refs/muster/borrowed/{}/", &digest(project.as_os_str().as_encoded_bytes())[..8])
    }

    pub(in crate::worktree) fn borrowed(&self) -> Result<Borrowed> {
        let path = self.borrowed_file();
        let text = read_untrusted(&path).context(format_args!("read {}", path.display()))?;
        serde_json::from_str::<Borrowed>(&text).ok().filter(|found| found.version == VERSION).ok_or_else(|| {
            Error::new(ErrorKind::System, format!("{} cannot be read", path.display()))
                .with_cure("If a newer Muster wrote it, use that version.")
        })
    }

    pub(super) fn save_borrowed(&self, _: &RefLock, borrowed: &Borrowed) -> Result<()> {
        replace_durably(&self.borrowed_file(), &serde_json::to_vec(borrowed).context("describe what is borrowed")?)
    }

    /// Saves `borrowed`, and pins all that it lists.
    pub(super) fn pin(&self, lock: &RefLock, checkout: &Repo, borrowed: &Borrowed) -> Result<()> {
        self.save_borrowed(lock, borrowed)?;
        let prefix = self.pin_prefix();
        let present = checkout.refs(&[&prefix])?;
        let wanted: BTreeSet<&String> = borrowed.pinned().collect();
        let pins = wanted.into_iter().map(|id| RefChange::set(format!("{prefix}{id}"), id));
        lock.update(checkout, &pins.filter(|pin| !present.contains_key(&pin.name)).collect::<Vec<_>>(), None)
    }

    /// The checkout's refs as they are now, apart from the launch's own branch. They are pinned first.
    pub(super) fn lend(
        &self,
        lock: &RefLock,
        checkout: &Repo,
        borrowed: &mut Borrowed,
    ) -> Result<BTreeMap<String, Ref>> {
        let mut lent = checkout.refs(&LENT)?;
        lent.remove(&self.branch_ref());
        let prefix = format!("refs/heads/{BRANCH_PREFIX}");
        let is_a_launchs = |name: &String| name.starts_with(&prefix);
        if lent.keys().filter(|name| is_a_launchs(name)).count() > MOST_LENT_OF_LAUNCHES {
            lent.retain(|name, _| !is_a_launchs(name));
        }
        let plain = lent.iter().filter(|(_, found)| found.target.is_none());
        let refs: BTreeMap<String, String> = plain.map(|(name, found)| (name.clone(), found.value.clone())).collect();
        if refs != borrowed.refs || refs.is_empty() {
            let is_tag = |name: &str| name.starts_with("refs/tags/");
            let pins_tags = refs.keys().filter(|name| is_tag(name)).count() <= MOST_PINNED_TAGS;
            for (name, value) in &refs {
                let values = if pins_tags || !is_tag(name) { &mut borrowed.copied } else { &mut borrowed.unpinned };
                values.insert(value.clone());
            }
            self.pin(lock, checkout, borrowed)?;
            borrowed.refs = refs;
        }
        Ok(lent)
    }

    /// Takes away the pins that no other private repository needs.
    pub(in crate::worktree) fn return_borrowed(&self, git: &Git) -> Result<()> {
        let lock = RefLock::take(&self.worktree)?;
        if self.has_checkout() {
            let mut needed = BTreeSet::new();
            for other in self.siblings().iter().filter(|other| other.borrowed_file().exists()) {
                needed.extend(other.borrowed()?.pinned().cloned());
            }
            let checkout = self.checkout_repo(git);
            let unneeded =
                checkout.refs(&[&self.pin_prefix()])?.into_iter().filter(|(_, pin)| !needed.contains(&pin.value));
            let deletions: Vec<RefChange> = unneeded.map(|(name, _)| RefChange::delete(name, None)).collect();
            lock.update(&checkout, &deletions, None)?;
        }
        remove_durable(&self.borrowed_file())
    }
}
