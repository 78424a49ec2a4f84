//! The control protocol, as a supervisor of another release would meet it.

use proptest::prelude::*;
use tokio::io::AsyncWriteExt;
use tokio::net::UnixStream;

use super::*;
use crate::error::Tolerate;
use crate::model::choice::Outcome;
use crate::model::turn::Turn;
use crate::sys::connection::Connection;

/// A line may be added to this snapshot. Changing one needs a new [`VERSION`].
#[test]
fn version_1() {
    let size = Size { cols: 80, rows: 24 };
    let calls = [
        Call::Stop { reason: EndReason::Stop, error: None },
        Call::Screen { follow: true },
        Call::Attach { size },
        Call::Watched,
        Call::Title { text: "title".into() },
        Call::Send { text: "text".into(), typed: false, wait: true, within: Duration::from_secs(75) },
        Call::Interrupt,
        Call::Decide { request: Some("r1".into()), approve: true },
        Call::Command { text: "/compact".into(), wait: true, within: Duration::from_secs(75) },
    ];
    let snapshot = Snapshot { scrollback: Position::default(), text: "a\nb\n".into(), above_cursor: "a\n".into() };
    let others = serde_json::json!([
        crate::Result::<_>::Ok(snapshot),
        crate::Result::<_>::Ok(Turn::new(Outcome::Completed, "answer")),
        crate::Result::<()>::Err(crate::Error::refused("cause", "Cure.")),
        ViewerInput::Keys(b"a".into()),
        ViewerInput::Resize(size),
    ]);
    let calls = calls.map(|call| serde_json::json!(Versioned::new(call)));
    let lines: Vec<String> = calls.iter().chain(others.as_array().unwrap()).map(ToString::to_string).collect();
    insta::assert_snapshot!(lines.join("\n"));
}

/// What a reader makes of `bytes`, written `piece` at a time, up to its first error.
fn read_calls(bytes: &[u8], piece: usize) -> Vec<Call> {
    let exchange = async {
        let (mut theirs, ours) = UnixStream::pair().unwrap();
        let write = async move {
            for piece in bytes.chunks(piece) {
                theirs.write_all(piece).await.tolerate(std::io::ErrorKind::BrokenPipe).unwrap();
                tokio::task::yield_now().await;
            }
        };
        let read = async move {
            let (mut connection, mut calls) = (Connection::new(ours), Vec::new());
            while let Ok(call) = connection.reader.receive().await {
                calls.push(call);
            }
            calls
        };
        tokio::join!(write, read).1
    };
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(exchange)
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn calls_arrive_whole_however_they_are_cut(
        texts in prop::collection::vec("(?s).{0,20}", 0..4),
        rubbish in any::<Vec<u8>>(),
        piece in 1usize..40,
    ) {
        let calls: Vec<Call> = texts.into_iter().map(|text| Call::Title { text }).collect();
        let lines: String = calls.iter().map(|call| format!("{}\n", serde_json::json!(call))).collect();
        prop_assert_eq!(read_calls(&[lines.as_bytes(), &rubbish].concat(), piece), calls);
    }
}
