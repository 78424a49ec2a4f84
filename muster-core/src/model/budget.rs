//! Caps on what a launch may use, and the prices that turn tokens into dollars.

use jiff::Timestamp;
use jiff::tz::TimeZone;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::record::Usage;
use super::{Env, is_default, var};

/// A model's prices, in US dollars for a million tokens.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Price {
    /// For what is sent to the model.
    pub input: f64,
    /// For what is read from its cache. The default is `input`.
    pub cached_input: Option<f64>,
    /// For what it writes.
    pub output: f64,
}

impl Price {
    pub fn of(&self, usage: Usage) -> f64 {
        let cached = usage.cached_input_tokens as f64 * self.cached_input.unwrap_or(self.input);
        (usage.input_tokens as f64 * self.input + cached + usage.output_tokens as f64 * self.output) / 1e6
    }

    pub fn is_valid(&self) -> bool {
        [self.input, self.output].into_iter().chain(self.cached_input).all(|price| price.is_finite() && price >= 0.0)
    }
}

/// One launch's caps.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Caps {
    #[serde(skip_serializing_if = "is_default")]
    pub cost: Option<f64>,
    #[serde(skip_serializing_if = "is_default")]
    pub tokens: Option<u64>,
}

impl Caps {
    pub fn is_any(&self) -> bool {
        self.cost.is_some() || self.tokens.is_some()
    }

    /// Each cap of its own, or else that of `other`.
    pub fn or(self, other: Self) -> Self {
        Self { cost: self.cost.or(other.cost), tokens: self.tokens.or(other.tokens) }
    }

    /// Says which cap `used` has reached, if any.
    pub fn reached_by(&self, used: Usage) -> Option<String> {
        let cost = used.cost_usd.unwrap_or(0.0);
        let by_tokens = self.tokens.filter(|cap| used.tokens() >= *cap);
        let by_tokens = by_tokens.map(|cap| format!("has used {} tokens, and its cap is {cap}", used.tokens()));
        by_tokens
            .or(self.cost.filter(|cap| cost >= *cap).map(|cap| format!("has cost ${cost:.4}, and its cap is ${cap}")))
    }
}

/// `[budget] per_day`, for a caller's own calendar day.
#[derive(Clone, Debug)]
pub(crate) struct DayCap {
    pub dollars: f64,
    zone: TimeZone,
}

impl DayCap {
    /// The variable that names the caller's time zone.
    pub const ZONE_VARIABLE: &str = "TZ";

    pub fn new(dollars: Option<f64>, env: &Env) -> Option<Self> {
        Some(Self { dollars: dollars?, zone: zone(env) })
    }

    /// When today began, and when it ends.
    pub fn today(&self) -> (Timestamp, Timestamp) {
        let now = Timestamp::now().to_zoned_datetime(self.zone.clone());
        let start = |day: Result<jiff::ZonedDateTime, jiff::Error>| {
            day.and_then(|day| day.start_of_day()).map_or(now.timestamp(), |day| day.timestamp())
        };
        (start(Ok(now.clone())), start(now.tomorrow()))
    }

    pub fn notice(&self) -> String {
        format!("the day's budget of ${} is spent", self.dollars)
    }
}

/// The caller's time zone. Muster's helper processes do not have the caller's variables themselves.
pub(crate) fn zone(env: &Env) -> TimeZone {
    let named = var(env, DayCap::ZONE_VARIABLE).map(|name| name.trim_start_matches(':'));
    named.and_then(|name| TimeZone::get(name).or_else(|_| TimeZone::posix(name)).ok()).unwrap_or_else(TimeZone::system)
}
