//! Plans a launch of Codex.

use serde_json::json;

use super::probe::Setup;
use super::{Details, commands, policy};
use crate::error::Result;
use crate::model::record::Dropped;
use crate::provision::tools::ToolEnv;
use crate::runtime::{Confinement, Invocation, PlanContext, Planner, setup};

impl Planner for Setup {
    fn invocation(&self, context: &PlanContext, confinement: &Confinement, tools: &ToolEnv) -> Result<Invocation> {
        let mut invocation = Invocation::default();
        let is_in_own_sandbox = matches!(confinement, Confinement::Runtime { .. });
        let filtered = (is_in_own_sandbox && self.filters_rules(context)).then_some(&self.rules[..]);
        let needs_own_home = confinement.spec().is_some() || filtered.is_some();
        let home = self.home.arrange(context, &self.contents, needs_own_home, filtered, &mut invocation);
        if context.has_policy() {
            invocation.dropped = self.config.dropped(context, confinement);
        }
        let allowing = self.rules.iter().filter(|file| is_in_own_sandbox && file.allows());
        invocation.dropped.extend(allowing.map(|file| Dropped::new("allow rules", &file.path, setup::BY_LEVEL)));

        let request = context.request;
        let verb = if request.fork_session { "fork" } else { "resume" };
        let resumed = request.resume.iter().flat_map(|id| [verb.to_owned(), id.clone()]);
        let model = request.model_name().map(|model| format!("--model={model}"));
        let options = policy::mode(context, confinement).into_iter().chain(model);
        invocation.args = if context.is_task() {
            let ignored = (is_in_own_sandbox && filtered.is_none()).then_some("--ignore-rules");
            let flags = ["--json", "--skip-git-repo-check"].into_iter().chain(ignored).map(str::to_owned);
            flags.chain(options).chain(resumed).collect()
        } else {
            resumed.chain(options).chain([format!("--cd={}", context.cwd.display())]).collect()
        };
        let mut policy = policy::options(context, confinement, &self.config);
        if confinement.fence_status().is_some() {
            policy.extend(policy::command_environment(context, &self.config, tools));
        }
        if home != self.home.real {
            policy.extend(policy::moved_home(&self.config, &self.home.real, &home));
        }
        invocation.details = json!(Details {
            policy,
            own_profile: policy::own_profile(confinement, &self.config),
            is_sealed: context.is_sealed(),
            mcp: context.mcp.to_vec(),
            expected_servers: self.config.expected_servers(),
            profile: context.has_policy().then(|| policy::profile_name(confinement).to_owned()),
            skill_dirs: commands::skill_dirs(context, &home),
            resumed: request.resume.clone().filter(|_| !request.fork_session),
            home,
        });
        Ok(invocation)
    }
}
