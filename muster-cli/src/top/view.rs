//! Drawing the dashboard. Colour only repeats what the text says.

use muster_core::{Record, State};
use ratatui::Frame;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::style::{Color, Style, Stylize};
use ratatui::text::Line;
use ratatui::widgets::{Block, Borders, Cell, HighlightSpacing, Paragraph, Row, Table};

use super::board::{Board, Mode, Question};
use crate::print::plain;
use crate::render;

const HELP: &str = "\
Moving      ↑ ↓  j k    a line             space  PgUp  PgDn   a page
            g  G        the top, the end   /                   find
            ]  [        the next file or message, the one before

Watching    Enter       attach             s      send a message
            y  n        approve, deny      i      interrupt
            x           stop

Reviewing   d           the diff           t      the transcript
            f           follow up, also after the end
            m           merge into the checkout's branch, or squash
            p           prune the record and the worktree

            q           back, or quit";

pub(super) fn paint(color: Color) -> Style {
    let is_plain = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty());
    if is_plain { Style::new() } else { Style::new().fg(color) }
}

pub(super) fn draw(frame: &mut Frame, board: &mut Board) {
    let [head, body, foot] = Layout::vertical([Length(1), Fill(1), Length(1)]).areas(frame.area());
    frame.render_widget(footer(board, foot.width.into()), foot);
    if let Mode::Help = board.mode {
        frame.render_widget(summary(board), head);
        return frame.render_widget(Paragraph::new(format!("\n{HELP}")), body);
    }
    if let Some(pager) = &mut board.pager {
        board.page = body.height.into();
        frame.render_widget(Paragraph::new(pager.page(body.width.into(), board.page)), body);
        let title = Line::from(format!("{}  {}", pager.title, pager.position(board.page)));
        return frame.render_widget(title.reversed(), head);
    }
    frame.render_widget(summary(board), head);
    let missing =
        |machine: &super::machines::Watched| Some(Line::styled(plain(machine.error.as_ref()?), paint(Color::Red)));
    let missing: Vec<Line> = board.machines.iter().filter_map(missing).take(body.height as usize / 4).collect();
    let [outages, body] = Layout::vertical([Length(missing.len() as u16), Fill(1)]).areas(body);
    frame.render_widget(Paragraph::new(missing), outages);
    let wanted = u16::try_from(board.rows().len() + 1).unwrap_or(u16::MAX);
    let [list, preview] = Layout::vertical([Length(wanted.clamp(2, (body.height / 2).max(2))), Fill(1)]).areas(body);
    draw_list(frame, board, list);
    draw_preview(frame, board, preview);
}

fn summary(board: &Board) -> Line<'static> {
    let states = [State::Waiting, State::Busy, State::Running, State::Idle, State::Starting, State::Queued];
    let counts = states.map(|state| (board.count(|record| record.state == state), state.as_str()));
    let ended = (board.count(|record| record.state.has_ended()), "ended");
    let counts = counts.into_iter().chain([ended, (board.count(render::has_gone_wrong), "went wrong")]);
    let counts: Vec<String> =
        counts.filter(|(count, _)| *count > 0).map(|(count, what)| format!("{count} {what}")).collect();
    let filter = if board.filter.is_empty() { String::new() } else { format!("  /{}", board.filter) };
    Line::from(vec!["muster  ".bold(), counts.join(", ").into(), filter.into()])
}

fn footer(board: &Board, width: usize) -> Line<'static> {
    // The end of a long input is the part that is being typed.
    let input = |prompt: String, text: &str| {
        let skipped = (prompt.chars().count() + text.chars().count() + 1).saturating_sub(width);
        Line::from(format!("{prompt}{}▏", text.chars().skip(skipped).collect::<String>()))
    };
    match (&board.mode, &board.notice) {
        (Mode::Filter, _) => input("find: ".into(), &board.filter),
        (Mode::Send { label, text, has_ended, .. }, _) => {
            input(format!("{} {label}: ", if *has_ended { "follow up on" } else { "to" }), &plain(text))
        }
        (Mode::Confirm { label, what, .. }, _) => Line::from(match what {
            Question::Stop => format!("Stop {label}? y/n"),
            Question::Merge => format!("Merge {label}? y/n, or s to squash"),
            Question::Prune => format!("Prune {label}, with its output and its worktree? y/n"),
        })
        .bold(),
        (Mode::Help, _) => Line::from("any key goes back").dim(),
        (Mode::Browse, Some(notice)) => Line::from(plain(notice)).bold(),
        (Mode::Browse, None) => Line::from(keys(board)).dim(),
    }
}

/// The keys that matter most now. They fit 80 columns.
fn keys(board: &Board) -> &'static str {
    let has_worktree = board.subject().is_some_and(|record| record.worktree.is_some());
    match board.subject().map(|record| record.state) {
        _ if board.pager.is_some() => "↑↓ scroll  ] next  d diff  t transcript  m merge  f follow up  ? keys  q back",
        Some(State::Waiting) => "y approve  n deny  ⏎ attach  d diff  t transcript  x stop  ? keys  q quit",
        Some(state) if state.has_ended() && has_worktree => {
            "d diff  t transcript  m merge  f follow up  p prune  / find  ? keys  q quit"
        }
        Some(state) if state.has_ended() => "t transcript  f follow up  p prune  / find  ? keys  q quit",
        Some(State::Idle) if has_worktree => "⏎ attach  s send  d diff  t transcript  m merge  x stop  ? keys  q quit",
        _ => "⏎ attach  s send  i interrupt  d diff  t transcript  x stop  ? keys  q quit",
    }
}

