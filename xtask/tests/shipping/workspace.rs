//! A committed workspace: `muster-cli` is built on `middle`, and that on `base`.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::{Command, Output};

use tempfile::TempDir;

use crate::registry::Registry;

pub struct Workspace {
    dir: TempDir,
    pub registry: Registry,
}

impl Workspace {
    pub fn new() -> Self {
        let this = Self { dir: TempDir::new().unwrap(), registry: Registry::start() };
        let index = this.registry.index();
        this.write("../cargo/config.toml", &format!("[registries.local]\nindex = \"{index}\"\ntoken = \"any\"\n"));
        this.write("../.gitconfig", "[user]\nname = Test\nemail = test@example.invalid\n");
        this.write("Cargo.toml", "[workspace]\nresolver = \"3\"\nmembers = [\"base\", \"middle\", \"muster-cli\"]\n");
        for name in [".gitignore", "LICENSE", "README.md", "docs/muster.1"] {
            this.write(name, if name == ".gitignore" { "/target\n" } else { name });
        }
        let on = |name| {
            format!("[dependencies]\n{name} = {{ path = \"../{name}\", version = \"0.1.0\", registry = \"local\" }}")
        };
        let cli = format!("publish = false\n[[bin]]\nname = \"muster\"\npath = \"src/main.rs\"\n{}", on("middle"));
        for (name, rest) in [("base", String::new()), ("middle", on("base")), ("muster-cli", cli)] {
            let package = format!("[package]\nname = \"{name}\"\nversion = \"0.1.0\"\nedition = \"2024\"");
            this.write(&format!("{name}/Cargo.toml"), &format!("{package}\n{rest}\n"));
            this.write(&format!("{name}/CHANGELOG.md"), "# Changelog\n\n## Unreleased\n\n- A start.\n");
        }
        this.write("base/src/lib.rs", "pub fn one() {}\n");
        this.write("middle/src/lib.rs", "pub fn two() {}\n");
        this.write(
            "muster-cli/src/main.rs",
            r#"fn main() { println!("{:?}", Vec::from_iter(std::env::args().skip(1))) }"#,
        );
        this.run("cargo", &["generate-lockfile", "--offline"]);
        this.git(&["init", "--quiet"]);
        this.commit();
        this
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join("repo").join(name)
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn write(&self, name: &str, text: &str) {
        fs::create_dir_all(self.path("")).unwrap();
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), text).unwrap();
    }

    pub fn hook(&self, name: &str, script: &str) {
        let name = format!(".git/hooks/{name}");
        self.write(&name, &format!("#!/bin/sh\n{script}\n"));
        fs::set_permissions(self.path(&name), fs::Permissions::from_mode(0o755)).unwrap();
    }

    pub fn commit(&self) {
        self.git(&["add", "--all"]);
        self.git(&["commit", "--quiet", "--message", "Work"]);
    }

    /// All that a failed release must leave as it was.
    pub fn state(&self) -> String {
        self.git(&["show-ref", "--head"]) + &self.git(&["status", "--porcelain"])
    }

    /// Cargo is given no login, and no registry but the test's own.
    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        let rustup = std::env::var_os("RUSTUP_HOME").map(PathBuf::from);
        command.env_clear().envs(std::env::vars().filter(|(name, _)| name == "PATH" || name == "RUSTUP_TOOLCHAIN"));
        command.env("RUSTUP_HOME", rustup.unwrap_or_else(|| std::env::home_dir().unwrap().join(".rustup")));
        command.env("HOME", self.dir.path()).env("TMPDIR", self.dir.path());
        command.env("CARGO_HOME", self.dir.path().join("cargo")).current_dir(self.path(""));
        command
    }

    #[track_caller]
    pub fn run(&self, program: &str, args: &[&str]) -> String {
        printed(self.command(program).args(args).output().unwrap())
    }

    #[track_caller]
    pub fn git(&self, args: &[&str]) -> String {
        self.run("git", args)
    }

    pub fn release_command(&self, args: &str) -> Command {
        let mut command = self.command(env!("CARGO_BIN_EXE_xtask"));
        command.args(["release", "--registry", "local"]).args(args.split(' '));
        command
    }

    #[track_caller]
    pub fn release(&self, args: &str) -> String {
        printed(self.release_command(args).output().unwrap())
    }

    /// Asserts that the release fails, says `expected`, and changes nothing.
    #[track_caller]
    pub fn assert_refused(&self, args: &str, expected: &str) {
        let (before, output) = (self.state(), self.release_command(args).output().unwrap());
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && said.contains(expected), "{said}");
        assert_eq!(self.state(), before);
    }
}

#[track_caller]
fn printed(output: Output) -> String {
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}
