//! `output` and `answer`.

use std::fs::File;
use std::io::ErrorKind::NotFound;
use std::io::{self, Seek, SeekFrom, Write};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::call::{ask, send_call};
use super::wait::within;
use super::{Muster, far};
use crate::control::{Call, Snapshot};
use crate::error::{Error, ErrorContext, ErrorKind, Result, Trace};
use crate::link::{Frame, Streams};
use crate::model::choice::{Kind, State};
use crate::model::entry::Entry;
use crate::screen::{Position, copy_scrollback};
use crate::sys::files::read_tail;
use crate::sys::os::FileWatch;
use crate::sys::time::wait_at_most;

const WRITING: &str = "write the output";

/// How much of a launch's output has been followed.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Mark {
    /// The bytes of a task's output that have been printed.
    pub bytes: u64,
    /// Where to go on in a session's scrollback.
    from: Position,
    /// The lines that have been printed from a session's screen, and are not in the scrollback yet.
    ahead: String,
}

/// Returns when the file that `growth` watches may have grown. Nothing tells of another node's writes.
pub(super) async fn grown(entry: &Entry, growth: &FileWatch) {
    wait_at_most(if entry.is_copy() { Duration::from_millis(200) } else { Duration::MAX }, growth.changed()).await
}

pub(super) fn has_started(entry: &Entry) -> bool {
    entry.job.started_at.is_some() || (!entry.is_unclaimed() && entry.state() != State::Starting)
}

pub(super) fn is_over(entry: &Entry) -> bool {
    entry.state().has_ended() || entry.state() == State::Unknown
}

impl Muster {
    /// Writes what a launch has printed so far: a task's output, or a session's scrollback and
    /// screen as text. It takes constant memory.
    pub async fn output(&self, id: &str, out: &mut (dyn Write + Send)) -> Result<()> {
        self.output_tail(id, u64::MAX, out).await
    }

    /// As [`output`](Self::output), but it may leave out what comes before the last `bytes`.
    pub async fn output_tail(&self, id: &str, bytes: u64, out: &mut (dyn Write + Send)) -> Result<()> {
        if let Some((machine, id)) = self.far(id)? {
            return machine.download(far::Call::Output { id, bytes }, out).await;
        }
        let entry = self.find(id)?;
        let state = self.caller_context.home.state(entry.id);
        if entry.request.kind == Kind::Task {
            let path = state.task_output();
            let mut file = match File::open(&path) {
                Err(cause) if cause.kind() == NotFound => return Ok(()),
                opened => opened.context(format_args!("read {}", path.display()))?,
            };
            let skip = file.metadata().and_then(|found| file.seek(SeekFrom::Start(found.len().saturating_sub(bytes))));
            return skip.and_then(|_| io::copy(&mut file, out)).map(drop).context(WRITING);
        }
        let snapshot = self.snapshot(&entry).await?;
        copy_scrollback(state.path(), Position::default(), snapshot.as_ref().map(|snapshot| snapshot.scrollback), out)
            .context(WRITING)?;
        out.write_all(snapshot.map(|snapshot| snapshot.text).unwrap_or_default().as_bytes()).context(WRITING)
    }

    /// As [`output`](Self::output), and goes on until the launch ends.
    pub async fn follow_output(&self, id: &str, out: &mut (dyn Write + Send)) -> Result<()> {
        if let Some((machine, id)) = self.far(id)? {
            return machine.follow_output(&id, out).await;
        }
        self.follow_from(id, Mark::default(), &mut Streams { input: None, output: &mut far::data_to(out) }).await
    }

    /// For a session, a new [`Mark`] is noted after each piece.
    pub(super) async fn follow_from(&self, id: &str, mark: Mark, out: &mut Streams<'_>) -> Result<()> {
        let entry = self.watch(&[self.find(id)?.id], |now| has_started(&now[0])).await?.remove(0);
        match entry.request.kind {
            Kind::Task => self.follow_task(&entry, mark.bytes, out).await,
            Kind::Session => self.follow_session(&entry, mark, out).await,
        }
    }

    /// What a session shows now, or the last lines of any other output.
    pub async fn screen(&self, id: &str) -> Result<String> {
        if let Some((machine, id)) = self.far(id)? {
            return machine.ask(far::Call::Screen { id }).await.map(|far::Text { text }| text);
        }
        let entry = self.find(id)?;
        let state = self.caller_context.home.state(entry.id);
        let last = match (entry.request.kind, self.snapshot(&entry).await?) {
            (_, Some(snapshot)) => return Ok(snapshot.text),
            (Kind::Task, None) => Some(state.task_output()),
            (Kind::Session, None) => crate::screen::last_segment(state.path()),
        };
        let tail =
            last.filter(|path| path.exists()).and_then(|path| read_tail(&path, 16 << 10).or_trace("read output"));
        Ok(tail.unwrap_or_default().0)
    }

