//! The conformance suite has teeth: the tmux host, given one fault, fails the case for that fault.
//!
//! Each test runs this executable again, as the suite for the faulty host.

use std::process::{Command, ExitCode};
use std::time::Duration;

use libtest_mimic::{Arguments, Completion, Failed, Trial};
use muster_core::conformance::{Setup, Suite};
use muster_core::host::{Context, Description, Host, HostError, Launch, Terminal, async_trait};
use muster_host_tmux::TmuxHost;

const FAULT: &str = "MUSTER_TEST_FAULT";

/// The fault, the case that must catch it, and what that must say.
const FAULTS: [(&str, &str, &str); 9] = [
    ("stops_by_prefix", "stop_spares_other_sessions", "`stop` ended another session"),
    ("leaks_a_session", "stop_ends_the_session", "the command still runs after `stop`"),
    ("fails_a_second_stop", "stop_succeeds_after_the_end", "`stop` failed"),
    ("splits_an_argument", "passes_awkward_paths", "the arguments were changed"),
    ("drops_a_semicolon", "never_changes_an_argument", "the arguments were changed"),
    ("leaks_the_environment", "keeps_the_callers_environment_out", "a variable of the caller reached"),
    ("lies_about_surviving", "outlives_its_launcher_if_it_says_so", "it claims `survives_parent_exit`"),
    ("lies_about_closing", "closes_itself_if_it_says_so", "it claims `closes_itself`"),
    ("lies_about_attaching", "attaches_if_it_says_so", "the attach command ended without showing"),
];

struct Faulty(String);

async fn tmux(context: &Context, args: &[&str]) -> bool {
    let mut command = context.command(context.find("tmux").unwrap());
    command.args(["-L", "muster"]).args(args).output().await.unwrap().status.success()
}

fn is_gone(pid: &str) -> bool {
    nix::unistd::getpgid(Some(nix::unistd::Pid::from_raw(pid.parse().unwrap()))).is_err()
}

#[async_trait]
impl Host for Faulty {
    fn describe(&self) -> Description {
        let mut description = TmuxHost::new().describe();
        // The command in the terminal is this executable too, and must become the suite's.
        description.variables.push(FAULT.into());
        description
    }

    async fn check(&self, context: &Context) -> Result<(), HostError> {
        TmuxHost::new().check(context).await
    }

    async fn start(&self, context: &Context, launch: &Launch) -> Result<Terminal, HostError> {
        let mut launch = launch.clone();
        let args = launch.argv.split_off(1);
        launch.argv.extend(match self.0.as_str() {
            "splits_an_argument" => args.join(" ").split(' ').map(Into::into).collect(),
            "drops_a_semicolon" => args.iter().map(|word| word.trim_end_matches(';').into()).collect(),
            _ => args,
        });
        if self.0 == "leaks_the_environment" {
            let inherited = std::env::vars().filter(|(name, _)| name.starts_with("MUSTER_"));
            let assignments = inherited.map(|(name, value)| format!("{name}={value}"));
            launch.argv.splice(..0, ["/usr/bin/env".into()].into_iter().chain(assignments));
        }
        let terminal = TmuxHost::new().start(context, &launch).await?;
        match self.0.as_str() {
            "lies_about_surviving" => return Ok(terminal.with_placeholder("launcher", std::process::id().to_string())),
            "lies_about_closing" => assert!(tmux(context, &["set-option", "-g", "remain-on-exit", "on"]).await),
            "lies_about_attaching" => return Ok(terminal.attached_by(vec!["/usr/bin/true".into()])),
            _ => {}
        }
        Ok(terminal)
    }

    async fn is_open(&self, context: &Context, terminal: &Terminal) -> Result<bool, HostError> {
        match self.0.as_str() {
            "lies_about_surviving" if is_gone(&terminal.placeholders["launcher"]) => {
                // The session follows its launcher, at the latest when someone looks.
                TmuxHost::new().stop(context, terminal).await.map(|()| false)
            }
            _ => TmuxHost::new().is_open(context, terminal).await,
        }
    }

    async fn stop(&self, context: &Context, terminal: &Terminal) -> Result<(), HostError> {
        match self.0.as_str() {
            "leaks_a_session" => {}
            "stops_by_prefix" => {
                tmux(context, &["kill-session", "-t", &terminal.id]).await;
            }
            "fails_a_second_stop" if !self.is_open(context, terminal).await? => {
                return Err(HostError::Failed("no such session".into()));
            }
            _ => TmuxHost::new().stop(context, terminal).await?,
        }
        Ok(())
    }
}

/// The case for the fault fails, and a case that the fault does not touch passes.
fn is_caught(fault: &str, case: &str, expected: &str) -> Result<Completion, Failed> {
    let mut suite = Command::new(std::env::current_exe()?);
    let output = suite.env(FAULT, fault).args(["--exact", case]).output()?;
    let said = String::from_utf8_lossy(&output.stdout);
    if said.contains("1 ignored") {
        return Ok(Completion::ignored_with("tmux is unavailable"));
    }
    assert!(!output.status.success() && said.contains(expected), "{said}");
    // Every case that opens a terminal also needs it closed.
    let untouched =
        if case.starts_with("stop_") && fault != "stops_by_prefix" { "describes_itself" } else { "gives_a_terminal" };
    let output = Command::new(std::env::current_exe()?).env(FAULT, fault).arg(untouched).output()?;
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stdout));
    Ok(Completion::Completed)
}

fn main() -> ExitCode {
    let Ok(fault) = std::env::var(FAULT) else {
        let trial = |(fault, case, expected)| Trial::ignorable_test(fault, move || is_caught(fault, case, expected));
        return libtest_mimic::run(&Arguments::from_args(), FAULTS.map(trial).into()).exit_code();
    };
    // These two never close, so there is no point in waiting for it.
    let never_closes = ["leaks_a_session", "lies_about_closing"].contains(&fault.as_str());
    let suite = Suite::new(Faulty(fault)).prepare(|setup: &mut Setup| {
        setup.var("TMUX_TMPDIR", setup.dir());
    });
    if never_closes { suite.closing_time(Duration::from_millis(200)).main() } else { suite.main() }
}
