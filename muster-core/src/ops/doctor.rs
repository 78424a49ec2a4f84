//! `doctor`.

use std::process::Command;

use serde::Serialize;

use super::{Muster, Prune, SandboxRequest};
use crate::agents::opencode::plugin::PluginCheck;
use crate::config::Config;
use crate::error::{Error, Result};
use crate::model::choice::State;
use crate::model::request::Request;
use crate::model::text::output_tail;
use crate::model::var;
use crate::plan;
use crate::runtime::{self, Account, LoginCheck};
use crate::store::legacy;
use crate::sys::command::run_with_timeout;

const REGISTRY_CURE: &str = "See that you own Muster's home, and that its disk has room.";

/// What `doctor` found.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Diagnosis {
    /// Always `doctor`.
    pub kind: String,
    /// No check found a problem.
    pub healthy: bool,
    /// Each finding.
    pub checks: Vec<Check>,
    /// The plugins that are files.
    pub plugins: Vec<PluginCheck>,
    /// How many of them are stale.
    pub stale: usize,
}

/// One finding.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Check {
    /// What was checked.
    pub name: String,
    /// How it stands.
    pub verdict: Verdict,
    /// What was found.
    pub detail: String,
    /// What to do about it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cure: Option<String>,
}

/// How a check came out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Verdict {
    /// All is well.
    Ok,
    /// Something is missing that not everyone needs.
    Warning,
    /// Something that was configured, or that every launch needs, does not work.
    Problem,
}

impl Check {
    fn ok(name: impl ToString, detail: impl ToString) -> Self {
        Self { name: name.to_string(), verdict: Verdict::Ok, detail: detail.to_string(), cure: None }
    }

    fn bad(verdict: Verdict, name: impl ToString, detail: impl ToString, cure: impl ToString) -> Self {
        Self { verdict, cure: Some(cure.to_string()), ..Self::ok(name, detail) }
    }

    /// `cure` is for an error that names none.
    fn problem(name: &str, error: &Error, cure: &str) -> Self {
        Self::bad(Verdict::Problem, name, error.message(), error.cure().unwrap_or(cure))
    }

    fn of_plugin(plugin: &PluginCheck) -> Self {
        let (name, path) = (format!("plugin {}", plugin.name), plugin.path.display());
        match (plugin.status.as_str(), &plugin.package) {
            ("missing", _) => {
                let cure = format!("Put the file back, or correct [plugins.{}] in config.toml.", plugin.name);
                Self::bad(Verdict::Problem, name, format!("there is no {path}"), cure)
            }
            ("stale", Some(package)) => {
                let detail = format!("{path} is stale: the installed {package} has no such file");
                Self::bad(Verdict::Problem, name, detail, "Copy the file from its package again.")
            }
            ("current", Some(package)) => Self::ok(name, format!("{path} is as in the installed {package}")),
            (_, Some(package)) => Self::bad(
                Verdict::Warning,
                name,
                format!("{path} is unchecked: this Muster makes no npm look-ups"),
                format!("Run `npm install -g {package}` to give it a copy to compare with."),
            ),
            (_, None) => Self::ok(name, format!("{path} is there; it names no package to compare with")),
        }
    }
}

