//! A batch on several machines.
//!
//! Every job is handed over at once, so that the night goes on while this machine sleeps. Free slots are filled first.
//! The rest are queued by each machine's size, and [`mover`](super::mover) takes them to a slot that comes free elsewhere.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::mover::{self, Movable};
use super::{Batch, BatchFile, BatchJob, BatchOptions, FileJob};
use crate::config::{ALL, Config};
use crate::error::{Error, ErrorKind, Result};
use crate::launch::group_name;
use crate::model::choice::BatchAction;
use crate::model::limits::LimitOptions;
use crate::model::record::LOCAL;
use crate::ops::Muster;
use crate::ops::far::{Call, Ledger, Load, Machine, Sender, side_by_side};
use crate::worktree::Manifest;

/// What all jobs of a batch have in common.
#[derive(Clone, serde::Serialize, serde::Deserialize)]
pub(super) struct Terms {
    pub group: String,
    /// The limits from the user's own flags.
    pub limits: LimitOptions,
    pub on_exit: Option<String>,
}

/// Jobs that come after one another, and so go to one machine.
struct Family {
    /// Their places in the batch.
    jobs: Vec<usize>,
    /// The machines that all of them may go to, in the order given.
    allowed: Vec<String>,
}

/// Jobs that are ready for one machine, which has their commits.
pub(super) struct Parcel {
    machine: Machine,
    jobs: Vec<FileJob>,
    manifests: Vec<Manifest>,
    warnings: Vec<String>,
}

impl Parcel {
    pub fn check(&self, terms: &Terms) -> Result<Batch> {
        self.ask(terms, true)
    }

    pub fn hand_over(&self, terms: &Terms) -> Result<Batch> {
        self.manifests.iter().try_for_each(Manifest::save_away).and_then(|()| self.ask(terms, false))
    }

    fn ask(&self, terms: &Terms, dry_run: bool) -> Result<Batch> {
        let Terms { group, limits, on_exit } = terms.clone();
        let batch: Batch =
            self.machine.ask_now(Call::Batch { group, jobs: self.jobs.clone(), limits, on_exit, dry_run })?;
        match batch.jobs.iter().map(|job| &job.name).eq(self.jobs.iter().map(|job| &job.name)) {
            true => Ok(batch),
            false => Err(self.machine.unreadable("it has other jobs than it was given")),
        }
    }
}

/// The machine of `allowed` that has the most free slots, or else the shortest queue for its size.
fn least_loaded<'a>(allowed: &'a [String], loads: &BTreeMap<String, Result<Load>>) -> Option<&'a String> {
    let answered = allowed.iter().filter_map(|name| Some((name, loads.get(name)?.as_ref().ok()?)));
    let burden = |load: &Load| (std::cmp::Reverse(load.free), (load.waiting as f64 + 1.0) / load.slots as f64);
    answered
        .min_by(|(_, one), (_, other)| burden(one).partial_cmp(&burden(other)).unwrap_or(std::cmp::Ordering::Equal))
        .map(|(name, _)| name)
}

impl Muster {
    /// Whether any job is to be on another machine, or has been.
    pub(super) fn is_spread(&self, file: &BatchFile) -> Result<bool> {
        let is_far = |job: &FileJob| job.request.on.as_ref().is_some_and(|on| !on.trim().eq_ignore_ascii_case(LOCAL));
        Ok(file.jobs.iter().any(is_far)
            || self.in_scope().is_some()
            || !Ledger::read(&self.caller_context.home, &file.group)?.jobs.is_empty())
    }

    fn families(&self, config: &Config, jobs: &[FileJob]) -> Result<Vec<Family>> {
        let (mut families, mut family_of) = (Vec::<(Vec<usize>, Option<Vec<String>>)>::new(), Vec::new());
        let mut lists = HashMap::new();
        for (index, job) in jobs.iter().enumerate() {
            let own = job.after.map_or(families.len(), |first| family_of[first]);
            family_of.push(own);
            families.resize_with(families.len().max(own + 1), Default::default);
            let (members, allowed) = &mut families[own];
            members.push(index);
            let Some(on) = &job.request.on else { continue };
            if !lists.contains_key(on) {
                let names = match on.trim().eq_ignore_ascii_case(ALL) {
                    true => self.on(ALL).map(|all| all.machine_names()),
                    false => on.split(',').map(|name| Ok(self.machine(config, name)?.name)).collect(),
                };
                lists.insert(on, names.map_err(|error| job.blame(error))?);
            }
            let allowed = allowed.get_or_insert_with(|| lists[on].clone());
            allowed.retain(|name| lists[on].contains(name));
            if allowed.is_empty() {
                let message = "it has no machine in common with the jobs that `after` ties it to";
                return Err(job.blame(Error::usage(message, "Give them the same `on`.")));
            }
        }
        Ok(families
            .into_iter()
            .map(|(jobs, allowed)| Family { jobs, allowed: allowed.unwrap_or_else(|| self.machine_names()) })
            .collect())
    }

