//! Runtimes that are talked to by typing, and understood by reading the screen.

mod custom;
mod shell;
mod submit;

pub(super) use self::custom::Custom;
pub(super) use self::shell::Shell;
use super::{Conversation, Options, Stage, Wish};
use crate::error::Result;
use crate::model::entry;

/// Refuses what only an agent that Muster knows well can do.
fn refuse_agent_features(wish: &Wish) -> Result<()> {
    let request = wish.request;
    let asked = [
        (request.model.is_some(), "`--model`"),
        (request.resume.is_some(), "`--resume`"),
        (!request.args.is_empty(), "an argument after `--`"),
        (wish.options != Options::default(), "that option"),
    ];
    wish.refuse(&request.runtime, &asked)
}

/// Names the session, which is idle by now, and types the first prompt.
async fn begin(stage: &Stage, conversation: &dyn Conversation) -> Result<()> {
    let order = &stage.order;
    let names = entry::Conversation { runtime: order.runtime.clone(), id: order.id.to_string(), ..Default::default() };
    stage.progress.update(|status| status.conversation = Some(names));
    stage.send_prompt(conversation, true).await
}
