//! How an agent talks to its provider: the `[api]` table of a preset.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::Deserialize;

use super::Site;
use crate::policy::Endpoint;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Api {
    pub keys: Vec<Key>,
    pub login: Option<OAuth>,
}

/// A variable of the owner's that holds a key. The cage gets a placeholder under the same name.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Key {
    pub env: String,
    pub header: String,
    /// How the placeholder starts, for an agent that checks the form of its key.
    #[serde(default)]
    pub prefix: String,
    /// Where the key belongs, if not to the model's host.
    pub host: Option<String>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct OAuth {
    pub token_url: String,
    /// What identifies the agent in a refresh request, such as `client_id`.
    pub client: BTreeMap<String, String>,
    /// How the placeholder of the access token starts.
    #[serde(default)]
    pub access_prefix: String,
    /// The name of the JSON file in which the agent keeps its login, in its state folder.
    pub file: String,
    /// Where the agent keeps that file when it runs without the cage.
    pub owner_folder: PathBuf,
    /// A variable that moves `owner_folder`.
    pub owner_folder_env: Option<String>,
    pub fields: LoginFields,
}

/// Places in the login file, as JSON pointers.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LoginFields {
    pub access: String,
    pub refresh: String,
    /// When the access token expires, in milliseconds since 1970.
    pub expires_ms: Option<String>,
    /// The granted scopes, as a list.
    pub scopes: Option<String>,
    /// Other fields that the agent needs and that are no secret.
    #[serde(default)]
    pub shown: Vec<String>,
}

/// The agent's side of egress, for one run.
pub struct AgentAccess {
    pub name: String,
    pub api: Api,
    /// The model's host, as the cage dials it.
    pub model: Endpoint,
    /// Whether the model's host speaks TLS.
    pub model_tls: bool,
    /// The host in the owner's own base URL, if they set one: the name that upstream is given.
    pub base_url: Option<Endpoint>,
    /// Where the agent's state folder is on the host, and in the cage.
    pub state: (PathBuf, PathBuf),
}

impl AgentAccess {
    /// How one of the agent's hosts is spoken to.
    pub(super) fn site(&self, endpoint: &Endpoint) -> Site {
        Site {
            endpoint: endpoint.clone(),
            tls: *endpoint != self.model || self.model_tls,
        }
    }
}
