//! The keys of `config.toml`. Those of servers, plugins and requesters are put to use in the `mcp` tests.

use serde_json::json;

use crate::{assert_holds, assert_refused, test_env, text};

#[test]
fn a_config_with_every_key_loads_without_a_word_and_is_never_written() {
    let env = test_env();
    let config = include_str!("every-key.toml");
    env.config(config);
    env.sh("mkdir ~/src").exits(0);
    let ran = env.run("run shell --project app").exits(0);
    assert_eq!((ran.err.as_str(), text(&ran.json()["level"])), ("", "work"));
    assert_eq!(env.read("home/.muster/config.toml"), config);
}

#[test]
fn an_unknown_top_level_key_is_a_warning() {
    let env = test_env();
    env.config("colour = 'red'");
    assert_holds(&env.run("run shell").exits(0).err, "[muster] config.toml: the unknown key `colour`");
}

#[test]
fn a_bad_value_or_an_unknown_nested_key_is_fatal() {
    let env = test_env();
    let profile = "requester_profiles.p.allowed_roots = ['/']";
    let enrolled = "{ authority = 'a', subject = 's', profile = 'p' }";
    for (config, words) in [
        ("host = 'screen'", "screen"),
        ("tmux_status = 'loud'", "loud"),
        ("launch_timeout_sec = 0", "launch_timeout_sec"),
        ("launch_timeout_sec = 601", "launch_timeout_sec"),
        ("max_concurrent = 1001", "max_concurrent"),
        ("max_concurrent = 1.5", "max_concurrent"),
        ("permissions = 'ask'", "permissions"),
        ("sandbox = 'none'", "sandbox"),
        ("allow_dangerous_flags = 'yes'", "allow_dangerous_flags"),
        ("allowed_roots = ['src']", "allowed_roots"),
        ("projects.'a b' = '/'", "not a name"),
        ("default_mcp = ['gone']", "default_mcp"),
        ("default_plugins = ['gone']", "default_plugins"),
        ("session.ttl = 60", "session.ttl"),
        ("session.idle_timeout = '60'", "session.idle_timeout"),
        ("session.colour = 1", "colour"),
        ("mcp_servers.s = {}", "either `command` or `url`"),
        ("mcp_servers.s = { command = 'c', url = 'http://u' }", "either `command` or `url`"),
        ("mcp_servers.s = { url = 'ftp://u' }", "http://"),
        ("mcp_servers.s = { url = 'http://u', args = ['a'] }", "go with `command`"),
        ("mcp_servers.s = { command = 'c', bearer_token_env_var = 'V' }", "goes with `url`"),
        ("mcp_servers.s = { command = 'c', tools = [] }", "`tools`"),
        ("mcp_servers.s = { command = 'c', startup_timeout_sec = 61 }", "startup_timeout_sec"),
        ("mcp_servers.s = { command = 'c', tool_timeout_sec = nan }", "tool_timeout_sec"),
        ("mcp_servers.s = { command = 'c', colour = 1 }", "colour"),
        ("plugins.p = { path = '/p', npm = 'p' }", "plugins.p"),
        ("opencode.provider.p = { api_key = 'k', api_key_env_var = 'V' }", "keep one"),
        ("opencode.provider.p.models = 1", "models"),
        ("open.apps.a.command = ['a', '{tmux}']", "{target}"),
        ("requester_profiles.p.allowed_roots = []", "allowed_roots"),
        (&format!("{profile}\nrequester_profiles.p.level = 'open'"), "never gets the level `open`"),
        (&format!("{profile}\nrequester_profiles.p.min_enforcement = 'none'"), "go only with each other"),
        (&format!("requesters = [{enrolled}]"), "the profile `p`"),
        (&format!("{profile}\nrequesters = [{enrolled}, {enrolled}]"), "enrolled twice"),
        (&format!("{profile}\nrequesters = [{}]", enrolled.replace("'s'", "'é'")), "printable ASCII"),
    ] {
        env.config(config);
        assert_refused(&env, &[("run shell", words)]);
    }
    env.config("open.apps.ghostty.command = ['a', '{target}']");
    assert_refused(&env, &[("run shell --open", "built-in app")]);
}

#[test]
fn host_and_tmux_status() {
    let env = test_env();
    for (config, status) in [("", "off"), ("tmux_status = 'on'", "on")] {
        env.config(config);
        let session = format!("muster-{}", text(&env.ok("run shell")["launch_id"]));
        assert_eq!(env.tmux(&["display", "-pt", &session, "#{status}"]).out.trim(), status);
    }
    env.config("host = 'pty'");
    assert_eq!([&env.ok("run shell")["host"], &env.ok("run shell --host tmux")["host"]], ["pty", "tmux"]);
}

#[test]
fn launch_timeout_sec_and_max_concurrent() {
    let mut env = test_env();
    env.set("ANTHROPIC_API_KEY", "made-up");
    env.install("claude", "#!/bin/sh\n[ \"$1\" = --version ] || exec sleep 1000\n");
    env.config("launch_timeout_sec = 0.5");
    env.run("run claude").fails_with(&["within 500ms", "launch_timeout_sec"]);
    assert_eq!(env.ok("list")[0]["state"], "failed");
    env.config("max_concurrent = 1");
    env.ok("run shell");
    assert_refused(&env, &[("run shell", "`max_concurrent` is 1")]);
}

#[test]
fn permissions_and_sandbox_are_defaults() {
    let env = test_env();
    let level = |flags: &str| env.ok(&format!("run claude --dry-run {flags}"))["level"].take();
    assert_eq!(level(""), "read");
    env.config("permissions = 'auto'\nsandbox = 'workspace-write'");
    assert_eq!([level(""), level("--read-only")], ["work", "read"]);
    let open = "permissions = 'bypass'\nsandbox = 'danger-full-access'";
    env.config(open);
    assert_refused(&env, &[("run claude", "allow_dangerous_flags")]);
    env.config(&format!("{open}\nallow_dangerous_flags = true"));
    assert_eq!(level(""), "open");
}

#[test]
fn allowed_roots_and_projects_limit_where_a_launch_starts() {
    let env = test_env();
    env.sh("mkdir -p root/..cache root-other app && ln -s ../root-other root/link").exits(0);
    let (root, app) = (json!(env.work.join("root")), json!(env.work.join("app")));
    env.config(&format!("allowed_roots = [{root}, '~/missing']\nprojects.app = {app}"));
    for cwd in ["root", "root/..cache", "app"] {
        assert_eq!(env.ok_with("run shell --cwd", &[cwd])["cwd"], json!(env.work.join(cwd)));
    }
    for cwd in [".", "root-other", "root/link"] {
        assert_refused(&env, &[(&format!("run shell --cwd {cwd}"), "outside the allowed roots")]);
    }
}

#[test]
fn title_from_agent() {
    let env = test_env();
    for is_on in [false, true] {
        env.config(&format!("session.title_from_agent = {is_on}"));
        let id = env.ok("run shell")["launch_id"].take();
        env.ok_with("send --wait", &[text(&id), r"printf '\033]2;%s\007' Mine; echo $((6 * 7))-done"]);
        let session = format!("muster-{}", text(&id));
        let shown = || env.tmux(&["display", "-pt", &session, "#{pane_title}"]).out;
        muster_testbed::eventually("tmux to have it all", || {
            env.tmux(&["capture-pane", "-pt", &session]).out.find("42-done")
        });
        muster_testbed::eventually(&format!("the title, with {is_on}"), || {
            (shown().contains("Mine") == is_on).then_some(())
        });
    }
}