    /// Readies the jobs at `places`, which hold each one that they come after, for the machine `name`.
    pub(super) fn parcel(
        &self,
        config: &Config,
        name: &str,
        group: &str,
        all: &[FileJob],
        places: &[usize],
    ) -> Result<Parcel> {
        let machine = self.machine(config, name)?;
        let mut sender = Sender::new(self, config, &machine);
        let mut jobs = Vec::new();
        for place in places {
            let mut job = all[*place].clone();
            job.after = job.after.and_then(|first| places.binary_search(&first).ok());
            job.request.on = None;
            if !machine.is_local() {
                job.request.worktree = Some(job.worktree(group));
                job.origin = sender.send(&mut job.request).map_err(|error| match error.kind() {
                    ErrorKind::Unreachable => error,
                    _ => all[*place].blame(error),
                })?;
            }
            jobs.push(job);
        }
        Ok(Parcel { manifests: sender.manifests, warnings: sender.warnings, machine, jobs })
    }

    /// The machine that a family is on already, or may be.
    fn machine_of_family(
        &self,
        config: &Config,
        file: &BatchFile,
        family: &Family,
        ledger: &Ledger,
        survey: &Survey,
    ) -> Option<String> {
        let names = || family.jobs.iter().map(|job| file.jobs[*job].name.to_ascii_lowercase());
        let found = names().find_map(|name| survey.holders.get(&name));
        // One that a machine has not heard of can go anywhere.
        let is_binding = |placed: &&crate::ops::far::Placed| {
            placed.is_handed_over || !survey.loads.get(&placed.machine).is_some_and(Result::is_ok)
        };
        let placed = names().find_map(|name| ledger.place_of(&name).filter(is_binding));
        let machine = placed.map(|placed| &placed.machine).or(found)?;
        let is_yet_to_start = || {
            let terms = Terms { group: file.group.clone(), limits: LimitOptions::default(), on_exit: None };
            let checked = self
                .parcel(config, machine, &file.group, &file.jobs, &family.jobs)
                .and_then(|parcel| parcel.check(&terms));
            checked.is_ok_and(|batch| batch.jobs.iter().all(|job| job.action == BatchAction::Start))
        };
        (family.allowed.contains(machine) || found == Some(machine) || !is_yet_to_start()).then(|| machine.clone())
    }

