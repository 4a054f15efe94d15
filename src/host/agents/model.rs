//! The models that this owner uses, under the names by which the cage reaches them.

use std::net::IpAddr;

use anyhow::{Context, Result};

use super::preset::parse_address;
use super::providers::Offer;
use super::template::Edit;
use crate::host::credentials::ModelAccess;
use crate::policy::{Endpoint, Host};
use crate::workers::net::Origin;

pub struct Model {
    pub access: ModelAccess,
    /// From the root of its host.
    pub routes: Vec<String>,
    /// The owner's variables, and their setting, that name its address, as the cage gets them.
    pub env: Vec<(String, String)>,
    pub edit: Option<Edit>,
    /// The `--resolve` that it needs.
    pub pin: Option<String>,
}

pub fn in_use(offers: Vec<Offer>) -> Result<Vec<Model>> {
    let (mut models, mut aliased) = (Vec::new(), Vec::new());
    for mut offer in offers {
        let source = offer.named_by.as_deref().unwrap_or("model.url");
        let mut url =
            parse_address(&offer.url).with_context(|| format!("{source} is not usable"))?;
        let written = Endpoint::of_url(&url)?;
        let pin = match fixed_address(&written.host) {
            Some(address) => {
                let alias = alias(&written.host, &mut aliased);
                url.set_host(Some(&alias))?;
                Some(format!("{alias}={address}"))
            }
            None => None,
        };
        let is_moved = offer.named_by.is_some() || pin.is_some();
        if is_moved {
            // A gateway's key is none of the provider's business.
            offer.keys.iter_mut().for_each(|(key, _)| key.also.clear());
        }
        let base = format!(" {}/", url.path().trim_end_matches('/'));
        let in_cage = url.as_str().trim_end_matches('/');
        let variables = offer.variables.into_iter().filter(|_| is_moved);
        let value = in_cage.into();
        models.push(Model {
            routes: (offer.routes.iter().map(|r| r.replacen(" /", &base, 1))).collect(),
            env: variables.map(|name| (name, in_cage.to_owned())).collect(),
            edit: offer.setting.map(|edit| Edit { value, ..edit }),
            access: ModelAccess {
                origin: Origin::of_url(&url)?,
                base_url: is_moved.then_some(written),
                keys: offer.keys,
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
