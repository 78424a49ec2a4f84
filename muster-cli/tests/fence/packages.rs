//! Package managers at `work`: each fetches from a server on loopback, and finds its cache again.

use std::path::{Path, PathBuf};

use muster_testbed::{Files, TestEnv, program};

use crate::linux::is_granted;
use crate::{fenced, test_env, text};

/// Serves `file` for as long as it exists, and gives its URL.
fn serve(file: PathBuf) -> String {
    format!("{}/{}", Files::serve(file.with_file_name("")).url(), file.file_name().unwrap().display())
}

/// Runs `script` in two launches. It prints `hello` by way of the package, whose source is
/// removed `between` them.
#[track_caller]
fn check(env: &TestEnv, script: &str, between: &str) {
    let home = || env.sh("find ~ -path ~/.muster -prune -o -print | sort").out;
    let before = home();
    assert_eq!(fenced(env, "--level work", script).exits(0).out, "hello\n");
    env.sh(between).exits(0);
    assert_eq!(fenced(env, "--level work", script).exits(0).out, "hello\n");
    assert_eq!(home(), before);
}

/// The URL of a wheel whose module, and whose program, is `greeter`.
pub fn wheel(env: &TestEnv) -> String {
    env.write("wheel/greeter.py", "def main():\n    print('hello')\n");
    for (name, content) in [
        ("METADATA", "Metadata-Version: 2.1\nName: greeter\nVersion: 1.0\n"),
        ("WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"),
        ("entry_points.txt", "[console_scripts]\ngreeter = greeter:main\n"),
        ("RECORD", ""),
    ] {
        env.write(format!("wheel/greeter-1.0.dist-info/{name}"), content);
    }
    env.sh("cd ../wheel; python3 -m zipfile -c ../greeter-1.0-py3-none-any.whl *").exits(0);
    serve(env.path("greeter-1.0-py3-none-any.whl"))
}

#[test]
fn cargo_builds_and_tests_with_the_users_settings() {
    let mut env = test_env();
    // The toolchain itself, since rustup looks for it in the real home.
    env.set(
        "PATH",
        format!("{}:{}", Path::new(env!("CARGO")).parent().unwrap().display(), env.variables["PATH"].display()),
    );
    env.init_git();
    let manifest = |name| format!("[package]\nname = '{name}'\nversion = '1.0.0'\nedition = '2021'\n");
    env.write("greeter/Cargo.toml", manifest("greeter"));
    env.write("greeter/src/lib.rs", "pub const WORD: &str = \"hello\";");
    env.sh("cd ../greeter; git init -q; git add .; git commit -qm first").exits(0);
    let dependency = format!("[dependencies]\ngreeter.git = 'file://{}'\n", env.path("greeter").display());
    env.write("work/Cargo.toml", manifest("app") + &dependency);
    env.write("work/src/main.rs", "fn main() { println!(\"{}\", greeter::WORD) }\n#[test] fn runs() { main() }");
    env.write("home/.cargo/config.toml", "[alias]\ngo = 'run'\n");
    check(&env, "cargo test >&2; cargo go", "rm -rf target ../greeter");
}

#[test]
fn npm_installs() {
    let Some(_) = program("npm") else { return };
    let env = test_env();
    env.write("package/package.json", r#"{"name": "greeter", "version": "1.0.0", "bin": "main.js"}"#);
    env.write("package/main.js", "#!/usr/bin/env node\nconsole.log('hello')");
    env.sh("cd ..; tar czf greeter.tgz package").exits(0);
    let url = serve(env.path("greeter.tgz"));
    env.write("work/package.json", serde_json::json!({"dependencies": {"greeter": url}}).to_string());
    env.write("work/.npmrc", "audit=false\nupdate-notifier=false\nfetch-retries=0\n");
    check(&env, "npm install >&2; npx greeter", "rm -r node_modules ../greeter.tgz");
}

#[test]
fn pip_installs() {
    let Some(_) = program("pip3") else { return };
    let env = test_env();
    // It caches plain HTTP only from a host that it is told to trust.
    let install = ".venv/bin/python -m pip install --disable-pip-version-check --retries 0 --trusted-host 127.0.0.1";
    let script = format!(
        "python3 -m venv --without-pip --system-site-packages .venv; {install} {} >&2; .venv/bin/greeter",
        wheel(&env)
    );
    check(&env, &script, "rm -r .venv ../*.whl");
}

#[test]
fn uv_installs_and_runs_tools() {
    let Some(_) = program("uv").and(program("python3")) else { return };
    let env = test_env();
    let url = wheel(&env);
    let script = format!("uv venv; uv pip install {url}; .venv/bin/greeter >&2; uv tool run --from {url} greeter");
    check(&env, &script, "rm -r .venv ../*.whl");
}

#[test]
fn a_cache_is_shared_by_one_repositorys_working_trees_alone() {
    let env = test_env();
    env.init_git();
    env.sh("git worktree add -q ../linked; mkdir -p ../other/work").exits(0);
    let cache = fenced(&env, "--level work", "printf %s $UV_CACHE_DIR").exits(0).out;
    for (options, is_shared) in [("work --cwd ../linked", true), ("work --cwd ../other/work", false), ("read", false)] {
        let plan = env.ok(&format!("run shell --dry-run --level {options}"));
        assert_eq!(is_granted(&plan, Path::new(&cache)), is_shared, "{}", text(&plan["cwd"]));
    }
}
