//! Which permissions and sandbox a launch gets.

use super::CallerPolicy;
use crate::config::Config;
use crate::error::{Error, Result};
use crate::model::choice::{Level, Permissions, Sandbox};
use crate::model::request::Request;

pub(super) fn pair(
    request: &Request,
    config: &Config,
    policy: Option<&CallerPolicy>,
) -> Result<(Permissions, Sandbox)> {
    let default = match policy {
        Some(policy) => policy.default_pair,
        None => config
            .level
            .map(Level::pair)
            .unwrap_or_else(|| complete(config.permissions, config.sandbox, Level::Read.pair())),
    };
    let (permissions, sandbox) = match (request.level, request.permissions, request.sandbox) {
        (Some(level), None, None) => level.pair(),
        (None, permissions, sandbox) => complete(permissions, sandbox, default),
        _ => {
            return Err(Error::usage(
                "`--level` stands for both `--permissions` and `--sandbox`",
                "Give one or the others.",
            ));
        }
    };
    let needed = match (permissions, sandbox) {
        (Permissions::Normal, Sandbox::Normal) => None,
        (Permissions::Normal, _) | (_, Sandbox::Normal) => Some("`normal` goes only with `normal`"),
        (Permissions::Auto, sandbox) if sandbox != Sandbox::WorkspaceWrite => Some("`auto` needs `workspace-write`"),
        (Permissions::Bypass, Sandbox::ReadOnly) => Some("`bypass` needs `workspace-write` or `full-access`"),
        _ => None,
    };
    if let Some(needed) = needed {
        let message =
            format!("the permissions `{permissions}` and the sandbox `{sandbox}` do not go together: {needed}");
        return Err(Error::usage(message, "`--level` sets a pair that does."));
    }
    if let Some(policy) = policy {
        policy.admit_pair(permissions, sandbox)?;
    }
    if (permissions == Permissions::Bypass || sandbox == Sandbox::FullAccess) && !config.allow_dangerous_flags {
        return Err(Error::refused(
            format!("{} is not allowed", describe(permissions, sandbox)),
            "Set `allow_dangerous_flags = true` in config.toml, or use `--level work`.",
        ));
    }
    Ok((permissions, sandbox))
}

fn complete(
    permissions: Option<Permissions>,
    sandbox: Option<Sandbox>,
    default: (Permissions, Sandbox),
) -> (Permissions, Sandbox) {
    match (permissions, sandbox) {
        (Some(Permissions::Normal), None) | (None, Some(Sandbox::Normal)) => Level::Normal.pair(),
        (None, None) => default,
        _ => {
            let default = if default == Level::Normal.pair() { Level::Read.pair() } else { default };
            (permissions.unwrap_or(default.0), sandbox.unwrap_or(default.1))
        }
    }
}

pub(super) fn describe(permissions: Permissions, sandbox: Sandbox) -> String {
    match Level::of(permissions, sandbox) {
        Some(level) => format!("the level `{level}`"),
        None => format!("`{permissions}` with `{sandbox}`"),
    }
}
