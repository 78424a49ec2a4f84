//! `CODEX_HOME`.
//!
//! Inside Muster's fence, Codex's tools can write whatever Codex can, and much of its home is
//! code that other runs of it execute. So it gets a home of its own there, with links to the
//! user's settings and login. In its own sandbox it gets one only to filter the user's rules.

use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::json;

use super::rules::RulesFile;
use crate::model::choice::Gap;
use crate::provision::NewFile;
use crate::runtime::{Invocation, PlanContext, ProbeContext, Requirements, setup};

use crate::sys::files::{list_dir, read_untrusted, resolve};

/// What it writes as it runs. A home of its own has links to all the rest, since the config may name any file there.
const STATE: [&str; 20] = [
    "*.lock",
    "*.sqlite*",
    "*_cache.json",
    ".*migration*",
    ".tmp",
    "app-server*",
    "archived_sessions",
    "cache",
    "generated_images",
    "history.jsonl",
    "installation_id",
    "log",
    "packages",
    "session_index.jsonl",
    "sessions",
    "shell_snapshots",
    "sqlite",
    "thread-writer-locks",
    "tmp",
    "version.json",
];
/// What a later run loads as code or as instructions.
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
    /// A wrapper sets `CODEX_HOME`, so Muster cannot.
    pub is_fixed: bool,
}

/// What a home of its own would be made from.
pub(super) struct Contents {
    /// The file of the conversation to resume, with the home that it is in.
    pub rollout: Option<(PathBuf, PathBuf)>,
    /// The user's files to link to, each with its links resolved.
    shared: Vec<(PathBuf, PathBuf)>,
}

#[derive(serde::Deserialize)]
struct Reply {
    result: super::wire::Greeting,
}

impl CodexHome {
    pub fn of(context: &ProbeContext) -> Self {
        Self { real: context.dir("CODEX_HOME", ".codex"), is_fixed: false }
    }

    /// The home that `program` uses, if that is a script that chooses one. Codex is asked.
    pub fn of_wrapper(context: &ProbeContext, program: &Path) -> Option<Self> {
        if !setup::wrapper_sets(program, "CODEX_HOME") {
            return None;
        }
        let client = json!({"name": "muster", "version": env!("CARGO_PKG_VERSION")});
        let greeting = json!({"id": 1, "method": "initialize", "params": {"clientInfo": client}});
        let mut command = Command::new(program);
        command.arg("app-server").args(super::policy::sealing()).current_dir("/");
        let (Ok(said) | Err(said)) = context.run(&mut command, &format!("{greeting}\n"));
        let greeting = said.lines().find_map(|line| serde_json::from_str::<Reply>(line).ok())?.result;
        let real = resolve(&greeting.home?);
        (real != Self::of(context).real).then_some(Self { real, is_fixed: true })
    }

    pub fn trusted_files(&self, cwd: &Path) -> Vec<PathBuf> {
        TRUSTED.iter().map(|name| self.real.join(name)).chain([cwd.join(".codex"), cwd.join(".agents")]).collect()
    }

    pub fn contents(&self, context: &ProbeContext) -> Contents {
        Contents {
            rollout: context.request.resume.as_ref().and_then(|id| self.rollout(context, id)),
            shared: self.shared().into_iter().map(|path| (path.clone(), resolve(&path))).collect(),
        }
    }

    fn rollout(&self, context: &ProbeContext, id: &str) -> Option<(PathBuf, PathBuf)> {
        let mut homes = context.earlier_state.map(|state| state.join("codex")).into_iter().chain([self.real.clone()]);
        homes.find_map(|home| Some((rollout_in(&home, id)?, home)))
    }

    pub fn grant(&self, context: &ProbeContext, requirements: &mut Requirements) {
        requirements.login_dir = Some(self.real.clone());
        requirements.agent_writable = vec![context.state_dir()];
        requirements.gaps = vec![Gap::AgentState];
        requirements.readable =
            list_dir(&self.real).iter().filter(|path| path.is_symlink()).map(|link| resolve(link)).collect();
        let login = resolve(&self.real.join("auth.json"));
        let tokens = read_untrusted(&login).ok().and_then(|text| serde_json::from_str::<serde_json::Value>(&text).ok());
        if tokens.is_some_and(|login| login["tokens"].is_object()) {
            // It saves a refreshed login by rename, beside the real file, and the old one is then void.
            requirements.agent_writable.extend(login.parent().map(Path::to_owned));
            requirements.gaps.extend([Gap::Credentials, Gap::AgentSettings]);
        }
    }

    /// The user's files that a home of its own links to. Codex writes its built-in skills beside the user's.
    fn shared(&self) -> Vec<PathBuf> {
        let state = STATE.map(|pattern| glob::Pattern::new(pattern).expect("it is a pattern"));
        let is_state = |path: &Path| {
            state.iter().any(|pattern| pattern.matches(&path.file_name().unwrap_or_default().to_string_lossy()))
        };
        let skills = self.real.join("skills");
        let top = list_dir(&self.real).into_iter().filter(|path| !is_state(path) && *path != skills);
        let users_skills = list_dir(&skills).into_iter().filter(|path| !path.ends_with(".system"));
        top.chain(users_skills).filter(|path| path.exists() && path.to_str().is_some()).collect()
    }

    /// Gives it a home of its own if `is_needed`, or if its conversation is in one, and says which home it has.
    /// With `filtered`, those are its only rules.
    pub fn arrange(
        &self,
        context: &PlanContext,
        contents: &Contents,
        is_needed: bool,
        filtered: Option<&[RulesFile]>,
        invocation: &mut Invocation,
    ) -> PathBuf {
        let rollout = contents.rollout.clone();
        let is_elsewhere = rollout.as_ref().is_some_and(|(_, home)| *home != self.real);
        if !is_needed && !is_elsewhere {
            invocation.dirs.push(self.real.clone());
            return self.real.clone();
        }
        let own = context.state_dir().join("codex");
        let counterpart = |path: &Path| own.join(path.strip_prefix(&self.real).unwrap_or(path));
        let linked = contents.shared.iter().filter(|(path, _)| filtered.is_none() || *path != self.real.join("rules"));
        invocation.links = linked.map(|(path, target)| (target.clone(), counterpart(path))).collect();
        let rules = filtered.into_iter().flatten();
        invocation.files.extend(rules.map(|file| NewFile::text(counterpart(&file.path), file.restrictive_part())));
        // Only conversations are taken over: an earlier agent could have put anything beside them.
        invocation.copies.extend(rollout.map(|(file, home)| {
            let from = if is_elsewhere { home.join("sessions") } else { file };
            let to = own.join(from.strip_prefix(&home).unwrap_or(&from));
            (from, to)
        }));
        let own_text = own.to_string_lossy().into_owned();
        invocation.env.extend(["CODEX_HOME", "CODEX_SQLITE_HOME"].map(|name| (name.to_owned(), own_text.clone())));
        invocation.dirs.push(own.clone());
        own
    }
}

/// The file in which `home` keeps the thread `id`.
pub(super) fn rollout_in(home: &Path, id: &str) -> Option<PathBuf> {
    let id = id.parse::<uuid::Uuid>().ok()?;
    let pattern = format!("{}/sessions/*/*/*/rollout-*-{id}.jsonl*", glob::Pattern::escape(home.to_str()?));
    glob::glob(&pattern).ok()?.flatten().next()
}
