//! `muster top`: every launch on one screen.

mod board;
mod keys;
mod view;

use std::io::IsTerminal;
use std::time::Duration;

use muster_core::{Muster, SendOptions};
use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, Event, KeyEventKind};
use ratatui::crossterm::execute;
use tokio::task::JoinSet;

use self::board::{Board, Mode};
use self::keys::Action;
use crate::failure::{Exit, Failure};

/// How long to sleep between two looks at the keyboard.
const KEY_TIME: Duration = Duration::from_millis(15);
/// How often the registry and the selected screen are read.
const REFRESH: Duration = Duration::from_millis(200);
/// The last lines of the other rows are read once in this many refreshes.
const REFRESHES_PER_SWEEP: u32 = 5;
/// How many ended launches are shown below the live ones.
const ENDED: u32 = 100;
const DIFF_LIMIT: usize = 4 << 20;

/// The result of a background task.
enum News {
    Screen { launch: String, text: String, answer: String },
    Diff(String),
    Notice(String),
}

pub(crate) async fn run(muster: Muster) -> Result<Exit, Failure> {
    if !std::io::stdin().is_terminal() || !std::io::stdout().is_terminal() {
        return Err(Failure::usage(
            "`top` needs a terminal",
            "`muster list` and `muster events --follow` work without one.",
        ));
    }
    let mut board = Board::default();
    loop {
        let mut terminal = ratatui::try_init()?;
        // Without this, pasted text would act as keys, and could approve or stop something.
        execute!(std::io::stdout(), event::EnableBracketedPaste)?;
        let left = show(&muster, &mut board, &mut terminal).await;
        let paste_disabled = execute!(std::io::stdout(), event::DisableBracketedPaste);
        drop(terminal);
        ratatui::restore();
        let left = left?;
        paste_disabled?;
        match left {
            Some(launch) => board.notice = muster.attach(&launch).await.err().map(|error| error.to_string()),
            None => return Ok(Exit::Success),
        }
    }
}

/// Runs until the person quits, or picks a launch to attach to.
async fn show(muster: &Muster, board: &mut Board, terminal: &mut DefaultTerminal) -> Result<Option<String>, Failure> {
    let (mut actions, mut reads) = (JoinSet::new(), JoinSet::new());
    let mut refreshes = 0;
    let mut cursor = None;
    let mut refresh = tokio::time::interval(REFRESH);
    refresh.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    let mut is_stale = false;
    board.read_again();
    loop {
        if std::mem::take(&mut is_stale) {
            terminal.draw(|frame| view::draw(frame, board))?;
        }
        tokio::select! {
            biased;
            _ = refresh.tick() => {
                let is_sweep = refreshes % REFRESHES_PER_SWEEP == 1;
                let latest = Some(muster.last_cursor()?);
                if cursor != latest || is_sweep {
                    cursor = latest;
                    board.replace([muster.list_live()?, muster.list_ended(ENDED)?].concat());
                }
                for launch in board.take_unread(is_sweep) {
                    reads.spawn(read(muster.clone(), launch));
                }
                refreshes += 1;
                is_stale = true;
            }
            Some(Ok(news)) = reads.join_next() => is_stale = take(board, news),
            Some(Ok(news)) = actions.join_next() => is_stale = take(board, news),
            () = tokio::time::sleep(KEY_TIME) => {}
        }
        // Read here, not on a thread: that would take keys from a session that is attached.
        while event::poll(Duration::ZERO)? {
            is_stale = true;
            let key = match event::read()? {
                Event::Key(key) if key.kind != KeyEventKind::Release => key,
                Event::Paste(text) => {
                    keys::paste(board, &text);
                    continue;
                }
                _ => continue,
            };
            match keys::press(board, key) {
                Some(Action::Attach(launch)) => return Ok(Some(launch)),
                Some(Action::Quit) => {
                    // What was asked for is finished first.
                    actions.join_all().await;
                    return Ok(None);
                }
                Some(action) => {
                    actions.spawn(perform(muster.clone(), action));
                }
                None => {}
            }
        }
    }
}

async fn read(muster: Muster, launch: String) -> News {
    let text = muster.screen(&launch).await.unwrap_or_else(|error| error.to_string());
    News::Screen { text, answer: muster.answer(&launch).unwrap_or_default(), launch }
}

/// Puts a result on the board. Returns whether the screen must be drawn again.
fn take(board: &mut Board, news: News) -> bool {
    match news {
        News::Screen { launch, text, answer } => board.set_screen(launch, &text, &answer),
        News::Notice(notice) => board.notice = Some(notice),
        News::Diff(_) if !matches!(board.mode, Mode::Browse) => return false,
        News::Diff(text) => {
            board.mode = Mode::Diff { lines: board::lines(&text), top: 0 };
            board.notice = None;
        }
    }
    true
}

async fn perform(muster: Muster, action: Action) -> News {
    let done = match action {
        Action::Send(launch, text) => {
            muster.send(&launch, &text, &SendOptions::default()).await.map(|_| "delivered".to_owned())
        }
        Action::Approve(launch, request) => {
            muster.approve(&launch, Some(&request)).await.map(|what| format!("approved: {}", what.detail))
        }
        Action::Deny(launch, request) => {
            muster.deny(&launch, Some(&request)).await.map(|what| format!("denied: {}", what.detail))
        }
        Action::Interrupt(launch) => {
            muster.interrupt(&launch).await.map(|cut| if cut { "interrupted" } else { "it was idle" }.to_owned())
        }
        Action::Stop(launch) => muster.stop(&launch).await.map(|_| "stopped".to_owned()),
        Action::Diff(launch) => {
            return tokio::task::spawn_blocking(move || diff(&muster, &launch))
                .await
                .unwrap_or(News::Diff(String::new()));
        }
        Action::Attach(_) | Action::Quit => unreachable!("these leave the screen"),
    };
    News::Notice(done.unwrap_or_else(|error| error.to_string()))
}

fn diff(muster: &Muster, launch: &str) -> News {
    let mut buffer = vec![0; DIFF_LIMIT];
    let mut room = &mut buffer[..];
    let written = muster.diff(launch, &mut room);
    match (written, DIFF_LIMIT - room.len()) {
        (_, DIFF_LIMIT) => {
            News::Diff(format!("{}\n[cut; `muster diff` prints it all]", String::from_utf8_lossy(&buffer)))
        }
        (Err(error), _) => News::Notice(error.to_string()),
        (Ok(()), 0) => News::Notice("nothing has changed".to_owned()),
        (Ok(()), length) => News::Diff(String::from_utf8_lossy(&buffer[..length]).into_owned()),
    }
}
