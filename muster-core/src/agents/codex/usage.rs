//! Counts a session's tokens from the running totals of its threads.

use std::collections::HashMap;

use super::wire::TokenUsage;
use crate::model::record::Usage;

/// The last total of each thread. A resumed or forked thread's starts with what earlier launches used.
#[derive(Default)]
pub(super) struct Totals(HashMap<String, Usage>);

impl Totals {
    /// All that `thread` will report is this launch's, even if its first report is missed.
    pub fn start_at_zero(&mut self, thread: &str) {
        self.0.entry(thread.to_owned()).or_default();
    }

    /// What a report adds. One that `is_history` only says where the thread starts.
    pub fn take(&mut self, thread: &str, TokenUsage { total, last }: TokenUsage, is_history: bool) -> Option<Usage> {
        let total = Usage::from(total);
        let first_baseline = || if is_history { total } else { total.since(last.into()) };
        let counted = self.0.entry(thread.to_owned()).or_insert_with(first_baseline);
        let more = total.since(*counted);
        *counted += more;
        (!more.is_nothing()).then_some(more)
    }
}
