//! What a project's files say about how to set a worktree of it up.

use std::path::Path;

use glob::Pattern;

use crate::sys::files::read_untrusted;

/// For each kind of project, its lock files with the command that installs from each. The first that is there counts.
const INSTALLERS: [&[(&str, &str)]; 7] = [
    &[
        ("pnpm-lock.yaml", "pnpm install --frozen-lockfile"),
        ("bun.lock", "bun install --frozen-lockfile"),
        ("bun.lockb", "bun install --frozen-lockfile"),
        // Yarn 2 and later have this file, and another flag.
        (".yarnrc.yml", "yarn install --immutable"),
        ("yarn.lock", "yarn install --frozen-lockfile"),
        ("package-lock.json", "npm ci"),
        ("npm-shrinkwrap.json", "npm ci"),
        ("deno.lock", "deno install --frozen"),
    ],
    &[
        ("uv.lock", "uv sync --frozen"),
        ("poetry.lock", "poetry install"),
        ("pdm.lock", "pdm sync"),
        ("Pipfile.lock", "PIPENV_VENV_IN_PROJECT=1 pipenv sync --dev"),
        (
            "requirements.txt",
            "python3 -m venv .venv && echo '*' >.venv/.gitignore && .venv/bin/pip install -r requirements.txt",
        ),
    ],
    &[("Cargo.lock", "cargo fetch --locked")],
    &[("go.sum", "go mod download")],
    &[(
        "Gemfile.lock",
        "mkdir -p .bundle && echo '*' >.bundle/.gitignore && bundle config set --local path .bundle && bundle install",
    )],
    &[("composer.lock", "composer install")],
    &[("mix.lock", "mix deps.get")],
];

/// The names of ignored files that a project needs in order to run, and that no command makes.
const WORTH_COPYING: [&str; 10] = [
    ".env",
    ".env.*",
    "*.env",
    ".envrc",
    ".dev.vars",
    "*.local.*",
    "local.properties",
    "local_settings.py",
    "master.key",
    "*.override.*",
];
/// Of those, what an agent should not get without being asked, and what editors leave.
const LEFT_OUT: [&str; 6] = ["*prod*", "*.bak", "*.swp", "*.orig", "*.log", "*~"];
const MOST_COPIED: usize = 50;

/// The command that runs the project's tests, if its files tell. A `test` target of its own goes before a tool's default.
fn test_command(top: &Path) -> Option<String> {
    let text = |file: &str| read_untrusted(&top.join(file)).unwrap_or_default();
    let has = |file: &str| top.join(file).exists();
    let has_target =
        |file: &str| text(file).lines().any(|line| line.starts_with("test:") || line.starts_with("test :"));
    let package: serde_json::Value = serde_json::from_str(&text("package.json")).unwrap_or_default();
    let has_script = package["scripts"]["test"].as_str().is_some_and(|script| !script.contains("no test specified"));
    let has_pytest = ["pyproject.toml", "requirements.txt", "Pipfile"].iter().any(|file| text(file).contains("pytest"))
        || has("pytest.ini");
    let commands = [
        (has_target("Makefile"), "make test"),
        (has_target("justfile") || has_target("Justfile"), "just test"),
        (has_script && has("pnpm-lock.yaml"), "pnpm test"),
        (has_script && has("yarn.lock"), "yarn test"),
        (has_script && (has("bun.lock") || has("bun.lockb")), "bun run test"),
        (has_script, "npm test"),
        (has("Cargo.toml"), "cargo test"),
        (has("go.mod"), "go test ./..."),
        (has_pytest && has("uv.lock"), "uv run pytest"),
        (has_pytest && has("poetry.lock"), "poetry run pytest"),
        (has_pytest && has("pdm.lock"), "pdm run pytest"),
        (has_pytest && has("Pipfile.lock"), "pipenv run pytest"),
        (has_pytest && has("requirements.txt"), ".venv/bin/python -m pytest"),
        (has_pytest, "pytest"),
        (has(".rspec"), "bundle exec rspec"),
        (has("mix.exs"), "mix test"),
        (has("gradlew"), "./gradlew test"),
        (has("pom.xml"), "mvn test"),
    ];
    commands.into_iter().find(|(applies, _)| *applies).map(|(_, command)| command.to_owned())
}

/// The text of `.muster.toml` for the checkout at `top`, in which git ignores `ignored`.
pub(super) fn settings(top: &Path, ignored: &[String]) -> String {
    let installers = INSTALLERS.iter().filter_map(|kind| kind.iter().find(|(file, _)| top.join(file).is_file()));
    let setup: Vec<&str> = installers.map(|(_, command)| *command).collect();
    let is_any = |patterns: &[&str], path: &str| {
        let name = path.rsplit('/').next().unwrap_or_default();
        patterns.iter().any(|pattern| Pattern::new(pattern).expect("it is written above").matches(name))
    };
    let copy = ignored.iter().filter(|path| is_any(&WORTH_COPYING, path) && !is_any(&LEFT_OUT, path));
    let copy: Vec<String> =
        copy.filter(|path| !path.starts_with('~')).take(MOST_COPIED).map(|path| Pattern::escape(path)).collect();
    let line =
        |key: &str, value: toml::Value, is_set: bool| format!("{}{key} = {value}", if is_set { "" } else { "# " });
    let setup =
        line("setup", if setup.is_empty() { "make deps".into() } else { setup.join(" && ").into() }, !setup.is_empty());
    let copy = line("copy", if copy.is_empty() { vec![".env"].into() } else { copy.clone().into() }, !copy.is_empty());
    let check = test_command(top);
    let check = line("check", check.as_deref().unwrap_or("make test").into(), check.is_some());
    format!(
        "# Muster's settings for this project. Commit this file.\n\n\
         # Runs inside the fence when an agent has finished, and says whether its work is good.\n\
         {check}\n\n\
         [worktree]\n\
         # Each worktree has a repository of its own.\n\
         git = \"private\"\n\
         # Runs once in each new worktree, inside the fence.\n\
         {setup}\n\
         # Ignored files to copy into each. The agent can read them.\n\
         {copy}\n"
    )
}
