//! Systems that have less than the newest kernel, imitated here. `cargo xtask vm` runs some of these on real ones.

use std::os::unix::process::CommandExt;

use muster_testbed::{Finished, does_not_apply, program};
use nix::libc;
use serde_json::json;

use crate::linux::{allows_namespace, has_gap, is_root, needs_fence, needs_namespace};
use crate::{fenced, task, test_env, text};

const DEBIAN_12_IN_DOCKER: &str = "[fence]\nlandlock_abi = 2\nnamespace = false";
const NO_FENCE: &str = "[fence]\nlandlock_abi = 0\nnamespace = false";

#[test]
fn a_shell_task_is_confined() {
    let env = test_env();
    let Some(()) = needs_fence(&env) else { return };
    let record = env.ok("run shell --kind task --wait --prompt 'uname; touch x || echo confined'");
    assert_eq!(record["enforcement"], "kernel");
    assert!(text(&record["answer"]).starts_with("Linux") && text(&record["answer"]).trim().ends_with("confined"));
}

fn holds_a_confined_conversation(agent: &str, config: &str) {
    let mut env = test_env();
    let Some((_model_guard, ())) = env.with_all_agents().zip(needs_fence(&env)) else { return };
    env.config(&format!("launch_timeout_sec = 300\n{config}"));
    let prompt = "%%run touch made; touch ../escaped%%";
    let record =
        env.ok_with("run --name a --level work --fence muster --wait --timeout 280 --prompt", &[prompt, agent]);
    assert_eq!(record["enforcement"], "kernel");
    assert!(env.work.join("made").exists() && !env.path("escaped").exists(), "{record}");
    assert_eq!(env.ok("send a --wait '%%say again%%'")["answer"], "again");
}

#[test]
fn an_agent_holds_a_confined_conversation_on_this_system() {
    holds_a_confined_conversation("codex", "");
}

#[test]
fn each_agent_holds_a_confined_conversation_behind_the_guard() {
    ["claude", "codex", "opencode"]
        .into_iter()
        .for_each(|agent| holds_a_confined_conversation(agent, DEBIAN_12_IN_DOCKER));
}

#[test]
fn each_agent_holds_a_confined_conversation_without_landlock() {
    let config = "[fence]\nlandlock_abi = 0";
    if needs_namespace(&test_env()).is_some() {
        ["claude", "codex", "opencode"].into_iter().for_each(|agent| holds_a_confined_conversation(agent, config));
    }
}

#[test]
fn behind_the_guard_everyday_servers_work_and_a_swapped_address_reaches_nothing() {
    let Some(_) = program("tmux").and(program("node")) else { return };
    let env = test_env();
    env.config(DEBIAN_12_IN_DOCKER);
    let outside = std::os::unix::net::UnixListener::bind(env.path("outside")).unwrap();
    outside.set_nonblocking(true).unwrap();
    env.write("guarded.py", include_str!("guarded.py"));
    let node = "const s = net.createServer(c => c.end('node')).listen('s.sock', () => \
                net.connect('s.sock').on('data', d => { console.log(`${d}`); s.close() }))";
    let script = format!(
        "tmux -S $TMPDIR/t new -d cat; tmux -S $TMPDIR/t display -p tmux; tmux -S $TMPDIR/t kill-server
         node -e \"{}\"; python3 ../guarded.py {}",
        node.replace('$', "\\$").replace('`', "\\`"),
        env.path("outside").display()
    );
    assert_eq!(fenced(&env, "--level work", &script).exits(0).out, "tmux\nnode\npython\n");
    assert!(outside.accept().is_err());
    assert!(!has_gap(&task(&env, "shell", "true"), "unix-sockets"));
}

#[test]
fn with_no_fence_worktrees_work_where_no_confined_agent_has() {
    let env = test_env();
    env.init_git();
    task(&env, "shell --name confined --level work --worktree confined", "echo two >file");
    env.config(NO_FENCE);
    task(&env, "shell --name plain --level normal --worktree plain", "echo two >file");
    assert!(env.run("diff plain").exits(0).out.contains("+two"));
    env.run("diff confined").fails_with(&["only inside its fence"]);

    env.config("");
    task(&env, "shell --level work --worktree plain", "true");
    env.config(NO_FENCE);
    env.run("diff plain").fails_with(&["only inside its fence"]);
    env.config("");
}