    /// Shares the jobs out among their machines, and hands them over. It blocks.
    pub(super) fn spread(&self, mut file: BatchFile, options: &BatchOptions) -> Result<Batch> {
        let (config, home, dry_run) = (self.config()?, &self.caller_context.home, options.dry_run);
        file.group = group_name(&file.group)?;
        let terms = Terms {
            group: file.group.clone(),
            limits: options.defaults.limits.clone(),
            on_exit: options.defaults.on_exit.clone(),
        };
        let families = self.families(&config, &file.jobs)?;
        let mut ledger = if dry_run { Ledger::read(home, &file.group) } else { Ledger::lock(home, &file.group) }?;
        let placed = file.jobs.iter().filter_map(|job| Some(&ledger.place_of(&job.name)?.machine));
        let names = families.iter().flat_map(|family| &family.allowed).chain(placed).map(String::as_str).chain([LOCAL]);
        let mut survey = self.survey(&config, names.collect(), Some(&file.group));

        let mut shares: BTreeMap<String, Vec<usize>> = BTreeMap::new();
        for family in &families {
            let name = self.machine_of_family(&config, &file, family, &ledger, &survey).unwrap_or_else(|| {
                let name = least_loaded(&family.allowed, &survey.loads).unwrap_or(&family.allowed[0]);
                if let Some(Ok(load)) = survey.loads.get_mut(name) {
                    if load.free > 0 { load.free -= 1 } else { load.waiting = load.waiting.saturating_add(1) }
                }
                name.clone()
            });
            shares.entry(name).or_default().extend(&family.jobs);
        }
        shares.values_mut().for_each(|places| places.sort_unstable());
        let mut outcomes = side_by_side(&shares, |(name, places)| {
            survey.loads[name].as_ref().map_err(|error| error.clone().of_kind(ErrorKind::Unreachable))?;
            let parcel = self.parcel(&config, name, &file.group, &file.jobs, places)?;
            parcel.check(&terms).map(|batch| (parcel, batch))
        });
        // Nothing starts if a job is wrong. A machine that is away keeps only its own jobs from starting.
        let errors: Vec<&Error> = outcomes.iter().filter_map(|outcome| outcome.as_ref().err()).collect();
        if let Some(error) =
            errors.iter().find(|error| error.kind() != ErrorKind::Unreachable || errors.len() == outcomes.len())
        {
            return Err(Error::clone(error));
        }
        let cursor = self.store()?.last_cursor()?;
        if !dry_run {
            let note = |ledger: &mut Ledger, outcomes: &[Result<(Parcel, Batch)>], is_handed_over: bool| {
                for ((name, places), _) in shares.iter().zip(outcomes).filter(|(_, outcome)| outcome.is_ok()) {
                    for job in places.iter().map(|place| &file.jobs[*place].name) {
                        let was =
                            ledger.place_of(job).is_some_and(|placed| placed.is_handed_over && placed.machine == *name);
                        ledger.place(job, name, is_handed_over || was);
                    }
                }
                ledger.save()
            };
            note(&mut ledger, &outcomes, false)?;
            outcomes = side_by_side(outcomes, |outcome| {
                outcome.and_then(|(parcel, _)| parcel.hand_over(&terms).map(|batch| (parcel, batch)))
            });
            note(&mut ledger, &outcomes, true)?;
        }

        let mut batch = Batch { group: file.group.clone(), dry_run, jobs: Vec::new(), cursor, warnings: Vec::new() };
        let used =
            |name: &&String| families.iter().any(|family| family.allowed.contains(name)) && !shares.contains_key(*name);
        let away = survey.loads.iter().filter(|(name, _)| used(name)).filter_map(|(_, load)| load.as_ref().err());
        batch.warnings.extend(away.map(|error| format!("{}; it gets no job until it answers", error.message())));
        gather(&mut batch, &file.jobs, &shares, outcomes);
        let is_movable = |family: &&Family| {
            family.jobs.len() == 1 && family.allowed.len() > 1 && batch.jobs[family.jobs[0]].action != BatchAction::Done
        };
        let movable = families
            .iter()
            .filter(is_movable)
            .map(|family| Movable { job: file.jobs[family.jobs[0]].clone(), allowed: family.allowed.clone() });
        if !dry_run && let Err(error) = mover::start(self, &config, &mut ledger, terms, movable.collect()) {
            batch.warnings.push(format!("queued jobs stay on their machines, since {error}"));
        }
        Ok(batch)
    }

    pub(super) fn survey(&self, config: &Config, names: BTreeSet<&str>, group: Option<&str>) -> Survey {
        let ask = |name: &str| {
            (
                name.to_owned(),
                self.machine(config, name)
                    .and_then(|machine| machine.ask_now::<Load>(Call::Load { group: group.map(str::to_owned) })),
            )
        };
        let loads: BTreeMap<String, Result<Load>> = side_by_side(names, ask).into_iter().collect();
        let held = loads
            .iter()
            .flat_map(|(name, load)| load.iter().flat_map(|load| &load.jobs).map(|job| (job.clone(), name.clone())));
        Survey { holders: held.collect(), loads }
    }
}

/// What the machines have said of themselves.
pub(super) struct Survey {
    pub loads: BTreeMap<String, Result<Load>>,
    /// The machine of each job that one has, by the job's name in small letters.
    holders: HashMap<String, String>,
}

/// Puts what each machine has said of its share into `batch`, in the order of `jobs`.
fn gather(
    batch: &mut Batch,
    jobs: &[FileJob],
    shares: &BTreeMap<String, Vec<usize>>,
    outcomes: Vec<Result<(Parcel, Batch)>>,
) {
    let mut told = BTreeMap::new();
    for ((name, places), outcome) in shares.iter().zip(outcomes) {
        let unsent = |place: &usize| BatchJob {
            name: jobs[*place].name.clone(),
            machine: None,
            action: BatchAction::Unsent,
            launch_id: None,
            verdict: None,
            runtime: jobs[*place].request.runtime.clone(),
            check: jobs[*place].request.check.clone(),
            after: jobs[*place].after.map(|first| jobs[first].name.clone()),
        };
        let (share, warnings) = match outcome {
            Ok((parcel, theirs)) => (theirs.jobs, [parcel.warnings, theirs.warnings].concat()),
            Err(error) => (places.iter().map(unsent).collect(), vec![format!("{error} Then run the batch again.")]),
        };
        told.extend(
            places.iter().zip(share).map(|(place, job)| (*place, BatchJob { machine: Some(name.clone()), ..job })),
        );
        for warning in warnings {
            if !batch.warnings.contains(&warning) {
                batch.warnings.push(warning);
            }
        }
    }
    batch.jobs = told.into_values().collect();
}
