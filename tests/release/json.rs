//! Comparing JSON output, to which a later version may add but from which it may take nothing.

use std::collections::BTreeSet;

use serde_json::{Deserializer, Value};

/// The values of a JSON document, or of JSON Lines.
#[track_caller]
pub fn parse(text: &str) -> Vec<Value> {
    let values = Deserializer::from_str(text).into_iter();
    let values: Result<_, _> = values.collect();
    values.unwrap_or_else(|error| panic!("{error} in:\n{text}"))
}

/// Whether `new` has each field of `old`, with the same value.
pub fn keeps(old: &Value, new: &Value) -> bool {
    match (old, new) {
        (Value::Object(old), Value::Object(new)) => old
            .iter()
            .all(|(key, old)| new.get(key).is_some_and(|new| keeps(old, new))),
        (Value::Array(old), Value::Array(new)) => {
            old.len() == new.len() && old.iter().zip(new).all(|(old, new)| keeps(old, new))
        }
        _ => old == new,
    }
}

/// Each field's path, alone and with its type. A log record's fields come under its event's name.
pub fn fields(values: &[Value]) -> BTreeSet<String> {
    let mut found = BTreeSet::new();
    for value in values {
        collect(value["event"].as_str().unwrap_or(""), value, &mut found);
    }
    found
}

fn collect(path: &str, value: &Value, found: &mut BTreeSet<String>) {
    found.insert(path.to_owned());
    let kind = match value {
        Value::Null => return,
        Value::Bool(_) => "boolean",
        Value::Number(_) => "number",
        Value::String(_) => "string",
        Value::Array(items) => {
            for item in items {
                collect(&format!("{path}[]"), item, found);
            }
            "array"
        }
        Value::Object(members) => {
            for (key, member) in members {
                collect(&format!("{path}.{key}"), member, found);
            }
            "object"
        }
    };
    found.insert(format!("{path}: {kind}"));
}
