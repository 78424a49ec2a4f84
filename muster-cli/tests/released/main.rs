//! The latest release and this build, side by side on one home, as they are after an upgrade.

#[macro_use]
extern crate muster_testbed;

mod programs;

use muster_testbed::{Finished, RELEASED_VARIABLE, TestEnv, skip};
use serde_json::Value;

fn main() -> std::process::ExitCode {
    muster_testbed::run_tests()
}

/// One of the two binaries, in the environment that they share.
#[derive(Clone, Copy)]
struct Binary<'a> {
    env: &'a TestEnv,
    path: &'a std::path::Path,
}

impl Binary<'_> {
    fn run(self, args: &[&str]) -> Finished {
        Finished::of(self.env.command(self.path).args(args))
    }

    #[track_caller]
    fn ok(self, args: &[&str]) -> Value {
        self.run(args).exits(0).json()
    }

    /// Each launch in the list, as its name and state, sorted.
    #[track_caller]
    fn listed(self) -> Vec<String> {
        let list = self.run(&["list"]).exits(0);
        assert_eq!(list.err, "");
        let line = |record: &Value| format!("{} {}", text(&record["name"]), text(&record["state"]));
        let mut lines: Vec<String> = list.json().as_array().unwrap().iter().map(line).collect();
        lines.sort();
        lines
    }

    #[track_caller]
    fn events(self) -> Vec<Value> {
        self.run(&["events"]).exits(0).out.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}

#[track_caller]
fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is not text"))
}

/// Runs `case` in a new home with the released binary and the new one, and checks that nothing is left.
#[track_caller]
fn side_by_side(case: impl Fn(Binary, Binary)) {
    let why = "there is no released binary; `cargo xtask test` builds it, in a clone that has the released commit";
    let Some(released) = std::env::var_os(RELEASED_VARIABLE).or_else(|| skip(why)) else { return };
    let env = TestEnv::new(env!("CARGO_BIN_EXE_muster"));
    case(Binary { env: &env, path: released.as_ref() }, Binary { env: &env, path: &env.muster });
    env.assert_nothing_left();
}

/// Runs `case` twice. Each binary has a turn as the first, which makes the home and launches.
#[track_caller]
fn both_ways(case: impl Fn(Binary, Binary)) {
    side_by_side(&case);
    side_by_side(|released, new| case(new, released));
}

/// Asserts that both have the same value for each of `fields`. The newer one may have more fields.
#[track_caller]
fn assert_agree(one: &Value, other: &Value, fields: &[&str]) {
    for field in fields {
        assert!(!one[field].is_null(), "`{field}` is not in {one}");
        assert_eq!(one[field], other[field], "`{field}` differs");
    }
}

#[test]
fn the_release_and_this_build_drive_each_others_sessions() {
    both_ways(|launcher, other| {
        for host in ["tmux", "pty"] {
            let launched = launcher.ok(&["run", "shell", "--name", host, "--host", host]);
            assert!(other.listed().contains(&format!("{host} idle")));
            let fields = ["launch_id", "state", "host", "pid", "supervisor_pid", "cwd", "level", "enforcement"];
            assert_agree(&launched, &other.ok(&["show", host]), &fields);

            assert_eq!(other.ok(&["send", host, "--wait", "echo $((6 * 7))"])["answer"], "42");
            assert_eq!(other.ok(&["wait", host, "--until", "idle"])["turns"], 1);
            assert_eq!(other.run(&["answer", host]).exits(0).out, "42\n");
            assert!(other.run(&["output", host]).exits(0).out.contains("\n42\n"));

            assert_eq!(other.ok(&["stop", host])["stopped"], true);
            assert_eq!(launcher.ok(&["wait", host])["end_reason"], "stop");
            assert!(other.run(&["output", host]).exits(0).out.contains("\n42\n"));
        }
    });
}

#[test]
fn the_release_and_this_build_share_one_queue() {
    both_ways(|launcher, other| {
        launcher.env.config("max_concurrent = 1");
        other.ok(&["run", "shell", "--name", "slot"]);
        for (binary, name) in [(launcher, "cancelled"), (launcher, "first"), (other, "second")] {
            assert_eq!(binary.ok(&["run", "shell", "--queue", "--name", name])["state"], "queued");
        }
        assert_eq!(other.listed(), ["cancelled queued", "first queued", "second queued", "slot idle"]);
        assert_eq!(other.ok(&["show", "first"])["state"], "queued");
        other.run(&["send", "first", "true"]).fails_with(&["still queued"]);
        assert_eq!(other.ok(&["stop", "cancelled"])["state"], "stopped");

        other.ok(&["stop", "slot"]);
        assert_eq!(other.ok(&["wait", "first", "--until", "idle"])["state"], "idle");
        assert_eq!(other.ok(&["send", "first", "--wait", "echo $((6 * 7))"])["answer"], "42");
        assert!(other.run(&["output", "first"]).exits(0).out.contains("\n42\n"));
        assert_eq!(launcher.listed(), ["cancelled stopped", "first idle", "second queued", "slot stopped"]);

        other.ok(&["stop", "first"]);
        assert_eq!(launcher.ok(&["wait", "second", "--until", "idle"])["state"], "idle");
        assert_eq!(launcher.ok(&["stop", "second"])["stopped"], true);
    });
}

