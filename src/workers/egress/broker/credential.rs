//! One brokered credential: where it may go, and what stands for it in the cage.

use hyper::header::HeaderName;

use crate::policy::url_pattern::UrlPath;
use crate::policy::{Endpoint, Remote};
use crate::workers::egress::privileged::CredentialId;
use crate::workers::net::Origin;

#[derive(serde::Serialize, serde::Deserialize)]
pub struct Credential {
    pub id: CredentialId,
    pub origins: Vec<Origin>,
    pub scope: Scope,
    #[serde(with = "crate::base::as_text")]
    pub header: HeaderName,
    pub placeholder: String,
    /// A request that carries the placeholder is signed, instead of getting a value.
    pub signs: bool,
}

/// Where on its hosts a credential may be used.
#[derive(Clone, serde::Serialize, serde::Deserialize)]
pub enum Scope {
    /// On any path, in its header.
    Host,
    /// On any path, in whichever header for credentials the client puts it.
    AnyHeader,
    /// In git's requests for one repository, by its path without `.git`.
    Repository(String),
    /// In the part of a forge's API that is about these repositories.
    Api(Vec<Remote>),
}

impl Credential {
    /// GitLab takes one token in either of two headers.
    pub fn goes_in(&self, header: &HeaderName) -> bool {
        self.header == header
            || matches!(self.scope, Scope::AnyHeader)
            || self.header == "authorization" && header == "private-token"
    }

    /// Whether `endpoint` is one of its hosts. Ports 80 and 443 count as the same service.
    pub fn is_for(&self, endpoint: &Endpoint) -> bool {
        let web = |port| [80, 443].contains(&port);
        self.origins.iter().any(|Origin { endpoint: own, .. }| {
            own.host == endpoint.host
                && (own.port == endpoint.port || web(own.port) && web(endpoint.port))
        })
    }

    /// Whether this credential applies to a request for this path.
    pub fn guards(&self, endpoint: &Endpoint, path: &str) -> bool {
        self.is_for(endpoint)
            && match &self.scope {
                Scope::Host | Scope::AnyHeader => true,
                Scope::Repository(repository) => git_repository(path) == Some(repository),
                Scope::Api(remotes) => remotes
                    .iter()
                    .any(|remote| remote.has_api_path(endpoint, &UrlPath::new(path))),
            }
    }
}

/// The repository, without `.git`, if `path` is one of git's protocol.
pub fn git_repository(path: &str) -> Option<&str> {
    let services = ["/info/refs", "/git-upload-pack", "/git-receive-pack"];
    let repository = services
        .iter()
        .find_map(|service| path.strip_suffix(service));
    let repository = repository.or_else(|| Some(path.split_once("/info/lfs/")?.0))?;
    Some(repository.strip_suffix(".git").unwrap_or(repository))
}
