//! Installs what the tests need and the machine lacks. Pinned tools go into the user's cache.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use muster_testbed::RELEASED_COMMIT;

use crate::debian::unpack_with_dependencies;
use crate::{root, run, target_dir};

pub const MACOS_TARGET: &str = "aarch64-apple-darwin";

/// The agents that Muster is tested against; docs/runtimes.md lists the same versions.
const AGENTS: [(&str, &str, &str); 7] = [
    ("claude", "@anthropic-ai/claude-code", "2.1.358"),
    ("codex", "@openai/codex", "0.177.3"),
    ("opencode", "opencode-ai", "1.19.5"),
    ("gemini", "@google/gemini-cli", "0.72.0"),
    ("copilot", "@github/copilot", "1.0.102"),
    ("qwen", "@qwen-code/qwen-code", "0.24.4"),
    // The tests set this one up by config alone.
    ("kimi", "@moonshot-ai/kimi-code", "2.1.0"),
];
/// The Node that installs and runs the agents and the linters. Several need a newer one than Debian has.
const NODE: &str = "24.16.0";
/// What the tests' own scripts import or run, and what checks those scripts.
const NODE_LIBRARIES: [&str; 6] = [
    "@modelcontextprotocol/sdk@1.32.3",
    "@types/node@20.19.0",
    "agent-browser@0.27.0",
    "oxlint@1.99.0",
    "playwright-core@1.66.1",
    "typescript@7.1.2",
];
/// From conda-forge, unless they are on `PATH`.
const CONDA: [(&str, &str); 5] =
    [("actionlint", "1.7.12"), ("mypy", "2.3.0"), ("ruff", "0.16.9"), ("uv", "0.12.21"), ("zellij", "0.43.1")];
/// The build tools that the by-hand suite runs, from npm and from conda-forge. They are on no other test's `PATH`.
const NPM_BUILD_TOOLS: [&str; 4] = ["bun@1.5.0", "husky@9.1.7", "pnpm@12.30.1", "yarn@1.22.22"];
const CONDA_BUILD_TOOLS: [(&str, &str); 6] = [
    ("go", "1.26.3"),
    ("gradle", "9.3.1"),
    ("mise", "2026.4.3"),
    ("poetry", "2.5.1"),
    ("pre-commit", "4.7.0"),
    ("uv", "0.12.21"),
];
/// The compiler and clippy for the macOS check. Its library for macOS must match it.
const CONDA_RUST: &str = "1.96.0";
/// The conda project's own installer library, for machines without micromamba.
const RATTLER: &str = "0.30.0";
/// Its version must know the compiler's format for documentation.
const SEMVER_CHECKS: &str = "0.51.0";
/// Programs or files, and the Debian package of each.
const DEBIAN: [(&str, &str); 27] = [
    ("/usr/share/doc/python3-venv", "python3-venv"),
    ("/usr/share/maven-repo/junit/junit", "junit4"),
    ("/usr/share/maven-repo/org/apache/maven/plugins/maven-compiler-plugin", "libmaven-compiler-plugin-java"),
    ("/usr/share/maven-repo/org/apache/maven/plugins/maven-resources-plugin", "libmaven-resources-plugin-java"),
    ("/usr/share/maven-repo/org/apache/maven/plugins/maven-surefire-plugin", "libsurefire-java"),
    ("bwrap", "bubblewrap"),
    ("chromium", "chromium"),
    ("curl", "curl"),
    ("direnv", "direnv"),
    ("git", "git"),
    ("git-lfs", "git-lfs"),
    ("gpg-agent", "gnupg"),
    ("ip", "iproute2"),
    ("javac", "default-jdk-headless"),
    ("jq", "jq"),
    ("mvn", "maven"),
    ("pip3", "python3-pip"),
    ("ps", "procps"),
    ("rg", "ripgrep"),
    ("shellcheck", "shellcheck"),
    ("socat", "socat"),
    ("sqlite3", "sqlite3"),
    ("sshd", "openssh-server"),
    ("tmux", "tmux"),
    ("xterm", "xterm"),
    ("Xvfb", "xvfb"),
    ("zsh", "zsh"),
];
/// They are unpacked and not installed.
const SLURM: [&str; 4] = ["munge", "slurm-client", "slurmctld", "slurmd"];
const HOMEBREW: [(&str, &str); 10] = [
    ("micromamba", "micromamba"),
    ("socat", "socat"),
    ("actionlint", "actionlint"),
    ("jq", "jq"),
    ("mypy", "mypy"),
    ("ruff", "ruff"),
    ("uv", "uv"),
    ("shellcheck", "shellcheck"),
    ("tmux", "tmux"),
    ("zellij", "zellij"),
];

