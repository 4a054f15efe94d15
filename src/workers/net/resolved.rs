//! The way to one endpoint, as data for a process that has neither the host's environment nor its
//! resolver.

use std::fmt;
use std::net::{IpAddr, ToSocketAddrs};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::company::Settings;
use super::connector::is_local;
use super::{Connector, Reach, Roots, Stream};
use crate::policy::{Endpoint, Host};

#[derive(Clone, Serialize, Deserialize)]
pub struct Resolved {
    endpoint: Endpoint,
    company: Settings,
    roots: Roots,
    /// The addresses of the company proxy if it is used, and otherwise the endpoint's own.
    first_hop: Vec<IpAddr>,
}

impl Resolved {
    /// Reads the environment and asks the resolver, which blocks.
    pub fn new(endpoint: Endpoint, roots: Roots) -> Result<Self> {
        let company = Settings::from_env();
        let proxy = match is_local(&endpoint.host) {
            true => None,
            false => company.proxy_for(&endpoint, false)?,
        };
        let first_hop = match &proxy
            .as_ref()
            .map_or(&endpoint, |proxy| &proxy.origin.endpoint)
            .host
        {
            Host::Address(address) => vec![*address],
            Host::Name(name) => {
                let found = (name.as_str(), 0).to_socket_addrs();
                let found = found.with_context(|| format!("cannot find {name}"))?;
                found.map(|address| address.ip()).collect()
            }
        };
        Ok(Self {
            endpoint,
            company,
            roots,
            first_hop,
        })
    }

    /// Opens a stream of bytes to the endpoint.
    pub async fn connect(self) -> Result<Box<dyn Stream>> {
        let connector = Connector::with_first_hop(self.company, self.roots, self.first_hop);
        Ok(connector
            .owners_stream(&self.endpoint, Reach::Anywhere)
            .await?)
    }
}

/// Leaves out the company proxy's address, which may hold a password.
impl fmt::Debug for Resolved {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Resolved({})", self.endpoint)
    }
}
