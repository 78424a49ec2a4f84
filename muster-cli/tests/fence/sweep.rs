//! A runtime's `sweep` patterns.

use std::fs;

use muster_testbed::TestEnv;

use crate::linux::drop_root;
use crate::{task, test_env, text};

/// A runtime whose task lists its cache, so that it shows what was there when it started.
fn with_runtime(sweep: &str) -> TestEnv {
    let env = test_env();
    env.config(&format!(
        "[runtimes.muse]\ncommand = ['sh']\ntask_command = ['sh', '-c', 'ls ~/.cache/muse']\nready = '^>$'\n\
         writable = ['~/.cache/muse']\nsweep = [{sweep}]\n"
    ));
    env
}

#[test]
fn stale_probes_go_before_each_start_and_the_rest_stays() {
    let mut env = with_runtime("'~/.cache/muse/workspace-probe-*'");
    for n in 0..1286 {
        env.write(format!("home/.cache/muse/workspace-probe-{n}/below/file"), "");
    }
    env.write("home/.cache/muse/models/file", "");
    env.write("home/.cache/muse/workspace-probes", "");
    env.sh("cd ~/.cache/muse; chmod 500 workspace-probe-7/below; touch -d '3 minutes ago' *").exits(0);
    drop_root(&mut env);
    // Dated ahead, so that it is fresh however slowly this runs.
    env.sh("cd ~/.cache/muse; mkdir workspace-probe-fresh; touch -d '1 hour' workspace-probe-fresh").exits(0);
    let listed =
        |env: &TestEnv| text(&task(env, "muse", "go")["answer"]).split_whitespace().collect::<Vec<_>>().join(" ");
    assert_eq!(listed(&env), "models workspace-probe-fresh workspace-probes");
    env.sh("cd ~/.cache/muse; touch -d '3 minutes ago' workspace-probe-fresh; mkdir workspace-probe-new").exits(0);
    assert_eq!(listed(&env), "models workspace-probe-new workspace-probes");
}

#[test]
fn it_follows_no_link_and_stays_inside_the_fence() {
    let env = with_runtime("'~/.cache/muse/probe-*', '~/.cache/muse/*/old', '~/outside/*'");
    let files = ["work/target/old", "home/outside/old", "home/.cache/muse/real/old"].map(|file| env.write(file, ""));
    env.sh("cd ~/.cache/muse; ln -s $OLDPWD/target probe-link; ln -s $OLDPWD/target link
            find $OLDPWD ~/.cache ~/outside -exec touch -h -d '3 minutes ago' {} +")
        .exits(0);
    assert_eq!(text(&task(&env, "muse --level work", "go")["answer"]).trim(), "link\nreal");
    assert_eq!(files.map(|file| fs::exists(file).unwrap()), [true, true, false]);
}

#[test]
fn a_pattern_that_descends_without_end_is_refused() {
    with_runtime("'~/**/probe'").run("run muse").fails_with(&["`sweep`", "`**`"]);
}
