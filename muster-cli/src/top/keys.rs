//! What each key does.

use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

use super::actions::Action;
use super::board::{Board, Mode, Question};
use crate::render;

pub(super) fn press(board: &mut Board, key: KeyEvent) -> Option<Action> {
    if key.modifiers.contains(KeyModifiers::CONTROL) {
        return (key.code == KeyCode::Char('c')).then_some(Action::Quit);
    }
    board.notice = None;
    match (std::mem::take(&mut board.mode), key.code) {
        (Mode::Browse, code) if board.pager.is_some() => return read(board, code),
        (Mode::Browse, code) => return browse(board, code),
        (Mode::Filter, KeyCode::Esc) => board.filter.clear(),
        (Mode::Filter, KeyCode::Enter) | (Mode::Send { .. }, KeyCode::Esc) | (Mode::Help, _) => {}
        (Mode::Filter, code) => {
            edit(&mut board.filter, code);
            board.mode = Mode::Filter;
        }
        (Mode::Send { launch, label, text, has_ended }, KeyCode::Enter) => {
            board.pager = None;
            board.notice = Some(format!("sending to {label}…"));
            return Some(if has_ended { Action::FollowUp(launch, text) } else { Action::Send(launch, text) });
        }
        (Mode::Send { launch, label, mut text, has_ended }, code) => {
            edit(&mut text, code);
            board.mode = Mode::Send { launch, label, text, has_ended };
        }
        (Mode::Confirm { launch, label, what }, code) => {
            let (action, doing) = match (what, code) {
                (Question::Stop, KeyCode::Char('y')) => (Action::Stop(launch), "stopping"),
                (Question::Prune, KeyCode::Char('y')) => (Action::Prune(launch), "pruning"),
                (Question::Merge, KeyCode::Char(key @ ('y' | 's'))) => {
                    (Action::Merge { launch, squash: key == 's' }, "merging")
                }
                _ => return None,
            };
            board.pager = None;
            board.notice = Some(format!("{doing} {label}…"));
            return Some(action);
        }
    }
    None
}

pub(super) fn paste(board: &mut Board, pasted: &str) {
    match &mut board.mode {
        Mode::Send { text, .. } => text.push_str(&pasted.replace("\r\n", "\n").replace('\r', "\n")),
        Mode::Filter => board.filter.push_str(&pasted.replace(char::is_control, " ")),
        _ => {}
    }
}

fn edit(text: &mut String, code: KeyCode) {
    match code {
        KeyCode::Char(typed) => text.push(typed),
        KeyCode::Backspace => {
            text.pop();
        }
        _ => {}
    }
}

fn movement(code: KeyCode, page: usize) -> Option<isize> {
    Some(match code {
        KeyCode::Down | KeyCode::Char('j') => 1,
        KeyCode::Up | KeyCode::Char('k') => -1,
        KeyCode::PageDown | KeyCode::Char(' ') => page as isize,
        KeyCode::PageUp => -(page as isize),
        KeyCode::End | KeyCode::Char('G') => isize::MAX,
        KeyCode::Home | KeyCode::Char('g') => isize::MIN,
        _ => return None,
    })
}

/// A key in the pager.
fn read(board: &mut Board, code: KeyCode) -> Option<Action> {
    let pager = board.pager.as_mut()?;
    match (code, movement(code, board.page)) {
        (KeyCode::Esc | KeyCode::Char('q'), _) => board.pager = None,
        (KeyCode::Char(key @ (']' | '[')), _) => pager.jump(key == ']'),
        (_, Some(lines)) => pager.scroll(lines),
        _ => return review(board, code),
    }
    None
}

/// A key in the list.
fn browse(board: &mut Board, code: KeyCode) -> Option<Action> {
    match code {
        KeyCode::Char('q') => return Some(Action::Quit),
        KeyCode::Char('/') => board.mode = Mode::Filter,
        KeyCode::Esc => board.filter.clear(),
        code => {
            if let Some(rows) = movement(code, board.page) {
                board.step(rows);
            }
        }
    }
    let Some(record) = board.selected() else { return review(board, code) };
    let (launch, label) = (record.launch_id.clone(), render::label(record));
    let request = record.waiting_for.as_ref().and_then(|what| what.request.clone());
    match (code, request) {
        (KeyCode::Enter, _) => return Some(Action::Attach(launch)),
        (KeyCode::Char('i'), _) => return Some(Action::Interrupt(launch)),
        (KeyCode::Char('y'), Some(request)) => return Some(Action::Approve(launch, request)),
        (KeyCode::Char('n'), Some(request)) => return Some(Action::Deny(launch, request)),
        (KeyCode::Char('y' | 'n'), None) => board.notice = Some(format!("{label} waits for no permission")),
        (KeyCode::Char('x'), _) => board.mode = Mode::Confirm { launch, label, what: Question::Stop },
        _ => return review(board, code),
    }
    None
}

/// A key that works both in the list and in the pager.
fn review(board: &mut Board, code: KeyCode) -> Option<Action> {
    if code == KeyCode::Char('?') {
        board.mode = Mode::Help;
    }
    let record = board.subject()?;
    let (launch, label, has_ended) = (record.launch_id.clone(), render::label(record), record.state.has_ended());
    match code {
        KeyCode::Char('d') => return Some(Action::Diff(launch)),
        KeyCode::Char('t') => return Some(Action::Transcript(launch)),
        KeyCode::Char('s' | 'f') => board.mode = Mode::Send { launch, label, text: String::new(), has_ended },
        KeyCode::Char('m') => board.mode = Mode::Confirm { launch, label, what: Question::Merge },
        KeyCode::Char('p') => board.mode = Mode::Confirm { launch, label, what: Question::Prune },
        _ => {}
    }
    None
}
