//! What was written against the latest release, run against this build.

use std::path::{Path, PathBuf};
use std::process::Command;

use muster_testbed::{Finished, RELEASED_COMMIT, TestEnv, program, skip};
use serde_json::Value;

fn workspace() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// An environment with the release's source in its directory `released`.
fn with_released_source() -> Option<TestEnv> {
    let env = TestEnv::new(env!("CARGO_BIN_EXE_muster"));
    let mut git = Command::new("git");
    git.current_dir(workspace()).args(["archive", "--prefix=released/", RELEASED_COMMIT, "--output"]);
    if Finished::of(git.arg(env.path("released.tar"))).code != 0 {
        return skip("the released commit is not in this clone; `git fetch --unshallow` brings it");
    }
    env.sh("cd ..; tar -xf released.tar").exits(0);
    Some(env)
}

/// The lines of a page's blocks of shell that start with `muster`, without their comments.
fn commands_of(page: &str) -> Vec<String> {
    let blocks = muster_testbed::code_blocks(page, "sh").into_iter().map(|block| block.replace("\\\n", ""));
    let lines = |block: String| {
        block.lines().map(|line| line.split(" #").next().unwrap().trim().to_owned()).collect::<Vec<_>>()
    };
    blocks.flat_map(lines).filter(|line| line.starts_with("muster ")).collect()
}

#[test]
fn every_command_flag_and_key_of_the_release_is_still_known() {
    let Some(env) = with_released_source() else { return };
    let mut flags = 0;
    for section in env.read("released/docs/cli.md").split("\n## muster").skip(1) {
        let (words, help) = section.split_once('\n').unwrap();
        let mut top = muster_cli::command();
        top.build();
        let command = words.split_whitespace().fold(&top, |above, word| above.find_subcommand(word).expect(word));
        let named = help.lines().filter(|line| line.trim_start().starts_with('-') && line.starts_with("  "));
        for flag in named.filter_map(|line| line.split_once("--")?.1.split([' ', '[']).next()) {
            let has_it = |arg: &clap::Arg| {
                arg.get_long() == Some(flag) || arg.get_all_aliases().is_some_and(|aliases| aliases.contains(&flag))
            };
            assert!(command.get_arguments().any(has_it), "`muster{words}` has lost --{flag}");
            flags += 1;
        }
    }
    assert!(flags > 100, "{flags}");

    let then: Value = env.read("released/docs/config.schema.json").parse().unwrap();
    let now = muster_core::config_schema();
    assert!(keys_of(&then, &then).len() > 50);
    let lost = Vec::from_iter(keys_of(&then, &then).into_iter().filter(|key| !keys_of(&now, &now).contains(key)));
    assert_eq!(lost, [""; 0]);
}

/// Each key of a schema with those above it, such as `.fence.writable`. Any name of the user's is `*`.
fn keys_of(schema: &Value, whole: &Value) -> Vec<String> {
    let named = schema["$ref"].as_str().and_then(|pointer| whole.pointer(&pointer[1..]));
    let choices = ["anyOf", "oneOf", "allOf"].into_iter().filter_map(|word| schema[word].as_array()).flatten();
    let same = named.into_iter().chain(choices).chain(schema.get("items")).flat_map(|part| keys_of(part, whole));
    let fields = schema["properties"].as_object().into_iter().flatten().map(|(name, field)| (name.as_str(), field));
    let fields = fields.chain(schema.get("additionalProperties").filter(|any| any.is_object()).map(|any| ("*", any)));
    let below = fields.flat_map(|(name, field)| {
        keys_of(field, whole).into_iter().chain([String::new()]).map(move |key| format!(".{name}{key}"))
    });
    same.chain(below).collect()
}

#[test]
fn the_commands_in_the_releases_manual_work() {
    let Some(mut env) = with_released_source() else { return };
    let Some(model) = env.with_agents() else { return };
    env.set("CLAUDE_CODE_AUTO_MODE_SERVER", "0");
    env.init_git();
    model.when("Fix the broken links", "%%run echo fixed >links%%");
    let readme = commands_of(&env.read("released/README.md"));
    let printed = readme.iter().filter(|line| !line.contains("attach")).map(|line| env.sh(line).exits(0).out);
    assert!(printed.collect::<String>().contains("+fixed"));

    // The others need a person, a window or an account, so they are only read.
    env.install("parse", "#!/bin/sh\nprintf '%s\\0' \"$@\" >words\n");
    let pages = std::fs::read_dir(env.path("released/docs")).unwrap().map(|page| env.read(page.unwrap().path()));
    let lines: Vec<String> = pages.flat_map(|page| commands_of(&page)).collect();
    assert!(lines.len() > 20);
    for line in lines {
        let line = line.split(['|', '>']).next().unwrap();
        env.sh(&format!("name=a names=a job=a.md id=a; parse {line}")).exits(0);
        let words = env.read("work/words");
        muster_cli::command()
            .try_get_matches_from(words.split_terminator('\0'))
            .unwrap_or_else(|why| panic!("{line}: {why}"));
    }
}

#[test]
fn the_releases_example_hosts_run_a_session() {
    let Some(env) = program("zellij").and(program("jq")).and_then(|_| with_released_source()) else { return };
    let example = env.path("released/examples/muster-host-zellij");
    let manifest = env.read(example.join("Cargo.toml")).replace("../..", &workspace().to_string_lossy());
    env.write(example.join("Cargo.toml"), manifest + "[workspace]\n");
    // The versions that the workspace has already fetched.
    std::fs::copy(workspace().join("Cargo.lock"), example.join("Cargo.lock")).unwrap();
    let target = Path::new(env!("CARGO_TARGET_TMPDIR")).join("released");
    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(&example).env("CARGO_TARGET_DIR", &target).env("CARGO_PROFILE_DEV_DEBUG", "false");
    Finished::of(cargo.args(["build", "--offline"])).exits(0);

    let hosts =
        [("zellij", target.join("debug/muster-host-zellij")), ("script", example.with_file_name("muster-host-script"))];
    for (host, executable) in hosts {
        std::os::unix::fs::symlink(executable, env.path(format!("bin/muster-host-{host}"))).unwrap();
        assert_eq!(
            env.ok(&format!("run shell --host {host} --wait --once --prompt 'echo $((6 * 7))'"))["answer"],
            "42"
        );
    }
}

#[test]
fn a_program_that_embeds_the_release_works() {
    let program = PathBuf::from(env!("CARGO_BIN_EXE_muster")).with_file_name("examples/first_release");
    let why = "`cargo test` builds the example only when it is given no `--test`";
    let Some(program) = Some(program).filter(|path| path.exists()).or_else(|| skip(why)) else { return };
    let env = TestEnv::new(env!("CARGO_BIN_EXE_muster"));
    env.init_git();
    assert_eq!(Finished::of(&mut env.command(program)).exits(0).out, "all went as it did\n");
}
