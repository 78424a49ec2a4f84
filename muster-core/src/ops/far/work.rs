//! A worktree on another machine: keeping its mirror up to date, and bringing its work back.

use std::fs::File;
use std::io::{Read, Seek, Write};
use std::path::Path;

use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;

use super::adopt::{Reply, qualify_name};
use super::call::Call;
use super::machine::{Machine, block_on, data_to};
use crate::error::{Error, ErrorContext, ErrorKind, Result, Trace};
use crate::git::Repository;
use crate::link::{DATA_LIMIT, Frame, Stream, Streams};
use crate::model::address::is_name;
use crate::model::record::{CheckResult, Record, Worktree};
use crate::model::text::digest;
use crate::ops::find::Names;
use crate::ops::worktree::first_line;
use crate::ops::{Muster, Prune, Pruned};
use crate::sys::files::{lock_file, unnamed_file};
use crate::sys::paths::project_key;
use crate::worktree::merge::{Job, Receipt};
use crate::worktree::start::Source;
use crate::worktree::travel::{self, Departure, Fetched, Mirror, MirrorReply, MirrorRequest, Offer, Peer};
use crate::worktree::{self, Git, Manifest, repository_at, users_checkout};

/// What the far side says of a launch's work.
#[derive(Serialize, Deserialize)]
pub(in crate::ops) struct WorkOffer {
    pub job: Job,
    /// The job's latest check, if that failed.
    pub failed_check: Option<CheckResult>,
    /// What to call the job's latest launch in a command, and whether that has ended.
    pub latest: (String, bool),
    pub offer: Offer,
}

impl Reply for WorkOffer {
    fn adopt(&mut self, machine: &str) -> Option<()> {
        // These go into a commit's message.
        self.job.label = format!("{}@{machine}", first_line(&self.job.label).unwrap_or_default());
        self.job.messages.iter_mut().for_each(|(_, line)| *line = first_line(line).unwrap_or_default());
        self.offer.unfinished.iter().all(|command| is_name(command)).then_some(())?;
        qualify_name(&mut self.latest.0, machine)
    }
}

/// A launch on another machine, with this side's manifest of its worktree.
pub(in crate::ops) struct FarWork {
    pub machine: Machine,
    /// As that machine knows it.
    pub id: String,
    pub manifest: Manifest,
    /// The key of its mirror.
    pub key: String,
}

struct MirrorPeer<'a> {
    machine: &'a Machine,
    key: &'a str,
}

impl Peer for MirrorPeer<'_> {
    fn ask(
        &self,
        request: MirrorRequest,
        upload: Option<File>,
        download: &mut (dyn Write + Send),
    ) -> Result<MirrorReply> {
        let (sender, mut frames) = mpsc::channel(4);
        let feed = move || {
            if let Some(mut file) = upload {
                file.rewind()?;
                let mut piece = vec![0; DATA_LIMIT];
                while let length @ 1.. = file.read(&mut piece)? {
                    sender
                        .blocking_send(Frame::Data(Stream::Main, piece[..length].to_vec()))
                        .map_err(std::io::Error::other)?;
                }
            }
            sender.blocking_send(Frame::End).map_err(std::io::Error::other)
        };
        let call = Call::Mirror { key: self.key.to_owned(), request };
        let (failure, failed) = tokio::sync::oneshot::channel();
        std::thread::spawn(move || {
            if let Err(cause) = feed()
                && let Err(cause) = failure.send(cause)
            {
                tracing::debug!(%cause, "a call ended before all was sent");
            }
        });
        block_on(async {
            let mut streams = Streams { input: Some(&mut frames), output: &mut data_to(download) };
            tokio::select! {
                biased;
                reply = self.machine.call(call, &mut streams) => reply,
                Ok(cause) = failed => Err(cause).context("read what is to be sent"),
            }
        })
    }
}

impl FarWork {
    pub fn ask(&self, is_whole: bool) -> Result<WorkOffer> {
        self.machine.ask_now(Call::Work { id: self.id.clone(), is_whole })
    }

    /// Takes what is offered into the checkout at `top`.
    pub fn fetch(&mut self, git: &Git, top: &Path, offer: &mut Offer, spare: &Path) -> Result<Option<Fetched>> {
        self.manifest.fetch(git, top, &MirrorPeer { machine: &self.machine, key: &self.key }, offer, spare)
    }
}

impl Muster {
    /// How the keys of this home's mirrors on `machine` end. Another computer may have a checkout at the same path.
    fn key_end(&self, machine: &Machine) -> Result<String> {
        let mut file = lock_file(&self.caller_context.home.machines().join("id"))?;
        let mut id = std::io::read_to_string(&file).context("read this home's id")?;
        if id.is_empty() {
            id = uuid::Uuid::new_v4().to_string();
            file.write_all(id.as_bytes()).and_then(|()| file.sync_data()).context("give this home an id")?;
        }
        Ok(format!("-{:.8}", digest(format!("{id} {}", machine.name).as_bytes())))
    }

