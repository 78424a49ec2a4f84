//! `muster machines`, and the flag `--on`.

use muster_core::{MachineStatus, Muster};

use super::completions::machines;
use crate::failure::{Exit, Failure};
use crate::print::{Printer, plain};
use crate::{render, results};

#[derive(clap::Args)]
pub(crate) struct On {
    /// The launches of this machine from [machines], or of `all` [default: local]
    #[arg(long, value_name = "NAME", add = machines())]
    pub on: Option<String>,
}

impl On {
    pub fn select(&self, muster: &Muster) -> muster_core::Result<Muster> {
        results::scope(muster, self.on.as_deref(), None)
    }
}

pub(super) async fn run(muster: &Muster, printer: &Printer) -> Result<Exit, Failure> {
    printer.print(&muster.machines().await?[..], table)
}

fn table(machines: &[MachineStatus]) -> String {
    let row = |machine: &MachineStatus| {
        let or_none = |text: String| if text.is_empty() && machine.reachable { "none".to_owned() } else { text };
        let cells = vec![
            machine.name.clone(),
            machine.version.clone().unwrap_or_else(|| "unreachable".into()),
            machine.free_slots.zip(machine.slots).map(|(free, all)| format!("{free} of {all}")).unwrap_or_default(),
            machine.round_trip_ms.map(|time| format!("{time:.1} ms")).unwrap_or_default(),
            or_none(machine.agents.join(", ")),
            or_none(machine.fence.clone().unwrap_or_default()),
        ];
        (if machine.reachable { render::GOOD } else { render::BAD }, cells)
    };
    let header = ["NAME", "VERSION", "FREE", "ROUND TRIP", "AGENTS", "FENCE"];
    let mut text = render::table(&header, 1, machines.iter().map(row).collect());
    text.extend(machines.iter().filter_map(|machine| Some(format!("\n{}\n", plain(machine.error.as_ref()?)))));
    if machines.len() == 1 {
        text += "\n[machines.NAME] in config.toml adds another; docs/machines.md shows how.";
    }
    text
}
