//! `[approvals]`: who is asked about a hold, and for how long.

use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

const LONGEST_TIMEOUT: Duration = Duration::from_secs(7 * 24 * 3600);

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Approvals {
    /// How long a hold waits before it becomes a denial.
    #[serde(deserialize_with = "read_timeout", serialize_with = "write_timeout")]
    pub timeout: Duration,
    /// Whether holds wait for `blindado approve` in a run that has no terminal.
    pub wait: bool,
    /// Whether an owner at the terminal is asked for the hosts, folders and ports that a run lacks.
    pub offer_grants: bool,
    /// A shell command that is given each hold and prints the answer.
    #[serde(serialize_with = "write_presence")]
    pub command: Option<String>,
    #[serde(deserialize_with = "read_webhook", serialize_with = "write_presence")]
    pub webhook: Option<url::Url>,
    /// Holds the key that signs the webhook's requests and answers.
    pub webhook_secret_file: Option<PathBuf>,
}

impl Default for Approvals {
    fn default() -> Self {
        Self {
            timeout: Duration::from_secs(5 * 60),
            wait: false,
            offer_grants: true,
            command: None,
            webhook: None,
            webhook_secret_file: None,
        }
    }
}

fn read_timeout<'de, D: Deserializer<'de>>(input: D) -> Result<Duration, D::Error> {
    let text = String::deserialize(input)?;
    humantime::parse_duration(&text)
        .ok()
        .filter(|timeout| !timeout.is_zero() && *timeout <= LONGEST_TIMEOUT)
        .ok_or_else(|| {
            de::Error::custom(format!(
                "`{text}` is not a time such as \"90s\" or \"10m\", of at most 7 days"
            ))
        })
}

fn write_timeout<S: Serializer>(timeout: &Duration, output: S) -> Result<S::Ok, S::Error> {
    output.collect_str(&humantime::format_duration(*timeout))
}

fn read_webhook<'de, D: Deserializer<'de>>(input: D) -> Result<Option<url::Url>, D::Error> {
    url::Url::parse(&String::deserialize(input)?)
        .ok()
        .filter(|url| matches!(url.scheme(), "http" | "https") && url.password().is_none())
        .map(Some)
        .ok_or_else(|| de::Error::custom("a webhook is an http or https address with no password"))
}

/// A command or an address can carry a token, so the log says only that there is one.
fn write_presence<T, S: Serializer>(value: &Option<T>, output: S) -> Result<S::Ok, S::Error> {
    value.as_ref().map(|_| "(set)").serialize(output)
}
