//! Records for a person to read.

use std::collections::HashMap;
use std::fmt::Display;
use std::path::Path;

use anstyle::{AnsiColor, Style};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use muster_core::{
    Dropped, Enforcement, JobVerdict, LimitReport, MergeOutcome, Merged, Outcome, Record, State, TranscriptEntry,
    Unreachable, Usage, Worktree,
};

use crate::print::{plain, plain_lines};

pub(crate) const GOOD: Style = AnsiColor::Green.on_default();
pub(crate) const ATTENTION: Style = AnsiColor::Yellow.on_default();
pub(crate) const BAD: Style = AnsiColor::Red.on_default();
pub(crate) const BOLD: Style = Style::new().bold();
pub(crate) const DIM: Style = Style::new().dimmed();

pub(crate) const NO_LAUNCHES: &str = "No launches. `muster run shell` starts one.";

pub(crate) fn styled(style: Style, text: impl Display) -> String {
    format!("{style}{text}{style:#}")
}

/// What to call a launch: something that works as its id.
pub(crate) fn label(record: &Record) -> String {
    match &record.name {
        Some(name) if is_far(record) => format!("{name}@{}", record.machine),
        Some(name) => name.clone(),
        None => short_id(&record.launch_id),
    }
}

pub(crate) fn is_far(record: &Record) -> bool {
    record.launch_id.contains('@')
}

/// The start of a launch's id, with its machine if that is another.
pub(crate) fn short_id(launch_id: &str) -> String {
    format!("{launch_id:.8}{}", launch_id.find('@').map_or("", |at| &launch_id[at..]))
}

/// A line for each machine that a result says nothing about.
pub(crate) fn unreachable(machines: &[Unreachable]) -> String {
    let line =
        |away: &Unreachable| format!("@{}  {}  {}\n", away.machine, styled(BAD, "unreachable"), plain(&away.error));
    machines.iter().map(line).collect()
}

pub(crate) fn has_gone_wrong(record: &Record) -> bool {
    let has_failed = record.exit_code.is_some_and(|code| code != 0)
        || record.signal.is_some()
        || record.error.is_some()
        || record.last_turn.as_ref().is_some_and(|turn| turn.outcome == Outcome::Failed);
    matches!(record.state, State::Failed | State::Unknown | State::Unreachable)
        || (record.state == State::Exited && has_failed)
        || matches!(record.verdict, Some(JobVerdict::CheckFailed | JobVerdict::OverBudget))
        || record.end_reason == Some(muster_core::EndReason::Memory)
}

/// The state, with how the launch ended if that says more.
pub(crate) fn state(record: &Record) -> String {
    match (record.state, record.exit_code, &record.signal, record.end_reason) {
        (State::Exited, Some(code), ..) => format!("exited {code}"),
        (State::Exited, _, Some(signal), _) => format!("exited {signal}"),
        (State::Exited | State::Stopped, .., Some(reason)) if reason != muster_core::EndReason::Stop => {
            format!("{} ({reason})", record.state)
        }
        (State::Queued, ..) => match record.waiting_for.as_ref().map(|what| what.kind.as_str()) {
            Some("rate-limit") => "queued (held)".to_owned(),
            Some(kind) => format!("queued ({})", plain(kind)),
            None => "queued".to_owned(),
        },
        (state, ..) => state.to_string(),
    }
}

fn state_style(record: &Record) -> Style {
    match record.state {
        _ if has_gone_wrong(record) => BAD,
        State::Waiting => ATTENTION,
        state if state.has_ended() || state == State::Queued => Style::new(),
        _ => GOOD,
    }
}

pub(crate) fn verdict_style(verdict: JobVerdict) -> Style {
    match verdict {
        JobVerdict::Passed => GOOD,
        JobVerdict::CheckFailed | JobVerdict::Failed => BAD,
        verdict if verdict.is_good() => Style::new(),
        _ => ATTENTION,
    }
}

pub(crate) fn verdict(record: &Record) -> String {
    record.verdict.map(|verdict| verdict.to_string()).unwrap_or_default()
}

pub(crate) fn caps(cost: Option<f64>, tokens: Option<u64>) -> Option<String> {
    let caps = [cost.map(|cost| format!("${cost}")), tokens.map(|tokens| format!("{tokens} tokens"))];
    caps.into_iter().flatten().reduce(|cost, tokens| format!("{cost}, {tokens}"))
}

