//! One repository, and the questions that Muster asks git about it.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use super::git::Input;
use super::{Git, lenders};
use crate::error::{Error, Result};
use crate::git::Repository;
use crate::sys::files::{private_dir, resolve};

#[derive(Clone)]
pub(super) struct Repo {
    pub git: Git,
    pub place: Repository,
    /// Where new objects go.
    pub objects: PathBuf,
    /// The other object directories that it reads.
    alternates: Vec<PathBuf>,
}

pub(super) struct Ref {
    pub value: String,
    /// The ref that it stands for, if it is symbolic.
    pub target: Option<String>,
    pub is_checked_out: bool,
}

/// One line of git's `--raw` diff.
pub(super) struct PathChange {
    pub path: PathBuf,
    pub old: Option<TreeEntry>,
    pub new: Option<TreeEntry>,
}

pub(super) struct TreeEntry {
    pub mode: String,
    pub id: String,
}

impl TreeEntry {
    pub fn is_submodule(&self) -> bool {
        self.mode == "160000"
    }
}

/// Whether `text` is the whole name of an object.
pub(super) fn is_object_id(text: &str) -> bool {
    [40, 64].contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// The option for `git init` that suits a repository with the object `id`.
pub(super) fn object_format_option(id: &str) -> String {
    format!("--object-format={}", if id.len() == 64 { "sha256" } else { "sha1" })
}

/// The items of what git prints with `-z`.
pub(super) fn items(printed: &[u8]) -> impl Iterator<Item = &[u8]> {
    printed.split_inclusive(|byte| *byte == 0).map(|item| item.strip_suffix(&[0]).unwrap_or(item))
}

pub(super) fn path_of(bytes: &[u8]) -> PathBuf {
    <OsStr as std::os::unix::ffi::OsStrExt>::from_bytes(bytes).into()
}

/// Each of `paths`, as git reads them with `-z`.
pub(super) fn nul_terminated<'a>(paths: impl IntoIterator<Item = &'a PathBuf>) -> Vec<u8> {
    paths.into_iter().flat_map(|path| path.as_os_str().as_encoded_bytes().iter().chain(&[0])).copied().collect()
}

/// The commits `wanted`, less what `known` reaches, as git reads them with `--stdin`.
pub(super) fn revisions<'a>(wanted: &[String], known: impl IntoIterator<Item = &'a String>) -> String {
    wanted.iter().map(|id| format!("{id}\n")).chain(known.into_iter().map(|id| format!("^{id}\n"))).collect()
}

/// The repository whose working tree is `top`, a directory inside a worktree.
pub(super) fn inner_repository(top: &Path) -> Result<Repository> {
    Repository::containing(top).filter(|found| found.top == top && resolve(top) == top).ok_or_else(|| {
        let message =
            format!("{} is left out: its `.git` is not a repository that Muster can vouch for", top.display());
        Error::refused(message, "Look at it yourself.")
    })
}

impl Repo {
    pub fn new(git: &Git, place: Repository) -> Self {
        let visible = lenders(&place.common_dir).into_iter().chain([place.common_dir.clone()]);
        let git = visible.fold(git.at(&place.git_dir, &place.top), |git, dir| git.seeing(&dir));
        Self { git, objects: place.common_dir.join("objects"), place, alternates: Vec::new() }
    }

    /// For work on refs and objects alone.
    pub fn without_files(git: &Git, dir: &Path) -> Self {
        Self::new(git, Repository { top: dir.into(), git_dir: dir.into(), common_dir: dir.into(), lender: None })
    }

    pub fn top(&self) -> &Path {
        &self.place.top
    }

    /// The same, reading the objects of `other` too.
    pub fn reading(&self, other: &Self) -> Self {
        let mut repo = self.clone();
        repo.alternates.extend(other.alternates.iter().chain([&other.objects]).cloned());
        repo.alternates.retain(|dir| *dir != self.objects);
        repo.with_alternates()
    }

    /// The same, with new objects going to `dir`, so that the repository stays as it is.
    pub fn writing_to(&self, dir: &Path) -> Result<Self> {
        private_dir(dir)?;
        let mut repo = self.clone();
        repo.alternates.push(std::mem::replace(&mut repo.objects, dir.to_owned()));
        repo.git = repo.git.temporary();
        Ok(repo.with_alternates())
    }

    fn with_alternates(self) -> Self {
        Self { git: self.with_objects(&self.git), ..self }
    }

    /// A git that reads and writes objects where this repository does.
    pub fn with_objects(&self, git: &Git) -> Git {
        let quoted: Vec<String> = self.alternates.iter().map(|dir| serde_json::json!(dir).to_string()).collect();
        let git = git.with([
            ("GIT_OBJECT_DIRECTORY", self.objects.to_string_lossy().into_owned()),
            ("GIT_ALTERNATE_OBJECT_DIRECTORIES", quoted.join(":")),
        ]);
        let dirs = self.alternates.iter().cloned().chain([self.objects.clone()]).chain(lenders(&self.place.common_dir));
        dirs.fold(git, |git, dir| git.seeing(&dir))
    }

    pub fn read(&self, args: &[&str]) -> Result<String> {
        self.git.read(self.top(), args)
    }

