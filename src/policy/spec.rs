//! A rule as people write it.

use std::collections::BTreeMap;
use std::fmt;
use std::marker::PhantomData;
use std::ops::Deref;

use serde::de::{self, IntoDeserializer};
use serde::{Deserialize, Deserializer, Serialize};

use super::findings::Class;
use super::sections::mcp::Label;
use super::{Intent, Verdict};

/// Every condition that is given must hold; within a list, any entry will do.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Spec {
    pub name: Option<String>,
    pub verdict: Option<Verdict>,
    pub action: List<String>,
    pub path: List<String>,
    #[serde(alias = "url")]
    pub host: List<String>,
    pub except: List<String>,
    pub method: List<String>,
    pub intent: List<Intent>,
    pub class: List<Class>,
    pub command: List<String>,
    pub server: List<String>,
    pub tool: List<String>,
    pub tool_verb: List<String>,
    pub arguments: BTreeMap<String, List<String>>,
    pub label: List<Label>,
    pub agent: List<String>,
    pub external: Option<bool>,
    pub touched_secret: Option<bool>,
    pub untrusted_content: Option<bool>,
    pub private_data: Option<bool>,
    /// The rule gives way to any permit that matches.
    pub unless_permitted: Option<bool>,
    pub reason: Option<String>,
    pub remediation: Option<String>,
    pub approvers: List<String>,
}

impl Spec {
    /// The keys that are given.
    pub fn to_json(&self) -> serde_json::Map<String, serde_json::Value> {
        use serde_json::Value;
        let Ok(Value::Object(mut keys)) = serde_json::to_value(self) else {
            unreachable!("a rule is a table with text for keys");
        };
        keys.retain(|_, value| match value {
            Value::Array(list) => !list.is_empty(),
            Value::Object(table) => !table.is_empty(),
            other => !other.is_null(),
        });
        keys
    }
}

/// A rule that blindado makes itself, still without conditions.
pub fn built_in(name: &str, verdict: Verdict, reason: &str) -> Spec {
    Spec {
        name: Some(name.to_owned()),
        verdict: Some(verdict),
        reason: Some(reason.to_owned()),
        ..Spec::default()
    }
}

/// One value or a list of them. A written list cannot be empty, which could be taken for "all".
#[derive(Clone, Debug, Serialize)]
pub struct List<T>(pub Vec<T>);

impl<T> Default for List<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> Deref for List<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.0
    }
}

impl<T: PartialEq> List<T> {
    /// A list that was not given is no condition.
    pub fn admits(&self, value: &T) -> bool {
        self.is_empty() || self.contains(value)
    }
}

impl List<String> {
    pub fn of(values: &[&str]) -> Self {
        Self(values.iter().map(|&value| value.to_owned()).collect())
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for List<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(ListVisitor(PhantomData))
    }
}

struct ListVisitor<T>(PhantomData<T>);

impl<'de, T: Deserialize<'de>> de::Visitor<'de> for ListVisitor<T> {
    type Value = List<T>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a string or a list of strings")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<List<T>, E> {
        T::deserialize(text.into_deserializer()).map(|one| List(vec![one]))
    }

    fn visit_seq<A: de::SeqAccess<'de>>(self, items: A) -> Result<List<T>, A::Error> {
        let items = Vec::deserialize(de::value::SeqAccessDeserializer::new(items))?;
        if items.is_empty() {
            return Err(de::Error::custom(
                "an empty list matches nothing; remove the key, or the rule",
            ));
        }
        Ok(List(items))
    }
}

/// A question and the answer that a policy must give: a `test` block or a `[[test]]` table.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Test {
    pub name: String,
    pub expect: Option<Verdict>,
    pub action: String,
    pub resource: String,
    pub method: Option<String>,
    pub server: Option<String>,
    pub arguments: Option<serde_json::Value>,
    pub agent: Option<String>,
    pub touched_secret: bool,
    pub untrusted_content: bool,
    pub private_data: bool,
    #[serde(skip)]
    pub source: String,
}
