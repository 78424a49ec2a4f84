//! `report`. It reads the registry and the launches' own files, and runs no git.

use std::collections::{BTreeMap, HashSet};
use std::io::{ErrorKind::NotFound, Read};
use std::path::Path;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::chain::{Chain, chains};
use super::far::{Answers, Call, Ledger};
use super::merge::MEND_REQUEST;
use super::{Muster, Unreachable};
use crate::error::{ErrorKind, Result, Trace};
use crate::model::choice::{JobVerdict, Kind, State};
use crate::model::entry::Entry;
use crate::model::is_default;
use crate::model::record::{Record, Usage};
use crate::model::text::head;
use crate::model::transcript::TranscriptEntry;
use crate::sys::files::read_tail;

const DEFAULT_SPAN: Duration = Duration::from_secs(24 * 3600);
/// How many bytes of each answer a report has.
const ANSWER_START: usize = 600;
/// What an agent is asked that was stopped.
pub(super) const GO_ON_REQUEST: &str = "Go on.";

/// Which jobs to report on. By default those of the last 24 hours, and those that still have a worktree.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct ReportOptions {
    /// Only this group's, however old.
    pub group: Option<String>,
    /// Only those that had not ended this long ago.
    pub since: Option<Duration>,
}

/// What happened, and what needs a person.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Report {
    /// When it was made.
    pub at: Timestamp,
    /// The group that it is about.
    #[serde(default, skip_serializing_if = "is_default")]
    pub group: Option<String>,
    /// Those that need a person come first.
    pub jobs: Vec<JobReport>,
    /// The sums over `jobs`.
    pub totals: Totals,
    /// The machines whose jobs it lacks.
    #[serde(default, skip_serializing_if = "is_default")]
    pub unreachable: Vec<Unreachable>,
}

/// A launch, with those that it follows up on and with its helpers.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct JobReport {
    /// What to call it in a command.
    pub name: String,
    /// How it came out. It is `None` while it runs.
    pub verdict: Option<JobVerdict>,
    /// Its verdict is not a good one, and its work has not been merged.
    pub needs_you: bool,
    /// `merge` has taken its work.
    pub merged: bool,
    /// Why it went wrong, or what it waits for.
    #[serde(default, skip_serializing_if = "is_default")]
    pub reason: Option<String>,
    /// When each of its launches started and ended.
    pub spans: Vec<(Timestamp, Timestamp)>,
    /// The length of those.
    pub seconds: f64,
    /// All that it has used.
    pub usage: Usage,
    /// The start of its last answer.
    #[serde(default, skip_serializing_if = "is_default")]
    pub answer: Option<String>,
    /// The shell command to type next.
    #[serde(default, skip_serializing_if = "is_default")]
    pub next: Option<String>,
    /// Its latest launch.
    pub record: Record,
}

/// The sums of a report.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Totals {
    /// How many jobs there are.
    pub jobs: u64,
    /// How many have each verdict.
    pub verdicts: BTreeMap<JobVerdict, u64>,
    /// How many have none yet.
    pub unfinished: u64,
    /// Their time, added up.
    pub seconds: f64,
    /// What they have used.
    pub usage: Usage,
    /// How many have used tokens whose cost is not known.
    pub unpriced: u64,
}

/// The long parts of a job's report.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct JobDetails {
    /// The start of its diff as of its last turn.
    pub diff: String,
    /// The diff goes on.
    pub is_diff_cut: bool,
    /// The end of its last check's output.
    pub check_output: String,
    /// The check printed more before that.
    pub is_check_output_cut: bool,
    /// The end of its conversation.
    pub transcript: Vec<TranscriptEntry>,
    /// The conversation has earlier entries.
    pub is_transcript_cut: bool,
}

/// The first `limit` bytes of a file that may be missing, and whether it has more.
fn read_start(path: &Path, limit: usize) -> (String, bool) {
    let mut bytes = Vec::new();
    let read = std::fs::File::open(path).and_then(|file| file.take(limit as u64 + 4).read_to_end(&mut bytes));
    if !read.as_ref().is_err_and(|cause| cause.kind() == NotFound) {
        read.or_trace("read a launch's file");
    }
    (head(&String::from_utf8_lossy(&bytes), limit).to_owned(), bytes.len() > limit)
}

fn reason(entry: &Entry) -> Option<String> {
    let turn = entry.last_turn.as_ref();
    let denied = turn
        .filter(|turn| !turn.denied_tools.is_empty())
        .map(|turn| format!("permission was denied to: {}", turn.denied_tools.join(", ")));
    let waiting = entry.waiting_for().map(|what| what.detail.clone());
    let stopped = entry
        .end_reason()
        .filter(|_| entry.verdict() == Some(JobVerdict::Stopped))
        .map(|reason| format!("it was cut short ({reason})"));
    waiting.or(entry.error()).or(turn.and_then(|turn| turn.error.clone())).or(denied).or(stopped)
}

