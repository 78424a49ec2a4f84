//! `muster completions`, and answering the shell when it asks.

use clap::CommandFactory;
use clap_complete::env::Shells;
use clap_complete::{ArgValueCandidates, CompleteEnv, CompletionCandidate};
use muster_core::Muster;
use muster_core::host::Hosts;

use super::Arguments;
use crate::failure::{Exit, Failure};
use crate::render;

/// The scripts set this when they call back for candidates.
const VARIABLE: &str = "MUSTER_COMPLETE";

#[derive(clap::Args)]
#[command(after_help = "Example:\n  echo 'source <(muster completions bash)' >> ~/.bashrc")]
pub(crate) struct Args {
    /// The shell
    #[arg(value_parser = ["bash", "zsh", "fish", "elvish", "powershell"], ignore_case = true)]
    shell: String,
}

pub(super) fn run(args: Args) -> Result<Exit, Failure> {
    let shells = Shells::builtins();
    let shell = shells.completer(&args.shell.to_lowercase()).expect("the parser allows only these");
    shell.write_registration(VARIABLE, "muster", "muster", "muster", &mut std::io::stdout())?;
    Ok(Exit::Success)
}

/// Prints the candidates and exits, if a shell is asking.
pub(crate) fn answer_shell() {
    CompleteEnv::with_factory(Arguments::command).var(VARIABLE).complete();
}

/// Completes an id with the live launches, and those that ended last.
pub(super) fn launches() -> ArgValueCandidates {
    ArgValueCandidates::new(|| {
        let records =
            Muster::new(Hosts::new()).and_then(|muster| Ok([muster.list_live()?, muster.list_ended(20)?].concat()));
        let candidate =
            |record| CompletionCandidate::new(render::label(record)).help(Some(render::state(record).into()));
        records.unwrap_or_default().iter().map(candidate).collect()
    })
}

/// Completes the name of a machine. None is asked.
pub(super) fn machines() -> ArgValueCandidates {
    ArgValueCandidates::new(|| {
        let names = Muster::new(Hosts::new()).and_then(|muster| Ok(muster.on("all")?.machine_names()));
        names.unwrap_or_default().into_iter().chain(["all".to_owned()]).map(CompletionCandidate::new).collect()
    })
}
