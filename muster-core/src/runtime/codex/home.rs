//! `CODEX_HOME`.
//!
//! Inside Muster's fence, Codex's tools can write whatever Codex can, and much of its home is
//! code that other runs of it execute. So it gets a home of its own there, with links to the
//! user's settings and login.

use std::path::{Path, PathBuf};

use crate::model::choice::Gap;
use crate::model::{Env, var};
use crate::runtime::{Confinement, Invocation, Needs, Wish};
use crate::sys::files::{read_untrusted, resolve};
use crate::sys::paths::user_home;

const LINKED: [&str; 7] = ["auth.json", "config.toml", ".env", "AGENTS.md", "AGENTS.override.md", "prompts", "rules"];
/// What a later run loads as code or as orders.
const TRUSTED: [&str; 11] = [
    "config.toml",
    ".env",
    "AGENTS.md",
    "hooks.json",
    "packages",
    "plugins",
    "prompts",
    "rules",
    "shell_snapshots",
    "skills",
    "tmp",
];

pub(super) struct CodexHome {
    pub real: PathBuf,
}

impl CodexHome {
    pub fn locate(env: &Env) -> PathBuf {
        var(env, "CODEX_HOME").map_or_else(|| user_home(env).unwrap_or_default().join(".codex"), PathBuf::from)
    }

    pub fn of(wish: &Wish) -> Self {
        Self { real: wish.dir("CODEX_HOME", ".codex") }
    }

    /// Whether the user's config trusts the directory, or else its project.
    pub fn trusts(&self, wish: &Wish) -> bool {
        let config =
            read_untrusted(&self.real.join("config.toml")).ok().and_then(|text| text.parse::<toml::Table>().ok());
        let level = |dir: PathBuf| config.as_ref()?.get("projects")?.get(dir.to_str()?)?.get("trust_level")?.as_str();
        wish.project_dirs().into_iter().chain([wish.project()]).find_map(level) == Some("trusted")
    }

    pub fn trusted_files(&self, cwd: &Path) -> Vec<PathBuf> {
        TRUSTED.iter().map(|name| self.real.join(name)).chain([cwd.join(".codex"), cwd.join(".agents")]).collect()
    }

    /// The file of the conversation `id`, with the home that it is in.
    pub fn rollout(&self, wish: &Wish, id: &str) -> Option<(PathBuf, PathBuf)> {
        let id = id.parse::<uuid::Uuid>().ok()?;
        wish.earlier_state.map(|state| state.join("codex")).into_iter().chain([self.real.clone()]).find_map(|home| {
            let pattern = format!("{}/sessions/*/*/*/rollout-*-{id}.jsonl*", glob::Pattern::escape(home.to_str()?));
            Some((glob::glob(&pattern).ok()?.flatten().next()?, home))
        })
    }

    pub fn grant(&self, wish: &Wish, needs: &mut Needs) {
        needs.login_dir = Some(self.real.clone());
        needs.agent_writable = vec![wish.state_dir()];
        needs.gaps = vec![Gap::AgentState];
        needs.readable = LINKED.iter().map(|name| resolve(&self.real.join(name))).collect();
        let login = resolve(&self.real.join("auth.json"));
        let tokens = read_untrusted(&login).ok().and_then(|text| serde_json::from_str::<serde_json::Value>(&text).ok());
        if tokens.is_some_and(|login| login["tokens"].is_object()) {
            // It saves a refreshed login by rename, beside the real file, and the old one is then void.
            needs.agent_writable.extend(login.parent().map(Path::to_owned));
            needs.gaps.extend([Gap::Credentials, Gap::AgentSettings]);
        }
    }

    pub fn arrange(&self, wish: &Wish, confinement: &Confinement, invocation: &mut Invocation) {
        let rollout = wish.request.resume.as_ref().and_then(|id| self.rollout(wish, id));
        let is_elsewhere = rollout.as_ref().is_some_and(|(_, home)| *home != self.real);
        if confinement.spec().is_none() && !is_elsewhere {
            invocation.dirs.push(self.real.clone());
            return;
        }
        let own = wish.state_dir().join("codex");
        let present = LINKED.iter().filter(|name| self.real.join(name).exists());
        invocation.links = present.map(|name| (resolve(&self.real.join(name)), own.join(name))).collect();
        // Only conversations are taken over: an earlier agent could have put anything beside them.
        invocation.copies.extend(rollout.map(|(file, home)| {
            let from = if is_elsewhere { home.join("sessions") } else { file };
            let to = own.join(from.strip_prefix(&home).unwrap_or(&from));
            (from, to)
        }));
        let own_text = own.to_string_lossy().into_owned();
        invocation.env.extend(["CODEX_HOME", "CODEX_SQLITE_HOME"].map(|name| (name.to_owned(), own_text.clone())));
        invocation.dirs.push(own);
    }
}
