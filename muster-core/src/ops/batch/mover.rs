//! The process that takes a batch's queued jobs to a slot that has come free on another machine.
//!
//! It lasts while such a job is queued. If it is killed, or this machine sleeps, each job runs where it is.

use std::collections::{BTreeSet, HashMap};
use std::io::{self, Write};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::FileJob;
use super::spread::Terms;
use crate::config::Config;
use crate::error::{ErrorContext, ErrorKind, Result, Trace};
use crate::host::Hosts;
use crate::launch::{CallerContext, executable, handover};
use crate::model::address::slug;
use crate::model::choice::State;
use crate::model::record::Record;
use crate::ops::far::{Call, Ledger};
use crate::ops::{Muster, Prune};
use crate::sys::checkpoint;
use crate::sys::process::start_own_session;
use crate::worktree::start::Source;
use crate::worktree::{Manifest, locate, repository_at};

/// Its first argument. The home follows it, only so that `ps` shows whose it is.
pub(crate) const ROLE: &str = "muster-move-jobs";
const PAUSE: Duration = Duration::from_secs(1);
/// How often the jobs themselves are looked at, though no slot is free.
const FULL_LOOK_INTERVAL: Duration = Duration::from_secs(30);
/// How long a machine that may still have queued jobs is waited for.
const LONGEST_OUTAGE: Duration = Duration::from_secs(24 * 3600);

#[derive(Serialize, Deserialize)]
pub(super) struct Movable {
    pub job: FileJob,
    pub allowed: Vec<String>,
}

#[derive(Serialize, Deserialize)]
struct Init {
    caller_context: CallerContext,
    /// The text of the config as it was.
    config: String,
    ticket: uuid::Uuid,
    terms: Terms,
    jobs: Vec<Movable>,
}

/// Starts one in the place of any that the group has.
pub(super) fn start(
    muster: &Muster,
    config: &Config,
    ledger: &mut Ledger,
    terms: Terms,
    mut jobs: Vec<Movable>,
) -> Result<()> {
    ledger.mover = (!jobs.is_empty()).then(uuid::Uuid::new_v4);
    ledger.save()?;
    let Some(ticket) = ledger.mover else { return Ok(()) };
    fix_starts(muster, config, &mut jobs)?;
    let caller_context = CallerContext::clone(&muster.caller_context);
    let init = handover::seal(Init { caller_context, config: config.source.clone(), ticket, terms, jobs });
    let mut command = Command::new(executable()?);
    command.arg(ROLE).arg(muster.home()).env_clear().current_dir("/");
    let mut spawn = || {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
        child.stdin.take().expect("it was piped").write_all(&serde_json::to_vec(&init)?)?;
        std::thread::spawn(move || child.wait().or_trace("wait for the mover"));
        io::Result::Ok(())
    };
    spawn().context("start the process that moves queued jobs")
}

/// A job starts from the same commit wherever it goes, though the checkout has moved on by then.
fn fix_starts(muster: &Muster, config: &Config, jobs: &mut [Movable]) -> Result<()> {
    let (git, mut commits) = (muster.launcher().git(config, false)?, HashMap::new());
    for Movable { job: FileJob { request, .. }, .. } in jobs {
        let key = (request.cwd.clone(), request.project.clone(), request.base.clone());
        if !commits.contains_key(&key) {
            let checkout = repository_at(&muster.caller_context.home, &muster.launcher().directory(config, request)?);
            let source = checkout.map(|checkout| Source::at(&git, &checkout.top)).transpose()?;
            let commit = source.map(|source| source.find(request.base.as_deref().unwrap_or("HEAD"))).transpose()?;
            commits.insert(key.clone(), commit.flatten());
        }
        request.base = commits[&key].clone().or(request.base.take());
    }
    Ok(())
}

struct Mover {
    muster: Muster,
    config: Config,
    ticket: uuid::Uuid,
    terms: Terms,
    jobs: Vec<Movable>,
}

