//! A report as one HTML file. It has no script and loads nothing, and its policy forbids both.

use jiff::Timestamp;
use jiff::tz::TimeZone;
use maud::{DOCTYPE, Markup, PreEscaped, html};
use muster_core::{JobDetails, JobReport, JobVerdict, Muster, Report, Result, TranscriptEntry};

use super::{NO_JOBS, counts, dollars, facts, merge_command, outcome, sections, sums};
use crate::render;
use crate::visible::{Content, show};

const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; base-uri 'none'; form-action 'none'";
/// The bytes of one kind of detail, such as diffs, for all jobs together. Each job's share is within the bounds below.
const DETAIL_BYTES: usize = 8 << 20;
const LEAST_BYTES: usize = 2 << 10;
const MOST_BYTES: usize = 512 << 10;
/// A chart of more jobs than this starts folded.
const OPEN_ROWS: usize = 40;

pub(crate) fn page(muster: &Muster, report: &Report) -> Result<String> {
    let share = (DETAIL_BYTES / report.jobs.len().max(1)).clamp(LEAST_BYTES, MOST_BYTES);
    let zone = TimeZone::system();
    let title = report.group.as_ref().map_or("Muster report".to_owned(), |group| format!("Muster report: {group}"));
    let made = report.at.to_zoned_datetime(zone.clone()).strftime("%A %-d %B %Y, %H:%M %Z").to_string();
    let section = |(heading, jobs): (&str, &[JobReport])| {
        let cards = jobs.iter().map(|job| Ok(card(job, &muster.job_details(&job.record.launch_id, share)?, &zone)));
        let cards = cards.collect::<Result<Vec<_>>>()?;
        Ok(html! { section { h2 { (heading) } @for card in cards { (card) } } })
    };
    let mut sections = sections(report).map(section).collect::<Result<Vec<_>>>()?;
    let urgent = report.jobs.first().is_some_and(|job| job.needs_you).then(|| sections.remove(0));
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta http-equiv="Content-Security-Policy" content=(POLICY);
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) }
                style { (PreEscaped(include_str!("page.css"))) }
            }
            body {
                header {
                    h1 { (title) }
                    p.dim { (made) }
                    @if report.jobs.is_empty() { p { (NO_JOBS) } } @else { p.counts { (counts(&report.totals)) } }
                    @for away in &report.unreachable { p.missing { strong { (away.machine) " is unreachable: " } (away.error) } }
                    p.sums { (sums(&report.totals)) }
                    @if let Some(command) = merge_command(report) { code.next { (command) } }
                }
                @if let Some(urgent) = urgent { (urgent) }
                (timeline(report, &zone))
                (costs(report))
                @for section in sections { (section) }
            }
        }
    };
    Ok(page.into_string())
}

/// The class that colours a job.
fn tone(job: &JobReport) -> &'static str {
    match job.verdict {
        Some(JobVerdict::Passed) => "good",
        Some(JobVerdict::CheckFailed | JobVerdict::Failed) => "bad",
        Some(verdict) if !verdict.is_good() => "attention",
        _ => "neutral",
    }
}

/// Others' text, with its control characters spelled out.
fn text(text: &str) -> String {
    show(text, Content::Output)
}

fn card(job: &JobReport, details: &JobDetails, zone: &TimeZone) -> Markup {
    let JobDetails { diff, check_output: output, transcript: entries, .. } = details;
    let rest = |is_cut: bool, part: &str, verb: &str| {
        html! { @if is_cut { p.dim { "This is its " (part) ". " code { "muster " (verb) " " (job.name) } " has all of it." } } }
    };
    html! {
        article class=(tone(job)) id=(job.record.launch_id) {
            h3 { span.name { (job.name) } " " span.verdict { (outcome(job)) } }
            p.dim { (job.record.runtime) @if !facts(job).is_empty() { " · " (facts(job)) } }
            @if let Some(reason) = &job.reason { p.reason { (text(reason)) } }
            @if let Some(held) = crate::render::held_back(&job.record) { p.reason { (text(&held)) } }
            @if let Some(answer) = &job.answer { blockquote { (text(answer)) } }
            @if let Some(next) = &job.next { code.next { (next) } }
            @if !diff.is_empty() {
                details { summary { "Diff" } (patch(diff)) (rest(details.is_diff_cut, "start", "diff")) }
            }
            @if !output.is_empty() {
                details { summary { "Check output" } pre { @if details.is_check_output_cut { "…" } (text(output)) } }
            }
            @if !entries.is_empty() {
                details { summary { "Transcript" } (rest(details.is_transcript_cut, "end", "transcript")) (transcript(entries, zone)) }
            }
        }
    }
}

