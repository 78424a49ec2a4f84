//! `doctor`.

use std::process::Command;

use super::{Muster, Prune, SandboxRequest};
use crate::config::Config;
use crate::error::{ErrorContext, Result};
use crate::fence::Loopback;
use crate::launch::{self, Plan};
use crate::model::choice::State;
use crate::model::diagnosis::{Check, Diagnosis, Findings, Verdict};
use crate::model::request::Request;
use crate::model::text::output_tail;
use crate::model::var;
use crate::runtime::LoginCheck;
use crate::store::legacy;
use crate::sys::command::run_with_timeout;
use crate::sys::files::resolve;
use crate::sys::os;

const REGISTRY_CURE: &str = "See that you own Muster's home, and that its disk has room.";

impl Muster {
    /// Checks the config, the hosts, the agents, the fence, plugins and leftovers. It changes nothing.
    pub async fn doctor(&self) -> Result<Diagnosis> {
        self.require_local("run checks")?;
        let mut checks = Vec::new();
        let mut of_runtimes = Findings::default();
        match self.config() {
            Ok(config) => {
                let path = self.caller_context.home.config();
                checks.push(Check::ok(
                    "config",
                    format!("{}{}", path.display(), if path.exists() { "" } else { " is absent; defaults apply" }),
                ));
                let unknown = |key| Check::bad(Verdict::Warning, "config", key, "Correct the key, or take it out.");
                checks.extend(self.config_warnings(&config).into_iter().map(unknown));
                checks.extend(self.check_hosts(&config).await?);
                checks.push(self.check_fence(&config));
                checks.extend(os::logout_ends_processes().then(|| {
                    let cure =
                        "Run `loginctl enable-linger`, and launch with `systemd-run --user --scope muster run …`.";
                    Check::bad(Verdict::Warning, "logout", "`KillUserProcesses` ends your launches at logout", cure)
                }));
                checks.extend(self.check_identities()?);
                for runtime in self.runtimes.iter() {
                    runtime.diagnose(&config, &self.caller_context.env, &mut of_runtimes);
                }
            }
            Err(error) => checks.push(Check::problem("config", &error, "Correct the file.")),
        }
        let agents = |muster: Self| {
            let ask = |(name, _)| {
                let (muster, name) = (muster.clone(), str::to_owned(name));
                std::thread::spawn(move || muster.check_agent(&name))
            };
            let asked: Vec<_> = muster.runtimes.accounts().map(ask).collect();
            Ok(asked.into_iter().map(|thread| thread.join().expect("a check does not panic")).collect::<Vec<_>>())
        };
        checks.extend(self.blocking(agents).await?);
        checks.extend(of_runtimes.checks);
        checks.extend(legacy::warning(&self.caller_context.home).map(|warning| {
            let cure = "Move registry.json away once its launches have ended and its request keys no longer matter.";
            Check::bad(Verdict::Warning, "registry.json", warning, cure)
        }));
        let leftovers = self.check_leftovers().await;
        checks.push(leftovers.unwrap_or_else(|error| Check::problem("registry", &error, REGISTRY_CURE)));
        Ok(Findings { checks, ..of_runtimes }.conclude())
    }

    async fn check_hosts(&self, config: &Config) -> Result<Vec<Check>> {
        let check = |host: super::HostStatus| match host.reason {
            Some(reason) => Check::bad(
                Verdict::Warning,
                format!("host {}", host.name),
                reason,
                "It matters only if you want that host; docs/hosts.md says what each needs.",
            ),
            None => Check::ok(
                format!("host {}", host.name),
                if host.default { "available, and the default" } else { "available" },
            ),
        };
        let mut checks: Vec<Check> = self.hosts().await?.into_iter().map(check).collect();
        let default =
            launch::choose_host(self.launcher().env(config, &super::executable()?), config.host.as_deref()).await;
        checks.extend(default.err().map(|error| {
            Check::problem("default host", &error, "Set `host` in config.toml to one that is available.")
        }));
        Ok(checks)
    }

    /// Puts the fence up around a command that does nothing, which measures it.
    fn check_fence(&self, config: &Config) -> Check {
        let namespace_cure = || crate::fence::namespace_cure(&resolve(&super::executable().unwrap_or_default()));
        if let Err(why) = crate::fence::kernel(&config.fence) {
            return Check::bad(Verdict::Problem, "fence", why, namespace_cure());
        }
        let attempt = || {
            self.caller_context.run_dir.create()?;
            let request =
                SandboxRequest { level: Some(crate::Level::Read), cwd: Some("/".into()), ..Default::default() };
            let Plan { command_spec, preparation, .. } = self.plan_command(&request)?.0;
            let confinement = command_spec.confinement;
            let loopback = preparation.limits.proxy.map(|proxy| Loopback::new(&proxy.kernel)).transpose()?;
            let mut command = Command::new("/bin/sh");
            command.args(["-c", ":"]);
            crate::fence::spawn_on(loopback.as_ref(), command, confinement.spec(), |_| {})?
                .wait()
                .context("wait for a command")?;
            Ok(confinement)
        };
        match attempt().as_ref().map(|confinement| confinement.spec().zip(confinement.fence_status())) {
            Ok(Some((spec, fence_status))) => {
                let gaps: Vec<&str> = fence_status.fence.gaps.iter().map(|gap| gap.as_str()).collect();
                let detail = format!("{}; gaps at every level: {}", spec.kernel, gaps.join(", "));
                match spec.kernel.makes_exceptions() {
                    true => Check::ok("fence", detail),
                    false => Check::bad(Verdict::Warning, "fence", detail, namespace_cure()),
                }
            }
            Ok(None) => unreachable!("a command at `read` is planned inside Muster's fence"),
            Err(error) => Check::problem("fence", error, "docs/containment.md says what the fence needs."),
        }
    }