    /// The answer of the last turn that ended, also after the launch has.
    pub fn answer(&self, id: &str) -> Result<String> {
        if let Some((machine, id)) = self.far(id)? {
            return machine.ask_now(far::Call::Answer { id }).map(|far::Text { text }| text);
        }
        let entry = self.find(id)?;
        let (label, state) = (entry.label(), entry.state());
        match (entry.turns, is_over(&entry)) {
            (0, true) => Err(Error::new(ErrorKind::WrongState, format!("{label} ended without an answer ({state})"))
                .with_cure(format!("`muster show {label}` and `muster output {label}` tell more."))),
            (0, false) => Err(Error::new(ErrorKind::WrongState, format!("{label} has not answered yet ({state})"))
                .with_cure(format!("`muster wait {label} --until idle` waits for its turn."))),
            _ => self.saved_answer(&entry),
        }
    }

    pub(super) fn saved_answer(&self, entry: &Entry) -> Result<String> {
        let path = self.caller_context.home.state(entry.id).answer();
        std::fs::read_to_string(&path).context(format_args!("read {}", path.display()))
    }

    /// `None` if there is no screen, so that the files hold all there is.
    async fn snapshot(&self, entry: &Entry) -> Result<Option<Snapshot>> {
        let has_screen = |entry: &Entry| {
            entry.request.kind == Kind::Session && !entry.is_unclaimed() && entry.live_owner().is_some()
        };
        if !has_screen(entry) {
            return Ok(None);
        }
        match ask(entry, Call::Screen { follow: false }).await {
            Ok(snapshot) => Ok(Some(snapshot)),
            // It may have been ending just then.
            Err(error) => {
                match within(Some(Duration::from_secs(3)), self.watch(&[entry.id], |now| !has_screen(&now[0]))).await {
                    Some(ended) => ended.map(|_| None),
                    None => Err(error),
                }
            }
        }
    }

    async fn follow_task(&self, entry: &Entry, mut at: u64, out: &mut Streams<'_>) -> Result<()> {
        let path = self.caller_context.home.state(entry.id).task_output();
        let mut growth = FileWatch::new();
        growth.add(&path);
        let ids = [entry.id];
        let mut ended = std::pin::pin!(self.watch(&ids, |now| is_over(&now[0])));
        let mut has_ended = false;
        loop {
            // Opened each time: only then does NFS look for another node's writes.
            match File::open(&path) {
                Ok(mut file) => {
                    at += file.seek(SeekFrom::Start(at)).and_then(|_| io::copy(&mut file, out)).context(WRITING)?
                }
                // Another node's file may not be visible here yet.
                Err(_) if entry.is_copy() => {}
                Err(cause) if cause.kind() == NotFound => return Ok(()),
                Err(cause) => return Err(cause).context(format_args!("read {}", path.display())),
            }
            if has_ended {
                return Ok(());
            }
            tokio::select! {
                () = grown(entry, &growth) => {}
                ended = &mut ended => {
                    ended?;
                    has_ended = true;
                }
            }
        }
    }

    /// Prints each line once the cursor has left it, and again if it is redrawn differently.
    async fn follow_session(&self, entry: &Entry, mark: Mark, out: &mut Streams<'_>) -> Result<()> {
        let dir = self.caller_context.home.state(entry.id);
        let (mut from, mut ahead) = (mark.from, mark.ahead.into_bytes());
        let mut advance = |to: Option<Position>, on_screen: &str| {
            let mut text = Vec::new();
            copy_scrollback(dir.path(), from, to, &mut text)?;
            text.extend(on_screen.as_bytes());
            let lines = |text| <[u8]>::split_inclusive(text, |&byte| byte == b'\n');
            let printed: usize =
                lines(&text).zip(lines(&ahead)).take_while(|(new, old)| new == old).map(|(line, _)| line.len()).sum();
            out.write_all(&text[printed..])?;
            // If the cursor has only moved up, the lines below it still count as printed.
            let kept = if printed == text.len() { ahead.split_off(printed) } else { Vec::new() };
            from = to.unwrap_or(from);
            ahead = [on_screen.as_bytes(), &kept].concat();
            let mark = Mark { bytes: 0, from, ahead: String::from_utf8_lossy(&ahead).into_owned() };
            (out.output)(Frame::Note(serde_json::json!(mark)))
        };
        if let Ok(mut connection) = send_call(entry, Call::Screen { follow: true }).await {
            while let Ok(snapshot) = connection.reader.receive::<Result<Snapshot>>().await {
                let snapshot = snapshot?;
                advance(Some(snapshot.scrollback), &snapshot.above_cursor).context(WRITING)?;
            }
        }
        self.watch(&[entry.id], |now| now[0].live_owner().is_none()).await?;
        advance(None, "").context(WRITING)
    }
}
