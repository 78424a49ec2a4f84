//! `--hide-secrets`, in each kind of fence, as an ordinary user.

use muster_testbed::{TestEnv, program};

use crate::linux::{abi, allows_namespace, drop_root};
use crate::{fenced, task, test_env, texts};

const STORES: [&str; 13] = [
    ".ssh/id_ed25519",
    ".gnupg/private-keys-v1.d/a.key",
    ".aws/credentials",
    ".config/gh/hosts.yml",
    ".docker/config.json",
    ".git-credentials",
    ".cargo/credentials.toml",
    ".mozilla/firefox/profile/cookies.sqlite",
    ".bash_history",
    ".claude/.credentials.json",
    ".codex/auth.json",
    ".local/share/opencode/auth.json",
    ".gemini/oauth_creds.json",
];
const OPEN: [&str; 4] = [".ssh/config", ".ssh/id_ed25519.pub", ".ssh/known_hosts", ".profile"];
/// Prints the name of each file in the home and each process's environment that shows a secret.
const SEARCH: &str = "grep -rsl made''-up ~ /proc/[0-9]*/environ || true";

/// Runs `case` in each kind of fence that this system has. It is told whether that has a mount namespace.
fn in_each_fence(case: impl Fn(&mut TestEnv, &str, bool)) {
    for (keys, needs_namespace, needs_landlock) in
        [("", true, false), ("namespace = false", false, true), ("landlock_abi = 0", true, false)]
    {
        let mut env = test_env();
        for store in STORES {
            env.write(env.home().join(store), "made-up\n");
        }
        for file in OPEN {
            env.write(env.home().join(file), "# open\n");
        }
        let config = format!("level = 'work'\n[fence]\n{keys}\n");
        env.config(&config);
        env.set("DEPLOY_TOKEN", "made-up");
        env.set("DATABASE_URL", "postgres://app:made-up@db/shop");
        drop_root(&mut env);
        if (!needs_namespace || allows_namespace(&env)) && (!needs_landlock || abi() >= 2) {
            case(&mut env, &config, needs_namespace);
        }
    }
}

#[test]
fn no_store_and_no_key_in_a_variable_can_be_read() {
    in_each_fence(|env, config, _| {
        env.write("dotfiles/netrc", "made-up");
        env.sh("ln -s ../dotfiles/netrc ~/.netrc").exits(0);
        assert!(fenced(env, "", SEARCH).out.lines().count() > STORES.len());
        let script = format!(
            "{SEARCH}; grep -s made''-up ../dotfiles/netrc; cd; cat {}; echo new >$TMPDIR/a; cat $TMPDIR/a",
            OPEN.join(" ")
        );
        assert_eq!(
            task(env, "shell --hide-secrets", &script)["answer"],
            "# open\n".repeat(OPEN.len()) + "new",
            "{config}"
        );
        let hidden = env.ok("run shell --hide-secrets --dry-run")["hidden"].take();
        assert_eq!(texts(&hidden["variables"]), ["DATABASE_URL", "DEPLOY_TOKEN"]);
        assert_eq!(texts(&hidden["paths"]).len(), STORES.len() + 1, "{hidden}");
    });
}

#[test]
fn a_store_that_is_replaced_or_made_later_stays_hidden() {
    in_each_fence(|env, config, _| {
        if config.contains("landlock_abi") || abi() < 2 {
            return;
        }
        env.ok("run shell --name a --hide-secrets");
        env.sh("cd; echo made-up >new; mv new .git-credentials; echo made-up >.pgpass").exits(0);
        assert_eq!(env.ok_with("send a --wait", &[SEARCH])["answer"], "", "{config}");
    });
}

#[test]
fn one_path_or_variable_can_be_revealed() {
    in_each_fence(|env, config, _| {
        env.config(&format!("{config}hide_secrets = true\nreveal = ['~/.aws']"));
        let found = fenced(
            env,
            "--reveal DEPLOY_TOKEN --reveal ~/.ssh/id_ed25519",
            "cd; grep -rsl made''-up . | sort; env | grep made''-up",
        );
        assert_eq!(found.out, "./.aws/credentials\n./.ssh/id_ed25519\nDEPLOY_TOKEN=made-up\n", "{config}");
    });
}

#[test]
fn a_secret_inside_a_grant_is_hidden_or_the_launch_is_refused() {
    in_each_fence(|env, _, has_namespace| {
        let script = "mv ~/.config/gh ~/.config/moved 2>&- || grep -rs made''-up ~/.config || true";
        let ran = fenced(env, "--hide-secrets --writable ~/.config", script);
        match has_namespace {
            true => assert_eq!(ran.exits(0).out, ""),
            false => _ = ran.fails_with(&[".config/gh", "mount namespace"]),
        }
    });
}

#[test]
fn signing_through_ssh_agent_still_works_and_npm_keeps_its_registry() {
    let Some(_) = program("ssh-agent") else { return };
    in_each_fence(|env, config, _| {
        env.config(&format!("{config}sockets = ['ssh-agent']"));
        env.init_git();
        env.write("home/.npmrc", "registry=https://npm.test/\n//npm.test/:_authToken=made-up\n");
        env.sh("ssh-keygen -qt ed25519 -N '' -f ~/.ssh/signing; git config --global gpg.format ssh").exits(0);
        env.sh("git config --global user.signingkey ~/.ssh/signing").exits(0);
        let inside = "! cat ~/.ssh/signing && git commit -qS --allow-empty -m signed && cat $NPM_CONFIG_USERCONFIG";
        let link = "ln -s $SSH_AUTH_SOCK ~/.ssh/agent; SSH_AUTH_SOCK=~/.ssh/agent";
        let script = format!("{link}; ssh-add -q ~/.ssh/signing; muster sandbox --hide-secrets -- sh -c '{inside}'");
        let ran = muster_testbed::Finished::of(env.command("ssh-agent").args(["sh", "-ec", &script]));
        assert_eq!(ran.exits(0).out, "registry=https://npm.test/\n");
        assert!(env.sh("git cat-file commit HEAD").out.contains("SSH SIGNATURE"));
    });
}

#[test]
fn a_filter_that_the_agent_gave_its_repository_reads_no_secret_either() {
    in_each_fence(|env, config, _| {
        env.init_git();
        let filter = "git config filter.x.clean 'cat - ~/.aws/credentials || true'; echo '* filter=x' >.gitattributes; echo work >new";
        task(env, "shell --name a --git private --hide-secrets", filter);
        let diff = env.run("diff a").exits(0).out;
        assert!(diff.contains("+work") && !diff.contains("made-up"), "{config}{diff}");
    });
}
