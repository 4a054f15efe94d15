//! Where the owner's agent would send its requests without a cage, and with which credentials.
//!
//! A preset lists the usual providers. The files here read each agent's own settings for the rest.

mod aider;
mod claude;
mod clouds;
mod codex;
mod dotenv;
mod gemini;
mod opencode;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde_json::Value;

use super::claude::Layers;
use super::hook::Protocol;
use super::preset::{self, Preset};
use super::settings::options;
use super::template::Edit;
use crate::base::dirs::Dirs;
use crate::host::credentials::{Key, Proof, Variables};
use crate::policy::secrets;

/// What the agent's settings are found by.
pub struct Setting<'a> {
    pub name: &'a str,
    pub preset: &'a Preset,
    pub dirs: &'a Dirs,
    pub home: &'a Path,
    pub project: &'a Path,
    /// The owner's folders of the agent, in the preset's order.
    pub owners: Vec<PathBuf>,
    pub command: Vec<String>,
    pub claude: Option<&'a Layers>,
}

/// One API that the agent may use.
#[derive(Default)]
pub struct Offer {
    pub url: String,
    /// What the owner named the address with. None for a provider's own.
    pub named_by: Option<String>,
    pub routes: Vec<String>,
    pub keys: Vec<(Key, Proof)>,
    /// The variables, and the setting, that tell the agent of another address.
    pub variables: Vec<String>,
    pub setting: Option<Edit>,
}

#[derive(Default)]
pub struct Choice {
    pub variables: Variables,
    pub offers: Vec<Offer>,
    pub env: Vec<(String, String)>,
    pub edits: Vec<Edit>,
    /// For a provider that the preset does not list, the hosts that take the place of the preset's.
    /// The owner's login is then not lent.
    pub hosts: Option<BTreeMap<String, Vec<String>>>,
}

impl Setting<'_> {
    /// An error says why the owner's provider cannot be brokered.
    pub fn choose(&self) -> Result<Choice> {
        match (self.claude, self.preset.hook) {
            (Some(layers), _) => claude::choose(self, layers),
            (_, Some(Protocol::Codex)) => codex::choose(self),
            (_, Some(Protocol::Gemini)) => gemini::choose(self),
            (_, Some(Protocol::Opencode)) => opencode::choose(self),
            _ if self.name == "aider" => aider::choose(self),
            _ => Ok(self.usual(Variables::default())),
        }
    }

    fn folder(&self) -> &Path {
        self.owners.first().map_or(self.home, AsRef::as_ref)
    }

    /// The preset's models. Of several, only those for which the owner has a key or an address.
    fn usual(&self, variables: Variables) -> Choice {
        let offer = |model: &preset::Model| {
            let keys = model.keys.iter().filter_map(|key| {
                let value = key.owners_value(self.folder(), &variables)?;
                Some((key.clone(), Proof::Value(value)))
            });
            let mut offer = Offer {
                url: model.url.clone(),
                routes: model.routes.clone(),
                keys: keys.collect(),
                ..Offer::default()
            };
            offer.move_by(&model.variables, &variables);
            offer
        };
        let mut offers: Vec<_> = self.preset.models.iter().map(offer).collect();
        if offers.len() > 1 {
            offers.retain(|offer| !offer.keys.is_empty() || offer.named_by.is_some());
        }
        Choice {
            variables,
            offers,
            ..Choice::default()
        }
    }

    /// The last value that the command gives one of these options.
    fn option(&self, names: &[&str]) -> Option<&str> {
        options(&self.command, names).last()
    }
}

impl Offer {
    /// Takes the address in the first of these variables that is set.
    fn move_by(&mut self, names: &[impl AsRef<str>], variables: &Variables) {
        self.variables = names.iter().map(|name| name.as_ref().into()).collect();
        let named = |name: &String| Some((name.clone(), variables.get(name)?));
        if let Some((name, url)) = self.variables.iter().find_map(named) {
            (self.named_by, self.url) = (Some(name), url);
        }
    }

    /// Brokers a header that the owner's settings add, if it is a credential. Returns the value that
    /// the cage gets. Another value must stay plain, since a brokered one is overwritten in answers.
    fn add_header(&mut self, name: &str, value: &str) -> String {
        let lower = name.to_lowercase();
        let words = ["auth", "key", "secret", "token", "password", "credential"];
        if !words.iter().any(|word| lower.contains(word)) && !secrets::has_credential(value) {
            return value.to_owned();
        }
        let schemes = ["Bearer ", "Token ", ""];
        let scheme = schemes.into_iter().find(|scheme| value.starts_with(scheme));
        let scheme = scheme.unwrap_or_default();
        let key = self.add_key(name, &lower, Proof::Value(value[scheme.len()..].into()));
        format!("{scheme}{key}")
    }

    /// Adds a key that no variable of the preset's holds, and returns its placeholder.
    fn add_key(&mut self, label: &str, header: &str, proof: Proof) -> String {
        let label = label.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        let key = Key::new(&format!("BLINDADO_{}", label.to_uppercase()), header);
        let placeholder = key.placeholder();
        self.keys.push((key, proof));
        placeholder
    }
}

/// The entries of a table whose values are text.
fn texts(table: &Value) -> impl Iterator<Item = (&str, &str)> {
    let entries = table.as_object().into_iter().flatten();
    entries.filter_map(|(name, value)| Some((name.as_str(), value.as_str()?)))
}

fn owned(words: &[&str]) -> Vec<String> {
    words.iter().map(|&word| word.to_owned()).collect()
}
