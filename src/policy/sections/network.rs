//! `[network]`: credentials that the proxy holds for the agent, and the way out of the host.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Network {
    pub credentials: Vec<Credential>,
    /// PEM files of authorities that upstream servers may use, beside the system's.
    pub ca_files: Vec<PathBuf>,
    /// What the model's provider may be asked to do on the agent's behalf.
    pub provider_features: Vec<ProviderFeature>,
    /// Whether rewriting a remote branch that only cages have pushed to is held, instead of denied.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub force_own_branches: bool,
}

/// A secret that the proxy puts into requests, where the cage wrote a placeholder.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Credential {
    /// Each is `HOST[:PORT]`, reached over TLS, or `http://HOST[:PORT]`.
    pub hosts: Vec<String>,
    pub from: Source,
    /// The variable that holds the placeholder in the cage.
    pub env: Option<String>,
    /// The header that carries it; `Authorization` if none is named.
    pub header: Option<String>,
    /// The user name that goes with it in Basic authentication, as git sends it.
    pub username: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Source {
    Env(String),
    File(PathBuf),
    Command(Vec<String>),
}

/// A way to make a model's provider contact a third party.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ProviderFeature {
    WebSearch,
    WebFetch,
    RemoteMcp,
    UrlSources,
    Containers,
    /// Any tool of the provider's that is not known to stay on its own machines.
    OtherTools,
}
