//! Checks a request, and fills in what its caller's policy and the config decide.

mod args;
mod checks;
mod directory;
mod job;
mod level;
mod limits;
mod options;
mod policy;
mod worktree;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub(crate) use self::directory::{existing as existing_dir, resolve_writable};
pub(crate) use self::job::group_name;
use self::options::Options;
pub(super) use self::policy::CallerPolicy;
use super::{LaunchEnv, Launcher, executable};
use crate::config::{Config, OWN_SERVER, WorktreeConfig};
use crate::error::{Error, Result};
use crate::git::Repository;

use crate::model::caller::Caller;
use crate::model::choice::{Fence, Kind, Level, Network, Permissions, Sandbox};
use crate::model::command::SlashCommand;
use crate::model::duration::TimeLimit;
use crate::model::entry::{Entry, Model};
use crate::model::id::LaunchId;

use crate::model::job::Job;
use crate::model::limits::LimitOptions;
use crate::model::request::Request;
use crate::model::text::digest;
use crate::runtime::{Features, Limits, McpChoice, ResolvedRequest, Runtime, SHELL, Title};
use crate::sys::anchor::Anchor;
use crate::worktree::{ports, repository_at};

const FIRST_HOLD: Duration = Duration::from_secs(5 * 60);
const BACKGROUND_WAIT: Duration = Duration::from_secs(10 * 60);
const MAX_OUTPUT_MB: u32 = 1024;

/// A resolved request, with what only the launcher needs of it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Submission {
    pub request: ResolvedRequest,
    /// The form in which it is stored, and from which it is resumed. It says what was asked for, and not what applies.
    pub asked: Request,
    pub on_exit: Option<String>,
    pub(super) metadata: BTreeMap<String, String>,
    pub(super) policy: Option<CallerPolicy>,
    /// Equal for two requests that a request key may stand for.
    pub(super) fingerprint: String,
    /// The commit for a new worktree. The checkout could move on before that is made.
    pub start: Option<String>,
    /// Warnings for a person, such as about that commit or the launch's limits.
    pub warnings: Vec<String>,
    pub job: Job,
    /// The original prompt or command. The launch starts afresh with it if its conversation cannot be resumed.
    pub(super) first_message: Option<(Option<String>, Option<SlashCommand>)>,
    /// The launch that it follows up on.
    pub follows: Option<LaunchId>,
    /// The user's settings for worktrees, with the project's.
    pub(super) worktree_settings: WorktreeConfig,
    /// The directories that will be granted, as they were when the request was checked.
    anchors: Vec<Anchor>,
    /// The repository around the working directory at that time.
    repository: Option<Repository>,
}

impl Launcher {
    pub fn resolve(&self, config: &Config, request: Request) -> Result<Submission> {
        let executable = executable()?;
        let env = self.env(config, &executable);
        let policy = match &self.caller_context.caller {
            Caller::Local => None,
            Caller::Remote(requester) => Some(CallerPolicy::of_profile(env, config.profile_of(requester)?)),
            Caller::Launch(parent) => Some(CallerPolicy::of_parent(&self.store.open()?.current(*parent)?)?),
        };
        if request.allow_launch && self.caller_context.delegation.is_none() {
            return Err(Error::unavailable(
                "this program serves no tools for launching helpers",
                "Use the `muster` command.",
            ));
        }
        if self.cluster.is_some() && config.budget.per_day.is_some() {
            return Err(Error::refused(
                "`[budget] per_day` cannot be enforced across Slurm jobs, each of which counts by itself",
                "Take it out of the cluster's config.toml, and give each job a `--max-cost`.",
            ));
        }
        Submission::new(env, self.caller_context.cwd.as_deref(), request, policy)
    }

    /// The directory on this machine that `request` names, or else the caller's.
    pub fn directory(&self, config: &Config, request: &Request) -> Result<PathBuf> {
        directory::resolve(self.env(config, &executable()?), self.caller_context.cwd.as_deref(), request, None)
    }
}

impl Submission {
    /// Whether a cap on tokens or cost holds for it: its own, one above it, or the day's.
    pub fn is_capped(&self) -> bool {
        self.job.caps.is_any() || self.request.limits.budget.is_shared
    }

