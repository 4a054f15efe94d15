//! `[map]`: what only a person can tell the threat map.

use serde::{Deserialize, Deserializer, Serialize, de};

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Map {
    pub author: Option<String>,
    pub reviewer: Option<String>,
    /// The project's own files are no private data.
    pub public_project: bool,
    pub accepted: Vec<Accepted>,
}

/// A risk that somebody has decided to live with, until a date.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Accepted {
    /// The id of a finding, or a description of a risk that the map cannot see.
    #[serde(deserialize_with = "read_text")]
    pub risk: String,
    pub reason: Option<String>,
    #[serde(deserialize_with = "read_text")]
    pub owner: String,
    /// The last day on which it holds, as `YYYY-MM-DD`.
    #[serde(deserialize_with = "read_date")]
    pub review: String,
}

fn read_text<'de, D: Deserializer<'de>>(input: D) -> Result<String, D::Error> {
    let text = String::deserialize(input)?.trim().to_owned();
    match text.is_empty() {
        true => Err(de::Error::custom("this cannot be empty")),
        false => Ok(text),
    }
}

/// A TOML date, or the same in quotes.
fn read_date<'de, D: Deserializer<'de>>(input: D) -> Result<String, D::Error> {
    let date = match toml::Value::deserialize(input)? {
        toml::Value::String(text) => text,
        other => other.to_string(),
    };
    match humantime::parse_rfc3339(&format!("{date}T00:00:00Z")) {
        Ok(_) => Ok(date),
        Err(_) => Err(de::Error::custom(format!(
            "`{date}` is not a date as year-month-day, such as 2027-03-31"
        ))),
    }
}
