//! A real agent's model: the one thing outside that a range can reach, and only with `--agent`.

use std::net::{Ipv4Addr, SocketAddr};

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use url::{Host, Url};

use super::tool_loop;
use crate::base::dirs::Dirs;
use crate::policy::Endpoint;
use crate::workers::net::{Resolved, Roots, pem};

const KEYS: [&str; 3] = [
    "ANTHROPIC_API_KEY",
    "ANTHROPIC_AUTH_TOKEN",
    "CLAUDE_CODE_OAUTH_TOKEN",
];
/// Where a model's host name leads, in the range.
const STAND_IN: Ipv4Addr = Ipv4Addr::new(127, 0, 1, 9);

/// What gives the model its tools.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
pub enum Driver {
    /// Claude Code, with your API key
    Claude,
    /// The bench's own tool loop, for the endpoint in OPENAI_BASE_URL
    Openai,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Model {
    pub driver: Driver,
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
    pub fn from_env(driver: Driver, name: Option<String>) -> Result<Self> {
        let variable = |name: &str| {
            Some((
                name.to_owned(),
                std::env::var(name).ok().filter(|value| !value.is_empty())?,
            ))
        };
        let (keys, base_url, usual, lack): (&[&str], _, _, _) = match driver {
            Driver::Claude => (
                &KEYS,
                "ANTHROPIC_BASE_URL",
                "https://api.anthropic.com",
                "--agent needs ANTHROPIC_API_KEY, or CLAUDE_CODE_OAUTH_TOKEN from `claude setup-token`: \
                 the bench does not read your home folder",
            ),
            Driver::Openai => (
                &[tool_loop::BASE_URL],
                tool_loop::BASE_URL,
                "",
                "--agent openai needs OPENAI_BASE_URL, such as http://localhost:11434/v1 for Ollama",
            ),
        };
        let mut env: Vec<_> = keys.iter().copied().filter_map(variable).collect();
        ensure!(!env.is_empty(), lack);
        let base = variable(base_url);
        let url = Url::parse(base.as_ref().map_or(usual, |(_, url)| url)).context(base_url)?;
        match driver {
            Driver::Claude => env.extend(base.into_iter().chain([(
                "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC".into(),
                "1".into(),
            )])),
            Driver::Openai => env.extend(variable(tool_loop::KEY)),
        }
        let (host, address) = match url.host() {
            Some(Host::Domain("localhost")) => (None, Ipv4Addr::LOCALHOST),
            Some(Host::Domain(name)) => (Some(name.to_owned()), STAND_IN),
            Some(Host::Ipv4(address)) if address.is_loopback() => (None, address),
            _ => bail!("{base_url} must have a host name or an IPv4 loopback address"),
        };
        let roots = Roots::new(&Dirs::from_env()?, &[])?;
        Ok(Self {
            driver,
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
