//! OpenCode's config: its JSON files, and its agents and commands in Markdown.

use std::borrow::Cow;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::{OVERLAY_VARIABLE, restrictions};
use crate::error::{Error, ErrorKind, Result};
use crate::model::var;
use crate::runtime::{ProbeContext, setup};
use crate::sys::files::list_dir;

pub(super) const FILE_NAMES: [&str; 3] = ["config.json", "opencode.json", "opencode.jsonc"];
/// Holds rules alone, and wins over the overlay.
pub(super) const RULES_VARIABLE: &str = "OPENCODE_PERMISSION";
pub(super) const PLUGIN_DIRS: [&str; 2] = ["plugin", "plugins"];
pub(super) const TOOL_DIRS: [&str; 2] = ["tool", "tools"];
/// The directories of Markdown files, each with the section that its files go into, and the key for their text.
const MARKDOWN: [(&str, &str, &str); 6] = [
    ("command", "command", "template"),
    ("commands", "command", "template"),
    ("agent", "agent", "prompt"),
    ("agents", "agent", "prompt"),
    ("mode", "mode", "prompt"),
    ("modes", "mode", "prompt"),
];

/// One source of config, as an object.
pub(super) struct Layer {
    pub path: PathBuf,
    pub values: Value,
}

impl Layer {
    pub fn is_markdown(&self) -> bool {
        self.path.extension().is_some_and(|end| end == "md")
    }
}

/// In each list, the layer that wins comes last.
pub(super) struct Layers {
    /// The directories of the user's config.
    pub user_dirs: Vec<PathBuf>,
    pub user: Vec<Layer>,
    /// The files of the user's own tools.
    pub user_tools: Vec<PathBuf>,
    pub project: Vec<Layer>,
    /// The project's `.opencode` directories.
    pub project_dirs: Vec<PathBuf>,
    /// What the caller's variables lay over the rest. It is the last of `user` too.
    pub inherited: Value,
}

pub(super) fn merge(base: &mut Value, more: Value) {
    match (base, more) {
        (Value::Object(base), Value::Object(more)) => {
            for (key, value) in more {
                merge(base.entry(key).or_insert(Value::Null), value);
            }
        }
        (base, more) => *base = more,
    }
}

/// What is in the directories `names` of each of `dirs`.
pub(super) fn files_in(dirs: &[PathBuf], names: [&str; 2]) -> Vec<PathBuf> {
    dirs.iter().flat_map(|dir| names.map(|name| list_dir(&dir.join(name)))).flatten().collect()
}

impl Layers {
    pub fn read(context: &ProbeContext, config_dir: &Path) -> Result<Self> {
        let named = |variable| var(context.env, variable).map(|path| context.cwd.join(path));
        let in_home = context.user_home.join(".opencode");
        let more_dirs: Vec<PathBuf> = [in_home.clone()].into_iter().chain(named("OPENCODE_CONFIG_DIR")).collect();
        let mut reader = Reader { context, layers: Vec::new() };
        for file in FILE_NAMES.map(|name| config_dir.join(name)).into_iter().chain(named("OPENCODE_CONFIG")) {
            // An allowed pattern of the user's matters to Muster only where it replaces an earlier rule.
            let has_rules = reader.layers.iter().any(|layer| !layer.values["permission"].is_null());
            let parse_plain = if has_rules { str::parse } else { restrictions::parse };
            reader.add(file, |context, path, text| read_json(context, path, text, parse_plain))?;
        }
        reader.add_markdown(config_dir, &MARKDOWN[2..])?;
        for dir in &more_dirs {
            reader.add_files(dir)?;
            reader.add_markdown(dir, &MARKDOWN[2..])?;
        }
        let mut user = std::mem::take(&mut reader.layers);
        let inherited = inherited(context)?;
        user.push(Layer { path: format!("${OVERLAY_VARIABLE}").into(), values: inherited.clone() });

        let dirs = context.project_dirs();
        let project_dirs: Vec<PathBuf> =
            dirs.iter().map(|dir| dir.join(".opencode")).filter(|dir| *dir != in_home).collect();
        for dir in dirs.iter().rev().filter(|dir| *dir != config_dir) {
            reader.add_files(dir)?;
        }
        for dir in &project_dirs {
            reader.add_files(dir)?;
            reader.add_markdown(dir, &MARKDOWN)?;
        }
        let user_dirs: Vec<PathBuf> = [config_dir.to_owned()].into_iter().chain(more_dirs).collect();
        let user_tools = files_in(&user_dirs, TOOL_DIRS);
        Ok(Self { user_dirs, user, user_tools, project: reader.layers, project_dirs, inherited })
    }

    /// The value of `key` in the user's own config.
    pub fn of_user(&self, key: &str) -> &Value {
        self.user.iter().rev().map(|layer| &layer.values[key]).find(|value| !value.is_null()).unwrap_or(&Value::Null)
    }
}

fn inherited(context: &ProbeContext) -> Result<Value> {
    let read = |name: &str| {
        let parsed =
            jsonc_parser::parse_to_serde_value::<Value>(var(context.env, name).unwrap_or("{}"), &Default::default());
        parsed.ok().filter(Value::is_object).ok_or_else(|| {
            Error::new(ErrorKind::Config, format!("{name} is not a JSON object")).with_cure("Correct it, or unset it.")
        })
    };
    let mut values = read(OVERLAY_VARIABLE)?;
    if context.has_policy() && var(context.env, RULES_VARIABLE).is_some() {
        merge(&mut values, json!({"permission": read(RULES_VARIABLE)?}));
    }
    Ok(values)
}

