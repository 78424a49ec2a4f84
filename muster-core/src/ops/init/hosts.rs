//! The hosts that the user's own package managers and git remotes are set to. No registry is known here by name.

use std::path::Path;
use std::process::Command;

use crate::model::hosts::{AllowedHost, Host};
use crate::model::{Env, var};
use crate::sys::command::run_with_timeout;
use crate::sys::files::{list_dir, read_untrusted};
use crate::sys::paths::user_dir;

/// Each command, with what stands in its output before each address. An empty mark takes them all.
const QUESTIONS: [(&[&str], &str); 6] = [
    (&["npm", "config", "get", "registry"], ""),
    (&["yarn", "config", "get", "registry"], ""),
    (&["pip3", "config", "list"], "index-url"),
    // Only its help names its default.
    (&["pip3", "install", "--help"], "Package Index"),
    (&["go", "env", "GOPROXY", "GOSUMDB"], ""),
    (&["gem", "sources"], ""),
];
const VARIABLES: [&str; 5] = ["UV_DEFAULT_INDEX", "UV_INDEX", "UV_INDEX_URL", "PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL"];

/// `remotes` is what `git remote -v` prints. The package managers are asked outside the project, whose files anyone may
/// have written.
pub(super) fn in_use(env: &Env, remotes: &str) -> Vec<AllowedHost> {
    let ask = |(argv, mark): (&[&str], &str)| {
        let program = which::which_in(argv[0], var(env, "PATH"), "/").ok()?;
        let mut command = Command::new(program);
        // Corepack would download the package manager first.
        command.args(&argv[1..]).env_clear().envs(env).env("COREPACK_ENABLE_NETWORK", "0").env("COLUMNS", "400");
        let said = run_with_timeout(command.current_dir("/")).ok()?;
        Some(said.lines().filter(|line| line.contains(mark)).collect::<Vec<_>>().join("\n"))
    };
    let mut texts: Vec<String> = std::thread::scope(|scope| {
        let asking = QUESTIONS.map(|question| scope.spawn(move || ask(question)));
        asking.into_iter().filter_map(|thread| thread.join().ok().flatten()).collect()
    });
    texts.extend(VARIABLES.iter().filter_map(|name| var(env, name)).map(str::to_owned));
    let settings = |path: &Path, keys: &[&str]| {
        let text = read_untrusted(path).unwrap_or_default();
        let is_wanted =
            |line: &&str| !line.trim_start().starts_with(['#', ';']) && keys.iter().any(|key| line.contains(key));
        text.lines().filter(is_wanted).collect::<Vec<_>>().join("\n")
    };
    let cargo = user_dir(env, "CARGO_HOME", ".cargo");
    texts.push(settings(&user_dir(env, "NPM_CONFIG_USERCONFIG", ".npmrc"), &[":registry"]));
    texts.push(settings(&cargo.join("config.toml"), &["registry", "index"]));
    // Cargo cannot be asked. Its cache has a directory for each index, which says where the crates are.
    for index in list_dir(&cargo.join("registry/index")) {
        let config: serde_json::Value =
            serde_json::from_str(&settings(&index.join("config.json"), &[""])).unwrap_or_default();
        let name = index.file_name().and_then(|name| name.to_str()?.rsplit_once('-')).map(|(host, _)| host);
        texts.extend(name.zip(config["dl"].as_str()).map(|(host, downloads)| format!("https://{host} {downloads}")));
    }
    let real_host = |remote: String| {
        // The name may be an alias from ssh's config.
        let url = url::Url::parse(&remote).ok().filter(|url| url.scheme() == "ssh");
        let said = url.as_ref().and_then(|url| ask((&["ssh", "-G", "--", url.host_str()?], "hostname ")));
        let name = said.as_deref().and_then(|said| said.lines().find_map(|line| line.strip_prefix("hostname ")));
        name.map_or(remote, |name| format!("ssh://{name}"))
    };
    texts.extend(remotes.split_whitespace().map(as_url).map(real_host));
    let words = texts.iter().flat_map(|text| text.split(|c: char| c.is_whitespace() || "\"'(),|=".contains(c)));
    let mut hosts: Vec<AllowedHost> = words.filter_map(host_of).collect();
    hosts.sort_by_key(AllowedHost::to_string);
    hosts.dedup();
    hosts
}

/// Git also takes `user@host:path`.
fn as_url(remote: &str) -> String {
    match remote.split_once(':').filter(|(host, rest)| !host.contains('/') && !rest.starts_with("//")) {
        Some((host, _)) => format!("ssh://{host}"),
        None => remote.to_owned(),
    }
}

fn host_of(word: &str) -> Option<AllowedHost> {
    let url = url::Url::parse(word.trim_start_matches("sparse+")).ok()?;
    let host = Host::parse(url.host_str()?)?;
    if host.is_loopback() {
        return AllowedHost::for_url(url.as_str()).into_iter().next();
    }
    let port = url.port().map(|port| format!(":{port}")).unwrap_or_default();
    format!("{host}{port}").parse().ok()
}
