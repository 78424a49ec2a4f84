//! Lengths of time as users write them.

use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::error::Error;

const UNITS: [(char, u64); 4] = [('d', 86_400), ('h', 3_600), ('m', 60), ('s', 1)];
/// Far beyond any use, and far within what clocks can add.
const LONGEST_SECS: u64 = 36_500 * 86_400;

/// A time limit such as `90s`, `30m`, `8h` or `7d`, or `off` for none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TimeLimit(Option<Duration>);

impl TimeLimit {
    /// The length of time, or `None` for `off`.
    pub fn duration(self) -> Option<Duration> {
        self.0
    }
}

/// Reads a whole number and a unit, such as `0s` or `7d`.
pub fn parse_duration(text: &str) -> Result<Duration, Error> {
    let lower = text.trim().to_ascii_lowercase();
    let seconds = UNITS.into_iter().find_map(|(unit, size)| {
        let count = lower.strip_suffix(unit).filter(|count| count.bytes().all(|b| b.is_ascii_digit()))?;
        count.parse::<u64>().ok()?.checked_mul(size)
    });
    seconds.filter(|&seconds| seconds <= LONGEST_SECS).map(Duration::from_secs).ok_or_else(|| {
        Error::usage(
            format!("`{text}` is not a duration"),
            "Write a whole number and s, m, h or d, such as 30m, up to 36500d.",
        )
    })
}

impl FromStr for TimeLimit {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        if text.trim().eq_ignore_ascii_case("off") {
            return Ok(Self(None));
        }
        match parse_duration(text)? {
            Duration::ZERO => Err(Error::usage(format!("`{text}` is no time at all"), "Write `off` for no limit.")),
            duration => Ok(Self(Some(duration))),
        }
    }
}

/// The largest unit that divides it, so that equal limits are written alike.
impl fmt::Display for TimeLimit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(seconds) = self.0.map(|duration| duration.as_secs()) else {
            return f.write_str("off");
        };
        let (unit, size) = UNITS.into_iter().find(|(_, size)| seconds % size == 0).unwrap_or(('s', 1));
        write!(f, "{}{unit}", seconds / size)
    }
}

impl Serialize for TimeLimit {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for TimeLimit {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        String::deserialize(from)?.parse().map_err(serde::de::Error::custom)
    }
}

impl schemars::JsonSchema for TimeLimit {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        "TimeLimit".into()
    }

    fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
        schemars::json_schema!({"type": "string", "pattern": "^([0-9]+[smhdSMHD]|[oO][fF][fF])$"})
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn equal_limits_are_written_alike() {
        for (typed, written) in [("60s", "1m"), ("90S", "90s"), (" 24h ", "1d"), ("OFF", "off")] {
            assert_eq!(typed.parse::<TimeLimit>().unwrap().to_string(), written);
        }
    }

    #[test]
    fn refuses_what_is_not_a_limit() {
        for typed in ["", "30", "0s", "-1s", "+1s", "1.5h", "1h30m", "s", "99999999999999999999d", "36501d"] {
            assert!(typed.parse::<TimeLimit>().is_err(), "{typed}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_limit_survives_being_written(count in 1u64..36_500, unit in "[smhd]") {
            let limit: TimeLimit = format!("{count}{unit}").parse().unwrap();
            prop_assert_eq!(limit.to_string().parse::<TimeLimit>().unwrap(), limit);
        }

        #[test]
        fn only_the_documented_form_is_read(text in "[0-9smhd+ .é-]{0,6}") {
            let documented = regex_lite::Regex::new("^ *[0-9]+[smhd] *$").unwrap();
            prop_assert!(parse_duration(&text).is_err() || documented.is_match(&text));
        }
    }
}
