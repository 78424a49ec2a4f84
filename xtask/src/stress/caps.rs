//! SIGKILL, while a real agent runs up to its cap.

use std::time::Duration;

use muster_testbed::{TestEnv, eventually, signal};
use nix::sys::signal::SIGKILL;

use super::{Run, Tell};

/// What the scripted model reports for each reply of a loop.
const CALL: u64 = 50_100;
const CAP: u64 = 4 * CALL;

pub fn run(run: &mut Run) -> String {
    let mut env = TestEnv::of_ordinary_user(&run.muster, &[]);
    let model = env.with_agents().expect("the task runs with the pinned agents");
    env.config("queue.retry_pause = '1s'");
    env.init_git();
    // The pause stands for the time that a real call takes.
    for words in ["Go round", "cut off by"] {
        model.when(words, "%%loop sleep 0.5; echo%%");
    }
    let (rounds, mut most) = (run.scaled(30), 0);
    for round in 0..rounds {
        let agent = ["codex", "claude", "opencode"][round % 3];
        let job = format!("name = 'loop', runtime = '{agent}', prompt = 'Go round', retries = 1, max_tokens = {CAP}");
        env.write(env.work.with_file_name("loop.toml"), format!("group = 'g{round}'\njobs = [{{ {job} }}]"));
        env.ok("batch ../loop.toml");
        let calls = run.random.usize(1..4);
        eventually("the calls before the kill", || (model.exchanges().len() >= calls).then_some(()));
        std::thread::sleep(Duration::from_millis(run.random.u64(..500)));
        let case = format!("{round}: the supervisor of {agent}, after {calls} calls");
        let _round_guard = Tell(&case);
        signal(env.ok("show loop")["supervisor_pid"].as_i64().expect("it runs") as i32, SIGKILL);

        let record = env.until("loop", |record| !record["ended_at"].is_null() || record["state"] == "unknown");
        assert_eq!(record["verdict"], "over-budget", "{record}");
        // One call takes it past the cap, and the one that was under way at the kill is not counted.
        let served = model.take_tokens();
        most = most.max((served.input + served.output).saturating_sub(CAP).div_ceil(CALL));
        assert!(most <= 2, "{served:?} were served, and the cap is {CAP}");
        env.ok(&format!("prune --group g{round}"));
        model.forget_exchanges();
        env.assert_nothing_left();
    }
    format!("{rounds} supervisors killed; each job went on, and ended at most {most} calls past its cap")
}
