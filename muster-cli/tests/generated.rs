//! The files that are made from the source. `cargo xtask codegen` writes them, and otherwise they are compared.

use std::fmt::Write;
use std::path::Path;

use serde_json::Value;

const KEYS_BEGIN: &str = "<!-- The rest is written by `cargo xtask codegen`. -->\n";

#[track_caller]
fn check(name: &str, make: impl FnOnce(&str) -> String) {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name("docs").join(name);
    let found = std::fs::read_to_string(&path).unwrap_or_default();
    let wanted = make(&found);
    if std::env::var("MUSTER_CODEGEN").as_deref() == Ok("write") {
        return std::fs::write(path, wanted).unwrap();
    }
    assert!(found == wanted, "docs/{name} is stale; run `cargo xtask codegen`");
}

/// Every command, each before its own subcommands.
fn commands() -> Vec<clap::Command> {
    fn flatten(command: &clap::Command) -> Vec<clap::Command> {
        let below = command.get_subcommands().filter(|below| below.get_name() != "help" && !below.is_hide_set());
        [command.clone()].into_iter().chain(below.flat_map(flatten)).collect()
    }
    let mut top = muster_cli::command().term_width(100);
    top.build();
    flatten(&top)
}

fn name(command: &clap::Command) -> &str {
    command.get_bin_name().unwrap_or(command.get_name())
}

#[test]
fn each_command_has_a_description_and_an_example() {
    for command in muster_cli::command().get_subcommands() {
        assert!(command.get_about().is_some(), "{}", name(command));
    }
    for command in commands() {
        assert!(
            command.get_after_help().is_some_and(|text| text.to_string().contains("Example:")),
            "{}",
            name(&command)
        );
    }
}

#[test]
fn the_command_reference() {
    let mut page = "# Commands\n\n<!-- Written by `cargo xtask codegen`. -->\n\n\
        [Scripting](scripting.md) has the JSON and the exit codes.\n"
        .to_owned();
    for mut command in commands() {
        let help = command.render_help().to_string();
        let help: Vec<&str> = help.lines().map(str::trim_end).collect();
        write!(page, "\n## {}\n\n```text\n{}\n```\n", name(&command), help.join("\n")).unwrap();
    }
    check("cli.md", |_| page);
}

#[test]
fn the_man_page() {
    let mut page = String::new();
    for (index, command) in commands().into_iter().enumerate() {
        let (title, mut roff) = (name(&command).to_uppercase(), Vec::new());
        // With no version, a release does not make it stale.
        let man = clap_mangen::Man::new(command).source("Muster");
        if index == 0 {
            man.render_title(&mut roff).and_then(|()| man.render_name_section(&mut roff)).unwrap();
        }
        let head = String::from_utf8(std::mem::take(&mut roff)).unwrap();
        man.render_synopsis_section(&mut roff).and_then(|()| man.render_description_section(&mut roff)).unwrap();
        man.render_options_section(&mut roff).and_then(|()| man.render_extra_section(&mut roff)).unwrap();
        let body = String::from_utf8(roff).unwrap().replace(".SH EXTRA", ".PP").replace(".SH ", ".SS ");
        write!(page, "{head}.SH \"{title}\"\n{body}").unwrap();
    }
    // Each section repeats the definition of the apostrophe.
    let mut lines: Vec<&str> = page.lines().collect();
    let mut definitions = 0;
    lines.retain(|line| {
        let is_definition = line.contains(".ds Aq");
        definitions += usize::from(is_definition);
        !is_definition || definitions <= 2
    });
    check("muster.1", |_| lines.join("\n") + "\n");
}

#[test]
fn the_config_schema() {
    check("config.schema.json", |_| format!("{:#}\n", muster_core::config_schema()));
}

/// The table that a key holds, if it holds one, with the heading for it.
fn table_of<'a>(key: &str, value: &'a Value, schema: &'a Value) -> Option<(String, &'a Value)> {
    let forms = [
        ("/$ref", format!("[{key}]")),
        ("/anyOf/0/$ref", format!("[{key}]")),
        ("/additionalProperties/$ref", format!("[{key}.NAME]")),
        ("/items/$ref", format!("[[{key}]]")),
    ];
    forms.into_iter().find_map(|(at, heading)| Some((heading, schema.pointer(&value.pointer(at)?.as_str()?[1..])?)))
}

fn describe_keys(page: &mut String, heading: &str, table: &Value, schema: &Value) {
    let about = |value: &Value| value["description"].as_str().unwrap_or_default().replace('\n', " ");
    let (prefix, mut rows, mut below) = (heading.trim_matches(['[', ']']), String::new(), String::new());
    for (key, value) in table["properties"].as_object().unwrap() {
        match table_of(format!("{prefix}.{key}").trim_start_matches('.'), value, schema) {
            Some((heading, table)) => describe_keys(&mut below, &heading, table, schema),
            None => {
                let is_required = table["required"].as_array().is_some_and(|keys| keys.contains(&key.as_str().into()));
                writeln!(rows, "| `{key}` | {}{} |", if is_required { "Required. " } else { "" }, about(value))
                    .unwrap();
            }
        }
    }
    let heading = if heading.is_empty() { "Top level".to_owned() } else { format!("`{heading}`") };
    if !rows.is_empty() {
        write!(page, "\n## {heading}\n\n{}\n\n| Key | Meaning |\n|---|---|\n{rows}", about(table)).unwrap();
    }
    page.push_str(&below);
}

#[test]
fn the_config_keys() {
    let schema = muster_core::config_schema();
    check("config.md", |found| {
        let mut page = format!("{}{KEYS_BEGIN}", found.split_once(KEYS_BEGIN).unwrap().0);
        describe_keys(&mut page, "", &schema, &schema);
        page
    });
}
