//! What later releases must keep: the JSON that this one prints, and the home that it writes.

use std::path::Path;

use muster_testbed::{Finished, TestEnv};
use serde_json::{Value, json};

use crate::{test_env, text};

/// Blanks out what differs from run to run.
fn steady(value: &mut Value) {
    const VARYING: [&str; 15] = [
        "id",
        "launch_id",
        "session_id",
        "canonical_id",
        "pid",
        "supervisor_pid",
        "created_at",
        "started_at",
        "ended_at",
        "at",
        "cwd",
        "path",
        "scratch",
        "attach_hint",
        "writable",
    ];
    match value {
        Value::Array(items) => items.iter_mut().for_each(steady),
        Value::Object(fields) => {
            for (name, field) in fields {
                match field {
                    _ if !VARYING.contains(&name.as_str()) => steady(field),
                    Value::String(_) => *field = json!("…"),
                    Value::Number(_) => *field = json!(0),
                    Value::Array(_) => *field = json!(["…"]),
                    _ => {}
                }
            }
        }
        _ => {}
    }
}

/// A field may be added to this snapshot. None may go, or change its meaning.
#[test]
fn the_json_of_each_command() {
    let env = test_env();
    env.config("[fence]\nlandlock_abi = 3\nnamespace = false\nguard_sockets = false");
    let lines = [
        "run shell --kind task --name job --wait --prompt 'echo done' --options 'metadata={\"k\":\"v\"}'",
        "run shell --name talk --title Talk --ttl 1h",
        "send talk 'echo one' --wait",
        "title talk Other",
        "interrupt talk",
        "stop talk",
        "wait talk",
        "prune --dry-run",
        "events --after 7",
    ];
    let printed = lines.map(|line| {
        let mut value = env.ok(line);
        steady(&mut value);
        format!("$ muster {line}\n{value:#}\n")
    });
    insta::assert_snapshot!(printed.join("\n"));
}

/// Whether `now` has all that `then` had.
fn covers(now: &Value, then: &Value) -> bool {
    match (now, then) {
        (Value::Object(now), Value::Object(then)) => {
            then.iter().all(|(name, then)| now.get(name).is_some_and(|now| covers(now, then)))
        }
        (Value::Array(now), Value::Array(then)) => {
            now.len() == then.len() && now.iter().zip(then).all(|(now, then)| covers(now, then))
        }
        _ => now == then,
    }
}

/// Where `tests/homes/write.sh` works.
const WRITTEN_AT: &str = "/tmp/muster-fixture";