    /// `base` is the caller's directory, if that still exists.
    pub(super) fn new(
        env: LaunchEnv,
        base: Option<&Path>,
        mut asked: Request,
        policy: Option<CallerPolicy>,
    ) -> Result<Self> {
        let config = env.config;
        let id = LaunchId::random();
        let runtime = env.runtimes.find(&asked.runtime, config)?;
        asked.runtime = runtime.name().to_owned();
        let options = options::take(&mut asked, env.runtimes)?;
        if asked.git.is_some() || asked.base.is_some() || asked.branch.is_some() {
            asked.worktree.get_or_insert_default();
        }
        if let Some(policy) = &policy {
            policy.admit(&mut asked, &options, &*runtime, config)?;
        }
        checks::check_texts(&mut asked)?;
        checks::check_combinations(&asked)?;
        checks::check_features(&asked, &options, &*runtime)?;
        checks::check_selections(&mut asked, config)?;
        let (permissions, sandbox) = level::pair(&asked, config, policy.as_ref())?;
        let cwd = directory::resolve(env, base, &asked, policy.as_ref())?;
        asked.cwd = Some(cwd.clone());
        asked.project = None;
        asked.writable = directory::resolve_writable(env, base, &asked.writable)?;
        if !sandbox.confines() {
            checks::check_unconfined(&asked)?;
        }
        let fingerprint = fingerprint(&asked, permissions, sandbox, &options.metadata);

        // The record shows these from the stored request, so they are filled in there, after the fingerprint.
        if asked.kind == Kind::Session {
            asked.idle_timeout.get_or_insert(config.session.idle_timeout);
            asked.ttl.get_or_insert(config.session.ttl);
        }
        let repository = repository_at(env.home, &cwd);
        let project = worktree::project(env, repository.as_ref())?;
        let worktree_settings = project.worktree(config);
        let worktree = worktree::locate(env, &mut asked, id, repository.as_ref(), &worktree_settings)?;
        let mut request = with_defaults(&asked, &options, &*runtime, config, id, cwd, (permissions, sandbox))?;
        request.port = worktree.as_ref().and_then(|worktree| ports::candidates(&worktree.path).next());
        request.worktree = worktree;
        request.is_unsealed |= config.sealed == Some(false) && policy.is_none() && runtime.features().has_settings;
        runtime.resolve(&asked, config, &mut request)?;
        let warnings = limits::resolve(env, base, &mut asked, project.limits, policy.as_ref(), &mut request)?;
        let job = job::resolve(&asked, project.check, &*runtime, config, policy.as_ref(), &mut request)?;
        Ok(Self {
            anchors: anchors(env, &request, repository.as_ref()),
            on_exit: asked.on_exit.take(),
            metadata: options.metadata,
            start: None,
            warnings,
            follows: None,
            job,
            first_message: None,
            worktree_settings,
            request,
            asked,
            policy,
            fingerprint,
            repository,
        })
    }

    /// A shell task in Muster's fence, to which no other policy applies. `asked` gives its network and its grants.
    pub fn tool_command(env: LaunchEnv, id: LaunchId, cwd: PathBuf, level: Level, asked: Request) -> Result<Self> {
        let asked = Request { runtime: SHELL.into(), kind: Kind::Task, fence: Some(Fence::Muster), ..asked };
        let shell = env.runtimes.get(SHELL, None).expect("it is built in");
        Ok(Self {
            repository: repository_at(env.home, &cwd),
            request: with_defaults(&asked, &Options::default(), &*shell, env.config, id, cwd, level.pair())?,
            asked,
            on_exit: None,
            metadata: BTreeMap::new(),
            policy: None,
            fingerprint: String::new(),
            start: None,
            warnings: Vec::new(),
            follows: None,
            job: Job::default(),
            first_message: None,
            worktree_settings: WorktreeConfig::default(),
            anchors: Vec::new(),
        })
    }

    /// Gives a [tool command](Self::tool_command) the limits that it has asked for, the project's and the config's.
    pub fn with_limits(mut self, env: LaunchEnv, base: Option<&Path>) -> Result<Self> {
        let project = worktree::project(env, self.repository.as_ref())?;
        self.warnings = limits::resolve(env, base, &mut self.asked, project.limits, None, &mut self.request)?;
        Ok(self)
    }

