//! The rules that `--allow-host`, `--allow-send` and `--tunnel` stand for.

use anyhow::{Result, ensure};

use super::path::Roots;
use super::rule::Rule;
use super::spec::{List, Spec, built_in};
use super::url_pattern::UrlPattern;
use super::{Intent, Verdict};

/// What a flag opens of a host.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    Read,
    Send,
    Tunnel,
}

impl Access {
    pub fn key(self) -> &'static str {
        match self {
            Self::Read => "allow_host",
            Self::Send => "allow_send",
            Self::Tunnel => "tunnel",
        }
    }

    pub fn rule(self, host: &str, source: &str, roots: &Roots) -> Result<Rule> {
        let urls = UrlPattern::of_host(host)?;
        ensure!(
            self != Self::Tunnel || urls.named_port().is_some(),
            "`{host}` needs a port, as in example.com:22"
        );
        let sends = vec![
            Intent::Read,
            Intent::Send,
            Intent::PushDiscovery,
            Intent::Push,
        ];
        let (intents, reason) = match self {
            Self::Read => (
                vec![Intent::Read],
                "the owner allowed reading from this host",
            ),
            Self::Send => (sends, "the owner allowed sending to this host"),
            Self::Tunnel => (sends, "the owner opened a tunnel to this host"),
        };
        let spec = Spec {
            host: List::of(&[host]),
            intent: List(intents),
            ..built_in(&self.key().replace('_', "-"), Verdict::Permit, reason)
        };
        let mut rule = Rule::new(spec, source.to_owned(), roots)?;
        rule.tunnel = self == Self::Tunnel;
        Ok(rule)
    }
}