pub(crate) fn joined(items: &[impl Display]) -> String {
    items.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ")
}

/// The limits on its processes, and whether secrets are hidden.
pub(crate) fn limits(limits: &LimitReport) -> Option<String> {
    let parts = [
        limits.memory.map(|size| format!("{size} of memory")),
        limits.cpus.map(|cpus| format!("{cpus} cpus")),
        limits.max_processes.map(|most| format!("{most} processes")),
        limits.by.map(|by| format!("by {by}")),
        limits.peak_memory.map(|peak| format!("peak {peak}")),
        limits.hide_secrets.then(|| "secrets hidden".to_owned()),
    ];
    parts.into_iter().flatten().reduce(|before, part| format!("{before}, {part}"))
}

pub(crate) fn hosts(limits: &LimitReport) -> Option<String> {
    limits.allow_hosts.as_ref().map(|hosts| if hosts.is_empty() { "none".to_owned() } else { joined(hosts) })
}

/// What its limits have stopped.
pub(crate) fn held_back(record: &Record) -> Option<String> {
    let limits = record.limits.as_ref()?;
    let processes = |count: u64| format!("{count} {}", if count == 1 { "process" } else { "processes" });
    let parts = [
        limits.network_error.clone(),
        (!limits.refused_hosts.is_empty()).then(|| format!("refused {}", joined(&limits.refused_hosts))),
        (limits.memory_kills > 0).then(|| format!("{} killed for memory", processes(limits.memory_kills))),
        (limits.processes_refused > 0).then(|| format!("{} too many", processes(limits.processes_refused))),
    ];
    parts.into_iter().flatten().reduce(|before, part| format!("{before}; {part}"))
}

/// The time since `then`, in its largest unit.
pub(crate) fn age(then: Timestamp) -> String {
    let seconds = Timestamp::now().duration_since(then).as_secs().max(0);
    let (size, unit) =
        [(86_400, 'd'), (3600, 'h'), (60, 'm')].into_iter().find(|(size, _)| seconds >= *size).unwrap_or((1, 's'));
    format!("{}{unit}", seconds / size)
}

pub(crate) fn path(path: &Path) -> String {
    let home = std::env::home_dir().filter(|home| home.parent().is_some());
    match home.and_then(|home| path.strip_prefix(home).ok()) {
        Some(below) => plain(Path::new("~").join(below).display()).trim_end_matches('/').to_owned(),
        None => plain(path.display()),
    }
}

/// Its branch, or else its directory.
pub(crate) fn workplace(record: &Record) -> String {
    record.worktree.as_ref().map_or_else(|| directory(record), |worktree| worktree.branch.clone())
}

fn directory(record: &Record) -> String {
    if is_far(record) { format!("{}:{}", record.machine, plain(record.cwd.display())) } else { path(&record.cwd) }
}

pub(crate) fn branch(worktree: &Worktree) -> String {
    format!("{} ({} git)", worktree.branch, worktree.git)
}

/// The size of its work, for a column: files, and lines added and deleted.
pub(crate) fn changes(record: &Record) -> String {
    match record.changes {
        Some(changes) if changes.files > 0 => {
            format!("{} +{} -{}", changes.files, changes.insertions, changes.deletions)
        }
        Some(_) => "none".to_owned(),
        None => String::new(),
    }
}

/// What became of a launch's work in a merge.
pub(crate) fn merged(merged: &Merged) -> String {
    let (name, into) = (&merged.name, plain(merged.into.as_deref().unwrap_or_default()));
    let would = |real: &'static str, tried: &'static str| if merged.dry_run { tried } else { real };
    let mut lines = vec![match merged.outcome {
        MergeOutcome::Merged => {
            let commit = merged.commit.as_ref().map(|commit| format!(" as {commit:.8}")).unwrap_or_default();
            let changes = merged.changes.unwrap_or_default();
            format!("{name}  {} into {into}{commit}: {changes}", styled(GOOD, would("merged", "would merge")))
        }
        MergeOutcome::UpToDate => format!("{name}  has nothing that {into} lacks"),
        MergeOutcome::LeftOut => format!("{name}  left out: {}", plain(merged.error.as_deref().unwrap_or_default())),
        MergeOutcome::Conflict => {
            let other = if merged.conflicts_with.is_empty() { into } else { plain(merged.conflicts_with.join(", ")) };
            let files = merged.files.iter().map(|file| format!("\n    {}", plain(file)));
            format!(
                "{name}  {} with {other} in:{}",
                styled(BAD, would("conflicts", "would conflict")),
                files.collect::<String>()
            )
        }
        _ => {
            let why = plain_lines(merged.error.as_deref().unwrap_or_default());
            format!("{name}  {}: {why}", styled(BAD, would("refused", "would be refused")))
        }
    }];
    lines.extend(
        merged.resolve.iter().map(|command| format!("  This asks its agent to resolve that:\n    {}", plain(command))),
    );
    lines.extend(merged.warnings.iter().map(|warning| format!("  {} {}", styled(ATTENTION, "note:"), plain(warning))));
    lines.join("\n")
}

