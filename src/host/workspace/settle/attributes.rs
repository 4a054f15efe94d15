//! Extended attributes: those that a staged agent gave its files, and those of the owner's that a
//! file keeps when its content is replaced.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::Result;
use rustix::fs::{XattrFlags, fgetxattr, flistxattr, fsetxattr};
use serde::{Deserialize, Serialize};

use super::node::{Digest, Node};
use super::stored;
use crate::base::atomic::Durability;
use crate::host::runs::Run;

/// For all of a run's files together. Further ones are dropped.
const SIZE_LIMIT: usize = 16 << 20;

type List = Vec<(Vec<u8>, Vec<u8>)>;

/// By a file's path and content.
#[derive(Default, Serialize, Deserialize)]
pub struct Attributes {
    lists: HashMap<(OsString, Digest), List>,
    #[serde(skip)]
    size: usize,
}

impl Attributes {
    fn file(run: &Run) -> PathBuf {
        run.dir.join("attributes")
    }

    pub fn load(run: &Run) -> Self {
        stored::read(&Self::file(run))
            .ok()
            .flatten()
            .unwrap_or_default()
    }

    pub fn save(&self, run: &Run) -> Result<()> {
        match self.lists.is_empty() {
            true => Ok(()),
            false => stored::write(&Self::file(run), self, Durability::Unsynced),
        }
    }

    /// The `user.` attributes of a file in an overlay's upper folder.
    pub fn of_agents(file: &File) -> List {
        read(file, |name| {
            name.starts_with(b"user.") && !name.starts_with(b"user.overlay.")
        })
    }

    pub fn add(&mut self, path: &Path, node: &Node, list: List) {
        self.size += list
            .iter()
            .map(|(name, value)| name.len() + value.len())
            .sum::<usize>();
        if let Some(digest) = node
            .digest()
            .filter(|_| !list.is_empty() && self.size <= SIZE_LIMIT)
        {
            self.lists.insert((path.into(), *digest), list);
        }
    }

    /// Gives `file`, which is to be this version at `path`, the attributes of what it replaces and its own.
    pub fn give(&self, path: &Path, node: &Node, replaced: Option<&File>, file: &File) {
        let is_owners =
            |name: &[u8]| name.starts_with(b"user.") || name == b"system.posix_acl_access";
        let owners = replaced
            .map(|replaced| read(replaced, is_owners))
            .unwrap_or_default();
        let own = node
            .digest()
            .filter(|_| !self.lists.is_empty())
            .and_then(|digest| self.lists.get(&(path.into(), *digest)));
        for (name, value) in owners.iter().chain(own.into_iter().flatten()) {
            let _ = fsetxattr(file, &name[..], value, XattrFlags::empty());
        }
    }
}

pub fn has_any(path: &Path) -> bool {
    rustix::fs::llistxattr(path, &mut [0_u8; 1]) != Ok(0)
}

fn read(file: &File, is_wanted: impl Fn(&[u8]) -> bool) -> List {
    let mut names = [0; 4096];
    let length = flistxattr(file, &mut names).unwrap_or(0);
    let attribute = |name: &[u8]| {
        let mut value = vec![0; 64 * 1024];
        let length = fgetxattr(file, name, &mut value[..]).ok()?;
        Some((name.to_vec(), value[..length].to_vec()))
    };
    let names = names[..length].split(|byte| *byte == 0);
    names
        .filter(|name| is_wanted(name))
        .filter_map(attribute)
        .collect()
}
