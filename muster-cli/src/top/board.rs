//! What the dashboard knows.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, LazyLock};

use muster_core::{Record, State};
use ratatui::widgets::TableState;

use super::load::Loads;
use super::machines::{Look, Watched};
use super::pager::Pager;
use crate::print::plain;
use crate::render;
use crate::visible::{self, Content};

#[derive(Default)]
pub(super) struct Board {
    /// Those that wait for a person come first.
    records: Vec<Record>,
    /// The launch that the person moved to. Keys act on it even after the rows have moved.
    chosen: Option<String>,
    screens: HashMap<String, Screen>,
    /// The launches whose screens are being read, or will never change again.
    not_to_read: HashSet<String>,
    pub machines: Vec<Watched>,
    pub filter: String,
    pub mode: Mode,
    /// It covers the list.
    pub pager: Option<Pager>,
    pub notice: Option<String>,
    pub table: TableState,
    /// How many rows, or lines of the pager, were last drawn.
    pub page: usize,
}

#[derive(Default)]
pub(super) enum Mode {
    #[default]
    Browse,
    Filter,
    Help,
    /// A message is being typed. For a launch that has ended, it is a follow-up.
    Send {
        launch: String,
        label: String,
        text: String,
        has_ended: bool,
    },
    Confirm {
        launch: String,
        label: String,
        what: Question,
    },
}

#[derive(Clone, Copy)]
pub(super) enum Question {
    Stop,
    Merge,
    Prune,
}

#[derive(PartialEq)]
struct Screen {
    lines: Vec<String>,
    /// The last line of the launch's last answer.
    answered: Option<String>,
}

/// An agent's text as lines that are safe to draw.
pub(super) fn lines(text: &str) -> Vec<String> {
    let line = |line: &str| {
        let last_drawn = line.trim_end().rsplit('\r').next().unwrap_or_default();
        visible::show(&last_drawn.replace('\t', "    "), Content::Output)
    };
    text.lines().map(line).collect()
}

fn urgency(record: &Record) -> u8 {
    match record.state {
        State::Waiting => 0,
        State::Unknown | State::Unreachable => 1,
        State::Queued => 3,
        state if state.has_ended() => 4,
        _ => 2,
    }
}

impl Board {
    /// Fails if this machine is the only one, and cannot be read.
    pub fn take_look(&mut self, index: usize, look: muster_core::Result<Look>) -> muster_core::Result<()> {
        let look = if matches!(&self.machines[..], [only] if only.is_local()) { Ok(look?) } else { look };
        if self.machines[index].take(look) {
            self.replace(self.machines.iter().flat_map(|machine| machine.records.clone()).collect());
        }
        Ok(())
    }

    fn machine_of(&self, record: &Record) -> &Watched {
        self.machines.iter().find(|machine| machine.name == record.machine).expect("each record comes from one")
    }

    pub fn loads(&self, record: &Record) -> &Loads {
        &self.machine_of(record).loads
    }

    /// Whether its machine does not answer, so that it is shown as it last was.
    pub fn is_stale(&self, record: &Record) -> bool {
        self.machine_of(record).error.is_some()
    }

    fn replace(&mut self, mut records: Vec<Record>) {
        // A follow-up stands for its whole job.
        let followed: HashSet<String> = records.iter().filter_map(|record| record.follows.clone()).collect();
        if let Some(later) = records.iter().find(|record| record.follows.is_some() && record.follows == self.chosen) {
            self.chosen = Some(later.launch_id.clone());
        }
        records.retain(|record| !followed.contains(&record.launch_id));
        records.sort_by_key(urgency);
        self.screens.retain(|launch, _| records.iter().any(|record| record.launch_id == *launch));
        self.records = records;
        self.chosen = self.selected().map(|record| record.launch_id.clone());
    }

    pub fn count(&self, is_counted: impl Fn(&Record) -> bool) -> usize {
        self.records.iter().filter(|record| is_counted(record)).count()
    }

    pub fn rows(&self) -> Vec<&Record> {
        let filter = self.filter.to_lowercase();
        let matches = |record: &&Record| {
            let text = || {
                format!(
                    "{} {} {} {}",
                    render::label(record),
                    render::state(record),
                    record.runtime,
                    render::workplace(record)
                )
            };
            filter.split_whitespace().all(|word| text().to_lowercase().contains(word))
        };
        self.records.iter().filter(matches).collect()
    }