/// The `main` of the [`ROLE`].
pub(crate) fn serve(hosts: &Hosts) -> Result<()> {
    start_own_session().context("start a session")?;
    let Init { caller_context, config, ticket, terms, jobs } =
        handover::open(serde_json::from_reader(io::stdin().lock()).map_err(io::Error::from))?;
    crate::sys::log::to_file(&caller_context.env, Ledger::log_of_mover(&caller_context.home, &terms.group)?);
    let config = Config::parse(&config).map_err(|cause| crate::Error::new(ErrorKind::Config, cause))?;
    let _moving_guard = Ledger::begin_moving(&caller_context.home, &terms.group)?;
    let mut mover = Mover { muster: Muster::of(caller_context, hosts.clone()), config, ticket, terms, jobs };
    let (mut looked_at, mut all_answered_at) = (Instant::now(), Instant::now());
    while !mover.jobs.is_empty() && mover.ledger(Ledger::read)?.is_some() && all_answered_at.elapsed() < LONGEST_OUTAGE
    {
        std::thread::sleep(PAUSE);
        let survey = mover.muster.survey(&mover.config, mover.machines(), None);
        let loads = || survey.loads.values().flatten();
        if loads().count() == survey.loads.len() {
            all_answered_at = Instant::now();
        }
        if loads().any(|load| load.free > 0)
            || loads().all(|load| load.waiting == 0)
            || looked_at.elapsed() > FULL_LOOK_INTERVAL
        {
            mover.fill_free_slots().or_trace("move queued jobs");
            looked_at = Instant::now();
        }
    }
    if let Some(mut ledger) = mover.ledger(Ledger::lock)? {
        ledger.mover = None;
        ledger.save()?;
    }
    Ok(())
}

impl Mover {
    /// `None` once the ledger names another mover, or none.
    fn ledger(&self, open: fn(&crate::sys::paths::Home, &str) -> Result<Ledger>) -> Result<Option<Ledger>> {
        let home = &self.muster.caller_context.home;
        Ok(Some(open(home, &self.terms.group)?).filter(|ledger| ledger.mover == Some(self.ticket)))
    }

    fn machines(&self) -> BTreeSet<&str> {
        self.jobs.iter().flat_map(|movable| &movable.allowed).map(String::as_str).collect()
    }

    /// Fills the free slots, and forgets the jobs that have started.
    fn fill_free_slots(&mut self) -> Result<()> {
        let Some(placed) = self.ledger(Ledger::read)? else { return Ok(()) };
        let loads = self.muster.survey(&self.config, self.machines(), Some(&self.terms.group)).loads;
        let mut free: HashMap<&String, usize> =
            loads.iter().filter_map(|(name, load)| Some((name, load.as_ref().ok()?.free))).collect();
        let queued: HashMap<(&String, &String), &Option<String>> = loads
            .iter()
            .flat_map(|(name, load)| load.iter().flat_map(|load| &load.movable).map(move |(job, id)| ((name, job), id)))
            .collect();
        for mut movable in std::mem::take(&mut self.jobs) {
            let Some(at) = placed.place_of(&movable.job.name) else { continue };
            let launch = queued.get(&(&at.machine, &movable.job.name.to_ascii_lowercase())).copied();
            match (loads.get(&at.machine), launch) {
                (Some(Err(_)), _) => {}
                (Some(Ok(_)), _) if !at.is_handed_over => {
                    if let Err(error) = self.hand_over(&movable.job, &at.machine) {
                        tracing::warn!(%error, job = movable.job.name, "a job could not be handed over");
                        if error.kind() != ErrorKind::Unreachable {
                            // The report names it, and the next run of the batch places it.
                            continue;
                        }
                    }
                }
                (_, None) => continue,
                (_, Some(None)) => {}
                (_, Some(Some(id))) => {
                    let is_open = |name: &&String| **name != at.machine && free.get(name).is_some_and(|free| *free > 0);
                    if let Some(to) = movable.allowed.iter().filter(is_open).max_by_key(|name| free[name]).cloned() {
                        match self.move_job(&movable.job, id, &at.machine, &to) {
                            Ok(()) => {
                                free.iter_mut().filter(|(name, _)| ***name == to).for_each(|(_, free)| *free -= 1)
                            }
                            Err(error) if error.kind() == ErrorKind::Unreachable => free.retain(|name, _| **name != to),
                            Err(error) => {
                                tracing::warn!(%error, job = movable.job.name, to, "a job cannot go to that machine");
                                movable.allowed.retain(|name| *name != to);
                            }
                        }
                    }
                }
            }
            self.jobs.push(movable);
        }
        Ok(())
    }

