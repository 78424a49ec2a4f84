//! The example in docs/fleet.md, with real agents.

use muster_testbed::{Finished, eventually};

use crate::{test_env, text};

#[test]
fn twenty_jobs_go_through_four_slots_and_no_work_is_lost() {
    let mut env = test_env();
    let Some(model) = env.with_agents() else { return };
    env.init_git();
    let page = include_str!("../../../docs/fleet.md");
    let example = muster_testbed::code_blocks(page, "sh")[0];
    for n in 1..=20 {
        let script = match n {
            5 => "%%fail 400%%".to_owned(),
            7 => format!("%%run echo half-7 >result; {}%%", crate::held(&env, "never")),
            _ => {
                format!("%%run echo work-{n} >result%% %%run git add result && git commit -qm {n}%% %%say answer-{n}%%")
            }
        };
        env.write(format!("work/jobs/job-{n:02}.md"), format!("%%hold night%% {script}"));
    }
    let mut evening = env.command("sh");
    let report = std::fs::File::create(env.path("report")).unwrap();
    let evening = evening.args(["-c", example]).stdout(report).stderr(std::process::Stdio::piped()).spawn().unwrap();
    eventually("the last job", || (env.run("show job-20").code == 0).then_some(()));
    assert_eq!(crate::column(&env.ok("list"), "state"), [&["running"; 4][..], &["queued"; 16]].concat());
    model.open("night");
    let gate = std::fs::File::create(env.path("never")).unwrap();
    env.ok("stop job-07");
    drop(gate);
    Finished::after(evening).exits(0);

    let report = env.read("report");
    for n in (1..=20).filter(|n| ![5, 7].contains(n)) {
        assert!(
            report.contains(&format!("\nanswer-{n}\n")) && report.contains(&format!("\n+work-{n}\n")),
            "{n}: {:?}",
            model
                .exchanges()
                .iter()
                .rfind(|seen| seen.prompts.concat().contains(&format!("work-{n} ")))
                .map(|seen| &seen.results)
        );
        assert_eq!(env.sh(&format!("git show muster/job-{n:02}:result")).out, format!("work-{n}\n"));
    }
    assert!(report.contains("scripted failure 400") && report.contains("+half-7"), "{report}");
    assert!(model.exchanges().len() >= 18 * 3);

    let (mut running, mut most) = (0, 0);
    for event in crate::events::all(&env) {
        running += i32::from(text(&event["state"]) == "running") - i32::from(event["previous"] == "running");
        most = most.max(running);
    }
    assert_eq!(most, 4);
    assert_eq!(env.ok("prune --older-than 0s")["kept"].as_array().unwrap().len(), 19);
}
