//! A preset: what one agent needs of its cage, as data. `docs/agents.md` gives the format.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fmt;
use std::marker::PhantomData;
use std::path::{Component, Path};

use anyhow::{Context, Result, bail, ensure};
use hyper::header::HeaderName;
use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use url::Url;

use super::hook::Protocol;
use super::template::Template;
use crate::base::dirs::Dirs;
use crate::base::text;
use crate::host::credentials::{Key, OAuth, Variables};
use crate::policy::{Endpoint, names_match, secrets};

macro_rules! built_in {
    ($($name:literal),*) => {
        &[$(($name, include_str!(concat!("../../../profiles/agents/", $name, ".toml")))),*]
    };
}

const BUILT_IN: &[(&str, &str)] = built_in!["aider", "claude", "codex", "gemini", "opencode"];
const MAX_BYTES: u64 = 1 << 20;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Preset {
    /// The hook protocol that the agent speaks.
    pub hook: Option<Protocol>,
    /// The owner's variables that pass into the cage. `NAME*` stands for all that start so and hold no
    /// credential, and `!NAME` makes an exception.
    #[serde(default)]
    pub pass: Vec<String>,
    /// Variables to set; `{state}` stands for the first state folder.
    #[serde(default)]
    pub env: BTreeMap<String, String>,
    #[serde(rename = "model", deserialize_with = "one_or_more")]
    pub models: Vec<Model>,
    /// Other hosts that it needs, with their routes.
    #[serde(default)]
    pub hosts: BTreeMap<String, Vec<String>>,
    /// What it asks for by itself and can do without, by host. Refusing that is no denial.
    #[serde(default)]
    pub unneeded: BTreeMap<String, Vec<String>>,
    pub login: Option<OAuth>,
    #[serde(default, rename = "state", deserialize_with = "one_or_more")]
    pub states: Vec<State>,
    /// Files that last for one run, in /etc or in the home.
    #[serde(default, rename = "file")]
    pub files: Vec<Template>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Model {
    pub url: String,
    /// The variables with which the owner names another address. The first that is set counts.
    #[serde(default)]
    pub variables: Vec<String>,
    /// `METHOD /path`, below the address.
    pub routes: Vec<String>,
    #[serde(default)]
    pub keys: Vec<Key>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct State {
    /// The agent's folder, relative to the home.
    pub folder: String,
    /// The variable with which the owner moves that folder on the host: `NAME` or `NAME/folder`.
    pub variable: Option<String>,
    /// Entries of the owner's folder that are shown read-only.
    #[serde(default)]
    pub shown: Vec<String>,
    /// What the agent writes there that lasts from run to run. Without a list, everything does.
    pub lasting: Option<Vec<String>>,
    /// What a running agent keeps there, which goes once no run is left.
    #[serde(default)]
    pub in_use: Vec<String>,
    #[serde(default)]
    pub read_only: bool,
    #[serde(default, rename = "file")]
    pub files: Vec<Template>,
}

impl Preset {
    /// The preset that `--agent` names, or else the one with the command's name. The owner's own
    /// files come before the built-in ones.
    pub fn choose(
        dirs: &Dirs,
        named: Option<&str>,
        command: &OsStr,
    ) -> Result<Option<(String, Self)>> {
        let from_command = Path::new(command).file_name().and_then(OsStr::to_str);
        let Some(name) = named.or(from_command).filter(|&name| name != "none") else {
            return Ok(None);
        };
        match Self::load(dirs, name)? {
            None if named.is_some() => {
                let known: Vec<_> = BUILT_IN.iter().map(|(name, _)| *name).collect();
                bail!(
                    "there is no agent `{name}`; choose {} or none, or write {}/agents/{name}.toml",
                    known.join(", "),
                    dirs.config.display()
                )
            }
            preset => Ok(preset.map(|preset| (name.to_owned(), preset))),
        }
    }

    fn load(dirs: &Dirs, name: &str) -> Result<Option<Self>> {
        if !is_one_name(name) {
            return Ok(None);
        }
        for folder in [&dirs.config, Path::new("/etc/blindado")] {
            let path = folder.join(format!("agents/{name}.toml"));
            if path.symlink_metadata().is_ok() {
                return Self::parse(&text::read(&path, MAX_BYTES)?)
                    .with_context(|| path.display().to_string())
                    .map(Some);
            }
        }
        BUILT_IN
            .iter()
            .find(|(known, _)| *known == name)
            .map(|(_, text)| Self::parse(text))
            .transpose()
    }

    fn parse(text: &str) -> Result<Self> {
        let preset: Self = toml::from_str(text)?;
        preset.check_network()?;
        preset.check_variables()?;
        preset.check_files()?;
        Ok(preset)
    }

    /// The owner's variables that pass into the cage, with their values.
    pub fn passed(&self, variables: &Variables) -> Vec<(String, String)> {
        let mut passed = Vec::new();
        for pattern in &self.pass {
            if let Some(start) = pattern
                .strip_suffix('*')
                .filter(|start| !start.starts_with('!'))
            {
                let is_harmless = |(name, value): &(String, String)| {
                    !name
                        .split('_')
                        .any(|word| ["TOKEN", "KEY", "SECRET"].contains(&word))
                        && !secrets::is_credential_name(name)
                        && !secrets::has_credential(value)
                        && !(self.pass.iter().filter_map(|one| one.strip_prefix('!')))
                            .any(|one| names_match(one, name))
                };
                passed.extend(variables.starting(start).into_iter().filter(is_harmless));
            } else {
                passed.extend(variables.get(pattern).map(|value| (pattern.clone(), value)));
            }
        }
        passed
    }

    pub fn keys(&self) -> impl Iterator<Item = &Key> {
        self.models.iter().flat_map(|model| &model.keys)
    }

    fn check_network(&self) -> Result<()> {
        ensure!(!self.models.is_empty(), "there is no `model`");
        for model in &self.models {
            parse_address(&model.url).context("model.url is not usable")?;
        }
        for host in self.hosts.keys().chain(self.unneeded.keys()) {
            Endpoint::parse(host, 443).context("in `hosts`")?;
        }
        let routes = self.models.iter().map(|model| &model.routes);
        for route in routes
            .chain(self.hosts.values())
            .chain(self.unneeded.values())
            .flatten()
        {
            let well_formed = route.split_once(" /").is_some_and(|(method, path)| {
                let is_method =
                    !method.is_empty() && method.bytes().all(|b| b.is_ascii_uppercase());
                (is_method || method == "*") && !path.contains(['?', '#', ' '])
            });
            ensure!(
                well_formed,
                "the route `{route}` must be a method and a path with no query, as in `POST /v1/messages`"
            );
        }
        for Key { header, also, .. } in self.keys() {
            if let Some(host) = also.iter().find(|&host| !self.hosts.contains_key(host)) {
                bail!("`also` names {host}, which is not in `hosts`");
            }
            let name = header.parse::<HeaderName>().ok();
            name.with_context(|| format!("`{header}` is not the name of a header"))?;
        }
        Ok(())
    }

    fn check_variables(&self) -> Result<()> {
        let addresses = self.models.iter().flat_map(|model| &model.variables);
        let keys = || self.keys().map(|key| &key.env);
        let passed = self
            .pass
            .iter()
            .map(|name| name.trim_start_matches('!').replace('*', "_"));
        let others = self.env.keys().chain(addresses).chain(keys());
        for name in passed.chain(others.cloned()) {
            let is_name = name.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'_');
            ensure!(
                is_name && !name.is_empty(),
                "`{name}` is not the name of a variable"
            );
        }
        if let Some(name) = keys().find(|&name| self.pass.contains(name)) {
            bail!("`pass` names the key {name}; the cage gets its placeholder without that");
        }
        Ok(())
    }

    fn check_files(&self) -> Result<()> {
        let saved_keys = self.keys().filter_map(|key| key.saved.as_ref());
        let logins = self.login.iter().map(|login| &login.file);
        let credentials: Vec<_> = saved_keys.map(|key| &key.file).chain(logins).collect();
        ensure!(
            credentials.is_empty() || !self.states.is_empty(),
            "`login` and `saved` name a file in the state folder, and there is no `state`"
        );
        for state in &self.states {
            ensure!(
                is_below(&state.folder) && !state.folder.starts_with('~'),
                "state.folder must be a folder below the home, such as `.agent`"
            );
            let files = state.files.iter().map(|file| &file.name);
            if let Some(name) = state
                .shown
                .iter()
                .find(|name| !is_below(name) || name.starts_with('~'))
            {
                bail!("`{name}` must be a name in the state folder");
            }
            for name in files.chain(credentials.iter().copied()) {
                ensure!(
                    is_one_name(name),
                    "`{name}` must be a name directly in the state folder"
                );
            }
            if let Some(name) = state.shown.iter().find(|name| credentials.contains(name)) {
                bail!("`shown` names {name}, which holds the real credentials");
            }
        }
        for Template { name, .. } in &self.files {
            let in_etc = name.strip_prefix("/etc/");
            let in_etc = in_etc.filter(|rest| rest.split('/').count() == 2);
            ensure!(
                in_etc.or(name.strip_prefix("~/")).is_some_and(is_below),
                "the file `{name}` must be /etc/FOLDER/NAME, or start with ~/"
            );
        }
        let in_states = self.states.iter().flat_map(|state| &state.files);
        (self.files.iter().chain(in_states)).try_for_each(|file| file.check(self.hook))
    }
}

pub fn parse_address(text: &str) -> Result<Url> {
    let url = Url::parse(text)?;
    ensure!(
        matches!(url.scheme(), "http" | "https"),
        "it must start with http:// or https://"
    );
    ensure!(
        url.username().is_empty() && url.password().is_none() && url.query().is_none(),
        "it holds a credential or a query, which the agent would see"
    );
    Ok(url)
}

fn is_one_name(name: &str) -> bool {
    Path::new(name).file_name() == Some(OsStr::new(name))
}

fn is_below(path: &str) -> bool {
    let mut parts = Path::new(path).components();
    !path.is_empty() && parts.all(|part| matches!(part, Component::Normal(_)))
}

/// Takes `[table]` as well as `[[table]]`. An untagged enum would lose the line of a mistake.
fn one_or_more<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    from: D,
) -> Result<Vec<T>, D::Error> {
    struct Tables<T>(PhantomData<T>);

    impl<'de, T: Deserialize<'de>> Visitor<'de> for Tables<T> {
        type Value = Vec<T>;

        fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
            f.write_str("a table, or a list of tables")
        }

        fn visit_map<A: MapAccess<'de>>(self, table: A) -> Result<Vec<T>, A::Error> {
            Ok(vec![T::deserialize(MapAccessDeserializer::new(table))?])
        }

        fn visit_seq<A: SeqAccess<'de>>(self, tables: A) -> Result<Vec<T>, A::Error> {
            Vec::deserialize(SeqAccessDeserializer::new(tables))
        }
    }
    from.deserialize_any(Tables(PhantomData))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_file_in_the_profiles_is_built_in_and_valid() {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("profiles/agents");
        assert_eq!(folder.read_dir().unwrap().count(), BUILT_IN.len());
        for (name, text) in BUILT_IN {
            Preset::parse(text).expect(name);
        }
    }
}
