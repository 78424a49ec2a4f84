//! Other machines. Each verb hands an id such as `docs@box` to that machine's [`Client`], and a verb without an id asks
//! every machine in its scope. Whoever uses [`Muster`] needs to know no more than that.

mod adopt;
mod answer;
mod call;
mod cluster;
mod controls;
mod foreground;
#[cfg(any(test, fuzzing))]
mod fuzz;
mod launching;
mod ledger;
mod machine;
mod remote;
mod serve;
mod status;
mod waiting;
mod work;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use serde::{Deserialize, Serialize};

pub(super) use self::adopt::Reply;
pub(super) use self::call::{Call, Load, Origin, Text};
pub(super) use self::foreground::Foreground;
pub(crate) use self::foreground::{ROLE as FOREGROUND_ROLE, serve as serve_foreground};
pub(super) use self::launching::Sender;
pub(super) use self::ledger::{Ledger, Placed};
pub(super) use self::machine::{Machine, data_to};
use self::remote::Remote;
pub(crate) use self::serve::serve as serve_link;
pub use self::status::MachineStatus;
pub(super) use self::work::{FarWork, WorkOffer};
use super::{Muster, executable};
use crate::config::{ALL, Config};
use crate::error::{Error, ErrorKind, Result, choose_from};
use crate::link::Route;
use crate::model::caller::Caller;
use crate::model::record::LOCAL;
use crate::slurm::Cluster;

/// A machine that a result says nothing about.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Unreachable {
    /// Its name.
    pub machine: String,
    /// The cause, and the cure.
    pub error: String,
}

/// Which machines a [`Muster`] acts on, and what it keeps for that.
#[derive(Clone, Default)]
pub(super) struct Fleet {
    scope: Scope,
    /// The machines that have been used, by their names and settings. Each keeps its links open.
    known: Arc<Mutex<HashMap<String, Machine>>>,
    unreachable: Arc<Mutex<Vec<Unreachable>>>,
    on_outage: Option<machine::OutageNotices>,
    /// Set if this machine's launches are Slurm jobs.
    pub cluster: Option<Arc<Cluster>>,
    /// By mirror, the commit that the caller's checkout is at. Another caller may move the mirror's own `HEAD`.
    pub heads: HashMap<PathBuf, String>,
}

#[derive(Clone, Default)]
enum Scope {
    /// This machine, and any other that an id or a group leads to.
    #[default]
    Here,
    /// This machine, and never another.
    Alone,
    One(Machine),
    Many(Vec<Machine>),
}

impl Muster {
    /// The same, for the machine `name` of the config's `[machines]`, for `local`, or for `all`.
    ///
    /// With `all`, a list or a report has what the machines that answer have; see
    /// [`take_unreachable`](Self::take_unreachable). Any other method fails if one does not answer, after it has acted on
    /// the others.
    pub fn on(&self, name: &str) -> Result<Self> {
        let scope = match name.trim().to_ascii_lowercase().as_str() {
            LOCAL => Scope::Alone,
            ALL => {
                let config = self.config()?;
                let names = [LOCAL].into_iter().chain(config.machines.keys().map(|name| &**name));
                Scope::Many(names.map(|name| self.machine(&config, name)).collect::<Result<_>>()?)
            }
            name => Scope::One(self.machine(&self.config()?, name)?),
        };
        Ok(self.with_scope(scope))
    }

