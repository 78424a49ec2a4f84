//! What the dashboard's keys have Muster do, away from the screen.

use muster_core::{MergeOptions, MergeOutcome, Muster, Prune, Result, ResumeOptions, SendOptions};

use super::pager::{Pager, Subject};
use crate::render;

/// The most bytes that are shown of a diff or a transcript.
const TEXT_LIMIT: usize = 4 << 20;

/// Each names its launch by id.
pub(super) enum Action {
    Quit,
    Attach(String),
    Send(String, String),
    /// To a launch that has ended.
    FollowUp(String, String),
    /// With the request that was on the screen, so that no later one is answered.
    Approve(String, String),
    Deny(String, String),
    Interrupt(String),
    Diff(String),
    Transcript(String),
    Merge {
        launch: String,
        squash: bool,
    },
    Prune(String),
    Stop(String),
}

/// The result of a background task.
pub(super) enum News {
    Screen { launch: String, text: String, answer: String },
    Page(Pager),
    Notice(String),
}

pub(super) async fn read_screen(muster: Muster, launch: String) -> News {
    let text = muster.screen(&launch).await.unwrap_or_else(|error| error.to_string());
    let id = launch.clone();
    let answer = tokio::task::spawn_blocking(move || muster.answer(&id).unwrap_or_default()).await.unwrap_or_default();
    News::Screen { text, answer, launch }
}

pub(super) async fn perform(muster: Muster, action: Action) -> News {
    let notice = |text: &str| News::Notice(text.to_owned());
    let done = match action {
        Action::Send(launch, text) => {
            muster.send(&launch, &text, &SendOptions::default()).await.map(|_| notice("delivered"))
        }
        Action::FollowUp(launch, text) => {
            let mut options = ResumeOptions::default();
            options.prompt = Some(text);
            muster
                .resume(&launch, &options)
                .await
                .map(|record| News::Notice(format!("{} goes on", render::label(&record))))
        }
        Action::Approve(launch, request) => {
            muster.approve(&launch, Some(&request)).await.map(|what| News::Notice(format!("approved: {}", what.detail)))
        }
        Action::Deny(launch, request) => {
            muster.deny(&launch, Some(&request)).await.map(|what| News::Notice(format!("denied: {}", what.detail)))
        }
        Action::Interrupt(launch) => {
            muster.interrupt(&launch).await.map(|cut| notice(if cut { "interrupted" } else { "it was idle" }))
        }
        Action::Stop(launch) => muster.stop(&launch).await.map(|_| notice("stopped")),
        Action::Diff(launch) => blocking(move || diff(&muster, launch)).await,
        Action::Transcript(launch) => blocking(move || transcript(&muster, launch)).await,
        Action::Merge { launch, squash } => merge(&muster, launch, squash).await,
        Action::Prune(launch) => {
            let mut options = Prune::default();
            options.id = Some(launch);
            muster.prune(&options).await.map(|pruned| match pruned.kept.first() {
                Some(kept) => News::Notice(format!("its worktree was kept: {}", kept.reason)),
                None => notice("pruned"),
            })
        }
        Action::Attach(_) | Action::Quit => unreachable!("these leave the screen"),
    };
    done.unwrap_or_else(|error| News::Notice(error.to_string()))
}

async fn blocking(work: impl FnOnce() -> Result<News> + Send + 'static) -> Result<News> {
    tokio::task::spawn_blocking(work).await.unwrap_or_else(|cause| Ok(News::Notice(cause.to_string())))
}

fn diff(muster: &Muster, launch: String) -> Result<News> {
    let record = muster.show(&launch)?;
    let mut buffer = vec![0; TEXT_LIMIT];
    let mut room = &mut buffer[..];
    let written = muster.diff(&launch, &mut room);
    let text = match (written, TEXT_LIMIT - room.len()) {
        (_, TEXT_LIMIT) => format!("{}\n[cut; `muster diff` prints it all]", String::from_utf8_lossy(&buffer)),
        (Err(error), _) => return Err(error),
        (Ok(()), 0) => return Ok(News::Notice("nothing has changed".to_owned())),
        (Ok(()), length) => String::from_utf8_lossy(&buffer[..length]).into_owned(),
    };
    Ok(News::Page(Pager::new(Subject::Diff, launch, format!("diff of {}", render::label(&record)), &text)))
}

fn transcript(muster: &Muster, launch: String) -> Result<News> {
    let record = muster.show(&launch)?;
    let zone = jiff::tz::TimeZone::system();
    let (mut text, mut cursor) = (String::new(), Some(0));
    while let Some(page) = cursor.map(|at| muster.transcript(&launch, at)).transpose()? {
        text.extend(page.entries.iter().map(|entry| render::transcript_entry(entry, &zone) + "\n"));
        if text.len() > TEXT_LIMIT {
            let start = text.ceil_char_boundary(text.len() - TEXT_LIMIT / 2);
            text.replace_range(..start, "[cut; `muster transcript` prints it all]\n");
        }
        cursor = page.more.then_some(page.cursor);
    }
    Ok(News::Page(Pager::new(Subject::Transcript, launch, format!("transcript of {}", render::label(&record)), &text)))
}

/// A plain success fits on the last line. Anything else gets the screen.
async fn merge(muster: &Muster, launch: String, squash: bool) -> Result<News> {
    let mut options = MergeOptions::default();
    options.squash = squash;
    let merged = muster.merge(std::slice::from_ref(&launch), &options).await?.remove(0);
    let text = anstream::adapter::strip_str(&render::merged(&merged)).to_string();
    Ok(match merged.outcome {
        MergeOutcome::Merged | MergeOutcome::UpToDate if merged.warnings.is_empty() => News::Notice(text),
        _ => News::Page(Pager::new(Subject::Report, launch, format!("merge of {}", merged.name), &text)),
    })
}
