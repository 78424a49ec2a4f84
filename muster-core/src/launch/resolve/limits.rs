//! The hosts, secrets and resources of a request, with what its caller, the project and the config add.

use std::path::{Path, PathBuf};

use super::CallerPolicy;
use crate::error::{Error, Result};
use crate::fence::secrets::holds_secret;
use crate::launch::LaunchEnv;
use crate::model::choice::Network;
use crate::model::hosts::AllowedHost;
use crate::model::is_variable_name;
use crate::model::limits::{LimitOptions, Resources};
use crate::model::request::Request;
use crate::runtime::ResolvedRequest;
use crate::sys::files::{expand_tilde, read_untrusted};
use crate::sys::paths::user_dir;

/// Puts the limits into `request`, and gives the warnings. `base` is the caller's directory.
pub(super) fn resolve(
    env: LaunchEnv,
    base: Option<&Path>,
    asked: &mut Request,
    of_project: Resources,
    policy: Option<&CallerPolicy>,
    request: &mut ResolvedRequest,
) -> Result<Vec<String>> {
    let configured = env.config.limit_options();
    let mut standing = policy.map_or(configured.clone(), |policy| policy.limits_over(&configured));
    standing = standing.clone().with_resources(standing.resources().least(of_project));
    let own = &asked.limits;
    own.check()?;
    let mut warnings = Vec::new();
    if !request.sandbox.confines() {
        let flags = [(own.allow_hosts.is_some(), "--allow-host"), (own.hide_secrets, "--hide-secrets")];
        if let Some((_, flag)) = flags.into_iter().find(|(is_asked, _)| *is_asked) {
            return Err(Error::usage(
                format!("`{flag}` takes a fence, and this level has none"),
                "Use `--level work`.",
            ));
        }
        if standing.limit_access() {
            warnings.push(
                "`allow_hosts` and `hide_secrets` under [fence] do not hold at this level, which has no fence"
                    .to_owned(),
            );
        }
        standing = LimitOptions::default().with_resources(standing.resources());
    }
    let mut limits = own.over(&standing);
    if let Some(policy) = policy {
        policy.admit_limits(own, &standing)?;
        // Such a caller can only narrow the list.
        limits.allow_hosts = own.allow_hosts.clone().or(standing.allow_hosts);
    }
    limits.check()?;
    if !limits.hide_secrets && !own.reveal.is_empty() {
        return Err(Error::usage("`--reveal` has no effect, since no secret is hidden", "Add `--hide-secrets`."));
    }
    let revealed = limits.reveal.iter().filter(|_| limits.hide_secrets).map(|name| {
        let base = base.filter(|_| own.reveal.contains(name));
        revealed(name, base, env.user_home().as_deref())
    });
    limits.reveal = revealed.collect::<Result<_>>()?;
    if asked.names_a_host() {
        request.network = *asked.network.get_or_insert(Network::On);
    }
    warnings.extend(limits.allow_hosts.iter().flatten().filter_map(AllowedHost::loopback_advice));
    if limits.hide_secrets {
        warnings.extend(keys_in_settings(env));
    }
    request.restrictions = limits;
    Ok(warnings)
}

/// Git and cargo cannot do without these files, so a key in one stays readable.
fn keys_in_settings(env: LaunchEnv) -> Vec<String> {
    let dir = |variable, default| user_dir(env.variables, variable, default);
    let files = [
        dir("GIT_CONFIG_GLOBAL", ".gitconfig"),
        dir("XDG_CONFIG_HOME", ".config").join("git/config"),
        dir("CARGO_HOME", ".cargo").join("config.toml"),
    ];
    let has_key = |file: &PathBuf| {
        let text = read_untrusted(file).unwrap_or_default();
        text.lines().any(|line| holds_secret(line) && !line.to_ascii_lowercase().contains("signingkey"))
    };
    let warning = |file: PathBuf| {
        format!("{} seems to hold a key, and stays readable; move that to a file of credentials", file.display())
    };
    files.into_iter().filter(has_key).map(warning).collect()
}

/// A variable's name as it is, or a path made absolute.
fn revealed(name: &str, base: Option<&Path>, user_home: Option<&Path>) -> Result<String> {
    let variable = name.trim().trim_start_matches('$');
    if is_variable_name(variable) {
        return Ok(variable.to_owned());
    }
    let path = base.unwrap_or("".as_ref()).join(expand_tilde(name.as_ref(), user_home));
    if name.is_empty() || !path.is_absolute() {
        let cure = "Give the name of a variable, or a path that starts with / or ~/.";
        return Err(Error::usage(format!("`{name}` cannot be revealed"), cure));
    }
    Ok(path.to_string_lossy().into_owned())
}
