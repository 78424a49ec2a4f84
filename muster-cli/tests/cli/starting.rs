//! Starts, with bad input and in awkward surroundings.

use muster_testbed::{Finished, Terminal};
use serde_json::json;

use crate::{HOSTS, ask, column, held, test_env, text};

#[test]
fn a_confined_task_answers() {
    let env = test_env();
    let record = env.ok("run shell --kind task --wait --prompt 'touch x 2>/dev/null || echo refused'");
    assert_eq!([&record["answer"], &record["enforcement"], &record["level"]], ["refused", "kernel", "read"]);
    assert!(!env.work.join("x").exists());
    let log = env.read(env.muster_home().join("launches.jsonl"));
    let events: Vec<serde_json::Value> = log.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(column(&json!(events), "event"), ["intent", "started", "task_exit"]);
}

#[test]
fn bad_input_is_refused_and_leaves_no_trace() {
    let env = test_env();
    let huge = env.write("huge", "x".repeat((512 << 10) + 1));
    let cases: [(&str, &[&str]); 12] = [
        ("run claude", &["`claude` was not found", "Install"]),
        ("run clade", &["no runtime called `clade`", "Did you mean `claude`?"]),
        ("run shell --cwd nowhere", &["nowhere", "Create it"]),
        ("run shell --host tmx", &["no host called `tmx`", "Did you mean `tmux`?"]),
        ("run shell --host macos-terminal --kind task --prompt x", &["`--host` is for sessions"]),
        ("run shell --kind task", &["a task needs `--prompt`"]),
        ("run shell --prompt ' '", &["blank"]),
        ("run shell --ttl 30", &["not a duration", "such as 30m"]),
        ("run shell --level open", &["allow_dangerous_flags"]),
        ("run shell --levl work", &["--level"]),
        ("run shell --prompt-file /dev/zero", &["512 KiB"]),
        (&format!("run shell --prompt-file {}", huge.display()), &["512 KiB", "Put the text in a file"]),
    ];
    for (line, words) in cases {
        env.run(line).fails_with(words);
    }
    assert_eq!(env.ok("list"), json!([]));
    assert!(!env.muster_home().exists());
}

#[test]
fn a_wrong_config_names_the_key() {
    let env = test_env();
    for (config, words) in [
        ("max_concurrent = 0", ["max_concurrent", "1 to 1000"]),
        ("level = 'wrok'", ["`level`", "Did you mean `work`?"]),
        ("level = 'work'\nsandbox = 'read-only'", ["`level`", "beside"]),
        ("[session]\nidle_timout = '1m'", ["idle_timout", "Did you mean `idle_timeout`?"]),
        ("host = ", ["config.toml", "line 1"]),
        ("tmux_status = 'yes'", ["tmux_status", "\"on\" or \"off\""]),
        (&"#".repeat((1 << 20) + 1), ["config.toml", "1 MiB"]),
    ] {
        env.config(config);
        env.run("run shell").fails_with(&words);
    }
    env.config("max_concurent = 2");
    assert!(env.run("list").exits(0).err.contains("Did you mean `max_concurrent`?"));
}

#[test]
fn files_are_read_as_editors_save_them() {
    let env = test_env();
    env.config("\u{feff}Level = 'WORK'\r\nhost = 'Pty'\r\n[projects]\r\nown = '~/'\r\n");
    env.write(env.home().join("sub/prompt"), "\u{feff}echo one\recho two\r\n");
    let record = env.ok("run SHELL --cwd ~/sub --prompt-file ~/sub/prompt --wait");
    assert_eq!([&record["answer"], &record["level"], &record["host"]], ["one\ntwo", "work", "pty"]);
    let piped = env.sh("echo 'echo piped' | muster run shell --kind task --cwd ~/sub --prompt-file - --wait");
    assert_eq!(piped.json()["answer"], "piped");
}

#[test]
fn an_agent_that_exits_fails_the_launch_with_its_words() {
    let env = test_env();
    env.config("[runtimes.broken]\ncommand = ['sh', '-c', 'echo no licence; exit 1']\nready = '^>'");
    for host in HOSTS {
        env.run_with("run broken --host", &[host]).fails_with(&["exited with code 1", "no licence"]);
        env.assert_nothing_left();
    }
    assert_eq!(column(&env.ok("list"), "state"), ["failed", "failed"]);
}

#[test]
fn an_agent_that_never_gets_ready_fails_at_the_step() {
    let env = test_env();
    env.config("launch_timeout_sec = 0.5\n[runtimes.mute]\ncommand = ['cat']\nready = '^>'");
    env.run("run mute").fails_with(&["not reachable", "waiting for `ready`", "launch_timeout_sec"]);
    env.assert_nothing_left();
}

#[test]
fn odd_homes_and_no_locale_work() {
    for name in ["a b #{x} #(touch hit);".to_owned(), "h".repeat(120)] {
        let mut env = test_env();
        std::fs::create_dir(env.path(&name)).unwrap();
        env.set("HOME", env.path(&name));
        env.variables.remove("LANG");
        env.work = env.home().join("ü #{y}");
        std::fs::create_dir(&env.work).unwrap();
        for host in HOSTS {
            let record = env.ok_with("run shell --wait --prompt 'echo é; pwd' --host", &[host]);
            assert_eq!(record["answer"], format!("é\n{}", env.work.display()));
        }
    }
}

#[test]
fn an_enclosing_tmux_is_left_alone() {
    let env = test_env();
    let terminal = Terminal::open(&env, "muster run shell --name inner >/dev/null");
    terminal.until("[exit 0]");
    assert_eq!(terminal.tmux(&["list-panes", "-a"]).out.lines().count(), 1);
    assert_eq!(terminal.tmux(&["show", "-gv", "mouse"]).out, "off\n");
    assert!(ask(&env, "inner", "echo $TMUX").contains("/muster,"));
}

