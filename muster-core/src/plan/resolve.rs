//! Checks a request, and fills in what the config decides.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::{CallerPolicy, PlanEnv, directory, level, options};
use crate::config::{Config, Name, OWN_SERVER};
use crate::error::{Error, Result, choose_from};
use crate::git::Repository;
use crate::model::address::slug;
use crate::model::choice::{Fence, Kind, Level, Network, Permissions, Sandbox};
use crate::model::command::SlashCommand;
use crate::model::duration::TimeLimit;
use crate::model::id::LaunchId;
use crate::model::record::Worktree;
use crate::model::request::Request;
use crate::model::text::{check_message, digest, head, title};
use crate::runtime::{self, Options};
use crate::sys::anchor::Anchor;
use crate::worktree;

/// A request that is known to make sense.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct ResolvedRequest {
    pub id: LaunchId,
    pub request: Request,
    /// The directory that was asked for, with its links resolved.
    pub cwd: PathBuf,
    pub permissions: Permissions,
    pub sandbox: Sandbox,
    pub options: Options,
    pub metadata: BTreeMap<String, String>,
    pub worktree: Option<Worktree>,
    /// The commit for a new worktree, if the checkout could move on before that is made.
    pub start: Option<String>,
    pub policy: Option<CallerPolicy>,
    /// Equal for two requests that a request key may stand for.
    pub fingerprint: String,
    /// Whether the agent keeps its hooks and MCP servers, by the request or by the config.
    pub is_unsealed: bool,
    /// The directories that will be granted, as they were when the request was checked.
    anchors: Vec<Anchor>,
    /// The repository around `cwd` at that time.
    repository: Option<Repository>,
}

impl ResolvedRequest {
    /// `base` is the caller's directory, if that still exists.
    pub fn new(
        plan_env: PlanEnv,
        base: Option<&Path>,
        mut request: Request,
        policy: Option<CallerPolicy>,
    ) -> Result<Self> {
        let (config, id) = (plan_env.config, LaunchId::random());
        request.runtime = runtime::canonical_name(&request.runtime, config)?;
        let (mut options, metadata) = options::take(&mut request)?;
        if let Some(policy) = &policy {
            policy.admit(&mut request, options, config)?;
        }
        check_texts(&mut request)?;
        check_combinations(&request)?;
        check_selections(&mut request, config)?;
        let (permissions, sandbox) = level::pair(&request, config, policy.as_ref())?;
        let cwd = directory::resolve(plan_env, base, &request, policy.as_ref())?;
        (request.cwd, request.project) = (Some(cwd.clone()), None);
        request.writable = directory::resolve_writable(plan_env, base, &request.writable)?;
        let fingerprint = fingerprint(&request, permissions, sandbox, &metadata);
        let repository = Repository::containing(&cwd);
        let anchors = anchors(plan_env, &request, sandbox, &cwd, repository.as_ref());
        let is_unsealed = request.unsealed || (config.sealed == Some(false) && policy.is_none());

        if request.kind == Kind::Session {
            // An identity has none of the user's answers about folders, and nobody to give them.
            options.trust |= request.identity.is_some() && permissions != Permissions::Normal;
            request.idle_timeout.get_or_insert(config.session.idle_timeout);
            request.ttl.get_or_insert(config.session.ttl);
        }
        let worktree = match &mut request.worktree {
            Some(name) => {
                if name.is_empty() {
                    let label = slug(request.name.as_ref().unwrap_or(&request.runtime));
                    *name = format!("{}-{}", head(&label, 40), &id.short()[..8]);
                }
                let source = repository.as_ref().ok_or_else(|| {
                    Error::usage(format!("{} is not in a git checkout", cwd.display()), "Leave out `--worktree`.")
                })?;
                Some(worktree::locate(plan_env.home, source, name)?)
            }
            None => None,
        };
        Ok(Self {
            id,
            request,
            cwd,
            permissions,
            sandbox,
            options,
            metadata,
            worktree,
            start: None,
            policy,
            fingerprint,
            is_unsealed,
            anchors,
            repository,
        })
    }