impl Report {
    fn of(mut jobs: Vec<JobReport>, at: Timestamp, options: &ReportOptions) -> Self {
        jobs.sort_by_key(|job| (!job.needs_you, job.verdict.is_none(), job.merged, job.verdict));
        let mut totals = Totals::default();
        for job in &jobs {
            totals.jobs += 1;
            totals.seconds += job.seconds;
            totals.usage += job.usage;
            totals.unpriced += u64::from(job.usage.tokens() > 0 && job.usage.cost_usd.is_none());
            match job.verdict {
                Some(verdict) => *totals.verdicts.entry(verdict).or_default() += 1,
                None => totals.unfinished += 1,
            }
        }
        let group = options.group.as_ref().map(|group| group.trim().to_ascii_lowercase());
        Self { at, group, jobs, totals, unreachable: Vec::new() }
    }
}

impl Muster {
    /// `None` if it is only about this machine.
    fn report_of_machines(&self, options: &ReportOptions) -> Result<Option<Report>> {
        let mut unsent: BTreeMap<String, usize> = BTreeMap::new();
        let ledger = options.group.as_ref().map(|group| Ledger::read(&self.caller_context.home, group)).transpose()?;
        for placed in ledger.unwrap_or_default().jobs.into_values().filter(|placed| !placed.is_handed_over) {
            *unsent.entry(placed.machine).or_default() += 1;
        }
        let call = Call::Report { options: options.clone() };
        let answers = match &options.group {
            Some(group) => match self.ask_group::<Report>(group, &call) {
                Err(error) if error.kind() == ErrorKind::NotFound && !unsent.is_empty() => Some(Answers(Vec::new())),
                answers => answers?,
            },
            None => self.ask_each(&call),
        };
        let Some(answers) = answers else { return Ok(None) };
        let (reports, mut unreachable) =
            if self.only_machine().is_some() { (answers.whole()?, Vec::new()) } else { answers.split() };
        unreachable.extend(unsent.into_iter().map(|(machine, count)| {
            let error = format!("the machine `{machine}` may lack {count} of its jobs. Run the batch again.");
            Unreachable { machine, error }
        }));
        let jobs = reports.into_iter().flat_map(|report| report.jobs).collect();
        Ok(Some(Report { unreachable, ..Report::of(jobs, Timestamp::now(), options) }))
    }

    /// Says how each job came out, and what to do about it.
    pub fn report(&self, options: &ReportOptions) -> Result<Report> {
        if let Some(report) = self.report_of_machines(options)? {
            return Ok(report);
        }
        let (store, at) = (self.store()?, Timestamp::now());
        let mut entries = Vec::new();
        match &options.group {
            Some(group) => entries = self.group_entries(group)?,
            None => {
                store.live()?;
                store.each(|entry| entries.extend(self.caller_context.caller.sees(&entry).then_some(entry)))?;
            }
        }
        // A helper counts toward the launch that asked for it.
        let ids: HashSet<_> = entries.iter().map(|entry| entry.id).collect();
        entries.retain(|entry| entry.caller.parent().is_none_or(|parent| !ids.contains(&parent)));
        let span = options.since.or(options.group.is_none().then_some(DEFAULT_SPAN));
        let cutoff = span.and_then(|span| at.checked_sub(span).ok());
        let is_wanted = |Chain { latest, .. }: &Chain| {
            latest.ending().is_none_or(|ending| Some(ending.at) >= cutoff)
                || (options.since.is_none()
                    && !latest.job.is_merged
                    && latest.worktree.as_ref().is_some_and(|tree| tree.path.exists()))
        };
        let jobs: Vec<JobReport> =
            chains(entries).into_iter().filter(is_wanted).map(|chain| self.job_report(&chain, at)).collect();
        Ok(Report::of(jobs, at, options))
    }

