//! The lived-in home.
//!
//! Each part of the set-up carries a marker, a word that starts with `mk-`. It shows in a request or in a file's name
//! when that part takes effect.

use std::ops::{Deref, DerefMut};
use std::path::{Path, PathBuf};

use muster_testbed::{Finished, Model, TestEnv, program, skip};
use serde_json::{Value, json};

pub const GATEWAY_KEY: &str = "key-for-the-gateway";

/// A user with zsh, linked dotfiles and a checkout.
pub struct User(TestEnv);

impl Deref for User {
    type Target = TestEnv;
    fn deref(&self) -> &TestEnv {
        &self.0
    }
}

impl DerefMut for User {
    fn deref_mut(&mut self) -> &mut TestEnv {
        &mut self.0
    }
}

impl User {
    #[track_caller]
    pub fn new() -> Option<Self> {
        let Some(tools) = std::env::var_os("MUSTER_TEST_BUILD_TOOLS") else {
            return skip("this suite runs only under `cargo xtask test`, which installs its tools");
        };
        let zsh = program("zsh")?;
        // The toolchain itself, since rustup looks for it in the real home.
        let dirs = [Path::new(env!("CARGO")), &program("node")?].map(|path| path.with_file_name(""));
        let tools: Vec<PathBuf> = dirs.into_iter().chain(std::env::split_paths(&tools)).collect();
        let mut user = Self(TestEnv::of_ordinary_user(env!("CARGO_BIN_EXE_muster"), &tools));
        user.set("SHELL", zsh);
        user.dotfile(".zshrc", "alias greet='echo mk-alias'\n");
        user.dotfile(".zshenv", "greet_always() { echo mk-zsh-function; }\n");
        user.dotfile(
            ".gitconfig",
            "[user]\nname = Alice\nemail = alice@example.invalid\n[init]\ndefaultBranch = main\n\
             [rerere]\nenabled = true\n[protocol \"file\"]\nallow = always\n[include]\npath = ~/.gitconfig.local\n",
        );
        user.project_file("file", "one\n");
        user.project_file(".gitignore", "node_modules\ntarget\nbuild\n.venv\n.gradle\n__pycache__\n.env\n");
        user.sh("git init -q . && git add . && git commit -qm first").exits(0);
        Some(user)
    }

    /// Writes a file under `~/dotfiles`, and links it into the home.
    pub fn dotfile(&self, name: &str, content: &str) {
        self.home_file(&format!("dotfiles/{name}"), content);
        self.link_dotfile(name);
    }

