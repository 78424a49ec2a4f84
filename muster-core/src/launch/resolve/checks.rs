//! Refuses a request that makes no sense, by itself or for its runtime.

use super::options::Options;
use crate::config::{Config, OWN_SERVER};
use crate::error::{Error, Result, choose_from};
use crate::model::choice::{Fence, Kind, Network};
use crate::model::command::SlashCommand;
use crate::model::duration::TimeLimit;
use crate::model::request::Request;
use crate::model::text::{check_message, title};
use crate::runtime::{ModelForm, Runtime};

pub(super) fn check_texts(request: &mut Request) -> Result<()> {
    if let Some(text) = &request.command {
        if request.prompt.is_some() {
            return Err(Error::usage("`--command` and `--prompt` each give the first message", "Keep one."));
        }
        request.command = Some(SlashCommand::parse(text)?.to_string());
    }
    if let Some(prompt) = &request.prompt {
        check_message("prompt", prompt)?;
    }
    request.title = request.title.as_deref().map(title).transpose()?;
    if let Some(name) = &request.name
        && (name.trim().is_empty() || name.chars().count() > 100 || name.contains(char::is_control))
    {
        return Err(Error::usage(
            "the name is blank, too long, or holds a control character",
            "Use 1 to 100 characters.",
        ));
    }
    if request.request_key.as_ref().is_some_and(|key| !(1..=200).contains(&key.chars().count())) {
        return Err(Error::usage("the request key is empty or too long", "Use 1 to 200 characters."));
    }
    // The flags for resuming are taken after `--` too.
    if let Some(at) = request.args.iter().position(|word| word == "--fork-session") {
        request.args.remove(at);
        request.fork_session = true;
    }
    if let Some(at) = request.args.iter().position(|word| word == "--resume" || word.starts_with("--resume=")) {
        let inline = request.args.remove(at).split_once('=').map(|(_, id)| id.to_owned());
        let id = inline.or_else(|| (at < request.args.len()).then(|| request.args.remove(at)));
        if id.is_none() || std::mem::replace(&mut request.resume, id).is_some() {
            return Err(Error::usage("`--resume` has no id, or is given twice", "Give it once, with an id."));
        }
    }
    match request.resume.as_ref().filter(|id| !crate::model::address::is_name(id) || id.starts_with('-')) {
        Some(id) => Err(Error::usage(format!("`{id}` is not a conversation's id"), "`muster list` shows the ids.")),
        None => Ok(()),
    }
}

pub(super) fn check_combinations(request: &Request) -> Result<()> {
    let is_task = request.kind == Kind::Task;
    let for_sessions = [
        (request.host.is_some(), "--host"),
        (request.open, "--open"),
        (request.title.is_some(), "--title"),
        (request.once, "--once"),
        (request.idle_timeout.and_then(TimeLimit::duration).is_some(), "--idle-timeout"),
    ];
    if let Some((_, flag)) = for_sessions.iter().find(|(is_given, _)| is_task && *is_given) {
        return Err(Error::usage(format!("`{flag}` is for sessions, and this is a task"), "Leave it out."));
    }
    let incomplete = [
        (is_task && request.first_message().is_none(), "a task", "`--prompt` or `--prompt-file`"),
        (request.once && request.first_message().is_none(), "`--once`", "`--prompt` or `--prompt-file`"),
        (request.terminal.is_some() && !request.open, "`--terminal`", "`--open`"),
        (request.fork_session && request.resume.is_none(), "`--fork-session`", "`--resume`"),
    ];
    match incomplete.iter().find(|(is_so, ..)| *is_so) {
        Some((_, what, needed)) => Err(Error::usage(format!("{what} needs {needed}"), "Add that.")),
        None => Ok(()),
    }
}

/// Refuses each of the named things that was asked for, since `subject` has no use for it.
fn refuse(subject: &str, unsupported: &[(bool, &str)]) -> Result<()> {
    match unsupported.iter().find(|(is_asked, _)| *is_asked) {
        Some((_, what)) => Err(Error::usage(format!("{what} does not apply to {subject}"), "Leave it out.")),
        None => Ok(()),
    }
}

pub(super) fn check_features(request: &Request, options: &Options, runtime: &dyn Runtime) -> Result<()> {
    let features = runtime.features();
    let is_any = |names: &Option<Vec<String>>| names.as_ref().is_some_and(|names| !names.is_empty());
    let has_model = features.model != ModelForm::None;
    let unsupported = [
        (is_any(&request.mcp) && !features.takes_mcp, "`--mcp`"),
        (request.allow_launch && !features.takes_mcp, "`--allow-launch`"),
        (request.identity.is_some() && runtime.account().is_none(), "`--identity`"),
        (request.command.is_some() && !features.takes_commands, "`--command`"),
        (request.unsealed && !features.has_settings, "`--unsealed`"),
        (is_any(&request.plugin) && !features.takes_plugins, "`--plugin`"),
        (request.model.is_some() && !has_model, "`--model`"),
        (request.resume.is_some() && !features.resumes, "`--resume`"),
        (!request.args.is_empty() && !has_model && features.args.is_empty(), "an argument after `--`"),
        (options.trust && !features.has_settings, "that option"),
        (request.host.is_some() && !features.has_terminal, "`--host`"),
        (request.open && !features.has_terminal, "`--open`"),
        (request.title.is_some() && !features.has_terminal, "`--title`"),
    ];
    refuse(runtime.name(), &unsupported)?;
    match options.switches.iter().find(|switch| !features.switches.contains(&switch.as_str())) {
        Some(switch) => refuse(runtime.title(), &[(true, &format!("`{switch}`"))]),
        None => Ok(()),
    }
}

pub(super) fn check_unconfined(request: &Request) -> Result<()> {
    let asked = [
        (request.fence.is_some_and(|by| by != Fence::Auto), "`--fence`"),
        (request.network == Some(Network::Off), "`--network off`"),
        (!request.writable.is_empty(), "`--writable`"),
    ];
    refuse("an unconfined launch", &asked)
}

/// Sorts the names of MCP servers and plugins, so that their order does not change the fingerprint.
pub(super) fn check_selections(request: &mut Request, config: &Config) -> Result<()> {
    for names in [&mut request.mcp, &mut request.plugin].into_iter().flatten() {
        names.sort_unstable();
        names.dedup();
    }
    if request.allow_launch && request.mcp.iter().flatten().any(|name| name == OWN_SERVER) {
        return Err(Error::usage("`--allow-launch` gives the agent a server called `muster` too", "Rename yours."));
    }
    match request.mcp.iter().flatten().find(|name| !config.mcp_servers.contains_key(name.as_str())) {
        Some(name) => {
            let known: Vec<_> = config.mcp_servers.keys().collect();
            Err(Error::usage(format!("`{name}` is not under [mcp_servers] in config.toml"), choose_from(name, &known)))
        }
        None => Ok(()),
    }
}
