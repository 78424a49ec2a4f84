//! Runtimes that are talked to by typing, and understood by reading the screen.

mod described;
mod shell;
mod submit;

pub(crate) use self::described::Described;
pub(crate) use self::shell::Shell;
use crate::error::Result;
use crate::model::entry;
use crate::runtime::{AgentContext, Options, PlanContext, Session};

/// Refuses what only an agent that Muster knows well can do.
fn refuse_agent_features(context: &PlanContext) -> Result<()> {
    let request = context.request;
    let asked = [
        (request.model.is_some(), "`--model`"),
        (request.resume.is_some(), "`--resume`"),
        (!request.args.is_empty(), "an argument after `--`"),
        (context.options != Options::default(), "that option"),
    ];
    context.refuse(&request.runtime, &asked)
}

/// Names the session, which is idle by now, and types the first prompt.
async fn begin(context: &AgentContext, conversation: &dyn Session) -> Result<()> {
    let command_spec = &context.command_spec;
    let names = entry::Conversation {
        runtime: command_spec.runtime.clone(),
        id: command_spec.id.to_string(),
        ..Default::default()
    };
    context.tracker.update(|status| status.conversation = Some(names));
    context.send_prompt(conversation, true).await
}
