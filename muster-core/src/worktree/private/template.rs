//! The files that a private repository starts with. `git init` copies them in, where they are missing.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use crate::error::{ErrorContext, Result};
use crate::sys::files::{copy_tree, list_dir, private_dir, remove_tree, replace, resolve};
use crate::worktree::repo::{Ref, Repo, object_format_option};
use crate::worktree::settings::{self, Setting};
use crate::worktree::{Git, Manifest};

/// How the keys start that describe the checkout's own files, or that have done their work by including others.
const NOT_COPIED: [&str; 12] = [
    "core.repositoryformatversion",
    "core.bare",
    "core.worktree",
    "core.filemode",
    "core.symlinks",
    "core.ignorecase",
    "core.precomposeunicode",
    "core.logallrefupdates",
    "extensions.",
    "include.",
    "includeif.",
    "lfs.storage",
];
/// What the working trees of a repository share, beside its config, hooks and refs.
const SHARED_FILES: [&str; 3] = ["shallow", "info/exclude", "info/attributes"];

impl Manifest {
    /// Runs `git init` in the worktree, with the refs `lent` and the launch's branch at `tip`.
    pub(super) fn initialize(
        &self,
        git: &Git,
        checkout: &Repo,
        lent: &BTreeMap<String, Ref>,
        tip: &str,
        spare: &Path,
    ) -> Result<()> {
        let (path, dir) = (&self.worktree.path, spare.join("template"));
        remove_tree(&dir).context(format_args!("remove {}", dir.display()))?;
        let write = |name: &str, text: &str| {
            let file = dir.join(name);
            file.parent().map(private_dir).transpose().and_then(|_| replace(&file, text.as_bytes()))
        };
        write("config", &settings::file(&config(git, checkout, spare)?))?;
        write("objects/info/alternates", &self.alternates())?;
        let mut packed = format!("{tip} {}\n", self.branch_ref());
        for (name, found) in lent {
            match &found.target {
                Some(target) => write(name, &format!("ref: {target}\n"))?,
                None => packed += &format!("{} {name}\n", found.value),
            }
        }
        // An older git would read this as SHA-1 while it makes the repository, so it is copied in afterwards.
        let refs = spare.join("packed-refs");
        replace(&refs, packed.as_bytes())?;
        copy_files(checkout, &dir).context("copy the checkout's hooks and rules")?;

        let git = git.seeing(spare).seeing(&self.common_dir).with([("GIT_DEFAULT_REF_FORMAT", "files".to_owned())]);
        let options = [
            format!("--template={}", dir.display()),
            format!("--initial-branch={}", self.worktree.branch),
            object_format_option(tip),
        ];
        let init: Vec<&str> = ["init", "--quiet"].into_iter().chain(options.iter().map(String::as_str)).collect();
        git.change(path, &[path], &init)?;
        git.run_script(r#"[ -e .git/packed-refs ] || cp "$0" .git/packed-refs"#, path, &[path], &[refs])
    }

    pub(super) fn alternates(&self) -> String {
        format!("{}\n", self.common_dir.join("objects").display())
    }
}

/// The settings that hold in the checkout and would not hold elsewhere: its own, and those under an `includeIf`, such
/// as the address that the user commits under at work.
///
/// They are copied and not included, so that `git config --unset` and `git remote` work on them.
fn config(git: &Git, checkout: &Repo, spare: &Path) -> Result<Vec<Setting>> {
    let elsewhere = settings::list(&git.with([("GIT_DIR", "/dev/null".to_owned())]), spare)?;
    let mut kept = settings::list(&checkout.git, checkout.top())?;
    let has_own_store = settings::last(&elsewhere, "lfs.storage").is_some();
    kept.retain(|setting| {
        !elsewhere.contains(setting) && !NOT_COPIED.iter().any(|start| setting.key.starts_with(start))
    });
    for Setting { key, value, .. } in &mut kept {
        if key.starts_with("remote.") && key.ends_with("url") && (value.starts_with("./") || value.starts_with("../")) {
            *value = resolve(&checkout.top().join(&value)).to_string_lossy().into_owned();
        }
    }
    // The user's store cannot be written from inside the fence.
    kept.extend(has_own_store.then(|| Setting::local("lfs.storage", "lfs")));
    Ok(kept)
}

fn copy_files(checkout: &Repo, to: &Path) -> std::io::Result<()> {
    let (own, common) = (&checkout.place.git_dir, &checkout.place.common_dir);
    fs::create_dir(to.join("info"))?;
    let files = SHARED_FILES.map(|name| (common, name)).into_iter().chain([(own, "info/sparse-checkout")]);
    for (dir, name) in files.filter(|(dir, name)| dir.join(name).is_file()) {
        fs::copy(dir.join(name), to.join(name))?;
    }
    // A hook is often a link to a tracked script, and then leads to the worktree's own.
    let copy = |from: &Path, to: &Path| match from.read_link() {
        Ok(target) => std::os::unix::fs::symlink(target, to),
        Err(_not_a_link) => copy_tree(from, to),
    };
    let hooks = common.join("hooks");
    if hooks.is_symlink() {
        return copy(&hooks, &to.join("hooks"));
    }
    fs::create_dir(to.join("hooks"))?;
    for hook in list_dir(&hooks).iter().filter(|hook| hook.extension().is_none_or(|end| end != "sample")) {
        copy(hook, &to.join("hooks").join(hook.file_name().unwrap_or_default()))?;
    }
    Ok(())
}