/// The cost if that is known, and else the tokens.
pub(crate) fn usage(usage: &Usage) -> String {
    match (usage.cost_usd, usage.input_tokens.saturating_add(usage.output_tokens)) {
        (Some(cost), _) if cost >= 0.005 => format!("${cost:.2}"),
        (_, tokens) => count(tokens),
    }
}

pub(crate) fn count(count: u64) -> String {
    match count {
        ..1000 => count.to_string(),
        1000..1_000_000 => format!("{}k", count / 1000),
        _ => format!("{:.1}M", count as f64 / 1e6),
    }
}

fn level(record: &Record) -> String {
    record.level.map_or_else(|| format!("{}, {}", record.permissions, record.sandbox), |level| level.to_string())
}

/// The enforcement, which is always shown together with its gaps.
fn fence(record: &Record) -> String {
    let Some(fence) = record.fence.as_ref().filter(|_| record.enforcement != Enforcement::None) else {
        return "none".to_owned();
    };
    let gaps: Vec<&str> = fence.gaps.iter().map(|gap| gap.as_str()).collect();
    let gaps = if gaps.is_empty() { "none".to_owned() } else { gaps.join(", ") };
    format!("{} (by {}), network {}; gaps: {gaps}", record.enforcement, fence.by, fence.network)
}

pub(crate) fn record(record: &Record) -> String {
    let verdict =
        record.verdict.map(|verdict| format!("  {}", styled(verdict_style(verdict), verdict))).unwrap_or_default();
    let mut text =
        format!("{}  {}{verdict}\n", styled(BOLD, label(record)), styled(state_style(record), state(record)));
    let runtime = [Some(record.runtime.clone()), record.executable.version.clone(), Some(record.kind.to_string())];
    let runtime =
        runtime.into_iter().flatten().chain(record.host.as_ref().map(|host| format!("in {host}"))).collect::<Vec<_>>();
    let turn = record.last_turn.as_ref();
    let list = |items: &[String]| (!items.is_empty()).then(|| items.join(", "));
    let waiting = record.waiting_for.as_ref().map(|what| {
        let words = [Some(&what.kind), what.request.as_ref(), what.tool.as_ref()].into_iter().flatten().cloned();
        let until = what.until.map(|until| format!("until {until:.0}"));
        format!("{}: {}", words.chain(until).collect::<Vec<_>>().join(" "), what.detail)
    });
    let fields = [
        ("waits for", waiting),
        ("check", record.check.map(|check| check.to_string())),
        ("retries", (record.retries > 0).then(|| record.retries.to_string())),
        ("group", record.group.clone()),
        ("launch", Some(record.launch_id.clone())),
        (
            "slurm job",
            record.slurm.as_ref().map(|job| {
                job.node.as_ref().map_or(job.job_id.to_string(), |node| format!("{} on {node}", job.job_id))
            }),
        ),
        ("address", record.canonical_id.clone()),
        ("runtime", Some(runtime.join(" "))),
        ("title", record.title.clone()),
        ("directory", Some(directory(record))),
        ("branch", record.worktree.as_ref().map(branch)),
        ("changes", record.changes.map(|changes| changes.to_string())),
        ("port", record.port.map(|port| port.to_string())),
        ("warnings", (!record.warnings.is_empty()).then(|| record.warnings.join("\n"))),
        ("level", Some(level(record))),
        ("fence", (record.state != State::Queued).then(|| fence(record))),
        ("limits", record.limits.as_ref().and_then(limits)),
        ("hosts", record.limits.as_ref().and_then(hosts)),
        ("held back", held_back(record)),
        ("model", record.model.clone()),
        ("identity", record.identity.clone()),
        ("mcp", list(&record.mcp)),
        ("left out", list(&record.mcp_warnings)),
        ("dropped", dropped(&record.dropped)),
        ("parent", record.parent.clone()),
        ("usage", record.usage.map(|usage| usage.to_string())),
        ("cap", caps(record.max_cost, record.max_tokens)),
        ("denied", turn.and_then(|turn| list(&turn.denied_tools))),
        ("unfinished", turn.and_then(|turn| list(&turn.unfinished))),
        ("attach", record.attach_hint.as_ref().map(|_| format!("muster attach {}", label(record)))),
        ("error", record.error.clone().or(turn.and_then(|turn| turn.error.clone()))),
    ];
    text += &self::fields(&fields);
    if let Some(answer) = record.answer.as_ref().filter(|answer| !answer.is_empty()) {
        text += &format!("\n{}\n", plain_lines(answer));
    }
    text
}

