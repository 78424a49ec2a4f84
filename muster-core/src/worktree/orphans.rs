//! Submodules whose files have lost their repository. Git takes such a directory for empty, whatever it holds.

use std::path::{Path, PathBuf};

use super::repo::Repo;
use super::submodules::{declared, gitlinks, is_git_dir};
use super::{Git, Manifest};
use crate::error::Result;
use crate::git::Repository;
use crate::sys::files::list_dir;

/// Gives the submodule at `$2` the git directory `$1`, and clones that from the checkout's at `$0` if it is gone too.
const RESTORE: &str = r#"set -e
commit=$(git -C "$(dirname "$2")" rev-parse ":./$(basename "$2")")
[ -d "$2/.git" ] || { rm -f "$2/.git"; echo "gitdir: $1" >"$2/.git"; }
[ ! -d "$1/objects" ] || exit 0
rm -rf "$1"
git clone --quiet --no-checkout --no-hardlinks -- "$0" "$1.new"
mv "$1.new/.git" "$1"
rmdir "$1.new"
git --git-dir="$1" config core.worktree "$2"
git -C "$2" cat-file -e "$commit" || commit=HEAD
git -C "$2" update-ref --no-deref HEAD "$commit"
git -C "$2" read-tree HEAD"#;

struct Orphan {
    /// From the top of the worktree.
    path: PathBuf,
    /// Where its repository belongs.
    git_dir: PathBuf,
}

/// Those directly in the working tree of `parent`, and in the submodules of it that are whole.
fn find(git: &Git, top: &Path, parent: Repository) -> Result<Vec<Orphan>> {
    let (mut orphans, mut pending) = (Vec::new(), vec![parent]);
    while let Some(parent) = pending.pop().filter(|parent| parent.top.starts_with(top)) {
        let repo = Repo::new(git, parent.clone());
        let mut listed = None;
        for (name, path) in declared(&repo.git, repo.top())? {
            let dir = parent.top.join(&path);
            if dir == parent.top || crate::sys::files::resolve(&dir).as_os_str() != dir.as_os_str() {
                continue;
            }
            match Repository::containing(&dir).filter(|found| found.top == dir && is_git_dir(&found.git_dir)) {
                Some(whole) => pending.push(whole),
                None if list_dir(&dir).is_empty() => {}
                None => {
                    let known = listed.take().map_or_else(|| gitlinks(&repo.git, repo.top()), Ok)?;
                    if let Some(below) = dir.strip_prefix(top).ok().filter(|_| known.contains(&path)) {
                        orphans.push(Orphan {
                            path: below.to_owned(),
                            git_dir: parent.git_dir.join("modules").join(name),
                        });
                    }
                    listed = Some(known);
                }
            }
        }
    }
    Ok(orphans)
}

impl Manifest {
    /// Gives each a repository again, if the checkout has that submodule. Gives the paths of the others.
    pub(super) fn restore_submodules(&self, git: &Git) -> Result<Vec<PathBuf>> {
        let (own, checkout) = (self.own_repo(git)?.place, &self.worktree.repository);
        let git = git.distrusting().seeing(&own.top).seeing(&own.git_dir).seeing(checkout);
        let mut tried = Vec::new();
        loop {
            let orphans = find(&git, &own.top, own.clone())?;
            let can_restore =
                |orphan: &&Orphan| !tried.contains(&orphan.path) && checkout.join(&orphan.path).join(".git").exists();
            let Some(Orphan { path, git_dir }) = orphans.iter().find(can_restore) else {
                return Ok(orphans.into_iter().map(|orphan| orphan.path).collect());
            };
            let writable: Vec<&Path> =
                [&*own.top].into_iter().chain((!self.is_private()).then_some(&*own.git_dir)).collect();
            git.run_script(RESTORE, &own.top, &writable, &[&checkout.join(path), git_dir, &own.top.join(path)])?;
            tried.push(path.clone());
        }
    }
}
