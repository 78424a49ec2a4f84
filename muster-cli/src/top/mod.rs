//! `muster top`: every launch on one screen.

mod actions;
mod board;
mod keys;
mod load;
mod machines;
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
use self::machines::Watched;
use crate::failure::{Exit, Failure};

/// How long to sleep between two looks at the keyboard.
const KEY_TIME: Duration = Duration::from_millis(15);
/// How often the registry and the selected screen are read.
const REFRESH: Duration = Duration::from_millis(200);
/// The last lines of the other rows are read once in this many refreshes.
const REFRESHES_PER_SWEEP: u32 = 5;

pub(crate) async fn run(muster: Muster) -> Result<Exit, Failure> {
    if !std::io::stdin().is_terminal() || !std::io::stdout().is_terminal() {
        return Err(Failure::usage(
            "`top` needs a terminal",
            "`muster list` and `muster events --follow` work without one.",
        ));
    }
    let mut board = Board::default();
    board.machines = Watched::all(&muster)?;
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
    let mut looks = JoinSet::new();
    let mut refreshes = 0;
    let mut refresh = tokio::time::interval(REFRESH);
    refresh.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    let mut must_draw = false;
    board.read_again();
    loop {
        if std::mem::take(&mut must_draw) {
            terminal.draw(|frame| view::draw(frame, board))?;
        }
        tokio::select! {
            biased;
            _ = refresh.tick() => {
                let is_sweep = refreshes % REFRESHES_PER_SWEEP == 1;
                // Another machine is asked once a second.
                let is_due = |machine: &Watched| !machine.is_being_asked && (machine.is_local() || is_sweep || refreshes == 0);
                for (index, machine) in board.machines.iter_mut().enumerate().filter(|(_, machine)| is_due(machine)) {
                    let ask = machine.ask(is_sweep);
                    looks.spawn_blocking(move || (index, ask()));
                }
                read_screens(muster, board, is_sweep, &mut reads);
                refreshes += 1;
                // The first frame waits a moment for the first answer.
                must_draw |= refreshes > 1;
            }
            Some(Ok((index, look))) = looks.join_next() => {
                let is_first = board.selected().is_none();
                board.take_look(index, look)?;
                if is_first {
                    read_screens(muster, board, false, &mut reads);
                }
                must_draw = true;
            }
            Some(Ok(news)) = reads.join_next() => {
                take(board, news);
                must_draw = true;
            }
            Some(Ok(news)) = actions.join_next() => {
                take(board, news);
                must_draw = true;
            }
            () = tokio::time::sleep(KEY_TIME) => {}
        }
        // Read here, not on a thread: that would take keys from a session that is attached.
        while event::poll(Duration::ZERO)? {
            must_draw = true;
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

fn read_screens(muster: &Muster, board: &mut Board, all: bool, reads: &mut JoinSet<News>) {
    for (launch, reading) in board.take_unread(all) {
        let read = read_screen(muster.clone(), launch);
        reads.spawn(async move {
            let _reading_guard = match reading {
                Some(reading) => Some(reading.lock_owned().await),
                None => None,
            };
            read.await
        });
    }
}

/// Puts a result on the board.
fn take(board: &mut Board, news: News) {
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
}
