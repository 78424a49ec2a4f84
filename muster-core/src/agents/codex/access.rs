//! Where Codex's model and keys are.

use std::path::Path;

use toml::Value;

use super::config::CodexConfig;
use crate::model::var;
use crate::runtime::{ModelAccess, PlanContext, SecretStore};

/// A snapshot of a shell has all of its variables.
const STORES: [&str; 4] = ["auth.json", ".credentials.json", ".env", "shell_snapshots"];

pub(super) fn secret_stores(home: &Path) -> Vec<SecretStore> {
    let stores = STORES.into_iter().map(|name| SecretStore::Always(home.join(name)));
    stores.chain([SecretStore::Settings(home.join("config.toml"))]).collect()
}

pub(super) fn of(context: &PlanContext, config: &CodexConfig) -> ModelAccess {
    let text = |keys: &[&str]| config.of_user(keys).and_then(Value::as_str);
    let provider = text(&["model_provider"]).unwrap_or("openai");
    let of_provider = |key| config.of_user(&["model_providers", provider, key]);
    let mut access = ModelAccess::default();
    access.add_variables(&["CODEX_*"]);
    let headers =
        of_provider("env_http_headers").and_then(Value::as_table).into_iter().flat_map(|table| table.values());
    access.variables.extend(headers.chain(of_provider("env_key")).filter_map(Value::as_str).map(str::to_owned));
    let url = of_provider("base_url").and_then(Value::as_str).or(match provider {
        "openai" => text(&["openai_base_url"]).or(var(context.env, "OPENAI_BASE_URL")),
        "ollama" => var(context.env, "CODEX_OSS_BASE_URL").or(Some("http://localhost:11434")),
        "lmstudio" => var(context.env, "CODEX_OSS_BASE_URL").or(Some("http://localhost:1234")),
        _ => None,
    });
    access.endpoints.push(url.unwrap_or("https://api.openai.com").to_owned());
    if provider == "openai" || !config.has_own_route() {
        access.add_variables(&["OPENAI_*"]);
        access.add_hosts(&["auth.openai.com"]);
        access.endpoints.push(text(&["chatgpt_base_url"]).unwrap_or("https://chatgpt.com").to_owned());
    }
    access
}
