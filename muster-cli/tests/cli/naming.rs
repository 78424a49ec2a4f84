//! Finding a launch by what a person types.

use crate::{test_env, text};

#[test]
fn every_form_of_an_address_finds_the_launch() {
    let env = test_env();
    let record = env.ok("run shell --name 'Fix: Login_Page (v3)'");
    assert_eq!(record["name"], "fix-login-page-v3");
    let id = text(&record["launch_id"]);
    let qualified = format!("fix-login-page-v3.{}", &id[33..]);
    for form in [
        id,
        &id[..6],
        &id.to_uppercase(),
        text(&record["canonical_id"]),
        &qualified,
        " FIX-login ",
        "Fix: Login_Page (v3)",
    ] {
        assert_eq!(env.ok_with("show", &[form])["launch_id"], id, "{form}");
    }
    env.run("show fix-logn-page").fails_with(&["Did you mean `fix-login-page-v3`?"]);
    env.run("wait nobody").exits(2);
}

#[test]
fn stop_never_takes_part_of_a_name() {
    let env = test_env();
    env.ok("run shell --name worker-10");
    env.run("stop worker-1").fails_with(&["no launch is called `worker-1`"]);
    env.run("stop ''").exits(1);
    assert_eq!(env.ok("show worker-10")["state"], "idle");
}

#[test]
fn a_name_means_the_live_launch_unless_there_are_two() {
    let env = test_env();
    let [first, second] = [(); 2].map(|()| env.ok("run shell --name twin"));
    env.run("stop twin").fails_with(&["ambiguous", "twin."]);
    assert!(env.run("list --format human").out.contains(&format!("twin ({})", &text(&second["id"])[..8])));
    env.ok_with("stop", &[text(&second["id"])]);
    assert_eq!(env.ok("show twin")["id"], first["id"]);
}
