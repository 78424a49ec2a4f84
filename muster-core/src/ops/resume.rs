//! `resume`.

use serde::{Deserialize, Serialize};

use super::Muster;
use super::far::Call;
use super::worktree::usable_manifest;
use crate::error::{Error, ErrorKind, Result};
use crate::model::choice::{EndReason, Kind};
use crate::model::job::go_on_message;
use crate::model::limits::LimitOptions;
use crate::model::record::Record;
use crate::model::request::Request;

/// What to change when a launch is resumed.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct ResumeOptions {
    /// Answers the agent's question about trusting the directory, which a task was never asked.
    pub trust: bool,
    /// A follow-up, at most 512 KiB. With it a task goes on as a task, and a session that ended after its turn does
    /// so again.
    pub prompt: Option<String>,
    /// A new cap in US dollars, counted from now. With a new cap, a launch that had reached its own goes on by itself.
    pub max_cost: Option<f64>,
    /// A new cap in tokens, counted from now.
    pub max_tokens: Option<u64>,
    /// More hosts, and new limits. With more memory, a launch that had run out goes on by itself.
    pub limits: LimitOptions,
}

impl Muster {
    /// Opens an ended launch again as a session, with its conversation, directory, level, model,
    /// name and worktree, or follows up on it. A runtime with no conversation of its own starts afresh.
    pub async fn resume(&self, id: &str, options: &ResumeOptions) -> Result<Record> {
        self.require_local("resume a launch")?;
        if let Some((machine, id)) = self.far(id)? {
            self.before_far_message(&machine, &id).await?;
            return machine.ask(Call::Resume { id, options: options.clone() }).await;
        }
        let entry = self.find(id)?;
        let label = entry.label();
        let state = entry.state();
        let refuse = |why: String, cure: String| {
            Err(Error::new(ErrorKind::WrongState, format!("{label} {why}")).with_cure(cure))
        };
        if !state.has_ended() {
            return refuse(
                format!("has not ended ({state})"),
                match options.prompt {
                    Some(_) => format!("Use `muster send {label}` for a session, or `muster wait {label}` first."),
                    None => format!("Attach to it, or `muster stop {label}` first."),
                },
            );
        }
        if let Some(notice) = entry.unread_notice() {
            return refuse(format!("cannot be resumed as it was: {notice}"), "Use that version.".into());
        }
        if entry.caller.requester().is_some() {
            let cure = "To go on with its conversation under your own rights, use `muster run --resume`.";
            return refuse("was a remote caller's, whose limits would be lost".into(), cure.into());
        }
        let features = self.runtimes.find(&entry.request.runtime, &self.config()?)?.features();
        let has_new_cap = options.max_cost.is_some() || options.max_tokens.is_some();
        let cut_off_by = match entry.end_reason() {
            Some(EndReason::Budget) if has_new_cap || entry.request.kind == Kind::Task => Some("its budget"),
            Some(EndReason::Memory) if options.limits.memory.is_some() && entry.saved_conversation().is_some() => {
                Some("the limit on its memory")
            }
            _ => None,
        };
        let prompt = options.prompt.clone().or_else(|| cut_off_by.map(go_on_message));
        let is_follow_up = prompt.is_some();
        if !is_follow_up && entry.request.kind == Kind::Task && (!features.resumes || entry.conversation.is_none()) {
            return refuse(
                "is a task with no conversation to go on with".into(),
                "Give it a `--prompt`, or run it again.".into(),
            );
        }
        let (resume, fork_session) = match &entry.conversation {
            Some(conversation) => ((features.resumes && entry.has_history).then(|| conversation.id.clone()), false),
            None => (entry.request.resume.clone(), entry.request.fork_session),
        };
        let metadata = (!entry.metadata.is_empty()).then(|| format!("metadata={}", serde_json::json!(entry.metadata)));
        let trust = (options.trust && features.has_settings).then(|| "auto-approve-path".to_owned());
        let mut request = Request {
            kind: if is_follow_up { entry.request.kind } else { Kind::Session },
            prompt,
            max_cost: options.max_cost.or(entry.job.caps.cost),
            max_tokens: options.max_tokens.or(entry.job.caps.tokens),
            resume,
            fork_session,
            level: None,
            permissions: Some(entry.permissions),
            sandbox: Some(entry.sandbox),
            limits: options.limits.over(&entry.limits),
            options: entry.request.options.iter().cloned().chain(metadata).chain(trust).collect(),
            request_key: None,
            once: is_follow_up && entry.request.once,
            open: false,
            terminal: None,
            ..entry.whole_request()
        };
        if options.limits.allow_hosts.as_ref().is_some_and(|hosts| !hosts.is_empty()) {
            request.network = None;
        }
        if let Some(crate::model::entry::Model::Config(model)) = entry.model {
            request.model = Some(model);
        }
        if let Some(worktree) = entry.worktree.as_ref().filter(|worktree| worktree.base.is_some()) {
            match usable_manifest(worktree) {
                None if is_follow_up => {
                    return refuse("no longer has its worktree".into(), "Start a new job with `muster run`.".into());
                }
                // It is made again, as a plain `--worktree` is.
                None if worktree.branch == format!("muster/{}", worktree.name) => request.branch = None,
                _ => {}
            }
        }
        let adjust = |submission: &mut crate::launch::Submission| {
            submission.follows = (is_follow_up || entry.follows.is_some()).then_some(entry.id);
            submission.job.check.clone_from(&entry.job.check);
            // A failure stands until a check has passed. Its attempts begin anew.
            submission.job.checked =
                entry.job.checked.filter(|checked| !checked.passed && !entry.job.has_attempt_after(*checked));
        };
        let record = self.launch(request, adjust, super::run::OnRepeat::RefuseEnded, &|_| {}).await?;
        let successor = crate::model::id::LaunchId::parse(&record.launch_id);
        self.store()?.update(entry.id, |entry| entry.resumed_by = successor)?;
        Ok(record)
    }

    /// The user's own sessions that a reboot or a crash ended, and that have not been resumed.
    pub fn lost(&self) -> Result<Vec<Record>> {
        if let Some(records) = self.records_of_each(&Call::Lost) {
            return records;
        }
        let store = self.store()?;
        store.live()?;
        let mut lost = Vec::new();
        store.each(|entry| {
            // A later launch of the same conversation takes the place of an earlier one.
            let continued =
                entry.request.resume.as_ref().filter(|_| entry.conversation.is_some() && !entry.request.fork_session);
            lost.retain(|earlier: &Record| Some(&earlier.id) != continued);
            let is_lost = entry.ending().is_some_and(|ending| {
                matches!(ending.reason, EndReason::Lost | EndReason::Signal | EndReason::NodeFailure)
            });
            if is_lost
                && entry.request.kind == Kind::Session
                && entry.resumed_by.is_none()
                && entry.caller == self.caller_context.caller
            {
                lost.push(entry.record());
            }
        })?;
        Ok(lost)
    }
}
