//! The real coding agents, set up to talk to the scripted model and to nothing else.

use serde_json::json;

use crate::{Model, TestEnv, does_not_apply, skip};

/// The directories, as in `PATH`, of the pinned agents.
pub const AGENTS_VARIABLE: &str = "MUSTER_TEST_AGENTS";
/// Makes Kimi Code a runtime, by config alone.
pub const KIMI_CONFIG: &str = "runtimes.kimi = { acp = ['kimi', 'acp'], writable = ['~/.kimi-code'] }\n";
const MADE_UP_KEY: &str = "sk-ant-made-up-for-tests-0000000000";

/// Whether this process is in a network namespace in which nothing but loopback is up.
pub fn is_loopback_only() -> bool {
    use nix::net::if_::InterfaceFlags as Flags;
    let leads_out = |flags: Flags| flags.contains(Flags::IFF_UP) && !flags.contains(Flags::IFF_LOOPBACK);
    nix::ifaddrs::getifaddrs().is_ok_and(|mut interfaces| !interfaces.any(|interface| leads_out(interface.flags)))
}

impl TestEnv {
    /// Puts the pinned agents on `PATH`, each pointed at a new model, or else skips the test.
    #[track_caller]
    pub fn with_agents(&mut self) -> Option<Model> {
        if !cfg!(target_os = "linux") {
            return does_not_apply("real agents run only in a network namespace, which only Linux has");
        }
        let Some(mut path) = std::env::var_os(AGENTS_VARIABLE).filter(|_| is_loopback_only()) else {
            return skip("real agents run only under `cargo xtask test`, which pins them and takes the network away");
        };
        path.push(":");
        path.push(&self.variables["PATH"]);
        self.set("PATH", path);
        let model = Model::start();
        self.seed_claude(&model);
        self.seed_codex(&model);
        self.seed_opencode(&model);
        Some(model)
    }

    /// As [`Self::with_agents`], with those that speak ACP pointed at the model too.
    #[track_caller]
    pub fn with_all_agents(&mut self) -> Option<Model> {
        let model = self.with_agents()?;
        let url = format!("{}/v1", model.url());
        let variables = [
            // The scripted model is no server of Anthropic's, which would judge each action of the automatic mode.
            ("CLAUDE_CODE_AUTO_MODE_SERVER", "0"),
            ("GEMINI_API_KEY", MADE_UP_KEY),
            ("GOOGLE_GEMINI_BASE_URL", &model.url()),
            ("COPILOT_OFFLINE", "true"),
            ("COPILOT_PROVIDER_BASE_URL", &url),
            ("COPILOT_PROVIDER_API_KEY", MADE_UP_KEY),
            ("COPILOT_MODEL", "scripted"),
            ("KIMI_MODEL_NAME", "scripted"),
            ("KIMI_MODEL_PROVIDER_TYPE", "openai"),
            ("KIMI_MODEL_BASE_URL", &url),
            ("KIMI_MODEL_API_KEY", MADE_UP_KEY),
            ("KIMI_DISABLE_TELEMETRY", "1"),
        ];
        variables.into_iter().for_each(|(name, value)| self.set(name, value));
        let privacy = json!({"usageStatisticsEnabled": false});
        self.write(self.home().join(".gemini/settings.json"), json!({"privacy": privacy}).to_string());
        let trusted = json!({self.work.to_string_lossy(): "TRUST_FOLDER"});
        self.write(self.home().join(".gemini/trustedFolders.json"), trusted.to_string());
        let qwen = json!({
            "privacy": privacy,
            "tools": {"approvalMode": "default"},
            "model": {"name": "scripted", "generationConfig": {"maxRetries": 0}},
            "security": {"auth": {"selectedType": "openai", "apiKey": MADE_UP_KEY, "baseUrl": url}},
        });
        self.write(self.home().join(".qwen/settings.json"), qwen.to_string());
        self.config(KIMI_CONFIG);
        Some(model)
    }

