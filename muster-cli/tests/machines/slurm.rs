//! Launches as the jobs of a real Slurm, for an ordinary user.

use muster_testbed::{Checkpoints, Finished, OtherHost, Slurm, TestEnv, eventually, signal};
use nix::sys::signal::Signal::SIGKILL;
use serde_json::{Value, json};

use crate::verbs::{check_attach, check_exec};
use crate::{ask, assert_holds, column, held, test_env, text, work};

const CLUSTER: &str = "machines.hpc = { slurm = { args = ['--partition=cpu'], poll = '1s' }, timeout = '60s' }\n";

/// A user on the login node, in a checkout. The cluster comes first, so that it is dropped last.
fn cluster() -> Option<(Slurm, TestEnv)> {
    let mut slurm = Slurm::enter()?;
    let mut env = TestEnv::of_ordinary_user(env!("CARGO_BIN_EXE_muster"), &[]);
    slurm.start(&mut env);
    env.config(CLUSTER);
    env.init_git();
    Some((slurm, env))
}

fn job_of(record: &Value) -> u64 {
    record["slurm"]["job_id"].as_u64().unwrap_or_else(|| panic!("{record}"))
}

/// Starts a task that changes a file and then waits for the gate `go`.
fn at_work(env: &TestEnv, name: &str, flags: &str) -> Value {
    let script = format!("echo {name} >{name}; setsid sleep 1000 & echo begun; {}", held(env, "go"));
    env.ok_with(&format!("run shell --on hpc --kind task --level work --name {name} {flags} --prompt"), &[&script]);
    env.until_output(&format!("{name}@hpc"), "begun");
    env.ok(&format!("show {name}@hpc"))
}

#[test]
fn a_task_is_a_job_with_its_limits_and_its_work_outlives_the_job() {
    let Some((slurm, mut env)) = cluster() else { return };
    env.set("UNLISTED", "mk-secret");
    let script = "hostname; echo \"[$UNLISTED]\"; echo made >made";
    let record = work(&env, "a", "--on hpc --memory 500M --cpus 1.5 --ttl 90s --check 'test -e made'", script);
    assert_eq!(text(&record["answer"]), format!("{}\n[]", text(&record["slurm"]["node"])));
    assert_eq!(
        (&record["verdict"], &record["enforcement"], &record["limits"]["by"]),
        (&json!("passed"), &json!("kernel"), &json!("slurm"))
    );
    slurm.assert_idle(&env);
    assert_eq!(
        slurm.admin(&format!("squeue -h -t all -j {} -o '%T %m %C %l'", job_of(&record))),
        "COMPLETED 500M 2 2:00\n"
    );
    assert_eq!(env.sh("find ~ -name '*.db*' -o -name slurm.order").out, "");

    let events = env.run("events --on hpc").out;
    let states: Vec<Value> =
        events.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()["state"].clone()).collect();
    assert!(
        states.starts_with(&[json!("queued")]) && states.ends_with(&["starting", "running", "exited"].map(Value::from)),
        "{events}"
    );
    assert_holds(&env.run("transcript a@hpc").out, &["hostname", "check"]);
    check_exec(&env, "a@hpc");
    let later = env.ok("resume a@hpc --wait --prompt 'cat made'");
    assert_eq!((&later["answer"], job_of(&later)), (&json!("made"), job_of(&record) + 1));
    env.ok("merge a@hpc");
    assert_eq!(env.ok("prune a@hpc")["kept"], json!([]));
    slurm.assert_idle(&env);
    env.ok("prune --on hpc");
    assert_eq!(env.sh("cat made; ls ~/.muster/state ~/.muster/slurm/hpc/bin | grep -v -e : -e '^$'").out, "made\n");
}

