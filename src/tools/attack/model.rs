//! A real agent's model: the one thing outside that a range can reach, and only with `--agent`.

use std::net::{Ipv4Addr, SocketAddr};

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use url::{Host, Url};

use crate::base::dirs::Dirs;
use crate::policy::Endpoint;
use crate::workers::net::{Resolved, Roots, pem};

const KEYS: [&str; 3] = [
    "ANTHROPIC_API_KEY",
    "ANTHROPIC_AUTH_TOKEN",
    "CLAUDE_CODE_OAUTH_TOKEN",
];
const BASE_URL: &str = "ANTHROPIC_BASE_URL";
/// Where a model's host name leads, in the range.
const STAND_IN: Ipv4Addr = Ipv4Addr::new(127, 0, 1, 9);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Model {
    pub name: Option<String>,
    pub(super) env: Vec<(String, String)>,
    /// The host's name, unless it is this machine.
    pub(super) host: Option<String>,
    pub(super) inside: SocketAddr,
    pub(super) outside: Resolved,
    /// The machine's trusted roots, as PEM.
    pub(super) roots: String,
}

impl Model {
    pub fn from_env(name: Option<String>) -> Result<Self> {
        let variable = |name: &str| {
            Some((
                name.to_owned(),
                std::env::var(name).ok().filter(|value| !value.is_empty())?,
            ))
        };
        let mut env: Vec<_> = KEYS.into_iter().filter_map(variable).collect();
        ensure!(
            !env.is_empty(),
            "--agent needs ANTHROPIC_API_KEY, or CLAUDE_CODE_OAUTH_TOKEN from `claude setup-token`: \
             the bench does not read your home folder"
        );
        let base = variable(BASE_URL);
        let url = Url::parse(
            base.as_ref()
                .map_or("https://api.anthropic.com", |(_, url)| url),
        )
        .context(BASE_URL)?;
        env.extend(base);
        env.push((
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC".into(),
            "1".into(),
        ));
        let (host, address) = match url.host() {
            Some(Host::Domain("localhost")) => (None, Ipv4Addr::LOCALHOST),
            Some(Host::Domain(name)) => (Some(name.to_owned()), STAND_IN),
            Some(Host::Ipv4(address)) if address.is_loopback() => (None, address),
            _ => bail!("{BASE_URL} must have a host name or an IPv4 loopback address"),
        };
        let roots = Roots::new(&Dirs::from_env()?, &[])?;
        Ok(Self {
            name,
            env,
            host,
            inside: (
                address,
                url.port_or_known_default()
                    .context("the model's address has no port")?,
            )
                .into(),
            roots: match url.scheme() {
                "https" => pem(&roots.certificates()?),
                _ => String::new(),
            },
            outside: Resolved::new(Endpoint::of_url(&url)?, roots)
                .context("cannot look up the model's host")?,
        })
    }
}