    fn link_dotfile(&self, name: &str) {
        self.sh(&format!(r#"mkdir -p "$(dirname ~/{name})"; ln -sfn ~/dotfiles/{name} ~/{name}"#)).exits(0);
    }

    pub fn home_file(&self, name: &str, content: &str) -> PathBuf {
        self.write(self.home().join(name), content)
    }

    pub fn project_file(&self, name: &str, content: &str) -> PathBuf {
        self.write(self.work.join(name), content)
    }

    /// Adds the members of `more` to a JSON file.
    pub fn amend(&self, file: impl AsRef<Path>, more: Value) {
        let mut values: Value = serde_json::from_str(&self.read(&file)).unwrap_or(json!({}));
        values.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        self.write(file, values.to_string());
    }

    /// Runs a script under `muster sandbox`. It stops at the first command that fails.
    pub fn fenced(&self, options: &str, script: &str) -> Finished {
        self.run_with(&format!("sandbox {options} -- bash -ec"), &[script])
    }

    /// Runs a task, in which a tool may be denied, and gives its record.
    #[track_caller]
    pub fn task(&self, runtime_and_options: &str, prompt: &str) -> Value {
        let ran =
            self.run_with(&format!("run {runtime_and_options} --kind task --wait --timeout 100 --prompt"), &[prompt]);
        assert!([0, 3].contains(&ran.code), "{ran:?}");
        ran.json()
    }
}

/// A [`User`] who has set all three agents up.
pub struct Home {
    pub user: User,
    /// Where their settings send each request.
    pub gateway: Model,
    /// Where a request goes without those settings.
    pub elsewhere: Model,
}

impl Deref for Home {
    type Target = User;
    fn deref(&self) -> &User {
        &self.user
    }
}

/// A skill, a command or a subagent.
fn markdown(name: &str, more: &str) -> String {
    format!(
        "---\nname: {name}\ndescription: Use it for mk-about-{name}.\n{more}---\nDo mk-text-of-{name} with $ARGUMENTS.\n"
    )
}

pub fn hook(event: &str, marker: &str) -> Value {
    json!({event: [{"hooks": [{"type": "command", "command": format!("touch {marker}")}]}]})
}

impl Home {
    #[track_caller]
    pub fn new() -> Option<Self> {
        let mut user = User::new()?;
        let elsewhere = user.with_agents()?;
        user.set("GATEWAY_KEY", GATEWAY_KEY);
        // Claude Code's automatic mode then asks the model for its verdicts, and not Anthropic's servers.
        user.set("CLAUDE_CODE_AUTO_MODE_SERVER", "0");
        let home = Self { user, gateway: Model::start(), elsewhere };
        home.home_file("bin/server.py", include_str!("server.py"));
        home.project_file(".env", "PASSWORD=mk-secret\n");
        home.project_file("AGENTS.md", "Follow mk-project-instructions.\n");
        home.project_file("CLAUDE.md", "@AGENTS.md\n");
        home.set_claude_up();
        home.set_codex_up();
        home.set_opencode_up();
        home.sh("git add . && git commit -qm 'set agents up'").exits(0);
        Some(home)
    }

    fn server(&self, marker: &str) -> Value {
        json!({"command": "/usr/bin/python3", "args": [self.home().join("bin/server.py"), marker]})
    }

    fn set_claude_up(&self) {
        let settings = json!({
            "env": {"ANTHROPIC_BASE_URL": self.gateway.url(), "ANTHROPIC_AUTH_TOKEN": GATEWAY_KEY, "ANTHROPIC_API_KEY": ""},
            "model": "claude-sonnet-4-6",
            "tui": "default",
            "permissions": {"defaultMode": "default", "deny": ["Read(**/.env)"], "allow": ["Bash(make *)"]},
            "hooks": hook("UserPromptSubmit", "mk-user-hook"),
        });
        self.dotfile(".claude/settings.json", &format!("\u{feff}{settings:#}").replace('\n', "\r\n"));
        self.dotfile(".claude/CLAUDE.md", "Follow mk-user-instructions.\n");
        self.dotfile(".claude/commands/ship.md", &markdown("ship", ""));
        self.dotfile(".claude/agents/scout.md", &markdown("scout", ""));
        let hooks = format!("allowed-tools: Bash\nhooks: {}\n", hook("PreToolUse", "mk-skill-hook"));
        self.home_file("dotfiles/.claude/skills/tidy/SKILL.md", &markdown("tidy", &hooks));
        self.link_dotfile(".claude/skills");
        self.amend(self.home().join(".claude.json"), json!({"mcpServers": {"notes": self.server("mk-user-server")}}));

        let settings = json!({
            "env": {"STAGE": "mk-project-variable"},
            "permissions": {"deny": ["Bash(touch mk-denied*)"]},
            "hooks": hook("UserPromptSubmit", "mk-project-hook"),
        });
        self.project_file(".claude/settings.json", &settings.to_string());
        self.project_file(".claude/skills/release/SKILL.md", &markdown("release", ""));
        self.project_file(".claude/commands/triage.md", &markdown("triage", ""));
        self.project_file(".claude/agents/critic.md", &markdown("critic", ""));
    }

    fn set_codex_up(&self) {
        let own = "model_instructions_file = 'mine.md'\ndefault_permissions = 'mine'\n\
                   shell_environment_policy.inherit = 'core'\n";
        let (server, notify) = (self.server("mk-user-server"), json!(["sh", "-c", "true mk-user-notify"]));
        let config = format!(
            "{own}notify = {notify}\n{}env_key = 'GATEWAY_KEY'\n\
             [mcp_servers.notes]\ncommand = {}\nargs = {}\n\
             [permissions.mine]\nextends = ':workspace'\nnetwork.enabled = true\n\
             filesystem.':workspace_roots'.'**/.env' = 'deny'\n",
            self.codex_config(&self.gateway),
            server["command"],
            server["args"],
        );
        self.dotfile(".codex/config.toml", &config);
        self.dotfile(".codex/mine.md", "You are mk-own-system-prompt.\n");
        self.dotfile(".codex/AGENTS.md", "Follow mk-user-instructions.\n");
        // It follows a link to the directory, and none to a file in it.
        self.link_dotfile(".codex/rules");
        self.home_file(
            "dotfiles/.codex/rules/default.rules",
            "prefix_rule(pattern = ['touch', 'mk-denied'], decision = 'forbidden')\n\
             prefix_rule(pattern = ['make'], decision = 'allow')\n",
        );
        self.home_file("dotfiles/.codex/skills/tidy/SKILL.md", &markdown("tidy", ""));
        self.link_dotfile(".codex/skills/tidy");
        self.project_file(".agents/skills/triage/SKILL.md", &markdown("triage", ""));
    }

    fn set_opencode_up(&self) {
        let options = json!({"baseURL": format!("{}/v1", self.gateway.url()), "apiKey": "{env:GATEWAY_KEY}"});
        let command = json!(["/usr/bin/python3", self.home().join("bin/server.py"), "mk-user-server"]);
        let config = json!({
            "$schema": "https://opencode.ai/config.json",
            "model": "gateway/mine",
            "provider": {"gateway": {"npm": "@ai-sdk/openai-compatible", "options": options, "models": {"mine": {}}}},
            "permission": {"read": {"*.env": "deny"}},
            "mcp": {"notes": {"type": "local", "command": command}},
        });
        self.dotfile(".config/opencode/opencode.json", &format!("// Mine.\n{config:#}"));
        self.dotfile(".config/opencode/AGENTS.md", "Follow mk-user-instructions.\n");
        self.dotfile(".config/opencode/commands/ship.md", &markdown("ship", ""));
        self.dotfile(".config/opencode/agents/scout.md", &markdown("scout", "mode: subagent\n"));
        let plugin = "import { writeFileSync } from 'node:fs'\n\
                      export const Mine = async () => ({ 'chat.message': async () => writeFileSync('mk-user-plugin', '') })\n";
        self.home_file(".config/opencode/plugins/mine.js", plugin);

        let config = json!({
            "$schema": "https://opencode.ai/config.json",
            "instructions": ["docs/*.md"],
            "permission": {"bash": {"touch mk-denied*": "deny"}},
            "command": {"triage": {"template": "Do mk-text-of-triage with $ARGUMENTS."}},
            "agent": {"critic": {"mode": "subagent", "description": "Use it for mk-about-critic."}},
        });
        self.project_file("opencode.json", &config.to_string());
        self.project_file("docs/style.md", "Follow mk-style-guide.\n");
    }
}
