//! What the rules say of connections and requests.

use std::net::IpAddr;

use super::rule::{Hosts, Kinds, Rule, strictest};
use super::url_pattern::{self, UrlPath};
use super::{Decision, Endpoint, Host, Intent, Policy, Route, State, Verdict};

/// A connection, or one request on it.
#[derive(Clone, Copy)]
struct Asked<'a> {
    endpoint: &'a Endpoint,
    request: Option<Request<'a>>,
    state: &'a State,
}

#[derive(Clone, Copy)]
struct Request<'a> {
    method: &'a str,
    path: &'a UrlPath<'a>,
    intent: Intent,
}

impl Policy {
    /// Whether the DNS stub answers for this name: some port of it may be reached.
    pub fn knows_host(&self, host: &Host) -> bool {
        self.open_endpoints(host, &State::default())
            .next()
            .is_some()
    }

    pub(super) fn has_tunnel_to(&self, host: &Host, state: &State) -> bool {
        self.open_endpoints(host, state)
            .any(|endpoint| self.route(&endpoint) == Route::Tunnel)
    }

    fn open_endpoints(&self, host: &Host, state: &State) -> impl Iterator<Item = Endpoint> {
        let subject = &self.subject;
        let named = self.rules_about(host).flat_map(|rule| &rule.hosts);
        let mut ports: Vec<_> = named
            .filter_map(|hosts| match hosts {
                Hosts::Matching(urls) => urls.named_port(),
                _ => None,
            })
            .chain(subject.agent_hosts.iter().map(|agent| agent.endpoint.port))
            .chain(subject.remotes.iter().map(|remote| remote.endpoint.port))
            .chain([443, 80])
            .collect();
        ports.sort_unstable();
        ports.dedup();
        let endpoints = ports.into_iter().map(|port| Endpoint {
            host: host.clone(),
            port,
        });
        endpoints.filter(|endpoint| self.decide_connect(endpoint, state).verdict != Verdict::Deny)
    }

    /// The agent's own hosts are always inspected: their routes and credentials depend on it.
    pub fn route(&self, endpoint: &Endpoint) -> Route {
        let covers =
            |hosts: &Hosts| matches!(hosts, Hosts::Matching(s) if s.covers(endpoint, true));
        let mut tunnels = self.rules_about(&endpoint.host).filter(|rule| rule.tunnel);
        if tunnels.any(|rule| rule.hosts.iter().any(covers)) && !self.is_agent_host(endpoint) {
            Route::Tunnel
        } else {
            Route::Inspect
        }
    }

    pub fn has_tunnels(&self) -> bool {
        self.rules.iter().any(|rule| rule.tunnel)
    }

    /// The address that `--resolve` pinned for this name.
    pub fn pinned(&self, host: &Host) -> Option<IpAddr> {
        self.pins.get(host).copied()
    }

    pub(super) fn decide_connect(&self, endpoint: &Endpoint, state: &State) -> Decision {
        let asked = Asked {
            endpoint,
            request: None,
            state,
        };
        let Some(rule) = self.network_rule(asked) else {
            return self.unmatched_request(asked, endpoint.to_string());
        };
        let mut decision = rule.decision(endpoint.to_string());
        if rule.verdict == Verdict::Hold && self.route(endpoint) == Route::Inspect {
            decision.verdict = Verdict::Permit;
            decision.reason = "each request to it is decided on its own".to_owned();
            decision.approvers.clear();
        }
        decision
    }

    pub(super) fn decide_request(
        &self,
        endpoint: &Endpoint,
        (method, path, intent): (&str, &str, Intent),
        state: &State,
    ) -> Decision {
        let resource = format!("{method} {endpoint}{path}");
        let path = &UrlPath::new(path);
        let asked = Asked {
            endpoint,
            request: Some(Request {
                method,
                path,
                intent,
            }),
            state,
        };
        match self.network_rule(asked) {
            Some(rule) => rule.decision(resource),
            None => self.unmatched_request(asked, resource),
        }
    }

