//! What the supervisor itself writes for a draft: its placeholder, and the version that lands.

use std::io::Result;
use std::path::Path;

use super::Recorder;
use crate::base::token;
use crate::host::workspace::settle::node::{Node, Time};
use crate::host::workspace::settle::pack::in_memory;
use crate::host::workspace::settle::place::Placer;
use crate::host::workspace::view::Authorship;

impl Recorder {
    /// A draft's version as it would stand at `path`: the owner's file, without special bits.
    pub fn as_owners(&self, path: &Path, node: Node, base: Option<&Node>) -> Node {
        let folder = || self.look(path.parent()?).ok()?;
        let like = base.cloned().or_else(folder);
        Node {
            owner: like.map_or(node.owner, |like| like.owner),
            mode: node.mode & 0o777,
            hard_linked: false,
            ..node
        }
    }

    pub fn make_placeholder(&mut self, path: &Path, content: &[u8]) -> Result<Node> {
        let node = self.as_owners(path, self.save(&in_memory(content)?)?, None);
        self.names.note_agents(path, Authorship::Left(0, (0, 0)));
        self.place(
            path,
            Some(&Node {
                mode: 0o644,
                mtime: Time::now(),
                ..node
            }),
            None,
        )?;
        self.look_and_save(path)?
            .ok_or(std::io::ErrorKind::NotFound.into())
    }

    /// One that the owner has written to is theirs.
    pub fn remove_placeholder(&mut self, path: &Path, placeholder: &Node) -> Result<()> {
        match self.look(path)?.filter(|now| now.is_untouched(placeholder)) {
            Some(now) => self.place(path, None, Some(&now)),
            None => Ok(()),
        }
    }

    /// Puts a saved version at `path`, or removes what is there, as a change of the agent's.
    pub fn land(
        &mut self,
        path: &Path,
        version: Option<&Node>,
        placeholder: Option<&Node>,
    ) -> Result<()> {
        let replaced = match placeholder {
            Some(placeholder) => self
                .found_nothing(path)
                .map(|()| Some(placeholder.clone()))?,
            None => self.before(path)?,
        };
        self.flush()?;
        let placed = self.place(path, version, replaced.as_ref());
        if placed.is_ok() || placeholder.is_none() {
            self.after(path)?;
        }
        placed.and(self.done())
    }

    fn place(&self, path: &Path, version: Option<&Node>, replaced: Option<&Node>) -> Result<()> {
        let files = self.files()?;
        let mut placer = Placer::new(&files, &self.store, &token::random(6));
        match (version, replaced) {
            (Some(version), _) => placer.put(path, version, replaced),
            (None, Some(replaced)) => placer.remove(path, replaced),
            (None, None) => Ok(()),
        }
    }
}
