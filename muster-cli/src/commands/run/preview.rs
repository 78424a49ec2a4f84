//! What `muster run --dry-run` prints for a person.

use muster_core::Preview;

use crate::print::plain;
use crate::render;

pub(super) fn preview(plan: &Preview) -> String {
    let list = |items: Vec<String>| (!items.is_empty()).then(|| items.join("\n"));
    let fence = plan.fence.as_ref();
    let gaps = fence.map(|fence| fence.gaps.iter().map(|gap| gap.as_str()).collect::<Vec<_>>().join(", "));
    let fields = [
        ("machine", plan.machine.clone()),
        ("host", plan.host.clone()),
        ("directory", Some(render::path(&plan.cwd))),
        ("branch", plan.worktree.as_ref().map(render::branch)),
        ("base", plan.worktree.as_ref().and_then(|worktree| worktree.base.clone())),
        ("after", plan.after.clone()),
        ("group", plan.group.clone()),
        ("check", plan.check.clone()),
        ("attempts", plan.attempts.map(|attempts| attempts.to_string())),
        ("retries", (plan.retries > 0).then(|| plan.retries.to_string())),
        ("cap", render::caps(plan.max_cost, plan.max_tokens)),
        ("warnings", list(plan.warnings.clone())),
        ("level", Some(format!("{}, {}", plan.permissions, plan.sandbox))),
        ("fence", Some(fence.map_or("none".to_owned(), |fence| format!("by {}, network {}", fence.by, fence.network)))),
        ("gaps", gaps),
        ("writable", fence.and_then(|fence| list(fence.writable.iter().map(|dir| render::path(dir)).collect()))),
        ("limits", plan.limits.as_ref().and_then(render::limits)),
        ("hosts", plan.limits.as_ref().and_then(render::hosts)),
        ("its model", (!plan.agent_hosts.is_empty()).then(|| render::joined(&plan.agent_hosts))),
        (
            "hidden",
            list(
                plan.hidden.paths.iter().map(|path| render::path(path)).chain(plan.hidden.variables.clone()).collect(),
            ),
        ),
        ("mcp", list(plan.mcp.clone())),
        ("dropped", render::dropped(&plan.dropped)),
        ("command", Some(plan.argv.iter().map(plain).collect::<Vec<_>>().join(" "))),
        ("sets", Some(plan.env_set.join(" "))),
        ("unsets", Some(plan.env_removed.join(" "))),
    ];
    format!("would launch a {} {}\n{}", plan.runtime, plan.kind, render::fields(&fields))
}