    fn parcel(&self, job: &FileJob, to: &str) -> Result<super::spread::Parcel> {
        self.muster.parcel(&self.config, to, &self.terms.group, std::slice::from_ref(job), &[0])
    }

    /// For a job that a move has left between two machines.
    fn hand_over(&self, job: &FileJob, to: &str) -> Result<()> {
        let Some(mut ledger) = self.ledger(Ledger::lock)? else { return Ok(()) };
        self.parcel(job, to)?.hand_over(&self.terms)?;
        ledger.place(&job.name, to, true);
        ledger.save()
    }

    /// At each step the ledger names the only machine that may have the job.
    fn move_job(&self, job: &FileJob, id: &str, from: &str, to: &str) -> Result<()> {
        let parcel = self.parcel(job, to)?;
        parcel.check(&self.terms)?;
        let Some(mut ledger) = self.ledger(Ledger::lock)? else { return Ok(()) };
        let mut place = |machine: &str, is_handed_over: bool| {
            ledger.place(&job.name, machine, is_handed_over);
            ledger.save()
        };
        let checkpoint = |step| checkpoint::reach_blocking(&self.muster.caller_context.env, step);
        place(from, false)?;
        checkpoint("moving-noted");
        if !self.muster.machine(&self.config, from)?.ask_now::<bool>(Call::Withdraw { id: id.to_owned() })? {
            return place(from, true);
        }
        checkpoint("moving-withdrawn");
        self.forget_worktree(job, from).or_trace("forget a worktree that was never made");
        place(to, false)?;
        match parcel.hand_over(&self.terms) {
            Ok(_) => {
                checkpoint("moving-arrived");
                place(to, true)
            }
            // It may have arrived all the same.
            Err(error) if error.kind() == ErrorKind::Unreachable => Err(error),
            Err(error) if self.has_taken(job, to)? => place(to, true).and(Err(error)),
            Err(error) => place(from, false).and(Err(error)),
        }
    }

    /// After a hand-over that gave an error. The record of a job that could not even be queued is removed.
    fn has_taken(&self, job: &FileJob, name: &str) -> Result<bool> {
        let machine = self.muster.machine(&self.config, name)?;
        let records: Vec<Record> = match machine.ask_now(Call::Group { name: self.terms.group.clone() }) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(false),
            records => records?,
        };
        let slug = slug(&job.name);
        match records.into_iter().find(|record| record.name.as_ref() == Some(&slug)) {
            Some(record) if record.state == State::Failed => {
                let options = Prune { ids: vec![machine.own_id(&record.launch_id)], ..Prune::default() };
                self.muster.prune_on(&machine, options).map(|_| false)
            }
            found => Ok(found.is_some()),
        }
    }

    fn forget_worktree(&self, job: &FileJob, machine: &str) -> Result<()> {
        let home = &self.muster.caller_context.home;
        let Some(checkout) = repository_at(home, &self.muster.launcher().directory(&self.config, &job.request)?) else {
            return Ok(());
        };
        let here = locate(home, &checkout, &job.worktree(&self.terms.group))?;
        Manifest::of_away(&here.path, machine).map_or(Ok(()), |manifest| manifest.discard_away())
    }
}