    /// The same, for the machines that this one has given jobs of `group`, unless [`on`](Self::on) has named others. The
    /// methods that take a group do this by themselves.
    #[doc(hidden)]
    pub fn on_machines_of(&self, group: &str) -> Result<Self> {
        if !matches!(self.fleet.scope, Scope::Here) || self.caller_context.caller != Caller::Local {
            return Ok(self.clone());
        }
        let ledger = Ledger::read(&self.caller_context.home, group)?;
        if ledger.machines.is_empty() {
            return Ok(self.clone());
        }
        let config = self.config()?;
        let machine = |name: &String| match config.machine(name) {
            Some(_) => self.machine(&config, name),
            None => {
                let why = format!("the machine `{name}` has jobs of the group `{group}`, and is not in config.toml");
                let cure = format!("Name it there again. If it is gone for good, remove {}.", ledger.path().display());
                Ok(Machine::new(name, Error::unavailable(why, cure), None))
            }
        };
        let machines = [Ok(self.this_machine())].into_iter().chain(ledger.machines.iter().map(machine));
        Ok(self.with_scope(Scope::Many(machines.collect::<Result<_>>()?)))
    }

    /// The names of the machines that it acts on.
    #[doc(hidden)]
    pub fn machine_names(&self) -> Vec<String> {
        self.in_scope()
            .map_or_else(|| vec![LOCAL.to_owned()], |machines| machines.iter().map(|it| it.name.clone()).collect())
    }

    /// The machines that have been left out of its lists since the last call. Their launches may well go on.
    pub fn take_unreachable(&self) -> Vec<Unreachable> {
        std::mem::take(&mut self.fleet.unreachable.lock().unwrap_or_else(PoisonError::into_inner))
    }

    /// Has `tell` called, with words for a person, when a method that waits loses a machine and goes on trying.
    #[must_use]
    pub fn with_outage_notices(mut self, tell: impl Fn(&str) + Send + Sync + 'static) -> Self {
        self.fleet.on_outage = Some(Arc::new(tell));
        self
    }

    fn with_scope(&self, scope: Scope) -> Self {
        Self { fleet: Fleet { scope, unreachable: Arc::default(), ..self.fleet.clone() }, ..self.clone() }
    }

    pub(super) fn alone(&self) -> Self {
        self.with_scope(Scope::Alone)
    }

    pub(super) fn this_machine(&self) -> Machine {
        Machine::new(LOCAL, self.alone(), None)
    }

    pub(super) fn machine(&self, config: &Config, name: &str) -> Result<Machine> {
        let name = name.trim().to_ascii_lowercase();
        if name == LOCAL {
            return Ok(self.this_machine());
        }
        self.require_local("use another machine")?;
        let Some(settings) = config.machine(&name) else {
            let known: Vec<&str> = config.machines.keys().map(|name| &**name).chain([LOCAL]).collect();
            let cure = format!("{} [machines.NAME] in config.toml adds one.", choose_from(&name, &known));
            return Err(Error::usage(format!("there is no machine called `{name}`"), cure));
        };
        let context = &self.caller_context;
        let route = Route::of(&name, settings, &executable()?, &context.env, &context.opaque_env);
        let mut known = self.fleet.known.lock().unwrap_or_else(PoisonError::into_inner);
        let new =
            || Machine::new(&name, Remote::of_machine(&name, settings, route, context), self.fleet.on_outage.clone());
        Ok(known.entry(format!("{name} {settings:?}")).or_insert_with(new).clone())
    }

    /// The other machine that `id` is on, with what it is called there.
    pub(super) fn far(&self, id: &str) -> Result<Option<(Machine, String)>> {
        let id = id.trim();
        // A launch's own name may hold an `@`, so only that of a machine counts.
        if let Some((_, name)) = id.rsplit_once('@').filter(|_| self.caller_context.caller == Caller::Local) {
            if name.eq_ignore_ascii_case(LOCAL) {
                return Ok(None);
            }
            let config = match self.config() {
                Err(_) if self.find(id).is_ok() => return Ok(None),
                config => config?,
            };
            if config.machine(name).is_some() {
                // The id in a record has its machine already.
                return Ok(Some((self.machine(&config, name)?, id.trim_end_matches(&format!("@{name}")).to_owned())));
            }
        }
        Ok(self.only_machine().map(|machine| (machine.clone(), id.to_owned())))
    }

