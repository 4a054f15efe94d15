//! Lock files: the instructions and tools of each server, as the owner reviewed them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::base::dirs::{self, Dirs};
use crate::base::text;
use crate::workers::mcp::{Pin, Pins};

const FILE: &str = "blindado-mcp.lock";
const VERSION: u32 = 1;
const MAX_BYTES: u64 = 32 << 20;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Lock {
    version: u32,
    servers: BTreeMap<String, Pins>,
}

impl Lock {
    fn read(path: &Path) -> Result<Self> {
        let parse = |source: &str| {
            let value: Value = serde_json::from_str(source)?;
            let version = &value["version"];
            ensure!(
                version == VERSION,
                "its version is {version}, and this blindado reads {VERSION}"
            );
            Ok(serde_json::from_value(value)?)
        };
        match text::read(path, MAX_BYTES) {
            Err(error) if text::is_not_found(&error) => Ok(Self {
                version: VERSION,
                servers: BTreeMap::new(),
            }),
            source => parse(&source?)
                .with_context(|| format!("cannot read the lock file {}", path.display())),
        }
    }

    fn update(path: &Path, server: &str, change: impl FnOnce(&mut Pins)) -> Result<()> {
        let mut lock = Self::read(path)?;
        change(lock.servers.entry(server.to_owned()).or_default());
        dirs::create_private(path.parent().context("no parent folder")?)?;
        let json = serde_json::to_string_pretty(&lock)? + "\n";
        ensure!(
            json.len() as u64 <= MAX_BYTES,
            "{} would be over the limit of {MAX_BYTES} bytes",
            path.display()
        );
        dirs::save_private(path, json.as_bytes())
    }
}

/// A server's pins, and whether they are the owner's own or only came with the project.
pub struct Found {
    pub pins: Pins,
    pub reviewed: bool,
}

/// Where pins are kept. The project's lock can be rewritten by whoever writes the project, so it
/// counts only for a server of which the owner has no pins of their own.
#[derive(Clone)]
pub struct Locks {
    /// The owner's private copy of what they pinned in this project, and the project's lock.
    project: Option<(PathBuf, PathBuf)>,
    global: PathBuf,
    seen: PathBuf,
}

impl Locks {
    pub fn new(dirs: &Dirs, project: &Path) -> Self {
        let state = dirs.project_state(project);
        Self {
            project: Some((state.join(FILE), project.join(FILE))),
            global: dirs.config.join(FILE),
            seen: state.join("mcp-seen.json"),
        }
    }

    /// From here on, only the pins for all projects are read and written.
    pub fn leave_project(&mut self) {
        self.project = None;
    }

    pub fn find(&self, server: &str) -> Result<Option<Found>> {
        let (copy, shared) = self.project.as_ref().map(|(a, b)| (a, b)).unzip();
        for (path, reviewed) in [(copy, true), (Some(&self.global), true), (shared, false)] {
            let Some(path) = path else { continue };
            if let Some(pins) = Lock::read(path)?.servers.remove(server) {
                let mut all = pins.tools.values().chain(&pins.instructions);
                ensure!(
                    all.all(|pin| Pin::of(pin.definition.clone()).sha256 == pin.sha256),
                    "a hash of `{server}` in {} is not that of its definition; \
                     restore the file, or remove it and run `blindado mcp pin`",
                    path.display()
                );
                return Ok(Some(Found { pins, reviewed }));
            }
        }
        Ok(None)
    }

    /// Records one server's pins, and returns the file that can be committed.
    pub fn save(&self, server: &str, pins: &Pins) -> Result<&Path> {
        let write = |path: &Path| Lock::update(path, server, |old| old.clone_from(pins));
        match &self.project {
            Some((copy, shared)) => write(shared).and_then(|()| write(copy)).map(|()| &**shared),
            None => write(&self.global).map(|()| &*self.global),
        }
    }

    /// Keeps a tool that a run hid, since a server may offer it only in the middle of a conversation.
    pub fn note_seen(&self, server: &str, tool: &str, pin: Pin) -> Result<()> {
        Lock::update(&self.seen, server, |seen| {
            seen.tools.insert(tool.to_owned(), pin);
        })
    }

    pub fn forget_seen(&self, server: &str) -> Result<()> {
        Lock::update(&self.seen, server, |seen| seen.tools.clear())
    }

    pub fn seen(&self, server: &str) -> Result<BTreeMap<String, Pin>> {
        let seen = Lock::read(&self.seen)?.servers.remove(server);
        Ok(seen.unwrap_or_default().tools)
    }
}
