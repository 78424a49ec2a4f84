//! A release is whole, or leaves no trace.

use std::io::Write;
use std::process::Stdio;

use crate::workspace::Workspace;

#[test]
fn a_dry_run_prints_the_plan_and_changes_nothing() {
    let workspace = Workspace::new();
    workspace.write("notes.txt", "");
    let before = workspace.state();
    let expected = "\
middle 0.1.0 -> 0.2.0
  require 0.2.0 in muster-cli/Cargo.toml
  close the changelog section
  check no API: none has been released
  build the package
  commit, and tag middle-v0.2.0
  publish base 0.1.0, unless local has it
  publish middle 0.2.0 to local
In the way: the tree is not clean (?? notes.txt); commit or stash first
This was a dry run: nothing has changed.
";
    assert_eq!(workspace.release("middle minor --dry-run --publish"), expected);
    assert_eq!((workspace.state(), workspace.registry.uploads()), (before, vec![]));
}

#[test]
fn a_compatible_release_touches_only_its_own_crate() {
    let workspace = Workspace::new();
    workspace.release("base patch");
    let shown = workspace.git(&["show", "--name-only", "--format=%s%d", "--decorate-refs=refs/tags"]);
    assert_eq!(shown, "Release base 0.1.1 (tag: base-v0.1.1)\n\nCargo.lock\nbase/CHANGELOG.md\nbase/Cargo.toml\n");
    let changelog = workspace.read("base/CHANGELOG.md");
    assert!(changelog.starts_with("# Changelog\n\n## Unreleased\n\n## 0.1.1 - 2"), "{changelog}");
    assert!(changelog.ends_with("\n\n- A start.\n"), "{changelog}");
    assert_eq!((workspace.git(&["status", "--porcelain"]), workspace.registry.uploads()), (String::new(), vec![]));
}

#[test]
fn an_incompatible_release_moves_requirements_but_no_other_version() {
    let workspace = Workspace::new();
    let [middle, cli] = ["middle/Cargo.toml", "muster-cli/Cargo.toml"].map(|name| workspace.read(name));
    workspace.release("base major");
    assert_eq!(workspace.read("middle/Cargo.toml"), middle.replace("\"0.1.0\", registry", "\"1.0.0\", registry"));
    assert_eq!(workspace.read("muster-cli/Cargo.toml"), cli);
    workspace.run("cargo", &["check", "--locked", "--workspace"]);
}

#[test]
fn a_crate_is_built_on_its_dependencies_as_they_are_now() {
    let workspace = Workspace::new();
    workspace.release("muster-cli patch");
    workspace.write("base/src/lib.rs", "pub fn newer() {}\n");
    workspace.write("middle/src/lib.rs", "pub use base::newer;\n");
    workspace.commit();
    workspace.release("middle patch");
    assert_eq!(workspace.git(&["tag"]), "middle-v0.1.1\nmuster-cli-v0.1.1\n");
}

#[test]
fn a_break_needs_a_breaking_version() {
    let workspace = Workspace::new();
    if !workspace.command("cargo").args(["semver-checks", "--version"]).output().unwrap().status.success() {
        return muster_testbed::skip("cargo-semver-checks is not installed").unwrap_or(());
    }
    workspace.git(&["tag", "base-v0.1.0"]);
    workspace.write("base/src/lib.rs", "pub fn renamed() {}\n");
    workspace.commit();
    workspace.assert_refused("base patch", "0.1.1 does not pass as a successor of base-v0.1.0");
    assert!(workspace.release("base minor").contains("check the API against base-v0.1.0"));
}

#[test]
fn obstacles_are_named() {
    let workspace = Workspace::new();
    workspace.assert_refused("bass patch", "choose from base, middle, muster-cli");
    workspace.assert_refused("muster-cli patch --publish", "has `publish = false`");
    workspace.git(&["tag", "middle-v0.1.1"]);
    workspace.assert_refused("middle patch", "the tag middle-v0.1.1 exists");
    workspace.write("base/CHANGELOG.md", "# Changelog\n");
    workspace.assert_refused("base patch", "the tree is not clean (M base/CHANGELOG.md)");
    workspace.commit();
    workspace.assert_refused("base patch", "has no line `## Unreleased`");
}

#[test]
fn a_package_that_does_not_build_is_undone() {
    let workspace = Workspace::new();
    // It builds in the workspace, but the package lacks the file.
    workspace.write("base/src/lib.rs", "pub const TEXT: &str = include_str!(\"../../LICENSE\");\n");
    workspace.commit();
    workspace.assert_refused("base minor", "`cargo package");
}

#[test]
fn a_refused_commit_or_tag_is_undone() {
    let workspace = Workspace::new();
    workspace.hook("pre-commit", "exit 1");
    workspace.assert_refused("base minor", "`git commit` failed");
    workspace.hook("pre-commit", "");
    workspace.git(&["config", "tag.gpgSign", "true"]);
    workspace.git(&["config", "gpg.program", "false"]);
    workspace.assert_refused("base minor", "`git tag` failed");
}

#[test]
fn an_interrupted_release_is_undone_and_other_edits_stay() {
    let workspace = Workspace::new();
    let before = workspace.state();
    nix::unistd::mkfifo(&workspace.path(".git/pause"), nix::sys::stat::Mode::S_IRWXU).unwrap();
    workspace.hook("post-commit", "cat .git/pause");
    let release = workspace.release_command("base minor").stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    let mut pause = std::fs::File::create(workspace.path(".git/pause")).unwrap();
    workspace.write("README.md", "edited meanwhile");
    let pid = nix::unistd::Pid::from_raw(release.id().try_into().unwrap());
    nix::sys::signal::kill(pid, nix::sys::signal::Signal::SIGTERM).unwrap();
    writeln!(pause, "go on").unwrap();
    drop(pause);
    let said = String::from_utf8(release.wait_with_output().unwrap().stderr).unwrap();
    assert!(said.contains("interrupted"), "{said}");
    assert_eq!(workspace.state(), before + " M README.md\n");
}