#[test]
fn a_container_that_shares_the_home_ends_nothing_outside_it() {
    let env = test_env();
    let user = if is_root() { "" } else { "--user --map-current-user" };
    let contained = format!("unshare {user} --pid --fork --mount-proc");
    if env.sh(&format!("{contained} true")).code != 0 {
        return does_not_apply("this system allows no pid namespace").unwrap_or(());
    }
    let outer = env.ok("run shell --name outer");
    let inside = |script: &str| env.sh(&format!("{contained} sh -ec '{script}'"));
    assert_eq!(inside("muster show outer").json()["state"], "idle");
    inside("muster stop outer").fails_with(&["another container", "Stop it from there"]);
    inside("muster stop --all; muster prune; muster run shell --name inner --kind task --prompt \"sleep 1000\"")
        .exits(0);
    assert!(std::path::Path::new(text(&outer["scratch"])).exists());
    assert_eq!(env.ok("send outer --wait 'echo alive'")["turn"], json!({"outcome": "completed"}));
    // That container ended with its first process.
    assert_eq!(env.ok("show inner")["end_reason"], "lost");
}

#[test]
fn a_home_that_another_machine_is_using_is_refused() {
    let env = test_env();
    task(&env, "shell", "true");
    let users = std::fs::File::open(env.muster_home().join("registry.users")).unwrap();
    // No boot of this machine has the first byte.
    let lock = libc::flock { l_type: libc::F_RDLCK as _, l_whence: 0, l_start: 0, l_len: 1, l_pid: 0 };
    nix::fcntl::fcntl(&users, nix::fcntl::FcntlArg::F_OFD_SETLK(&lock)).unwrap();
    env.run("list").fails_with(&["in use on another machine", "MUSTER_HOME"]);
}

#[test]
fn a_project_on_a_windows_drive_can_be_written() {
    let Some(dir) = std::env::var_os("MUSTER_TEST_9P") else {
        return does_not_apply("only `cargo xtask vm` has a 9P file system").unwrap_or(());
    };
    let env = test_env();
    let ran =
        env.run_with("run shell --kind task --level work --wait --prompt 'touch x' --cwd", &[dir.to_str().unwrap()]);
    match allows_namespace(&env) {
        // Only the fence of mounts has this gap here.
        true => assert!(ran.exits(0).json()["fence"]["gaps"].as_array().unwrap().contains(&"unix-sockets".into())),
        false => drop(ran.fails_with(&["Landlock", "9P"])),
    }
}

#[test]
fn the_self_test_fails_when_a_part_of_the_fence_does_nothing() {
    for (call, failure) in
        [(libc::SYS_seccomp, "fence at read: network"), (libc::SYS_landlock_restrict_self, "fence at read")]
    {
        let env = test_env();
        let mut command = env.muster("doctor --self-test", &[]);
        // SAFETY: it makes only system calls.
        unsafe { command.pre_exec(move || pretend_to_succeed(call)) };
        let found = Finished::of(&mut command).exits(1).json();
        let is_it = |check: &serde_json::Value| check["name"] == failure && check["verdict"] == "problem";
        assert!(found["checks"].as_array().unwrap().iter().any(is_it), "{found}");
    }
}

/// Makes a system call return 0 without doing anything, in this process and all that it starts. It does so only where
/// the second argument, the flags, is 0: a `seccomp` that asks for a listener must give one.
fn pretend_to_succeed(call: libc::c_long) -> std::io::Result<()> {
    let step = |code: u32, jf, k| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let mut steps = [
        step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        step(libc::BPF_JMP | libc::BPF_JEQ | libc::BPF_K, 3, call as u32),
        step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, std::mem::offset_of!(libc::seccomp_data, args) as u32 + 8),
        step(libc::BPF_JMP | libc::BPF_JEQ | libc::BPF_K, 1, 0),
        step(libc::BPF_RET, 0, libc::SECCOMP_RET_ERRNO),
        step(libc::BPF_RET, 0, libc::SECCOMP_RET_ALLOW),
    ];
    let program = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    nix::sys::prctl::set_no_new_privs()?;
    // SAFETY: the call only reads `program` and its steps.
    let status = unsafe { libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &raw const program) };
    Ok(nix::Error::result(status).map(drop)?)
}
