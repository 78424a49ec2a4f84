//! The two ends of the protocol against each other.

use std::process::{ExitStatus, Output};

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde_json::{Value, json};

use super::super::reply;
use super::*;
use crate::host::Capabilities;
use crate::host::protocol::Reply;
use crate::host::serve::answer;

/// Hands back what it was given.
struct Echo;

#[async_trait]
impl Host for Echo {
    fn describe(&self) -> Description {
        Description { capabilities: Capabilities::DURABLE, ..Description::new("echo", "hands back what it is given") }
    }

    async fn check(&self, context: &Context) -> Result<(), HostError> {
        let settings: BTreeMap<String, String> = context.settings()?;
        settings.get("complaint").map_or(Ok(()), |complaint| Err(HostError::Config(complaint.clone())))
    }

    async fn start(&self, _: &Context, launch: &Launch) -> Result<Terminal, HostError> {
        Ok(Terminal::new(&launch.id).attached_by(launch.argv.clone()).with_placeholder("id", &launch.id))
    }

    async fn is_open(&self, _: &Context, _: &Terminal) -> Result<bool, HostError> {
        Ok(true)
    }

    async fn stop(&self, _: &Context, _: &Terminal) -> Result<(), HostError> {
        Ok(())
    }
}

fn request(settings: Value, launch: Option<Launch>, terminal: Option<Terminal>) -> String {
    let settings = serde_json::from_value(settings).unwrap();
    serde_json::to_string(&Request { protocol: VERSION, settings, launch, terminal }).unwrap()
}

fn served(method: &str, request: &str) -> String {
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    let answered = runtime.block_on(answer(&Echo, method, serde_json::from_str(request).unwrap()));
    serde_json::to_string(&Reply::from(answered)).unwrap()
}

fn printed(stdout: impl Into<Vec<u8>>) -> Output {
    Output { status: ExitStatus::default(), stdout: stdout.into(), stderr: Vec::new() }
}

/// Hosts in other languages depend on every name in this snapshot.
#[test]
fn version_1() {
    let bare = || request(json!({}), None, None);
    let about_terminal = || request(json!({}), None, Some(Terminal::new("1f")));
    let calls = [
        (protocol::DESCRIBE, bare()),
        (protocol::CHECK, bare()),
        (protocol::CHECK, request(json!({"complaint": "no such theme"}), None, None)),
        (protocol::SOCKETS, bare()),
        (protocol::START, request(json!({}), Some(launch()), None)),
        (protocol::IS_OPEN, about_terminal()),
        (protocol::IS_ATTACHED, about_terminal()),
        (protocol::STOP, about_terminal()),
        (protocol::STOP, bare()),
        ("added-later", r#"{"protocol":1,"added_later":true}"#.into()),
        (protocol::CHECK, r#"{"protocol":2}"#.into()),
    ];
    let transcript = calls.map(|(method, request)| format!("{method}\n> {request}\n< {}\n", served(method, &request)));
    insta::assert_snapshot!(transcript.join("\n"));
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn any_words_cross_unchanged(argv in prop::collection::vec("(?s).{0,12}", 0..5), chatter: Vec<u8>) {
        let sent = request(json!({}), Some(Launch::new("1f", argv.clone(), "/s")), None);
        prop_assert!(!sent.contains('\n'));
        let output = printed([served(protocol::START, &sent).into_bytes(), chatter].concat());
        prop_assert_eq!(reply::read::<Terminal>(&output).unwrap().unwrap().attach, Some(argv));
    }

    #[test]
    fn any_error_crosses_unchanged(complaint in "(?s).{0,40}") {
        let output = printed(served(protocol::CHECK, &request(json!({"complaint": complaint}), None, None)));
        prop_assert_eq!(reply::read::<()>(&output).unwrap(), Err(HostError::Config(complaint)));
    }

    #[test]
    fn a_cut_reply_is_a_printable_fault(cut: prop::sample::Index, junk in prop::collection::vec(0..0x20_u8, 0..9)) {
        let whole = served(protocol::START, &request(json!({}), Some(launch()), None)).into_bytes();
        let output = printed([&whole[..cut.index(whole.len())], &junk].concat());
        let fault = reply::read::<Terminal>(&output).unwrap_err().to_string();
        prop_assert!(!fault.contains(char::is_control), "{fault:?}");
    }
}
