//! Gemini CLI tells of a rate limit only on its standard error, and tries again for minutes.

use crate::acp::{Dialect, tells_of_rate_limit};

#[derive(Default)]
pub(super) struct Gemini;

impl Dialect for Gemini {
    /// Its first wait takes about five seconds, which is too short to show.
    fn rate_limit_in(&self, line: &str) -> Option<String> {
        let (attempt, rest) = line.strip_prefix("Attempt ")?.split_once(" failed")?;
        let (cause, _) = rest.split_once(". Retrying")?;
        let is_long = attempt != "1" || rest.contains(". Retrying after");
        (is_long && tells_of_rate_limit(cause)).then(|| format!("a request to its model failed{cause}"))
    }
}