pub struct Tools {
    node: PathBuf,
    bins: Vec<PathBuf>,
    agents: Vec<PathBuf>,
    build_tools: Vec<PathBuf>,
    released: Option<PathBuf>,
    slurm: Option<PathBuf>,
    pub node_modules: PathBuf,
}

impl Tools {
    /// Adds cargo-semver-checks, which only the tests of `release` need, and which takes minutes to build.
    pub fn add_semver_checks(&mut self) -> Result<()> {
        if !is_present("cargo-semver-checks") {
            self.bins.push(cargo_tool("cargo-semver-checks", SEMVER_CHECKS)?);
        }
        Ok(())
    }

    /// Adds the `muster` of the latest release, unless it has yet to be built and its commit is not in this clone.
    pub fn add_released(&mut self) -> Result<()> {
        let name = format!("muster-{RELEASED_COMMIT}");
        if is_cached(&name)? || has_commit(RELEASED_COMMIT)? {
            self.released = Some(cached(&name, build_released)?.join("muster"));
        } else {
            eprintln!("The released commit {RELEASED_COMMIT} is not in this clone, so its tests cannot run.");
        }
        Ok(())
    }

    /// The directories of the agents, as in `PATH`.
    pub fn agents_path(&self) -> Result<std::ffi::OsString> {
        Ok(std::env::join_paths(&self.agents)?)
    }

    /// Lets `command` find the tools.
    pub fn add_to_path(&self, command: &mut Command) -> Result<()> {
        let added = self.bins.iter().cloned().chain([self.node_modules.join(".bin")]);
        command.env("PATH", std::env::join_paths(path_with(&self.node).chain(added))?);
        command.env(muster_testbed::AGENTS_VARIABLE, self.agents_path()?);
        command.env("MUSTER_TEST_BUILD_TOOLS", std::env::join_paths(&self.build_tools)?);
        command.env("MUSTER_TEST_NODE_MODULES", &self.node_modules);
        command.envs(self.slurm.iter().map(|dir| (muster_testbed::SLURM_VARIABLE, dir)));
        if let Some(released) = &self.released {
            command.env(muster_testbed::RELEASED_VARIABLE, released);
        }
        Ok(())
    }
}

/// `PATH`, and the directories in which a user's often lacks `sshd` and `ip`.
fn search_path() -> Vec<PathBuf> {
    std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default())
        .chain(["/usr/sbin".into(), "/sbin".into()])
        .collect()
}

fn path_with(first: &Path) -> impl Iterator<Item = PathBuf> {
    [first.to_owned()].into_iter().chain(search_path())
}

fn is_present(program: &str) -> bool {
    search_path().iter().any(|dir| dir.join(program).exists())
}

pub fn cache_dir(name: &str) -> Result<PathBuf> {
    Ok(std::env::home_dir().context("HOME is not set")?.join(".cache/muster-dev").join(name))
}

fn is_cached(name: &str) -> Result<bool> {
    Ok(cache_dir(name)?.join(".complete").exists())
}

/// A directory of the cache, which `fill` fills unless it has done so before.
pub fn cached(name: &str, fill: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    let dir = cache_dir(name)?;
    if !is_cached(name)? {
        fill(&dir)?;
        std::fs::write(dir.join(".complete"), "")?;
    }
    Ok(dir)
}

/// False in a shallow clone that lacks it, and outside any clone.
fn has_commit(commit: &str) -> Result<bool> {
    let mut git = Command::new("git");
    git.current_dir(root()).args(["cat-file", "-e", &format!("{commit}^{{commit}}")]);
    Ok(git.output().context("could not run git")?.status.success())
}

