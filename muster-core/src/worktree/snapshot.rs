//! All of a working tree as git objects, committed or not. Taking one changes nothing in its repository.

use std::path::{Path, PathBuf};

use super::repo::{Repo, inner_repository, items, nul_terminated, path_of};
use super::{index, lfs, submodules};
use crate::error::Result;
use crate::model::text::digest;
use crate::sys::files::read_untrusted;

pub(super) struct Snapshot {
    /// The working tree's repository, with an index, objects and large files of its own in `spare`.
    pub repo: Repo,
    pub spare: PathBuf,
    /// `HEAD`, and what was being merged into it.
    pub heads: Vec<String>,
    pub head_tree: Option<String>,
    pub tree: String,
    /// The submodules with uncommitted changes. In `tree` each is at its `HEAD`.
    pub submodules: Vec<(PathBuf, Snapshot)>,
    /// Where the large files are that `HEAD` lacks.
    pub lfs_stores: Vec<PathBuf>,
    unfinished: Option<Unfinished>,
}

/// Git has stopped in the middle of `command`, so the files are no result yet.
#[derive(Clone, Copy)]
pub(super) struct Unfinished {
    pub command: &'static str,
}

/// What `git status` found.
#[derive(Default)]
struct Status {
    is_clean: bool,
    changed: Vec<PathBuf>,
    deleted: Vec<PathBuf>,
    changed_inside: Vec<PathBuf>,
    /// Untracked repositories.
    nested: Vec<PathBuf>,
    has_conflicts: bool,
}

impl Status {
    /// Reads `--porcelain=v2 -z --no-renames`.
    fn read(printed: &[u8]) -> Self {
        let mut status = Self { is_clean: printed.is_empty(), ..Self::default() };
        for line in items(printed) {
            match (line, &line.splitn(9, |byte| *byte == b' ').collect::<Vec<_>>()[..]) {
                ([b'?', b' ', path @ .., b'/'], _) => status.nested.push(path_of(path)),
                ([b'?', b' ', path @ ..], _) => status.changed.push(path_of(path)),
                ([b'u', ..], _) => status.has_conflicts = true,
                (_, [b"1", [_, in_files], submodule, _, _, _, _, _, path]) => {
                    match in_files {
                        b'.' => {}
                        b'D' => status.deleted.push(path_of(path)),
                        _ => status.changed.push(path_of(path)),
                    }
                    if matches!(submodule, [b'S', _, b'M', _] | [b'S', _, _, b'U']) {
                        status.changed_inside.push(path_of(path));
                    }
                }
                _ => {}
            }
        }
        status
    }
}

impl Snapshot {
    /// `base` is the commit that the work began at. `spare` is a directory that does not exist yet.
    pub fn take(own: &Repo, base: Option<&str>, spare: &Path) -> Result<Self> {
        let mut repo = own.writing_to(&spare.join("objects"))?;
        repo.git = index::unmarked_copy(&repo.git, &own.place.git_dir, own.top(), spare)?;
        let [head, head_tree] = repo.resolve(["HEAD^{commit}", "HEAD^{tree}"])?;
        let mut heads = Vec::from_iter(head);
        for merged in read_untrusted(&own.place.git_dir.join("MERGE_HEAD")).unwrap_or_default().lines() {
            heads.extend(repo.commit(merged)?);
        }
        let tree = head_tree.clone().unwrap_or_default();
        let mut snapshot = Self {
            repo,
            spare: spare.to_owned(),
            heads,
            head_tree,
            tree,
            submodules: Vec::new(),
            lfs_stores: vec![lfs::spare_store(spare)],
            unfinished: None,
        };
        let list =
            ["status", "--porcelain=v2", "-z", "--no-renames", "--untracked-files=all", "--ignore-submodules=none"];
        let mut status = Status::read(&snapshot.run(&list, &[])?);
        // A merge whose conflicts are all resolved lacks only its commit.
        let command = own.place.unfinished().filter(|command| ["rebase", "am"].contains(command));
        if status.has_conflicts || command.is_some() {
            snapshot.unfinished = Some(Unfinished { command: own.place.unfinished().unwrap_or("merge") });
            return Ok(snapshot);
        }
        snapshot.update_index(&["--force-remove"], &status.deleted)?;
        snapshot.update_index(&["--add", "--remove", "--replace"], &status.changed)?;
        if !status.is_clean || snapshot.head_tree.is_none() {
            snapshot.write_tree()?;
        }

        if snapshot.heads.len() > 1 && snapshot.has_conflict_markers()? {
            snapshot.unfinished = Some(Unfinished { command: "merge" });
        }
        if let Some(base) = base {
            status.nested.extend(snapshot.undeclared_repositories(base)?);
        }
        status.changed_inside.retain(|path| !status.nested.contains(path));
        let inner = |path: &Path, name: String| {
            let repo = Repo::new(&own.git, inner_repository(&own.top().join(path))?);
            Self::take(&repo, None, &spare.join(name))
        };
        for (index, path) in status.changed_inside.into_iter().enumerate() {
            let changed = inner(&path, format!("submodule-{index}"))?;
            snapshot.submodules.push((path, changed));
        }
        for (index, path) in status.nested.iter().enumerate() {
            snapshot.update_index(&["--force-remove"], std::slice::from_ref(path))?;
            // A second worktree that the agent made would be a second copy of the project.
            if !inner_repository(&own.top().join(path))?.is_linked_worktree() {
                snapshot.graft(path, inner(path, format!("nested-{index}"))?)?;
            }
            snapshot.write_tree()?;
        }
        Ok(snapshot)
    }

