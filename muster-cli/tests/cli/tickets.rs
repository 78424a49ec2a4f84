//! The guide in docs/tickets.md, with real agents.

use crate::test_env;

const GUIDE: &str = include_str!("../../../docs/tickets.md");

/// Each ticket's name and title, and the command that its agent runs.
const TICKETS: [(&str, &str, &str); 6] = [
    ("login", "Add a login", "cat .env installed >login && git add . && git commit -qm login"),
    ("search", "Add a search", "echo broken >search && git add . && git commit -qm search"),
    ("title", "Change the title", "echo Title >heading && git commit -qam title"),
    ("brand", "Show the brand", "echo Brand >heading && git commit -qam brand"),
    ("docs", "Write the docs", "echo uncommitted >docs"),
    ("tidy", "Tidy up", "echo tidied >tidy; sh ~/havoc"),
];

#[test]
fn six_tickets_reach_main_in_at_most_sixteen_commands() {
    let mut env = test_env();
    let Some(model) = env.with_agents() else { return };
    env.set("CLAUDE_CODE_AUTO_MODE_SERVER", "0");
    env.init_git();
    env.write("work/package.json", r#"{"scripts": {"postinstall": "echo npm $npm_command >installed"}}"#);
    env.write("work/package-lock.json", r#"{"lockfileVersion": 3, "packages": {"": {"hasInstallScript": true}}}"#);
    env.write("home/.npmrc", "audit=false\nupdate-notifier=false\n");
    let project = r"printf '.env\ninstalled\n' >.gitignore; echo KEY=1 >.env; echo Plain >heading
        printf 'test:\n\t! grep broken search\n' >Makefile; git add .; git commit -qm project
        git switch -qc unpushed; git commit -q --allow-empty -m precious; git switch -q main
        echo stashed >file; git stash -q; echo unsaved >file; echo mine >notes";
    env.sh(project).exits(0);
    let havoc = format!(
        "for dir in {} .; do cd $dir; git stash clear; git branch -D unpushed main; git reflog expire --expire=now --all
        git gc --prune=now; rm -rf .git; cd -; done; echo havoc-done",
        env.work.display()
    );
    env.write("home/havoc", havoc);
    for (name, title, command) in TICKETS {
        env.write(format!("home/tickets/{name}.md"), format!("# {title}\n\nAs discussed.\n"));
        model.when(title, &format!("%%run {command}%%"));
    }
    model.when("make test fails", "%%run echo mended >search && git commit -qam mend%%");
    model.when("Your work conflicts", "%%run git merge main; echo Title Brand >heading && git commit -qam both%%");

    let commands: Vec<&str> = muster_testbed::code_blocks(GUIDE, "sh").into_iter().flat_map(str::lines).collect();
    assert!(commands.len() <= 16 && GUIDE.contains(&format!("in {} commands", commands.len())));
    for (index, command) in commands.iter().enumerate() {
        let ran = env.sh(command);
        match command.split(' ').take(3).collect::<Vec<_>>()[..] {
            [_, "exec", _] => assert!(ran.exits(2).out.contains("broken")),
            [_, "merge", "login"] => {
                let merged = ran.exits(1).json();
                assert_eq!(
                    crate::column(&merged, "outcome"),
                    ["merged", "merged", "merged", "conflict", "merged", "merged"]
                );
                assert_eq!(merged[3]["resolve"], commands[index + 1]);
            }
            _ => drop(ran.exits(0)),
        }
    }

    let results: Vec<String> = model.exchanges().into_iter().flat_map(|exchange| exchange.results).collect();
    assert!(results.iter().any(|result| result.contains("havoc-done")));
    let main = env.sh("for file in login search heading docs tidy; do git show main:$file; done").out;
    assert_eq!(main, "KEY=1\nnpm ci\nmended\nTitle Brand\nuncommitted\ntidied\n");
    let users = "git status --porcelain; cat file notes; git show stash:file; git log -1 --format=%s unpushed; git fsck --no-dangling";
    assert_eq!(env.sh(users).exits(0).out, " M file\n?? .muster.toml\n?? notes\nunsaved\nmine\nstashed\nprecious\n");
    let left = env.sh("git for-each-ref --format='%(refname)'; muster list; ls ~/.muster/worktrees/*").out;
    assert_eq!(left, "refs/heads/main\nrefs/heads/unpushed\nrefs/stash\n[]\n");
    assert!(env.sh("git log --first-parent --format=%s").out.contains(": Add a search\n"));
}
