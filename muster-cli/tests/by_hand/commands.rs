//! `--command`.

use crate::home::Home;
use crate::{assert_holds, for_each_agent};

for_each_agent!(a_command_runs_and_an_unknown_one_is_an_error);
fn a_command_runs_and_an_unknown_one_is_an_error(agent: &str) {
    let Some(home) = Home::new() else { return };
    let sent = || home.gateway.take_exchanges().iter().map(|seen| seen.body.to_string()).collect::<String>();
    // Codex has skills where the others have commands.
    let users = if agent == "codex" { "tidy" } else { "ship" };
    home.ok(&format!("run {agent} --kind task --wait --command '/{users} the first'"));
    assert_holds(&sent(), &[&format!("mk-text-of-{users}"), "the first"]);
    home.run(&format!("run {agent} --kind task --wait --command /triag")).fails_with(&["no command `/triag`"]);
    assert_eq!(sent(), "");

    home.ok(&format!("run {agent} --name a --wait --command '/triage the second'"));
    assert_holds(&sent(), &["mk-text-of-triage", "the second"]);
    home.run("send a --command /nothing").fails_with(&["/nothing"]);
    assert_eq!(home.ok(&format!("send a --wait '/{users} %%say as text%%'"))["answer"], "as text");
    assert!(!sent().contains(&format!("mk-text-of-{users}")));
    home.ok(&format!("send a --wait --command '/{users} the third'"));
    assert_holds(&sent(), &[&format!("mk-text-of-{users}"), "the third"]);

    home.ok("send a --wait --command /compact");
    home.gateway.take_exchanges();
    assert_eq!(home.ok("send a --wait '%%say after%%'")["answer"], "after");
    assert_holds(&sent().to_lowercase(), &[if agent == "opencode" { "what did we do so far" } else { "summary" }]);
}

#[test]
fn a_runtime_without_commands_says_so() {
    let Some(user) = crate::home::User::new() else { return };
    user.run("run shell --command /compact").fails_with(&["command"]);
    user.ok("run shell --name a");
    user.run("send a --command /compact").fails_with(&["command"]);
}
