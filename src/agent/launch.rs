//! An agent's preset, applied to this owner and this project.

use std::net::IpAddr;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use url::Url;

use super::preset::{Hook, Preset};
use super::state::State;
use crate::dirs::Dirs;
use crate::egress::AgentAccess;
use crate::mounts::Mount;
use crate::policy::{AgentHost, Endpoint, Host};

/// The cage's name for a model that the owner runs on the host's loopback, or names by address.
const HOST_ALIAS: &str = "host.blindado.internal";

pub struct Agent {
    pub name: String,
    preset: Preset,
    state: State,
    /// The model's address, as the cage dials it.
    model: Url,
    /// What the owner wrote, if they named another address than the preset's.
    owners_model: Option<Endpoint>,
    pinned: Option<IpAddr>,
}

impl Agent {
    /// The agent that `--agent` names, or that the command's name suggests.
    pub fn choose(
        dirs: &Dirs,
        project: &Path,
        cwd: &Path,
        named: Option<&str>,
        command: &std::ffi::OsStr,
    ) -> Result<Option<Self>> {
        let Some((name, preset)) = Preset::choose(dirs, named, command)? else {
            return Ok(None);
        };
        let variable = preset.model.variable.as_deref();
        let owners = variable
            .and_then(|variable| std::env::var(variable).ok())
            .filter(|url| !url.is_empty());
        let source = variable.filter(|_| owners.is_some()).unwrap_or("model.url");
        let mut model = parse_address(owners.as_deref().unwrap_or(&preset.model.url))
            .with_context(|| format!("{source} is not usable"))?;
        let endpoint = Endpoint::of_url(&model)?;
        let pinned = match &endpoint.host {
            Host::Address(address) => Some(*address),
            Host::Name(name) => (name == "localhost").then_some(IpAddr::from([127, 0, 0, 1])),
        };
        if pinned.is_some() {
            model.set_host(Some(HOST_ALIAS))?;
        }
        let state = State::new(dirs, project, cwd, &name, &preset.state);
        let owners_model = (owners.is_some() || pinned.is_some()).then_some(endpoint);
        Ok(Some(Self {
            name,
            preset,
            state,
            model,
            owners_model,
            pinned,
        }))
    }

    /// Its model and login hosts.
    pub fn hosts(&self) -> Result<Vec<AgentHost>> {
        let base = self.model.path().trim_end_matches('/');
        let routes = self
            .preset
            .model
            .routes
            .iter()
            .map(|route| route.replacen(" /", &format!(" {base}/"), 1))
            .collect();
        let mut hosts = vec![AgentHost {
            endpoint: Endpoint::of_url(&self.model)?,
            routes,
        }];
        for (host, routes) in &self.preset.hosts {
            let endpoint = Endpoint::parse(host, 443)?;
            match hosts.iter_mut().find(|known| known.endpoint == endpoint) {
                Some(known) => known.routes.extend(routes.iter().cloned()),
                None => hosts.push(AgentHost {
                    endpoint,
                    routes: routes.clone(),
                }),
            }
        }
        Ok(hosts)
    }

    /// The `--resolve` that its model needs.
    pub fn pin(&self) -> Option<String> {
        self.pinned.map(|address| format!("{HOST_ALIAS}={address}"))
    }

    pub fn has_claude_hook(&self) -> bool {
        self.preset.hook == Some(Hook::Claude)
    }

    pub fn passed_variables(&self) -> &[String] {
        &self.preset.pass
    }

    pub fn env(&self) -> Vec<(String, String)> {
        let state = self.state.in_cage.to_string_lossy();
        let set = self
            .preset
            .env
            .iter()
            .map(|(name, value)| (name.clone(), value.replace("{state}", &state)));
        let variable = self
            .preset
            .model
            .variable
            .clone()
            .filter(|_| self.owners_model.is_some());
        set.chain(variable.map(|name| (name, self.model.as_str().trim_end_matches('/').to_owned())))
            .collect()
    }

    /// What the proxy needs to know. Creates the state folder.
    pub fn access(&self) -> Result<AgentAccess> {
        crate::dirs::create_private(&self.state.on_host)?;
        Ok(AgentAccess {
            name: self.name.clone(),
            api: self.preset.api.clone(),
            model: Endpoint::of_url(&self.model)?,
            model_tls: self.model.scheme() == "https",
            base_url: self.owners_model.clone(),
            state: (self.state.on_host.clone(), self.state.in_cage.clone()),
        })
    }

    /// Writes the state's files. `env` holds the placeholders that the agent gets for its keys.
    pub fn prepare_state(&self, env: &[(String, String)]) -> Result<()> {
        self.state
            .prepare(&self.preset.state, env)
            .with_context(|| format!("cannot prepare the state of {}", self.name))
    }

    /// `show` is called for what the owner's skills and commands link to.
    pub fn mounts(&self, show: &mut dyn FnMut(&Path)) -> Vec<Mount> {
        self.state.mounts(&self.preset.state, show)
    }
}

fn parse_address(text: &str) -> Result<Url> {
    let url = Url::parse(text)?;
    ensure!(
        matches!(url.scheme(), "http" | "https"),
        "it must start with http:// or https://"
    );
    ensure!(
        url.username().is_empty() && url.password().is_none(),
        "it holds a credential, which the agent would see"
    );
    Ok(url)
}
