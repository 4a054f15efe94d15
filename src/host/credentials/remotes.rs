//! The project's git remotes: reached over HTTPS, with the token that the owner's git would use.

use anyhow::Result;
use hyper::header::AUTHORIZATION;
use percent_encoding::percent_decode_str;
use url::Url;

use super::entry::Entry;
use super::placeholder::placeholder;
use super::source::{Source, Supply};
use crate::host::git;
use crate::policy::{Action, Endpoint, Intent, Policy, Route, State, Verdict};
use crate::workers::egress::privileged::Secret;
use crate::workers::net::Origin;

pub struct Remote {
    /// As git's config spells it.
    spelled: String,
    /// The same, as a URL.
    url: Url,
    origin: Origin,
    path: String,
}

pub fn of_project(policy: &Policy) -> Result<Vec<Remote>> {
    if policy.subject.remotes.is_empty() {
        return Ok(Vec::new());
    }
    let urls = git::remote_urls(&policy.subject.project)?;
    Ok(urls.into_iter().filter_map(Remote::parse).collect())
}

/// The project's remotes, as the policy knows them.
pub fn remotes_of(project: &std::path::Path) -> Result<Vec<crate::policy::Remote>> {
    let remotes = git::remote_urls(project)?
        .into_iter()
        .filter_map(Remote::parse);
    let address = |remote: Remote| crate::policy::Remote {
        endpoint: remote.origin.endpoint,
        path: remote.path,
    };
    Ok(remotes.map(address).collect())
}

/// The HTTP address through which a cage reaches a remote, which may be spelled for ssh.
pub fn address_of(spelled: &str) -> Option<String> {
    Some(Remote::parse(spelled.to_owned())?.address())
}

impl Remote {
    fn parse(spelled: String) -> Option<Self> {
        let url = if spelled.contains("://") {
            Url::parse(&spelled).ok()?
        } else {
            let (host, path) = spelled
                .split_once(':')
                .filter(|(host, _)| !host.contains('/'))?;
            Url::parse(&format!("ssh://{host}/{}", path.trim_start_matches('/'))).ok()?
        };
        let origin = match url.scheme() {
            "ssh" | "git+ssh" => url.host_str()?.parse().ok()?,
            _ => Origin::of_url(&url).ok()?,
        };
        Some(Self {
            path: url.path().trim_end_matches('/').to_owned(),
            spelled,
            url,
            origin,
        })
    }

    fn is_ssh(&self) -> bool {
        !self.url.scheme().starts_with("http")
    }

    fn address(&self) -> String {
        format!("{}{}", self.origin, self.path)
    }

    /// The git setting that turns an ssh remote into its HTTPS address, unless ssh has a tunnel.
    pub fn rewrite(&self, policy: &Policy) -> Option<(String, String)> {
        let ssh = Endpoint {
            host: self.origin.endpoint.host.clone(),
            port: self.url.port().unwrap_or(22),
        };
        let wanted =
            self.is_ssh() && self.url.password().is_none() && policy.route(&ssh) != Route::Tunnel;
        wanted.then(|| {
            (
                format!("url.{}.insteadOf", self.address()),
                self.spelled.clone(),
            )
        })
    }

    /// The owner's token is lent only under a profile that publishes.
    pub fn credential(&self, policy: &Policy) -> Option<Entry> {
        let push = Action::Request {
            endpoint: self.origin.endpoint.clone(),
            method: "POST".into(),
            path: format!("{}/git-receive-pack", self.path),
            intent: Intent::Push,
        };
        let held = policy.decide(&push, &State::default()).verdict == Verdict::Hold;
        if !held && policy.profile != "publicador" {
            return None;
        }
        let decoded = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let supply = match self.url.password() {
            Some(password) if !self.is_ssh() => Supply::Given(Secret {
                user: Some(decoded(self.url.username())),
                value: decoded(password),
            }),
            _ if self.is_ssh() => Supply::Git(self.address()),
            _ => Supply::Git(self.url.to_string()),
        };
        Some(Entry {
            origins: vec![self.origin.clone()],
            repository: Some(
                self.path
                    .strip_suffix(".git")
                    .unwrap_or(&self.path)
                    .to_owned(),
            ),
            header: AUTHORIZATION,
            placeholder: placeholder("", "git"),
            variables: Vec::new(),
            source: Source::new(supply, None),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_a_remote_has_one_web_address() {
        let address = |spelled: &str| Remote::parse(spelled.into()).map(|remote| remote.address());
        for spelled in [
            "git@a.test:t/r.git",
            "ssh://git@a.test:2222/t/r.git",
            "https://u:p@a.test/t/r.git/",
        ] {
            assert_eq!(address(spelled).unwrap(), "https://a.test/t/r.git");
        }
        for local in ["../r", "/srv/a:b", "file:///srv/r"] {
            assert_eq!(address(local), None);
        }
    }
}
