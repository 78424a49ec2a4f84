//! The readers of what Muster does not trust. `cargo xtask fuzz` feeds them for minutes, and the test here for a moment.

/// Each is registered beside its reader.
pub struct Target {
    /// As `cargo xtask fuzz` knows it.
    pub name: &'static str,
    /// Good inputs, to start from.
    pub samples: fn() -> Vec<String>,
    /// It panics if the reader does, or if what was read breaks a promise.
    pub read: fn(&[u8]),
}

inventory::collect!(Target);

/// All of them.
pub fn targets() -> impl Iterator<Item = &'static Target> {
    inventory::iter::<Target>.into_iter()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::{Index, select};
    use regex_lite::Regex;

    use super::*;

    const NUMBERS: [&str; 6] = ["0", "-1", "4294967295", "9223372036854775807", "18446744073709551615", "1e308"];
    const STRINGS: [&str; 6] = [r#""""#, r#""é""#, r#""../-""#, r#""\u001b]0;x\u0007""#, "null", "[]"];

    /// Replaces each number or string that is spelled as one of them is, so that sums overflow and ids still match.
    fn damaged(text: &str, value: &Regex, which: Index, replacement: Index) -> String {
        let values: Vec<&str> = value.find_iter(text).map(|found| found.as_str()).collect();
        let Some(old) = (!values.is_empty()).then(|| *which.get(&values)) else { return text.to_owned() };
        let new = *replacement.get(if old.starts_with('"') { &STRINGS } else { &NUMBERS });
        value
            .replace_all(text, |found: &regex_lite::Captures| if found[0] == *old { new } else { &found[0] }.to_owned())
            .into()
    }

    #[test]
    fn every_reader_takes_its_samples_with_extreme_values_and_cut_short() {
        let value = Regex::new(r#""([^"\\\n]|\\.)*"|[0-9]+"#).unwrap();
        assert!(targets().count() >= 9);
        for target in targets() {
            let config = ProptestConfig { cases: 64, ..crate::seeded() };
            let changes = prop::collection::vec(any::<(Index, Index)>(), 0..4);
            proptest!(config, |(sample in select((target.samples)()), changes in changes, cut: Index)| {
                let text = changes.into_iter().fold(sample, |text, (which, new)| damaged(&text, &value, which, new));
                (target.read)(text.as_bytes());
                (target.read)(&text.as_bytes()[..cut.index(text.len() + 1)]);
            });
        }
    }
}