/// Builds the released commit, and leaves only its binary in `dir`.
fn build_released(dir: &Path) -> Result<()> {
    let source = dir.join("source");
    let archive = source.join("source.tar");
    let target = source.join("target");
    // An interrupted build may have left half a copy.
    if source.exists() {
        std::fs::remove_dir_all(&source)?;
    }
    std::fs::create_dir_all(&source)?;
    run(Command::new("git").current_dir(root()).args(["archive", RELEASED_COMMIT, "--output"]).arg(&archive))?;
    run(Command::new("tar").current_dir(&source).arg("-xf").arg(&archive))?;
    copy_dependencies(&target_dir().join("debug"), &target.join("debug"))?;
    run(Command::new("cargo")
        .current_dir(&source)
        .args(["build", "--locked", "--package=muster-cli", "--target-dir"])
        .arg(&target)
        .env("CARGO_INCREMENTAL", "0"))?;
    std::fs::rename(target.join("debug/muster"), dir.join("muster"))?;
    Ok(std::fs::remove_dir_all(source)?)
}

/// Copies the built third-party crates from one build directory to another, where cargo reuses those that still fit.
///
/// Muster's own crates are left out, and the directory is not shared: cargo gives them the same file names in any
/// checkout, and would take one checkout's build for the other's.
fn copy_dependencies(from: &Path, to: &Path) -> Result<()> {
    // In `deps`, what does not start with `lib` is an executable or a list of sources.
    for (subdir, prefix) in [(".fingerprint", ""), ("build", ""), ("deps", "lib")] {
        let from = from.join(subdir);
        let to = to.join(subdir);
        if !from.exists() {
            continue;
        }
        let mut names = Vec::new();
        for entry in std::fs::read_dir(&from)? {
            let name = entry?.file_name().to_string_lossy().into_owned();
            if name.starts_with(prefix) && !name.contains("muster") {
                names.push(name);
            }
        }
        std::fs::create_dir_all(&to)?;
        for batch in names.chunks(500) {
            // `-p` keeps the modification times, which cargo compares.
            let status = Command::new("cp").current_dir(&from).args(["-Rp", "--"]).args(batch).arg(&to).status()?;
            ensure!(status.success(), "could not copy {} ({status})", from.display());
        }
    }
    Ok(())
}

/// A directory with the pinned Node's programs, and without those of its libraries, such as `openssl`.
fn node() -> Result<PathBuf> {
    let bin = conda(&format!("node-{NODE}"), &[&format!("nodejs={NODE}")])?;
    cached(&format!("node-programs-{NODE}"), |dir| {
        std::fs::create_dir_all(dir)?;
        run(Command::new("ln").arg("-sf").args(["node", "npm", "npx"].map(|name| bin.join(name))).arg(dir))
    })
}

fn npm(name: &str, packages: &[&str]) -> Result<PathBuf> {
    let install = |dir: &Path| {
        let mut npm = Command::new("npm");
        npm.env("PATH", std::env::join_paths(path_with(&node()?))?);
        run(npm.args(["install", "--no-audit", "--no-fund", "--prefix"]).arg(dir).args(packages))
    };
    Ok(cached(name, install)?.join("node_modules"))
}

fn conda(name: &str, packages: &[&str]) -> Result<PathBuf> {
    let install = |dir: &Path| {
        // An installer refuses what an interrupted one has left.
        if dir.exists() {
            std::fs::remove_dir_all(dir)?;
        }
        run(conda_installer()?.arg(dir).args(packages))
    };
    Ok(cached(name, install)?.join("bin"))
}

/// A command that takes a directory and packages. Whoever has micromamba may have set it up with a mirror.
fn conda_installer() -> Result<Command> {
    if is_present("micromamba") {
        let mut micromamba = Command::new("micromamba");
        micromamba.args(["create", "--yes", "--quiet", "--channel=conda-forge", "--prefix"]);
        return Ok(micromamba);
    }
    let install = |dir: &Path| {
        run(Command::new("python3").args(["-m", "venv", "--clear"]).arg(dir))?;
        run(Command::new(dir.join("bin/pip")).args(["install", "--quiet", &format!("py-rattler=={RATTLER}")]))
    };
    let mut python = Command::new(cached(&format!("py-rattler-{RATTLER}"), install)?.join("bin/python"));
    python.arg(root().join("xtask/src/conda.py"));
    Ok(python)
}

