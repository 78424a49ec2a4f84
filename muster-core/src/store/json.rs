//! The registry's JSON, which a newer Muster may have written.
//!
//! A reader takes words and fields that it does not know, and a writer keeps them.

use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};
use serde_path_to_error::Segment;

/// A record with more places that cannot be read is damaged, and not just new.
const MOST_REPAIRS: usize = 32;

/// What stands for an unknown word where a record must have one. Each grants the least.
fn stand_in(pointer: &str) -> Option<Value> {
    Some(match pointer {
        "/permissions" => json!("deny"),
        "/sandbox" => json!("read-only"),
        "/measured/enforcement" => json!("none"),
        "/measured/fence/network" => json!("off"),
        "/caller" => json!({"remote": {"authority": "", "subject": ""}}),
        "/phase/running/activity" => json!("running"),
        "/phase/ended/ending/reason" => json!("stop"),
        "/state" => json!("unknown"),
        _ => return None,
    })
}

/// A value, and the places in it that this release could not read. Each of those is left out, or has a stand-in.
pub(super) fn read<T: DeserializeOwned>(stored: &[u8]) -> serde_json::Result<(T, Vec<String>)> {
    let refusal = match serde_json::from_slice(stored) {
        Ok(whole) => return Ok((whole, Vec::new())),
        Err(refusal) => refusal,
    };
    let mut value: Value = serde_json::from_slice(stored)?;
    let mut unread = Vec::new();
    while unread.len() < MOST_REPAIRS {
        let fault = match serde_path_to_error::deserialize(&value) {
            Ok(repaired) => return Ok((repaired, unread)),
            Err(fault) => fault,
        };
        let pointer: String = fault.path().iter().map_while(step).collect();
        if repair(&mut value, &pointer).is_none() {
            break;
        }
        unread.push(pointer);
    }
    Err(refusal)
}

/// One step of a JSON pointer.
fn step(segment: &Segment) -> Option<String> {
    match segment {
        Segment::Seq { index } => Some(format!("/{index}")),
        Segment::Map { key } | Segment::Enum { variant: key } => {
            Some(format!("/{}", key.replace('~', "~0").replace('/', "~1")))
        }
        Segment::Unknown => None,
    }
}

/// If what is left out was required, the next attempt finds fault with its parent, which then goes too.
fn repair(value: &mut Value, pointer: &str) -> Option<()> {
    if let Some(known) = stand_in(pointer) {
        *value.pointer_mut(pointer)? = known;
        return Some(());
    }
    let (above, last) = pointer.rsplit_once('/')?;
    match value.pointer_mut(above)? {
        Value::Object(table) => table.shift_remove(&last.replace("~1", "/").replace("~0", "~")).map(drop),
        Value::Array(items) => {
            last.parse().ok().filter(|index| *index < items.len()).map(|index| drop(items.remove(index)))
        }
        _ => None,
    }
}

/// Makes in `stored` the change that led from `known`, which is what this release read of it, to `changed`.
pub(super) fn apply_change(stored: Value, known: &Value, changed: Value) -> Value {
    match (stored, known, changed) {
        (stored, known, changed) if *known == changed => stored,
        (Value::Object(mut stored), Value::Object(known), Value::Object(changed)) if is_same_kind(&stored, known) => {
            stored.retain(|key, _| !known.contains_key(key) || changed.contains_key(key));
            for (key, changed) in changed {
                match (stored.get_mut(&key), known.get(&key)) {
                    (Some(stored), Some(known)) => *stored = apply_change(stored.take(), known, changed),
                    _ => _ = stored.insert(key, changed),
                }
            }
            stored.into()
        }
        (_, _, changed) => changed,
    }
}

/// Two variants of an enum have no key in common, and must not be mixed.
fn is_same_kind(stored: &Map<String, Value>, known: &Map<String, Value>) -> bool {
    known.is_empty() || known.keys().any(|key| stored.contains_key(key))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_change_touches_nothing_else() {
        let stored = json!({"new": 1, "request": {"new": 2, "title": "a", "gone": 3}, "gaps": ["old", "new"],
            "phase": {"running": {"new": 4}}, "caller": {"new": 5}});
        let known = json!({"request": {"title": "a", "gone": 3}, "gaps": ["old"], "phase": {"running": {}},
            "caller": {"remote": 0}});
        let changed = json!({"request": {"title": "b"}, "gaps": ["old"], "phase": {"ended": {}}, "turns": 1,
            "caller": {"launch": 6}});
        let expected = json!({"new": 1, "request": {"new": 2, "title": "b"}, "gaps": ["old", "new"],
            "phase": {"ended": {}}, "turns": 1, "caller": {"launch": 6}});
        assert_eq!(apply_change(stored, &known, changed), expected);
    }
}