    pub(super) fn mirror_key(&self, machine: &Machine, checkout: &Repository) -> Result<String> {
        Ok(project_key(checkout.main_checkout()) + &self.key_end(machine)?)
    }

    /// Brings the checkout's mirror up to date, with `base` too. Gives the commit that the checkout is at.
    pub(super) fn send_checkout(
        &self,
        machine: &Machine,
        git: &Git,
        checkout: &Repository,
        base: Option<&str>,
        spare: &Path,
    ) -> Result<String> {
        self.send_to_mirror(
            &MirrorPeer { machine, key: &self.mirror_key(machine, checkout)? },
            git,
            &checkout.top,
            base,
            spare,
        )
    }

    fn send_to_mirror(
        &self,
        peer: &MirrorPeer,
        git: &Git,
        top: &Path,
        base: Option<&str>,
        spare: &Path,
    ) -> Result<String> {
        let project = &users_checkout(&self.caller_context.home, top);
        travel::send(git, peer, &Departure { top, base, project }, spare)
    }

    /// Lets the far launch see the checkout at `top` as it is now.
    pub(in crate::ops) fn refresh_mirror(&self, work: &FarWork, top: &Path, spare: &Path) -> Result<String> {
        self.send_to_mirror(
            &MirrorPeer { machine: &work.machine, key: &work.key },
            &self.git_for(&work.manifest)?,
            top,
            None,
            spare,
        )
    }

    /// This side's manifest of a worktree that `machine` has described, if this side has sent it there.
    fn manifest_away(&self, machine: &Machine, far: &Worktree) -> Result<Option<Manifest>> {
        let key = far.repository.file_name().and_then(|name| name.to_str()).unwrap_or_default();
        let project =
            key.strip_suffix(&self.key_end(machine)?).filter(|project| is_name(project) && is_name(&far.name));
        let here = project.map(|project| self.caller_context.home.worktrees().join(project).join(&far.name));
        Ok(here.and_then(|here| Manifest::of_away(&here, &machine.name)))
    }

    /// The work of a launch on `machine`. That of one which another computer has launched is for the caller's checkout,
    /// if it `may_be_anothers`.
    pub(in crate::ops) fn far_work(
        &self,
        machine: &Machine,
        record: &Record,
        may_be_anothers: bool,
    ) -> Result<FarWork> {
        let (home, label) = (&self.caller_context.home, record.name.as_ref().unwrap_or(&record.launch_id));
        let refuse =
            |why: &str, cure: &str| Error::new(ErrorKind::WrongState, format!("{label} {why}")).with_cure(cure);
        let far =
            record.worktree.as_ref().ok_or_else(|| refuse("has no worktree", "Launch it from a git checkout."))?;
        let key = far.repository.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let of_caller = || {
            let checkout = repository_at(home, self.caller_context.cwd.as_ref().filter(|_| may_be_anothers)?)?;
            let source = Source::at(&self.launcher().git(&self.config().ok()?, false).ok()?, &checkout.top).ok()?;
            source.find(far.base.as_ref().filter(|base| base.len() >= 40)?).ok()??;
            let here = worktree::locate(home, &checkout, &far.name).ok()?;
            let new = || {
                Manifest::new_away(
                    Worktree { branch: format!("muster/{}", far.name), ..here.clone() },
                    &checkout,
                    &machine.name,
                )
            };
            Manifest::of_away(&here.path, &machine.name)
                .or_else(|| Some(new()).filter(|new| new.save_away().or_trace("note a worktree").is_some()))
        };
        let manifest = self.manifest_away(machine, far)?.or_else(of_caller).ok_or_else(|| {
            refuse(
                "was not launched from this machine, or has been pruned",
                "Run this in a checkout that has the commit that it started from.",
            )
        })?;
        Ok(FarWork { machine: machine.clone(), id: machine.own_id(&record.launch_id), manifest, key })
    }

    /// Does `act` for the launch `id`, if it has a worktree that came from here. It blocks.
    fn with_far_work(&self, machine: &Machine, id: &str, act: impl FnOnce(FarWork, &Path) -> Result<()>) -> Result<()> {
        let record: Record = machine.ask_now(Call::Show { id: id.to_owned() })?;
        match self.far_work(machine, &record, false) {
            Ok(work) if record.worktree.as_ref().is_some_and(|far| far.base.is_some()) => {
                self.with_spare_dir(|spare| act(work, spare))
            }
            Ok(_) => Ok(()),
            // It has no worktree, or none from here.
            Err(error) if error.kind() == ErrorKind::WrongState => Ok(()),
            Err(error) => {
                tracing::warn!(%error, "this side's part of a worktree cannot be found");
                Ok(())
            }
        }
    }

