//! The usual tools, through the launch's proxy and with no settings of their own.

use std::path::Path;

use muster_testbed::{Internet, Sshd, TestEnv, program};
use serde_json::json;

use crate::{fenced, test_env};

/// The tools are root's own here, and may lie in root's home.
fn online() -> Option<(Internet, TestEnv)> {
    let mut env = test_env();
    env.init_git();
    Some((Internet::start(&mut env)?, env))
}

/// `script` prints `hello` if `listed.test` is listed, and fails if it is not.
#[track_caller]
fn check(env: &TestEnv, script: &str) {
    let refused = fenced(env, "--level work --allow-host other.test", script);
    assert!(
        !refused.out.contains("hello")
            && refused.err.contains("[muster] refused: ")
            && refused.err.contains("listed.test:"),
        "{refused:?}"
    );
    assert_eq!(fenced(env, "--level work --allow-host listed.test", script).exits(0).out, "hello\n");
}

/// Gives the address of a package whose program is `greeter`.
pub fn publish_npm_package(env: &TestEnv) -> &'static str {
    env.write("package/package.json", r#"{"name": "greeter", "version": "1.0.0", "bin": "main.js"}"#);
    env.write("package/main.js", "#!/usr/bin/env node\nconsole.log('hello')");
    env.sh("cd ..; tar czf internet/www/greeter.tgz package").exits(0);
    // A login shell may set the variable for certificates anew.
    let authority = env.path("internet/ca.pem");
    env.write(
        "work/.npmrc",
        format!("audit=false\nupdate-notifier=false\nfetch-retries=0\ncafile={}\n", authority.display()),
    );
    "https://listed.test/greeter.tgz"
}

#[test]
fn git_over_https() {
    let Some((ref _internet, ref env)) = online() else { return };
    env.sh("git commit -q --allow-empty -m hello; git clone -q --bare . ../internet/www/app.git").exits(0);
    // The user's own setting would lead nowhere.
    env.sh("git -C ../internet/www/app.git update-server-info; git config --global http.proxy inner.test:1").exits(0);
    check(env, "git clone -q https://listed.test/app.git copy; git -C copy log -1 --format=%s");
}

#[test]
fn git_over_ssh_also_by_a_jump_host() {
    let Some((ref _internet, ref env)) = online() else { return };
    let Some(sshd) = Sshd::start(env) else { return };
    env.sh("ssh-keygen -qt ed25519 -N '' -f ../key; git commit -q --allow-empty -m hello").exits(0);
    env.write("authorized_keys", format!("command=\"git-upload-pack {}\" {}", env.work.display(), env.read("key.pub")));
    let (port, key) = (sshd.port, env.path("key"));
    let config = format!(
        "Host far\nHostName 127.0.0.1\nProxyJump local.test\n\
         Host *\nPort {port}\nIdentityFile {}\nStrictHostKeyChecking no\nUserKnownHostsFile /dev/null\nLogLevel ERROR\n",
        key.display()
    );
    let config = env.write("ssh_config", config);
    let clone = |host: &str| {
        format!(
            "export GIT_SSH_COMMAND='ssh -F {}'; git clone -q {host}:app {host}; git -C {host} log -1 --format=%s",
            config.display()
        )
    };
    let refused = fenced(env, "--level work --allow-host other.test", &clone("local.test"));
    assert!(refused.code != 0 && refused.err.contains(&format!("Refused by Muster: local.test:{port}")), "{refused:?}");
    for host in ["local.test", "far"] {
        let flags = format!("--level work --allow-host local.test --allow-host 127.0.0.1:{port}");
        assert_eq!(fenced(env, &flags, &clone(host)).exits(0).out, "hello\n");
    }
}

