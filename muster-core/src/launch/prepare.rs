//! Runs the probes, and plans.

use std::sync::Arc;

use futures_util::future::join_all;

use super::host::{Chosen, choose_host};
use super::plan::{Plan, Setup, plan};
use super::probe::{Known, probe, try_own_fence};

use super::{LaunchEnv, Launcher, Preview, Submission, blocking, executable};
use crate::config::Config;
use crate::error::{Error, Result};
use crate::mcp::Upstream;
use crate::model::choice::Level;
use crate::model::request::Request;
use crate::network::Ports;
use crate::runtime::{CommandSpec, Confinement, McpChoice, OwnFence, PassedChecks, Runtime, SHELL};
use crate::worktree;

pub(crate) struct Prepared {
    pub(super) plan: Plan,
    pub(super) known: Known,
    pub(super) host: Option<Chosen>,
    /// Why each MCP server that it can do without was left out.
    pub(super) mcp_warnings: Vec<String>,
}

impl Launcher {
    /// Checks all that can be checked without a record, and plans.
    pub async fn prepare(&self, config: &Arc<Config>, submission: &Submission) -> Result<Prepared> {
        let caller = &self.caller_context;
        let choices = &submission.request.mcp;
        let check = async |name: &str| {
            Upstream::start(&config.mcp_servers[name], &caller.env, caller.server_dir(), None).await?.close().await;
            Ok::<_, String>(())
        };
        let checks = join_all(choices.iter().map(|choice| check(&choice.name)).collect::<Vec<_>>()).await;
        let mut working = Vec::new();
        let mut mcp_warnings = Vec::new();
        for (McpChoice { name, is_required }, checked) in choices.iter().zip(checks) {
            match checked {
                Ok(()) => working.push(name.clone()),
                Err(why) if *is_required => {
                    let cure = format!("Correct [mcp_servers.{name}] in config.toml, or launch without it.");
                    return Err(Error::unavailable(format!("the MCP server `{name}` cannot be used: {why}"), cure));
                }
                Err(why) => mcp_warnings.push(format!("{name}: {why}")),
            }
        }
        let known = Known { mcp: working, passed: PassedChecks::in_home(&caller.home), ..Known::default() };
        Ok(Prepared { mcp_warnings, ..self.prepare_with(config, submission, known).await? })
    }

    /// What would be launched. No MCP server is started, and every check is made afresh.
    pub async fn preview(&self, config: &Arc<Config>, submission: &Submission) -> Result<Preview> {
        let mcp = submission.request.mcp.iter().map(|choice| choice.name.clone()).collect();
        let known = Known { mcp, ..Known::default() };
        let Prepared { plan, known, host, .. } = self.prepare_with(config, submission, known).await?;
        let host = host.map(|host| host.description.name);
        Ok(plan.preview(submission, &self.caller_context.env, host, known.mcp))
    }

    async fn prepare_with(&self, config: &Arc<Config>, submission: &Submission, mut known: Known) -> Result<Prepared> {
        let request = &submission.request;
        let host = match &request.host {
            Some(name) => Some(choose_host(self.env(config, &executable()?), Some(name)).await?),
            None => None,
        };
        if let Some(chosen) = &host {
            if let Some(policy) = submission.policy.as_ref().filter(|_| submission.asked.host.is_some()) {
                policy.admit_host(&chosen.description, config)?;
            }
            known.host_sockets = chosen.host.sockets(&chosen.context);
            known.terminal_variables.clone_from(&chosen.description.terminal_variables);
        }
        if let Some(id) = &request.resume {
            let earlier = self.store.open()?.with_agent_id(id)?;
            let states = earlier.iter().map(|entry| self.caller_context.home.state(entry.id));
            let mut states = states.flat_map(|state| [state.agent(), state.earlier_agent()]);
            known.earlier_state = states.find(|dir| dir.is_dir());
        }
        let (plan, known) = self.plan(config, submission, known).await?;
        Ok(Prepared { plan, known, host, mcp_warnings: Vec::new() })
    }

    /// Probes and plans. It gives `known` back with the output of the programs that it ran, so that planning again in a
    /// new worktree runs none of them twice.
    pub(super) async fn plan(
        &self,
        config: &Arc<Config>,
        submission: &Submission,
        mut known: Known,
    ) -> Result<(Plan, Known)> {
        let launcher = self.clone();
        let config = Arc::clone(config);
        let submission = submission.clone();
        blocking(move || {
            let executable = executable()?;
            let env = launcher.env(&config, &executable);
            let runtime = env.runtimes.find(&submission.request.runtime, &config)?;
            let mut plan = probe_and_plan(env, &submission, &mut known, &*runtime)?;
            add_setup(env, &submission, &mut plan)?;
            add_check(env, &submission, &mut plan)?;
            Ok((plan, known))
        })
        .await
    }
}

