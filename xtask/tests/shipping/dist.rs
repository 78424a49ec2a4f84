//! The archive, as the system's own tools read it.

use crate::workspace::Workspace;

fn verify(workspace: &Workspace, dir: &str, list: &str) -> String {
    let checker = if cfg!(target_os = "macos") { "shasum -a 256" } else { "sha256sum" };
    workspace.run("sh", &["-c", &format!("cd {dir} && {checker} -c {list}")])
}

#[test]
fn the_archive_is_complete_checked_and_repeatable() {
    let workspace = Workspace::new();
    let written = workspace.run(env!("CARGO_BIN_EXE_xtask"), &["dist"]);
    let archive = written.lines().next().unwrap();
    assert!(archive.contains("/target/dist/muster-0.1.0-"), "{archive}");
    assert!(verify(&workspace, "target/dist", "*.sha256").ends_with(".tar.gz: OK\n"));

    workspace.write("../prefix/keep", "");
    workspace.run("tar", &["-xzf", archive, "-C", "../prefix", "--strip-components=1"]);
    let expected = "\
bin/muster: OK
share/bash-completion/completions/muster: OK
share/doc/muster/LICENSE: OK
share/doc/muster/README.md: OK
share/fish/vendor_completions.d/muster.fish: OK
share/man/man1/muster.1: OK
share/zsh/site-functions/_muster: OK
";
    assert_eq!(verify(&workspace, "../prefix", "SHA256SUMS"), expected);
    assert_eq!(workspace.run("sh", &["-c", "../prefix/bin/muster hello"]), "[\"hello\"]\n");
    assert_eq!(workspace.read("../prefix/share/zsh/site-functions/_muster"), "[\"completions\", \"zsh\"]\n");

    let again = workspace.run(env!("CARGO_BIN_EXE_xtask"), &["dist", "--out", "../again"]);
    workspace.run("cmp", &[archive, again.lines().next().unwrap()]);
}

#[test]
fn a_missing_man_page_gives_no_archive() {
    let workspace = Workspace::new();
    workspace.git(&["rm", "--quiet", "docs/muster.1"]);
    let output = workspace.command(env!("CARGO_BIN_EXE_xtask")).arg("dist").output().unwrap();
    assert!(!output.status.success() && String::from_utf8_lossy(&output.stderr).contains("docs/muster.1"));
    assert!(!workspace.path("target/dist").exists());
}