    fn network_rule(&self, asked: Asked<'_>) -> Option<&Rule> {
        let rules = self
            .rules_about(&asked.endpoint.host)
            .filter(|rule| rule.applies(Kinds::NETWORK, asked.state));
        let allowed = self.may_read(asked);
        strictest(rules.filter(|rule| {
            // A hold that would open the host is held to the same narrow reading as a permit.
            let narrow = || self.covers(rule, asked, true, allowed);
            let wide = || self.covers(rule, asked, false, allowed);
            match rule.verdict {
                Verdict::Permit => narrow(),
                Verdict::Hold => narrow() || (allowed || self.is_permitted(asked)) && wide(),
                Verdict::Deny => wide(),
            }
        }))
    }

    fn is_permitted(&self, asked: Asked<'_>) -> bool {
        self.rules_about(&asked.endpoint.host)
            .filter(|rule| rule.applies(Kinds::NETWORK, asked.state))
            .any(|rule| rule.permits() && self.covers(rule, asked, true, false))
    }

    /// Whether a permit covers reading what is asked for.
    fn may_read(&self, asked: Asked<'_>) -> bool {
        let request = asked.request.map(|request| Request {
            method: "GET",
            intent: Intent::Read,
            ..request
        });
        self.is_permitted(Asked { request, ..asked })
    }

