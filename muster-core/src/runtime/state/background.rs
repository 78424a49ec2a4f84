//! The work in the background that keeps a turn open.

use crate::runtime::Work;

/// A record names no more unfinished work than this.
const NAMED: usize = 20;

/// What a turn waits for after the agent has answered.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Hold {
    /// Subagents or calls, however long they take.
    Calls,
    /// So many commands, for a limited time.
    Commands(usize),
}

#[derive(Default)]
pub(super) struct Background {
    /// What the open turn began.
    own: Vec<Work>,
    /// The ids of what earlier turns left running.
    released: Vec<String>,
}

impl Background {
    pub fn set(&mut self, mut running: Vec<Work>) {
        self.released.retain(|id| running.iter().any(|work| work.id == *id));
        running.retain(|work| !self.released.contains(&work.id));
        self.own = running;
    }

    pub fn hold(&self) -> Option<Hold> {
        if self.own.is_empty() {
            None
        } else if self.own.iter().all(|work| work.may_not_end) {
            Some(Hold::Commands(self.own.len()))
        } else {
            Some(Hold::Calls)
        }
    }

    /// Leaves the turn's work to itself, and gives its labels.
    pub fn release(&mut self) -> Vec<String> {
        self.released.extend(self.own.iter().map(|work| work.id.clone()));
        self.own.drain(..).map(|work| work.label).take(NAMED).collect()
    }
}