    /// The one other machine that it is for.
    pub(super) fn only_machine(&self) -> Option<&Machine> {
        match &self.fleet.scope {
            Scope::One(machine) => Some(machine),
            _ => None,
        }
    }

    /// `None` if that is only this machine.
    pub(super) fn in_scope(&self) -> Option<&[Machine]> {
        match &self.fleet.scope {
            Scope::Here | Scope::Alone => None,
            Scope::One(machine) => Some(std::slice::from_ref(machine)),
            Scope::Many(machines) => Some(machines),
        }
    }

    /// What each machine in its scope says, asked side by side. `None` if that is only this machine.
    pub(super) fn ask_each<T: Reply>(&self, call: &Call) -> Option<Answers<T>> {
        let machines = self.in_scope()?;
        Some(Answers(side_by_side(machines, |machine| (machine.clone(), machine.ask_now(call.clone())))))
    }

    /// The answers that have come. The other machines are noted as unreachable, unless only one was asked for.
    pub(super) fn partial<T>(&self, answers: Answers<T>) -> Result<Vec<T>> {
        if self.only_machine().is_some() {
            return answers.whole();
        }
        let (values, unreachable) = answers.split();
        self.fleet.unreachable.lock().unwrap_or_else(PoisonError::into_inner).extend(unreachable);
        Ok(values)
    }

    /// The launches of each machine in its scope, oldest first. `None` if that is only this machine.
    pub(super) fn records_of_each(&self, call: &Call) -> Option<Result<Vec<crate::Record>>> {
        let lists = self.partial::<Vec<crate::Record>>(self.ask_each(call)?);
        Some(lists.map(|lists| {
            let mut records = lists.concat();
            records.sort_by_key(|record| record.created_at);
            records
        }))
    }
}

/// What each of several machines has said.
pub(super) struct Answers<T>(pub Vec<(Machine, Result<T>)>);

impl<T> Answers<T> {
    /// Leaves out the machines that have no launch in the group that was asked about, unless none has.
    pub fn of_group(mut self) -> Result<Self> {
        let lacks_it = |answer: &Result<T>| answer.as_ref().is_err_and(|error| error.kind() == ErrorKind::NotFound);
        if self.0.iter().all(|(_, answer)| lacks_it(answer)) {
            return self.0.swap_remove(0).1.map(|_| self);
        }
        self.0.retain(|(_, answer)| !lacks_it(answer));
        Ok(self)
    }

    pub fn split(self) -> (Vec<T>, Vec<Unreachable>) {
        let (mut values, mut unreachable) = (Vec::new(), Vec::new());
        for (machine, answer) in self.0 {
            match answer {
                Ok(value) => values.push(value),
                Err(error) => unreachable.push(Unreachable { machine: machine.name, error: error.to_string() }),
            }
        }
        (values, unreachable)
    }

    /// Fails unless every machine has answered.
    pub fn whole(self) -> Result<Vec<T>> {
        self.0.into_iter().map(|(_, answer)| answer).collect()
    }

    /// As [`Self::whole`], for a verb that has acted on the others all the same.
    pub fn whole_after(self, done: &str) -> Result<Vec<T>> {
        let names: Vec<&str> =
            self.0.iter().filter(|(_, answer)| answer.is_ok()).map(|(machine, _)| &*machine.name).collect();
        let others = if names.is_empty() { String::new() } else { format!("{done} on {}, but ", names.join(", ")) };
        self.whole().map_err(|error| error.reworded(|why| format!("{others}{why}")))
    }
}

/// `act` on each item, side by side.
pub(super) fn side_by_side<T: Send, U: Send>(
    items: impl IntoIterator<Item = T>,
    act: impl Fn(T) -> U + Sync,
) -> Vec<U> {
    std::thread::scope(|scope| {
        let threads: Vec<_> = items.into_iter().map(|item| scope.spawn(|| act(item))).collect();
        threads
            .into_iter()
            .map(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
            .collect()
    })
}
