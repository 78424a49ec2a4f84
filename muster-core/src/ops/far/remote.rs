//! The client that goes through a link, and what it does when that fails.

use std::time::Duration;

use async_trait::async_trait;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::adopt::adopt_error;
use super::call::{Call, Envelope};
use super::machine::Client;
use crate::config::{MachineConfig, SlurmConfig};
use crate::error::{Error, ErrorContext, ErrorKind, Result};
use crate::launch::CallerContext;
use crate::link::{Fault, Links, PROTOCOL, Route, Streams};
use crate::model::Env;
use crate::ops::send::with_retry_advice;

/// How many times the route's patience a launch that has lost its answer is asked for again.
const RETRY_PATIENCE: u32 = 12;
const RETRY_PAUSE: Duration = Duration::from_secs(1);

pub(super) struct Remote {
    /// `None` for a node of the cluster, which the caller does not know as a machine.
    name: Option<String>,
    links: Links,
    slurm: Option<SlurmConfig>,
    env: Env,
    delegation: Option<Vec<String>>,
}

impl Remote {
    pub fn of_machine(name: &str, settings: &MachineConfig, route: Route, caller: &CallerContext) -> Self {
        let env = settings.env.iter().filter_map(|name| Some((name.clone(), caller.env.get(name)?.clone()))).collect();
        let (slurm, delegation) = (settings.slurm.clone(), caller.delegation.clone());
        Self { name: Some(name.to_owned()), links: Links::new(route), slurm, env, delegation }
    }

    pub fn of_node(route: Route) -> Self {
        Self { name: None, links: Links::new(route), slurm: None, env: Env::new(), delegation: None }
    }

    async fn attempt(&self, call: &Call, streams: &mut Streams<'_>) -> Result<Value, Fault> {
        let starts = call.starts_something();
        let envelope = Envelope {
            protocol: PROTOCOL,
            machine: self.name.clone().unwrap_or_default(),
            slurm: self.slurm.clone(),
            env: if starts { self.env.clone() } else { Env::new() },
            delegation: self.delegation.clone().filter(|_| starts),
            call: call.clone(),
        };
        let envelope = serde_json::to_value(envelope).context("describe the call").map_err(Fault::NotSent)?;
        self.links.call(envelope, call.only_reads(), streams).await
    }

    /// Asks again for a launch whose answer was lost. Its request key keeps that from starting a second agent.
    async fn recover_run(&self, mut call: Call, lost: Error, streams: &mut Streams<'_>) -> Result<Value> {
        let Call::Run { request, is_retry, .. } = &mut call else { return Err(lost) };
        *is_retry = true;
        let (key, began) = (json!(request.request_key), Instant::now());
        while began.elapsed() < self.links.route.patience.saturating_mul(RETRY_PATIENCE) {
            match self.attempt(&call, streams).await {
                Ok(value) => return Ok(value),
                Err(Fault::Refused(error)) => return Err(self.adopted(error)),
                Err(_) => sleep(RETRY_PAUSE).await,
            }
        }
        let cure =
            format!("The same command with `--request-key {key}` gives that launch, or makes it if there is none.");
        Err(lost
            .of_kind(ErrorKind::LaunchUnknown)
            .reworded(|why| format!("the launch may have started, but {why}"))
            .with_cure(cure))
    }

    fn adopted(&self, error: Error) -> Error {
        self.name.as_ref().map_or(error.clone(), |name| adopt_error(name, &error))
    }
}

#[async_trait]
impl Client for Remote {
    async fn call(&self, call: Call, streams: &mut Streams<'_>) -> Result<Value> {
        let fault = match self.attempt(&call, streams).await {
            Ok(value) => return Ok(value),
            Err(fault) => fault,
        };
        Err(match (fault, &call) {
            (Fault::Refused(error), _) => self.adopted(error),
            (Fault::Output(cause), _) => return Err(cause).context("write the output"),
            (Fault::NotSent(error), Call::Send { .. }) => with_retry_advice(error, ErrorKind::NotDelivered),
            (Fault::Lost(error), Call::Send { .. }) => with_retry_advice(error, ErrorKind::DeliveryUnknown),
            (Fault::Lost(error), Call::Run { dry_run: false, .. }) => {
                return self.recover_run(call, error, streams).await;
            }
            (Fault::Lost(error), Call::Resume { .. }) => error
                .of_kind(ErrorKind::LaunchUnknown)
                .reworded(|why| format!("the launch may have been resumed, but {why}"))
                .with_cure("Look at `muster list --on all` before you try again."),
            (Fault::NotSent(error) | Fault::Lost(error), _) => error,
        })
    }
}
