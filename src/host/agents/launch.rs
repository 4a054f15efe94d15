//! An agent's preset, applied to this owner and this project.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use super::claude::history::History;
use super::claude::{self, Belongings, Layers};
use super::hook::{Flags, Protocol};
use super::managed;
use super::model::{self, Model};
use super::preset::Preset;
use super::providers::{Choice, Setting};
use super::state::State;
use super::template::{Edit, Facts};
use crate::base::dirs::Dirs;
use crate::base::folder::Folder;
use crate::cage::mounts::Mount;
use crate::host::credentials::{AgentAccess, LoginAccess};
use crate::policy::secrets::Known;
use crate::policy::{AgentHost, Endpoint, Policy};

pub struct Agent {
    pub name: String,
    preset: Preset,
    states: Vec<State>,
    models: Vec<Model>,
    choice: Choice,
    /// Why the owner's provider cannot be brokered.
    refusal: Option<String>,
    claude: Option<Layers>,
    belongings: Belongings,
    home: PathBuf,
    cwd: PathBuf,
}

impl Agent {
    /// The agent that `--agent` names, or that the command's name suggests. Takes credentials out of
    /// the command.
    pub fn choose(
        dirs: &Dirs,
        project: &Path,
        cwd: &Path,
        named: Option<&str>,
        command: &mut [OsString],
    ) -> Result<Option<Self>> {
        let Some((name, mut preset)) = Preset::choose(dirs, named, &command[0])? else {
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
        let main = states
            .first()
            .filter(|_| preset.hook == Some(Protocol::Claude));
        let claude =
            main.map(|main| Layers::read(dirs, project, [&main.owners, &main.on_host], command));
        let claude = claude.transpose()?;
        let setting = Setting {
            name: &name,
            preset: &preset,
            dirs,
            home: &dirs.home,
            project,
            owners: states.iter().map(|state| state.owners.clone()).collect(),
            command: command
                .iter()
                .map(|word| word.to_string_lossy().into_owned())
                .collect(),
            claude: claude.as_ref(),
        };
        // Commands that only ask about the policy work whatever the provider is.
        let (mut choice, refusal) = match setting.choose() {
            Ok(choice) => (choice, None),
            Err(error) => (Choice::default(), Some(format!("{error:#}"))),
        };
        choice
            .edits
            .extend(claude.iter().flat_map(|layers| layers.edits(project)));
        Ok(Some(Self {
            models: model::in_use(std::mem::take(&mut choice.offers))?,
            name,
            preset,
            states,
            choice,
            refusal,
            claude,
            belongings: Belongings::default(),
            home: dirs.home.clone(),
            cwd: cwd.to_owned(),
        }))
    }

    /// Readies the agent for a run: finds what of the owner's comes along, and takes `edits` for its
    /// settings. Fails if its provider cannot be brokered.
    pub fn furnish(&mut self, policy: &Policy, flags: &Flags, edits: Vec<Edit>) -> Result<()> {
        if let Some(reason) = &self.refusal {
            bail!("{} is not started: {reason}", self.name);
        }
        self.choice.edits.extend(edits);
        if !policy.project_writable() {
            self.keep_apart();
        }
        if let Some((layers, main)) = self.claude.as_ref().zip(self.states.first()) {
            self.belongings = Belongings::find(layers, &main.owners, policy, flags.allow_hooks);
        }
        for state in &mut self.states {
            // The cage's own folder covers the owner's, so these are mounted once more inside it.
            let paths = self.belongings.paths.iter().chain(&policy.readable);
            let inside = paths.filter_map(|path| path.strip_prefix(&state.owners).ok());
            let is_shown = |path: &&Path| {
                let (whole, is_dir) = (state.owners.join(path), state.owners.join(path).is_dir());
                path.file_name().is_some()
                    && policy.treatment(&whole, is_dir) != crate::policy::Treatment::Masked
            };
            state.also_shown = inside.filter(is_shown).map(Into::into).collect();
        }
        Ok(())
    }

    /// Gives it the state of the runs that only read, from which nothing passes to the others.
    pub fn keep_apart(&mut self) {
        for state in &mut self.states {
            state.on_host.as_mut_os_string().push("+lector");
        }
    }

    pub fn state_name(&self) -> Option<String> {
        Some(
            self.states
                .first()?
                .on_host
                .file_name()?
                .to_string_lossy()
                .into_owned(),
        )
    }

    /// `has_company` says whether another run is at work in the project.
    pub fn sweep(&self, has_company: bool) -> Result<()> {
        self.states
            .iter()
            .try_for_each(|state| state.sweep(has_company))
    }

    pub fn protocol(&self) -> Option<Protocol> {
        self.preset.hook
    }

    pub fn folder_in_cage(&self) -> Option<&Path> {
        Some(&self.states.first()?.in_cage)
    }

    /// Its memory and conversations, if blindado knows their form.
    pub fn history(&self, project: &Path) -> Option<Result<History>> {
        let main = self.states.first().filter(|_| self.claude.is_some())?;
        Some(History::open(main, project, &self.cwd))
    }

    /// Its model and login hosts.
    pub fn hosts(&self) -> Result<Vec<AgentHost>> {
        let models = self.models.iter().map(|model| AgentHost {
            endpoint: model.access.origin.endpoint.clone(),
            routes: model.routes.clone(),
        });
        let others = parse_hosts(self.choice.hosts.as_ref().unwrap_or(&self.preset.hosts))?;
        let mut hosts: Vec<AgentHost> = Vec::new();
        for host in models.chain(others) {
            match hosts
                .iter_mut()
                .find(|known| known.endpoint == host.endpoint)
            {
                Some(known) => known.routes.extend(host.routes),
                None => hosts.push(host),
            }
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

    /// What the cage leaves out of the owner's set-up.
    pub fn left_out(&self) -> &[String] {
        &self.belongings.left_out
    }

    pub fn env(&self) -> Vec<(String, String)> {
        let state = self.states.first().map_or(&self.home, |s| &s.in_cage);
        let state = state.to_string_lossy();
        let set = self.preset.env.iter();
        let set = set.map(|(name, value)| (name.clone(), value.replace("{state}", &state)));
        let passed = self.preset.passed(&self.choice.variables);
        passed
            .into_iter()
            .chain(set)
            .chain(self.providers_env())
            .collect()
    }

    /// The variables that choose the provider, and name its address.
    fn providers_env(&self) -> impl Iterator<Item = (String, String)> {
        let addresses = self.models.iter().flat_map(|model| &model.env);
        self.choice.env.iter().chain(addresses).cloned()
    }

    /// What the proxy needs to know. Creates the state folders.
    pub fn access(&self) -> Result<AgentAccess> {
        for state in &self.states {
            crate::base::dirs::create_private(&state.on_host)?;
        }
        let main = self.states.first().filter(|_| self.choice.hosts.is_none());
        let login = self.preset.login.clone().zip(main);
        Ok(AgentAccess {
            name: self.name.clone(),
            models: self.models.iter().map(|m| m.access.clone()).collect(),
            login: login.map(|(oauth, state)| LoginAccess {
                oauth,
                owners_folder: state.owners.clone(),
                state_folder: state.on_host.clone(),
            }),
            organisation_file: self
                .states
                .first()
                .map(|main| main.record(claude::REMOTE_SETTINGS)),
            variables: self.choice.variables.clone(),
            unneeded: parse_hosts(&self.preset.unneeded)?,
        })
    }

    /// Writes the state's files. `env` holds the placeholders that the agent gets for its keys, and
    /// `learn` gives the project's secret values.
    pub fn prepare_state(
        &self,
        policy: &Policy,
        flags: &Flags,
        env: Vec<(String, String)>,
        learn: impl FnOnce() -> Known,
    ) -> Result<()> {
        let (facts, project) = (self.facts(policy, flags, env), &policy.subject.project);
        let prepare = || {
            self.states
                .iter()
                .try_for_each(|state| state.prepare(&facts))?;
            let mut notes = self.left_out().to_vec();
            if let Some((history, main)) = self.history(project).zip(self.states.first()) {
                // An editor's lock file is mounted there.
                let folder = Folder::open(&main.on_host)?;
                folder.make("ide".as_ref())?;
                self.claude
                    .iter()
                    .try_for_each(|layers| layers.write_remote(&folder))?;
                notes.extend(history?.bring(project, learn)?);
            }
            if let Some(main) = self.states.first() {
                let untold = crate::base::once::untold(&main.record("told"), &notes)?;
                untold
                    .iter()
                    .for_each(|note| crate::base::text::warn(format!("left out: {note}")));
            }
            anyhow::Ok(())
        };
        prepare().with_context(|| format!("cannot prepare the state of {}", self.name))
    }

    /// `show` is called for the owner's files that their set-up names, or links to.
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
        let is_outside = |path: &&PathBuf| {
            !self
                .states
                .iter()
                .any(|state| path.starts_with(&state.in_cage))
        };
        self.belongings
            .paths
            .iter()
            .filter(is_outside)
            .for_each(|path| show(path));
        if let Some(layers) = &self.claude {
            let keys = self.models.iter().flat_map(|model| &model.access.keys);
            let keys = keys.map(|(key, _)| (key.env.clone(), key.placeholder()));
            let pinned = Vec::from_iter(self.providers_env().chain(keys));
            mounts.extend(claude::mounts(layers, &facts, &pinned)?);
        }
        Ok(mounts)
    }

    fn facts(&self, policy: &Policy, flags: &Flags, mut env: Vec<(String, String)>) -> Facts {
        env.extend(self.env());
        let features = policy.sections.network.provider_features.iter();
        let features = features.filter_map(|f| serde_json::json!(f).as_str().map(str::to_owned));
        let project = &policy.subject.project;
        let in_use = self.models.iter().flat_map(|model| &model.access.keys);
        let keys = self.preset.keys().chain(in_use.map(|(key, _)| key));
        let addresses = self.models.iter().filter_map(|model| model.edit.clone());
        Facts {
            project: project.to_string_lossy().into_owned(),
            cwd: self.cwd.to_string_lossy().into_owned(),
            rules: flags.wording.rules(project),
            hook: self.preset.hook.map(Protocol::command),
            env,
            allowed: features
                .chain(flags.allow_hooks.then(|| "allow_hooks".into()))
                .collect(),
            withheld: keys
                .map(|key| key.env.clone())
                .chain(claude::KEYS.map(Into::into))
                .collect(),
            edits: self.choice.edits.iter().cloned().chain(addresses).collect(),
        }
    }
}

fn parse_hosts(hosts: &BTreeMap<String, Vec<String>>) -> Result<Vec<AgentHost>> {
    let parse = |(host, routes): (&String, &Vec<String>)| {
        let (endpoint, routes) = (Endpoint::parse(host, 443)?, routes.clone());
        Ok(AgentHost { endpoint, routes })
    };
    hosts.iter().map(parse).collect()
}
