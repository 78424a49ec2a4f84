//! When a failure is worth a retry, and how long to wait for it.

use std::sync::LazyLock;
use std::time::Duration;

use jiff::civil::Time;
use jiff::{SignedDuration, Timestamp, ZonedDateTime};
use regex_lite::Regex;

use super::choice::Outcome;
use super::record::TurnEnd;

const LONGEST_PAUSE: Duration = Duration::from_secs(3600);
/// A provider's time is believed up to this far ahead.
const LONGEST_WAIT: SignedDuration = SignedDuration::from_hours(24 * 8);

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("it is written here")
}

/// Why `turn` failed, if that may pass by itself. It completes "cut off by".
pub(crate) fn passing_fault(turn: &TurnEnd) -> Option<&'static str> {
    static OVERLOADED: LazyLock<Regex> = LazyLock::new(|| {
        pattern(r"(?i)overloaded|high demand|at capacity|service unavailable|(^|[^\w.:/-])(50[0234]|529)($|[^\w:/-])")
    });
    // Its later lines may quote what a command printed.
    let cause = turn.error.as_deref().and_then(|error| error.lines().next()).unwrap_or_default();
    match turn.outcome {
        Outcome::Failed if turn.rate_limited => Some("a rate limit"),
        Outcome::Failed if OVERLOADED.is_match(cause) => Some("an overloaded model"),
        _ => None,
    }
}

/// The pause before the retry that follows `retried` others. Each is three times the one before.
pub(crate) fn pause(first: Duration, retried: u32) -> Duration {
    first.saturating_mul(3u32.saturating_pow(retried)).min(LONGEST_PAUSE.max(first))
}

/// The time that a provider's `error` names for the next try, as in "try again in 1m 30s" or "resets 3pm (Europe/Paris)".
pub(crate) fn time_named_in(error: &str, now: &ZonedDateTime) -> Option<Timestamp> {
    static DELAY: LazyLock<Regex> = LazyLock::new(|| {
        pattern(
            r"(?i)(?:again|retry|resets?)[ -](?:in|after):? ((?:\d[\d.]* ?(?:days?|hours?|minutes?|seconds?|min|sec|ms|[dhms]),? ?)+|\d+)",
        )
    });
    static CLOCK: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"(?i)(?:again at|resets?(?: at)?) (\d\d?)(?::(\d\d))? ?([ap])m(?: \(([\w/+-]+)\))?"));
    let named = if let Some(found) = DELAY.captures(error) {
        let words = found[1].trim_end_matches([',', ' ']).to_lowercase();
        let span: jiff::Span =
            if words.ends_with(|c: char| c.is_ascii_digit()) { words + "s" } else { words }.parse().ok()?;
        now.checked_add(span).ok()?
    } else {
        let found = CLOCK.captures(error)?;
        let hour = found[1].parse::<i8>().ok()? % 12 + if found[3].eq_ignore_ascii_case("p") { 12 } else { 0 };
        let time = Time::new(hour, found.get(2).map_or(Some(0), |minute| minute.as_str().parse().ok())?, 0, 0).ok()?;
        let there = found.get(4).and_then(|zone| now.in_tz(zone.as_str()).ok()).unwrap_or_else(|| now.clone());
        let today = there.with().time(time).build().ok()?;
        // A time that has only just passed is not tomorrow's.
        if there.duration_since(&today) > SignedDuration::from_mins(5) { today.tomorrow().ok()? } else { today }
    };
    Some(named.timestamp().min(now.timestamp() + LONGEST_WAIT))
}

#[cfg(any(test, fuzzing))]
inventory::submit!(crate::fuzz::Target {
    name: "retry-time",
    samples: || ["try again in 1m 30.5s", "Retry-After: 120", "resets 3:15pm (Europe/Paris)"].map(str::to_owned).into(),
    read: |bytes| {
        let now: ZonedDateTime = "2026-03-02T12:00:00[UTC]".parse().expect("it is a time");
        let named = time_named_in(&String::from_utf8_lossy(bytes), &now);
        assert!(named.is_none_or(|named| named <= now.timestamp() + LONGEST_WAIT));
    },
});

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::turn::Turn;

    #[test]
    fn the_providers_time_is_read_in_each_of_its_forms() {
        let now: ZonedDateTime = "2026-03-02T12:00:00[UTC]".parse().unwrap();
        for (error, seconds) in [
            ("Rate limit reached. Please try again in 20s. Visit", Some(20)),
            ("Please try again in 1m30.5s.", Some(90)),
            ("try again in 2 hours 5 minutes.", Some(7500)),
            ("Please retry in 34.07s", Some(34)),
            ("Retry-After: 40", Some(40)),
            ("You've hit your usage limit. Try again at 3:45 PM.", Some(13_500)),
            ("You've hit your limit · resets 3pm (Europe/Paris)", Some(7200)),
            ("resets 12am", Some(43_200)),
            ("try again in 999 days", Some(8 * 86_400)),
            ("try again in a moment", None),
        ] {
            assert_eq!(
                time_named_in(error, &now).map(|at| at.duration_since(now.timestamp()).as_secs()),
                seconds,
                "{error}"
            );
        }
    }

    #[test]
    fn only_a_fault_of_the_provider_passes_by_itself() {
        let passes = |error: &str| passing_fault(&Turn::failed(error).end).is_some();
        assert!(
            ["API Error: 529 x.", "unexpected status 503 Service", "Overloaded", "failure 500"].into_iter().all(passes)
        );
        let lasting =
            ["status 400, url: http://127.0.0.1:503/v1", "Codex 0.500.1 exited with code 1:\n503", "5000 tokens"];
        assert!(!lasting.into_iter().any(passes));
        let first = Duration::from_secs(10);
        assert_eq!([0, 1, 2, 99].map(|retried| pause(first, retried).as_secs()), [10, 30, 90, 3600]);
    }
}
