//! Standard output, as JSON or for a person, and standard error.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};

use serde::Serialize;

use crate::failure::{Exit, Failure};
use crate::visible::{Content, Visible};

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub(crate) enum Format {
    /// One line of JSON
    Json,
    /// Text for a person
    Human,
}

pub(crate) struct Printer {
    is_human: bool,
    format: Option<Format>,
}

impl Printer {
    pub fn new(format: Option<Format>) -> Self {
        Self { is_human: format.map_or_else(|| io::stdout().is_terminal(), |format| format == Format::Human), format }
    }

    pub fn is_human(&self) -> bool {
        self.is_human
    }

    /// One that prints text into a pipe too, unless JSON was asked for.
    pub fn preferring_text(&self) -> Self {
        Self::new(self.format.or(Some(Format::Human)))
    }

    /// Prints `value`, in one write. `human` must pass others' text through [`plain`].
    pub fn print<T: Serialize + ?Sized>(&self, value: &T, human: impl FnOnce(&T) -> String) -> Result<Exit, Failure> {
        if !self.is_human {
            let mut line = serde_json::to_string(value).map_err(io::Error::from)?;
            if io::stdout().is_terminal() {
                // JSON escapes only the first 32 controls by itself.
                let escape = |c: char| if c.is_control() { format!("\\u{:04x}", c as u32) } else { c.to_string() };
                line = line.chars().map(escape).collect();
            }
            line.push('\n');
            io::stdout().write_all(line.as_bytes())?;
        } else if let text = human(value)
            && !text.is_empty()
        {
            // It drops the colours unless the terminal wants them.
            anstream::stdout().write_all(format!("{}\n", text.trim_end()).as_bytes())?;
        }
        Ok(Exit::Success)
    }

    /// Prints one result by itself, and any other number as a list.
    pub fn print_each<T: Serialize>(
        &self,
        values: &[T],
        as_list: bool,
        human: impl Fn(&T) -> String,
    ) -> Result<Exit, Failure> {
        match values {
            [] if !as_list => Ok(Exit::Success),
            [value] if !as_list => self.print(value, human),
            _ => self.print(values, |values| values.iter().map(human).collect::<Vec<_>>().join("\n")),
        }
    }
}

/// Standard output for an agent's text. A terminal gets its controls spelled out, and a pipe gets it as it is.
pub(crate) struct Text {
    out: Box<dyn Write + Send>,
    is_broken: bool,
}

impl Text {
    pub fn stdout(content: Content) -> Self {
        let out: Box<dyn Write + Send> = if io::stdout().is_terminal() {
            Box::new(Visible::new(io::stdout(), content))
        } else {
            Box::new(io::stdout())
        };
        Self { out, is_broken: false }
    }

    /// The exit for `written`. A reader that has had enough is no failure.
    pub fn finish(mut self, written: muster_core::Result<()>) -> Result<Exit, Failure> {
        if !self.is_broken {
            written?;
            self.flush()?;
        }
        Ok(Exit::Success)
    }

    fn noting<T>(&mut self, result: io::Result<T>) -> io::Result<T> {
        self.is_broken |= result.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::BrokenPipe);
        result
    }
}

impl Write for Text {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let result = self.out.write(bytes);
        self.noting(result)
    }

    fn flush(&mut self) -> io::Result<()> {
        let result = self.out.flush();
        self.noting(result)
    }
}

/// `text` with its control characters spelled out, apart from those in `kept`.
fn escaped(text: impl Display, kept: &[char]) -> String {
    let mut spelled = String::new();
    for c in text.to_string().chars() {
        if c.is_control() && !kept.contains(&c) { spelled.extend(c.escape_debug()) } else { spelled.push(c) }
    }
    spelled
}

/// Others' text, made safe for one line of a terminal.
pub(crate) fn plain(text: impl Display) -> String {
    escaped(text, &[])
}

/// Others' text, made safe for a terminal, with its lines kept.
pub(crate) fn plain_lines(text: impl Display) -> String {
    escaped(text, &['\n', '\t'])
}

/// Says something on standard error.
pub(crate) fn tell(message: impl Display) {
    write_stderr(&format!("[muster] {}\n", plain_lines(message)));
}

/// As `eprint!`, which would panic if the terminal has hung up or the reader has left.
pub(crate) fn write_stderr(text: &str) {
    if io::stderr().write_all(text.as_bytes()).is_err() {
        // Standard error is the only place where this could be reported.
    }
}
