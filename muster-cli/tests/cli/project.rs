//! `.muster.toml`, and `muster init`.

use muster_testbed::Terminal;

use crate::worktrees::{checkout, work};
use crate::{test_env, text};

#[test]
fn init_writes_what_the_project_needs_and_overwrites_nothing() {
    let env = checkout();
    let project =
        "printf '.env*\\nnode_modules\\n*.local.json\\nbuilt\\n' >.gitignore; mkdir -p 'web [1]' node_modules/x
        touch pnpm-lock.yaml package-lock.json go.sum 'web [1]/index'; git add .; git commit -qm project
        touch .env .env.production 'web [1]/app.local.json' node_modules/x/.env built";
    env.sh(project).exits(0);
    for tool in ["pnpm", "go"] {
        env.install(tool, &format!("#!/bin/sh\necho {tool} \"$@\" >>built"));
    }
    assert_eq!(env.ok("init --dry-run --yes")["project"]["written"], false);
    let result = env.sh("cd 'web [1]'; muster init").exits(0).json();
    assert_eq!(text(&result["project"]["text"]), env.read("work/.muster.toml"));
    assert!(!env.muster_home().join("config.toml").exists());

    let record = work(&env, "a", "cat built; git status --porcelain --ignored");
    let expected = "pnpm install --frozen-lockfile\ngo mod download\n!! .env\n!! built\n!! \"web [1]/app.local.json\"";
    assert_eq!((text(&record["answer"]), text(&record["worktree"]["git"])), (expected, "private"));

    env.write("work/.muster.toml", "# mine\n");
    assert_eq!(env.ok("init --yes")["user"]["written"], true);
    assert_eq!(env.ok("run shell --dry-run")["level"], "work");
    env.config("# mine\n");
    env.ok("init --yes");
    assert_eq!(env.read("work/.muster.toml") + &env.read("home/.muster/config.toml"), "# mine\n# mine\n");
    test_env().run("init").fails_with(&["not in a git checkout"]);
}

#[test]
fn init_asks_a_person_before_it_writes_their_config() {
    let env = checkout();
    for (answer, is_written) in [("\r", false), ("Y\r", true)] {
        let terminal = Terminal::open(&env, "muster init");
        assert!(terminal.until("Write it?").contains("idle_timeout"));
        terminal.write(answer);
        terminal.until("[exit 0]");
        assert_eq!(env.muster_home().join("config.toml").exists(), is_written);
    }
}

#[test]
fn any_other_key_is_refused_by_name() {
    let env = checkout();
    for (file, words) in [
        ("level = 'open'", "may not set `level`"),
        ("[notify]\ncommand = 'touch x'", "may not set `notify`"),
        ("[fence]\nwritable = ['/']", "may not set `fence`"),
        ("[worktree]\nsetpu = 'x'", "Did you mean `setup`"),
        ("[worktree]\ngit = 'mine'", "shared, private"),
        ("\n[worktree", "line 2"),
    ] {
        env.write("work/.muster.toml", file);
        env.run("run shell --worktree").fails_with(&[".muster.toml", words]);
    }
    env.sh("echo secret >~/secret; ln -sf ~/secret .muster.toml").exits(0);
    env.run("run shell --worktree").fails_with(&["leads outside the checkout"]);
}

#[test]
fn it_is_read_from_the_checkout_and_cannot_take_private_git_away() {
    let mut env = checkout();
    env.config("[worktree]\ngit = 'private'\nsetup = 'echo users >ran'");
    env.write(
        "work/.muster.toml",
        "\u{feff}[Worktree]\r\ngit = 'Shared'\r\nsetup = 'echo projects >ran; ! touch ~/escaped'\r\n",
    );
    let record = work(
        &env,
        "a",
        "cat ran; printf '[worktree]\\nsetup = \"echo agents >ran\"' >.muster.toml; git add .muster.toml; git commit -qm mine",
    );
    assert_eq!((text(&record["answer"]), text(&record["worktree"]["git"])), ("projects", "private"));
    env.work = text(&record["cwd"]).into();
    assert_eq!(work(&env, "b", "cat ran")["answer"], "projects");
}

#[test]
fn copy_reaches_nothing_outside_the_checkout() {
    let env = checkout();
    env.sh(
        "mkdir ~/keys real; echo secret >~/keys/id; ln -s ~/keys out; ln -s real in; ln -s . loop; echo ok >real/id",
    )
    .exits(0);
    let copying = |patterns: &str| env.write("work/.muster.toml", format!("[worktree]\ncopy = {patterns}"));
    for pattern in ["../home/keys/id", "~/keys/id", "/etc/passwd", "out/id"] {
        copying(&format!("['{pattern}']"));
        env.run("run shell --git private").fails_with(&[pattern, "outside the checkout"]);
    }
    copying("['**/id', '*/id', 'out', '.git/config', '.gi*/HEAD']");
    let record = work(&env, "a", "find . -type f -o -type l | sort | xargs; grep -r secret .; cat in/id");
    assert_eq!(record["answer"], "./.git ./file ./in/id ./out ./real/id\nok");
}

#[test]
fn init_proposes_the_projects_test_command() {
    let env = checkout();
    let proposed = || crate::text(&env.ok("init --dry-run")["project"]["text"]).to_owned();
    assert!(proposed().contains("\n# check = "));
    env.write("work/package.json", r#"{"scripts": {"test": "node --test"}}"#);
    assert!(proposed().contains("\ncheck = \"npm test\""));
    env.write("work/Makefile", "test:\n\ttrue\n");
    assert!(proposed().contains("\ncheck = \"make test\""));
}
