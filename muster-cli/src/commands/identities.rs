//! `muster identities` and `muster setup-identity`.

use std::io::{IsTerminal, Write};

use muster_core::{Identities, IdentityInfo, LoginRoute, Muster};

use crate::failure::{Exit, Failure};
use crate::print::Printer;
use crate::render::{self, ATTENTION, GOOD};

#[derive(clap::Args)]
#[command(after_help = "Example:\n  muster setup-identity --identity work --agent codex --interactive")]
pub(crate) struct Setup {
    /// Its name
    #[arg(long, required_unless_present = "interactive", value_name = "NAME")]
    identity: Option<String>,
    #[arg(long, help = agents(), required_unless_present = "interactive")]
    agent: Option<String>,
    /// Log in now, on this terminal
    #[arg(long)]
    interactive: bool,
    /// Claude Code only: read its token from this variable at each launch
    #[arg(long, conflicts_with = "interactive", value_name = "VAR")]
    token_env: Option<String>,
}

pub(super) async fn set_up(args: Setup, muster: &Muster, printer: &Printer) -> Result<Exit, Failure> {
    if args.interactive && !std::io::stdin().is_terminal() {
        return Err(Failure::usage(
            "`--interactive` needs a terminal",
            "Leave it out to have the login command printed.",
        ));
    }
    let name = args.identity.map_or_else(|| ask("Name of the identity"), Ok)?;
    let existing = || muster.identities().ok()?.identities.into_iter().find(|known| known.name == name);
    let agent = args.agent.or_else(|| existing().map(|known| known.agent));
    let agent = agent.map_or_else(|| ask(&format!("Agent ({})", agents())), Ok)?;
    let route = args
        .token_env
        .map_or(if args.interactive { LoginRoute::Interactive } else { LoginRoute::Later }, LoginRoute::TokenEnv);
    printer.print(&muster.setup_identity(&name, &agent, route).await?, |setup| {
        let login = (setup.auth.state != "configured").then(|| setup.login.clone());
        let fields = [
            ("directory", Some(render::path(&setup.path))),
            ("credential", Some(setup.auth.detail.clone())),
            ("to log in", login),
        ];
        format!("{name}  {}\n{}", setup.auth.state, render::fields(&fields))
    })
}

fn agents() -> String {
    crate::values::runtime_names(|runtime| runtime.has_login)
}

fn ask(question: &str) -> std::io::Result<String> {
    write!(std::io::stderr(), "{question}: ")?;
    Ok(std::io::stdin().lines().next().transpose()?.unwrap_or_default().trim().to_owned())
}

pub(super) fn list(muster: &Muster, printer: &Printer) -> Result<Exit, Failure> {
    let row = |info: &IdentityInfo| {
        let style = if info.auth.state == "configured" { GOOD } else { ATTENTION };
        (style, vec![info.name.clone(), info.agent.clone(), info.auth.state.clone(), info.auth.detail.clone()])
    };
    printer.print(&muster.identities()?, |Identities { identities, stale_grants, .. }| {
        let stale = stale_grants
            .iter()
            .map(|grant| format!("The profile {} grants {}, which does not exist.\n", grant.profile, grant.identity));
        let table = match identities.is_empty() {
            true => "No identities. `muster setup-identity --interactive` makes one.\n".to_owned(),
            false => render::table(&["NAME", "AGENT", "LOGIN", "DETAIL"], 2, identities.iter().map(row).collect()),
        };
        table + &stale.collect::<String>()
    })
}
