//! Pins: a server's instructions and tool definitions, each with its hash.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::base::token;

/// The definition is kept beside its hash, so that a change can be shown as a diff.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Pin {
    pub sha256: String,
    pub definition: Value,
}

impl Pin {
    pub fn of(mut definition: Value) -> Self {
        definition.sort_all_objects();
        Self {
            sha256: token::sha256(definition.to_string().as_bytes()),
            definition,
        }
    }

    /// The whole of a definition, with `-` and `+` before the lines that go and come.
    pub fn diff(old: Option<&Self>, new: Option<&Self>) -> String {
        let show = |pin: &Self| match &pin.definition {
            Value::String(text) => format!("{text}\n"),
            definition => format!("{definition:#}\n"),
        };
        let [old, new] = [old, new].map(|pin| pin.map(show).unwrap_or_default());
        let mut config = similar::TextDiff::configure();
        let diff = config
            .timeout(Duration::from_secs(1))
            .diff_lines(&old, &new);
        let line = |line: similar::Change<&str>| format!("{} {}", line.tag(), line.value());
        diff.iter_all_changes().map(line).collect()
    }
}

/// One server's pins.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Pins {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub instructions: Option<Pin>,
    pub tools: BTreeMap<String, Pin>,
}