fn state_style(record: &Record) -> Style {
    match record.state {
        _ if render::has_gone_wrong(record) => paint(Color::Red),
        State::Waiting => paint(Color::Yellow).bold(),
        State::Busy | State::Running => paint(Color::Green),
        _ => Style::new(),
    }
}

/// The end of a path says more than its start.
fn end_of(text: &str, width: usize) -> String {
    match text.chars().count().checked_sub(width + 1) {
        Some(excess) => format!("…{}", text.chars().skip(excess + 2).collect::<String>()),
        None => text.to_owned(),
    }
}

fn draw_list(frame: &mut Frame, board: &mut Board, area: Rect) {
    let records = board.rows();
    let widest = |text: fn(&Record) -> String, least: usize, most: usize| {
        records.iter().map(|record| text(record).chars().count()).max().unwrap_or(0).clamp(least, most.max(least))
    };
    let share = usize::from(area.width) / 5;
    // A narrow screen has room for either the place or the load. The preview has the load of the selected launch.
    let is_wide = area.width >= 100;
    let has_load = is_wide || records.iter().any(|record| record.limits.is_some() && !record.state.has_ended());
    let place_width = widest(render::workplace, 5, share);
    let name = |record: &Record| {
        format!("{}{}", render::label(record), if render::held_back(record).is_some() { " !" } else { "" })
    };
    let columns = [
        ("NAME", Some(widest(name, 4, share))),
        ("STATE", Some(widest(render::state, 5, share))),
        ("VERDICT", records.iter().any(|record| record.verdict.is_some()).then(|| widest(render::verdict, 7, share))),
        ("AGE", Some(3)),
        ("PLACE", (is_wide || !has_load).then_some(place_width)),
        ("CHANGES", records.iter().any(|record| record.changes.is_some()).then(|| widest(render::changes, 7, share))),
        ("USAGE", Some(6)),
        ("MEM", has_load.then_some(5)),
        ("CPU", has_load.then_some(4)),
    ];
    let row = |record: &&Record| {
        let cells = [
            Cell::from(name(record)),
            Cell::from(render::state(record)).style(state_style(record)),
            Cell::from(render::verdict(record)),
            Cell::from(render::age(record.created_at)),
            Cell::from(end_of(&render::workplace(record), place_width)),
            Cell::from(render::changes(record)),
            Cell::from(record.usage.as_ref().map(render::usage).unwrap_or_default()),
            Cell::from(board.loads(record).memory(record).unwrap_or_default()),
            Cell::from(board.loads(record).processor(record).unwrap_or_default()),
        ];
        let shown = cells.into_iter().zip(columns).filter_map(|(cell, (_, width))| width.map(|_| cell));
        match board.is_stale(record) {
            true => Row::new(shown.chain([Cell::from("its machine is unreachable")])).dim(),
            false => Row::new(shown.chain([Cell::from(board.last_line(record))])),
        }
    };
    let (mut header, mut widths): (Vec<_>, Vec<_>) =
        columns.into_iter().filter_map(|(title, width)| Some((title, Length(width? as u16)))).unzip();
    header.push("LAST LINE");
    widths.push(Fill(1));
    let table = Table::new(records.iter().map(row), widths)
        .header(Row::new(header).dim())
        .row_highlight_style(Style::new().reversed())
        .highlight_symbol("> ")
        .highlight_spacing(HighlightSpacing::Always);
    board.table.select(Some(board.position()));
    board.page = usize::from(area.height).saturating_sub(1);
    frame.render_stateful_widget(table, area, &mut board.table);
}

fn draw_preview(frame: &mut Frame, board: &Board, area: Rect) {
    let Some(record) = board.selected() else {
        let hint = if board.filter.is_empty() { render::NO_LAUNCHES } else { "Nothing matches. Esc shows all." };
        return frame.render_widget(Paragraph::new(hint), area);
    };
    let level = record.level.map_or(record.sandbox.as_str(), |level| level.as_str());
    let load =
        [board.loads(record).memory(record), board.loads(record).processor(record).map(|share| format!("{share} cpu"))];
    let load: String = load.into_iter().flatten().map(|figure| format!("· {figure} ")).collect();
    let title = format!("─ {} · {} {} · {level} {load}", render::label(record), record.runtime, record.kind);
    let mut block = Block::new().borders(Borders::TOP).title(title);
    if let Some(held_back) = render::held_back(record) {
        block = block.title_bottom(Line::styled(format!("! {}", plain(held_back)), paint(Color::Yellow)));
    }
    let told = super::board::lines(
        record.error.as_deref().or(record.waiting_for.as_ref().map(|what| &*what.detail)).unwrap_or_default(),
    );
    let screen = Some(board.screen(record)).filter(|screen| !screen.is_empty()).unwrap_or(&told);
    // A full-screen agent leaves a gap between what it said and its input.
    let mut lines: Vec<&str> = screen.iter().map(String::as_str).collect();
    lines.dedup_by(|line, before| line.trim().is_empty() && before.trim().is_empty());
    let shown = &lines[lines.len().saturating_sub(block.inner(area).height.into())..];
    frame.render_widget(Paragraph::new(shown.iter().copied().map(Line::from).collect::<Vec<_>>()).block(block), area);
}
