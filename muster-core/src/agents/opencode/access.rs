//! Where OpenCode's models and keys are.

use serde_json::Value;

use super::config::Layers;
use super::dirs::Dirs;
use super::own_keys::OwnKeys;
use crate::model::{Env, var};
use crate::runtime::setup::read_or_null;
use crate::runtime::{ModelAccess, PlanContext, SecretStore};
use crate::sys::files::{expand_tilde, read_untrusted};
use crate::sys::paths::user_dir;

/// The providers whose address is not in OpenCode's catalogue: the name, the variable with the key, and the hosts.
const PROVIDERS: [(&str, &str, &[&str]); 10] = [
    ("anthropic", "ANTHROPIC_API_KEY", &["api.anthropic.com"]),
    ("cerebras", "CEREBRAS_API_KEY", &["api.cerebras.ai"]),
    ("github-copilot", "GITHUB_TOKEN", &["api.githubcopilot.com"]),
    ("google", "GOOGLE_GENERATIVE_AI_API_KEY", &["generativelanguage.googleapis.com"]),
    ("groq", "GROQ_API_KEY", &["api.groq.com"]),
    ("mistral", "MISTRAL_API_KEY", &["api.mistral.ai"]),
    ("openai", "OPENAI_API_KEY", &["api.openai.com", "auth.openai.com", "chatgpt.com"]),
    ("opencode", "OPENCODE_API_KEY", &["opencode.ai"]),
    ("openrouter", "OPENROUTER_API_KEY", &["openrouter.ai"]),
    ("xai", "XAI_API_KEY", &["api.x.ai"]),
];

pub(super) fn secret_stores(env: &Env) -> Vec<SecretStore> {
    let data = user_dir(env, "XDG_DATA_HOME", ".local/share").join("opencode");
    let config = user_dir(env, "XDG_CONFIG_HOME", ".config").join("opencode");
    let logins = ["auth.json", "mcp-auth.json"].map(|name| SecretStore::Always(data.join(name)));
    logins.into_iter().chain(super::config::FILE_NAMES.map(|name| SecretStore::Settings(config.join(name)))).collect()
}

/// The providers that the launch may use.
fn providers(context: &PlanContext, keys: &OwnKeys, dirs: &Dirs, layers: &Layers) -> Vec<String> {
    let names =
        |table: &Value| table.as_object().into_iter().flatten().map(|(name, _)| name.clone()).collect::<Vec<_>>();
    let model = context.request.model_name().or(layers.of_user("model").as_str());
    let mut providers: Vec<String> = layers.user.iter().flat_map(|layer| names(&layer.values["provider"])).collect();
    providers.extend(keys.opencode.provider.keys().map(|name| name.to_string()));
    if model.is_none() {
        // Its file tools can write that file, so it counts only where nothing else says which model is used.
        let logins = names(&read_or_null(&dirs.login()));
        providers.extend(logins.into_iter().filter(|name| PROVIDERS.iter().any(|(known, ..)| known == name)));
    }
    let models = model.into_iter().chain(layers.of_user("small_model").as_str());
    providers.extend(models.filter_map(|model| Some(model.split_once('/')?.0.to_owned())));
    let with_key = PROVIDERS.iter().filter(|(_, key, _)| model.is_none() && var(context.env, key).is_some());
    providers.extend(with_key.map(|(name, ..)| (*name).to_owned()));
    providers.sort_unstable();
    providers.dedup();
    providers
}

pub(super) fn of(context: &PlanContext, keys: &OwnKeys, dirs: &Dirs, layers: &Layers) -> ModelAccess {
    let mut access = ModelAccess::default();
    access.add_variables(&["OPENCODE_*"]);
    let catalogue = std::cell::LazyCell::new(|| read_or_null(&dirs.catalogue()));
    for name in &providers(context, keys, dirs, layers) {
        let configured = layers.user.iter().rev().map(|layer| &layer.values["provider"][name]);
        let own_url = keys.opencode.provider.get(name.as_str()).and_then(|provider| provider.base_url.as_deref());
        let url = own_url.or(configured
            .clone()
            .find_map(|provider| provider["options"]["baseURL"].as_str().or(provider["api"].as_str())));
        let prefix = name.to_uppercase().replace('-', "_");
        let url = url.or(var(context.env, &format!("{prefix}_BASE_URL")));
        access.variables.push(format!("{}_*", glob::Pattern::escape(&prefix)));
        access.endpoints.extend(url.map(str::to_owned));
        let mut listed: Vec<&Value> = configured.map(|provider| &provider["env"]).collect();
        match PROVIDERS.iter().find(|(known, ..)| known == name) {
            Some((_, key, hosts)) => {
                access.add_variables(&[key]);
                access.add_hosts(if url.is_some() { &[] } else { hosts });
            }
            None if name == "amazon-bedrock" => access.add_bedrock(var(context.env, "AWS_REGION"), context.user_home),
            None if name.starts_with("google-vertex") => {
                access.add_vertex(var(context.env, "VERTEX_LOCATION"), context.user_home)
            }
            None => {
                access.endpoints.extend(catalogue[name]["api"].as_str().filter(|_| url.is_none()).map(str::to_owned));
                listed.push(&catalogue[name]["env"]);
            }
        }
        access.variables.extend(
            listed.into_iter().filter_map(Value::as_array).flatten().filter_map(Value::as_str).map(str::to_owned),
        );
    }
    let of_files = layers.user.iter().filter_map(|layer| read_untrusted(&layer.path).ok());
    let of_keys = keys.opencode.provider.values().filter_map(|provider| provider.api_key.clone());
    for text in of_files.chain(of_keys) {
        let named = |mark| text.split(mark).skip(1).filter_map(|rest: &str| Some(rest.split_once('}')?.0));
        access.variables.extend(named("{env:").map(str::to_owned));
        access
            .files
            .extend(named("{file:").map(|path| dirs.config.join(expand_tilde(path.as_ref(), Some(context.user_home)))));
    }
    access
}