fn system_packages() -> Result<()> {
    let table: &[(&str, &str)] = if cfg!(target_os = "macos") { &HOMEBREW } else { &DEBIAN };
    let missing: Vec<&str> =
        table.iter().filter(|(program, _)| !is_present(program)).map(|(_, package)| *package).collect();
    if missing.is_empty() {
        return Ok(());
    }
    if cfg!(target_os = "macos") {
        return run(Command::new("brew").arg("install").args(missing));
    }
    ensure!(is_present("apt-get"), "install these, under your distribution's names for them: {}", missing.join(" "));
    run(apt().arg("update"))?;
    run(apt().args(["install", "--no-install-recommends"]).args(missing))
}

/// `apt-get`, as root.
pub fn apt() -> Command {
    let mut command = Command::new(if nix::unistd::geteuid().is_root() { "env" } else { "sudo" });
    command.args(["DEBIAN_FRONTEND=noninteractive", "apt-get", "--quiet", "--yes"]);
    command
}

pub fn install() -> Result<Tools> {
    system_packages()?;
    let agent = |(name, package, version)| {
        Ok(npm(&format!("{name}-{version}"), &[&format!("{package}@{version}")])?.join(".bin"))
    };
    let tool = |(name, version)| conda(&format!("{name}-{version}"), &[&format!("{name}={version}")]);
    let node = node()?;
    let mut agents = AGENTS.into_iter().map(agent).collect::<Result<Vec<_>>>()?;
    agents.push(node.clone());
    let mut build_tools = Vec::new();
    if cfg!(target_os = "linux") {
        build_tools.push(npm(&NPM_BUILD_TOOLS.join("-").replace('@', ""), &NPM_BUILD_TOOLS)?.join(".bin"));
        build_tools.extend(CONDA_BUILD_TOOLS.into_iter().map(tool).collect::<Result<Vec<_>>>()?);
    }
    Ok(Tools {
        node,
        build_tools,
        released: None,
        slurm: is_present("apt-get")
            .then(|| cached("slurm-1", |dir| unpack_with_dependencies(&SLURM, dir)))
            .transpose()?,
        agents,
        bins: CONDA.into_iter().filter(|(name, _)| !is_present(name)).map(tool).collect::<Result<_>>()?,
        // The install script of agent-browser would re-point the user's own global link to this copy.
        node_modules: npm(
            &NODE_LIBRARIES.join("-").replace(['@', '/'], ""),
            &[&["--ignore-scripts"], &NODE_LIBRARIES[..]].concat(),
        )?,
    })
}

/// Adds clippy and rustfmt, which rustup's minimal profile lacks.
pub fn rust_components() -> Result<()> {
    for (command, component) in [("clippy", "clippy"), ("fmt", "rustfmt")] {
        if !crate::cargo().args([command, "--version"]).output()?.status.success() {
            run(Command::new("rustup").args(["component", "add", component]))?;
        }
    }
    Ok(())
}

/// A `cargo clippy` whose compiler has the standard library of macOS.
pub fn clippy_for_macos() -> Result<Command> {
    let packages = [format!("rust={CONDA_RUST}"), format!("rust-std-{MACOS_TARGET}={CONDA_RUST}")];
    let bin = conda(&format!("rust-darwin-{CONDA_RUST}"), &[&packages[0], &packages[1]])?;
    let mut clippy = Command::new(bin.join("cargo-clippy"));
    clippy.current_dir(root()).arg("clippy").env("CARGO", bin.join("cargo")).env("RUSTC", bin.join("rustc"));
    Ok(clippy)
}

/// Builds a crate's programs once, and gives their directory.
pub fn cargo_tool(name: &str, version: &str) -> Result<PathBuf> {
    let install = |dir: &Path| {
        let mut cargo = Command::new("cargo");
        cargo.args(["install", "--locked", "--debug", &format!("{name}@{version}"), "--root"]).arg(dir);
        run(cargo.env("CARGO_PROFILE_DEV_DEBUG", "false"))
    };
    Ok(cached(&format!("{name}-{version}"), install)?.join("bin"))
}