    /// What git prints, exactly.
    pub fn run(&self, writable: &[&Path], args: &[impl AsRef<OsStr>], input: &[u8]) -> Result<Vec<u8>> {
        let mut printed = Vec::new();
        self.git.pipe(self.top(), writable, args, Input::Bytes(input), &mut printed)?;
        Ok(printed)
    }

    /// The lines that git prints.
    pub fn lines(&self, writable: &[&Path], args: &[&str], input: &str) -> Result<Vec<String>> {
        Ok(String::from_utf8_lossy(&self.run(writable, args, input.as_bytes())?).lines().map(str::to_owned).collect())
    }

    /// The object that each of `names` stands for, if there is one. Nothing is fetched for it.
    pub fn resolve<const N: usize>(&self, names: [&str; N]) -> Result<[Option<String>; N]> {
        let input: String = names.iter().map(|name| format!("{}\n", name.replace(['\n', '\r'], " "))).collect();
        let offline = Self { git: self.git.with([("GIT_ALLOW_PROTOCOL", "none".to_owned())]), ..self.clone() };
        let found = offline.lines(&[], &["cat-file", "--batch-check=%(objectname) %(objecttype)"], &input)?;
        Ok(std::array::from_fn(|index| {
            let (id, kind) = found.get(index)?.split_once(' ')?;
            (is_object_id(id) && ["commit", "tree", "blob", "tag"].contains(&kind)).then(|| id.to_owned())
        }))
    }

    pub fn commit(&self, name: &str) -> Result<Option<String>> {
        self.resolve([&format!("{name}^{{commit}}")]).map(|[found]| found)
    }

    /// Whether `ancestor` is `commit`, or in its history.
    pub fn contains(&self, commit: &str, ancestor: &str) -> Result<bool> {
        Ok(commit == ancestor || self.git.ask(self.top(), &[], &["merge-base", "--is-ancestor", ancestor, commit])?.0)
    }

    /// The commits that `wanted` reaches and `known` does not, newest first. Names of missing ones are passed over.
    pub fn commits_beyond<'a>(
        &self,
        options: &[&str],
        wanted: &[String],
        known: impl IntoIterator<Item = &'a String>,
    ) -> Result<Vec<String>> {
        self.lines(&[], &[&["rev-list", "--ignore-missing", "--stdin"], options].concat(), &revisions(wanted, known))
    }

    /// The refs below any of `prefixes`, by their whole names.
    pub fn refs(&self, prefixes: &[&str]) -> Result<BTreeMap<String, Ref>> {
        let format = "--format=%(objectname) %(refname) %(symref) %(if)%(worktreepath)%(then)*%(end)";
        let read = |line: &String| match line.split(' ').collect::<Vec<_>>()[..] {
            [value, name, target, mark] if is_object_id(value) && !name.contains(char::REPLACEMENT_CHARACTER) => {
                let target = (!target.is_empty()).then(|| target.to_owned());
                Some((name.to_owned(), Ref { value: value.to_owned(), target, is_checked_out: mark == "*" }))
            }
            _ => None,
        };
        Ok(self.lines(&[], &[&["for-each-ref", format], prefixes].concat(), "")?.iter().filter_map(read).collect())
    }

    /// The branch that is checked out, by its whole name.
    pub fn current_branch(&self) -> Result<Option<String>> {
        let (is_on_one, name) = self.git.ask(self.top(), &[], &["symbolic-ref", "--quiet", "HEAD"])?;
        Ok(is_on_one.then(|| String::from_utf8_lossy(&name).trim().to_owned()))
    }

    /// What `git diff-tree` prints. It would read the index, which takes most of its time in a large repository.
    pub fn diff_trees(&self, options: &[&str], from: &str, to: &str) -> Result<Vec<u8>> {
        let no_index = self.objects.join("no-index").to_string_lossy().into_owned();
        let repo = Self { git: self.git.with([("GIT_INDEX_FILE", no_index)]), ..self.clone() };
        repo.run(&[], &[&["diff-tree", "-r"], options, &[from, to]].concat(), &[])
    }

    /// The files that differ between two commits or trees.
    pub fn changes(&self, from: &str, to: &str) -> Result<Vec<PathChange>> {
        self.entries(&[], from, to)
    }

    /// As [`Self::changes`], with more of git's `options`.
    pub fn entries(&self, options: &[&str], from: &str, to: &str) -> Result<Vec<PathChange>> {
        let raw = ["-z", "--raw", "--no-abbrev", "--no-renames", "--ignore-submodules=none"];
        let printed = self.diff_trees(&[&raw, options].concat(), from, to)?;
        let entry = |mode: &str, id: &str| (mode != "000000").then(|| TreeEntry { mode: mode.into(), id: id.into() });
        let mut items = items(&printed);
        let mut changes = Vec::new();
        while let Some((about, path)) = items.next().zip(items.next()) {
            let about = String::from_utf8_lossy(about);
            if let [old_mode, new_mode, old, new, _] = about.trim_start_matches(':').split(' ').collect::<Vec<_>>()[..]
            {
                changes.push(PathChange { path: path_of(path), old: entry(old_mode, old), new: entry(new_mode, new) });
            }
        }
        Ok(changes)
    }
}
