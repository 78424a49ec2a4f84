//! `path` and `exec`.

use std::ffi::OsString;
use std::path::PathBuf;

use super::far::{Call, Foreground};
use super::{Muster, executable};
use crate::control::NetworkState;
use crate::error::{Error, ErrorKind, Result, Trace};
use crate::fence::Loopback;
use crate::launch::{self, Submission};
use crate::model::entry::{Entry, Tree};
use crate::model::limits::LimitOptions;
use crate::worktree::Manifest;

impl Muster {
    /// The directory that a launch works in, on its machine.
    pub fn path(&self, id: &str) -> Result<PathBuf> {
        if let Some((machine, id)) = self.far(id)? {
            return machine.ask_now(Call::Path { id });
        }
        let entry = self.find(id)?;
        self.place_of(&entry).map(|_| entry.cwd)
    }

    /// As [`sandbox`](Self::sandbox), in a launch's directory and with its grants, network, caches, ports and limits. It works
    /// during the launch and after its end. A launch that has no fence gives the command none. `limits` go over
    /// the launch's.
    pub async fn exec(&self, id: &str, limits: &LimitOptions, argv: &[OsString]) -> Result<u8> {
        self.require_local("run a command")?;
        if let Some((machine, id)) = self.far(id)? {
            return machine.foreground(id, Foreground::exec(limits, argv), &self.caller_context.env).await;
        }
        let entry = self.find(id)?;
        let manifest = self.place_of(&entry)?;
        let is_at_rest = |manifest: &&Manifest| {
            self.at_work_in(manifest).or_trace("see who works in the worktree").is_some_and(|other| other.is_none())
        };
        let _use_guard = manifest.as_ref().map(Manifest::hold).transpose()?;
        if let Some(manifest) = manifest.as_ref().filter(|manifest| manifest.is_private()).filter(is_at_rest) {
            let git = self.git_for(manifest)?;
            self.with_spare_dir(|spare| manifest.before_command(&git, spare))
                .or_trace("update the worktree's branches");
        }

        let config = self.config()?.for_commands(&entry.unreadable);
        let (launcher, executable) = (self.launcher(), executable()?);
        let env = launcher.env(&config, &executable);
        let command = Submission::command_of(env, self.caller_context.cwd.as_deref(), &entry, limits)?;
        // On the launch's own loopback it finds the launch's servers. With more hosts it needs a proxy of its own.
        let shared = if limits.allow_hosts.is_none() { self.live_network(&entry).await } else { None };
        let mut plan = launch::plan_command(env, &command, shared.as_ref().map(|state| state.ports))?;
        let join = |(state, tree): (NetworkState, Tree)| Loopback::of_process(tree.supervisor.pid, &state.descriptors);
        let joined = shared.zip(entry.tree()).map(join).transpose()?;
        plan.preparation.limits.proxy.take_if(|_| joined.is_some());
        let status = self.run_plan(plan, joined, argv).await?;
        // The command may have changed files, or made commits.
        if let Some(manifest) = manifest.as_ref().filter(is_at_rest) {
            self.record_work(&entry, manifest).or_trace("record the launch's work");
        }
        Ok(status)
    }

    /// The launch's worktree, if it has one. It fails unless the launch's directory is there.
    fn place_of(&self, entry: &Entry) -> Result<Option<Manifest>> {
        let refuse = |why: String, cure: &str| {
            Err(Error::new(ErrorKind::WrongState, format!("{} {why}", entry.label())).with_cure(cure))
        };
        match entry.worktree.as_ref().map(|_| self.worktree_of(entry)).transpose()? {
            Some(None) => {
                refuse(format!("has no directory, since it is {}", entry.state()), "It gets one when it starts.")
            }
            Some(Some(manifest)) if manifest.is_usable() => Ok(Some(manifest)),
            None if entry.cwd.is_dir() => Ok(None),
            _ => {
                refuse(format!("worked in {}, which is gone", entry.cwd.display()), "Restore it, or prune the launch.")
            }
        }
    }
}