fn patch(diff: &str) -> Markup {
    html! {
        pre.diff {
            @for line in show(diff, Content::Patch).split_inclusive('\n') {
                @if line.starts_with("diff --git ") { b { (line) } }
                @else if line.starts_with('+') && !line.starts_with("+++ ") { ins { (line) } }
                @else if line.starts_with('-') && !line.starts_with("--- ") { del { (line) } }
                @else { (line) }
            }
        }
    }
}

fn transcript(entries: &[TranscriptEntry], zone: &TimeZone) -> Markup {
    html! {
        dl {
            @for entry in entries.iter().filter(|entry| !entry.text.is_empty() || entry.tool.is_some()) {
                dt .failed[entry.failed] {
                    (zone.to_datetime(entry.at).strftime("%H:%M:%S")) " " b { (text(&entry.kind)) }
                    @if let Some(tool) = &entry.tool { " " (text(tool)) }
                    @if entry.depth > 0 { " (subagent)" }
                }
                dd { (text(entry.text.trim_end())) }
            }
        }
    }
}

/// A row of a chart. Each bar has its start and its length, as parts of 1.
fn row(job: &JobReport, bars: &[(f64, f64)], value: &str) -> Markup {
    html! {
        a class={ "row " (tone(job)) } href={ "#" (job.record.launch_id) } title=(outcome(job)) {
            span.label { (job.name) }
            span.track { @for (start, length) in bars { i style=(format!("left:{:.2}%;width:{:.2}%", start * 100.0, length * 100.0)) {} } }
            span.value { (value) }
        }
    }
}

fn chart(title: &str, rows: Vec<Markup>, axis: Markup) -> Markup {
    html! { @if !rows.is_empty() { details.chart open[rows.len() <= OPEN_ROWS] { summary { (title) } (axis) @for row in rows { (row) } } } }
}

fn timeline(report: &Report, zone: &TimeZone) -> Markup {
    let mut jobs: Vec<&JobReport> = report.jobs.iter().filter(|job| !job.spans.is_empty()).collect();
    jobs.sort_by_key(|job| job.spans[0].0);
    let first = jobs.first().map_or(report.at, |job| job.spans[0].0);
    let last = jobs.iter().flat_map(|job| &job.spans).map(|(_, end)| *end).max().unwrap_or(first);
    let whole = last.duration_since(first);
    let part = |from: Timestamp, to: Timestamp| to.duration_since(from).as_secs_f64() / whole.as_secs_f64().max(0.001);
    let rows = jobs.iter().map(|job| {
        let bars: Vec<_> = job.spans.iter().map(|(start, end)| (part(first, *start), part(*start, *end))).collect();
        row(job, &bars, &super::duration(job.seconds))
    });
    let form = match whole.as_secs() {
        ..600 => "%H:%M:%S",
        600..86_400 => "%H:%M",
        _ => "%-d %b %H:%M",
    };
    let times = [first, first + whole / 2, last].map(|at| zone.to_datetime(at).strftime(form).to_string());
    chart(
        "Timeline",
        rows.collect(),
        html! { div.row { span {} span.axis { @for time in times { span { (time) } } } } },
    )
}

/// By tokens, if some job's cost is not known.
fn costs(report: &Report) -> Markup {
    let is_priced = report.totals.unpriced == 0;
    let size = |job: &JobReport| job.usage.cost_usd.filter(|_| is_priced).unwrap_or(job.usage.tokens() as f64);
    let mut jobs: Vec<&JobReport> = report.jobs.iter().filter(|job| size(job) > 0.0).collect();
    jobs.sort_by(|one, other| size(other).total_cmp(&size(one)));
    let rows = jobs.iter().map(|job| {
        let value = job.usage.cost_usd.map_or_else(|| render::count(job.usage.tokens()), dollars);
        row(job, &[(0.0, size(job) / size(jobs[0]))], &value)
    });
    chart(
        if is_priced { "Cost by job" } else { "Tokens by job, with the cost where it is known" },
        rows.collect(),
        html! {},
    )
}
