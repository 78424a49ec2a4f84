//! Finding a launch by what a person types.

use crate::{bed, text};

#[test]
fn every_form_of_an_address_finds_the_launch() {
    let bed = bed();
    let record = bed.ok("run shell --name 'Fix: Login_Page (v3)'");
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
        assert_eq!(bed.ok_with("show", &[form])["launch_id"], id, "{form}");
    }
    bed.run("show fix-logn-page").fails_with(&["Did you mean `fix-login-page-v3`?"]);
    bed.run("wait nobody").exits(2);
}

#[test]
fn stop_never_takes_part_of_a_name() {
    let bed = bed();
    bed.ok("run shell --name worker-10");
    bed.run("stop worker-1").fails_with(&["no launch is called `worker-1`"]);
    bed.run("stop ''").exits(1);
    assert_eq!(bed.ok("show worker-10")["state"], "idle");
}

#[test]
fn a_name_means_the_live_launch_unless_there_are_two() {
    let bed = bed();
    let [first, second] = [(); 2].map(|()| bed.ok("run shell --name twin"));
    bed.run("stop twin").fails_with(&["ambiguous", "twin."]);
    assert!(bed.run("list --format human").out.contains(&format!("twin ({})", &text(&second["id"])[..8])));
    bed.ok_with("stop", &[text(&second["id"])]);
    assert_eq!(bed.ok("show twin")["id"], first["id"]);
}