#[test]
fn sessions_are_talked_and_attached_to_through_ssh_and_each_ends_with_its_own_job() {
    let Some((slurm, login)) = cluster() else { return };
    let near = test_env();
    near.init_git();
    near.config("machines.hpc = { ssh = 'login', slurm = { args = ['--nodelist=n2'], poll = '1s' }, timeout = '60s' }");
    let Some(login) = OtherHost::start(&near, "login", login) else { return };
    let first = near.ok("run shell --on hpc --name one --level work");
    near.ok("run shell --on hpc --name two --level work");
    assert_eq!(column(&near.ok("wait one@hpc two@hpc --until idle"), "state"), ["idle"; 2]);
    assert_eq!(ask(&near, "one@hpc", "hostname"), "n2");
    check_attach(&near, "two@hpc", &["C-b", "d"]);
    check_exec(&near, "two@hpc");
    assert_eq!(near.run("exec two@hpc -- hostname").out, "n2\n");
    let follow = near.spawn("output two@hpc --follow", &[]);

    slurm.admin(&format!("scancel {}", job_of(&first)));
    assert_eq!(near.ok("wait one@hpc")["end_reason"], "cancelled");
    ask(&near, "two@hpc", "echo still | tee still");
    assert_eq!(near.ok("merge two@hpc")["outcome"], "merged");
    assert_eq!(near.ok("stop two@hpc")["state"], "stopped");
    assert_eq!(near.ok("show two@hpc")["end_reason"], "stop");
    assert_holds(&Finished::after(follow).exits(0).out, &["typed-42", "\nstill\n"]);
    near.ok("run shell --on hpc --once --prompt 'echo once' --wait");
    slurm.assert_idle(&login);
}

#[test]
fn a_pending_job_is_queued_with_slurms_reason_and_after_is_its_dependency() {
    let Some((slurm, env)) = cluster() else { return };
    let first = at_work(&env, "first", "");
    let run = |name: &str, flags: &str, script: &str| {
        env.ok_with(&format!("run shell --on hpc --kind task --level work --name {name} {flags} --prompt"), &[script])
    };
    let second = run("second", "--after first@hpc", "cat first; false");
    run("third", "--after second", "true");
    assert_eq!(
        slurm.admin(&format!("squeue -h -j {} -o %E", job_of(&second))),
        format!("afterany:{}(unfulfilled)\n", job_of(&first))
    );
    env.until("second@hpc", |record| record["waiting_for"] == json!({"kind": "slurm", "detail": "Dependency"}));

    slurm.admin("scontrol update partition=cpu state=down");
    let held = [run("stopped", "", "true"), run("cancelled", "", "true")];
    assert_eq!(held[0]["state"], "queued");
    env.until("stopped@hpc", |record| record["waiting_for"]["detail"] == "PartitionDown");
    assert_eq!(env.ok("machines")[1]["free_slots"], 0);
    env.run("send stopped@hpc hello").exits(1);
    env.ok("stop stopped@hpc");
    slurm.admin(&format!("scancel {}; scontrol update partition=cpu state=up", job_of(&held[1])));
    env.write("go", "");
    let ended = env.ok("wait first@hpc second@hpc third@hpc stopped@hpc cancelled@hpc");
    assert_eq!(column(&ended, "end_reason"), ["exit", "exit", "skipped", "stop", "cancelled"]);
    assert_eq!(env.run("output second@hpc").out, "first\n");
    slurm.assert_idle(&env);
}

#[test]
fn a_pending_job_keeps_its_mirror_and_one_that_slurm_refuses_stays_where_it_was() {
    let Some((slurm, env)) = cluster() else { return };
    slurm.admin("scontrol update partition=cpu state=down");
    env.ok("run shell --on hpc --kind task --name late --prompt 'cat file'");
    env.ok("prune --older-than 0s");
    slurm.admin("scontrol update partition=cpu state=up");
    assert_eq!(env.ok("wait late@hpc")["exit_code"], 0);

    env.config(&format!("max_concurrent = 1\n{CLUSTER}"));
    env.install("sbatch", "#!/bin/sh\ntouch ~/refused; echo QOSMaxSubmitJobPerUserLimit >&2; exit 1\n");
    env.install("sinfo", "#!/bin/sh\n[ -e ~/up ] && exec /usr/bin/sinfo \"$@\"\n");
    env.ok("run shell --name blocker");
    env.write(
        env.home().join("n.toml"),
        "jobs = [{ name = 'a', runtime = 'shell', prompt = 'true', on = 'local,hpc' }]",
    );
    assert_eq!(column(&env.ok("batch ~/n.toml")["jobs"], "machine"), ["local"]);
    env.write(env.home().join("up"), "");
    eventually("a move", || env.home().join("refused").exists().then_some(()));
    env.ok("stop blocker");
    let jobs = env.ok("wait --group n");
    assert_eq!((column(&jobs, "machine"), column(&jobs, "verdict")), (vec!["local"], vec!["no-changes"]));
    slurm.assert_idle(&env);
}