#[test]
fn npm_and_nodes_fetch() {
    let Some(((ref _internet, ref env), _)) = online().zip(program("npm")) else { return };
    env.write("work/package.json", json!({"dependencies": {"greeter": publish_npm_package(env)}}).to_string());
    check(env, "npm install >&2; npx greeter");
    check(
        env,
        r#"node --no-warnings -e 'fetch("https://listed.test/hello").then(r => r.text()).then(t => process.stdout.write(t))'"#,
    );
}

#[test]
fn pip() {
    let Some(((ref _internet, ref env), _)) = online().zip(program("pip3")) else { return };
    crate::packages::wheel(env);
    env.sh("mkdir -p ../internet/www/simple/greeter; mv ../*.whl ../internet/www/simple/greeter").exits(0);
    let flags = "--disable-pip-version-check --retries 0 --target lib --index-url https://listed.test/simple";
    let python = "python3 -m venv --without-pip --system-site-packages .venv; .venv/bin/python";
    check(env, &format!("{python} -m pip install {flags} greeter >&2; PYTHONPATH=lib lib/bin/greeter"));
}

#[test]
fn cargo() {
    let Some((ref _internet, ref mut env)) = online() else { return };
    env.set(
        "PATH",
        format!("{}:{}", Path::new(env!("CARGO")).parent().unwrap().display(), env.variables["PATH"].display()),
    );
    let manifest = |name| format!("[package]\nname = '{name}'\nversion = '1.0.0'\nedition = '2021'\n");
    env.write("greeter-1.0.0/Cargo.toml", manifest("greeter"));
    env.write("greeter-1.0.0/src/lib.rs", "pub const WORD: &str = \"hello\";");
    let sum = env
        .sh("cd ..; tar czf internet/www/greeter.crate greeter-1.0.0; sha256sum internet/www/greeter.crate")
        .exits(0)
        .out;
    let entry = json!({"name": "greeter", "vers": "1.0.0", "deps": [], "cksum": sum[..64], "features": {}});
    env.write("internet/www/index/gr/ee/greeter", entry.to_string());
    env.write("internet/www/index/config.json", r#"{"dl": "https://listed.test/{crate}.crate"}"#);
    env.write("home/.cargo/config.toml", "net.retry = 0\nregistries.own.index = 'sparse+https://listed.test/index/'\n");
    env.write("work/Cargo.toml", manifest("app") + "[dependencies]\ngreeter = { version = '1', registry = 'own' }\n");
    env.write("work/src/main.rs", "fn main() { println!(\"{}\", greeter::WORD) }");
    check(env, "cargo run -q");
}

#[test]
fn chromium() {
    let Some(((ref _internet, ref mut env), _)) = online().zip(program("chromium")) else { return };
    // On a desktop it would follow the desktop's settings, and not the variables.
    env.set("XDG_CURRENT_DESKTOP", "GNOME");
    env.write("internet/www/page.html", "<p>hello</p>");
    check(env, "chromium --headless --dump-dom http://listed.test/page.html 2>/dev/null | grep -o hello");
}

#[test]
fn init_offers_the_hosts_of_the_package_managers_and_the_remotes() {
    let Some(_) = program("npm").and(program("pip3")) else { return };
    let mut env = test_env();
    env.init_git();
    env.sh("git remote add one git@forge.test:me/app.git; git remote add two https://me:made-up@git.test:8443/app")
        .exits(0);
    env.write("home/.npmrc", "registry=https://npm.test/\n@corp:registry=https://scoped.test/npm\n");
    env.write("home/.cargo/config.toml", "[registries.own]\nindex = 'sparse+https://crates.test/index/'\n");
    env.write("work/.npmrc", "registry=https://of-the-project.test/\n");
    env.set("PIP_INDEX_URL", "https://pip.test/simple");
    let offer = env.ok("init");
    let mut hosts = crate::texts(&offer["hosts"]);
    hosts.retain(|host| host.contains(".test"));
    assert_eq!(hosts, ["crates.test", "forge.test", "git.test:8443", "npm.test", "pip.test", "scoped.test"]);
}
