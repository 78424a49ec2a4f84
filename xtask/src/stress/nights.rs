//! SIGKILL, at random moments of a batch and of its merge, as an ordinary user.
//!
//! A night has jobs with a check, a retry, a proxy and another machine, and fewer slots than jobs. Each run of a job tells a
//! witness outside Muster what it has made. In the morning all of that must be in the checkout.

use std::collections::BTreeMap;
use std::process::Child;
use std::time::{Duration, Instant};

use muster_testbed::{Finished, OtherHost, TestEnv, eventually, signal};
use nix::sys::signal::SIGKILL;
use serde_json::Value;

use super::{Run, Tell};

const BATCH: &str = "
jobs = [
  { name = 'first', prompt = 'sh job first' },
  { name = 'next', prompt = 'ls first.* && sh job next', after = 'first' },
  { name = 'crash', prompt = 'sh job crash && test -e crashed || { touch crashed; kill -9 $$; }', retries = 3 },
  { name = 'proxy', prompt = 'sh job proxy', allow_hosts = ['example.invalid'] },
  { name = 'far', prompt = 'sh job far', on = 'box' },
]
[defaults]
runtime = 'shell'
check = 'sleep 0.1'
";
const JOBS: usize = 5;
/// One run of a job. Its git may have been killed in the run before.
const JOB: &str = r#"set -e
exec 9>>"$WITNESS/$1.lock"; flock -n 9 || echo "$1" >>"$WITNESS/doubled"
echo "$1" >>"$WITNESS/runs"
find .git -name '*.lock' -delete
file=$(mktemp "$1.XXXXXX"); echo "$file" >>"$WITNESS/files"
git add .; git commit -qm "$file"; git rev-parse HEAD >>"$WITNESS/commits"
sleep 0.1
file=$(mktemp "$1.XXXXXX"); echo "$file" >>"$WITNESS/files"
"#;
const KILLS_IN_BATCH: u32 = 6;
const KILLS_IN_MERGE: u32 = 3;

struct Night {
    // It is dropped first, while `near` still has the ssh key to it.
    far: OtherHost,
    near: TestEnv,
    /// How often each job had run when it was first seen to have passed.
    passed: BTreeMap<String, usize>,
}

pub fn run(run: &mut Run) -> String {
    // A night with no kill shows how long the parts of one take on this machine.
    let mut night = Night::new(run);
    let batch_time = timed(|| night.finish_batch());
    let merge_time = timed(|| night.merge());
    night.check_morning();
    drop(night);

    let mut victims = BTreeMap::<String, usize>::new();
    let mut nights = 0;
    while victims.values().sum::<usize>() < run.scaled(1000) {
        nights += 1;
        let mut night = Night::new(run);
        let mut killed = night.harass(run, "batch ../night.toml --wait", KILLS_IN_BATCH, batch_time);
        let case = format!("of night {nights}, after {killed:?}");
        let _batch_guard = Tell(&case);
        night.finish_batch();
        killed.extend(night.harass(run, "merge --group night", KILLS_IN_MERGE, merge_time));
        let case = format!("of night {nights} and its merge, after {killed:?}");
        let _merge_guard = Tell(&case);
        night.merge();
        night.check_morning();
        killed.into_iter().for_each(|role| *victims.entry(role).or_default() += 1);
    }
    format!("in {nights} nights, killed {victims:?}")
}

fn timed(work: impl FnOnce()) -> Duration {
    let began = Instant::now();
    work();
    began.elapsed()
}

impl Night {
    fn new(run: &Run) -> Self {
        let [mut near, mut far] = [(); 2].map(|()| TestEnv::of_ordinary_user(&run.muster, &[]));
        let witness = near.write("witness/runs", "").with_file_name("");
        let config = format!("max_concurrent = 2\nqueue.retry_pause = '1s'\nfence.writable = [{witness:?}]\n");
        near.config(&format!("{config}machines.box = {{ ssh = 'box', timeout = '60s' }}"));
        far.config(&config);
        [&mut near, &mut far].into_iter().for_each(|env| env.set("WITNESS", &witness));
        near.write(near.work.join("job"), JOB);
        near.write(near.work.with_file_name("night.toml"), BATCH);
        near.init_git();
        let far = OtherHost::start(&near, "box", far).expect("OpenSSH is installed");
        Self { far, near, passed: BTreeMap::new() }
    }