    /// A `shell` task in Muster's fence, to which no other policy applies.
    pub fn tool_command(id: LaunchId, cwd: PathBuf, level: Level, network: Option<Network>) -> Self {
        let (permissions, sandbox) = level.pair();
        let request = Request { kind: Kind::Task, fence: Some(Fence::Muster), network, ..Request::new("shell") };
        let (options, metadata, fingerprint) = Default::default();
        Self {
            id,
            request,
            repository: Repository::containing(&cwd),
            cwd,
            permissions,
            sandbox,
            options,
            metadata,
            worktree: None,
            start: None,
            policy: None,
            fingerprint,
            is_unsealed: false,
            anchors: Vec::new(),
        }
    }

    /// Refuses to go on if a directory that was checked is no longer the same.
    pub fn verify_anchors(&self) -> Result<()> {
        self.anchors.iter().try_for_each(Anchor::verify)
    }

    /// Refuses a repository outside the working directory that was not there when the request was checked.
    pub fn require_same_repository(&self, now: &Repository) -> Result<()> {
        if self.repository.as_ref() == Some(now) || now.common_dir.starts_with(&self.cwd) {
            return Ok(());
        }
        let (cwd, git_dir) = (self.cwd.display(), now.git_dir.display());
        Err(Error::refused(
            format!("{cwd} has come to belong to the repository {git_dir} since it was checked"),
            "Nothing was run there. See what changed it, and launch again.",
        ))
    }

    /// Where the agent works: in a worktree, the place that corresponds to the one asked for.
    pub fn working_dir(&self) -> PathBuf {
        let Some(worktree) = &self.worktree else { return self.cwd.clone() };
        let below = self.cwd.strip_prefix(&worktree.repository).into_iter().flat_map(Path::components);
        let dir: PathBuf = worktree.path.components().chain(below).collect();
        // The directory may not be tracked, and an earlier agent may have put a link there.
        let is_lost = worktree.path.exists() && dir.canonicalize().ok().as_ref() != Some(&dir);
        if is_lost { worktree.path.clone() } else { dir }
    }

    /// The MCP servers to try, each with whether the launch depends on it.
    pub fn mcp_selection(&self, config: &Config) -> Vec<(String, bool)> {
        if let Some(named) = &self.request.mcp {
            return named.iter().map(|name| (name.clone(), true)).collect();
        }
        let is_agent = runtime::is_agent(&self.request.runtime);
        let takes_defaults = is_agent && self.request.kind == Kind::Session && self.permissions != Permissions::Normal;
        let defaults = config
            .default_mcp
            .iter()
            .filter(|name| takes_defaults && !(self.request.allow_launch && &***name == OWN_SERVER));
        defaults.map(|name| (name.to_string(), config.mcp_servers[name].required)).collect()
    }
}

/// What a confined launch will be granted, outside Muster's home.
fn anchors(
    plan_env: PlanEnv,
    request: &Request,
    sandbox: Sandbox,
    cwd: &Path,
    repository: Option<&Repository>,
) -> Vec<Anchor> {
    if !sandbox.confines() {
        return Vec::new();
    }
    let is_at_work = sandbox == Sandbox::WorkspaceWrite;
    let in_checkout = request.worktree.is_none().then_some(cwd);
    let of_git = repository.filter(|_| is_at_work).into_iter().flat_map(|found| [&*found.git_dir, &*found.common_dir]);
    let resolved = in_checkout.into_iter().chain(of_git).chain(request.writable.iter().map(PathBuf::as_path));

    let of_fence = plan_env.config.fence.writable.iter().filter(|_| is_at_work);
    let of_runtime =
        plan_env.config.runtimes.get(request.runtime.as_str()).into_iter().flat_map(|custom| &custom.writable);
    let named = of_fence.chain(of_runtime).map(|dir| Anchor::of_named(&dir.expanded(plan_env.user_home().as_deref())));
    resolved.map(Anchor::of_resolved).chain(named).collect()
}