#[test]
fn the_release_and_this_build_read_each_others_records_and_events() {
    both_ways(|launcher, other| {
        launcher.ok(&["run", "shell", "--kind", "task", "--name", "task", "--prompt", "echo done; exit 3"]);
        launcher.run(&["wait", "task"]);
        let record = other.ok(&["show", "task"]);
        assert_eq!(record["exit_code"], 3);
        let fields = ["launch_id", "kind", "state", "end_reason", "exit_code", "created_at", "ended_at", "last_turn"];
        assert_agree(&launcher.ok(&["show", "task"]), &record, &fields);
        assert_eq!(other.run(&["output", "task"]).exits(0).out, "done\n");

        let events = other.events();
        let states: Vec<&str> = events.iter().map(|event| text(&event["state"])).collect();
        assert_eq!(states, ["starting", "running", "exited"]);
        for (written, read) in launcher.events().iter().zip(&events) {
            assert_agree(written, read, &["cursor", "launch_id", "name", "state"]);
        }
    });
}

#[test]
fn the_release_and_this_build_honour_each_others_request_keys() {
    both_ways(|launcher, other| {
        let request = ["run", "shell", "--kind", "task", "--name", "task", "--request-key", "key", "--prompt"];
        let same = [&request[..], &["exec tail -f /dev/null"]].concat();
        let launched = launcher.ok(&same);
        assert_eq!(other.ok(&same)["launch_id"], launched["launch_id"]);
        other.run(&[&request[..], &["true"]].concat()).fails_with(&["key"]);
        other.ok(&["stop", "task"]);
        other.run(&same).fails_with(&["key"]);
        assert_eq!(launcher.listed(), ["task stopped"]);
    });
}

#[test]
fn the_release_lists_a_confined_launch_with_a_writable_directory() {
    side_by_side(|released, new| {
        let extra = new.env.path("extra");
        std::fs::create_dir(&extra).unwrap();
        let launched =
            new.ok(&["run", "shell", "--name", "a", "--level", "work", "--writable", extra.to_str().unwrap()]);
        assert_eq!(launched["enforcement"], "kernel");
        assert_eq!(released.listed(), ["a idle"]);
        released.ok(&["send", "a", "--wait", &format!("touch {}/made", extra.display())]);
        assert!(extra.join("made").exists());
        released.ok(&["stop", "a"]);
        assert_eq!(released.listed(), ["a stopped"]);
        assert_eq!(new.listed(), ["a stopped"]);
    });
}

#[test]
fn this_build_merges_the_releases_worktree_and_the_release_leaves_a_new_kind_alone() {
    side_by_side(|released, new| {
        new.env.init_git();
        let job = |binary: Binary, name: &str, more: &[&str]| {
            let script = format!("touch {name}; git add .; git commit -qm {name}");
            let run = ["run", "shell", "--kind", "task", "--level", "work", "--wait", "--prompt", &script];
            binary.ok(&[&run[..], &["--name", name, "--worktree", name], more].concat())
        };
        job(released, "old", &[]);
        assert_eq!(new.ok(&["merge", "old", "--squash"])["outcome"], "merged");
        assert!(released.run(&["diff", "old"]).exits(0).out.contains("b/old"));
        assert_eq!(new.ok(&["prune", "old"])["kept"], Value::Array(Vec::new()));

        for (name, more) in [("private", ["--git", "private"]), ("named", ["--branch", "feature"])] {
            let record = job(new, name, &more);
            assert_eq!(released.listed(), [format!("{name} exited")]);
            released.run(&["resume", name]).exits(1);
            released.ok(&["prune", "--older-than", "0s"]);
            assert!(std::path::Path::new(text(&record["cwd"])).join(name).exists());
        }
        let script = "git log -1 --format=%s feature; git log -1 --format=%s muster/private";
        assert_eq!(new.env.sh(script).out, "named\nprivate\n");
    });
}
