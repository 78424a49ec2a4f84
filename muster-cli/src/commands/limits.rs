//! The flags for hosts, secrets and resources, and `muster network` and `muster allow`.

use muster_core::{AllowedHost, HostTraffic, LimitOptions, Muster, Network, NetworkReport, Size};

use super::completions::launches;
use crate::failure::{Exit, Failure};
use crate::print::{Printer, plain};
use crate::render;

#[derive(clap::Args)]
pub(crate) struct LimitArgs {
    /// Let it reach only this host and its model: a name, *.name or an address, with or without a port; repeatable
    #[arg(long, help_heading = "Limits", value_name = "HOST")]
    allow_host: Vec<AllowedHost>,
    /// Keep keys, logins, browser profiles and shell histories from it
    #[arg(long, help_heading = "Limits")]
    hide_secrets: bool,
    /// Do not hide this path or variable; repeatable
    #[arg(long, help_heading = "Limits", value_name = "PATH|VAR")]
    reveal: Vec<String>,
    /// The memory for all its processes together, such as 2G
    #[arg(long, allow_hyphen_values = true, help_heading = "Limits", value_name = "SIZE")]
    memory: Option<Size>,
    /// How many processors' worth of time they get, such as 1.5
    #[arg(long, allow_negative_numbers = true, help_heading = "Limits", value_name = "N")]
    cpus: Option<f64>,
    /// How many processes and threads it may have at once
    #[arg(long, allow_negative_numbers = true, help_heading = "Limits", value_name = "N")]
    max_processes: Option<u32>,
}

impl LimitArgs {
    /// `network` is what `--network` says.
    pub fn options(self, network: Option<Network>) -> Result<LimitOptions, Failure> {
        if network == Some(Network::Off) && !self.allow_host.is_empty() {
            return Err(Failure::usage("`--network off` leaves no host for `--allow-host`", "Keep only one of them."));
        }
        let mut options = LimitOptions::default();
        options.allow_hosts = Some(self.allow_host).filter(|hosts| !hosts.is_empty());
        options.hide_secrets = self.hide_secrets;
        options.reveal = self.reveal;
        options.memory = self.memory;
        options.cpus = self.cpus;
        options.max_processes = self.max_processes;
        Ok(options)
    }
}

#[derive(clap::Args)]
#[command(after_help = "Example:\n  muster allow docs example.com")]
pub(crate) struct Allow {
    /// The launch
    #[arg(add = launches())]
    id: String,
    /// A name, *.name or an address, with or without a port
    #[arg(required = true, value_name = "HOST")]
    hosts: Vec<AllowedHost>,
}

pub(super) async fn allow(Allow { id, hosts }: Allow, muster: &Muster, printer: &Printer) -> Result<Exit, Failure> {
    let mut record = None;
    for host in &hosts {
        record = Some(muster.allow(&id, host).await?);
    }
    let record = record.expect("a host is required");
    printer.print(&record, |record| format!("{} may now reach {}", render::label(record), render::joined(&hosts)))
}

pub(super) async fn network(id: &str, muster: &Muster, printer: &Printer) -> Result<Exit, Failure> {
    printer.print(&muster.network(id).await?, |report| traffic(id, report))
}

fn traffic(id: &str, report: &NetworkReport) -> String {
    let row = |host: &HostTraffic| {
        let counts = [host.reached, host.refused, host.failed].map(|count| count.to_string());
        let bytes = [host.sent, host.received].map(|bytes| format!("{}B", render::count(bytes)));
        let style = if host.refused + host.failed > 0 { render::ATTENTION } else { Default::default() };
        (
            style,
            [host.host.clone()]
                .into_iter()
                .chain(counts)
                .chain(bytes)
                .chain([host.reason.clone().unwrap_or_default()])
                .collect(),
        )
    };
    let header = ["HOST", "REACHED", "REFUSED", "FAILED", "SENT", "RECEIVED", "WHY"];
    let mut text = match report.hosts.is_empty() {
        true => "It has made no connection.\n".to_owned(),
        false => render::table(&header, 6, report.hosts.iter().map(row).collect()),
    };
    if let Some(error) = &report.error {
        text += &format!("\nIt has no network: {}.", plain(error));
    } else if report.hosts.iter().any(|host| host.refused > 0) {
        text += &format!("\n`muster allow {} HOST` admits one while it runs.", plain(id));
    }
    text
}
