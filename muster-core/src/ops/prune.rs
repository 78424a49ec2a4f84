//! `prune`.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Muster;
use super::chain::{Chain, chains};
use super::far::{Answers, Ledger, Machine};
use super::find::Names;
use crate::cleanup;
use crate::error::{Error, ErrorContext, ErrorKind, Result, Tolerate, Trace};
use crate::model::choice::{EndReason, State};
use crate::model::entry::Entry;
use crate::model::id::LaunchId;
use crate::scratch;
use crate::slurm::unended_jobs;
use crate::store::Store;
use crate::sys::files::{list_dir, remove_tree};
use crate::worktree::travel::mirrors;
use crate::worktree::{self, Manifest};

/// A command that lives writes the manifest of its new scratch directory in far less than this.
const MAKING_TIME: Duration = Duration::from_secs(1);

/// What to remove beside what crashes left.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Prune {
    /// The launches that ended longer ago than this. The default is the config's `[history] keep`.
    pub older_than: Option<Duration>,
    /// This launch, and nothing else.
    pub id: Option<String>,
    /// These launches too.
    pub ids: Vec<String>,
    /// The jobs of this group that have ended, too.
    pub group: Option<String>,
    /// With `id`, `ids` or `group`: the worktree too, whatever that holds.
    pub force: bool,
    /// Only say what would go.
    pub dry_run: bool,
}

impl Prune {
    fn named(&self) -> impl Iterator<Item = &String> {
        self.id.iter().chain(&self.ids)
    }

    fn names_any(&self) -> bool {
        self.named().next().is_some() || self.group.is_some()
    }
}

/// What a prune did, or would do.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Pruned {
    /// Nothing was really removed.
    pub dry_run: bool,
    /// The directories, worktrees and sockets.
    pub removed: Vec<PathBuf>,
    /// The launches whose records and output went.
    pub launches: Vec<String>,
    /// What was looked at and spared.
    pub kept: Vec<Kept>,
    /// The worktrees that went, so that a near side can remove what it has of them.
    #[serde(skip)]
    pub(super) worktrees: Vec<crate::Worktree>,
}

/// Something that a prune spared.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Kept {
    /// Where it is.
    pub path: PathBuf,
    /// Why it stays.
    pub reason: String,
}

impl Pruned {
    pub(super) fn keep(&mut self, path: &Path, reason: impl ToString) {
        self.kept.push(Kept { path: path.to_owned(), reason: reason.to_string() });
    }

    /// Says whether it is gone, or would be.
    fn remove(&mut self, path: &Path, remove: impl FnOnce() -> Result<()>) -> bool {
        let removed = if self.dry_run { Ok(()) } else { remove() };
        match &removed {
            Ok(()) => self.removed.push(path.to_owned()),
            Err(error) => self.keep(path, error.message()),
        }
        removed.is_ok()
    }
}

impl Muster {
    /// Removes what crashes left and, if asked, old launches. It never removes what a live launch
    /// uses, what it cannot prove to be Muster's, or (unless forced) work that is not merged.
    pub async fn prune(&self, options: &Prune) -> Result<Pruned> {
        self.require_local("prune")?;
        if options.force && !options.names_any() {
            return Err(Error::usage("`--force` discards one launch's work", "Name that launch."));
        }
        if let Some(shares) = self.shares_of(options)? {
            let group = options.group.clone();
            return self.blocking(move |muster| muster.prune_each(shares, group.as_deref())).await;
        }
        let store = self.store()?;
        store.live()?;
        let mut report = Pruned { dry_run: options.dry_run, ..Pruned::default() };
        let mut to_remove = Vec::new();
        for id in options.named() {
            let entry = self.find_by(id, Names::Whole)?;
            if entry.ending().is_none() {
                let message = format!("{} has not ended ({})", entry.label(), entry.state());
                return Err(Error::new(ErrorKind::WrongState, message).with_cure("Stop it first."));
            }
            to_remove.extend(self.launches_of_job(&entry)?);
        }
        if let Some(group) = &options.group {
            for Chain { earlier, latest } in chains(self.group_entries(group)?) {
                match latest.ending() {
                    Some(_) => to_remove.extend(earlier.into_iter().chain([latest])),
                    None => report.keep(&latest.cwd, format_args!("{} has not ended", latest.label())),
                }
            }
        }
        let mut listed = HashSet::new();
        to_remove.retain(|entry| listed.insert(entry.id));
        if !options.names_any() {
            self.prune_sockets(&store, &mut report)?;
            self.prune_scratch(&store, &mut report).await?;
            self.prune_executables(&mut report)?;
            // Leftovers go even when the config is broken.
            let history = || self.config().ok().and_then(|config| config.history.keep.duration());
            if let Some(cutoff) =
                options.older_than.or_else(history).and_then(|age| Timestamp::now().checked_sub(age).ok())
            {
                store.each(|entry| {
                    if entry.ending().is_some_and(|ending| ending.at <= cutoff) {
                        to_remove.push(entry);
                    }
                })?;
            }
        }
        let options = options.clone();
        let prune = move |muster: Self| {
            let mut report = muster.prune_launches(to_remove, &options, report)?;
            if let Some(cutoff) = options.older_than.and_then(|age| Timestamp::now().checked_sub(age).ok()) {
                muster.prune_mirrors(&store, cutoff, &mut report)?;
            }
            Ok(report)
        };
        self.blocking(prune).await
    }

