//! The memory and the processor use of each launch that runs.

use std::collections::HashMap;
use std::time::Instant;

use muster_core::{Record, ResourceUse};

#[derive(Default)]
pub(super) struct Loads {
    measured_at: Option<Instant>,
    /// Each with its share of a processor since the measurement before, in per cent.
    by_launch: HashMap<String, (ResourceUse, Option<f64>)>,
}

impl Loads {
    pub fn replace(&mut self, measured: Vec<(String, ResourceUse)>) {
        let seconds = self.measured_at.replace(Instant::now()).map(|before| before.elapsed().as_secs_f64());
        let with_share = |(launch, now): (String, ResourceUse)| {
            let used = self.by_launch.get(&launch).map(|(before, _)| now.processor_seconds - before.processor_seconds);
            (launch, (now, used.zip(seconds).map(|(used, seconds)| used.max(0.0) / seconds * 100.0)))
        };
        self.by_launch = measured.into_iter().map(with_share).collect();
    }

    pub fn memory(&self, record: &Record) -> Option<String> {
        self.by_launch.get(&record.launch_id).map(|(used, _)| used.memory.to_string())
    }

    pub fn processor(&self, record: &Record) -> Option<String> {
        Some(format!("{:.0}%", self.by_launch.get(&record.launch_id)?.1?))
    }
}