/// Each thing with its file, and after those that share a cure, that cure.
pub(crate) fn dropped(dropped: &[Dropped]) -> Option<String> {
    let mut by_cure: Vec<&Dropped> = dropped.iter().collect();
    by_cure.sort_by_key(|one| &one.cure);
    let group = |same: &[&Dropped]| {
        let things = same.iter().map(|one| format!("{} ({})\n", plain(&one.what), path(&one.file)));
        format!("{}  {}", things.collect::<String>(), plain(&same[0].cure))
    };
    let groups: Vec<String> = by_cure.chunk_by(|one, other| one.cure == other.cure).map(group).collect();
    (!groups.is_empty()).then(|| groups.join("\n"))
}

/// An indented line for each field that has a value.
pub(crate) fn fields(fields: &[(&str, Option<String>)]) -> String {
    let line = |(name, value): &(&str, Option<String>)| {
        let value = plain_lines(value.as_ref()?).replace('\n', &format!("\n{:13}", ""));
        Some(format!("  {} {value}\n", styled(DIM, format_args!("{name:10}"))))
    };
    fields.iter().filter_map(line).collect()
}

/// Rows in columns. Each row has a style, for its cell in the column `painted`.
pub(crate) fn table(header: &[&str], painted: usize, rows: Vec<(Style, Vec<String>)>) -> String {
    let mut table = comfy_table::Table::new();
    table.load_style(comfy_table::presets::NOTHING).set_header(header);
    table.add_rows(rows.iter().map(|(_, cells)| cells.iter().map(plain)));
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    let mut lines = table.lines();
    let mut text = styled(DIM, lines.next().unwrap_or_default().trim_end()) + "\n";
    for (line, (style, cells)) in lines.zip(&rows) {
        let cell = format!("  {}", cells[painted]);
        text += &line.trim_end().replacen(&cell, &styled(*style, &cell), 1);
        text.push('\n');
    }
    text
}

pub(crate) fn records(records: &[Record]) -> String {
    if records.is_empty() {
        return NO_LAUNCHES.to_owned();
    }
    let mut live_uses: HashMap<String, usize> = HashMap::new();
    for record in records.iter().filter(|record| !record.state.has_ended()) {
        *live_uses.entry(label(record)).or_default() += 1;
    }
    let has_verdicts = records.iter().any(|record| record.verdict.is_some());
    let has_changes = records.iter().any(|record| record.changes.is_some());
    let row = |record: &Record| {
        let is_ambiguous = live_uses.get(&label(record)).is_some_and(|&uses| uses > 1);
        let name =
            if is_ambiguous { format!("{} ({})", label(record), short_id(&record.launch_id)) } else { label(record) };
        let cells = [
            &name,
            &state(record),
            &record.runtime,
            record.kind.as_str(),
            &level(record),
            &age(record.created_at),
            &workplace(record),
        ];
        let mut cells = cells.map(str::to_owned).to_vec();
        cells.extend(has_verdicts.then(|| verdict(record)).into_iter().chain(has_changes.then(|| changes(record))));
        (state_style(record), cells)
    };
    let mut header = vec!["NAME", "STATE", "RUNTIME", "KIND", "LEVEL", "AGE", "PLACE"];
    header.extend(has_verdicts.then_some("VERDICT").into_iter().chain(has_changes.then_some("CHANGES")));
    table(&header, 1, records.iter().map(row).collect())
}

pub(crate) fn transcript_entry(entry: &TranscriptEntry, zone: &TimeZone) -> String {
    let time = zone.to_datetime(entry.at).strftime("%H:%M:%S");
    format!("{time}  {}", plain_lines(entry).replace('\n', &format!("\n{:10}", "")))
}
