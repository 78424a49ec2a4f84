//! `run --on`: what is sent ahead of a launch, and what the far side makes of that.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use super::adopt::Reply;
use super::call::{Call, Origin};
use super::ledger::Ledger;
use super::machine::Machine;
use crate::config::project::Project;
use crate::config::{ALL, Config};
use crate::error::{Error, ErrorKind, Result, Trace};
use crate::git::Repository;
use crate::launch::OnStep;
use crate::link::{Frame, Streams};
use crate::model::choice::GitMode;
use crate::model::id::LaunchId;
use crate::model::record::{LOCAL, Record, Worktree};
use crate::model::request::Request;
use crate::model::text::digest;
use crate::ops::Muster;
use crate::ops::base::left_behind;
use crate::worktree::start::Source;
use crate::worktree::travel::Mirror;
use crate::worktree::{self, Manifest, repository_at, users_checkout};
use crate::{Preview, Step};

/// Readies requests for one machine. Each commit is sent once, however many start from it. Its methods block.
pub(in crate::ops) struct Sender<'a> {
    muster: &'a Muster,
    config: &'a Config,
    machine: &'a Machine,
    /// By checkout and `base`: the commit that the checkout is at, and `base` as the far side is to take it.
    sent: HashMap<(PathBuf, Option<String>), (String, Option<String>)>,
    /// Those of the worktrees that are new.
    pub manifests: Vec<Manifest>,
    pub warnings: Vec<String>,
}

impl<'a> Sender<'a> {
    pub fn new(muster: &'a Muster, config: &'a Config, machine: &'a Machine) -> Self {
        Self { muster, config, machine, sent: HashMap::new(), manifests: Vec::new(), warnings: Vec::new() }
    }

    /// Sends what the worktree of `request` starts from, if it has one. `request` then names nothing on this machine.
    pub fn send(&mut self, request: &mut Request) -> Result<Option<Origin>> {
        let (home, machine) = (&self.muster.caller_context.home, &self.machine.name);
        let is_asked =
            request.worktree.is_some() || request.git.is_some() || request.base.is_some() || request.branch.is_some();
        let is_in_checkout =
            || self.muster.caller_context.cwd.as_ref().and_then(|cwd| repository_at(home, cwd)).is_some();
        if !is_asked && (request.cwd.is_some() || request.project.is_some() || !is_in_checkout()) {
            return Ok(None);
        }
        let dir = self.muster.launcher().directory(self.config, request)?;
        let checkout = repository_at(home, &dir).ok_or_else(|| {
            let cure = "Leave out `--worktree`, `--git`, `--base` and `--branch`; `--cwd` is then a directory there.";
            Error::usage(format!("{} is not in a git checkout", dir.display()), cure)
        })?;
        // A retry under the same key must ask for the same.
        let unique = digest(request.request_key.as_deref().unwrap_or_default().as_bytes());
        let name = request.worktree.clone().filter(|name| !name.is_empty());
        let name =
            name.unwrap_or_else(|| worktree::made_up_name(request.name.as_ref().unwrap_or(&request.runtime), &unique));
        let here = worktree::locate(home, &checkout, &name)?;
        let known = Manifest::of_away(&here.path, machine);
        let key = (checkout.top.clone(), request.base.clone());
        if !self.sent.contains_key(&key) {
            let sent = self.send_commits(&checkout, request, known.is_none())?;
            self.sent.insert(key.clone(), sent);
        }
        let (head, base) = self.sent[&key].clone();
        let git = request.git.or(known.as_ref().map(|known| known.worktree.git)).unwrap_or(GitMode::Private);
        if known.is_none() {
            let branch = request.branch.clone().unwrap_or(format!("muster/{name}"));
            self.manifests.push(Manifest::new_away(Worktree { branch, git, ..here }, &checkout, machine));
        }
        *request = Request { cwd: None, project: None, worktree: Some(name), git: Some(git), base, ..request.clone() };
        let below = dir.strip_prefix(&checkout.top).unwrap_or(Path::new("")).to_owned();
        Ok(Some(Origin { mirror: self.muster.mirror_key(self.machine, &checkout)?, below, head }))
    }

    fn send_commits(
        &mut self,
        checkout: &Repository,
        request: &Request,
        is_new: bool,
    ) -> Result<(String, Option<String>)> {
        let muster = self.muster;
        let settings =
            Project::load(&users_checkout(&muster.caller_context.home, &checkout.top))?.worktree(self.config);
        let git = muster.launcher().git(self.config, false)?;
        let source = Source::at(&git, &checkout.top)?;
        let far_base = request
            .base
            .as_ref()
            .filter(|base| base.contains('@') && source.find(base).is_ok_and(|found| found.is_none()));
        let far_base = far_base.map(|base| muster.far(base)).transpose()?.flatten();
        let far_base = far_base.filter(|(machine, _)| machine.name == self.machine.name).map(|(_, id)| id);
        muster.with_spare_dir(|spare| {
            let base = request.base.as_ref().filter(|_| far_base.is_none());
            let base = base.map(|base| muster.find_base(&git, &source, base, false, spare)).transpose()?;
            if is_new && request.base.is_none() {
                source.require_settled()?;
            }
            if is_new {
                self.warnings
                    .extend(source.uncommitted(spare).or_trace("look for uncommitted changes").and_then(left_behind));
            }
            if is_new && !settings.copy.is_empty() {
                let patterns = settings.copy.join(", ");
                self.warnings
                    .push(format!("the files of `[worktree] copy` may be secret, and do not travel: {patterns}"));
            }
            let head = muster.send_checkout(self.machine, &git, checkout, base.as_deref(), spare)?;
            Ok((head, base.or(far_base.clone())))
        })
    }
}

