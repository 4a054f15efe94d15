//! Which of a preset's models this owner uses, and where they are.

use std::net::IpAddr;
use std::path::Path;

use anyhow::{Context, Result};

use super::preset::{self, parse_address};
use crate::host::credentials::ModelAccess;
use crate::policy::{Endpoint, Host};
use crate::workers::net::Origin;

pub struct Model {
    pub access: ModelAccess,
    /// From the root of its host.
    pub routes: Vec<String>,
    /// The owner's variables that name its address, as the cage gets them.
    pub env: Vec<(String, String)>,
    /// The `--resolve` that it needs.
    pub pin: Option<String>,
}

/// Of several models, only those for which the owner has a key or an address are opened.
pub fn in_use(presets: &[preset::Model], owners_folder: &Path) -> Result<Vec<Model>> {
    let (mut models, mut aliased) = (Vec::new(), Vec::new());
    for preset in presets {
        let keys = preset.keys.iter();
        let keys = keys.filter_map(|key| Some((key.clone(), key.owners_value(owners_folder)?)));
        let mut keys: Vec<_> = keys.collect();
        let named = preset.variables.iter().find_map(|name| {
            let address = std::env::var(name).ok().filter(|text| !text.is_empty())?;
            Some((name.as_str(), address))
        });
        if presets.len() > 1 && keys.is_empty() && named.is_none() {
            continue;
        }
        let (source, address) = named.clone().unwrap_or(("model.url", preset.url.clone()));
        let mut url = parse_address(&address).with_context(|| format!("{source} is not usable"))?;
        let written = Endpoint::of_url(&url)?;
        let pin = match fixed_address(&written.host) {
            Some(address) => {
                let alias = alias(&written.host, &mut aliased);
                url.set_host(Some(&alias))?;
                Some(format!("{alias}={address}"))
            }
            None => None,
        };
        let is_moved = named.is_some() || pin.is_some();
        if is_moved {
            // A gateway's key is none of the provider's business.
            keys.iter_mut().for_each(|(key, _)| key.also.clear());
        }
        let base = format!(" {}/", url.path().trim_end_matches('/'));
        let in_cage = |name: &String| (name.clone(), url.as_str().trim_end_matches('/').to_owned());
        let variables = preset.variables.iter().filter(|_| is_moved);
        models.push(Model {
            routes: (preset.routes.iter().map(|r| r.replacen(" /", &base, 1))).collect(),
            env: variables.map(in_cage).collect(),
            access: ModelAccess {
                origin: Origin::of_url(&url)?,
                base_url: is_moved.then_some(written),
                keys,
            },
            pin,
        });
    }
    Ok(models)
}

fn fixed_address(host: &Host) -> Option<IpAddr> {
    match host {
        Host::Address(address) => Some(*address),
        Host::Name(name) => (name == "localhost").then_some(IpAddr::from([127, 0, 0, 1])),
    }
}

/// The cage's name for a model that the owner runs on the host's loopback, or names by address.
fn alias(host: &Host, aliased: &mut Vec<Host>) -> String {
    if !aliased.contains(host) {
        aliased.push(host.clone());
    }
    match aliased.iter().take_while(|known| *known != host).count() {
        0 => "host.blindado.internal".into(),
        earlier => format!("host{}.blindado.internal", earlier + 1),
    }
}
