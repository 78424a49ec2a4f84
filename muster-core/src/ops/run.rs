//! `run`: from a request to a launch that holds a slot, or a place in the queue.

use std::process::Stdio;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};

use super::start::Prepared;
use super::{CallerContext, Muster, executable};
use crate::config::Config;
use crate::error::{Error, ErrorContext, ErrorKind, Result};
use crate::model::caller::Caller;
use crate::model::choice::{EndReason, State};
use crate::model::entry::{Ending, Entry, Phase};
use crate::model::id::{LaunchId, Process};
use crate::model::record::{Executable, Record};
use crate::model::request::Request;
use crate::plan::{CallerPolicy, Preview, ResolvedRequest};
use crate::process_tree::ATTEND;
use crate::store::{Key, Reservation, Store, legacy};
use crate::sys::{checkpoint, os};

/// What a launch is doing while its caller waits.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Step {
    /// The launch, which can be stopped by this id from now on.
    pub launch_id: String,
    /// The step, for a person.
    pub text: String,
}

pub(crate) type OnStep<'a> = &'a (dyn Fn(Step) + Sync);

/// What a launcher hands to the process that attends a launch.
#[derive(Serialize, Deserialize)]
pub(crate) struct AttendantInit {
    pub caller_context: CallerContext,
    /// The text of the config as it was.
    pub config: String,
    pub resolved: ResolvedRequest,
    pub on_exit: Option<String>,
}

/// Fails a launch whose caller gives up before a supervisor has it.
pub(super) struct ReservationGuard<'a> {
    pub store: &'a Store,
    pub id: LaunchId,
}

impl ReservationGuard<'_> {
    /// Records `error`, unless the launch is past its launcher's care.
    pub fn fail(&self, error: &Error) -> Result<Entry> {
        let (own, mut logged) = (std::process::id() as i32, None);
        let entry = self.store.update(self.id, |entry| {
            if entry.is_unclaimed() && entry.owner().is_some_and(|owner| owner.pid == own) {
                entry.end(Ending::because(EndReason::Startup, error));
                logged = Some(json!({"error": entry.error().filter(|_| entry.caller.requester().is_none())}));
            }
        })?;
        logged.into_iter().for_each(|details| self.store.log("failure", self.id, details));
        Ok(entry)
    }
}

impl Drop for ReservationGuard<'_> {
    fn drop(&mut self) {
        let _settled_when_this_process_exits =
            self.fail(&Error::new(ErrorKind::LaunchFailed, "the launch was cancelled"));
    }
}

impl Muster {
    /// Launches. It returns once a session is reachable, a task has started, or the launch is queued.
    pub async fn run(&self, request: Request) -> Result<Record> {
        self.run_with_steps(request, &|_| {}).await
    }

    /// As [`run`](Self::run), telling `on_step` how far it has come.
    pub async fn run_with_steps(&self, request: Request, on_step: &(dyn Fn(Step) + Sync)) -> Result<Record> {
        let config = self.config()?;
        let mut resolved = self.resolve(&config, request)?;
        let key = resolved.request.request_key.clone();
        let key = key.map(|key| Key {
            requester: self.caller_context.caller.key_space(),
            key,
            fingerprint: resolved.fingerprint.clone(),
        });
        if let Some(key) = &key {
            if let Some(earlier) = self.store()?.bound_to(key)? {
                return self.repeat(earlier).await;
            }
            if self.caller_context.caller.parent().is_none() {
                legacy::refuse_key(&self.caller_context.home, self.caller_context.caller.requester(), &key.key)?;
            }
        }
        let prepared = self.prepare(&config, &resolved).await?;
        if let Some(tree) = resolved.worktree.as_ref().filter(|_| resolved.request.queue) {
            resolved.start = Some(crate::worktree::head(&self.git(&config)?, &tree.repository)?);
        }
        let (store, entry) = (self.open_or_create_store()?, self.new_entry(&resolved, &prepared)?);
        self.caller_context.run_dir.create()?;
        let is_queued = match store.reserve(&entry, key.as_ref(), config.max_concurrent())? {
            Reservation::Repeated(earlier) => return self.repeat(*earlier).await,
            reservation => matches!(reservation, Reservation::Queued),
        };
        let guard = ReservationGuard { store: &store, id: entry.id };
        self.log_intent(&store, &resolved);
        on_step(Step { launch_id: entry.id.to_string(), text: "reserving".into() });
        checkpoint::reach(&self.caller_context.env, "reserved").await;

        let has_hooks = resolved.request.on_exit.is_some() || config.notify.is_some();
        if (is_queued || has_hooks || prepared.plan.provisions.has_relay)
            && let Err(error) = self.attend(&config, &resolved).await
        {
            guard.fail(&error)?;
            return Err(error.of_kind(ErrorKind::LaunchFailed));
        }
        let entry = match is_queued {
            true => store.get(entry.id)?,
            false => self.start(&config, &resolved, Some(prepared), on_step).await?,
        };
        std::mem::forget(guard);
        Ok(entry.record())
    }

