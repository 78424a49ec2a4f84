//! OpenCode's `[plugins]`.

use serde_json::json;

use crate::{agents, task, test_env};

#[test]
fn opencode_loads_the_default_plugins_in_a_session_and_the_named_ones_anywhere() {
    let Some((env, model)) = agents() else { return };
    let plugin = |name: &str| {
        let hook = format!("async (_, output) => {{ output.system.push('plugin-{name}-ran'); }}");
        format!("export default async () => ({{ 'experimental.chat.system.transform': {hook} }});")
    };
    env.write("home/usual plugin.js", plugin("usual"));
    // The fence hides the rest of Muster's home.
    env.write("home/.muster/plugins/extra.js", plugin("extra"));
    env.config(
        "default_plugins = ['usual']\n[plugins.usual]\npath = '~/usual plugin.js'\n\
         [plugins.extra]\npath = '~/.muster/plugins/extra.js'",
    );
    let loaded = |prompt: &str| {
        let request = model.heard(prompt).body.to_string();
        ["usual", "extra"].map(|name| request.contains(&format!("plugin-{name}-ran")))
    };
    env.ok("run opencode --once --wait --prompt 'by default'");
    assert_eq!(loaded("by default"), [true, false]);
    task(&env, "opencode --plugin extra", "by name");
    assert_eq!(loaded("by name"), [false, true]);
    let loads_none = |flags: &str| {
        env.ok(&format!("run opencode --dry-run {flags}"))["argv"].as_array().unwrap().contains(&json!("--pure"))
    };
    assert_eq!(["", "--no-plugin", "--kind task --prompt hello"].map(loads_none), [false, true, true]);
}

#[test]
fn a_plugin_that_cannot_be_loaded_is_an_error() {
    let env = test_env();
    env.install("opencode", "#!/bin/sh\n");
    env.config("[plugins.gone]\npath = '~/gone.js'");
    for runtime in ["claude", "codex", "shell"] {
        env.run_with("run --plugin gone", &[runtime]).fails_with(&[&format!("`--plugin` does not apply to {runtime}")]);
    }
    env.run("run opencode --model a/b --plugin gone").fails_with(&["the plugin `gone` is missing", "[plugins.gone]"]);
    env.run("run opencode --plugin other").fails_with(&["`other` is not under [plugins]"]);
    assert_eq!(env.ok("list"), json!([]));
}
