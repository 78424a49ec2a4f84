//! What each key does.

use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

use super::board::{Board, Mode};
use crate::render;

/// Each names its launch by id.
pub(super) enum Action {
    Quit,
    Attach(String),
    Send(String, String),
    /// With the request that was on the screen, so that no later one is answered.
    Approve(String, String),
    Deny(String, String),
    Interrupt(String),
    Diff(String),
    Stop(String),
}

pub(super) fn press(board: &mut Board, key: KeyEvent) -> Option<Action> {
    if key.modifiers.contains(KeyModifiers::CONTROL) {
        return (key.code == KeyCode::Char('c')).then_some(Action::Quit);
    }
    board.notice = None;
    match (std::mem::take(&mut board.mode), key.code) {
        (Mode::Browse, code) => return browse(board, code),
        (Mode::Filter, KeyCode::Esc) => board.filter.clear(),
        (Mode::Filter, KeyCode::Enter)
        | (Mode::Send { .. }, KeyCode::Esc)
        | (Mode::Diff { .. }, KeyCode::Esc | KeyCode::Char('q')) => {}
        (Mode::Filter, code) => {
            edit(&mut board.filter, code);
            board.mode = Mode::Filter;
        }
        (Mode::Send { launch, label, text }, KeyCode::Enter) => {
            board.notice = Some(format!("sending to {label}…"));
            return Some(Action::Send(launch, text));
        }
        (Mode::Send { launch, label, mut text }, code) => {
            edit(&mut text, code);
            board.mode = Mode::Send { launch, label, text };
        }
        (Mode::ConfirmStop { launch, .. }, code) => {
            return (code == KeyCode::Char('y')).then_some(Action::Stop(launch));
        }
        (Mode::Diff { lines, top }, code) => {
            let top = top
                .saturating_add_signed(movement(code, board.page).unwrap_or(0))
                .min(lines.len().saturating_sub(board.page));
            board.mode = Mode::Diff { lines, top };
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
    let record = board.selected()?;
    let (launch, label) = (record.launch_id.clone(), render::label(record).to_owned());
    let request = record.waiting_for.as_ref().and_then(|what| what.request.clone());
    match (code, request) {
        (KeyCode::Enter, _) => return Some(Action::Attach(launch)),
        (KeyCode::Char('d'), _) => return Some(Action::Diff(launch)),
        (KeyCode::Char('i'), _) => return Some(Action::Interrupt(launch)),
        (KeyCode::Char('y'), Some(request)) => return Some(Action::Approve(launch, request)),
        (KeyCode::Char('n'), Some(request)) => return Some(Action::Deny(launch, request)),
        (KeyCode::Char('y' | 'n'), None) => board.notice = Some(format!("{label} waits for no permission")),
        (KeyCode::Char('s'), _) => board.mode = Mode::Send { launch, label, text: String::new() },
        (KeyCode::Char('x'), _) => board.mode = Mode::ConfirmStop { launch, label },
        _ => {}
    }
    None
}
