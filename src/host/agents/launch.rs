//! An agent's preset, applied to this owner and this project.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::hook::{Flags, Protocol};
use super::managed;
use super::model::{self, Model};
use super::preset::Preset;
use super::state::State;
use super::template::Facts;
use crate::base::dirs::Dirs;
use crate::cage::mounts::Mount;
use crate::host::credentials::AgentAccess;
use crate::policy::{AgentHost, Endpoint, Policy};

pub struct Agent {
    pub name: String,
    preset: Preset,
    states: Vec<State>,
    models: Vec<Model>,
    home: PathBuf,
    cwd: PathBuf,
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
        let Some((name, mut preset)) = Preset::choose(dirs, named, command)? else {
            return Ok(None);
        };
        let kept = dirs.project_state(project).join("agents");
        let state = |(index, state): (usize, super::preset::State)| {
            let on_host = match index {
                0 => kept.join(&name),
                _ => kept.join(format!("{name}+{}", state.folder.replace('/', "+"))),
            };
            State::new(dirs, on_host, state)
        };
        let states: Vec<_> = preset.states.drain(..).enumerate().map(state).collect();
        let owners = states.first().map_or(&dirs.home, |state| &state.owners);
        Ok(Some(Self {
            models: model::in_use(&preset.models, owners)?,
            name,
            preset,
            states,
            home: dirs.home.clone(),
            cwd: cwd.to_owned(),
        }))
    }

    /// Its model and login hosts.
    pub fn hosts(&self) -> Result<Vec<AgentHost>> {
        let mut hosts: Vec<AgentHost> = Vec::new();
        let mut add = |endpoint: Endpoint, routes: &[String]| {
            let routes = routes.to_vec();
            match hosts.iter_mut().find(|known| known.endpoint == endpoint) {
                Some(known) => known.routes.extend(routes),
                None => hosts.push(AgentHost { endpoint, routes }),
            }
        };
        for model in &self.models {
            add(model.access.origin.endpoint.clone(), &model.routes);
        }
        for (host, routes) in &self.preset.hosts {
            add(Endpoint::parse(host, 443)?, routes);
        }
        Ok(hosts)
    }

    /// The `--resolve` flags that its models need.
    pub fn pins(&self) -> impl Iterator<Item = String> {
        self.models.iter().filter_map(|model| model.pin.clone())
    }

    pub fn warning(&self) -> Option<String> {
        let keys = self.preset.models.iter().flat_map(|m| m.keys.first());
        let names: Vec<_> = keys.map(|key| key.env.as_str()).collect();
        let (name, names) = (&self.name, names.join(", "));
        (self.models.is_empty())
            .then(|| format!("{name} can reach no model; export one of {names}"))
    }

    pub fn passed_variables(&self) -> &[String] {
        &self.preset.pass
    }

    pub fn env(&self) -> Vec<(String, String)> {
        let state = self.states.first().map_or(&self.home, |s| &s.in_cage);
        let state = state.to_string_lossy();
        let set = self.preset.env.iter();
        set.map(|(name, value)| (name.clone(), value.replace("{state}", &state)))
            .chain(self.models.iter().flat_map(|model| model.env.clone()))
            .collect()
    }

    /// What the proxy needs to know. Creates the state folders.
    pub fn access(&self) -> Result<AgentAccess> {
        for state in &self.states {
            crate::base::dirs::create_private(&state.on_host)?;
        }
        let main = self.states.first();
        let login = self.preset.login.clone().zip(main);
        Ok(AgentAccess {
            name: self.name.clone(),
            models: self.models.iter().map(|m| m.access.clone()).collect(),
            login: login.map(|(oauth, state)| crate::host::credentials::LoginAccess {
                oauth,
                owners_folder: state.owners.clone(),
                state_folder: state.on_host.clone(),
            }),
        })
    }

    /// Writes the state's files. `env` holds the placeholders that the agent gets for its keys.
    pub fn prepare_state(
        &self,
        policy: &Policy,
        flags: &Flags,
        env: Vec<(String, String)>,
    ) -> Result<()> {
        let facts = self.facts(policy, flags, env);
        (self.states.iter().try_for_each(|s| s.prepare(&facts)))
            .with_context(|| format!("cannot prepare the state of {}", self.name))
    }

    /// `show` is called for what the owner's skills and commands link to.
    pub fn mounts(
        &self,
        policy: &Policy,
        flags: &Flags,
        env: Vec<(String, String)>,
        show: &mut dyn FnMut(&Path),
    ) -> Result<Vec<Mount>> {
        let facts = self.facts(policy, flags, env);
        let mut mounts = managed::mounts(&self.preset.files, &self.home, &facts)
            .with_context(|| format!("cannot prepare the settings of {}", self.name))?;
        mounts.extend(self.states.iter().flat_map(|state| state.mounts(show)));
        if self.preset.hook == Some(Protocol::Claude) {
            mounts.extend(managed::claude_mounts(policy, flags)?);
        }
        Ok(mounts)
    }

    fn facts(&self, policy: &Policy, flags: &Flags, mut env: Vec<(String, String)>) -> Facts {
        env.extend(self.env());
        let features = policy.sections.network.provider_features.iter();
        let features = features.filter_map(|f| serde_json::json!(f).as_str().map(str::to_owned));
        let project = &policy.subject.project;
        Facts {
            project: project.to_string_lossy().into_owned(),
            cwd: self.cwd.to_string_lossy().into_owned(),
            rules: flags.wording.rules(project),
            hook: self.preset.hook.map(Protocol::command),
            env,
            allowed: features
                .chain(flags.allow_hooks.then(|| "allow_hooks".into()))
                .collect(),
        }
    }
}