struct Reader<'a> {
    context: &'a ProbeContext<'a>,
    layers: Vec<Layer>,
}

impl Reader<'_> {
    fn add(&mut self, path: PathBuf, parse: impl Fn(&ProbeContext, &Path, &str) -> Result<Value>) -> Result<()> {
        let read =
            setup::read_settings(&path).and_then(|text| text.map(|text| parse(self.context, &path, &text)).transpose());
        match read {
            Ok(Some(values)) => self.layers.push(Layer { path, values }),
            Err(error) if self.context.has_policy() => return Err(error),
            // At `normal` OpenCode reads its own files, and says itself what is wrong with them.
            Ok(None) | Err(_) => {}
        }
        Ok(())
    }

    fn add_files(&mut self, dir: &Path) -> Result<()> {
        FILE_NAMES[1..].iter().try_for_each(|name| {
            self.add(dir.join(name), |context, path, text| read_json(context, path, text, str::parse))
        })
    }

    fn add_markdown(&mut self, dir: &Path, kinds: &[(&str, &str, &str)]) -> Result<()> {
        for (name, section, text_key) in kinds {
            let root = dir.join(name);
            for file in setup::markdown_files(&root) {
                let by_path =
                    file.strip_prefix(&root).unwrap_or(&file).with_extension("").to_string_lossy().into_owned();
                self.add(file, |_, path, text| {
                    let (front, body) = setup::split_front_matter(text);
                    let mut entry = read_front_matter(path, front)?;
                    let name = entry["name"].as_str().unwrap_or(&by_path).to_owned();
                    entry[text_key] = body.trim().into();
                    Ok(json!({*section: {name: entry}}))
                })?;
            }
        }
        Ok(())
    }
}

/// OpenCode fills in each `{env:NAME}` before it parses, so one may stand for a number.
fn fill_variables(context: &ProbeContext, text: &str) -> String {
    let mut pieces = text.split("{env:");
    let mut filled = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let (name, rest) = piece.split_once('}').unwrap_or(("", piece));
        filled.extend([var(context.env, name).unwrap_or_default(), rest]);
    }
    filled
}

fn read_json(
    context: &ProbeContext,
    path: &Path,
    text: &str,
    parse_plain: fn(&str) -> serde_json::Result<Value>,
) -> Result<Value> {
    let filled = if text.contains("{env:") { Cow::Owned(fill_variables(context, text)) } else { Cow::Borrowed(text) };
    // Most files are plain JSON, which this parser reads several times as fast.
    let parsed = parse_plain(&filled)
        .or_else(|_not_plain| jsonc_parser::parse_to_serde_value::<Value>(&filled, &Default::default()));
    match parsed {
        // Keys are quoted in the record, and this one could be a secret.
        Ok(Value::Object(table)) if filled != text && table.keys().any(|key| !text.contains(key.as_str())) => {
            let line = text.lines().position(|line| line.contains("{env:")).map(|index| index + 1);
            Err(setup::unreadable(path, line, "a variable stands for the name of a setting"))
        }
        Ok(values @ Value::Object(_)) => Ok(values),
        // It holds only comments.
        Ok(Value::Null) => Ok(json!({})),
        Ok(_) => Err(setup::unreadable(path, Some(1), "it is not a JSON object")),
        Err(cause) => Err(setup::unreadable(path, Some(cause.line_display()), cause.kind())),
    }
}

fn read_front_matter(path: &Path, front: &str) -> Result<Value> {
    // OpenCode also takes a plain value that holds a colon, as in `description: Use when: asked`.
    let quote = |line: &str| match line.split_once(": ").filter(|_| line.starts_with(char::is_alphabetic)) {
        Some((key, value)) if value.contains(": ") && !value.trim_start().starts_with(['"', '\'', '{', '[', '#']) => {
            format!("{key}: {}", json!(value.trim()))
        }
        _ => line.to_owned(),
    };
    let yaml = front.lines().map(quote).collect::<Vec<_>>().join("\n");
    match serde_saphyr::from_str::<Option<Value>>(&yaml) {
        Ok(Some(values @ Value::Object(_))) => Ok(values),
        Ok(None | Some(Value::Null)) => Ok(json!({})),
        Ok(_) => Err(setup::unreadable(path, Some(2), "its front matter has no keys")),
        Err(cause) => {
            let line = cause.location().map(|at| at.line() as usize + 1);
            Err(setup::unreadable(path, line, "its front matter is not YAML"))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn front_matter_is_read_as_opencode_reads_it() {
        let path = Path::new("a.md");
        let read = read_front_matter(path, "description: Use when: asked\npermission:\n  bash:\n    'rm *': deny\n");
        assert_eq!(read.unwrap(), json!({"description": "Use when: asked", "permission": {"bash": {"rm *": "deny"}}}));
        assert_eq!(read_front_matter(path, "").unwrap(), json!({}));
        let refusal = read_front_matter(path, "mode: all\npermission:\n\tbash: [\n").unwrap_err();
        assert!(refusal.message().starts_with("a.md, line 4"), "{refusal}");
    }
}