    /// Readies a far launch for a message: "rebase on main" must see today's main. Only a machine that is away fails it.
    pub(in crate::ops) async fn before_far_message(&self, machine: &Machine, id: &str) -> Result<()> {
        let (machine, id) = (machine.clone(), id.to_owned());
        self.blocking(move |muster| {
            muster.with_far_work(&machine, &id, |work, spare| {
                muster.refresh_mirror(&work, &work.manifest.worktree.repository, spare).or_trace("update a mirror");
                Ok(())
            })
        })
        .await
    }

    /// Brings a far launch's branch into the checkout. It blocks.
    pub(in crate::ops) fn fetch_branch(&self, machine: &Machine, id: &str) -> Result<()> {
        self.with_far_work(machine, id, |mut work, spare| {
            let (git, top) = (self.git_for(&work.manifest)?, work.manifest.worktree.repository.clone());
            work.fetch(&git, &top, &mut work.ask(false)?.offer, spare).map(drop)
        })
    }

    /// A commit in the checkout of `source` with all of a far launch's work, for another worktree to start from.
    pub(in crate::ops) fn far_base(
        &self,
        machine: &Machine,
        id: &str,
        source: &Source,
        spare: &Path,
    ) -> Result<String> {
        let mut work = self.far_work(machine, &machine.ask_now(Call::Show { id: id.to_owned() })?, true)?;
        if !work.manifest.is_from(source.repository()) {
            return Err(Error::usage(
                format!("{id} works on another repository"),
                "Name a launch that has worked on this one.",
            ));
        }
        let WorkOffer { job, mut offer, .. } = work.ask(true)?;
        let fetched = work.fetch(&self.git_for(&work.manifest)?, &source.repository().top, &mut offer, spare)?;
        fetched.map(|fetched| fetched.commit).ok_or_else(|| job.is_unfinished(&offer.unfinished.unwrap_or_default()))
    }

    /// Prunes on `machine`, and removes what is here of the worktrees that go. It blocks.
    pub(in crate::ops) fn prune_on(&self, machine: &Machine, options: Prune) -> Result<Pruned> {
        let (force, dry_run) = (options.force, options.dry_run);
        let (mut pruned, gone): (Pruned, Vec<Worktree>) = machine.ask_now(Call::Prune { options })?;
        for far in gone.iter().filter(|_| !dry_run && !machine.is_local()) {
            if let Some(manifest) = self.manifest_away(machine, far)?
                && let Some(name) = manifest.remove_away(&self.git_for(&manifest)?, force)?
            {
                pruned.keep(
                    &manifest.worktree.repository,
                    format_args!("its {name} has commits that no other branch has"),
                );
            }
        }
        Ok(pruned)
    }

    /// On the far side.
    pub(super) async fn serve_mirror(
        &self,
        key: &str,
        request: MirrorRequest,
        streams: &mut Streams<'_>,
    ) -> Result<MirrorReply> {
        let home = &self.caller_context.home;
        let mut upload = unnamed_file(&home.worktrees())?;
        loop {
            match streams.receive().await {
                Some(Frame::Data(_, bytes)) => upload.write_all(&bytes).context("keep what is sent")?,
                Some(Frame::End) => break,
                _ => return Err(Error::new(ErrorKind::Unreachable, "the link was closed")),
            }
        }
        Mirror::at(home, key)?.answer(&self.launcher().git(&self.config()?, false)?, request, upload, streams)
    }

    /// On the far side.
    pub(super) fn offer_work(&self, id: &str, is_whole: bool) -> Result<WorkOffer> {
        let entry = self.find_by(id, Names::Whole)?;
        let mut manifest = self.worktree_of(&entry)?.ok_or_else(|| crate::ops::merge::not_begun(&entry))?;
        if is_whole {
            self.require_at_rest(&manifest)?;
        }
        let (git, job, latest) = (self.git_for(&manifest)?, self.job_of(&entry)?, self.latest_in_commands(&entry));
        let is_at_work = self.at_work_in(&manifest)?.is_some();
        let offer = self.with_spare_dir(|spare| manifest.offer(&git, is_whole.then_some(&job), is_at_work, spare))?;
        Ok(WorkOffer { job, failed_check: self.failed_check(&entry)?, latest, offer })
    }

    /// On the far side.
    pub(super) fn note_far_merge(&self, id: &str, receipt: Receipt, commit: String) -> Result<()> {
        let entry = self.find_by(id, Names::Whole)?;
        self.worktree_of(&entry)?.map(|mut manifest| manifest.note_merge(receipt, commit)).transpose()?;
        self.mark_merged(&entry)
    }
}
