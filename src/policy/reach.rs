//! The hosts that a policy opens, and how far.

use super::rule::{Hosts, Kinds, Rule};
use super::url_pattern::{self, UrlPattern};
use super::{Decision, Endpoint, Intent, Policy, Remote, Route, State, Verdict, network};

/// What the whole policy answers for a place that some rule opens.
#[derive(Clone, Debug)]
pub struct Reach {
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

/// What a rule names, with an endpoint and a path in it to ask about.
struct Place {
    name: String,
    host: String,
    endpoint: Endpoint,
    path: String,
}

impl Policy {
    /// Every place that can be reached at some point of a run, but for the agent's own routes.
    pub fn reaches(&self) -> Vec<Reach> {
        let (mut reaches, mut positions) = (Vec::<Reach>::new(), std::collections::HashMap::new());
        let opening =
            |rule: &&Rule| rule.kinds.meets(Kinds::NETWORK) && rule.verdict != Verdict::Deny;
        for rule in self.rules.iter().filter(opening) {
            let places = self.places(rule).into_iter();
            for reach in places.filter_map(|place| self.reach(rule, place)) {
                let width = |reach: &Reach| (reach.send.verdict, reach.read);
                let position = *positions
                    .entry(reach.place.clone())
                    .or_insert(reaches.len());
                match reaches.get_mut(position) {
                    Some(known) if width(&reach) < width(known) => *known = reach,
                    Some(_) => {}
                    None => reaches.push(reach),
                }
            }
        }
        reaches
    }

    fn places(&self, rule: &Rule) -> Vec<Place> {
        let of_pattern = |urls: &UrlPattern| {
            let (endpoint, path) = urls.sample()?;
            let path = path.or(rule
                .url_paths
                .first()
                .map(|pattern| url_pattern::sample(pattern)));
            Some(Place {
                name: urls.to_string(),
                host: urls.host(),
                endpoint,
                path: path.unwrap_or("/any".to_owned()),
            })
        };
        let of_remote = |remote: &Remote| Place {
            name: format!(
                "{}{}",
                remote.endpoint.to_string().trim_end_matches(":443"),
                remote.path
            ),
            host: remote.endpoint.host.to_string(),
            endpoint: remote.endpoint.clone(),
            path: format!("{}/info/refs", remote.path.trim_end_matches('/')),
        };
        let mut places = Vec::new();
        if rule.hosts.is_empty() {
            places.extend(UrlPattern::parse("*").ok().as_ref().and_then(of_pattern));
        }
        for hosts in &rule.hosts {
            match hosts {
                Hosts::Matching(urls) => places.extend(of_pattern(urls)),
                Hosts::Remote => places.extend(self.subject.remotes.iter().map(of_remote)),
                Hosts::Repository(name) => {
                    places.extend(
                        self.subject
                            .remotes
                            .iter()
                            .filter(|remote| remote.name() == *name)
                            .map(of_remote),
                    );
                }
                _ => {}
            }
        }
        places
    }

    /// Asks the policy about a request that the rule was written for, since others may override it.
    fn reach(&self, rule: &Rule, place: Place) -> Option<Reach> {
        let Place {
            name,
            host,
            endpoint,
            path,
        } = place;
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
        (read.min(send.verdict) != Verdict::Deny).then(|| Reach {
            place: name,
            host,
            source: rule.source.clone(),
            read,
            send,
            tunnel,
        })
    }
}
