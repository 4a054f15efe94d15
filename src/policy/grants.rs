//! The hosts that a policy opens, and how far.

use super::rule::{Hosts, Kinds, Rule};
use super::site::{self, Site};
use super::{Decision, Endpoint, Intent, Policy, Route, State, Verdict, network};

/// What the whole policy answers for a place that some rule opens.
#[derive(Clone, Debug)]
pub struct Grant {
    /// The host, with its port and path if the rule gives them.
    pub place: String,
    /// The host alone. It may hold wildcards.
    pub host: String,
    pub read: Verdict,
    pub send: Decision,
    pub tunnel: bool,
    /// Where the rule that opens it came from.
    pub source: String,
}

impl Policy {
    /// Every place that can be reached at some point of a run, but for the agent's own routes.
    pub fn grants(&self) -> Vec<Grant> {
        let anywhere = Site::parse("*").ok().map(Hosts::Matching);
        let mut grants: Vec<Grant> = Vec::new();
        let opening =
            |rule: &&Rule| rule.kinds.meets(Kinds::NETWORK) && rule.verdict != Verdict::Deny;
        for rule in self.rules.iter().filter(opening) {
            let unnamed = anywhere.iter().filter(|_| rule.hosts.is_empty());
            for site in rule
                .hosts
                .iter()
                .chain(unnamed)
                .flat_map(|hosts| self.sites(hosts))
            {
                let Some(grant) = self.grant(rule, &site) else {
                    continue;
                };
                match grants.iter_mut().find(|known| known.place == grant.place) {
                    Some(known)
                        if (grant.send.verdict, grant.read) < (known.send.verdict, known.read) =>
                    {
                        *known = grant
                    }
                    Some(_) => {}
                    None => grants.push(grant),
                }
            }
        }
        grants
    }

    fn sites(&self, hosts: &Hosts) -> Vec<Site> {
        match hosts {
            Hosts::Matching(site) => vec![site.clone()],
            Hosts::Remote => (self.subject.remotes.iter())
                .filter_map(|remote| {
                    Site::parse(&format!("{}{}", remote.endpoint, remote.path)).ok()
                })
                .collect(),
            _ => Vec::new(),
        }
    }

    /// Asks the policy about a request that the rule was written for, since others may override it.
    fn grant(&self, rule: &Rule, site: &Site) -> Option<Grant> {
        let (endpoint, path) = site.sample()?;
        let path = match (path, rule.url_paths.first()) {
            (Some(repository), _) if matches!(rule.hosts[..], [Hosts::Remote]) => {
                self.repository_path(&endpoint, &repository)?
            }
            (Some(path), _) => path,
            (None, pattern) => pattern.map_or("/any".to_owned(), |pattern| site::sample(pattern)),
        };
        let state = State {
            touched_secret: rule.spec.touched_secret == Some(true),
            untrusted_content: rule.spec.untrusted_content == Some(true),
            private_data: rule.spec.private_data == Some(true),
        };
        let ask = |method, intent| self.decide_request(&endpoint, (method, &path, intent), &state);
        let named = rule.spec.method.iter().map(String::as_str);
        let methods = named
            .filter(|method| !network::is_safe(method))
            .chain(["POST"]);
        let sends =
            methods.flat_map(|method| [ask(method, Intent::Send), ask(method, Intent::Push)]);
        let mut send = sends.min_by_key(|decision| decision.verdict)?;
        let mut read = ask("GET", Intent::Read).verdict;
        // Nothing that is said of requests holds in a tunnel.
        let tunnel = self.route(&endpoint) == Route::Tunnel;
        if tunnel {
            send = self.decide_connect(&endpoint, &state);
            read = send.verdict;
        }
        (read.min(send.verdict) != Verdict::Deny).then(|| Grant {
            place: site.to_string(),
            host: site.host(),
            source: rule.source.clone(),
            read,
            send,
            tunnel,
        })
    }

    /// A site's path is in lower case, and a repository's is matched as it is spelled.
    fn repository_path(&self, endpoint: &Endpoint, folded: &str) -> Option<String> {
        let remote = self.subject.remotes.iter().find(|remote| {
            remote.endpoint == *endpoint
                && site::path_pattern(&remote.path).is_ok_and(|path| path == folded)
        })?;
        Some(format!("{}/info/refs", remote.path.trim_end_matches('/')))
    }
}
