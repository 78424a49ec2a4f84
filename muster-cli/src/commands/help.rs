//! The layout of `muster --help`, which groups the commands by job.

use clap::builder::Styles;

const GROUPS: [(&str, &[&str]); 6] = [
    ("Get started", &["demo", "doctor", "init"]),
    ("Start work", &["run", "batch", "resume", "sandbox"]),
    ("Watch it", &["list", "top", "report", "wait", "show", "answer", "transcript", "output", "events", "network"]),
    ("Steer it", &["send", "attach", "open", "approve", "deny", "interrupt", "allow", "title", "stop"]),
    ("Take the result", &["diff", "path", "exec", "merge", "prune"]),
    ("Set up", &["machines", "hosts", "identities", "setup-identity", "mcp", "completions"]),
];
const NAME_WIDTH: usize = 16;

/// clap has one heading for all commands, so their list is written into its template.
pub(super) fn template(commands: &clap::Command) -> String {
    let styles = Styles::default();
    let (header, literal) = (styles.get_header(), styles.get_literal());
    let mut template = "{about}\n\n{usage-heading} {usage}\n".to_owned();
    for (heading, names) in GROUPS {
        template += &format!("\n{header}{heading}:{header:#}\n");
        for name in names {
            let about = commands.find_subcommand(name).and_then(clap::Command::get_about).expect("it is a command");
            template += &format!("  {literal}{name:NAME_WIDTH$}{literal:#}{about}\n");
        }
    }
    template + &format!("\n{header}Options:{header:#}\n{{options}}{{after-help}}")
}
