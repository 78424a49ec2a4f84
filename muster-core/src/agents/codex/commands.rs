//! Codex's slash commands. Only its TUI knows them, so Muster does what the TUI would do.

use std::path::{Path, PathBuf};

use crate::error::Result;
use crate::model::command::SlashCommand;
use crate::runtime::{PlanContext, setup};
use crate::sys::files::read_untrusted;

/// The commands that need no person. Those of the user are skills.
pub(super) enum Action {
    Compact,
    /// Writes `AGENTS.md`.
    Init,
    /// With instructions, or else of the uncommitted changes.
    Review(Option<String>),
    /// The message that invokes it.
    Skill(String),
}

pub(super) fn skill_dirs(context: &PlanContext, home: &Path) -> Vec<PathBuf> {
    let of_project =
        context.project_dirs().into_iter().flat_map(|dir| [dir.join(".agents/skills"), dir.join(".codex/skills")]);
    [home.join("skills"), context.user_home.join(".agents/skills"), "/etc/codex/skills".into()]
        .into_iter()
        .chain(of_project)
        .collect()
}

fn skill_names(dirs: &[PathBuf]) -> Vec<String> {
    let files = dirs.iter().flat_map(|dir| setup::markdown_files(dir)).filter(|file| file.ends_with("SKILL.md"));
    let name = |file: PathBuf| {
        let text = read_untrusted(&file).ok()?;
        let named = setup::front_matter_keys(&text).find(|(key, _)| *key == "name").map(|(_, name)| name);
        Some(named.or(file.parent()?.file_name()?.to_str())?.to_owned())
    };
    files.filter_map(name).collect()
}

/// What `command` stands for, if it is a skill or one of `built_in`.
pub(super) fn action(command: &SlashCommand, built_in: &[&str], skill_dirs: &[PathBuf]) -> Result<Action> {
    let known: Vec<String> = built_in.iter().map(|&name| name.to_owned()).chain(skill_names(skill_dirs)).collect();
    command.require_among("Codex", &known)?;
    let SlashCommand { name, args } = command;
    Ok(match built_in.iter().find(|known| *known == name) {
        Some(&"compact") => Action::Compact,
        Some(&"init") => Action::Init,
        Some(_) => Action::Review(Some(args.clone()).filter(|args| !args.is_empty())),
        None => Action::Skill(as_skill_message(command)),
    })
}

pub(super) fn as_skill_message(command: &SlashCommand) -> String {
    format!("${} {}", command.name, command.args).trim_end().to_owned()
}