    /// What each machine is to prune. `None` if only this one is.
    fn shares_of(&self, options: &Prune) -> Result<Option<Vec<(Machine, Prune)>>> {
        let blank = Prune { id: None, ids: Vec::new(), ..options.clone() };
        let scope = options.group.as_ref().map_or(Ok(self.clone()), |group| self.on_machines_of(group))?;
        let all = scope.in_scope().map_or_else(|| vec![self.this_machine()], <[Machine]>::to_vec);
        let all = all.into_iter().filter(|_| options.group.is_some() || !options.names_any());
        let mut shares: Vec<(Machine, Prune)> = all.map(|machine| (machine, blank.clone())).collect();
        for id in options.named() {
            let (machine, id) = self.far(id)?.unwrap_or_else(|| (self.this_machine(), id.clone()));
            match shares.iter_mut().find(|(known, _)| known.name == machine.name) {
                Some((_, share)) => share.ids.push(id),
                None => shares.push((machine, Prune { ids: vec![id], group: None, ..blank.clone() })),
            }
        }
        Ok(shares.iter().any(|(machine, _)| !machine.is_local()).then_some(shares))
    }

    fn prune_each(&self, shares: Vec<(Machine, Prune)>, group: Option<&str>) -> Result<Pruned> {
        let mut all = Pruned { dry_run: shares[0].1.dry_run, ..Pruned::default() };
        let ledger = group.filter(|_| !all.dry_run).map(|group| Ledger::lock(&self.caller_context.home, group));
        let ledger = ledger.transpose()?;
        let answers = Answers(
            shares.into_iter().map(|(machine, share)| (machine.clone(), self.prune_on(&machine, share))).collect(),
        );
        if let Some(mut ledger) = ledger {
            // From now on the group does not depend on a machine that has none of its jobs.
            for (machine, _) in answers.0.iter().filter(|(_, answer)| match answer {
                Ok(pruned) => pruned.kept.is_empty(),
                Err(error) => error.kind() == ErrorKind::NotFound,
            }) {
                ledger.machines.remove(&machine.name);
            }
            ledger.save()?;
        }
        for pruned in if group.is_some() { answers.of_group()? } else { answers }.whole_after("it was pruned")? {
            all.removed.extend(pruned.removed);
            all.launches.extend(pruned.launches);
            all.kept.extend(pruned.kept);
        }
        Ok(all)
    }

    /// Removes the mirrors that have not been used since `cutoff`, unless a live launch has a worktree from one.
    fn prune_mirrors(&self, store: &Store, cutoff: Timestamp, report: &mut Pruned) -> Result<()> {
        let home = &self.caller_context.home;
        for mirror in mirrors(home) {
            let uses_it = |entry: &Entry| entry.worktree.as_ref().is_some_and(|tree| tree.repository == mirror.top());
            if mirror.is_unused_since(cutoff) && !store.live()?.iter().chain(&unended_jobs(home)?).any(uses_it) {
                report.remove(mirror.top(), || mirror.remove());
            }
        }
        Ok(())
    }

    /// Removes the copies of Muster that a cluster's jobs ran.
    fn prune_executables(&self, report: &mut Pruned) -> Result<()> {
        let Some(cluster) = &self.fleet.cluster else { return Ok(()) };
        let (unused, _lock_guard) = cluster.unused_executables()?;
        for dir in unused {
            report.remove(&dir, || remove_tree(&dir).context(format_args!("remove {}", dir.display())));
        }
        Ok(())
    }

    fn prune_sockets(&self, store: &Store, report: &mut Pruned) -> Result<()> {
        // Other homes share the directory, so only this one's launches are touched.
        for path in list_dir(&self.caller_context.run_dir.0) {
            let short = path.file_stem().unwrap_or_default().to_string_lossy();
            let is_left_by = |entry: &Entry| {
                entry.ending().is_some() && self.caller_context.run_dir.paths_of(entry.id).contains(&path)
            };
            if store.with_id_prefix(&short)?.iter().any(is_left_by) {
                report.remove(&path, || {
                    std::fs::remove_file(&path)
                        .tolerate(std::io::ErrorKind::NotFound)
                        .context(format_args!("remove {}", path.display()))
                });
            }
        }
        Ok(())
    }