#[test]
fn the_markers_of_an_enclosing_agent_go_and_logins_stay() {
    let mut env = test_env();
    for (name, value) in [("CLAUDECODE", "1"), ("PWD", "/stale"), ("CLAUDE_CODE_OAUTH_TOKEN", "made-up-token")] {
        env.set(name, value);
    }
    let record =
        env.ok("run shell --wait --kind task --prompt 'echo ${CLAUDECODE-none} $PWD ${#CLAUDE_CODE_OAUTH_TOKEN}'");
    assert_eq!(record["answer"], format!("none {} 13", env.work.display()));
    env.ok("run shell");
    assert!(!env.tmux(&["show-environment", "-g"]).out.contains("made-up-token"));
    assert_eq!(env.files_holding("made-up-token"), [""; 0]);
}

#[test]
fn a_launch_survives_the_exit_of_the_last_tmux_session() {
    let env = test_env();
    let mut last = env.ok("run shell");
    for _ in 0..15 {
        let stop = env.spawn("stop", &[text(&last["id"])]);
        last = env.ok("run shell");
        Finished::after(stop).exits(0);
    }
}

#[test]
fn first_launches_race_on_a_new_home() {
    let mut env = test_env();
    for round in 0..12 {
        env.set("MUSTER_HOME", env.path(format!("home-{round}")));
        for launcher in [(); 4].map(|()| env.spawn("run shell --kind task --wait --prompt true", &[])) {
            Finished::after(launcher).exits(0);
        }
    }
}

#[test]
fn a_request_key_stands_for_one_launch() {
    let env = test_env();
    env.config("max_concurrent = 1");
    let racers = ["60s", "1m", "1M", "60s"].map(|ttl| env.spawn("run shell --request-key k --idle-timeout", &[ttl]));
    let ids = racers.map(|racer| Finished::after(racer).exits(0).json()["launch_id"].clone());
    assert!(ids.iter().all(|id| *id == ids[0]));
    assert_eq!(env.ok("list").as_array().unwrap().len(), 1);
    env.run("run shell --request-key k --idle-timeout 2m").fails_with(&["different parameters"]);
    env.ok("stop --all");
    env.run("run shell --request-key k --idle-timeout 1m").fails_with(&["which is stopped"]);
    env.ok("prune --older-than 0s");
    env.run("run shell --request-key k --idle-timeout 1m").fails_with(&["pruned"]);
}

#[test]
fn the_cap_holds_across_processes() {
    let env = test_env();
    env.config("max_concurrent = 3");
    let script = held(&env, "gate");
    let ran = [(); 8].map(|()| env.spawn("run shell --kind task --prompt", &[&script])).map(Finished::after);
    let (started, refused): (Vec<_>, Vec<_>) = ran.into_iter().partition(|ran| ran.code == 0);
    assert_eq!(started.len(), 3);
    for ran in refused {
        ran.fails_with(&["`max_concurrent` is 3", "--queue"]);
    }
}

#[test]
fn roots_are_compared_by_whole_components() {
    let env = test_env();
    env.sh("mkdir -p project/..cache project-other; ln -s ../project-other project/link").exits(0);
    env.config(&format!("[projects]\napp = {}", json!(env.work.join("project"))));
    for dir in ["project-other", "project/link", "project/.."] {
        env.run_with("run shell --cwd", &[dir]).fails_with(&["outside the allowed roots"]);
    }
    env.ok("run shell --cwd project/..cache");
    assert_eq!(env.ok("run shell --project app")["cwd"], json!(env.work.join("project")));
}

#[test]
fn a_dry_run_shows_the_plan_and_makes_nothing() {
    let mut env = test_env();
    env.set("CLAUDECODE", "1");
    let plan = env.ok("run shell --level work --dry-run");
    assert_eq!([&plan["host"], &plan["planned_enforcement"]], ["tmux", "kernel"]);
    assert!(plan["fence"]["writable"].as_array().unwrap().contains(&json!(env.work)));
    assert_eq!(plan["env_removed"], json!(["CLAUDECODE"]));
    assert!(!env.muster_home().exists());
}

#[test]
fn without_tmux_auto_takes_a_pty_and_hosts_says_why() {
    let mut env = test_env();
    env.set("PATH", env.path("bin"));
    assert_eq!(env.ok("run shell")["host"], "pty");
    assert!(text(&env.ok("hosts")[0]["reason"]).contains("install tmux 3.2a"));
    env.run("run shell --host tmux").fails_with(&["`tmux` was not found"]);
}

#[test]
fn muster_log_traces_the_launcher_and_the_supervisor() {
    let mut env = test_env();
    env.set("MUSTER_LOG", "debug");
    let ran = env.run("run shell").exits(0);
    assert!(ran.err.contains("reserved"), "{}", ran.err);
    let log = env.muster_home().join("state").join(text(&ran.json()["launch_id"])).join("supervisor.log");
    assert!(env.read(log).contains("claimed"));
}

#[test]
fn a_start_that_goes_wrong_after_the_prompt_is_not_called_failed() {
    let env = test_env();
    env.config(
        "terminal = 'broken'\n[open.apps.broken]\ncommand = ['false', '{attach}']\n\
         [runtimes.dying]\ncommand = ['sh', '-c', 'printf \"> \"; stty raw; head -c 1']\nready = '^> $'",
    );
    env.run("run shell --open").fails_with(&["terminal app broken failed"]);
    for line in ["run shell --open --prompt true", "run dying --prompt x"] {
        env.run(line).fails_with(&["may have acted on its prompt"]);
    }
    assert_eq!(column(&env.ok("list"), "state"), ["failed", "stopped", "stopped"]);
}
