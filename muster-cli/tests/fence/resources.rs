//! Memory, processors and processes. A cgroup holds them only in a virtual machine; anywhere else the watchdog does.

use std::path::Path;

use muster_testbed::{Terminal, TestEnv, does_not_apply, eventually, is_alive, signal};
use nix::sys::signal::Signal::SIGKILL;
use serde_json::{Value, json};

use crate::{fenced, test_env, text};

/// `tail` keeps a whole line, so this takes 400 MB.
const GREEDY: &str = "head -c 400M /dev/zero | tail >/dev/null";

fn has_cgroups() -> bool {
    std::env::var_os("MUSTER_TEST_CGROUPS").is_some()
}

fn configure(env: &TestEnv, limits: &str) {
    let by = if has_cgroups() { "" } else { "by = 'watchdog'" };
    env.config(&format!("level = 'work'\n[limits]\n{by}\n{limits}"));
}

fn limited() -> TestEnv {
    let env = test_env();
    configure(&env, "");
    env
}

fn with_cgroups() -> Option<TestEnv> {
    has_cgroups().then(limited).or_else(|| does_not_apply("only `cargo xtask vm` makes cgroups"))
}

fn ask(env: &TestEnv, id: &str, line: &str) -> String {
    text(&env.run_with("send --wait --timeout 100", &[id, line]).json()["answer"]).to_owned()
}

fn cgroup_of(pid: &Value) -> String {
    let line = std::fs::read_to_string(format!("/proc/{pid}/cgroup")).unwrap();
    format!("/sys/fs/cgroup{}", line.trim().trim_start_matches("0::"))
}

#[test]
fn a_greedy_command_is_killed_and_the_session_goes_on() {
    let env = limited();
    env.ok("run shell --name a --memory 100M");
    env.ok("run shell --name beside");
    assert!(ask(&env, "a", &format!("{GREEDY}; echo status $?")).ends_with("status 137"));
    assert_eq!([ask(&env, "a", "echo alive"), ask(&env, "beside", "echo alive")], ["alive", "alive"]);
    let limits = env.until("a", |record| record["limits"]["memory_kills"].as_u64() > Some(0))["limits"].take();
    assert_eq!(limits["by"], if has_cgroups() { "cgroup" } else { "watchdog" });
    assert!(limits["memory"] == 100 << 20 && limits["peak_memory"].as_u64() > Some(90 << 20), "{limits}");
    let screen = Terminal::open(&env, "muster top").until("% cpu");
    assert!(screen.contains("MEM   CPU") && screen.contains("killed for memory"), "{screen}");
}

#[test]
fn an_agent_that_is_killed_ends_for_memory_and_is_not_retried() {
    let env = limited();
    let line = "run shell --kind task --name a --memory 60M --retries 1 --wait --prompt";
    let ended = env.run_with(line, &["x=$(head -c 400M /dev/zero | tr '\\0' x)"]).exits(1);
    let record = ended.json();
    assert_eq!(
        [&record["end_reason"], &record["verdict"], &record["retries"]],
        [&json!("memory"), &json!("failed"), &Value::Null]
    );
    assert!(ended.err.contains("limit of 60M"), "{ended:?}");
    let event: Value = env.run("events").out.lines().last().unwrap().parse().unwrap();
    assert!(event["end_reason"] == "memory" && event.get("is_out_of_memory").is_none(), "{event}");
    assert_eq!(env.ok("resume a --memory 1G --wait --prompt true")["limits"]["memory"], 1 << 30);
}

#[test]
fn a_check_a_sandbox_and_an_exec_are_held_too() {
    let env = limited();
    let checked = env.run_with("run shell --kind task --name a --memory 100M --prompt true --wait --check", &[GREEDY]);
    let record = checked.exits(4).json();
    assert_eq!([&record["check"]["exit_code"], &record["end_reason"]], [&json!(137), &json!("exit")]);
    assert!(fenced(&env, "--memory 100M", GREEDY).exits(137).err.contains("killed at the limit on memory"));
    env.run_with("exec a -- sh -c", &[GREEDY]).exits(137);
    env.run_with("exec a --memory 900M -- sh -c", &[GREEDY]).exits(0);
}

#[test]
fn processes_are_limited_and_the_session_goes_on() {
    let env = limited();
    env.ok("run shell --name a --max-processes 20");
    ask(&env, "a", "sh -c 'for n in $(seq 100); do sleep 1000 & done; kill -9 0' 2>&-");
    env.ok_with("send a", &["sh -c 'for n in $(seq 100); do sleep 1000 & done; wait'"]);
    env.until("a", |record| record["limits"]["processes_refused"].as_u64() > Some(0));
    eventually("the limit", || {
        (env.processes().iter().filter(|(_, argv)| argv.starts_with("sleep")).count() < 20).then_some(())
    });
    assert!(ask(&env, "a", "echo alive").contains("alive"));
}

