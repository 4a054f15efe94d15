//! One file of configuration: a profile, a config file or a policy file.

use std::path::PathBuf;

use anyhow::{Result, anyhow, bail, ensure};
use serde::Deserialize;
use serde::de::IntoDeserializer;
use toml::Spanned;
use toml::de::DeTable;

use super::sections::Sections;
use super::spec::{Spec, Test};
use super::{FlagValues, blocks};

pub const MAX_BYTES: u64 = 1 << 20;
const VERSION: u32 = 1;
const SECTIONS: [&str; 7] = [
    "approvals",
    "cage",
    "log",
    "map",
    "mcp",
    "network",
    "workspace",
];

/// The command line's flags are treated as one more such file, with an empty origin.
#[derive(Debug, Default)]
pub struct ConfigFile {
    /// How messages name it.
    pub origin: String,
    /// Where it was read from, if it is on the disk.
    pub path: Option<PathBuf>,
    /// The keys that mirror the flags.
    pub flags: FlagValues,
    /// The line of each of those keys.
    lines: Vec<(String, usize)>,
    pub disable: Vec<String>,
    pub configured_hosts: Option<bool>,
    pub names: NameLists,
    /// Each with its file and line.
    pub rules: Vec<(Box<Spec>, String)>,
    pub tests: Vec<Test>,
    pub sections: toml::Table,
    /// A file in the block format that permits something, and so is a whole policy.
    pub complete: bool,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct NameLists {
    pub secret: Vec<String>,
    pub key: Vec<String>,
    pub public: Vec<String>,
    pub protected: Vec<String>,
    pub build: Vec<String>,
}

/// All of a TOML file but its sections.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct File {
    version: Option<u32>,
    #[serde(alias = "extends")]
    profile: Option<String>,
    policy: Vec<PathBuf>,
    allow_host: Vec<String>,
    allow_send: Vec<String>,
    tunnel: Vec<String>,
    resolve: Vec<String>,
    allow_read: Vec<PathBuf>,
    allow_write: Vec<PathBuf>,
    allow_secret: Vec<PathBuf>,
    env: Vec<String>,
    publish: Vec<u16>,
    host_port: Vec<u16>,
    disable: Vec<String>,
    configured_hosts: Option<bool>,
    names: NameLists,
    rule: Vec<Spanned<Box<Spec>>>,
    test: Vec<Spanned<Test>>,
}

impl ConfigFile {
    pub fn named(origin: &str) -> Self {
        Self {
            origin: origin.to_owned(),
            ..Self::default()
        }
    }

    /// Parses TOML or the block format, whichever the text is in.
    pub fn parse(text: &str, origin: &str) -> Result<Self> {
        let text = match text.contains('\r') {
            true => &text.replace("\r\n", "\n").replace('\r', "\n"),
            false => text,
        };
        match !origin.ends_with(".toml") && blocks::recognises(text) {
            true => blocks::parse(text, origin),
            false => Self::of_toml(text, origin),
        }
    }

    fn of_toml(text: &str, origin: &str) -> Result<Self> {
        let breaks: Vec<_> = memchr::memchr_iter(b'\n', text.as_bytes()).collect();
        let line = |offset: usize| breaks.partition_point(|&at| at < offset) + 1;
        let source = |offset: usize| format!("{origin}:{}", line(offset));
        // The library's own message quotes the line, which could be part of a secret.
        let located = |error: toml::de::Error| {
            let offset = error.span().map_or(0, |span| span.start);
            anyhow!(
                "{}: {}{}",
                source(offset),
                error.message(),
                hint(text, offset)
            )
        };
        let mut table = DeTable::parse(text).map_err(located)?;
        if let Some(version) = table.get_ref().get("version") {
            let known = version.get_ref().as_integer().map(|n| n.as_str().parse());
            ensure!(
                known == Some(Ok(VERSION)),
                "{}: this blindado reads `version = {VERSION}` only",
                source(version.span().start)
            );
        }
        let mut settings = Spanned::new(table.span(), DeTable::new());
        for name in SECTIONS {
            if let Some((key, value)) = table.get_mut().remove_entry(name) {
                settings.get_mut().insert(key, value);
            }
        }
        let mut config = Self::named(origin);
        if !settings.get_ref().is_empty() {
            Sections::deserialize(settings.clone().into_deserializer()).map_err(located)?;
            config.sections =
                toml::Table::deserialize(settings.into_deserializer()).map_err(located)?;
        }
        let keys = table.get_ref().keys();
        config.lines = keys
            .map(|key| (key.get_ref().to_string(), line(key.span().start)))
            .collect();
        let file = File::deserialize(table.into_deserializer()).map_err(located)?;
        config.fill(file, source)?;
        Ok(config)
    }

    fn fill(&mut self, file: File, source: impl Fn(usize) -> String) -> Result<()> {
        debug_assert!(file.version.is_none_or(|version| version == VERSION));
        self.flags = FlagValues {
            profile: file.profile,
            policy: file.policy,
            allow_host: file.allow_host,
            allow_send: file.allow_send,
            tunnel: file.tunnel,
            resolve: file.resolve,
            allow_read: file.allow_read,
            allow_write: file.allow_write,
            allow_secret: file.allow_secret,
            env: file.env,
            publish: file.publish,
            host_port: file.host_port,
        };
        self.disable = file.disable;
        self.configured_hosts = file.configured_hosts;
        self.names = file.names;
        self.rules.reserve(file.rule.len());
        for rule in file.rule {
            let source = source(rule.span().start);
            self.rules.push((rule.into_inner(), source));
        }
        for test in file.test {
            let source = source(test.span().start);
            let test = test.into_inner();
            if test.expect.is_none() || test.action.is_empty() {
                bail!("{source}: a test needs an `action` and an `expect`");
            }
            let name = Some(test.name)
                .filter(|name| !name.is_empty())
                .unwrap_or_else(|| source.clone());
            self.tests.push(Test {
                name,
                source,
                ..test
            });
        }
        Ok(())
    }

    /// Where one of its top-level keys was given: a file and line, or a flag.
    pub fn source(&self, key: &str) -> String {
        match self
            .lines
            .iter()
            .find(|(name, _)| name == key || (name == "extends" && key == "profile"))
        {
            Some((_, line)) => format!("{}:{line}", self.origin),
            None if self.origin.is_empty() => format!("--{}", key.replace('_', "-")),
            None => self.origin.clone(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.lines.len() + self.rules.len() + self.tests.len() + self.sections.len() == 0
    }

    /// Its top-level keys, less its sections.
    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.lines.iter().map(|(name, _)| &**name)
    }
}

/// Names a character that word processors put in, and that is hard to see.
fn hint(text: &str, offset: usize) -> &'static str {
    let rest = text.get(offset..).unwrap_or_default();
    let line = rest.lines().next().unwrap_or_default();
    if line.contains(['“', '”', '‘', '’']) {
        " (the line has curly quotes; use straight ones)"
    } else if line.contains(|c: char| {
        c == '\u{a0}' || !c.is_ascii() && crate::base::invisible::is_invisible(c)
    }) {
        " (the line has a no-break or zero-width space; use a plain one)"
    } else {
        ""
    }
}
