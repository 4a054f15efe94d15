//! The project's git remotes: their addresses in the cage, and the login that the owner's git would use.

use anyhow::Result;
use hyper::header::AUTHORIZATION;
use percent_encoding::percent_decode_str;
use url::Url;

use super::entry::Entry;
use super::placeholder::placeholder;
use super::source::{Source, Supply};
use crate::host::git;
use crate::policy::{Action, Endpoint, Grant, Intent, Policy, Route, State, Verdict};
use crate::workers::egress::Scope;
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
    Ok(remotes.map(|remote| remote.for_policy()).collect())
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
        let (origin, path) = match url.scheme() {
            "ssh" | "git+ssh" => {
                let (host, path) =
                    super::ssh::on_the_web(&url, &std::env::home_dir().unwrap_or_default())?;
                (host.parse().ok()?, path)
            }
            _ => (
                Origin::of_url(&url).ok()?,
                url.path().trim_end_matches('/').to_owned(),
            ),
        };
        Some(Self {
            path,
            spelled,
            url,
            origin,
        })
    }

    pub fn for_policy(&self) -> crate::policy::Remote {
        let home = std::env::home_dir().unwrap_or_default();
        crate::policy::Remote {
            forge: super::forges::kind_of(&self.origin.endpoint.flag_value(), &home)
                .filter(|_| self.origin.tls),
            endpoint: self.origin.endpoint.clone(),
            path: self.path.clone(),
        }
    }

    /// For a remote that is spelled for ssh: its address, and the path that git would ask its server for.
    pub fn over_ssh(&self) -> Option<(&Url, String)> {
        let path = match self
            .spelled
            .split_once(':')
            .filter(|_| !self.spelled.contains("://"))
        {
            Some((_, path)) => path.to_owned(),
            None => percent_decode_str(self.url.path())
                .decode_utf8_lossy()
                .replacen("/~", "~", usize::from(self.url.path().starts_with("/~"))),
        };
        self.is_ssh().then_some((&self.url, path))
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

    /// The owner's token is lent under a profile that publishes, or after a grant.
    pub fn credential(&self, policy: &Policy) -> Entry {
        let push = Action::Request {
            endpoint: self.origin.endpoint.clone(),
            method: "POST".into(),
            path: format!("{}/git-receive-pack", self.path),
            intent: Intent::Push,
        };
        let held = policy.decide(&push, &State::default()).verdict == Verdict::Hold;
        let (publishes, remote) = (held || policy.profile == "publicador", self.for_policy());
        let grant = Grant::Repository(remote.name());
        let decoded = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let supply = match self.url.password() {
            Some(password) if !self.is_ssh() => Supply::Given(Secret {
                user: Some(decoded(self.url.username())),
                value: decoded(password),
            }),
            _ if self.is_ssh() => Supply::Git(self.address()),
            _ => Supply::Git(self.url.to_string()),
        };
        Entry {
            origins: vec![self.origin.clone()],
            scope: Scope::Repository(remote.repository().into()),
            needs: Vec::from_iter((!publishes).then_some(grant)),
            header: AUTHORIZATION,
            placeholder: placeholder("", "git"),
            variables: Vec::new(),
            source: Source::new(supply, None),
        }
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
        assert_eq!(
            address("ssh://git@ssh.a.test:443/t/r.git").unwrap(),
            "https://a.test/t/r.git"
        );
        assert_eq!(
            address("git@ssh.dev.azure.com:v3/o/p/r").unwrap(),
            "https://dev.azure.com/o/p/_git/r"
        );
        for local in ["../r", "/srv/a:b", "file:///srv/r"] {
            assert_eq!(address(local), None);
        }
    }
}
