//! Plans a launch of OpenCode.

use serde_json::json;

use super::config::RULES_VARIABLE;
use super::probe::Setup;
use super::{Details, OVERLAY_VARIABLE, PASSWORD_VARIABLE, rules};
use crate::error::{Error, Result};
use crate::model::var;
use crate::provision::tools::ToolEnv;
use crate::runtime::{Confinement, Invocation, PlanContext, Planner};

/// Linux refuses a variable of 128 KiB, and a session adds a little.
const OVERLAY_BYTES: usize = 126 << 10;

const TITLE_VARIABLE: &str = "OPENCODE_DISABLE_TERMINAL_TITLE";
/// A task uses the server, since `opencode run` tells nothing of subagents, compactions or rate limits.
const TASK_ARGS: [&str; 3] = ["serve", "--print-logs", "--log-level=ERROR"];

impl Planner for Setup {
    fn invocation(&self, context: &PlanContext, confinement: &Confinement, _: &ToolEnv) -> Result<Invocation> {
        let request = context.request;
        let mut invocation = self.for_overlay.clone();
        let mut overlay = self.overlay.config.clone();
        self.dirs.arrange(context, &self.contents, confinement, &mut invocation);
        if context.has_policy() {
            invocation.dropped.extend(rules::apply(context, confinement, &self.layers, &mut overlay));
            let flags = ["OPENCODE_DISABLE_PROJECT_CONFIG", "OPENCODE_DISABLE_AUTOUPDATE"];
            invocation.env.extend(flags.map(|name| (name.to_owned(), "1".to_owned())));
            // Its rules are in the overlay now, before the level's.
            invocation.env.extend(var(context.env, RULES_VARIABLE).map(|_| (RULES_VARIABLE.to_owned(), String::new())));
        }
        if let Some(scratch) = context.scratch.filter(|_| confinement.wraps_tools()) {
            let wrapper = invocation.shell.insert(self.shell.clone()).wrapper(&scratch.tool());
            invocation.env.insert("SHELL".into(), wrapper.to_string_lossy().into_owned());
            overlay["shell"] = json!(wrapper);
        }
        if var(context.env, TITLE_VARIABLE).is_some() {
            // The title says which session the TUI shows.
            invocation.env.insert(TITLE_VARIABLE.into(), "0".into());
        }
        let text = overlay.to_string();
        if text.len() > OVERLAY_BYTES {
            return Err(Error::refused(
                "the project's OpenCode config, with the rules that Muster must state again, is larger than 126 KiB",
                "Move long prompts into Markdown files, shorten the rules, or use `--level normal`.",
            ));
        }
        invocation.env.insert(OVERLAY_VARIABLE.into(), text);
        invocation.private_env = invocation.env.keys().cloned().chain([PASSWORD_VARIABLE.to_owned()]).collect();

        let agent = request.arg("--agent").map(str::to_owned);
        invocation.args = match context.is_task() {
            true => TASK_ARGS.map(str::to_owned).into(),
            false => agent.iter().map(|agent| format!("--agent={agent}")).collect(),
        };
        invocation.args.extend(self.overlay.is_pure.then(|| "--pure".to_owned()));
        invocation.details = json!(Details {
            agent,
            has_model: request.model.is_some(),
            needs_own_price: self.needs_own_price,
            variant: request.arg("--variant").map(str::to_owned),
            resume: request.resume.clone().map(|id| (id, request.fork_session)),
            name: request.name.clone(),
            only_servers: context.is_sealed().then(|| self.overlay.servers.clone()),
        });
        Ok(invocation)
    }
}
