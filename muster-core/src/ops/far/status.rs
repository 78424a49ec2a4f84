//! `machines`.

use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::adopt::Reply;
use super::call::Call;
use super::machine::Machine;
use crate::config::ALL;
use crate::error::Result;
use crate::model::{is_default, var};
use crate::ops::Muster;

/// How a machine stands.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct MachineStatus {
    /// Its name in the config, or `local`.
    pub name: String,
    /// Whether its Muster has answered. If not, only `error` says more.
    pub reachable: bool,
    /// Why not, and what to do.
    #[serde(skip_serializing_if = "is_default")]
    pub error: Option<String>,
    /// Muster's version there.
    pub version: Option<String>,
    /// The agents that are on its `PATH`, and the runtimes of its config.
    pub agents: Vec<String>,
    /// What its fence is made of, if it can have one.
    pub fence: Option<String>,
    /// How many launches can run at once. For a Slurm cluster, its processors.
    pub slots: Option<usize>,
    /// How many more would start now.
    pub free_slots: Option<usize>,
    /// The time that a call takes on a link that is open, in milliseconds.
    pub round_trip_ms: Option<f64>,
}

impl Reply for MachineStatus {}

async fn ask(machine: &Machine) -> Result<MachineStatus> {
    let status: MachineStatus = machine.ask(Call::Status).await?;
    let began = Instant::now();
    machine.ask::<()>(Call::Ping).await?;
    let round_trip_ms = (!machine.is_local()).then(|| began.elapsed().as_micros() as f64 / 1000.0);
    Ok(MachineStatus { reachable: true, error: None, round_trip_ms, ..status })
}

impl Muster {
    /// Asks this machine, and each of the config's, how it stands.
    pub async fn machines(&self) -> Result<Vec<MachineStatus>> {
        self.require_local("list machines")?;
        let all = self.on(ALL)?;
        let machines = all.in_scope().unwrap_or_default();
        let answers = join_all(machines.iter().map(ask).collect::<Vec<_>>()).await;
        let named = |(machine, answer): (&Machine, Result<MachineStatus>)| MachineStatus {
            name: machine.name.clone(),
            ..answer
                .unwrap_or_else(|error| MachineStatus { error: Some(error.to_string()), ..MachineStatus::default() })
        };
        Ok(machines.iter().zip(answers).map(named).collect())
    }

    pub(super) fn status(&self) -> Result<MachineStatus> {
        let (config, load) = (self.config()?, self.load(None)?);
        let is_installed =
            |program: &&str| which::which_in(program, var(&self.caller_context.env, "PATH"), "/").is_ok();
        let built_in = self.runtimes.accounts().map(|(program, _)| program).filter(is_installed).map(str::to_owned);
        Ok(MachineStatus {
            version: Some(env!("CARGO_PKG_VERSION").into()),
            agents: built_in.chain(config.runtimes.keys().map(ToString::to_string)).collect(),
            fence: crate::fence::kernel(&config.fence).ok().map(|kernel| kernel.to_string()),
            slots: Some(load.slots),
            free_slots: Some(load.free),
            ..MachineStatus::default()
        })
    }
}