    fn check_agent(&self, program: &str) -> Check {
        let (_, agent) = self.runtimes.accounts().find(|(name, _)| *name == program).expect("it was listed");
        let name = format!("agent {program}");
        let env = &self.caller_context.env;
        let Ok(path) = which::which_in(program, var(env, "PATH"), "/") else {
            return Check::bad(Verdict::Warning, name, "not found on PATH", agent.how_to_install());
        };
        let ask = |args: &[String]| run_with_timeout(Command::new(&path).args(args).current_dir("/"));
        let version = match ask(&["--version".into()]) {
            Ok(said) if agent.is_own_version(&said) => {
                format!("{}, {}", path.display(), said.lines().last().unwrap_or_default())
            }
            Ok(said) | Err(said) => {
                return Check::bad(
                    Verdict::Problem,
                    name,
                    format!("{} says: {}", path.display(), output_tail(&said)),
                    agent.how_to_install(),
                );
            }
        };
        let is_logged_in = match self.login_check(program) {
            Ok(LoginCheck::Present) => true,
            Ok(LoginCheck::Absent) => false,
            Ok(LoginCheck::Ask(args)) => !agent.says_logged_out(&ask(&args)),
            Err(error) => return Check::problem(&name, &error, "Correct the agent's settings."),
        };
        match is_logged_in {
            true => Check::ok(name, format!("{version}, logged in")),
            false => Check::bad(Verdict::Warning, name, format!("{version}, not logged in"), agent.login().advice),
        }
    }

    /// As for `muster run RUNTIME` in the caller's directory. A broken config has a check of its own.
    fn login_check(&self, runtime: &str) -> Result<LoginCheck> {
        let mut config = self.config().unwrap_or_default();
        config.allowed_roots.clear();
        config.projects.clear();
        config.allow_dangerous_flags = true;
        let cwd = self.caller_context.cwd.clone().unwrap_or_else(|| "/".into());
        let executable = super::executable()?;
        let launcher = self.launcher();
        let submission = launcher.resolve(&config, Request { cwd: Some(cwd), ..Request::new(runtime) })?;
        launch::login_check(launcher.env(&config, &executable), &submission)
    }

    fn check_identities(&self) -> Result<Vec<Check>> {
        let found = self.identities()?;
        let identities = found.identities.into_iter().map(|info| match info.auth.state.as_str() {
            "configured" => Check::ok(format!("identity {}", info.name), info.auth.detail),
            _ => Check::bad(
                Verdict::Warning,
                format!("identity {}", info.name),
                info.auth.detail,
                format!("Run `muster setup-identity --identity {} --interactive`.", info.name),
            ),
        });
        let grants = found.stale_grants.into_iter().map(|grant| {
            let detail = format!("it grants the identity `{}`, which does not exist", grant.identity);
            Check::bad(
                Verdict::Problem,
                format!("profile {}", grant.profile),
                detail,
                format!("Run `muster setup-identity --identity {} --interactive`, or take it out.", grant.identity),
            )
        });
        Ok(identities.chain(grants).collect())
    }

    async fn check_leftovers(&self) -> Result<Check> {
        let live = self.live_entries_here()?;
        let orphans = live.iter().filter(|entry| entry.state() == State::Unknown || entry.live_owner().is_none());
        let orphans: Vec<String> = orphans.map(|entry| entry.label()).collect();
        if !orphans.is_empty() {
            let cure = format!("Run `muster stop {}`.", orphans.join(" "));
            return Ok(Check::bad(
                Verdict::Warning,
                "leftovers",
                format!("without a supervisor: {}", orphans.join(", ")),
                cure,
            ));
        }
        let found = self.prune(&Prune { dry_run: true, ..Prune::default() }).await?;
        Ok(match found.removed.len() + found.launches.len() {
            0 => Check::ok("leftovers", "none"),
            count => Check::bad(
                Verdict::Warning,
                "leftovers",
                format!("{count} to remove; `muster prune --dry-run` lists them"),
                "Run `muster prune`.",
            ),
        })
    }
}
