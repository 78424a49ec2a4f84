//! Makes commits as the user: under their name, and signed if their config says so.

use std::path::{Path, PathBuf};

use crate::error::{Error, Result};
use crate::sys::files::{private_dir, replace, resolve};
use crate::worktree::Git;
use crate::worktree::git::Input;
use crate::worktree::repo::Repo;
use crate::worktree::settings::{self, Setting};

/// How the keys start that bear on a new commit.
const KEYS: [&str; 6] = ["user.", "author.", "committer.", "gpg.", "i18n.", "core.sharedrepository"];

/// It reads the checkout's config once, before any work lands there, and commits from a blank repository that has only
/// those settings. So no hook runs, and no file that the config includes is read again.
pub(super) struct Committer {
    git: Git,
    dir: PathBuf,
    cwd: PathBuf,
    pub signs: bool,
    /// A signing program needs the user's keys and terminal, and so runs outside the fence. It does not if an agent
    /// could have chosen or written it.
    is_signer_trusted: bool,
}

impl Committer {
    /// With `is_trial`, its commits are thrown away, and so need no name and no signature.
    pub fn new(git: &Git, checkout: &Repo, config: &[Setting], spare: &Path, is_trial: bool) -> Result<Self> {
        let mut kept = config.to_vec();
        kept.retain(|setting| KEYS.iter().any(|start| setting.key.starts_with(start)));
        let is_doubtful = |setting: &Setting| {
            let is_command = setting.key.ends_with(".program") || setting.key.ends_with(".defaultkeycommand");
            let is_in_checkout =
                |word: &str| word.contains('/') && resolve(&checkout.top().join(word)).starts_with(checkout.top());
            let words = || setting.value.split(' ').filter(|word| !word.starts_with('~'));
            let is_absolute = setting.value.starts_with('/') && setting.key.ends_with(".program");
            let names_a_tracked_file =
                if is_absolute { is_in_checkout(&setting.value) } else { words().any(is_in_checkout) };
            is_command && (setting.is_repositorys() || names_a_tracked_file)
        };
        let is_signer_trusted = !kept.iter().any(is_doubtful);
        let format = settings::last(config, "extensions.objectformat").map_or("sha1", |setting| &setting.value);
        kept.extend([
            Setting::local("core.repositoryformatversion", "1"),
            Setting::local("extensions.objectformat", format),
        ]);
        if is_trial {
            kept.extend([Setting::local("user.name", "Muster"), Setting::local("user.email", "muster@localhost")]);
        }
        let dir = spare.join("committer");
        private_dir(&dir.join("refs"))?;
        replace(&dir.join("HEAD"), b"ref: refs/heads/none\n")?;
        replace(&dir.join("config"), settings::file(&kept).as_bytes())?;
        let git = git.seeing(&dir).seeing(checkout.top()).with([
            ("GIT_DIR", dir.to_string_lossy().into_owned()),
            ("GIT_CONFIG_GLOBAL", "/dev/null".into()),
            ("GIT_CONFIG_NOSYSTEM", "1".into()),
        ]);
        let signs = !is_trial && settings::is_on(config, "commit.gpgsign");
        Ok(Self { git, dir, cwd: checkout.top().to_owned(), signs, is_signer_trusted })
    }

    pub fn commit(&self, repo: &Repo, tree: &str, parents: &[String], message: &str) -> Result<String> {
        self.make(repo, tree, parents, message, self.signs).map_err(|error| {
            let cure = match (self.signs, self.is_signer_trusted) {
                (true, false) => {
                    "The signing program is one that an agent could have chosen, so it ran inside the fence. Name it in \
                     ~/.gitconfig and not in the repository's config, and keep it outside the checkout."
                }
                _ => "Nothing was merged. Make `git commit` work in the checkout, then try again.",
            };
            Error::new(error.kind(), format!("the commit could not be made: {}", error.message())).with_cure(cure)
        })
    }

    /// A commit that no branch will have. It tells git that two histories have `parents` in common.
    pub fn temporary_commit(&self, repo: &Repo, tree: &str, parents: &[String]) -> Result<String> {
        self.make(repo, tree, parents, "A step of `muster merge`", false)
    }

    fn make(&self, repo: &Repo, tree: &str, parents: &[String], message: &str, signs: bool) -> Result<String> {
        let git = repo.with_objects(&self.git);
        let (git, cwd) = match (signs, self.is_signer_trusted) {
            (true, true) => (git.unfenced(&self.cwd), &self.cwd),
            (true, false) => (git.with([("TMPDIR", self.dir.to_string_lossy().into_owned())]), &self.cwd),
            (false, _) => (git, &self.dir),
        };
        let mut args = vec!["commit-tree", tree];
        args.extend(parents.iter().flat_map(|parent| ["-p", parent]).chain(signs.then_some("-S")));
        let mut id = Vec::new();
        git.pipe(cwd, &[&repo.objects, &self.dir], &args, Input::Bytes(format!("{message}\n").as_bytes()), &mut id)?;
        Ok(String::from_utf8_lossy(&id).trim().to_owned())
    }
}
