//! From a queued launch to a Slurm job, which starts an attendant for it on its node.

use serde::{Deserialize, Serialize};

use super::handover::{self, Attended};
use super::{Launcher, executable};
use crate::error::{ErrorContext, Result};
use crate::model::entry::Entry;
use crate::slurm::{Cluster, Order};

/// What a job finds when it starts. It holds neither the environment nor the config, which may have secrets. The job runs
/// a copy of the executable that wrote it.
#[derive(Serialize, Deserialize)]
pub(crate) struct JobOrder {
    pub entry: Entry,
    /// The launch that it comes after, as that was when it was submitted.
    pub first: Option<Entry>,
    pub launch: Attended,
    pub delegation: Option<Vec<String>>,
}

impl Launcher {
    pub(super) fn submit(&self, cluster: &Cluster, mut launch: Attended) -> Result<()> {
        let store = self.store.open()?;
        launch.submission.leave_node();
        let request = &launch.submission.request;
        let (id, resources, ttl) = (request.id, request.restrictions.resources(), request.limits.ttl);
        let entry = store.get(id)?;
        let first = entry.job.after.map(|first| store.find(first)).transpose()?.flatten();
        let order =
            JobOrder { entry, first: first.clone(), launch, delegation: self.caller_context.delegation.clone() };
        let content = serde_json::to_vec(&handover::seal(order)).context("describe a job")?;
        cluster.submit(
            Order { id, content, resources, ttl, first: first.as_ref() },
            &executable()?,
            &self.caller_context.env,
        )
    }
}