    /// A command of the user's in the place of the launch `entry`, with its grants, network, ports and limits. `more` goes
    /// over those limits.
    pub fn command_of(env: LaunchEnv, base: Option<&Path>, entry: &Entry, more: &LimitOptions) -> Result<Self> {
        let network = entry.measured.as_ref().map(|measured| measured.fence.network).or(entry.request.network);
        let more = Request { limits: more.clone(), ..Request::default() };
        let network = if more.names_a_host() { Some(Network::On) } else { network.or(entry.whole_request().network) };
        let limits = more.limits.over(&entry.limits);
        let asked = Request { network, writable: entry.writable.clone(), limits, ..Request::default() };
        let mut task = Self::tool_command(env, LaunchId::random(), entry.cwd.clone(), Level::Read, asked)?;
        task.request.sandbox = entry.sandbox;
        task.request.port = entry.port;
        limits::resolve(env, base, &mut task.asked, Default::default(), None, &mut task.request)?;
        if let Some(worktree) = &entry.worktree {
            let below = entry.cwd.strip_prefix(&worktree.path).unwrap_or(Path::new(""));
            task.request.cwd = worktree.repository.join(below);
            task.request.worktree = Some(worktree.clone());
        } else if entry.sandbox.confines() {
            // A later launch could have put a link in its place.
            if existing_dir(&entry.cwd)? != entry.cwd {
                let message = format!("{} now leads to another directory", entry.cwd.display());
                return Err(Error::refused(message, "Use `muster sandbox` there."));
            }
        }
        if let Some(dir) = entry.writable.iter().find(|dir| crate::sys::files::resolve(dir) != **dir) {
            return Err(Error::refused(
                format!("{} now leads to another directory", dir.display()),
                "Remove that link.",
            ));
        }
        if let Some(requester) = entry.caller.requester() {
            task.policy = Some(CallerPolicy::of_profile(env, env.config.profile_of(requester)?).environment_only());
        }
        Ok(task)
    }

    /// Has the launch resume `conversation` with `message`. Without a conversation it starts afresh. With `is_news`,
    /// the message is also appended to the prompt of a fresh start.
    pub fn go_on_from(&mut self, conversation: Option<&str>, message: String, is_news: bool) {
        let request = &mut self.request;
        if conversation.is_none() && !is_news {
            return;
        }
        let (mut prompt, command) =
            self.first_message.take().unwrap_or((request.prompt.take(), request.command.take()));
        if let Some(prompt) = prompt.as_mut().filter(|_| is_news) {
            *prompt = format!("{prompt}\n\n{message}");
        }
        match conversation {
            Some(id) => {
                request.resume = Some(id.to_owned());
                request.fork_session = false;
                request.prompt = Some(message);
                self.first_message = Some((prompt, command));
            }
            None => (request.prompt, request.command, request.resume) = (prompt, command, self.asked.resume.clone()),
        }
    }

    /// The same launch from its first message, if it was to resume a conversation.
    pub fn afresh(&self) -> Option<Self> {
        let (prompt, command) = self.first_message.clone()?;
        let request = ResolvedRequest { prompt, command, resume: None, ..self.request.clone() };
        Some(Self { request, first_message: None, ..self.clone() })
    }

    /// Readies it for another node of a cluster.
    pub(super) fn leave_node(&mut self) {
        self.anchors.iter_mut().for_each(Anchor::forget_identity);
    }

    /// Refuses to go on if a directory that was checked is no longer the same.
    pub fn verify_anchors(&self) -> Result<()> {
        self.anchors.iter().try_for_each(Anchor::verify)
    }

    /// Refuses a repository outside the working directory that was not there when the request was checked.
    pub fn require_same_repository(&self, now: &Repository) -> Result<()> {
        if self.repository.as_ref() == Some(now) || now.common_dir.starts_with(&self.request.cwd) {
            return Ok(());
        }
        let cwd = self.request.cwd.display();
        let git_dir = now.git_dir.display();
        Err(Error::refused(
            format!("{cwd} has come to belong to the repository {git_dir} since it was checked"),
            "Nothing was run there. See what changed it, and launch again.",
        ))
    }
}

fn with_defaults(
    asked: &Request,
    options: &Options,
    runtime: &dyn Runtime,
    config: &Config,
    id: LaunchId,
    cwd: PathBuf,
    (permissions, sandbox): (Permissions, Sandbox),
) -> Result<ResolvedRequest> {
    let features = runtime.features();
    let args = args::read(asked, runtime, permissions)?;
    let is_session = asked.kind == Kind::Session;
    let has_policy = permissions != Permissions::Normal;
    // A default of `runtime` cannot mean a runtime that has no sandbox.
    let default_fence = match config.fence.by {
        Fence::Runtime if !features.has_own_sandbox => Fence::Muster,
        by => by,
    };
    let default_network = if sandbox == Sandbox::ReadOnly { Network::Off } else { Network::On };
    let default_title = if config.session.title_from_agent { Title::FromAgent } else { Title::Name };
    let host = asked.host.as_deref().or(config.host.as_deref()).unwrap_or("auto");
    Ok(ResolvedRequest {
        id,
        runtime: asked.runtime.clone(),
        kind: asked.kind,
        prompt: asked.prompt.clone(),
        command: asked.command.as_deref().map(SlashCommand::parse).transpose()?,
        name: asked.name.clone(),
        title: asked.title.clone().map_or(default_title, Title::Fixed),
        cwd,
        worktree: None,
        port: None,
        host: (is_session && features.has_terminal).then(|| host.to_owned()),
        permissions,
        sandbox,
        fence: asked.fence.unwrap_or(default_fence),
        network: asked.network.or(config.fence.network).unwrap_or(default_network),
        writable: asked.writable.clone(),
        is_unsealed: asked.unsealed,
        // An identity has none of the user's answers about folders, and nobody to give them.
        trust: options.trust || (is_session && has_policy && asked.identity.is_some()),
        switches: options.switches.clone(),
        model: args.model.map(Model::Request),
        args: args.others,
        executable: asked.executable.clone(),
        identity: asked.identity.clone(),
        resume: asked.resume.clone(),
        fork_session: asked.fork_session,
        mcp: mcp_choices(asked, config, features.takes_mcp && is_session && has_policy),
        plugins: asked.plugin.clone().unwrap_or_default(),
        allow_launch: asked.allow_launch,
        limits: limits(asked, &features, config),
        restrictions: LimitOptions::default(),
    })
}

