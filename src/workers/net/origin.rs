//! An HTTP origin.

use std::fmt;
use std::str::FromStr;

use anyhow::{Result, ensure};
use url::Url;

use crate::policy::Endpoint;

/// An endpoint, and whether it is spoken to over TLS.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Origin {
    pub endpoint: Endpoint,
    pub tls: bool,
}

impl Origin {
    pub fn of_url(url: &Url) -> Result<Self> {
        let scheme = url.scheme();
        ensure!(
            matches!(scheme, "http" | "https"),
            "only http and https are supported, not {scheme}"
        );
        Ok(Self {
            endpoint: Endpoint::of_url(url)?,
            tls: scheme == "https",
        })
    }

    pub fn default_port(&self) -> u16 {
        if self.tls { 443 } else { 80 }
    }

    /// The value of the Host header.
    pub fn authority(&self) -> String {
        if self.endpoint.port == self.default_port() {
            self.endpoint.host.to_string()
        } else {
            self.endpoint.to_string()
        }
    }
}

/// Parses `[http[s]://]HOST[:PORT]`; without a scheme, TLS is meant.
impl FromStr for Origin {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let (rest, tls, port) = match text.strip_prefix("http://") {
            Some(rest) => (rest, false, 80),
            None => (text.strip_prefix("https://").unwrap_or(text), true, 443),
        };
        let endpoint = Endpoint::parse(rest.trim_end_matches('/'), port)?;
        Ok(Self { endpoint, tls })
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let scheme = if self.tls { "https" } else { "http" };
        write!(f, "{scheme}://{}", self.authority())
    }
}
