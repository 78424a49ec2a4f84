//! The Agent Client Protocol: one runtime for every agent that speaks it. No agent is known here.
//!
//! The agent runs inside the fence, and talks JSON-RPC on its standard streams. Muster offers it no files and no
//! terminals, so whatever it does, it does in there.

mod built_in;
mod calls;
mod connection;
mod decoder;
mod dialect;
mod env_file;
mod open;
mod permissions;
#[cfg(any(test, fuzzing))]
pub(crate) mod replay;
mod session;
mod setup;
#[cfg(test)]
mod tests;
mod view;
mod wire;

use std::time::Duration;

use serde::{Deserialize, Serialize};

pub(crate) use self::built_in::{BuiltIn, Layout};
pub(crate) use self::dialect::{Dialect, Plain, Sign};
use self::permissions::Policy;
pub(crate) use self::session::start;
pub(crate) use self::setup::Setup;
pub(crate) use self::wire::tells_of_rate_limit;
use crate::runtime::{Features, McpRelay, ModelForm, PlanContext};

pub(crate) const FEATURES: Features = Features {
    tasks_are_sessions: true,
    model: ModelForm::WithProvider,
    resumes: true,
    takes_mcp: true,
    takes_commands: true,
    input_marks: &[view::PROMPT_MARK],
    start_time: Duration::from_secs(90),
    ..Features::PROGRAM
};

/// The cure for an agent that fails for a reason of its own.
const TRY_BY_HAND: &str = "Start it by hand in that directory to see what it needs.";

/// What the supervisor needs in order to open the agent's session.
#[derive(Serialize, Deserialize)]
pub(crate) struct Details {
    policy: Policy,
    mcp: Vec<McpRelay>,
    /// The conversation to go on with, and whether in a copy.
    resume: Option<(String, bool)>,
    /// The model to choose through the protocol.
    pub model: Option<String>,
    /// The cure for an agent that says it is not logged in.
    pub login_advice: String,
}

impl Details {
    pub fn of(context: &PlanContext) -> Self {
        let request = context.request;
        Self {
            policy: Policy::of(request),
            mcp: context.mcp.to_vec(),
            resume: request.resume.clone().map(|id| (id, request.fork_session)),
            model: request.model_name().map(str::to_owned),
            login_advice: "Start it by hand, and log it in.".to_owned(),
        }
    }
}