impl Muster {
    /// Checks the config, the hosts, the agents, the fence, plugins and leftovers. It changes nothing.
    pub async fn doctor(&self) -> Result<Diagnosis> {
        self.require_local("run checks")?;
        let (mut checks, mut plugins) = (Vec::new(), Vec::new());
        match self.config() {
            Ok(config) => {
                let path = self.caller_context.home.config();
                checks.push(Check::ok(
                    "config",
                    format!("{}{}", path.display(), if path.exists() { "" } else { " is absent; defaults apply" }),
                ));
                let unknown = |key| Check::bad(Verdict::Warning, "config", key, "Correct the key, or take it out.");
                checks.extend(config.warnings(&self.hosts).into_iter().map(unknown));
                checks.extend(self.check_hosts(&config).await?);
                checks.push(self.check_fence());
                checks.extend(self.check_identities()?);
                plugins.extend(
                    config
                        .plugins
                        .iter()
                        .filter_map(|(name, plugin)| PluginCheck::of(name, plugin, &self.caller_context.env)),
                );
            }
            Err(error) => checks.push(Check::problem("config", &error, "Correct the file.")),
        }
        let agents = |muster: Self| {
            let runtimes = runtime::built_in();
            Ok(runtimes
                .iter()
                .filter_map(|(name, runtime)| Some(muster.check_agent(name, runtime.account()?)))
                .collect::<Vec<_>>())
        };
        checks.extend(self.blocking(agents).await?);
        checks.extend(plugins.iter().map(Check::of_plugin));
        checks.extend(legacy::warning(&self.caller_context.home).map(|warning| {
            let cure = "Move registry.json away once its launches have ended and its request keys no longer matter.";
            Check::bad(Verdict::Warning, "registry.json", warning, cure)
        }));
        let leftovers = self.check_leftovers().await;
        checks.push(leftovers.unwrap_or_else(|error| Check::problem("registry", &error, REGISTRY_CURE)));
        let stale = plugins.iter().filter(|plugin| plugin.status == "stale").count();
        let healthy = checks.iter().all(|check| check.verdict != Verdict::Problem);
        Ok(Diagnosis { kind: "doctor".into(), healthy, checks, plugins, stale })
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
        let default = self.choose_host(self.plan_env(config, &super::executable()?), None).await;
        checks.extend(default.err().map(|error| {
            Check::problem("default host", &error, "Set `host` in config.toml to one that is available.")
        }));
        Ok(checks)
    }

    /// Puts the fence up around a command that does nothing, which measures it.
    fn check_fence(&self) -> Check {
        let attempt = || {
            self.caller_context.run_dir.create()?;
            let request =
                SandboxRequest { level: Some(crate::Level::Read), cwd: Some("/".into()), ..Default::default() };
            let confinement = self.plan_command(&request)?.0.command_spec.confinement;
            let mut command = Command::new("/bin/sh");
            command.args(["-c", ":"]);
            let _measured_by_now = crate::fence::spawn(command, confinement.spec(), |_| {})?.wait();
            Ok(confinement)
        };
        match attempt().as_ref().map(|confinement| confinement.spec().zip(confinement.fence_status())) {
            Ok(Some((spec, fence_status))) => {
                let gaps: Vec<&str> = fence_status.fence.gaps.iter().map(|gap| gap.as_str()).collect();
                let detail = format!("{}; gaps at every level: {}", spec.kernel, gaps.join(", "));
                match spec.kernel.makes_exceptions() {
                    true => Check::ok("fence", detail),
                    false => Check::bad(
                        Verdict::Warning,
                        "fence",
                        detail,
                        "Allow unprivileged user namespaces to close more.",
                    ),
                }
            }
            Ok(None) => unreachable!("a command at `read` is planned inside Muster's fence"),
            Err(error) => Check::problem("fence", error, "docs/containment.md says what the fence needs."),
        }
    }

    fn check_agent(&self, program: &str, agent: &dyn Account) -> Check {
        let (name, env) = (format!("agent {program}"), &self.caller_context.env);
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
        let resolved = self.resolve(&config, Request { cwd: Some(cwd), ..Request::new(runtime) })?;
        plan::login_check(self.plan_env(&config, &super::executable()?), &resolved)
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
        let live = self.live_entries()?;
        let adrift = live.iter().filter(|entry| entry.state() == State::Unknown || entry.live_owner().is_none());
        let adrift: Vec<String> = adrift.map(|entry| entry.label()).collect();
        if !adrift.is_empty() {
            let cure = format!("Run `muster stop {}`.", adrift.join(" "));
            return Ok(Check::bad(
                Verdict::Warning,
                "leftovers",
                format!("without a supervisor: {}", adrift.join(", ")),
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
