//! `muster init`.

use std::io::IsTerminal;

use muster_core::{AllowedHost, Muster, NewConfig};
use serde::Serialize;

use crate::failure::{Exit, Failure};
use crate::print::{Printer, plain_lines, write_stderr};
use crate::render;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  muster init")]
pub(crate) struct Args {
    /// Also write a config.toml if you have none, without asking
    #[arg(long, short)]
    yes: bool,
    /// Only show what would be written
    #[arg(long)]
    dry_run: bool,
}

#[derive(Serialize)]
struct Shown {
    #[serde(flatten)]
    file: NewConfig,
    written: bool,
}

pub(super) fn run(args: Args, muster: &Muster, printer: &Printer) -> Result<Exit, Failure> {
    let (project, user) = (muster.propose_project_config()?, muster.propose_user_config()?);
    let hosts = muster.propose_hosts()?;
    let write = |file: NewConfig, is_wanted: bool| {
        let written = is_wanted && !file.exists && !args.dry_run;
        written.then(|| file.write()).transpose().map(|_| Shown { file, written })
    };
    let project = write(project, true)?;
    let is_asked = printer.is_human() && std::io::stdin().is_terminal() && !(user.exists || args.yes || args.dry_run);
    if !is_asked {
        let files = [project, write(user, args.yes)?];
        let result = serde_json::json!({"project": files[0], "user": files[1], "hosts": hosts});
        return printer.print(&result, |_| {
            let offer = "`muster init --yes` writes it.";
            let user = match &files[1] {
                Shown { file: NewConfig { exists: true, .. }, .. } => String::new(),
                user if user.written || args.yes => describe(user),
                user => format!("{}\n{offer}", offered(&user.file)),
            };
            format!("{}\n{}{user}", describe(&files[0]), offered_hosts(&hosts))
        });
    }
    printer.print(&project, |project| format!("{}\n{}{}", describe(project), offered_hosts(&hosts), offered(&user)))?;
    write_stderr("\nWrite it? [y/N] ");
    let mut answer = String::new();
    std::io::stdin().read_line(&mut answer)?;
    let user = write(user, ["y", "yes"].contains(&answer.trim().to_lowercase().as_str()))?;
    printer.print(&user, |user| match user.written {
        true => format!("wrote {}", render::path(&user.file.path)),
        false => "not written".to_owned(),
    })
}

fn describe(Shown { file, written }: &Shown) -> String {
    let path = render::path(&file.path);
    let heading = match (written, file.exists) {
        (true, _) => format!("wrote {path}:"),
        (false, true) => format!("{path} exists, and was left as it is. A new one would hold:"),
        (false, false) => format!("would write {path}:"),
    };
    format!("{heading}\n\n{}", indented(&file.text))
}

fn offered(file: &NewConfig) -> String {
    format!("You have no {}. This one suits most people:\n\n{}", render::path(&file.path), indented(&file.text))
}

fn offered_hosts(hosts: &[AllowedHost]) -> String {
    if hosts.is_empty() {
        return String::new();
    }
    let quoted: Vec<String> = hosts.iter().map(|host| format!("\"{host}\"")).collect();
    let table = indented(&format!("[fence]\nallow_hosts = [{}]", quoted.join(", ")));
    format!(
        "Your package managers and git remotes use these hosts. To keep agents from all others, put this in your config.toml:\n\n{table}\n"
    )
}

fn indented(text: &str) -> String {
    plain_lines(text).lines().map(|line| format!("    {line}").trim_end().to_owned() + "\n").collect()
}
