//! Everyday git, in each layout.

use muster_testbed::Finished;

use crate::assert_holds;
use crate::home::User;

/// Gives the checkout a submodule `lib`, an LFS file, and a branch `newer` that is ahead of `main`.
pub fn furnish(user: &User) {
    let script = "git init -q ~/lib; cd ~/lib; echo lib >code; git add .; git commit -qm lib; cd ~/src/app
        git lfs install; git lfs track '*.bin'; echo large >data.bin; git submodule -q add ~/lib lib
        git add .; git commit -qm furnish
        git switch -qc newer; echo theirs >theirs; git add .; git commit -qm theirs; git switch -q main; git pack-refs --all";
    user.sh(script).exits(0);
}

pub const EVERYDAY: &str = "exec 2>&1
    git switch -qc topic; echo mine >mine; echo larger >data.bin; git add .; git commit -qm mine
    git rebase -q newer; git commit -q --amend -m amended
    git switch -qc side HEAD~; echo side >side; git add .; git commit -qm side; git switch -q topic
    git cherry-pick side >/dev/null; git revert --no-edit HEAD >/dev/null; git branch -qD side 2>/dev/null
    git switch -qc clash HEAD~3; echo clash >mine; git add .; git commit -qm clash
    git rebase -q topic >/dev/null 2>&1 || { echo both >mine; git add .; GIT_EDITOR=true git rebase --continue >/dev/null 2>&1; }
    echo >>file; git stash -q; git stash pop -q; git commit -qam stashed; git tag v1; git tag -d v1 >/dev/null
    git -C lib commit -q --allow-empty -m inner; git commit -qam 'move lib'
    git status; git log --format=%s; git show HEAD:data.bin; git fsck --no-dangling --no-progress";

/// Runs [`EVERYDAY`] in the directory `~/tree` that `layout` makes, by hand and in each fence.
fn check(layout: &str) {
    let outcome = |run: &dyn Fn(&User) -> Finished| {
        let mut user = User::new()?;
        furnish(&user);
        user.sh(layout).exits(0);
        user.work = user.home().join("tree");
        let said = run(&user).exits(0).out;
        let state = "git status; git for-each-ref --format='%(refname) %(subject)'; git fsck --no-dangling
            cd $(git rev-parse --git-common-dir); find . -name '*.lock' -o -name 'packed-refs*' -printf '%p %y'";
        Some((said, user.sh(state).exits(0).out))
    };
    let Some(by_hand) = outcome(&|user| Finished::of(user.command("bash").args(["-ec", EVERYDAY]))) else { return };
    assert_holds(&by_hand.0, &["nothing to commit", "move lib\nstashed\nclash\n"]);
    for config in ["", "[fence]\nnamespace = false\n"] {
        let fenced = outcome(&|user| {
            user.config(config);
            user.fenced("--level work", EVERYDAY)
        });
        assert_eq!(fenced.unwrap(), by_hand);
    }
}

#[test]
fn in_a_checkout() {
    check("mv ~/src/app ~/tree");
}

#[test]
fn in_a_linked_worktree() {
    check("git worktree add -q ~/tree; git -C ~/tree submodule -q update --init");
}

#[test]
fn beside_a_bare_repository() {
    check(
        "git clone -q --bare . ~/.bare; cp -r .git/lfs ~/.bare; cd; echo 'gitdir: ./.bare' >.git
        git worktree add -q tree main; git -C tree submodule -q update --init",
    );
}

#[test]
fn git_that_only_reads_works_at_read() {
    let Some(user) = User::new() else { return };
    furnish(&user);
    user.sh("echo changed >data.bin; echo changed >lib/code; touch file").exits(0);
    let script = "exec 2>&1; git status; git diff; git log --stat; git blame file
        git submodule status; git lfs ls-files; git stash list; git grep one";
    assert_eq!(user.fenced("--level read", script).exits(0).out, user.sh(script).exits(0).out);
}

#[test]
fn a_switch_changes_the_agents_tracked_settings_too() {
    let Some(user) = User::new() else { return };
    let script = "mkdir .claude; echo '{}' >.claude/settings.json; git add .; git commit -qm one; git switch -qc other
        echo '{\"model\": \"other\"}' >.claude/settings.json; git commit -qam two; git switch -q main";
    user.sh(script).exits(0);
    assert_eq!(user.fenced("--level work", "git switch -q other 2>&1; git status --porcelain").exits(0).out, "");
    assert_holds(&user.read(user.work.join(".claude/settings.json")), &["other"]);
}
