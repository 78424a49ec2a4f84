//! Git's settings inside the fence.

use super::{ToolEnv, ToolSite, single_quoted};
use crate::model::var;
use crate::provision::Provisions;

/// In a working tree's git directory: the settings that only its confined launches read.
const OWN_CONFIG: &str = "muster.config";

pub(super) fn add(site: &ToolSite, tools: &mut ToolEnv, provisions: &mut Provisions) {
    let Some(repository) = site.repository else { return };
    if site.cache.is_none() {
        // Even `git status` passes a changed LFS file through a filter, which stores it.
        configure(tools, "lfs.storage", &site.scratch.temporary().join("lfs").to_string_lossy());
        return;
    }
    if repository.lender.is_some() {
        // All of a private repository is the launch's own.
        return;
    }
    if repository.is_linked_worktree() {
        // These write at the top of the shared git directory, and would complain after a commit or fail it.
        configure(tools, "gc.auto", "0");
        configure(tools, "maintenance.auto", "false");
        if !repository.common_dir.join("rr-cache").is_dir() {
            configure(tools, "rerere.enabled", "false");
        }
    }
    let Ok(git) = which::which_in("git", var(site.env, "PATH"), "/") else { return };
    let own_config = repository.git_dir.join(OWN_CONFIG);
    let pattern = glob::Pattern::escape(&repository.git_dir.to_string_lossy()).replace('\\', r"\\");
    configure(tools, &format!("includeIf.gitdir:{pattern}.path"), &own_config.to_string_lossy());
    let values = [("git", &*git), ("git_dir", &*repository.git_dir), ("own_config", &*own_config)];
    provisions.files.push(tools.add_program(site, "git", &values, include_str!("git.sh")));
}

/// As `git -c KEY=VALUE` does for the programs that it starts.
pub(super) fn configure(tools: &mut ToolEnv, key: &str, value: &str) {
    tools.append("GIT_CONFIG_PARAMETERS", &format!("{}={}", single_quoted(key), single_quoted(value)));
}