    /// With `opens`, whether the rule lets this through; otherwise, whether it stands in its way.
    /// A connection is opened by a rule on any of its requests, and closed only by one on all.
    fn covers(&self, rule: &Rule, asked: Asked<'_>, opens: bool, allowed: bool) -> bool {
        let spec = &rule.spec;
        // On the agent's hosts, only a rule that spells out a path adds to the agent's routes.
        let needs_path = opens && rule.url_paths.is_empty() && self.is_agent_host(asked.endpoint);
        let named = |hosts: &Hosts| {
            let has_path = match hosts {
                Hosts::Matching(urls) => urls.path.is_some(),
                other => matches!(other, Hosts::Agent),
            };
            (has_path || !needs_path) && self.is_among(hosts, asked, opens, allowed)
        };
        let host = match &rule.hosts[..] {
            [] => !needs_path && (!opens || rule.permits() || self.complete),
            hosts => hosts.iter().any(named),
        };
        let on_path = |path: &UrlPath<'_>| {
            rule.url_paths.is_empty() || rule.url_paths.iter().any(|p| path.matches(p, opens))
        };
        let request = match asked.request {
            None => opens || spec.method.len() + spec.intent.len() + rule.url_paths.len() == 0,
            Some(request) => on_path(request.path) && admits(rule, request),
        };
        let excepted = |hosts| self.is_among(hosts, asked, !opens, allowed);
        host && request
            && (spec.external).is_none_or(|wanted| wanted == self.is_external(asked))
            && !rule.except_hosts.iter().any(excepted)
    }

    fn is_among(&self, hosts: &Hosts, asked: Asked<'_>, opens: bool, allowed: bool) -> bool {
        let Asked {
            endpoint, request, ..
        } = asked;
        match hosts {
            Hosts::Matching(urls) => {
                urls.covers(endpoint, opens)
                    && urls.path.as_ref().is_none_or(|pattern| {
                        request.map_or(opens, |request| request.path.matches(pattern, opens))
                    })
            }
            Hosts::Agent => self.is_agent_route(asked),
            Hosts::Remote => self.subject.remotes.iter().any(|remote| {
                remote.endpoint == *endpoint
                    && request.map_or(opens, |request| remote.has_git_path(request.path))
            }),
            Hosts::Repository(name) => self
                .subject
                .remotes
                .iter()
                .filter(|remote| remote.name() == *name)
                .any(|remote| match request {
                    Some(request) => remote.serves(endpoint, request.path),
                    None => {
                        remote.endpoint == *endpoint
                            || remote.api().is_some_and(|(api, _)| api == *endpoint)
                    }
                }),
            Hosts::Allowed => allowed,
            Hosts::HostPort => {
                self.is_loopback(endpoint) && self.host_ports.contains(&endpoint.port)
            }
        }
    }

    pub(super) fn is_agent_host(&self, endpoint: &Endpoint) -> bool {
        let mut agents = self.subject.agent_hosts.iter();
        agents.any(|agent| url_pattern::same_service(&agent.endpoint, endpoint))
    }

    fn is_agent_route(&self, asked: Asked<'_>) -> bool {
        let follows = |route: &String, request: Request<'_>| {
            route.split_once(' ').is_some_and(|(method, path)| {
                (method == "*" || method == request.method)
                    && url_pattern::path_pattern(path)
                        .is_ok_and(|path| request.path.matches(&path, true))
            })
        };
        self.subject.agent_hosts.iter().any(|agent| {
            agent.endpoint == *asked.endpoint
                && (asked.request)
                    .is_none_or(|r| agent.routes.iter().any(|route| follows(route, r)))
        })
    }

    fn is_loopback(&self, endpoint: &Endpoint) -> bool {
        match &endpoint.host {
            Host::Address(address) => address.is_loopback(),
            host @ Host::Name(name) => name == "localhost" && self.pinned(host).is_none(),
        }
    }

    fn is_external(&self, asked: Asked<'_>) -> bool {
        !self.is_loopback(asked.endpoint) && !self.is_agent_route(asked)
    }

    fn is_beside_repository(&self, endpoint: &Endpoint, path: &UrlPath<'_>) -> bool {
        let mut remotes = self.subject.remotes.iter();
        remotes.any(|remote| {
            self.has(&super::Grant::Repository(remote.name())) && remote.is_api(endpoint, path.sent)
        })
    }

    fn unmatched_request(&self, asked: Asked<'_>, resource: String) -> Decision {
        let endpoint = asked.endpoint;
        let host = crate::base::text::shell_word(&endpoint.flag_value());
        let intent = asked.request.map_or(Intent::Read, |request| request.intent);
        let (reason, remedy) = match intent {
            _ if asked.request.is_some_and(|r| r.path.is_ambiguous()) && !self.may_read(asked) => (
                "no rule permits it, and a path with dot segments or double escapes matches none",
                None,
            ),
            _ if self.is_agent_host(endpoint) => (
                "only the agent's own routes are open on its model and login hosts",
                Some("a permit rule with this method and url".to_owned()),
            ),
            _ if self.is_loopback(endpoint) && !self.may_read(asked) => (
                "the host's loopback is closed",
                Some(format!("--host-port {}", endpoint.port)),
            ),
            Intent::Read if NOT_HTTP.contains(&endpoint.port) => (
                "no rule opens it, and what passes on this port cannot be inspected",
                Some(format!("--tunnel {host}")),
            ),
            Intent::Read
                if asked
                    .request
                    .is_some_and(|r| self.is_beside_repository(endpoint, r.path)) =>
            {
                (
                    "the forge is open only for the project's repositories, and for the work on their pull requests",
                    Some(format!("--allow-host {host}")),
                )
            }
            Intent::Read => (
                "no rule permits reading from it",
                Some(format!("--allow-host {host}")),
            ),
            Intent::Send => (
                "no rule permits sending to it",
                Some(format!("--allow-send {host}")),
            ),
            _ if self.may_read(asked) => (
                "this profile does not push",
                Some("--profile publicador".to_owned()),
            ),
            _ => (
                "no rule permits pushing there; publicador pushes to the project's own remotes",
                Some(format!("--profile publicador --allow-host {host}")),
            ),
        };
        Decision::unmatched(resource, reason.to_owned(), remedy)
    }
}

/// The usual ports of ssh, SQL Server, Oracle, MySQL, PostgreSQL, AMQP, Redis, Kafka, git and MongoDB.
pub(super) const NOT_HTTP: [u16; 10] = [22, 1433, 1521, 3306, 5432, 5672, 6379, 9092, 9418, 27017];

/// A permit that names neither methods nor intents permits reading alone.
fn admits(rule: &Rule, request: Request<'_>) -> bool {
    let (methods, intents) = (&rule.spec.method, &rule.spec.intent);
    let named = |method: &String| method == "*" || method.eq_ignore_ascii_case(request.method);
    let reads_only = rule.permits() && intents.is_empty() && methods.iter().all(|m| is_safe(m));
    (methods.is_empty() || methods.iter().any(named))
        && intents.admits(&request.intent)
        && (!reads_only || request.intent == Intent::Read)
}

/// Whether a request with this method and no body only reads.
pub fn is_safe(method: &str) -> bool {
    ["GET", "HEAD", "OPTIONS"]
        .iter()
        .any(|safe| safe.eq_ignore_ascii_case(method))
}
