//! A machine, whichever way it is reached.

use std::io::{self, Write};
use std::sync::Arc;

use async_trait::async_trait;
use serde_json::Value;

use super::adopt::{Reply, make_plain};
use super::call::Call;
use crate::error::{Error, ErrorContext, ErrorKind, Result};
use crate::link::{Frame, Stream, Streams};
use crate::model::record::LOCAL;
use crate::model::text::{head, spell_out_controls};

/// Answers calls: this machine's own [`Muster`](crate::Muster), or a link to another's.
#[async_trait]
pub(in crate::ops) trait Client: Send + Sync {
    async fn call(&self, call: Call, streams: &mut Streams<'_>) -> Result<Value>;
}

/// For a machine that there is no way to.
#[async_trait]
impl Client for Error {
    async fn call(&self, _: Call, _: &mut Streams<'_>) -> Result<Value> {
        Err(self.clone())
    }
}

/// Is told, in words for a person, that a machine has been lost.
pub(super) type OutageNotices = Arc<dyn Fn(&str) + Send + Sync>;

#[derive(Clone)]
pub(in crate::ops) struct Machine {
    pub name: String,
    client: Arc<dyn Client>,
    pub(super) on_outage: Option<OutageNotices>,
}

/// Writes a call's data to `out`.
pub(in crate::ops) fn data_to(out: &mut (dyn Write + Send)) -> impl FnMut(Frame) -> io::Result<()> + Send {
    |frame| match frame {
        Frame::Data(Stream::Main, bytes) => out.write_all(&bytes).and_then(|()| out.flush()),
        _ => Ok(()),
    }
}

/// Runs `work` on a thread and an event loop of its own, so that it does not matter whether the caller is on one.
pub(super) fn block_on<T: Send>(work: impl Future<Output = Result<T>> + Send) -> Result<T> {
    let run = || {
        tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .context("start an event loop")?
            .block_on(work)
    };
    std::thread::scope(|scope| scope.spawn(run).join()).unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

impl Machine {
    pub(super) fn new(name: &str, client: impl Client + 'static, on_outage: Option<OutageNotices>) -> Self {
        Self { name: name.to_owned(), client: Arc::new(client), on_outage }
    }

    pub fn is_local(&self) -> bool {
        self.name == LOCAL
    }

    pub async fn call<T: Reply>(&self, call: Call, streams: &mut Streams<'_>) -> Result<T> {
        self.read(self.client.call(call, streams).await?)
    }

    /// What it has sent, checked and with its ids made usable here.
    pub(super) fn read<T: Reply>(&self, mut value: Value) -> Result<T> {
        if !self.is_local() {
            make_plain(&mut value);
        }
        let mut reply: T = serde_json::from_value(value).map_err(|cause| self.unreadable(cause))?;
        if !self.is_local() {
            reply.adopt(&self.name).ok_or_else(|| self.unreadable("an id or a name is malformed"))?;
        }
        Ok(reply)
    }

    pub fn unreadable(&self, cause: impl std::fmt::Display) -> Error {
        let cause = spell_out_controls(head(&cause.to_string(), 300));
        Error::new(
            ErrorKind::Unavailable,
            format!("the machine `{}` sent what this Muster cannot read: {cause}", self.name),
        )
        .with_cure("If `muster machines` shows a newer version there, upgrade Muster on this machine.")
    }

    pub async fn ask<T: Reply>(&self, call: Call) -> Result<T> {
        self.download(call, &mut io::sink()).await
    }

    /// The call's data goes to `out`.
    pub async fn download<T: Reply>(&self, call: Call, out: &mut (dyn Write + Send)) -> Result<T> {
        self.call(call, &mut Streams { input: None, output: &mut data_to(out) }).await
    }

    /// As [`Self::ask`], for code that blocks.
    pub fn ask_now<T: Reply>(&self, call: Call) -> Result<T> {
        block_on(self.ask(call))
    }

    /// As [`Self::download`], for code that blocks.
    pub fn download_now(&self, call: Call, out: &mut dyn Write) -> Result<()> {
        let (reader, mut writer) = io::pipe().context("make a pipe")?;
        std::thread::scope(|scope| {
            let asked = scope.spawn(move || block_on(self.download::<()>(call, &mut writer)));
            let copied = crate::sys::fd::pass_on(reader, &mut { out }).context("write the output");
            copied.and(asked.join().expect("a call does not panic"))
        })
    }
}