fn check_texts(request: &mut Request) -> Result<()> {
    if let Some(text) = &request.command {
        if request.prompt.is_some() {
            return Err(Error::usage("`--command` and `--prompt` each give the first message", "Keep one."));
        }
        request.command = Some(SlashCommand::parse(text)?.to_string());
    }
    request.prompt.iter().try_for_each(|prompt| check_message("prompt", prompt))?;
    request.title = request.title.as_deref().map(title).transpose()?;
    if let Some(name) = &request.name
        && (name.trim().is_empty() || name.chars().count() > 100 || name.contains(char::is_control))
    {
        return Err(Error::usage(
            "the name is blank, too long, or holds a control character",
            "Use 1 to 100 characters.",
        ));
    }
    if request.request_key.as_ref().is_some_and(|key| !(1..=200).contains(&key.chars().count())) {
        return Err(Error::usage("the request key is empty or too long", "Use 1 to 200 characters."));
    }
    // The flags for resuming are taken after `--` too.
    if let Some(at) = request.args.iter().position(|word| word == "--fork-session") {
        request.args.remove(at);
        request.fork_session = true;
    }
    if let Some(at) = request.args.iter().position(|word| word == "--resume" || word.starts_with("--resume=")) {
        let inline = request.args.remove(at).split_once('=').map(|(_, id)| id.to_owned());
        let id = inline.or_else(|| (at < request.args.len()).then(|| request.args.remove(at)));
        if id.is_none() || std::mem::replace(&mut request.resume, id).is_some() {
            return Err(Error::usage("`--resume` has no id, or is given twice", "Give it once, with an id."));
        }
    }
    match request.resume.as_ref().filter(|id| !crate::model::address::is_name(id) || id.starts_with('-')) {
        Some(id) => Err(Error::usage(format!("`{id}` is not a conversation's id"), "`muster list` shows the ids.")),
        None => Ok(()),
    }
}

fn check_combinations(request: &Request) -> Result<()> {
    let is_task = request.kind == Kind::Task;
    let for_sessions = [
        (request.host.is_some(), "--host"),
        (request.open, "--open"),
        (request.title.is_some(), "--title"),
        (request.once, "--once"),
        (request.idle_timeout.and_then(TimeLimit::duration).is_some(), "--idle-timeout"),
    ];
    if let Some((_, flag)) = for_sessions.iter().find(|(is_given, _)| is_task && *is_given) {
        return Err(Error::usage(format!("`{flag}` is for sessions, and this is a task"), "Leave it out."));
    }
    let incomplete = [
        (is_task && request.first_message().is_none(), "a task", "`--prompt` or `--prompt-file`"),
        (request.once && request.first_message().is_none(), "`--once`", "`--prompt` or `--prompt-file`"),
        (request.terminal.is_some() && !request.open, "`--terminal`", "`--open`"),
        (request.fork_session && request.resume.is_none(), "`--fork-session`", "`--resume`"),
    ];
    match incomplete.iter().find(|(is_so, ..)| *is_so) {
        Some((_, what, needed)) => Err(Error::usage(format!("{what} needs {needed}"), "Add that.")),
        None => Ok(()),
    }
}

fn check_selections(request: &mut Request, config: &Config) -> Result<()> {
    let runtime = runtime::get(&request.runtime, None);
    let agent = runtime.as_ref().and_then(|runtime| runtime.account());
    let is_any = |names: &Option<Vec<String>>| names.as_ref().is_some_and(|names| !names.is_empty());
    let unsupported = [
        (is_any(&request.mcp) && agent.is_none(), "--mcp"),
        (request.allow_launch && agent.is_none(), "--allow-launch"),
        (request.identity.is_some() && agent.is_none(), "--identity"),
        (request.command.is_some() && agent.is_none(), "--command"),
        (request.unsealed && agent.is_none(), "--unsealed"),
        (is_any(&request.plugin) && !agent.is_some_and(|agent| agent.takes_plugins()), "--plugin"),
    ];
    if let Some((_, flag)) = unsupported.iter().find(|(is_so, _)| *is_so) {
        return Err(Error::usage(format!("`{flag}` does not apply to {}", request.runtime), "Leave it out."));
    }
    if request.allow_launch && request.mcp.iter().flatten().any(|name| name == OWN_SERVER) {
        return Err(Error::usage("`--allow-launch` gives the agent a server called `muster` too", "Rename yours."));
    }
    let check = |names: &mut Option<Vec<String>>, known: Vec<&Name>, table: &str| {
        let Some(names) = names else { return Ok(()) };
        names.sort_unstable();
        names.dedup();
        match names.iter().find(|name| !known.iter().any(|known| known.as_ref() == name.as_str())) {
            Some(name) => {
                Err(Error::usage(format!("`{name}` is not under [{table}] in config.toml"), choose_from(name, &known)))
            }
            None => Ok(()),
        }
    };
    check(&mut request.mcp, config.mcp_servers.keys().collect(), "mcp_servers")?;
    check(&mut request.plugin, config.plugins.keys().collect(), "plugins")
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