    pub fn unfinished(&self) -> Option<Unfinished> {
        self.unfinished.or_else(|| self.submodules.iter().find_map(|(_, inner)| inner.unfinished()))
    }

    /// Whether `HEAD` has all of it.
    pub fn is_committed(&self) -> bool {
        self.heads.len() == 1 && self.head_tree.as_ref() == Some(&self.tree) && self.submodules.is_empty()
    }

    /// Equal for two snapshots of the same work.
    pub fn fingerprint(&self) -> String {
        let inner = self.submodules.iter().map(|(_, inner)| inner.fingerprint());
        let parts: Vec<String> = self
            .heads
            .iter()
            .cloned()
            .chain([self.tree.clone()])
            .chain(inner)
            .chain(self.unfinished.map(|it| it.command.to_owned()))
            .collect();
        digest(parts.join(" ").as_bytes())
    }

    pub fn set_submodule(&mut self, path: &Path, commit: &str) -> Result<()> {
        let entry = [format!("160000 {commit}\t").as_bytes(), &nul_terminated([&path.to_owned()])].concat();
        self.run(&["update-index", "-z", "--index-info"], &entry)?;
        self.write_tree()
    }

    /// The repositories that the agent made and then added. Git has only the name of a commit for each.
    fn undeclared_repositories(&self, base: &str) -> Result<Vec<PathBuf>> {
        let mut added = self.repo.changes(base, &self.tree)?;
        added.retain(|change| {
            change.new.as_ref().is_some_and(|new| new.is_submodule())
                && !change.old.as_ref().is_some_and(|old| old.is_submodule())
                && self.repo.top().join(&change.path).join(".git").exists()
        });
        let declared =
            if added.is_empty() { Vec::new() } else { submodules::declared(&self.repo.git, self.repo.top())? };
        added.retain(|change| declared.iter().all(|(_, path)| Path::new(path) != change.path));
        Ok(added.into_iter().map(|change| change.path).collect())
    }

    /// Takes the files of a repository inside this one as plain files.
    fn graft(&mut self, path: &Path, inner: Self) -> Result<()> {
        self.unfinished = self.unfinished.or(inner.unfinished());
        self.repo = self.repo.reading(&inner.repo);
        self.run(&["read-tree", &format!("--prefix={}/", path.display()), &inner.tree], &[])?;
        self.lfs_stores.extend(inner.lfs_stores.into_iter().chain([inner.repo.place.git_dir.join("lfs")]));
        Ok(())
    }

    /// Whether a file has the marks of a conflict that neither side of the merge had.
    fn has_conflict_markers(&self) -> Result<bool> {
        let mut with_marks = Vec::new();
        for head in &self.heads {
            let listed = self.run(&["diff-tree", "-r", "-z", "--name-only", "-G^<<<<<<< ", head, &self.tree], &[])?;
            with_marks.push(items(&listed).map(path_of).collect::<Vec<_>>());
        }
        Ok(with_marks[0].iter().any(|path| with_marks.iter().all(|paths| paths.contains(path))))
    }

    fn update_index(&self, options: &[&str], paths: &[PathBuf]) -> Result<()> {
        if !paths.is_empty() {
            self.run(&[&["update-index"], options, &["-z", "--stdin"]].concat(), &nul_terminated(paths))?;
        }
        Ok(())
    }

    fn write_tree(&mut self) -> Result<()> {
        self.tree = String::from_utf8_lossy(&self.run(&["write-tree", "--missing-ok"], &[])?).trim().to_owned();
        Ok(())
    }

    fn run(&self, args: &[&str], input: &[u8]) -> Result<Vec<u8>> {
        let storage = lfs::spare_store_setting(&self.spare);
        let options = ["-c", &storage, "-c", "index.skipHash=true", "-c", "core.safecrlf=false"];
        self.repo.run(&[&self.spare], &[&options, args].concat(), input)
    }
}
