//! Feeds what another machine could send to all that reads it. `samples.jsonl` is from a real link.

use serde_json::Value;

use super::adopt::{Reply, adopt_error};
use super::call::Envelope;
use super::controls::Filter;
use super::machine::Machine;
use super::work::WorkOffer;
use crate::error::{Error, ErrorKind};
use crate::fuzz::Target;
use crate::link::{Decoder, Frame};
use crate::ops::{Batch, Pruned, Report};
use crate::worktree::travel::MirrorReply;
use crate::{Event, Record, TranscriptPage, Worktree};

inventory::submit!(Target {
    name: "link",
    samples: || include_str!("samples.jsonl").lines().map(|line| format!("{line}\n")).collect(),
    read: read_link,
});

inventory::submit!(Target {
    name: "far-screen",
    samples: || vec![
        "é\r\n\x1b[1;31m\x1b[?1049h\x1b[2 q\x1b(B\x1b]52;c;eA==\x07\x1bP$qm\x1b\\\x1b[21t\x1bkname\x1b\\".into()
    ],
    read: |bytes| {
        let passed = Filter::default().pass(bytes);
        let begins_string = |rest: &str| rest.is_empty() || rest.starts_with([']', 'P', '_', '^', 'X', 'k']);
        assert!(!passed.split('\x1b').skip(1).any(begins_string), "{passed:?}");
        assert!(!passed.contains(|c| ('\u{80}'..='\u{9f}').contains(&c)), "{passed:?}");
    },
});

fn read_link(bytes: &[u8]) {
    let mut decoder = Decoder::new(1 << 20);
    decoder.feed(bytes);
    while let Ok(Some(frame)) = decoder.frame() {
        match frame {
            Frame::Call(sent) => assert!(Envelope::open(&sent).err().is_none_or(|error| error.cure().is_some())),
            Frame::Failure(error) => assert_is_plain(&adopt_error("box", &error).to_string()),
            Frame::Reply(value) | Frame::Note(value) => read_reply(&value),
            _ => {}
        }
    }
}

fn read_reply(value: &Value) {
    fn read<T: Reply>(value: &Value) -> Option<T> {
        let machine = Machine::new("box", Error::new(ErrorKind::Unreachable, "it is not asked"), None);
        machine.read(value.clone()).inspect_err(|error| assert_is_plain(&error.to_string())).ok()
    }
    let jobs = read::<Report>(value).into_iter().flat_map(|report| report.jobs);
    let of_jobs = jobs.inspect(|job| job.next.iter().for_each(|next| assert_is_plain(next))).map(|job| job.record);
    for record in read::<Vec<Record>>(value).into_iter().flatten().chain(read(value)).chain(of_jobs) {
        assert!(record.launch_id.ends_with("@box") && record.id.ends_with("@box"));
        [&record.name, &record.title, &record.error].into_iter().flatten().for_each(|text| assert_is_plain(text));
    }
    read::<Vec<Event>>(value);
    read::<Batch>(value);
    read::<(Pruned, Vec<Worktree>)>(value);
    read::<TranscriptPage>(value);
    read::<MirrorReply>(value);
    read::<WorkOffer>(value);
}

fn assert_is_plain(text: &str) {
    assert!(!text.contains(|c: char| c.is_control() && !"\n\t".contains(c)), "{text:?}");
}
