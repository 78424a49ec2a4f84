//! `--writable`, and grants that change while a launch waits.

use crate::home::User;
use crate::{assert_holds, text};

#[test]
fn writable_grants_one_directory_to_one_launch_and_to_its_resumption() {
    let Some(user) = User::new() else { return };
    let write = "touch ~/out/file; touch ~/beside; echo finished";
    user.ok_with("run shell --name a --level work --writable ~/out --wait --prompt", &[write]);
    assert!(user.home().join("out/file").exists() && !user.home().join("beside").exists());
    user.ok("stop a");
    assert_holds(&user.ok("resume a")["fence"]["writable"].to_string(), &["alice/out"]);
    assert_ne!(user.fenced("--level work", "touch ~/out/other").code, 0);
    user.fenced("--level read --writable ../../out", "touch ~/out/other; ! echo >>file").exits(0);
    user.run("run shell --level work --writable file").fails_with(&["is a file", "Name a directory"]);
}

#[test]
fn a_grant_that_was_replaced_while_the_launch_was_queued_is_refused() {
    for option in ["--cwd sub", "--cwd other --writable sub"] {
        for swap in ["rmdir sub; ln -s ~/victim sub", "mv sub old; mkdir sub"] {
            let Some(user) = User::new() else { return };
            user.sh("mkdir sub other ~/victim").exits(0);
            user.config("max_concurrent = 1\n");
            user.ok("run shell --name first");
            let queued = format!("run shell --name second --level work --kind task --queue {option} --prompt");
            user.ok_with(&queued, &["touch ~/victim/hit ~/src/app/sub/hit"]);
            user.fenced("--level work", swap).exits(0);
            user.ok("stop first");
            let record =
                user.until("second", |record| !["queued", "starting", "busy"].contains(&text(&record["state"])));
            assert_eq!(record["state"], "failed", "{record}");
            assert_holds(&record.to_string(), &["app/sub", "checked"]);
            assert!(!user.work.join("sub/hit").exists());
        }
    }
}
