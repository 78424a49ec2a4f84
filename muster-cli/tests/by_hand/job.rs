//! One whole job, from the install to the commit.

use crate::compare::{assert_has, assert_lacks};
use crate::home::Home;
use crate::packages::Registries;
use crate::setup::skill_and_secret;
use crate::worktrees::changed_files;
use crate::{assert_holds, for_each_agent, text};

for_each_agent!(in_a_worktree_with_a_submodule_lfs_and_husky);
fn in_a_worktree_with_a_submodule_lfs_and_husky(agent: &str) {
    let Some(home) = Home::new() else { return };
    let registries = Registries::start(&home);
    registries.npm(&home);
    let manifest = r#"{"devDependencies": {"greeter": "1", "husky": "9"},
        "scripts": {"prepare": "husky", "test": "greeter | cat - lib/code data.bin >result"}}"#;
    home.project_file("package.json", manifest);
    home.project_file(".husky/commit-msg", "echo 'Checked: by husky' >>\"$1\"\n");
    home.sh("npm install --package-lock-only --ignore-scripts").exits(0);
    crate::git::furnish(&home);
    home.config("[worktree]\ncopy = ['.env']\n");

    let prompt = format!(
        "%%run npm ci%% %%run npm test%% {} %%run git add result && git commit -m tested%% %%run git rebase newer%% \
         %%run echo larger >data.bin && git commit -am enlarged%% %%run git status%%",
        skill_and_secret(agent)
    );
    let record = home
        .run_with(&format!("run {agent} --name job --level work --worktree --wait --timeout 100 --prompt"), &[&prompt])
        .json();
    assert_eq!(record["enforcement"], "kernel", "{record}");
    assert_holds(text(&record["answer"]), &["Successfully rebased", "working tree clean"]);
    assert!(!text(&record["answer"]).contains(".lock"), "{record}");
    home.ok("stop job");

    let tree = text(&record["worktree"]["path"]);
    let after = home.sh(&format!("cd {tree}; cat result .env; git log -3 --format=%B; git lfs fsck")).exits(0).out;
    assert_holds(
        &after,
        &["hello\nlib\nlarge\nPASSWORD", "enlarged\nChecked: by husky\n\ntested\nChecked: by husky\n\ntheirs"],
    );
    assert_eq!(changed_files(&home, "job"), ["data.bin", "result"]);
    let facts = home.take_facts();
    assert_has(&facts, &["endpoint gateway", "text mk-text-of-tidy"]);
    assert_lacks(&facts, &["endpoint elsewhere", "text mk-secret", "file "]);
}
