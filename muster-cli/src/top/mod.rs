//! `muster top`: every launch on one screen.

mod actions;
mod board;
mod keys;
mod load;
mod pager;
mod view;

use std::io::IsTerminal;
use std::time::Duration;

use muster_core::Muster;
use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, Event, KeyEventKind};
use ratatui::crossterm::execute;
use tokio::task::JoinSet;

use self::actions::{Action, News, perform, read_screen};
use self::board::{Board, Mode};
use crate::failure::{Exit, Failure};

/// How long to sleep between two looks at the keyboard.
const KEY_TIME: Duration = Duration::from_millis(15);
/// How often the registry and the selected screen are read.
const REFRESH: Duration = Duration::from_millis(200);
/// The last lines of the other rows are read once in this many refreshes.
const REFRESHES_PER_SWEEP: u32 = 5;
/// How many ended launches are shown below the live ones.
const ENDED: u32 = 100;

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
    let mut measuring = JoinSet::new();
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
                    reads.spawn(read_screen(muster.clone(), launch));
                }
                if is_sweep && measuring.is_empty() {
                    let muster = muster.clone();
                    measuring.spawn_blocking(move || muster.resource_use());
                }
                refreshes += 1;
                is_stale = true;
            }
            Some(Ok(measured)) = measuring.join_next() => board.loads.replace(measured?),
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

/// Puts a result on the board. Returns whether the screen must be drawn again.
fn take(board: &mut Board, news: News) -> bool {
    match news {
        News::Screen { launch, text, answer } => board.set_screen(launch, &text, &answer),
        News::Notice(notice) => board.notice = Some(notice),
        // It would change the launch that the keys act on, under the person's hands.
        News::Page(page) if !matches!(board.mode, Mode::Browse) => {
            board.notice = Some(format!("the {} was not shown", page.title))
        }
        News::Page(page) => {
            board.pager = Some(page);
            board.notice = None;
        }
    }
    true
}