    /// Muster's processes on both machines and the ssh between them, each with its role.
    fn victims(&self) -> Vec<(i32, String)> {
        let role = |(pid, argv): (i32, String)| {
            let mut words = argv.split(' ');
            match words.next()?.rsplit('/').next()? {
                "muster" if argv.contains(" standby ") => Some((pid, "standby".to_owned())),
                "muster" => Some((pid, words.next()?.to_owned())),
                "ssh" => Some((pid, "ssh".to_owned())),
                _ => None,
            }
        };
        let all: BTreeMap<i32, String> = self.near.processes().into_iter().chain(self.far.processes()).collect();
        all.into_iter().filter_map(role).collect()
    }

    /// Keeps `line` running, and kills `count` times within about `span`. Gives the roles of those killed.
    fn harass(&mut self, run: &mut Run, line: &str, count: u32, span: Duration) -> Vec<String> {
        let (mut command, mut killed) = (None::<Child>, Vec::new());
        for _ in 0..count {
            if command.as_mut().is_none_or(|child| child.try_wait().expect("it is a child").is_some()) {
                command = Some(self.near.spawn(line, &[]));
            }
            std::thread::sleep(span.mul_f64(run.random.f64() * 2.0) / count);
            if let Some((pid, role)) = run.random.choice(self.victims()) {
                signal(pid, SIGKILL);
                killed.push(role);
            }
        }
        if let Some(mut command) = command {
            // It may be waiting for a launch that needs a person.
            command.kill().expect("it is a child");
            Finished::after(command);
        }
        killed
    }

    fn runs_of(&self, name: &str) -> usize {
        self.near.read("witness/runs").lines().filter(|run| *run == name).count()
    }

    /// Does what the manual tells a person to do: stop what is `unknown`, and run the batch again.
    fn finish_batch(&mut self) {
        for _ in 0..JOBS {
            self.near.run("batch ../night.toml").exits(0);
            let jobs = eventually("the batch to come to rest", || {
                let jobs = self.near.ok("report --group night")["jobs"].as_array().expect("it is a list").clone();
                for record in jobs.iter().map(|job| &job["record"]).filter(|record| needs_stop(record)) {
                    self.near.run_with("stop", &[record["launch_id"].as_str().expect("it is text")]).exits(0);
                }
                for name in jobs.iter().filter(|job| job["verdict"] == "passed").filter_map(|job| job["name"].as_str())
                {
                    let runs = self.runs_of(name);
                    assert_eq!(
                        *self.passed.entry(name.to_owned()).or_insert(runs),
                        runs,
                        "{name} ran after it had passed"
                    );
                }
                std::thread::sleep(Duration::from_millis(100));
                jobs.iter().all(|job| !job["record"]["ended_at"].is_null()).then_some(jobs)
            });
            assert_eq!(jobs.len(), JOBS, "{}", self.report());
            if self.passed.len() == JOBS {
                return;
            }
        }
        panic!("not every job has passed:\n{}", self.report());
    }

    fn report(&self) -> String {
        self.near.run("report --group night --format human").out
    }

    fn merge(&self) {
        self.near.run("merge --group night").exits(0);
    }

    fn check_morning(&self) {
        assert_eq!(self.near.read("witness/doubled"), "", "a job ran twice at once");
        assert!(self.passed.iter().all(|(name, runs)| self.runs_of(name) == *runs), "a job ran after it had passed");
        let checkout = r#"
            for file in $(cat "$WITNESS/files"); do test -e $file || echo "lost $file"; done
            for commit in $(cat "$WITNESS/commits"); do git merge-base --is-ancestor $commit HEAD || echo "lost $commit"; done
            git status --porcelain; git fsck --no-dangling 2>&1; find .git -name '*.lock'
            git log --first-parent --format=%s | sort | uniq -d"#;
        assert_eq!(self.near.sh(checkout).out, "");
        self.near.ok("stop --all --on all");
        assert_eq!(self.near.ok("prune --group night")["kept"], Value::Array(Vec::new()));
        self.near.ok("prune --on all");
        assert_eq!(self.near.sh("git for-each-ref --format='%(refname)' | grep -v dropped").out, "refs/heads/main\n");
        self.near.assert_nothing_left();
        self.far.assert_nothing_left();
    }
}

fn needs_stop(record: &Value) -> bool {
    record["state"] == "unknown" || record["state"] == "unreachable"
}
