//! JSON that passes through as it was written, but for the members that the gateway changes.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::{RawValue, to_raw_value};

use crate::base::json::Strings;
use crate::workers::strict_json;

/// An object whose values stay unparsed. Of two members with one name, only the last is kept, so
/// the receiver cannot read another one than the gateway did.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Object(BTreeMap<String, Box<RawValue>>);

impl Object {
    pub fn raw(&self, key: &str) -> Option<&RawValue> {
        self.0.get(key).map(|raw| &**raw)
    }

    /// None also if the member has another type.
    pub fn get<T: DeserializeOwned>(&self, key: &str) -> Option<T> {
        serde_json::from_str(self.raw(key)?.get()).ok()
    }

    /// A string member. Half a surrogate pair, as JavaScript leaves when it cuts text, is replaced.
    pub fn text(&self, key: &str) -> Option<String> {
        struct Lossy;
        impl serde::de::Visitor<'_> for Lossy {
            type Value = String;

            fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.write_str("a string")
            }

            fn visit_bytes<E>(self, bytes: &[u8]) -> Result<String, E> {
                Ok(String::from_utf8_lossy(bytes).into_owned())
            }
        }
        serde::Deserializer::deserialize_bytes(self.raw(key)?, Lossy).ok()
    }

    pub fn set(&mut self, key: &str, value: impl Serialize) {
        let raw = to_raw_value(&value).expect("the gateway's values have string keys");
        self.0.insert(key.to_owned(), raw);
    }

    pub fn remove(&mut self, key: &str) {
        self.0.remove(key);
    }

    /// Changes a member, if it is there and has this type.
    pub fn edit<T: Serialize + DeserializeOwned>(&mut self, key: &str, edit: impl FnOnce(&mut T)) {
        if let Some(mut value) = self.get(key) {
            edit(&mut value);
            self.set(key, value);
        }
    }

    /// Whether a member differs from one of `names` only in case. Some parsers take it for that one.
    pub fn has_lookalike(&self, names: &[&str]) -> bool {
        let mut others = self.0.keys().filter(|key| !names.contains(&key.as_str()));
        others.any(|key| {
            let folded = key.to_lowercase().to_uppercase();
            names.iter().any(|name| name.eq_ignore_ascii_case(&folded))
        })
    }
}

/// Parses JSON that every parser reads alike: no object in it has two members with one name.
pub fn unambiguous(raw: &RawValue) -> Result<Value> {
    strict_json::parse(raw.get().as_bytes())?;
    Ok(serde_json::from_str(raw.get())?)
}

/// The top level of a message that is too large to keep, with all that is nested in it emptied.
#[derive(Default)]
pub struct TopLevel {
    pub kept: Vec<u8>,
    strings: Strings,
    depth: usize,
}

impl TopLevel {
    pub fn feed(&mut self, bytes: &[u8]) {
        for &byte in bytes {
            let before = self.depth;
            match (self.strings.hold(byte), byte) {
                (false, b'{' | b'[') => self.depth += 1,
                (false, b'}' | b']') => self.depth = self.depth.saturating_sub(1),
                _ => {}
            }
            if before.min(self.depth) <= 1 && self.kept.len() < 4096 {
                self.kept.push(byte);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn object(json: &str) -> Object {
        serde_json::from_str(json).unwrap()
    }

    #[test]
    fn untouched_members_keep_their_spelling() {
        let mut object = object(r#"{"a":[1e400,123456789012345678901234567890],"b":{"c":1}}"#);
        object.edit("b", |b: &mut Object| b.set("c", 2));
        assert_eq!(
            serde_json::to_string(&object).unwrap(),
            r#"{"a":[1e400,123456789012345678901234567890],"b":{"c":2}}"#
        );
    }

    #[test]
    fn half_a_surrogate_pair_is_still_text() {
        let text = object(r#"{"t":"a\n\ud83d"}"#).text("t").unwrap();
        assert!(text.starts_with("a\n\u{fffd}"));
    }

    #[test]
    fn what_parsers_could_read_in_two_ways_is_found() {
        let parse =
            |json: &str| -> Result<Value> { unambiguous(&RawValue::from_string(json.into())?) };
        assert!(parse(r#"{"a:\\":"\":","b":[{"a":1}]}"#).is_ok());
        assert!(parse(r#"{"b":[{"a":1,"\u0061":2}]}"#).is_err());
        assert!(parse(r#"{"$serde_json::private::RawValue":"{\"a\":1}"}"#).is_err());
        assert!(object(r#"{"paramſ":1}"#).has_lookalike(&["params"]));
        assert!(!object(r#"{"params":1,"Other":2}"#).has_lookalike(&["params"]));
    }

    #[test]
    fn an_outline_keeps_the_id_wherever_it_stands() {
        let mut outline = TopLevel::default();
        outline.feed(br#"{"result":{"id":1,"x":["}\"]"#);
        outline.feed(br#""]},"id":7}"#);
        assert_eq!(outline.kept, br#"{"result":{},"id":7}"#);
    }
}