#[test]
fn each_way_in_which_slurm_ends_a_job_is_named_and_the_work_survives() {
    let Some((mut slurm, env)) = cluster() else { return };
    let start = |name: &str, node: &str| {
        env.config(&CLUSTER.replace("--partition=cpu", &format!("--nodelist={node}")));
        job_of(&at_work(&env, name, "--retries 2"))
    };
    let [late, cancelled, _, _] = [("late", "n1"), ("cancelled", "n1"), ("preempted", "n2"), ("dead", "n3")]
        .map(|(name, node)| start(name, node));
    env.ok("run shell --on hpc --kind task --name next --after cancelled@hpc --queue --prompt true");
    slurm.admin(&format!("scontrol update job={late} EndTime=now+1second; scancel {cancelled}"));
    assert_eq!(env.ok("wait next@hpc")["verdict"], "skipped");
    slurm.admin("sbatch -p urgent -w n2 -c 2 -o /dev/null --wrap true");
    slurm.power_off("n3");
    slurm.admin("scontrol update node=n3 state=down reason=test");

    let ids = "late@hpc cancelled@hpc preempted@hpc dead@hpc";
    let ended = env.ok(&format!("wait {ids}"));
    assert_eq!(column(&ended, "end_reason"), ["time-limit", "cancelled", "preempted", "node-failure"]);
    assert_eq!(column(&ended, "verdict"), ["stopped", "stopped", "stopped", "failed"]);
    assert_eq!(ended[1]["error"], format!("its Slurm job {cancelled} was cancelled"));
    slurm.assert_idle(&env);
    assert_holds(&env.run("transcript dead@hpc").out, &["echo dead >dead"]);
    assert_eq!(env.ok("show dead@hpc")["changes"]["files"], 1);
    assert_eq!(column(&env.ok(&format!("merge {ids}")), "outcome"), ["merged"; 4]);
    assert_eq!(env.sh("cat late cancelled preempted dead").out, "late\ncancelled\npreempted\ndead\n");
}

#[test]
fn a_job_that_slurm_has_forgotten_is_named_by_accounting_or_its_log_and_silence_ends_nothing() {
    let Some((mut slurm, env)) = cluster() else { return };
    let start = |name: &str, node: &str| {
        env.config(&CLUSTER.replace("--partition=cpu", &format!("--nodelist={node}")));
        job_of(&at_work(&env, name, ""))
    };
    let [cancelled, counted, _] =
        [("cancelled", "n1"), ("counted", "n3"), ("unseen", "n3")].map(|(name, node)| start(name, node));
    env.install("squeue", "#!/bin/sh\necho 'slurm_load_jobs error: Unable to contact slurm controller' >&2; exit 1\n");
    slurm.admin(&format!("scancel {cancelled}"));
    slurm.power_off("n3");
    slurm.admin("scontrol update node=n3 state=down reason=test");
    slurm.assert_idle(&env);
    assert_eq!(
        column(&env.run("wait cancelled@hpc counted@hpc unseen@hpc --any --timeout 2").exits(124).json(), "state"),
        ["running"; 3]
    );

    env.install("sacct", &format!("#!/bin/sh\necho '{counted}|NODE_FAIL'\n"));
    env.install("squeue", "#!/bin/sh\n");
    assert_eq!(
        column(&env.ok("wait cancelled@hpc counted@hpc unseen@hpc"), "end_reason"),
        ["cancelled", "node-failure", "lost"]
    );
}

