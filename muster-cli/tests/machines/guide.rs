//! The guide in docs/another-machine.md, with real agents.

use std::io::{BufRead, BufReader};

use muster_testbed::{Finished, OtherHost, Slurm, TestEnv, code_blocks, eventually};
use serde_json::json;

use crate::{assert_holds, column};

const GUIDE: &str = include_str!("../../../docs/another-machine.md");

#[test]
fn one_batch_outlasts_a_cut_link_and_a_cancelled_job_and_is_merged_here() {
    let Some(mut slurm) = Slurm::enter() else { return };
    let mut envs = [(); 3].map(|()| TestEnv::of_ordinary_user(env!("CARGO_BIN_EXE_muster"), &[]));
    let Some(models) = envs.iter_mut().map(TestEnv::with_all_agents).collect::<Option<Vec<_>>>() else { return };
    let [laptop, other, mut login] = envs;
    slurm.start(&mut login);
    let (Some(other), Some(login)) =
        (OtherHost::start(&laptop, "box", other), OtherHost::start(&laptop, "login", login))
    else {
        return;
    };
    // A machine that is busy with other tests is not to pass for a dead one.
    laptop.config(&code_blocks(GUIDE, "toml")[0].replace("ssh =", "timeout = '60s'\nssh ="));
    laptop.init_git();
    laptop.write(laptop.work.join("night.toml"), code_blocks(GUIDE, "toml")[1]);
    laptop
        .sh(r"printf 'test:\n\ttest -s *.txt || test -s orders.txt\n' >Makefile; git add .; git commit -qm project")
        .exits(0);
    for line in code_blocks(GUIDE, "toml")[1].lines().filter(|line| line.starts_with("  { name")) {
        let [_, name, _, prompt, ..] = line.split('"').collect::<Vec<_>>()[..] else { panic!("{line}") };
        let script = match name {
            "schema" => "%%hold cut%% %%run echo schema >>schema.txt%%".to_owned(),
            "orders" => "%%run grep -q schema schema.txt && echo orders >>orders.txt%%".to_owned(),
            "search" => "%%run echo search >>search.txt%% %%stall never%%".to_owned(),
            _ => format!("%%run echo {name} >>{name}.txt%%"),
        };
        models.iter().for_each(|model| model.when(prompt, &script));
    }
    let commands: Vec<&str> = code_blocks(GUIDE, "sh").into_iter().flat_map(str::lines).collect();
    let [machines, batch, list, wait, report, merge, prune] = commands[..] else { panic!("{commands:?}") };
    let run = |line: &str| laptop.sh(line).exits(0).json();

    assert!(run(machines).as_array().unwrap().iter().all(|machine| machine["agents"].to_string().contains("claude")));
    assert_eq!(
        column(&run(batch)["jobs"], "machine"),
        ["cluster", "cluster", "box", "box", "cluster", "local", "local"]
    );
    let mut waiting = laptop.spawn(wait.trim_start_matches("muster "), &[]);
    models[1].heard("Add an orders table");
    eventually("the waiting to begin", || {
        other.processes().iter().any(|(_, argv)| argv.contains("muster-machine")).then_some(())
    });
    other.cut();
    assert_holds(&run(list).to_string(), &[r#"{"machine":"box","state":"unreachable""#, r#""machine":"cluster""#]);
    models[1].open("cut");
    assert_eq!(column(&other.ok("wait schema orders"), "verdict"), ["passed"; 2]);
    let mut told = String::new();
    BufReader::new(waiting.stderr.as_mut().unwrap()).read_line(&mut told).unwrap();
    assert_holds(&told, &["the machine `box` cannot be reached"]);
    other.restore();

    eventually("the search to be under way", || {
        laptop.run("diff search@cluster").out.contains("+search").then_some(())
    });
    slurm.admin(&format!("scancel {}", laptop.ok("show search@cluster")["slurm"]["job_id"]));
    Finished::after(waiting).exits(0);
    let report = run(report);
    assert_eq!(
        report["totals"]["verdicts"],
        json!({"stopped": 1, "passed": 6}),
        "{}",
        laptop.run("report --group night --format human").out
    );
    assert_eq!(
        (&report["jobs"][0]["name"], &report["jobs"][0]["record"]["end_reason"]),
        (&json!("search@cluster"), &json!("cancelled"))
    );

    run(merge);
    assert_eq!(laptop.sh("cat *.txt; git fsck --no-dangling").out, "dates\nexport\norders\nreadme\nschema\ntheme\n");
    assert_holds(&run(prune)["kept"].to_string(), &["night-search"]);
    assert_eq!(column(&run(list), "name"), ["search"]);
    slurm.assert_idle(&login);
    [&laptop, &other].into_iter().for_each(TestEnv::assert_nothing_left);

    models[2].when("cut off by a restart", "%%say Done, after the restart.%%");
    assert_eq!(laptop.ok("batch night.toml --wait")["totals"]["verdicts"], json!({"passed": 1}));
    slurm.assert_idle(&login);
}
