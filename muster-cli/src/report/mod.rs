//! A report for a person: as text, or as a page.

mod page;

use muster_core::{JobReport, JobVerdict, Report, Totals, Usage};

pub(crate) use self::page::page;
use crate::print::plain;
use crate::render::{self, BOLD, DIM, styled};

const NO_JOBS: &str = "No jobs in that time.";
/// How many characters of an answer or a reason the text has.
const LINE_LENGTH: usize = 160;

/// The heading that a job stands under. The report's order keeps those of one together.
fn heading(job: &JobReport) -> &'static str {
    match job.verdict {
        _ if job.needs_you => "Needs you",
        None => "Not finished",
        Some(_) if job.merged => "Merged",
        Some(_) => "Done",
    }
}

fn sections(report: &Report) -> impl Iterator<Item = (&'static str, &[JobReport])> {
    report.jobs.chunk_by(|one, other| heading(one) == heading(other)).map(|jobs| (heading(&jobs[0]), jobs))
}

fn outcome(job: &JobReport) -> &'static str {
    job.verdict.map_or(job.record.state.as_str(), JobVerdict::as_str)
}

fn duration(seconds: f64) -> String {
    match seconds.round() as u64 {
        seconds @ ..60 => format!("{seconds}s"),
        seconds @ ..3600 => format!("{}m {}s", seconds / 60, seconds % 60),
        seconds => format!("{}h {}m", seconds / 3600, seconds / 60 % 60),
    }
}

fn dollars(cost: f64) -> String {
    if cost > 0.0 && cost < 0.1 { format!("${cost:.4}") } else { format!("${cost:.2}") }
}

fn spending(seconds: f64, usage: &Usage) -> impl Iterator<Item = String> {
    let tokens = (usage.tokens() > 0).then(|| format!("{} tokens", render::count(usage.tokens())));
    [(seconds > 0.0).then(|| duration(seconds)), tokens, usage.cost_usd.map(dollars)].into_iter().flatten()
}

/// A job's changes, check, attempts, retries, time, tokens and cost.
fn facts(job: &JobReport) -> String {
    let record = &job.record;
    let changes = record.changes.filter(|changes| changes.files > 0).map(|changes| changes.to_string());
    let retries = (record.retries > 0)
        .then(|| format!("{} {}", record.retries, if record.retries == 1 { "retry" } else { "retries" }));
    let facts = [changes, record.check.map(|check| format!("check {check}")), retries].into_iter().flatten();
    facts.chain(spending(job.seconds, &job.usage)).collect::<Vec<_>>().join(" · ")
}

fn counts(totals: &Totals) -> String {
    let finished = totals.verdicts.iter().map(|(verdict, count)| format!("{count} {verdict}"));
    let unfinished = (totals.unfinished > 0).then(|| format!("{} not finished", totals.unfinished));
    let counts: Vec<String> = finished.chain(unfinished).collect();
    format!("{} {}: {}", totals.jobs, if totals.jobs == 1 { "job" } else { "jobs" }, counts.join(", "))
}

fn sums(totals: &Totals) -> String {
    let unpriced = (totals.unpriced > 0).then(|| format!("no price for {} of the jobs", totals.unpriced));
    spending(totals.seconds, &totals.usage).chain(unpriced).collect::<Vec<_>>().join(" · ")
}

/// The command that takes all the good work, if there is a group and some is left.
fn merge_command(report: &Report) -> Option<String> {
    let has_work =
        |job: &JobReport| heading(job) == "Done" && job.record.changes.is_some_and(|changes| changes.files > 0);
    report
        .group
        .as_ref()
        .filter(|_| report.jobs.iter().any(has_work))
        .map(|group| format!("muster merge --group {group}"))
}

/// The start of `text`, on one line.
fn one_line(text: &str) -> String {
    let joined = text.split_whitespace().collect::<Vec<_>>().join(" ");
    match joined.char_indices().nth(LINE_LENGTH) {
        Some((end, _)) => plain(&joined[..end]) + "…",
        None => plain(joined),
    }
}

pub(crate) fn text(report: &Report) -> String {
    let missing = render::unreachable(&report.unreachable);
    if report.jobs.is_empty() {
        return format!("{missing}{NO_JOBS} `muster report --since 30d` looks further back.");
    }
    let mut lines = Vec::from_iter(Some(missing).filter(|missing| !missing.is_empty()));
    for (heading, jobs) in sections(report) {
        lines.push(styled(BOLD, heading));
        for job in jobs {
            let style = job.verdict.map_or_else(Default::default, render::verdict_style);
            lines.push(
                format!("  {}  {}  {}", styled(BOLD, &job.name), styled(style, outcome(job)), facts(job))
                    .trim_end()
                    .to_owned(),
            );
            let answer = job.answer.as_deref().map(|answer| format!("\"{}\"", one_line(answer)));
            lines.extend(
                [job.reason.clone(), render::held_back(&job.record)]
                    .iter()
                    .flatten()
                    .map(|text| one_line(text))
                    .chain(answer)
                    .map(|line| format!("    {line}")),
            );
            lines.extend(job.next.iter().map(|next| format!("    {} {}", styled(DIM, "$"), plain(next))));
        }
        lines.push(String::new());
    }
    lines.extend([styled(BOLD, counts(&report.totals)), sums(&report.totals)]);
    lines.extend(merge_command(report).map(|command| format!("{} {command}", styled(DIM, "$"))));
    lines.join("\n")
}