fn mcp_choices(asked: &Request, config: &Config, takes_defaults: bool) -> Vec<McpChoice> {
    if let Some(named) = &asked.mcp {
        return named.iter().map(|name| McpChoice { name: name.clone(), is_required: true }).collect();
    }
    let is_taken = |name: &str| takes_defaults && !(asked.allow_launch && name == OWN_SERVER);
    let defaults = config.default_mcp.iter().filter(|name| is_taken(name));
    defaults.map(|name| McpChoice { name: name.to_string(), is_required: config.mcp_servers[name].required }).collect()
}

fn limits(asked: &Request, features: &Features, config: &Config) -> Limits {
    Limits {
        start_time: config.launch_timeout_sec.map_or(features.start_time, Duration::from_secs_f64),
        ttl: asked.ttl.and_then(TimeLimit::duration),
        idle_timeout: asked.idle_timeout.and_then(TimeLimit::duration),
        background_wait: config.session.background_wait.map_or(Some(BACKGROUND_WAIT), TimeLimit::duration),
        once: asked.once,
        max_output: u64::from(config.history.max_output_mb.unwrap_or(MAX_OUTPUT_MB)) << 20,
        keep_scratch: config.scratch.keep.duration(),
        keep_history: config.history.keep.duration(),
        budget: Default::default(),
        rate_limit_hold: config.queue.rate_limit_hold.map_or(Some(FIRST_HOLD), TimeLimit::duration),
    }
}

/// What a confined launch will be granted, outside Muster's home.
fn anchors(env: LaunchEnv, request: &ResolvedRequest, repository: Option<&Repository>) -> Vec<Anchor> {
    if !request.sandbox.confines() {
        return Vec::new();
    }
    let is_at_work = request.sandbox == Sandbox::WorkspaceWrite;
    let in_checkout = request.worktree.is_none().then_some(&*request.cwd);
    let of_git = repository.filter(|_| is_at_work).into_iter().flat_map(|found| [&*found.git_dir, &*found.common_dir]);
    let resolved = in_checkout.into_iter().chain(of_git).chain(request.writable.iter().map(PathBuf::as_path));

    let of_fence = env.config.fence.writable.iter().filter(|_| is_at_work);
    let of_runtime = env.config.runtimes.get(request.runtime.as_str()).into_iter().flat_map(|custom| &custom.writable);
    let named = of_fence.chain(of_runtime).map(|dir| Anchor::of_named(&dir.expanded(env.user_home().as_deref())));
    resolved.map(Anchor::of_resolved).chain(named).collect()
}

/// Stored with each request key, so it must not change between releases. An unset field of the
/// request is not written, which keeps a new field from changing it.
fn fingerprint(
    request: &Request,
    permissions: Permissions,
    sandbox: Sandbox,
    metadata: &BTreeMap<String, String>,
) -> String {
    let binding = Request {
        permissions: Some(permissions),
        sandbox: Some(sandbox),
        level: None,
        host: None,
        open: false,
        terminal: None,
        title: None,
        queue: false,
        request_key: None,
        ..request.clone()
    };
    let mut binding = serde_json::json!([binding, metadata]);
    binding.sort_all_objects();
    digest(binding.to_string().as_bytes())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fingerprint_is_the_digest_of_a_fixed_form() {
        let request =
            Request { prompt: Some("p".into()), ttl: "60s".parse().ok(), queue: true, ..Request::new("shell") };
        let form = r#"[{"permissions":"deny","prompt":"p","runtime":"shell","sandbox":"read-only","ttl":"1m"},{}]"#;
        assert_eq!(
            fingerprint(&request, Permissions::Deny, Sandbox::ReadOnly, &BTreeMap::new()),
            digest(form.as_bytes())
        );
    }
}