    pub fn position(&self) -> usize {
        self.rows().iter().position(|record| Some(&record.launch_id) == self.chosen.as_ref()).unwrap_or(0)
    }

    pub fn selected(&self) -> Option<&Record> {
        self.rows().get(self.position()).copied()
    }

    /// The launch that keys act on: the pager's, or else the selected one.
    pub fn subject(&self) -> Option<&Record> {
        match &self.pager {
            Some(pager) => self.records.iter().find(|record| record.launch_id == pager.launch),
            None => self.selected(),
        }
    }

    pub fn step(&mut self, by: isize) {
        let rows = self.rows();
        let to = self.position().saturating_add_signed(by).min(rows.len().saturating_sub(1));
        self.chosen = rows.get(to).map(|record| record.launch_id.clone());
    }

    /// The launches whose screens to read now: the selected one and, if `all`, those in sight.
    /// Each comes with the lock to hold meanwhile, if it is on another machine.
    pub fn take_unread(&mut self, all: bool) -> Vec<(String, Option<Arc<tokio::sync::Mutex<()>>>)> {
        let in_sight = self.rows().into_iter().skip(self.table.offset()).take(if all { self.page } else { 0 });
        let readable = self.selected().into_iter().chain(in_sight).filter(|record| !self.is_stale(record));
        let mut wanted: Vec<_> =
            readable.map(|record| (record.launch_id.clone(), self.machine_of(record).reading.clone())).collect();
        wanted.retain(|(launch, _)| self.not_to_read.insert(launch.clone()));
        wanted
    }

    pub fn set_screen(&mut self, launch: String, text: &str, answer: &str) {
        let answered = answer.lines().rev().find(|line| has_words(line)).and_then(|line| lines(line).pop());
        let screen = Screen { lines: lines(text), answered };
        let has_ended = self.records.iter().any(|record| record.launch_id == launch && record.state.has_ended());
        if !has_ended || self.screens.get(&launch) != Some(&screen) {
            self.not_to_read.remove(&launch);
        }
        self.screens.insert(launch, screen);
    }

    /// Forgets the reads that were under way, after they were abandoned.
    pub fn read_again(&mut self) {
        self.not_to_read.clear();
        self.machines.iter_mut().for_each(|machine| machine.is_being_asked = false);
    }

    pub fn screen(&self, record: &Record) -> &[String] {
        self.screens.get(&record.launch_id).map_or(&[], |screen| &screen.lines)
    }

    /// What it waits for, what went wrong, or else the last thing that it said.
    pub fn last_line(&self, record: &Record) -> String {
        let error = record.error.as_ref().or(record.last_turn.as_ref().and_then(|turn| turn.error.as_ref()));
        match record.waiting_for.as_ref().map(|what| &what.detail).or(error.filter(|_| record.state != State::Busy)) {
            Some(text) => plain(text.lines().next().unwrap_or_default()),
            None => {
                let is_at_work = matches!(record.state, State::Busy | State::Running);
                let screen = self.screens.get(&record.launch_id).filter(|_| !is_at_work);
                let answered = screen.and_then(|screen| screen.answered.as_deref());
                answered.or_else(|| said_last(self.screen(record))).unwrap_or_default().trim().to_owned()
            }
        }
    }
}

/// The last line with words above the agent's input box, whose frame or prompt is near the bottom.
fn said_last(screen: &[String]) -> Option<&str> {
    static INPUT_MARKS: LazyLock<Vec<char>> = LazyLock::new(|| {
        muster_core::runtimes().into_iter().flat_map(|runtime| runtime.input_marks).chain(['─', '╭']).collect()
    });
    let is_input = |line: &String| line.trim_start().starts_with(&INPUT_MARKS[..]);
    let bottom = screen.len().saturating_sub(8);
    let above = screen[bottom..].iter().position(is_input).map_or(screen.len(), |input| bottom + input);
    screen[..above].iter().rev().find(|line| has_words(line)).map(String::as_str)
}

fn has_words(line: &str) -> bool {
    line.contains(char::is_alphanumeric)
}
