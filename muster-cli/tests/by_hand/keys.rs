//! The manual's recipes for signed commits and for git over ssh.

use std::process::{Child, Stdio};

use muster_testbed::{Sshd, does_not_apply, eventually};

use crate::assert_holds;
use crate::home::User;

/// The line of the manual that names `socket`, as a config file.
fn recipe(socket: &str) -> String {
    let page = include_str!("../../../docs/tools.md");
    let line = page.lines().find(|line| line.starts_with(&format!("sockets = [\"{socket}\"]")));
    format!("[fence]\n{}\n", line.expect("the manual has it"))
}

/// An ssh-agent that holds the only copy of the key whose public half is `~/.ssh/id.pub`.
struct SshAgent(Child);

impl SshAgent {
    fn start(user: &mut User) -> Self {
        // Beside the runtime directory's other sockets, where a desktop puts it.
        let (runtime_dir, socket) = (user.path("run"), user.path("run/gcr/ssh"));
        user.write("run/gcr/.keep", "");
        let agent = Self(user.command("ssh-agent").arg("-Da").arg(&socket).stdout(Stdio::null()).spawn().unwrap());
        eventually("ssh-agent to listen", || socket.exists().then_some(()));
        user.set("XDG_RUNTIME_DIR", runtime_dir);
        user.set("SSH_AUTH_SOCK", socket);
        user.sh("mkdir ~/.ssh; cd ~/.ssh; ssh-keygen -qt ed25519 -N '' -f id; ssh-add -q id; rm id").exits(0);
        agent
    }
}

impl Drop for SshAgent {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).expect("it is a child");
    }
}

#[test]
fn a_commit_is_signed_with_a_key_in_ssh_agent() {
    let Some(mut user) = User::new() else { return };
    let _agent_guard = SshAgent::start(&mut user);
    user.home_file(
        ".gitconfig.local",
        "[gpg]\nformat = ssh\n[gpg \"ssh\"]\nallowedSignersFile = ~/.ssh/signers\n\
         [user]\nsigningKey = ~/.ssh/id.pub\n[commit]\ngpgSign = true\n",
    );
    user.sh("echo alice@example.invalid $(cat ~/.ssh/id.pub) >~/.ssh/signers").exits(0);
    let explain = || user.sh("muster sandbox --level work --explain $SSH_AUTH_SOCK 2>&1 || true").out;
    let before = explain();
    assert_holds(&before, &["socket"]);
    for config in [recipe("ssh-agent"), "[fence]\nsockets = ['$SSH_AUTH_SOCK']\n".to_owned()] {
        user.config(&config);
        user.fenced("--level work", "git commit -q --allow-empty -m signed").exits(0);
        user.sh("git verify-commit HEAD").exits(0);
        assert_ne!(explain(), before);
    }
}

#[test]
fn a_commit_is_signed_by_gpg_agent() {
    let Some(user) = User::new() else { return };
    user.sh("gpg --batch --passphrase '' --quick-generate-key 'Alice <alice@example.invalid>' ed25519; gpg -k")
        .exits(0);
    // It is not running when the launch is made.
    user.sh("gpgconf --kill all").exits(0);
    user.config(&recipe("gpg-agent"));
    let signed = user.fenced("--level work", "git commit -qS --allow-empty -m signed");
    let verified = user.sh("git verify-commit HEAD");
    user.sh("gpgconf --kill all").exits(0);
    signed.exits(0);
    verified.exits(0);
}

#[test]
fn git_fetches_over_ssh() {
    let Some(mut user) = User::new() else { return };
    let _agent_guard = SshAgent::start(&mut user);
    let Some(sshd) = Sshd::start(&user) else { return };
    user.write("authorized_keys", user.read(user.home().join(".ssh/id.pub")));
    // ssh takes the home from the user database, so it is told where this one's known hosts are.
    let ssh = format!("ssh -o BatchMode=yes -o UserKnownHostsFile={}", user.path("known_hosts").display());
    let script = format!(
        "git clone -q . ~/remote; git -C ~/remote commit -q --allow-empty -m fetched
        git config core.sshCommand '{ssh}'; git remote add origin ssh://127.0.0.1:{}$HOME/remote",
        sshd.port
    );
    user.sh(&script).exits(0);
    user.config(&recipe("ssh-agent"));
    let fetch = "git fetch -q; git log -1 --format=%s origin/main";
    let fenced =
        user.run_with("run shell --kind task --level work --worktree --wait --prompt", &[fetch]).exits(0).json();
    assert_eq!(crate::text(&fenced["answer"]).trim(), user.sh(fetch).exits(0).out.trim());
}

/// In a user namespace root's files seem to be nobody's, and ssh refuses a config of another user.
#[test]
fn ssh_reads_the_files_that_the_systems_config_includes() {
    if !nix::unistd::geteuid().is_root() {
        return does_not_apply("only root can give the test a file in /etc/ssh/ssh_config.d").unwrap_or(());
    }
    let Some(user) = User::new() else { return };
    assert_holds(&user.fenced("--level work", "ssh -TG 127.0.0.1").exits(0).out, &["serveraliveinterval 321"]);
}
