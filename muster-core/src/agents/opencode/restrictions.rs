//! Reads a config without the patterns that allow. There can be thousands, and keeping them would slow each start.

use serde::de::{DeserializeSeed, Deserializer, Error, MapAccess, Visitor};
use serde_json::{Map, Value};

use super::rules::is_restated;

/// Takes plain JSON in the usual shape, and fails on any other.
pub(super) fn parse(text: &str) -> serde_json::Result<Value> {
    let mut json = serde_json::Deserializer::from_str(text);
    let values = Level::Config.deserialize(&mut json)?;
    json.end().map(|()| values)
}

/// The tables on the way to `permission.TOOL.PATTERN`.
#[derive(Clone, Copy, PartialEq)]
enum Level {
    Config,
    Tools,
    Patterns,
}

impl<'de> DeserializeSeed<'de> for Level {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, from: D) -> Result<Value, D::Error> {
        from.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Level {
    type Value = Value;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("an object or an action")
    }

    fn visit_str<E: Error>(self, action: &str) -> Result<Value, E> {
        Ok(action.into())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Value, A::Error> {
        let mut table = Map::new();
        while let Some(key) = entries.next_key::<String>()? {
            let value = match self {
                Self::Config if key == "permission" => entries.next_value_seed(Self::Tools)?,
                Self::Tools if !is_restated(&key) => entries.next_value_seed(Self::Patterns)?,
                _ => entries.next_value()?,
            };
            if self != Self::Patterns || value != "allow" {
                table.insert(key, value);
            }
        }
        Ok(table.into())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    #[test]
    fn only_the_allowed_patterns_that_are_never_stated_again_are_left_out() {
        let with_bash = |bash| json!({"share": {"a": "allow"}, "permission": {"bash": bash, "edit": "allow", "read": {"a": "allow"}}});
        let config = with_bash(json!({"ls": "allow", "rm": "deny", "cp": "ask"}));
        assert_eq!(super::parse(&config.to_string()).unwrap(), with_bash(json!({"rm": "deny", "cp": "ask"})));
        assert!(super::parse("{} // more").is_err());
    }
}
