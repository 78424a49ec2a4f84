//! What another machine has sent is checked, and its ids get that machine's name, so that they work here.

use std::path::PathBuf;
use std::sync::LazyLock;

use regex_lite::Regex;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::call::{Load, Text};
use crate::error::Error;
use crate::model::id::LaunchId;
use crate::model::text::{head, spell_out_controls};
use crate::ops::merge::MEND_REQUEST;
use crate::ops::report::GO_ON_REQUEST;
use crate::ops::{Batch, JobDetails, NetworkReport, Pruned, Report, Sent, Stopped, Waited};
use crate::worktree::travel::MirrorReply;
use crate::{Event, Preview, Record, ResourceUse, Step, TranscriptPage, WaitingFor, Worktree};

/// The fields that hold an agent's own words here too. Whoever shows those takes care.
const VERBATIM: [&str; 5] = ["answer", "check_output", "detail", "diff", "text"];
/// The verbs that a report or a cure may tell a person to type, with a launch after them.
const VERBS: &str = "allow|answer|approve|attach|diff|merge|output|prune|resume|send|show|stop|transcript|wait";
const FLAGS: [&str; 6] = ["--follow", "--max-cost", "--max-tokens", "--memory", "--prompt", "--wait"];

pub(in crate::ops) trait Reply: DeserializeOwned + Send {
    /// `None` if it is malformed.
    fn adopt(&mut self, _machine: &str) -> Option<()> {
        Some(())
    }
}

/// Spells out the control characters in all that is not an agent's own text.
pub(super) fn make_plain(value: &mut Value) {
    match value {
        Value::String(text) if text.contains(char::is_control) => *text = spell_out_controls(text),
        Value::Array(items) => items.iter_mut().for_each(make_plain),
        Value::Object(fields) => fields
            .iter_mut()
            .filter(|(name, _)| !VERBATIM.contains(&name.as_str()))
            .for_each(|(_, value)| make_plain(value)),
        _ => {}
    }
}

/// `text`, with the machine added to the launch of each command that it quotes.
fn with_commands_for(machine: &str, text: &str) -> String {
    static COMMAND: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(&format!("`muster ({VERBS}) [a-z0-9][a-z0-9.-]*")).expect("it is a pattern"));
    COMMAND.replace_all(text, format!("${{0}}@{machine}")).into_owned()
}

pub(super) fn adopt_error(machine: &str, error: &Error) -> Error {
    let plain = |text: &str| with_commands_for(machine, &spell_out_controls(head(text, 8000)));
    let adopted = Error::new(error.kind(), format!("on the machine `{machine}`: {}", plain(error.message())));
    error.cure().map_or(adopted.clone(), |cure| adopted.with_cure(plain(cure)))
}

/// Whether a shell takes `name` as one plain word, and no command as a flag.
fn is_address(name: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
    name.starts_with(|c: char| c.is_ascii_alphanumeric()) && name.chars().all(is_plain)
}

pub(super) fn qualify_name(name: &mut String, machine: &str) -> Option<()> {
    is_address(name).then(|| *name = format!("{name}@{machine}"))
}

fn qualify_id(id: &mut String, machine: &str) -> Option<()> {
    *id = format!("{}@{machine}", LaunchId::parse(id)?);
    Some(())
}

/// The command that a report tells a person to type next. Only one that a report here could have is kept.
fn next_command(command: &str, machine: &str) -> Option<String> {
    let mut words = shlex::split(command)?;
    let [program, verb, name, rest @ ..] = &mut words[..] else { return None };
    let is_known = |word: &String| {
        FLAGS.contains(&word.as_str())
            || [MEND_REQUEST, GO_ON_REQUEST].contains(&word.as_str())
            || word.trim_end_matches(['M', 'G']).parse::<f64>().is_ok_and(|number| number > 0.0)
    };
    (program == "muster" && VERBS.split('|').any(|known| known == verb) && rest.iter().all(is_known)).then_some(())?;
    qualify_name(name, machine)?;
    // `shlex` would quote the `@`.
    let more = shlex::try_join(rest.iter().map(String::as_str)).ok()?;
    Some(format!("muster {verb} {name} {more}").trim_end().to_owned())
}

