//! What the dashboard knows of each machine. Each is asked by itself, so a slow one holds up no other, and no key.

use std::sync::Arc;

use muster_core::{Muster, Record, ResourceUse, Result};
use tokio::sync::Mutex;

use super::load::Loads;

/// How many ended launches of each machine are shown below the live ones.
const ENDED: u32 = 100;

pub(super) struct Watched {
    pub name: String,
    muster: Muster,
    /// They stay while it does not answer: its launches may well go on.
    pub records: Vec<Record>,
    pub loads: Loads,
    /// Why it does not answer.
    pub error: Option<String>,
    cursor: Option<u64>,
    pub is_being_asked: bool,
    /// Another machine's screens are read one at a time, since each read under way takes a link.
    pub reading: Option<Arc<Mutex<()>>>,
}

/// What a machine has said.
pub(super) struct Look {
    cursor: u64,
    records: Option<Vec<Record>>,
    used: Option<Vec<(String, ResourceUse)>>,
}

impl Watched {
    pub fn all(muster: &Muster) -> Result<Vec<Self>> {
        let watch = |name: String| {
            Ok(Self {
                muster: muster.on(&name)?,
                reading: (name != "local").then(Arc::default),
                name,
                records: Vec::new(),
                loads: Loads::default(),
                error: None,
                cursor: None,
                is_being_asked: false,
            })
        };
        muster.machine_names().into_iter().map(watch).collect()
    }

    pub fn is_local(&self) -> bool {
        self.reading.is_none()
    }

    /// The work of asking it, which blocks. A sweep also finds what no event tells of.
    pub fn ask(&mut self, is_sweep: bool) -> impl FnOnce() -> Result<Look> + use<> {
        self.is_being_asked = true;
        let (muster, known) = (self.muster.clone(), self.cursor);
        move || {
            let cursor = muster.last_cursor()?;
            let list = || Result::Ok([muster.list_live()?, muster.list_ended(ENDED)?].concat());
            let records = (is_sweep || known != Some(cursor)).then(list).transpose()?;
            Ok(Look { cursor, records, used: is_sweep.then(|| muster.resource_use()).transpose()? })
        }
    }

    /// Says whether its records are new.
    pub fn take(&mut self, look: Result<Look>) -> bool {
        self.is_being_asked = false;
        self.error = look.as_ref().err().map(ToString::to_string);
        let Ok(Look { cursor, records, used }) = look else { return false };
        self.cursor = Some(cursor);
        if let Some(used) = used {
            self.loads.replace(used);
        }
        let Some(records) = records else { return false };
        self.records = records;
        true
    }
}
