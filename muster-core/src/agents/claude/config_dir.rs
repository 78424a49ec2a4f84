//! Claude Code's config directory, and how much of it a confined launch may write.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde::{Deserialize, Serialize};

use super::wire::AuthStatus;
use crate::model::choice::{Gap, Sandbox};
use crate::model::{Env, var};
use crate::runtime::{LogReader, PlanContext, ProbeContext, Requirements, setup};
use crate::sys::files::resolve;
use crate::sys::paths::{user_dir, user_home};

/// What it writes in the course of any session.
const STATE: [&str; 8] =
    ["sessions", "projects", "shell-snapshots", "session-env", "file-history", "plans", "tasks", "todos"];
/// What a later launch loads as code or as instructions.
const TRUSTED: [&str; 10] = [
    "settings.json",
    "settings.local.json",
    ".claude.json",
    "CLAUDE.md",
    "agents",
    "commands",
    "hooks",
    "plugins",
    "rules",
    "skills",
];
const TRUSTED_IN_PROJECT: [&str; 3] = [".claude/settings.json", ".claude/settings.local.json", ".mcp.json"];
/// It cuts a longer project name, and adds a hash.
const PROJECT_NAME_CHARS: usize = 200;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct ConfigDir {
    pub dir: PathBuf,
    /// `.claude.json`, which lies inside the directory only if that was named explicitly.
    pub state_file: PathBuf,
}

impl ConfigDir {
    pub fn of(env: &Env, cwd: &Path) -> Self {
        let dir = resolve(&cwd.join(user_dir(env, "CLAUDE_CONFIG_DIR", ".claude")));
        let beside = if var(env, "CLAUDE_CONFIG_DIR").is_some() {
            dir.clone()
        } else {
            user_home(env).unwrap_or_else(|| "/".into())
        };
        Self { dir, state_file: beside.join(".claude.json") }
    }

    /// The directory that `program` uses, if that is a script that chooses another. Claude Code is asked.
    pub fn of_wrapper(context: &ProbeContext, program: &Path) -> Option<Self> {
        if !setup::wrapper_sets(program, "CLAUDE_CONFIG_DIR") {
            return None;
        }
        let mut command = Command::new(program);
        command.args(["--setting-sources=", "auth", "status"]).current_dir(context.cwd);
        // It names the directory whether or not it is logged in.
        let (Ok(said) | Err(said)) = context.run(&mut command, "");
        let status: AuthStatus =
            serde_json::Deserializer::from_str(&said[said.find('{')?..]).into_iter().next()?.ok()?;
        let dir = resolve(&status.config_directory);
        (dir != Self::of(context.env, context.cwd).dir).then(|| Self { state_file: dir.join(".claude.json"), dir })
    }

    pub fn has_login_file(&self) -> bool {
        self.dir.join(".credentials.json").exists()
    }

    pub fn sessions(&self) -> PathBuf {
        self.dir.join("sessions")
    }

    fn project(&self, dir: &Path) -> Option<PathBuf> {
        // It works in UTF-16, so a character outside the basic plane makes two dashes.
        let dash = |c: char| if c.is_ascii_alphanumeric() { c.to_string() } else { "-".repeat(c.len_utf16()) };
        let name: String = dir.to_string_lossy().chars().map(dash).collect();
        (name.len() <= PROJECT_NAME_CHARS).then(|| self.projects().join(name))
    }

    /// Where the transcript of a conversation that was begun in `cwd` is, or will be.
    pub fn usual_transcript(&self, cwd: &Path, id: &str) -> Option<PathBuf> {
        Some(self.project(cwd)?.join(transcript_name(id)?))
    }

    pub fn projects(&self) -> PathBuf {
        self.dir.join("projects")
    }

    /// The transcript of a conversation, wherever it was begun.
    pub fn transcript(&self, cwd: &Path, id: &str) -> Option<PathBuf> {
        let name = transcript_name(id)?;
        let elsewhere = fs::read_dir(self.projects()).into_iter().flatten().flatten().map(|entry| entry.path());
        self.project(cwd).into_iter().chain(elsewhere).map(|dir| dir.join(&name)).find(|path| path.exists())
    }

    /// The newest row with the totals of a conversation. A resumed or forked one counts on from there.
    pub fn totals(&self, cwd: &Path, id: &str) -> Option<serde_json::Value> {
        LogReader::open(&self.transcript(cwd, id)?)?.last_row_starting(super::wire::TOTALS_ROW)
    }

    /// Where it keeps its memory. The working trees of one repository share theirs.
    pub fn memory(&self, context: &PlanContext) -> Vec<PathBuf> {
        let projects = [context.cwd.to_owned(), context.project()];
        let projects = projects.iter().filter_map(|dir| self.project(dir));
        // An earlier agent could have left a link there, to have its target granted.
        let dirs = projects.chain([self.dir.clone()]).map(|dir| dir.join("memory"));
        dirs.filter(|dir| resolve(dir) == *dir).collect()
    }

    /// The checkout's memory, for a launch in a private repository. Claude Code would take that for a new project.
    pub fn memory_of_checkout(&self, context: &PlanContext) -> Option<PathBuf> {
        Some(self.project(context.repository?.lender.as_ref()?)?.join("memory"))
    }

    /// `has_key` says that it needs no saved login.
    pub fn grant(&self, context: &ProbeContext, has_key: bool, requirements: &mut Requirements) {
        requirements.read_only = self.trusted_own_files().collect();
        requirements.login_dir = Some(self.dir.clone());
        requirements.gaps.push(Gap::AgentState);
        requirements.agent_writable = STATE.iter().map(|name| self.dir.join(name)).collect();
        let has_keychain_login = cfg!(target_os = "macos") && !has_key;
        if self.has_login_file() || has_keychain_login {
            // A refresh takes a lock here, and saves a login file by rename, which takes the whole directory.
            // Only its own file tools are then kept from the rest, and only by its own rules.
            requirements.agent_writable.retain(|dir| dir.is_symlink());
            requirements.agent_writable.push(self.dir.clone());
            requirements.gaps.extend([Gap::Credentials, Gap::AgentSettings]);
        }
        // The process that refreshes a login writes the keychain's file itself.
        requirements.agent_writable.extend(has_keychain_login.then(|| context.user_home.join("Library/Keychains")));
        if context.request.sandbox == Sandbox::WorkspaceWrite {
            requirements.tool_writable = self.memory(context);
        }
    }

    pub fn trusted_files(&self, cwd: &Path) -> Vec<PathBuf> {
        self.trusted_own_files().chain(TRUSTED_IN_PROJECT.iter().map(|name| cwd.join(name))).collect()
    }

    fn trusted_own_files(&self) -> impl Iterator<Item = PathBuf> {
        TRUSTED.iter().map(|name| self.dir.join(name)).chain([self.state_file.clone()])
    }
}

fn transcript_name(id: &str) -> Option<String> {
    Some(format!("{}.jsonl", id.parse::<uuid::Uuid>().ok()?))
}

/// Where sessions that Muster did not start listen for messages.
pub(super) fn inboxes(env: &Env) -> Vec<PathBuf> {
    let bases = ["XDG_RUNTIME_DIR", "CLAUDE_CODE_TMPDIR", "TMPDIR"]
        .into_iter()
        .filter_map(|name| var(env, name))
        .chain(["/tmp"]);
    let fallback = PathBuf::from(format!("/tmp/cc-socks-{}", nix::unistd::geteuid()));
    bases.map(|base| Path::new(base).join("cc-socks")).chain([fallback]).collect()
}
