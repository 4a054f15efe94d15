//! How an agent proves itself to its providers: the keys and the login of a preset.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::placeholder::placeholder;
use super::{Issuer, Variables};
use crate::base::text;
use crate::policy::{AgentHost, Endpoint};
use crate::workers::egress::ModelHost;
use crate::workers::net::Origin;

const MAX_KEY_FILE: u64 = 1 << 20;

/// A variable of the owner's that holds a key. The cage gets a placeholder under the same name.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Key {
    pub env: String,
    pub header: String,
    /// How the placeholder starts, for an agent that checks the form of its key.
    #[serde(default)]
    pub prefix: String,
    /// Other hosts of the provider's to which the agent sends it.
    #[serde(default)]
    pub also: Vec<String>,
    /// Where the agent saves this key when it runs without the cage.
    pub saved: Option<SavedKey>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SavedKey {
    /// A JSON file in the owner's state folder of the agent.
    pub file: String,
    /// A JSON pointer.
    pub field: String,
}

/// What stands behind a key's placeholder.
#[derive(Clone)]
pub enum Proof {
    Value(String),
    Issued(Issuer),
}

impl Key {
    pub fn new(env: &str, header: &str) -> Self {
        Self {
            env: env.into(),
            header: header.into(),
            prefix: String::new(),
            also: Vec::new(),
            saved: None,
        }
    }

    pub fn placeholder(&self) -> String {
        placeholder(&self.prefix, &self.env)
    }

    /// The real key. As in the agents, a saved key takes precedence over the variable, and an
    /// unreadable file counts as no key.
    pub fn owners_value(&self, owners_folder: &Path, variables: &Variables) -> Option<String> {
        let saved = self.saved.as_ref().and_then(|saved| {
            let json = text::read(&owners_folder.join(&saved.file), MAX_KEY_FILE).ok()?;
            let json: serde_json::Value = serde_json::from_str(&json).ok()?;
            Some(json.pointer(&saved.field)?.as_str()?.to_owned())
        });
        (saved.into_iter().chain(variables.get(&self.env))).find(|value| !value.trim().is_empty())
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct OAuth {
    pub token_url: String,
    /// What identifies the agent in a refresh request, such as `client_id`.
    pub client: BTreeMap<String, String>,
    /// More such fields, whose values the agent itself supplies.
    #[serde(default)]
    pub client_from_agent: Vec<String>,
    /// How the placeholder of the access token starts.
    #[serde(default)]
    pub access_prefix: String,
    /// The name of the JSON file in which the agent keeps its login, in its state folder.
    pub file: String,
    pub fields: LoginFields,
}

/// Places in the login file, as JSON pointers.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LoginFields {
    pub access: String,
    pub refresh: String,
    /// The OpenID token, which the cage gets without its signature.
    pub id: Option<String>,
    /// When the access token expires, in milliseconds since 1970.
    pub expires_ms: Option<String>,
    /// When it was granted, in RFC 3339.
    pub granted: Option<String>,
    /// The granted scopes, as a list.
    pub scopes: Option<String>,
    /// Other fields that the agent needs and that are no secret.
    #[serde(default)]
    pub shown: Vec<String>,
}

/// The agent's models, keys and login, for one run.
pub struct AgentAccess {
    pub name: String,
    pub models: Vec<ModelAccess>,
    pub login: Option<LoginAccess>,
    pub variables: Variables,
    /// What the agent asks for by itself and can do without.
    pub unneeded: Vec<AgentHost>,
    /// Where to keep the settings that its organisation sends.
    pub organisation_file: Option<PathBuf>,
}

pub struct LoginAccess {
    pub oauth: OAuth,
    /// The folder that the agent uses outside a cage.
    pub owners_folder: PathBuf,
    /// The host path of the agent's state folder in the cage.
    pub state_folder: PathBuf,
}

#[derive(Clone)]
pub struct ModelAccess {
    /// The origin that the cage connects to.
    pub origin: Origin,
    /// The host in the owner's own base URL, if they set one: the name that upstream is given.
    pub base_url: Option<Endpoint>,
    /// The keys that the owner has.
    pub keys: Vec<(Key, Proof)>,
}

impl AgentAccess {
    /// What the proxy is told of the models, which is everything but their keys.
    pub fn model_hosts(&self) -> Vec<ModelHost> {
        let host = |model: &ModelAccess| ModelHost {
            origin: model.origin.clone(),
            base_url: model.base_url.clone(),
        };
        self.models.iter().map(host).collect()
    }
}
