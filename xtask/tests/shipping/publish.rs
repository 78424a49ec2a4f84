//! `--publish`, against a registry of the test's own.

use crate::workspace::Workspace;

#[test]
fn missing_dependencies_go_first_and_only_once() {
    let workspace = Workspace::new();
    workspace
        .assert_refused("middle patch --publish", "base is not published, and has changes that were never released");
    workspace.release("base patch");
    workspace.release("middle patch --publish");
    assert_eq!(workspace.registry.uploads(), ["base 0.1.1", "middle 0.1.1"]);

    // Without the tag there is no API to check.
    workspace.git(&["tag", "--delete", "middle-v0.1.1"]);
    workspace.release("middle patch --publish");
    assert_eq!(workspace.registry.uploads(), ["base 0.1.1", "middle 0.1.1", "middle 0.1.2"]);
}

#[test]
fn a_refused_upload_is_undone() {
    let workspace = Workspace::new();
    workspace.registry.refuse_uploads();
    workspace.assert_refused("base patch --publish", "the release was undone");
}
