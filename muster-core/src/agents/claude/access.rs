//! Where Claude Code's model and keys are.

use std::path::Path;

use super::config_dir::ConfigDir;
use super::settings::Settings;
use crate::model::{Env, var};
use crate::network::PROXY_VARIABLES;
use crate::runtime::{ModelAccess, PlanContext, SecretStore};

pub(super) fn secret_stores(config: &ConfigDir) -> Vec<SecretStore> {
    vec![
        SecretStore::Always(config.dir.join(".credentials.json")),
        SecretStore::Always(config.dir.join("backups")),
        SecretStore::Always(config.state_file.with_extension("json.backup")),
        SecretStore::Settings(config.state_file.clone()),
        SecretStore::Settings(config.dir.join("settings.json")),
    ]
}

pub(super) fn is_proxy_variable(name: &str) -> bool {
    PROXY_VARIABLES.iter().any(|known| known.eq_ignore_ascii_case(name))
}

/// `has_key` says that it needs no saved login.
pub(super) fn of(context: &PlanContext, config: &ConfigDir, settings: &Settings, has_key: bool) -> ModelAccess {
    let mut of_settings: Env = settings.user.variables().map(|(name, value)| (name.to_owned(), value)).collect();
    of_settings.extend(Settings::managed_variables());
    let env: Env = context.env.clone().into_iter().chain(of_settings.clone()).collect();
    let is_on = |name: &str| var(&env, name).is_some_and(|value| value != "0" && value != "false");
    let mut access = ModelAccess::default();
    access.add_variables(&["ANTHROPIC_*", "CLAUDE_*"]);
    access.proxy = of_settings.into_iter().filter(|(name, _)| is_proxy_variable(name)).collect();
    let gateways = env
        .iter()
        .filter(|(name, url)| name.starts_with("ANTHROPIC_") && name.ends_with("BASE_URL") && !url.is_empty());
    access.endpoints.extend(gateways.map(|(_, url)| url.clone()));
    if is_on("CLAUDE_CODE_USE_BEDROCK") {
        access.add_bedrock(var(&env, "AWS_REGION").or(var(&env, "AWS_DEFAULT_REGION")), context.user_home);
    }
    if is_on("CLAUDE_CODE_USE_VERTEX") {
        access.add_vertex(var(&env, "CLOUD_ML_REGION"), context.user_home);
    }
    if is_on("CLAUDE_CODE_USE_FOUNDRY") {
        access.endpoints.extend(
            var(&env, "ANTHROPIC_FOUNDRY_RESOURCE").map(|name| format!("https://{name}.services.ai.azure.com")),
        );
        access.add_hosts(&["login.microsoftonline.com"]);
        access.add_variables(&["AZURE_*"]);
        access.files.push(context.user_home.join(".azure"));
    }
    if access.endpoints.is_empty() {
        access.add_hosts(&["api.anthropic.com"]);
    }
    if !has_key {
        access.add_hosts(&["platform.claude.com"]);
        access.files.push(context.user_home.join("Library/Keychains"));
    }
    // A wrapper may have chosen another directory than the variables do.
    let own = secret_stores(config).into_iter().map(|(SecretStore::Always(path) | SecretStore::Settings(path))| path);
    access.files.extend(own.filter(|_| config.dir != ConfigDir::of(context.env, Path::new("/")).dir));
    access
}
