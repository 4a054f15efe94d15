//! One brokered credential: where it may go, and what stands for it in the cage.

use hyper::header::HeaderName;

use crate::policy::Endpoint;
use crate::workers::egress::privileged::CredentialId;
use crate::workers::net::Origin;

pub struct Credential {
    pub id: CredentialId,
    pub origins: Vec<Origin>,
    /// For a git remote's token, the one repository that it is for, without `.git`.
    pub repository: Option<String>,
    pub header: HeaderName,
    pub placeholder: String,
    /// A request that carries the placeholder is signed, instead of getting a value.
    pub signs: bool,
}

impl Credential {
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
        let inside = |repository: &String| git_repository(path) == Some(repository);
        self.is_for(endpoint) && self.repository.as_ref().is_none_or(inside)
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