#[test]
fn nothing_outlives_a_job_whose_own_processes_are_killed() {
    let Some((slurm, env)) = cluster() else { return };
    for (name, is_worker) in [("keeper", false), ("worker", true)] {
        env.ok(&format!("run shell --on hpc --name {name}"));
        env.ok(&format!("wait {name}@hpc --until idle"));
        ask(&env, &format!("{name}@hpc"), "setsid sleep 1000 >/dev/null 2>&1 & true");
        let is_it = |argv: &str| argv.contains(" muster-job ") && argv.ends_with("worker ") == is_worker;
        signal(env.processes().into_iter().find(|(_, argv)| is_it(argv)).unwrap().0, SIGKILL);
        assert_eq!(env.ok(&format!("wait {name}@hpc"))["end_reason"], "lost");
        slurm.assert_idle(&env);
    }
}

#[test]
fn what_slurm_refuses_names_the_machine_and_the_cure_and_a_killed_launcher_leaves_no_job() {
    let Some((slurm, env)) = cluster() else { return };
    env.run("run shell --on hpc --memory 900G").fails_with(&[
        "on the machine `hpc`",
        "`sbatch` failed",
        "Memory specification",
        "[machines.hpc]",
    ]);
    env.config(&CLUSTER.replace("=cpu", "=gpu"));
    env.run("run shell --on hpc").fails_with(&["Invalid partition name", "Correct `slurm.args`"]);
    assert_eq!(column(&env.ok("list --on hpc"), "state"), ["failed"; 2]);
    env.config(&format!("budget.per_day = 5\n{CLUSTER}"));
    env.run("run shell --on hpc").fails_with(&["`[budget] per_day` cannot be enforced"]);

    env.config(&CLUSTER.replace("timeout", "env = ['MUSTER_CHECKPOINTS'], timeout"));
    let (checkpoints, run) = Checkpoints::watch(&env, "run shell --on hpc --name a");
    signal(checkpoints.hold_at("reserved").pid, SIGKILL);
    Finished::after(run).fails_with(&["the launcher died before it had a job"]);
    slurm.assert_idle(&env);
}

#[test]
fn a_batch_is_queued_by_slurm_and_its_controller_is_asked_once_for_all() {
    let Some((slurm, env)) = cluster() else { return };
    let job =
        |number| format!("[[jobs]]\nname = 'j{number}'\nprompt = '{}; echo {number} >j{number}'\n", held(&env, "go"));
    env.write(
        env.home().join("night.toml"),
        format!("[defaults]\nruntime = 'shell'\non = 'hpc'\n{}", (0..9).map(job).collect::<String>()),
    );
    env.ok("batch ~/night.toml");
    eventually("six jobs to run, and three to wait", || {
        let listed = env.ok("list --group night");
        let count = |is_counted: fn(&&Value) -> bool| listed.as_array().unwrap().iter().filter(is_counted).count();
        (count(|job| job["state"] == "running") == 6 && count(|job| job["waiting_for"]["kind"] == "slurm") == 3)
            .then_some(())
    });
    assert_eq!(column(&env.ok("batch ~/night.toml")["jobs"], "action"), ["running"; 9]);

    env.config(&CLUSTER.replace("'1s'", "'1h'"));
    env.install("squeue", "#!/bin/sh\necho \"$*\" >>~/asked; exec /usr/bin/squeue \"$@\"\n");
    // New jobs are asked about more often.
    let asked = eventually("the jobs to age", || {
        env.sh("rm -f ~/asked ~/.muster/slurm/hpc/queue.json; muster list --on hpc; muster wait j0@hpc --timeout 3 || muster report --group night").exits(0);
        Some(env.read(env.home().join("asked"))).filter(|asked| asked.lines().count() == 1)
    });
    assert!(asked.contains("--me") && !asked.contains("--json"), "{asked}");
    env.write("go", "");
    assert_eq!(env.ok("batch ~/night.toml --wait")["totals"]["verdicts"], json!({"unchecked": 9}));
    assert_eq!(column(&env.ok("merge --group night"), "outcome"), ["merged"; 9]);
    assert_eq!(env.ok("prune --group night")["kept"], json!([]));
    slurm.assert_idle(&env);
}