/// The plan for a [`Submission::tool_command`]. It blocks, though it runs no agent.
///
/// `ports` are those of a launch whose proxy it is to use.
pub(crate) fn plan_command(env: LaunchEnv, submission: &Submission, ports: Option<Ports>) -> Result<Plan> {
    plan_command_with(env, submission, Known { ports, ..Known::default() })
}

fn plan_command_with(env: LaunchEnv, submission: &Submission, mut known: Known) -> Result<Plan> {
    probe_and_plan(env, submission, &mut known, &*env.runtimes.get(SHELL, None).expect("it is built in"))
}

fn probe_and_plan(env: LaunchEnv, submission: &Submission, known: &mut Known, runtime: &dyn Runtime) -> Result<Plan> {
    let probes = probe(env, submission, known, runtime)?;
    let first = plan(env, submission, known, &probes)?;
    let is_untried =
        matches!(first.command_spec.confinement, Confinement::Runtime { .. }) && known.own_fence_trial.is_none();
    let Some(OwnFence { trial: Some(trial), trial_inputs, .. }) =
        probes.agent.own_fence.as_ref().filter(|_| is_untried)
    else {
        return Ok(first);
    };
    let mut inputs = trial_inputs.clone();
    if let Some(inputs) = &mut inputs {
        // An administrator can take namespaces away without a reboot.
        inputs.words.push(format!("{:?}", probes.system_fence.as_ref().map(|system| &system.kernel)));
    }
    let context = probes.site.context(env, &submission.request, known);
    let name = format!("{}-sandbox-network-{}", runtime.name(), submission.request.network);
    let verdict = known.passed.unless_passed(&name, inputs, || try_own_fence(env, &context, trial));
    match known.own_fence_trial.insert(verdict) {
        Ok(()) => Ok(first),
        Err(_) => plan(env, submission, known, &probes),
    }
}

/// A new worktree's setup command is a shell task at `work`, in the launch's own scratch directory.
fn add_setup(env: LaunchEnv, submission: &Submission, plan: &mut Plan) -> Result<()> {
    let request = &submission.request;
    let (Some(script), Some(tree)) = (&submission.worktree_settings.setup, &request.worktree) else { return Ok(()) };
    let marker = worktree::ready_marker(tree);
    if !worktree::is_made(tree) || marker.exists() {
        return Ok(());
    }
    let command_spec =
        add_script(env, submission, plan, script, false, |task| task.request.cwd.clone_from(&tree.repository))?;
    plan.preparation.setup = Some(Setup { command_spec, marker });
    Ok(())
}

/// The check runs where the agent's commands do, and in the same kind of fence.
fn add_check(env: LaunchEnv, submission: &Submission, plan: &mut Plan) -> Result<()> {
    let Some(check) = &submission.job.check else { return Ok(()) };
    let request = &submission.request;
    plan.check = Some(add_script(env, submission, plan, &check.command, request.sandbox.confines(), |task| {
        if request.sandbox.confines() || !check.is_projects {
            task.request.sandbox = request.sandbox;
            task.request.network = request.network;
        }
    })?);
    Ok(())
}

/// Plans `script` as a shell task at `work` in the launch's place, apart from what `adjust` changes. With
/// `refuses_gaps`, the gaps that were refused to the launch are refused to the script too, whose fence may be a
/// different one.
fn add_script(
    env: LaunchEnv,
    submission: &Submission,
    plan: &mut Plan,
    script: &str,
    refuses_gaps: bool,
    adjust: impl FnOnce(&mut Submission),
) -> Result<CommandSpec> {
    let request = &submission.request;
    let mut config = env.config.for_commands(&plan.unreadable);
    if refuses_gaps {
        config.fence.refuse_gaps.clone_from(&env.config.fence.refuse_gaps);
    }
    let env = LaunchEnv { config: &config, ..env };
    let asked = Request {
        prompt: Some(script.to_owned()),
        network: submission.asked.network,
        writable: request.writable.clone(),
        ..Request::default()
    };
    let mut task = Submission::tool_command(env, request.id, request.cwd.clone(), Level::Work, asked)?;
    task.request.worktree.clone_from(&request.worktree);
    task.request.port = request.port;
    task.request.restrictions.clone_from(&request.restrictions);
    task.policy = submission.policy.clone().map(|policy| if refuses_gaps { policy } else { policy.environment_only() });
    adjust(&mut task);
    if task.request.sandbox.confines() && !request.sandbox.confines() {
        // The script is the project's, so the config's limits for confined launches hold for it.
        task = task.with_limits(env, None)?;
    }
    let ports = plan.preparation.limits.proxy.as_ref().map(|proxy| proxy.ports);
    let known = Known { scratch: plan.command_spec.scratch.clone(), ports, ..Known::default() };
    Ok(plan.include(plan_command_with(env, &task, known)?))
}