impl Muster {
    /// The other machine that `request` is for. It no longer names one afterwards.
    pub(in crate::ops) fn destination(&self, request: &mut Request) -> Result<Option<Machine>> {
        let Some(name) = request.on.take() else { return Ok(self.only_machine().cloned()) };
        self.require_local("choose a machine with `on`")?;
        if name.contains(',') || name.trim().eq_ignore_ascii_case(ALL) {
            return Err(Error::usage(
                "a launch goes to one machine",
                "Name that one. `muster batch` spreads jobs over several.",
            ));
        }
        Ok(Some(self.machine(&self.config()?, &name)?).filter(|machine| !machine.is_local()))
    }

    /// `after` as the machine `name` knows it. A launch cannot wait for one on another.
    pub(in crate::ops) fn after_on(&self, name: &str, after: &str) -> Result<String> {
        match self.far(after)? {
            Some((machine, id)) if machine.name == name => Ok(id),
            None if name == LOCAL || !after.contains('@') => Ok(after.to_owned()),
            _ => Err(Error::usage(
                format!("`--after {after}` is on another machine than this launch"),
                "Launch both on one, or `muster wait` for it and then pass it as `--base`.",
            )),
        }
    }

    pub(in crate::ops) async fn run_on(
        &self,
        machine: Machine,
        mut request: Request,
        on_step: OnStep<'_>,
    ) -> Result<Record> {
        let (open, app) = (std::mem::take(&mut request.open), request.terminal.take());
        if open {
            self.choose_viewer(self.launcher().env(&self.config()?, &crate::launch::executable()?), app.as_deref())
                .await?;
        }
        let (mut record, warnings): (Record, _) = self.launch_on(&machine, request, false, on_step).await?;
        record.warnings.extend(warnings);
        if open && !record.state.has_ended() && record.state != crate::State::Queued {
            let opened = self.open_far(&machine, &machine.own_id(&record.launch_id), app.as_deref()).await;
            match opened {
                Ok(opened) => record = Record { warnings: record.warnings, ..opened },
                Err(error) => record.warnings.push(format!("its window was not opened: {error}")),
            }
        }
        Ok(record)
    }

    pub(in crate::ops) async fn dry_run_on(&self, machine: Machine, request: Request) -> Result<Preview> {
        let request = Request { open: false, terminal: None, ..request };
        let (mut preview, warnings): (Preview, _) = self.launch_on(&machine, request, true, &|_| {}).await?;
        preview.warnings.extend(warnings);
        Ok(preview)
    }

    /// Gives the far side's reply, and what a person should hear from this side.
    async fn launch_on<T: Reply>(
        &self,
        machine: &Machine,
        mut request: Request,
        dry_run: bool,
        on_step: OnStep<'_>,
    ) -> Result<(T, Vec<String>)> {
        request.first_message().map(|text| crate::model::text::check_message("prompt", text)).transpose()?;
        request.after = request.after.as_ref().map(|after| self.after_on(&machine.name, after)).transpose()?;
        request.request_key.get_or_insert_with(|| LaunchId::random().to_string());
        let far = machine.clone();
        let ready = self.blocking(move |muster| {
            let config = muster.config()?;
            let mut sender = Sender::new(&muster, &config, &far);
            let origin = sender.send(&mut request)?;
            if let Some(group) = request.group.as_ref().filter(|_| !dry_run) {
                let mut ledger = Ledger::lock(&muster.caller_context.home, group)?;
                ledger.machines.insert(far.name.clone());
                ledger.save()?;
            }
            sender.manifests.retain(|_| !dry_run);
            sender.manifests.iter().try_for_each(Manifest::save_away)?;
            Ok((request, origin, sender.manifests, sender.warnings))
        });
        let (request, origin, manifests, warnings) = ready.await?;
        let output = &mut |frame| {
            if let Frame::Note(note) = frame
                && let Some(step) = machine.read::<Step>(note).or_trace("read a step")
            {
                on_step(step);
            }
            Ok(())
        };
        let call = Call::Run {
            on_exit: request.on_exit.clone(),
            request: Box::new(request),
            origin,
            dry_run,
            is_retry: false,
        };
        let reply = machine.call(call, &mut Streams { input: None, output }).await;
        // A launch that has failed may have its worktree all the same.
        if reply
            .as_ref()
            .is_err_and(|error| matches!(error.kind(), ErrorKind::Usage | ErrorKind::Refused | ErrorKind::Unreachable))
        {
            manifests.iter().try_for_each(Manifest::discard_away).or_trace("forget a worktree that was never made");
        }
        Ok((reply?, warnings))
    }

    /// On the far side: has `request` work in the mirror that it comes with.
    pub(super) fn arrive(&mut self, request: &mut Request, origin: Option<Origin>) -> Result<()> {
        if let Some(Origin { mirror, below, head }) = origin {
            let mirror = Mirror::at(&self.caller_context.home, &mirror)?;
            request.cwd = Some(mirror.directory(&below)?);
            self.fleet.heads.insert(mirror.top().to_owned(), head);
        }
        Ok(())
    }
}