    async fn prune_scratch(&self, store: &Store, report: &mut Pruned) -> Result<()> {
        let mut blank = Vec::new();
        for dir in scratch::candidates(&self.caller_context.home) {
            let id = dir.file_name().and_then(|name| LaunchId::parse(name.to_str()?));
            let entry = id.map(|id| store.find(id)).transpose()?.flatten();

            match (&entry, scratch::prove(&dir)) {
                (Some(entry), _) if entry.ending().is_none() => {}
                (None, Ok(manifest)) if manifest.owner_may_live() => {}
                (Some(Entry { scratch_until: Some(until), .. }), _) if *until > Timestamp::now() => {
                    report.keep(&dir, format_args!("`[scratch] keep` keeps it until {until:.0}"));
                }
                (Some(entry), proof) if proof.is_ok() || scratch::is_blank(&dir) => {
                    let was_lost = entry.ending().is_some_and(|ending| ending.reason == EndReason::Lost);
                    if let Some(placement) = &entry.placement
                        && was_lost
                        && !placement.closes_itself
                        && !report.dry_run
                    {
                        placement.close(&self.hosts).await.or_trace("close the terminal of a lost launch");
                    }
                    report.remove(&dir, || scratch::remove(&dir).and_then(|()| cleanup::release(store, entry)));
                }
                (_, Ok(_)) => {
                    report.remove(&dir, || scratch::remove(&dir));
                }
                (_, Err(_)) if dir.symlink_metadata().is_err() => {}
                (None, Err(_)) if id.is_some() && scratch::is_blank(&dir) => blank.push(dir),
                (_, Err(why)) => report.keep(&dir, why),
            }
        }
        if !blank.is_empty() {
            tokio::time::sleep(MAKING_TIME).await;
        }
        for dir in blank.iter().filter(|dir| scratch::is_blank(dir)) {
            report.remove(dir, || scratch::remove(dir));
        }
        Ok(())
    }

    fn prune_launches(&self, mut to_remove: Vec<Entry>, options: &Prune, mut report: Pruned) -> Result<Pruned> {
        let (store, dry_run) = (self.store()?, report.dry_run);
        let path_of = |entry: &Entry| entry.worktree.as_ref().map(|worktree| worktree.path.clone());
        let ids: HashSet<LaunchId> = to_remove.iter().map(|entry| entry.id).collect();
        let paths: HashSet<PathBuf> = to_remove.iter().filter_map(path_of).collect();
        // A worktree is the work of the launch that used it last.
        let (mut last_users, mut spared) = (HashMap::new(), HashSet::new());
        if !paths.is_empty() {
            store.each(|entry| {
                // A launch that failed to start has done no work there.
                let counts = ids.contains(&entry.id) || entry.state() != State::Failed;
                if counts && let Some(path) = path_of(&entry) {
                    last_users.insert(path, (entry.id, entry.label()));
                }
            })?;
        }
        let mut manifests = worktree::all(&self.caller_context.home);
        manifests.retain(|found| paths.contains(&found.worktree.path));
        // One that was made from another goes before that.
        manifests.sort_by_key(|found| !found.worktree.repository.starts_with(self.caller_context.home.worktrees()));
        for manifest in manifests {
            let path = &manifest.worktree.path;
            let needs_record = match last_users.get(path).filter(|(id, _)| !ids.contains(id)) {
                Some((id, label)) => {
                    report.keep(path, format_args!("{label} ({}) used it later", id.short()));
                    !options.names_any()
                }
                None => !self.prune_worktree(&store, &manifest, options.force, &mut report)?,
            };
            if report.removed.last() == Some(path) {
                report.worktrees.push(manifest.worktree.clone());
            }
            if needs_record {
                spared.insert(path.clone());
            }
        }
        to_remove.retain(|entry| path_of(entry).is_none_or(|path| !spared.contains(&path)));
        let mut stuck = HashSet::new();
        if !dry_run {
            for batch in to_remove.chunks(500) {
                for (id, error) in cleanup::forget(&store, &self.caller_context.home, batch)? {
                    report.keep(self.caller_context.home.state(id).path(), error.message());
                    stuck.insert(id);
                }
            }
        }
        report.launches =
            to_remove.iter().filter(|entry| !stuck.contains(&entry.id)).map(|entry| entry.id.to_string()).collect();
        Ok(report)
    }

    /// Says whether it is gone, or would be.
    fn prune_worktree(&self, store: &Store, manifest: &Manifest, force: bool, report: &mut Pruned) -> Result<bool> {
        let (git, path) = (self.git_for(manifest)?, &manifest.worktree.path);
        // A launch reserves before it takes this lock, so one that wants the worktree is seen below.
        let _lock_guard = worktree::lock(&manifest.worktree)?;
        let user = store.live()?.into_iter().find(|entry| entry.cwd.starts_with(path)).map(|entry| entry.label());

        let user = user.or_else(|| manifest.is_held().then(|| "a command".to_owned()));
        let reason = match user.or_else(|| manifest.dependent().map(|name| format!("the worktree `{name}`"))) {
            Some(user) => Some(format!("{user} is using it")),
            None if force => None,
            None => self
                .with_spare_dir(|spare| manifest.unsaved_work(&git, spare))
                .unwrap_or_else(|error| Some(error.message().to_owned())),
        };
        Ok(match reason {
            Some(reason) => {
                report.keep(path, reason);
                false
            }
            None => report.remove(path, || {
                if !force {
                    manifest.keep_dropped_commits(&git)?;
                }
                manifest.pass_on_merges().or_trace("tell the worktrees that started from this one");
                manifest.remove(&git)
            }),
        })
    }
}
