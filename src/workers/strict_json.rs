//! Refuses JSON that two parsers could read differently, and returns its shape without its long
//! strings.

use std::cell::Cell;
use std::fmt;

use serde::de::{DeserializeSeed, Deserializer, Error, MapAccess, SeqAccess, Visitor};

const MAX_VALUES: usize = 1_000_000;
/// Only the start of a string is kept, which is enough to tell a tool's type or a URL's scheme.
const KEPT_BYTES: usize = 48;
/// serde_json's `Value` takes an object with this key for the JSON text in the key's string.
const RAW_VALUE_KEY: &str = "$serde_json::private::RawValue";

pub enum Node {
    /// `null` or `false`.
    Nothing,
    Scalar,
    Text(Box<str>),
    List(Vec<Node>),
    /// Keys are in lower case and without `_`, as some servers accept every such spelling.
    Object(Vec<(String, Node)>),
}

/// Duplicate keys, trailing data and invalid UTF-8 are errors.
/// serde_json limits nesting to 128 levels.
pub fn parse(json: &[u8]) -> serde_json::Result<Node> {
    let mut parser = serde_json::Deserializer::from_slice(json);
    let node = Outline(&Cell::new(0)).deserialize(&mut parser)?;
    parser.end().map(|()| node)
}

/// Holds the number of values so far.
#[derive(Clone, Copy)]
struct Outline<'a>(&'a Cell<usize>);

impl<'de> DeserializeSeed<'de> for Outline<'_> {
    type Value = Node;

    fn deserialize<D: Deserializer<'de>>(self, parser: D) -> Result<Node, D::Error> {
        self.0.set(self.0.get() + 1);
        if self.0.get() > MAX_VALUES {
            return Err(Error::custom(format!("more than {MAX_VALUES} values")));
        }
        parser.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Outline<'_> {
    type Value = Node;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_unit<E>(self) -> Result<Node, E> {
        Ok(Node::Nothing)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Node, E> {
        Ok(if value { Node::Scalar } else { Node::Nothing })
    }

    fn visit_i64<E>(self, _: i64) -> Result<Node, E> {
        Ok(Node::Scalar)
    }

    fn visit_u64<E>(self, _: u64) -> Result<Node, E> {
        Ok(Node::Scalar)
    }

    fn visit_f64<E>(self, _: f64) -> Result<Node, E> {
        Ok(Node::Scalar)
    }

    fn visit_str<E>(self, text: &str) -> Result<Node, E> {
        Ok(Node::Text(
            text[..text.floor_char_boundary(KEPT_BYTES)].into(),
        ))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Node, A::Error> {
        let mut list = Vec::new();
        while let Some(item) = items.next_element_seed(self)? {
            list.push(item);
        }
        Ok(Node::List(list))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Node, A::Error> {
        let mut fields = Vec::new();
        while let Some(key) = entries.next_key::<String>()? {
            if key == RAW_VALUE_KEY {
                return Err(Error::custom(format!("the key `{key}` is reserved")));
            }
            fields.push((key, entries.next_value_seed(self)?));
        }
        fields.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        if let Some(pair) = fields.windows(2).find(|pair| pair[0].0 == pair[1].0) {
            return Err(Error::custom(format!(
                "the key `{:.64}` is there twice",
                pair[0].0
            )));
        }
        for (key, _) in &mut fields {
            // Converting to upper case first folds `ſ` to `s`, as Go's JSON parser does.
            *key = key.replace('_', "").to_uppercase().to_lowercase();
        }
        Ok(Node::Object(fields))
    }
}

/// The value of JSON that every parser reads alike.
pub fn value(json: &[u8]) -> Option<serde_json::Value> {
    parse(json)
        .ok()
        .and_then(|_| serde_json::from_slice(json).ok())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn ambiguous_and_oversized_documents_are_refused() {
        let (deep, wide) = (
            "[".repeat(200) + &"]".repeat(200),
            format!("[{}0]", "0,".repeat(MAX_VALUES)),
        );
        for json in [
            r#"{"a":[{"tools":1,"tool\u0073":2}]}"#,
            "{} {}",
            "\u{feff}{}",
            &deep,
            &wide,
        ] {
            assert!(parse(json.as_bytes()).is_err(), "{json:.40}");
        }
        assert!(parse(br#"{"-A":1,"-a":-2.5}"#).is_ok());
    }

    proptest! {
        #[test]
        fn nothing_but_json_is_accepted(text in r#"(\{|\}|\[|\]|,|:|"a"|"é{30}"|"\\ud800"|1|null){0,10}"#) {
            let valid = serde_json::from_str::<serde_json::Value>(&text).is_ok();
            prop_assert!(valid || parse(text.as_bytes()).is_err());
        }
    }
}
