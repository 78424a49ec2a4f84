//! House rules that the compiler does not check.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use regex_lite::Regex;

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

struct Source {
    /// From the top of the workspace.
    path: String,
    /// Without its inline tests.
    text: String,
}

/// The Rust files below `dir`, apart from tests.
fn sources(dir: &str) -> Vec<Source> {
    let mut pending = vec![root().join(dir)];
    let mut found = Vec::new();
    while let Some(path) = pending.pop() {
        if path.file_stem().is_some_and(|name| name == "tests") {
            continue;
        }
        if path.is_dir() {
            pending.extend(children(&path));
        } else if path.extension().is_some_and(|end| end == "rs") {
            let text = std::fs::read_to_string(&path).unwrap();
            let text = text.split("#[cfg(test)]\nmod tests {").next().unwrap().to_owned();
            found.push(Source { path: path.strip_prefix(root()).unwrap().display().to_string(), text });
        }
    }
    assert!(!found.is_empty(), "{dir} has no source");
    found
}

fn children(dir: &Path) -> Vec<PathBuf> {
    std::fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path()).collect()
}

/// The source of every crate that is published.
fn product() -> Vec<Source> {
    let names = children(root()).into_iter().map(|path| path.file_name().unwrap().to_string_lossy().into_owned());
    names.filter(|name| name.starts_with("muster-")).flat_map(|name| sources(&format!("{name}/src"))).collect()
}

impl Source {
    /// Each line for which `is_wrong` holds, with its place.
    fn faults(&self, is_wrong: impl Fn(&str) -> bool) -> Vec<String> {
        let lines = self.text.lines().enumerate().filter(|(_, line)| is_wrong(line.trim()));
        lines.map(|(index, line)| format!("{}:{}: {}", self.path, index + 1, line.trim())).collect()
    }
}

#[track_caller]
fn assert_none(faults: impl IntoIterator<Item = String>) {
    let faults: Vec<String> = faults.into_iter().collect();
    assert!(faults.is_empty(), "\n{}", faults.join("\n"));
}

/// The modules of `muster-core`, in the order of the table in docs/architecture.md.
fn layers() -> Vec<String> {
    let page = std::fs::read_to_string(root().join("docs/architecture.md")).unwrap();
    let rows = page.lines().skip_while(|line| !line.starts_with("| Module |")).take_while(|line| line.starts_with('|'));
    rows.flat_map(|row| row.split('|').nth(1).unwrap().split('`').skip(1).step_by(2)).map(str::to_owned).collect()
}

#[test]
fn each_module_uses_only_those_before_it() {
    let layers = layers();
    let rank = |module: &str| layers.iter().position(|known| known == module);
    let path = Regex::new(r"crate::(\{[^;]*;|[a-z_]+)").unwrap();
    let mut seen = BTreeSet::new();
    let mut faults = Vec::new();
    for source in sources("muster-core/src").iter().filter(|source| !source.path.ends_with("src/lib.rs")) {
        let module = source.path.split(['/', '.']).nth(2).unwrap();
        let own = rank(module).unwrap_or_else(|| panic!("docs/architecture.md does not list `{module}`"));
        seen.insert(module.to_owned());
        let is_later = |word: &str| rank(word).is_some_and(|used| used > own);
        faults.extend(source.faults(|line| {
            !line.starts_with("//")
                && path.captures_iter(line).any(|used| used[1].split([' ', ',', '{', '}']).any(is_later))
        }));
    }
    assert_none(faults);
    assert_eq!(seen, layers.into_iter().collect());
}

#[test]
fn no_agent_is_named_outside_its_folder() {
    // Where users read the comments, as help or as the description of a field, an example may name one.
    const READ_BY_USERS: [&str; 5] =
        ["muster-cli/src/commands/", "muster-cli/src/demo/", "mcp/install.rs", "model/request.rs", "model/record.rs"];
    const AGENTS: &str = "muster-core/src/agents";
    let folders = children(&root().join(AGENTS)).into_iter().filter(|dir| dir.join("recordings").exists());
    let agents: Vec<String> = folders.map(|dir| dir.file_name().unwrap().to_string_lossy().into_owned()).collect();
    assert!(agents.len() >= 6, "{agents:?}");
    let mut faults = Vec::new();
    // That one file is about callers of Muster's MCP server, which it need not have launched.
    for source in product().into_iter().filter(|source| !source.path.ends_with("mcp/clients.rs")) {
        let is_read_by_users = READ_BY_USERS.iter().any(|part| source.path.contains(part));
        for agent in agents.iter().filter(|agent| !source.path.starts_with(&format!("{AGENTS}/{agent}/"))) {
            // A file name or a variable, such as `CLAUDE.md`, may be another agent's business too.
            let name = Regex::new(&format!(r"(?i)(^|[^a-z_.]){agent}([^a-z_.]|\.$|\. |$)")).unwrap();
            let anywhere = Regex::new(&format!("(?i){agent}")).unwrap();
            let pattern = if source.path.starts_with(AGENTS) { &name } else { &anywhere };
            faults.extend(source.faults(|line| {
                let is_help = is_read_by_users
                    && (line.starts_with("///") || line.contains(" muster ") || line.starts_with("muster "));
                let is_the_list = source.path == format!("{AGENTS}/mod.rs") && line == format!("mod {agent};");
                // A provider of models may be called as its maker's agent is.
                let names_a_provider = source.path.starts_with(AGENTS) && line.contains(".com\"]");
                pattern.is_match(line) && !names_a_provider && !is_help && !is_the_list
            }));
        }
    }
    assert_none(faults);
}

#[test]
fn planners_decoders_and_the_reducer_touch_nothing() {
    let is_pure = |path: &str| {
        path.contains("launch/plan/")
            || path.contains("runtime/state/")
            || ["/plan.rs", "/decoder.rs", "/wire.rs"].iter().any(|name| path.ends_with(name))
    };
    let effect = r"\b(fs|env|process|tokio|which|glob|files|os)::|\.(exists|is_dir|is_file|is_symlink|metadata|canonicalize)\(|::now\(|new_v4|ProbeContext|AgentContext";
    let effect = Regex::new(effect).unwrap();
    let pure: Vec<Source> = sources("muster-core/src").into_iter().filter(|source| is_pure(&source.path)).collect();
    assert!(pure.len() >= 12);
    assert_none(pure.iter().flat_map(|source| source.faults(|line| effect.is_match(line) && !line.starts_with("//"))));
}

#[test]
fn no_result_is_discarded_unseen() {
    let discard = Regex::new(r"^(let _[a-z_]*|_) = .*[^,}]$|\bdrop\(.*(\.await|\?)\)").unwrap();
    let is_discard = |line: &str| discard.is_match(line) && !line.contains("_guard =") && !line.contains(" => ");
    assert_none(product().iter().chain(&sources("xtask/src")).flat_map(|source| source.faults(is_discard)));
}

#[test]
fn each_file_says_what_it_is_for() {
    let sources = product().into_iter().chain(sources("xtask"));
    assert_none(sources.filter(|source| !source.text.starts_with("//!")).map(|source| source.path));
}
