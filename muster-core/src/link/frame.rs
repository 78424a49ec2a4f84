//! What travels on a link: lines of JSON, of which some announce bytes that follow.
//!
//! Everything ends in a line feed, since `srun` passes on only whole lines. An empty line says that its sender lives.

use std::io;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::error::Error;
use crate::sys::terminal::Size;

/// The most bytes in one [`Frame::Data`].
pub(crate) const DATA_LIMIT: usize = 64 << 10;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Frame {
    /// From the near side. One call is under way at a time.
    Call(Value),
    /// The far side's last word on a call.
    Reply(Value),
    /// The same, for one that failed.
    Failure(Error),
    /// Something that the far side says on the way, such as a step of a launch.
    Note(Value),
    /// The near side's terminal has a new size.
    Resize(Size),
    /// The near side has no more data for this call.
    End,
    #[serde(skip)]
    Data(Stream, Vec<u8>),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Stream {
    Main,
    /// A command's standard error.
    Errors,
}

/// The line before the bytes of a [`Frame::Data`].
#[derive(Serialize, Deserialize)]
struct Announcement {
    data: usize,
    stream: Stream,
}

impl Frame {
    pub fn encode(&self) -> io::Result<Vec<u8>> {
        let Self::Data(stream, bytes) = self else { return Ok([serde_json::to_vec(self)?, vec![b'\n']].concat()) };
        let mut encoded = Vec::new();
        for piece in bytes.chunks(DATA_LIMIT) {
            serde_json::to_writer(&mut encoded, &Announcement { data: piece.len(), stream: *stream })?;
            encoded.extend([b"\n", piece, b"\n"].concat());
        }
        Ok(encoded)
    }
}

/// Makes frames of bytes as they come. It holds no more than its limit and what it was last given.
pub(crate) struct Decoder {
    bytes: Vec<u8>,
    /// Those before it have been taken.
    start: usize,
    /// How many of the rest are known to hold no line feed.
    scanned: usize,
    announced: Option<Announcement>,
    line_limit: usize,
}

fn invalid(why: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, why.into())
}

impl Decoder {
    pub fn new(line_limit: usize) -> Self {
        Self { bytes: Vec::new(), start: 0, scanned: 0, announced: None, line_limit }
    }

    pub fn feed(&mut self, bytes: &[u8]) {
        self.bytes.drain(..std::mem::take(&mut self.start));
        self.bytes.extend_from_slice(bytes);
    }

    /// What has come of a line that has no end yet.
    pub fn unfinished(&self) -> &[u8] {
        &self.bytes[self.start..]
    }

    /// The next whole line, without its end.
    pub fn line(&mut self) -> io::Result<Option<&[u8]>> {
        let rest = &self.bytes[self.start..];
        let end = memchr::memchr(b'\n', &rest[self.scanned..]).map(|at| self.scanned + at);
        if end.unwrap_or(rest.len()) > self.line_limit {
            return Err(invalid(format!("a message is longer than the limit of {} MiB", self.line_limit >> 20)));
        }
        self.scanned = if end.is_some() { 0 } else { rest.len() };
        self.start += end.map_or(0, |end| end + 1);
        Ok(end.map(|end| &rest[..end]))
    }

    /// The next frame, if it has come whole.
    pub fn frame(&mut self) -> io::Result<Option<Frame>> {
        while self.announced.is_none() {
            match self.line()? {
                None => return Ok(None),
                Some([]) => {}
                Some(line) if line.starts_with(br#"{"data":"#) => self.announced = Some(serde_json::from_slice(line)?),
                // The parser's message is left out, since it may quote a secret.
                Some(line) => {
                    return serde_json::from_slice(line).map(Some).map_err(|_quoting| invalid("a line is no message"));
                }
            }
        }
        let Announcement { data, stream } = *self.announced.as_ref().expect("the loop has ended");
        if data > DATA_LIMIT {
            return Err(invalid(format!("{data} bytes are announced, and the limit is {DATA_LIMIT}")));
        }
        let Some(bytes) = self.unfinished().get(..data).map(<[u8]>::to_vec) else { return Ok(None) };
        self.start += data;
        self.announced = None;
        Ok(Some(Frame::Data(stream, bytes)))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn decode(bytes: &[u8], piece: usize) -> io::Result<Vec<Frame>> {
        let (mut decoder, mut frames) = (Decoder::new(1 << 20), Vec::new());
        for piece in bytes.chunks(piece) {
            decoder.feed(piece);
            while let Some(frame) = decoder.frame()? {
                frames.push(frame);
            }
        }
        Ok(frames)
    }

    #[test]
    fn the_frames_of_version_1_stay_as_they_are() {
        let text = "{\"call\":1}\n\n{\"data\":3,\"stream\":\"errors\"}\na\nb\n\"end\"\n{\"resize\":{\"cols\":8,\"rows\":2}}\n\
                    {\"note\":2}\n{\"reply\":3}\n{\"failure\":{\"kind\":\"usage\",\"message\":\"no\"}}\n";
        let frames = [
            Frame::Call(1.into()),
            Frame::Data(Stream::Errors, b"a\nb".into()),
            Frame::End,
            Frame::Resize(Size { cols: 8, rows: 2 }),
            Frame::Note(2.into()),
            Frame::Reply(3.into()),
            Frame::Failure(Error::new(crate::ErrorKind::Usage, "no")),
        ];
        assert_eq!(decode(text.as_bytes(), 5).unwrap(), frames);
    }

    #[test]
    fn a_size_past_a_limit_is_refused_before_its_bytes_come() {
        let announced = decode(b"{\"data\":65537,\"stream\":\"main\"}\n", 100);
        assert!(announced.unwrap_err().to_string().contains("the limit is 65536"));
        assert!(decode(&vec![b' '; (1 << 20) + 1], 4096).unwrap_err().to_string().contains("limit of 1 MiB"));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn frames_arrive_whole_however_the_bytes_are_cut(
            parts in prop::collection::vec((any::<String>(), prop::collection::vec(any::<u8>(), 1..40)), 0..5),
            piece in 1..50_usize,
        ) {
            let frames: Vec<Frame> =
                parts.into_iter().flat_map(|(text, bytes)| [Frame::Note(text.into()), Frame::Data(Stream::Main, bytes)]).collect();
            let bytes: Vec<u8> = frames.iter().flat_map(|frame| frame.encode().unwrap()).collect();
            prop_assert_eq!(decode(&bytes, piece).unwrap(), frames);
        }

        #[test]
        fn any_bytes_read_the_same_however_they_are_cut(
            text in r#"(\{"data":[0-9]{1,6},"stream":"main"\}\n|\n|"end"\n|.){0,12}"#,
            piece in 1..50_usize,
        ) {
            prop_assert_eq!(decode(text.as_bytes(), piece).ok(), decode(text.as_bytes(), 1000).ok());
        }
    }
}