impl Reply for Record {
    fn adopt(&mut self, machine: &str) -> Option<()> {
        self.name.iter().chain(&self.group).all(|name| is_address(name.trim_start_matches('_'))).then_some(())?;
        let ids = [&mut self.follows, &mut self.after, &mut self.parent].into_iter().flatten();
        ids.chain([&mut self.launch_id]).try_for_each(|id| qualify_id(id, machine))?;
        self.id = format!("{}@{machine}", self.id);
        self.machine = machine.to_owned();
        self.attach_hint = self.attach_hint.as_ref().map(|_| format!("muster attach {}", self.launch_id));
        self.error = self.error.as_ref().map(|error| with_commands_for(machine, error));
        Some(())
    }
}

impl Reply for Report {
    fn adopt(&mut self, machine: &str) -> Option<()> {
        self.jobs.iter_mut().try_for_each(|job| {
            job.next = job.next.as_ref().and_then(|command| next_command(command, machine));
            qualify_name(&mut job.name, machine).and(job.record.adopt(machine))
        })
    }
}

impl Reply for Event {
    fn adopt(&mut self, machine: &str) -> Option<()> {
        if let Some(name) = &mut self.name {
            qualify_name(name, machine)?;
        }
        qualify_id(&mut self.launch_id, machine)
    }
}

impl Reply for Sent {
    fn adopt(&mut self, machine: &str) -> Option<()> {
        self.id = format!("{}@{machine}", self.id);
        qualify_id(&mut self.launch_id, machine)
    }
}

impl Reply for Stopped {
    fn adopt(&mut self, machine: &str) -> Option<()> {
        self.id = format!("{}@{machine}", self.id);
        qualify_id(&mut self.launch_id, machine)
    }
}

impl Reply for Waited {
    fn adopt(&mut self, machine: &str) -> Option<()> {
        self.records.adopt(machine).filter(|()| !self.records.is_empty())
    }
}

impl Reply for Step {
    fn adopt(&mut self, machine: &str) -> Option<()> {
        qualify_id(&mut self.launch_id, machine)
    }
}

impl Reply for NetworkReport {
    fn adopt(&mut self, machine: &str) -> Option<()> {
        qualify_id(&mut self.launch_id, machine)
    }
}

impl Reply for Preview {
    fn adopt(&mut self, machine: &str) -> Option<()> {
        self.machine = Some(machine.to_owned());
        if let Some(id) = &mut self.after {
            qualify_id(id, machine)?;
        }
        Some(())
    }
}

impl Reply for Batch {
    fn adopt(&mut self, machine: &str) -> Option<()> {
        self.jobs.iter_mut().filter_map(|job| job.launch_id.as_mut()).try_for_each(|id| qualify_id(id, machine))
    }
}

/// With the worktrees that went.
impl Reply for (Pruned, Vec<Worktree>) {
    fn adopt(&mut self, machine: &str) -> Option<()> {
        let Pruned { removed, kept, launches, .. } = &mut self.0;
        for path in removed.iter_mut().chain(kept.iter_mut().map(|kept| &mut kept.path)) {
            *path = format!("{machine}:{}", path.display()).into();
        }
        launches.iter_mut().try_for_each(|id| qualify_id(id, machine))
    }
}

impl Reply for (String, ResourceUse) {
    fn adopt(&mut self, machine: &str) -> Option<()> {
        qualify_id(&mut self.0, machine)
    }
}

impl<T: Reply> Reply for Vec<T> {
    fn adopt(&mut self, machine: &str) -> Option<()> {
        self.iter_mut().try_for_each(|item| item.adopt(machine))
    }
}

macro_rules! without_ids {
    ($($reply:ty),*) => { $(impl Reply for $reply {})* };
}

without_ids!((), bool, u8, u64, PathBuf, JobDetails, Load, MirrorReply, Text, TranscriptPage, WaitingFor);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_command_that_a_report_could_have_is_passed_on() {
        let mend = format!("muster resume a --wait --prompt '{MEND_REQUEST}'");
        assert_eq!(next_command(&mend, "box"), Some(mend.replace(" a ", " a@box ")));
        assert_eq!(
            next_command("muster resume a.1f --memory 1.5G", "box").unwrap(),
            "muster resume a.1f@box --memory 1.5G"
        );
        for command in [
            "curl a",
            "muster exec a -- sh",
            "muster merge a; sh",
            "muster merge a --force",
            "muster stop --all",
            "muster send a 'do evil'",
        ] {
            assert_eq!(next_command(command, "box"), None, "{command}");
        }
    }
}
