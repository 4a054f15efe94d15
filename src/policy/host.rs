//! The one parser of host names, for flags, rules, DNS questions, CONNECT, TLS and HTTP.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

/// A lower-case ASCII name without a final dot, or an address in canonical form.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum Host {
    Name(String),
    Address(IpAddr),
}

impl FromStr for Host {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        ensure!(text.len() <= 254, "a host name has at most 253 characters");
        let invalid = || format!("`{text}` is not a host name");
        ensure!(!text.contains('%'), invalid());
        match url::Host::parse(text.strip_suffix('.').unwrap_or(text)).with_context(invalid)? {
            url::Host::Ipv4(address) => Ok(Self::Address(address.into())),
            url::Host::Ipv6(address) => Ok(Self::Address(address.to_canonical())),
            url::Host::Domain(name) => {
                let plain = |b: u8| b.is_ascii_alphanumeric() || b == b'-' || b == b'_';
                let label =
                    |label: &str| (1..=63).contains(&label.len()) && label.bytes().all(plain);
                ensure!(name.len() <= 253 && name.split('.').all(label), invalid());
                Ok(Self::Name(name))
            }
        }
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name(name) => f.write_str(name),
            Self::Address(IpAddr::V4(address)) => write!(f, "{address}"),
            Self::Address(IpAddr::V6(address)) => write!(f, "[{address}]"),
        }
    }
}

impl TryFrom<String> for Host {
    type Error = anyhow::Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

impl From<Host> for String {
    fn from(host: Host) -> Self {
        host.to_string()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Endpoint {
    pub host: Host,
    pub port: u16,
}

impl Endpoint {
    /// As `--allow-host` takes it, which covers both ports of the web.
    pub fn flag_value(&self) -> String {
        match self.port {
            80 | 443 => self.host.to_string(),
            _ => self.to_string(),
        }
    }

    /// Parses `HOST[:PORT]`.
    pub fn parse(text: &str, default_port: u16) -> Result<Self> {
        let (host, port) = split_port(text)?;
        Ok(Self {
            host: host.parse()?,
            port: port.unwrap_or(default_port),
        })
    }

    pub fn of_url(url: &url::Url) -> Result<Self> {
        let host = url
            .host_str()
            .context("the address names no host")?
            .parse()?;
        Ok(Self {
            host,
            port: url
                .port_or_known_default()
                .context("the address names no port")?,
        })
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}

pub(super) fn split_port(text: &str) -> Result<(&str, Option<u16>)> {
    match text.rsplit_once(':') {
        Some((host, digits)) if !text.ends_with(']') => {
            let port = digits
                .parse()
                .ok()
                .filter(|&port| port != 0 && !digits.starts_with('+'));
            Ok((
                host,
                Some(
                    port.with_context(|| {
                        format!("`{text}` does not end in a port from 1 to 65535")
                    })?,
                ),
            ))
        }
        _ => Ok((text, None)),
    }
}