    fn job_report(&self, chain: &Chain, now: Timestamp) -> JobReport {
        let latest = &chain.latest;
        let span = |entry: &Entry| {
            // An earlier release did not record the start.
            let start = entry.job.started_at.or(entry.tree().map(|_| entry.created_at))?;
            // The end of a lost launch was recorded when it was noticed, maybe hours later.
            let written = || {
                self.caller_context.home.state(entry.id).transcript().metadata().ok()?.modified().ok()?.try_into().ok()
            };
            let lost_at = (entry.end_reason() == Some(crate::EndReason::Lost)).then(written).flatten();
            Some((start, lost_at.or(entry.ending().map(|ending| ending.at)).unwrap_or(now).max(start)))
        };
        let spans: Vec<_> = chain.launches().filter_map(span).collect();
        let answer = read_start(&self.caller_context.home.state(latest.id).answer(), ANSWER_START).0;
        let name = self.name_in_commands(latest);
        JobReport {
            verdict: latest.verdict(),
            needs_you: !latest.job.is_merged && latest.verdict().is_some_and(|verdict| !verdict.is_good()),
            merged: latest.job.is_merged,
            reason: reason(latest),
            seconds: spans.iter().fold(0.0, |sum, (start, end)| sum + end.duration_since(*start).as_secs_f64()),
            spans,
            usage: chain
                .launches()
                .fold(Usage::default(), |sum, entry| sum.plus(entry.usage).plus(entry.job.helpers_used)),
            answer: Some(answer).filter(|answer| !answer.is_empty()),
            next: self.next_command(latest, &name),
            name,
            record: latest.record(),
        }
    }

    fn next_command(&self, entry: &Entry, name: &str) -> Option<String> {
        let (caps, has_ended) = (entry.job.caps, entry.ending().is_some());
        let has_work = entry.worktree.is_some() && entry.changes.is_some_and(|changes| changes.files > 0);
        let command = |verb: &str| Some(format!("muster {verb} {name}"));
        if entry.job.is_merged {
            return command("prune");
        }
        match entry.verdict() {
            None if entry.state() == State::Queued => None,
            None => Some(format!("muster transcript {name} --follow")),
            Some(JobVerdict::NeedsYou) => match entry.waiting_for() {
                Some(what) if what.request.is_some() => command("approve"),
                _ if entry.state() == State::Unknown => command("stop"),
                _ if has_ended || entry.request.kind == Kind::Task => command("transcript"),
                _ => command("attach"),
            },
            // Only a runtime with a model has usage. A shell would run the request as a command.
            Some(JobVerdict::CheckFailed) if entry.usage.is_some() => self.follow_up(entry, MEND_REQUEST),
            Some(JobVerdict::OverBudget) => Some(match (caps.cost, caps.tokens) {
                (Some(cost), _) => format!("muster resume {name} --max-cost {cost}"),
                (_, Some(tokens)) => format!("muster resume {name} --max-tokens {tokens}"),
                _ => format!("muster resume {name}"),
            }),
            Some(JobVerdict::Failed)
                if entry.end_reason() == Some(crate::EndReason::Memory) && entry.saved_conversation().is_some() =>
            {
                let twice = crate::Size(entry.limits.memory?.bytes().saturating_mul(2));
                Some(format!("muster resume {name} --memory {twice}"))
            }
            Some(JobVerdict::Stopped) if entry.saved_conversation().is_some() && entry.usage.is_some() => {
                self.follow_up(entry, GO_ON_REQUEST)
            }
            Some(JobVerdict::Skipped) => {
                let first = self.store().ok()?.find(entry.job.after?).ok()??;
                Some(format!("muster show {}", self.name_in_commands(&first)))
            }
            Some(JobVerdict::Passed) if has_work => command("merge"),
            Some(JobVerdict::Unchecked) if has_work => command("diff"),
            Some(verdict) if verdict.is_good() => command("answer"),
            Some(_) if entry.job.started_at.is_some() => command("transcript"),
            Some(_) => command("show"),
        }
    }

    /// The diff, the check's output and the conversation of the job that a launch ends, each cut to about `limit` bytes.
    pub fn job_details(&self, id: &str, limit: usize) -> Result<JobDetails> {
        if let Some((machine, id)) = self.far(id)? {
            return machine.ask_now(Call::Details { id, limit });
        }
        let launches = self.launches_of_job(&self.find(id)?)?;
        let states = || launches.iter().rev().map(|entry| self.caller_context.home.state(entry.id));
        let mut details = JobDetails::default();
        if let Some(patch) = states().map(|state| state.patch()).find(|patch| patch.exists()) {
            (details.diff, details.is_diff_cut) = read_start(&patch, limit);
        }
        if let Some(log) = states().map(|state| state.check_log()).find(|log| log.exists()) {
            (details.check_output, details.is_check_output_cut) =
                read_tail(&log, limit).or_trace("read a check's output").unwrap_or_default();
        }
        let (mut room, entries) = (limit, &mut details.transcript);
        for path in states().map(|state| state.transcript()).filter(|path| path.exists()) {
            let (text, has_more) = read_tail(&path, room).or_trace("read a transcript").unwrap_or_default();
            // Its first line is the header, or has been cut.
            entries.extend(text.lines().rev().filter_map(|line| serde_json::from_str::<TranscriptEntry>(line).ok()));
            room = room.saturating_sub(text.len());
            details.is_transcript_cut |= has_more;
        }
        entries.reverse();
        Ok(details)
    }
}