#[test]
fn a_project_can_only_lower_the_users_limits_and_bad_ones_are_refused() {
    let env = limited();
    env.init_git();
    configure(&env, "memory = '2 GB'\nmax_processes = 500");
    env.write("work/.muster.toml", "[limits]\nmemory = '8G'\nmax_processes = 100");
    let limits = |flags: &str| env.ok(&format!("run shell --dry-run {flags}"))["limits"].take();
    assert_eq!(
        [&limits("")["memory"], &limits("")["max_processes"], &limits("--memory 3g")["memory"]],
        [2 << 30, 100, 3_u64 << 30]
    );
    for (flags, word) in [
        ("--memory 512", "`512`"),
        ("--memory -1G", "`-1G`"),
        ("--cpus 0", "`cpus` is 0"),
        ("--max-processes 0", "`max_processes` is 0"),
    ] {
        let refused = env.run(&format!("run shell {flags}"));
        assert!(refused.code != 0 && refused.err.contains(word), "{refused:?}");
    }
    env.write("work/.muster.toml", "[limits]\ncgroup = '/'");
    env.run("run shell").fails_with(&[".muster.toml", "`cgroup`"]);
    env.write("work/.muster.toml", "");
    env.config("limits.by = 'watchdog'");
    env.run("run shell --cpus 1").fails_with(&["`--cpus` takes a cgroup", "docs/limits.md"]);
    env.config(&format!("limits.cgroup = '{}'", env.work.display()));
    env.run("run shell --memory 1G").fails_with(&["is no cgroup"]);
    assert_eq!(env.ok("list"), json!([]));
}

#[test]
fn a_batch_file_cannot_widen_the_users_limits() {
    let env = limited();
    env.init_git();
    configure(&env, "memory = '1G'\n[fence]\nallow_hosts = ['*.a.test']");
    for (key, words) in [
        ("memory = '2G'", "`memory` above 1G"),
        ("allow_hosts = ['b.test']", "`b.test`"),
        ("reveal = ['KEY']", "outside the fence"),
    ] {
        env.write("work/night.toml", format!("[[jobs]]\nname = 'a'\nruntime = 'shell'\nprompt = 'true'\n{key}"));
        env.run("batch night.toml --dry-run").fails_with(&["line ", words]);
    }
    configure(&env, "");
    env.write(
        "work/night.toml",
        "[[jobs]]\nname = 'a'\nruntime = 'shell'\nprompt = 'true'\nhide_secrets = false\nmemory = '500M'",
    );
    let limits = env.ok("batch night.toml --hide-secrets --memory 1G --wait")["jobs"][0]["record"]["limits"].take();
    assert_eq!([&limits["hide_secrets"], &limits["memory"]], [&json!(true), &json!(500 << 20)]);
}

#[test]
fn in_a_cgroup_processor_time_is_shared_out_and_no_limit_can_be_raised() {
    let Some(env) = with_cgroups() else { return };
    let record = env.ok("run shell --name a --cpus 0.5 --memory 200M");
    let own = cgroup_of(&record["pid"]);
    let server = env.tmux(&["display", "-p", "#{pid}"]).out.trim().parse().unwrap();
    for outside in [&record["supervisor_pid"], &server] {
        assert!(!cgroup_of(outside).starts_with(&own));
    }
    let beside = cgroup_of(&record["supervisor_pid"]);
    // The last is clone3, with CLONE_INTO_CGROUP.
    let tries = format!(
        "echo max >{own}/memory.max && echo raised; echo 0 >{beside}/cgroup.procs && echo moved; systemd-run --user true && echo escaped; \
         perl -e 'open $d, \"{beside}\"; $a = pack \"Q11\", 1 << 33, 0, 0, 0, 17, 0, 0, 0, 0, 0, fileno $d; print \"cloned\" if syscall(435, $a, 88) >= 0'"
    );
    env.write("work/tries.sh", tries);
    assert_eq!(ask(&env, "a", "sh tries.sh 2>&-"), "");
    env.ok("send a 'yes >/dev/null'");
    let read = |file: &str| std::fs::read_to_string(Path::new(&own).join(file)).unwrap();
    assert_eq!([read("cpu.max"), read("memory.max")], ["50000 100000\n", "209715200\n"]);
    eventually("throttling", || (!read("cpu.stat").contains("nr_throttled 0\n")).then_some(()));
    env.ok("stop a");
    eventually("the cgroup's removal", || (!Path::new(&own).exists()).then_some(()));
}

#[test]
fn in_a_cgroup_a_stop_finds_what_has_slipped_from_a_dead_supervisor() {
    let Some(env) = with_cgroups() else { return };
    let script = "(setsid env -i sh -c 'echo $$ >hidden; exec sleep 1000' >/dev/null 2>&1 &); exec sleep 1000";
    let record = env.ok_with("run shell --kind task --name a --memory 200M --prompt", &[script]);
    let hidden: i32 = eventually("its child", || env.read("work/hidden").trim().parse().ok());
    let own = cgroup_of(&json!(hidden));
    signal(record["supervisor_pid"].as_i64().unwrap() as i32, SIGKILL);
    env.ok("stop a");
    assert!(!is_alive(hidden) && !Path::new(&own).exists());
}
