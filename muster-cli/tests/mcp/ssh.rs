//! A requester on another machine: a real sshd, with `muster mcp` as each key's forced command.

use muster_testbed::{Finished, Sshd, TestEnv};
use serde_json::json;

use crate::client::Client;
use crate::install::documented;
use crate::requesters::enrol;
use crate::server::{drive_with_sdk, held_task};
use crate::{assert_holds, each, test_env};

/// The hosts `laptop`, `desktop` and `unlisted` of the file `ssh_config` log in with a key each; `stranger`'s is not authorized.
fn start_sshd(env: &TestEnv) -> Option<Sshd> {
    let sshd = Sshd::start(env)?;
    env.sh("cd ..; for key in laptop desktop unlisted stranger; do ssh-keygen -qt ed25519 -N '' -f $key; done")
        .exits(0);
    let forced = documented("restrict,command=").split(" ssh-ed25519").next().unwrap();
    let forced = forced.replace("/usr/local/bin/muster", &env.muster.to_string_lossy());
    let line = |name: &str| format!("{} {}", forced.replace("laptop", name), env.read(format!("{name}.pub")));
    env.write("authorized_keys", ["laptop", "desktop", "unlisted"].map(line).concat());
    let (root, port) = (env.path("").display().to_string(), sshd.port);
    env.write(
        "ssh_config",
        format!(
            "HostName 127.0.0.1\nPort {port}\nIdentityFile {root}%n\nIdentitiesOnly yes\nIdentityAgent none\n\
             UserKnownHostsFile {root}known_hosts\nBatchMode yes\nRequestTTY no\n"
        ),
    );
    Some(sshd)
}

fn ssh(env: &TestEnv, who: &str) -> std::process::Command {
    let mut command = env.command("ssh");
    command.arg("-F").arg(env.path("ssh_config")).arg(who);
    command
}

#[test]
fn the_official_client_launches_talks_to_and_stops_a_session_through_ssh() {
    let env = test_env();
    enrol(&env, "");
    let Some(_sshd) = start_sshd(&env) else { return };
    env.ok("run shell --name local");
    let Some(seen) = drive_with_sdk(&env, &["ssh", "-F", "../ssh_config", "laptop"]) else { return };
    assert_eq!(seen["run"]["requester"], json!({"authority": "ssh", "subject": "laptop"}));
    assert_eq!(seen["run"]["enforcement"], "kernel");
}

#[test]
fn the_key_decides_who_calls_and_a_launch_outlives_the_connection() {
    let env = test_env();
    enrol(&env, "");
    let Some(_sshd) = start_sshd(&env) else { return };
    let mut laptop = Client::start(ssh(&env, "laptop")).greeted();
    laptop.ok("run", held_task());
    laptop.begin("wait", json!({"id": "held"}));
    laptop.progress("wait");
    drop(laptop);

    let mut with_own_command = ssh(&env, "desktop");
    with_own_command.arg("muster mcp --allow-launch");
    assert_eq!(Client::start(with_own_command).greeted().ok("list", json!({})), json!([]));
    assert_holds(&Finished::of(&mut ssh(&env, "stranger")).exits(255).err, "Permission denied");
    Finished::of(&mut ssh(&env, "unlisted")).fails_with(&["ssh:unlisted is not enrolled"]);

    let mut laptop = Client::start(ssh(&env, "laptop")).greeted();
    assert_eq!(each(&laptop.ok("list", json!({})), "state"), ["running"]);
    env.write("work/go", "");
    assert_eq!(laptop.ok("wait", json!({"id": "held"}))["exit_code"], 0);
}
