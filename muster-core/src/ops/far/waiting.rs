//! The verbs that wait, on other machines. They outlast a link that fails, and go on from where they were.

use std::io::Write;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::time::{Instant, sleep};

use super::adopt::Reply;
use super::call::Call;
use super::machine::Machine;
use crate::error::{ErrorKind, Result};
use crate::link::{Frame, Streams};
use crate::model::choice::Until;
use crate::ops::output::Mark;
use crate::ops::{Muster, Waited};

const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
/// A call that has lasted this long had a link that worked.
const RECOVERY_TIME: Duration = Duration::from_secs(30);

impl Machine {
    /// Makes the call that `call` gives, with what is left of `timeout`, until the machine has answered it.
    async fn persist<T: Reply>(
        &self,
        timeout: Option<Duration>,
        call: impl Fn(Option<Duration>) -> Call,
        streams: &mut Streams<'_>,
    ) -> Result<T> {
        let began = Instant::now();
        let left = || timeout.map(|timeout| timeout.saturating_sub(began.elapsed()));
        let mut pause = None;
        loop {
            let tried_at = Instant::now();
            let error = match self.call(call(left()), streams).await {
                Err(error) if error.kind() == ErrorKind::Unreachable => error,
                answer => return answer,
            };
            if left() == Some(Duration::ZERO) {
                return Err(error.of_kind(ErrorKind::Timeout).reworded(|why| format!("the time ran out, and {why}")));
            }
            pause = pause.filter(|_| tried_at.elapsed() < RECOVERY_TIME);
            if let Some(tell) = self.on_outage.as_ref().filter(|_| pause.is_none()) {
                tell(&format!("{}; trying again until it answers", error.message()));
            }
            let length = *pause.insert(pause.map_or(FIRST_PAUSE, |pause| LONGEST_PAUSE.min(pause * 2)));
            sleep(length.min(left().unwrap_or(length))).await;
        }
    }

    /// As [`Self::ask`], however long the machine is away within `timeout`.
    pub async fn wait_for<T: Reply>(
        &self,
        timeout: Option<Duration>,
        call: impl Fn(Option<Duration>) -> Call,
    ) -> Result<T> {
        self.persist(timeout, call, &mut Streams { input: None, output: &mut |_| Ok(()) }).await
    }

    /// The whole id of the launch `id`. Its name may be another's by the time that a link is back.
    pub async fn lasting_id(&self, id: &str, timeout: Option<Duration>) -> Result<String> {
        if crate::model::id::LaunchId::parse(id).is_some() {
            return Ok(id.to_owned());
        }
        let record: crate::Record = self.wait_for(timeout, |_| Call::Show { id: id.to_owned() }).await?;
        Ok(self.own_id(&record.launch_id))
    }

    /// `id` without this machine's name.
    pub fn own_id(&self, id: &str) -> String {
        id.trim_end_matches(&format!("@{}", self.name)).to_owned()
    }

    pub async fn follow_output(&self, id: &str, out: &mut (dyn Write + Send)) -> Result<()> {
        let (id, mark) = (self.lasting_id(id, None).await?, Mutex::new(Mark::default()));
        let reached = || mark.lock().unwrap_or_else(PoisonError::into_inner);
        let output = &mut |frame| match frame {
            Frame::Data(_, bytes) => {
                reached().bytes += bytes.len() as u64;
                out.write_all(&bytes).and_then(|()| out.flush())
            }
            Frame::Note(note) => Ok(serde_json::from_value(note).map(|mark| *reached() = mark)?),
            _ => Ok(()),
        };
        let call = |_| Call::Follow { id: id.clone(), mark: reached().clone() };
        self.persist(None, call, &mut Streams { input: None, output }).await
    }
}

impl Muster {
    /// `None` if all of `ids` are on this machine.
    pub(in crate::ops) async fn wait_far(
        &self,
        ids: &[String],
        until: Until,
        any: bool,
        timeout: Option<Duration>,
    ) -> Result<Option<Waited>> {
        // Each machine's ids, and their places among `ids`.
        let mut shares: Vec<(Machine, Vec<String>, Vec<usize>)> = Vec::new();
        for (place, id) in ids.iter().enumerate() {
            let known =
                shares.iter().find(|(machine, ..)| !machine.is_local() && id.ends_with(&format!("@{}", machine.name)));
            let (machine, id) = match known {
                Some((machine, ..)) => (machine.clone(), machine.own_id(id)),
                None => self.far(id)?.unwrap_or_else(|| (self.this_machine(), id.clone())),
            };
            let index = shares.iter().position(|(known, ..)| known.name == machine.name).unwrap_or(shares.len());
            shares.extend((index == shares.len()).then(|| (machine, Vec::new(), Vec::new())));
            shares[index].1.push(id);
            shares[index].2.push(place);
        }
        if shares.iter().all(|(machine, ..)| machine.is_local()) {
            return Ok(None);
        }
        let mut waits = FuturesUnordered::new();
        for (machine, ids, places) in shares {
            waits.push(async move {
                let waited: Waited =
                    machine.wait_for(timeout, |timeout| Call::Wait { ids: ids.clone(), until, any, timeout }).await?;
                match waited.records.len() == if any && !waited.timed_out { 1 } else { places.len() } {
                    true => Ok((waited, places)),
                    false => Err(machine.unreadable("it has other launches than were asked about")),
                }
            });
        }
        let (mut records, mut timed_out) = (Vec::new(), false);
        while let Some((waited, places)) = waits.next().await.transpose()? {
            if any && !waited.timed_out {
                return Ok(Some(waited));
            }
            timed_out |= waited.timed_out;
            records.extend(places.into_iter().zip(waited.records));
        }
        records.sort_by_key(|(place, _)| *place);
        Ok(Some(Waited { records: records.into_iter().map(|(_, record)| record).collect(), timed_out }))
    }
}