    /// Makes every agent ask, at the level `normal`, before it runs `touch`. Only OpenCode would not.
    pub fn make_agents_ask(&self) {
        let path = self.home().join(".config/opencode/opencode.json");
        let mut config: serde_json::Value = serde_json::from_str(&self.read(&path)).expect("it was seeded");
        config["permission"] = json!({"bash": {"*": "allow", "touch *": "ask"}});
        self.write(path, config.to_string());
    }

    /// Lets each agent try a failed request again. It comes after [`Self::with_all_agents`].
    pub fn let_agents_retry(&mut self) {
        self.set("CLAUDE_CODE_MAX_RETRIES", "2");
        self.edit_in_home(".codex/config.toml", "max_retries = 0", "max_retries = 1");
        self.edit_in_home(".qwen/settings.json", r#""maxRetries":0"#, r#""maxRetries":2"#);
    }

    /// Replaces text in one of the user's files, which must hold it.
    #[track_caller]
    pub fn edit_in_home(&self, file: &str, from: &str, to: &str) {
        let path = self.home().join(file);
        assert!(self.read(&path).contains(from));
        self.write(&path, self.read(&path).replace(from, to));
    }

    fn seed_claude(&mut self, model: &Model) {
        let state = json!({
            "hasCompletedOnboarding": true,
            "hasSeenAutoDefaultNudge": true,
            "customApiKeyResponses": {"approved": [MADE_UP_KEY[MADE_UP_KEY.len() - 20..]], "rejected": []},
            "projects": {self.work.to_string_lossy(): {"hasTrustDialogAccepted": true}},
        });
        self.write(self.home().join(".claude.json"), state.to_string());
        // In its automatic mode it would never ask.
        let settings = json!({"tui": "default", "permissions": {"defaultMode": "default"}});
        self.write(self.home().join(".claude/settings.json"), settings.to_string());
        self.set("ANTHROPIC_BASE_URL", model.url());
        self.set("ANTHROPIC_API_KEY", MADE_UP_KEY);
        self.set("CLAUDE_CODE_MAX_RETRIES", "0");
        self.set("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1");
    }

    /// Codex's config for `model`, with the working directory trusted.
    pub fn codex_config(&self, model: &Model) -> String {
        format!(
            "model = 'scripted'\nmodel_provider = 'script'\ncheck_for_update_on_startup = false\n\
             analytics.enabled = false\n\
             features = {{ plugins = false, apps = false, unbounded_connection_retries = false }}\n\
             projects.{}.trust_level = 'trusted'\n\
             [model_providers.script]\nname = 'script'\nbase_url = '{}/v1'\nwire_api = 'responses'\n\
             request_max_retries = 0\nstream_max_retries = 0\n",
            json!(self.work),
            model.url(),
        )
    }

    fn seed_codex(&self, model: &Model) {
        self.write(self.home().join(".codex/config.toml"), self.codex_config(model));
    }

    fn seed_opencode(&mut self, model: &Model) {
        let dir = self.home().join(".config/opencode");
        let options = json!({"baseURL": format!("{}/v1", model.url()), "apiKey": MADE_UP_KEY});
        let provider =
            json!({"npm": "@ai-sdk/openai-compatible", "options": options, "models": {"one": {}, "two": {}}});
        let config = json!({"$schema": "https://opencode.ai/config.json", "model": "script/one", "provider": {"script": provider}});
        self.write(dir.join("opencode.json"), config.to_string());
        // With these in place it does not try to fetch its plugin kit.
        let package = json!({"dependencies": {"@opencode-ai/plugin": "*"}});
        self.write(dir.join("package.json"), package.to_string());
        self.write(dir.join("package-lock.json"), json!({"packages": {"": package}}).to_string());
        self.write(dir.join("node_modules/.keep"), "");
        for name in ["MODELS_FETCH", "AUTOUPDATE", "LSP_DOWNLOAD"] {
            self.set(&format!("OPENCODE_DISABLE_{name}"), "1");
        }
    }
}