    /// What [`run`](Self::run) would launch. Nothing is recorded or launched.
    pub async fn dry_run(&self, request: Request) -> Result<Preview> {
        let config = self.config()?;
        let resolved = self.resolve(&config, request)?;
        let mcp: Vec<String> = resolved.mcp_selection(&config).into_iter().map(|(name, _)| name).collect();
        let prepared = self.prepare_with(&config, &resolved, mcp.clone(), Vec::new()).await?;
        Ok(prepared.plan.preview(
            &resolved,
            &self.caller_context.env,
            prepared.host.map(|host| host.description.name),
            mcp,
        ))
    }

    pub(super) fn resolve(&self, config: &Config, request: Request) -> Result<ResolvedRequest> {
        let executable = executable()?;
        let plan_env = self.plan_env(config, &executable);
        let policy = match &self.caller_context.caller {
            Caller::Local => None,
            Caller::Remote(requester) => Some(CallerPolicy::of_profile(plan_env, config.profile_of(requester)?)),
            Caller::Launch(parent) => Some(CallerPolicy::of_parent(&self.store()?.current(*parent)?)?),
        };
        if request.allow_launch && self.caller_context.delegation.is_none() {
            return Err(Error::unavailable(
                "this program serves no tools for launching helpers",
                "Use the `muster` command.",
            ));
        }
        ResolvedRequest::new(plan_env, self.caller_context.cwd.as_deref(), request, policy)
    }

    fn new_entry(&self, resolved: &ResolvedRequest, prepared: &Prepared) -> Result<Entry> {
        Ok(Entry {
            id: resolved.id,
            created_at: Timestamp::now(),
            boot: os::boot().to_owned(),
            run_dir: self.caller_context.run_dir.0.clone(),
            request: Request {
                prompt: None,
                command: None,
                writable: Vec::new(),
                unsealed: false,
                ..resolved.request.clone()
            },
            cwd: resolved.working_dir(),
            permissions: resolved.permissions,
            sandbox: resolved.sandbox,
            executable: Executable { path: prepared.plan.command_spec.program.clone(), version: None },
            phase: Phase::Reserved { launcher: Process::current().context("identify the launcher")? },
            measured: None,
            scratch: None,
            scratch_until: None,
            model: prepared.plan.model.clone(),
            metadata: resolved.metadata.clone(),
            placement: None,
            conversation: None,
            turns: 0,
            last_turn: None,
            usage: None,
            on_exit: None,
            caller: self.caller_context.caller.clone(),
            mcp: prepared.probes.mcp.clone(),
            mcp_warnings: prepared.mcp_warnings.clone(),
            worktree: resolved.worktree.clone(),
            opened: None,
            has_history: false,
            resumed_by: None,
            more_gaps: Vec::new(),
            dropped: prepared.plan.dropped.clone(),
            writable: resolved.request.writable.clone(),
            unsealed: resolved.request.unsealed,
            unread: Vec::new(),
        })
    }

    fn log_intent(&self, store: &Store, resolved: &ResolvedRequest) {
        let (request, requester) = (&resolved.request, self.caller_context.caller.requester());
        let details = json!({
            "runtime": request.runtime,
            "kind": request.kind,
            "cwd": resolved.cwd,
            "permissions": resolved.permissions,
            "sandbox": resolved.sandbox,
            "identity": request.identity,
            "requester": requester,
            "parent": self.caller_context.caller.parent(),
            "prompt": request.first_message().filter(|_| requester.is_none()),
        });
        store.log("intent", resolved.id, details);
    }

    /// The result for a request key that already stands for `earlier`.
    async fn repeat(&self, earlier: Entry) -> Result<Record> {
        let store = self.open_or_create_store()?;
        let entry = self.watch(&[earlier.id], |entries| entries[0].state() != State::Starting).await?.remove(0);
        let state = entry.state();
        if state.has_ended() || state == State::Unknown {
            let cure = match state {
                State::Unknown => format!("`muster stop {}` settles it; then use a new key.", entry.id),
                _ => format!("`muster show {}` tells more. To launch again, use a new key.", entry.id),
            };
            return Err(Error::refused(
                format!("that request key belongs to the launch {}, which is {state}", entry.id),
                cure,
            ));
        }
        store.log("deduped", entry.id, json!({}));
        Ok(entry.record())
    }

    /// Starts the process that keeps the launch's place, runs its hooks and serves its MCP.
    async fn attend(&self, config: &Config, resolved: &ResolvedRequest) -> Result<()> {
        let on_exit = resolved.request.on_exit.clone();
        let init = AttendantInit {
            caller_context: CallerContext::clone(&self.caller_context),
            config: config.source.clone(),
            resolved: resolved.clone(),
            on_exit,
        };
        let mut command = tokio::process::Command::new(executable()?);
        command.args([ATTEND, &resolved.id.to_string()]).env_clear().current_dir("/");
        let exchange = async {
            let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
            let (mut stdin, stdout) = child.stdin.take().zip(child.stdout.take()).expect("they were piped");
            stdin.write_all(&serde_json::to_vec(&init)?).await?;
            drop(stdin);
            let mut reply = String::new();
            BufReader::new(stdout).read_line(&mut reply).await?;
            std::io::Result::Ok(serde_json::from_str::<Result<()>>(&reply)?)
        };
        exchange.await.context("start the process that attends the launch")?
    }
}