/// Moves a release's home into the environment, with the checkout that its worktree was made from.
fn unpack(release: &Path, env: &TestEnv) {
    let root = env.path("").to_str().unwrap().trim_end_matches('/').to_owned();
    Finished::of(env.command("cp").arg("-R").arg(release.join("home")).arg(env.muster_home())).exits(0);
    let registry = rusqlite::Connection::open(env.muster_home().join("registry.db")).unwrap();
    registry.execute("UPDATE launches SET entry = replace(entry, ?, ?)", [WRITTEN_AT, &root]).unwrap();
    if let archive = release.join("repositories.tar.gz")
        && archive.exists()
    {
        let relocate =
            format!("grep -rlI {WRITTEN_AT} work home/.muster/worktrees | xargs sed -i 's|{WRITTEN_AT}|{root}|g'");
        env.sh(&format!("cd ..; tar -xzof '{}'; {relocate}", archive.display())).exits(0);
        return;
    }
    env.sh(&format!(
        r#"git clone -q -b main '{}' .
        for manifest in ~/.muster/worktrees/*/*.json; do
            sed -i 's|{WRITTEN_AT}|{root}|g' "$manifest"
            git worktree add -q "${{manifest%.json}}" muster/edit
        done"#,
        release.join("checkout.bundle").display()
    ))
    .exits(0);
}

#[test]
fn the_home_of_each_release_opens_whole() {
    let homes = std::fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/homes")).unwrap();
    let releases: Vec<_> = homes.map(|entry| entry.unwrap().path()).filter(|path| path.is_dir()).collect();
    assert!(!releases.is_empty());
    for release in releases {
        let env = test_env();
        unpack(&release, &env);
        let root = env.path("");
        let then =
            |name: &str| env.read(release.join(name)).replace(WRITTEN_AT, root.to_str().unwrap().trim_end_matches('/'));
        let values = |json: &str| {
            Value::from_iter(serde_json::Deserializer::from_str(json).into_iter::<Value>().map(Result::unwrap))
        };
        for line in ["list", "events", "identities", "report --group night", "transcript good --format json"] {
            let saved = then(&format!("{}.json", line.split(' ').next().unwrap()));
            // The first release had no batches.
            if !saved.is_empty() || !line.contains(' ') {
                let now = env.run(line).exits(0).out;
                assert!(covers(&values(&now), &values(&saved)), "{line}: {now}");
            }
        }
        if env.path("night.toml").exists() {
            env.sh("git config user.name Test; git config user.email test@example.invalid").exits(0);
            let outcomes = crate::column(&env.ok("merge --group night"), "outcome");
            assert_eq!(outcomes, ["up-to-date", "merged", "left-out", "left-out"]);
            assert_eq!(env.sh("cat merged kept loose; git fsck --no-dangling").out, "merged\nkept\nloose\n");
        }
        assert_eq!(env.run("answer task").out, "to err\n");
        assert!(env.run("output session").out.contains("\n1\n2\n"));
        assert!(env.run("diff edit").exits(0).out.contains("+two"));
        env.run("run shell --request-key once").fails_with(&["request key `once`"]);
        assert_eq!(text(&env.ok("resume --lost")[0]["name"]), "lost");
    }
}

#[test]
fn a_later_registry_is_used_unless_it_says_not_to() {
    let env = test_env();
    env.ok("run shell --name a");
    let registry = rusqlite::Connection::open(env.muster_home().join("registry.db")).unwrap();
    registry.execute_batch("PRAGMA user_version = 1000").unwrap();
    env.run("list").fails_with(&["from a newer Muster"]);
    registry
        .execute_batch("PRAGMA user_version = 2; UPDATE launches SET entry = json_set(entry, '$.later', 7)")
        .unwrap();
    env.ok("stop a");
    assert_eq!(registry.query_row("SELECT entry ->> 'later' FROM launches", [], |row| row.get(0)), Ok(7));
}

#[test]
fn words_and_fields_of_a_later_release_are_read_and_kept() {
    let env = test_env();
    env.ok("run shell --name a");
    let registry = rusqlite::Connection::open(env.muster_home().join("registry.db")).unwrap();
    let later = [
        ("$.request.later", "later"),
        ("$.request.level", "later"),
        ("$.sandbox", "later"),
        ("$.executable.later", "later"),
    ];
    for (place, word) in later {
        registry.execute("UPDATE launches SET entry = json_set(entry, ?, ?)", [place, word]).unwrap();
    }
    registry.execute_batch("UPDATE events SET event = json_set(event, '$.state', 'later')").unwrap();
    assert_eq!(env.ok("send a --wait 'echo still here'")["answer"], "still here");
    let gap = "UPDATE launches SET entry = json_set(entry, '$.measured.fence.gaps[#]', 'later')";
    registry.execute_batch(gap).unwrap();
    let record = &env.ok("list")[0];
    assert!(record["state"] == "idle" && text(&record["error"]).contains("newer Muster"), "{record}");
    assert!(env.run("events").exits(0).out.contains(r#""state":"unknown""#));
    env.ok("stop a");
    for (place, word) in later.into_iter().chain([("$.measured.fence.gaps[#-1]", "later")]) {
        let kept = registry.query_row("SELECT entry ->> ? FROM launches", [place], |row| row.get(0));
        assert_eq!(kept, Ok(word.to_owned()), "{place}");
    }
    env.run("resume a").fails_with(&["newer Muster"]);

    let reason = "UPDATE launches SET entry = json_set(entry, '$.phase.ended.ending.reason', 'later')";
    registry.execute_batch(reason).unwrap();
    assert_eq!(env.ok("show a")["state"], "stopped");
}

#[test]
fn a_record_that_cannot_be_read_fails_no_list() {
    let env = test_env();
    let lost = env.ok("run shell --kind task --wait --prompt true");
    env.ok("run shell --name a");
    let registry = rusqlite::Connection::open(env.muster_home().join("registry.db")).unwrap();
    let later = r#"UPDATE launches SET ended_at = NULL, entry = json_set(entry, '$.phase', json('{"later": {}}')) WHERE id = ?"#;
    registry.execute(later, [text(&lost["launch_id"])]).unwrap();
    let listed = env.run("list").exits(0);
    assert_eq!(listed.json().as_array().unwrap().len(), 1);
    assert!(listed.err.contains(text(&lost["launch_id"])), "{listed:?}");
    env.run_with("show", &[text(&lost["launch_id"])]).fails_with(&["cannot be read", "newer Muster"]);
    env.config("max_concurrent = 2");
    env.run("run shell").fails_with(&["every slot is taken"]);
    assert_eq!(env.ok("stop --all")[0]["stopped"], true);
}

/// As [`the_json_of_each_command`], for the commands that need a checkout.
#[test]
fn the_json_of_work_in_a_checkout() {
    let env = crate::worktrees::checkout();
    env.config("[worktree]\ngit = 'private'");
    let record = crate::worktrees::work(&env, "a", "echo a >file");
    crate::worktrees::work(&env, "b", "echo b >file");
    env.ok("run shell --kind task --wait --name c --prompt true");
    let mut printed = json!({
        "record": {"changes": record["changes"], "git": record["worktree"]["git"], "port": record["port"].is_u64()},
        "merge": env.run("merge a b c").json(),
        "where": env.ok("path a --format json"),
        "init": env.ok("init"),
    });
    for varying in ["/merge/0/commit", "/init/project/text", "/init/user/text", "/init/hosts"] {
        *printed.pointer_mut(varying).unwrap() = json!("…");
    }
    steady(&mut printed);
    insta::assert_json_snapshot!("checkout", printed);
}
