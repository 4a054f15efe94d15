//! The files of a git folder that stay files: objects once they are verified, and the entries of an index.

use super::{Facts, Translation, place_of_change};
use crate::host::git::objects::Checker;
use crate::host::git::roles::Role;
use crate::host::git::stage::Stage;
use crate::host::workspace::settle::git::{FILE_LIMIT, Probe};
use crate::host::workspace::settle::node::Node;
use crate::host::workspace::settle::pack::in_memory;
use crate::host::workspace::settle::record::Change;
use anyhow::{Context, Result};
use std::path::Path;

/// The folders that git makes and removes as it needs them.
const SHELVES: [&str; 6] = ["objects", "refs", "logs", "reftable", "lfs", "rr-cache"];
const JUNK_INDEX: &str = "is not an index that git could have written";

impl Translation<'_> {
    /// Drops what the host has no use for, and holds the removal of an object.
    pub(super) fn sift(&mut self) {
        let is_new = self.is_new;
        self.own.retain_mut(|change| {
            let is_made = change.status.is_in_project();
            let Some(role) = change.role() else {
                let inner = change
                    .in_git()
                    .map(|(_, inner)| inner)
                    .unwrap_or(Path::new(""));
                let is_shelf = SHELVES.iter().any(|shelf| inner.starts_with(shelf));
                let is_closed = change
                    .after
                    .as_ref()
                    .is_some_and(|new| new.mode & 0o700 != 0o700);
                return is_new || !is_shelf || is_made && is_closed;
            };
            match role {
                _ if role.is_object() && change.before.is_some() && change.is_touch() => false,
                _ if role.is_object() && change.before.is_some() => {
                    change.hold_together_with("removes or changes git's objects");
                    is_made
                }
                Role::Temporary | Role::Cache | Role::Private | Role::PackIndex => is_made,
                // git writes its own entries when the refs move.
                Role::Log => {
                    is_made
                        || is_new
                        || !place_of_change(change).as_os_str().is_empty()
                            && change.before.is_none()
                }
                _ => true,
            }
        });
    }

    /// The broker has verified what it put into a folder that it knew for git's.
    pub(super) fn verify_objects(
        &mut self,
        probe: &Probe,
        checker: &mut Option<Checker>,
    ) -> Result<()> {
        let facts = self.facts;
        let is_gated = self
            .folder
            .iter()
            .any(|name| name.as_encoded_bytes().ends_with(b".git"));
        for mut change in std::mem::take(&mut self.own) {
            let is_made = change.status.is_in_project();
            let is_checked = matches!(change.role(), Some(Role::Loose | Role::Pack | Role::Large));
            let new = change
                .after
                .clone()
                .filter(|new| new.is_file() && is_checked && !(is_made && is_gated));
            let Some(new) = new else {
                self.own.push(change);
                continue;
            };
            let inner = change.path.strip_prefix(self.folder)?.to_owned();
            let checker = match checker {
                Some(checker) => checker,
                None => checker.insert(Checker::new(&facts.run.dir)?),
            };
            let file = facts
                .store
                .open(&new)
                .or_else(|_| facts.files.read(&change.path));
            match file
                .map_err(Into::into)
                .and_then(|file| checker.check(&inner, &file))
            {
                Err(error) if is_made => {
                    change.hold_together_with(&format!("is refused by git: {error:#}"))
                }
                Err(error) => {
                    self.leave_out(
                        &change.path,
                        &crate::base::text::printable(&format!("{error:#}")),
                    );
                    continue;
                }
                Ok(verified) if is_made => {
                    let index = || {
                        facts
                            .files
                            .bytes(&change.path.with_extension("idx"), FILE_LIMIT)
                    };
                    if verified.index.is_some_and(|own| index() != Some(own)) {
                        change.hold_together_with("is a pack with a forged index");
                    }
                }
                Ok(verified) => {
                    probe.add(&inner, verified.copy)?;
                    if let Some(index) = verified.index {
                        probe.add(&inner.with_extension("idx"), &index[..])?;
                        let after = Some(saved_like(facts, &new, &index)?);
                        self.own.push(Change {
                            path: change.path.with_extension("idx"),
                            after,
                            ..change.clone()
                        });
                    }
                }
            }
            self.own.push(change);
        }
        Ok(())
    }

    /// Keeps only the entries of an index, and only one that stages something else than before.
    pub(super) fn clean_indexes(&mut self, probe: &Probe) -> Result<()> {
        let facts = self.facts;
        for mut change in std::mem::take(&mut self.own) {
            let is_file = |new: &Node| new.is_file() && change.role() == Some(Role::Index);
            let Some(new) = change.after.clone().filter(is_file) else {
                self.own.push(change);
                continue;
            };
            let read = |node: &Node| {
                facts
                    .store
                    .bytes(node, FILE_LIMIT)
                    .filter(|bytes| !bytes.is_empty())
            };
            let (old, bytes) = (
                change.before.as_ref().and_then(read),
                read(&new).unwrap_or(b"?".to_vec()),
            );
            let old = old.as_ref().and_then(|old| Stage::parse(old, probe.digits));
            let stage = Stage::parse(&bytes, probe.digits);
            let is_same =
                (old.zip(stage.as_ref())).is_some_and(|(old, new)| old.differences(new).is_empty());
            match stage.filter(Stage::is_sound) {
                _ if is_same && !change.status.is_in_project() => continue,
                Some(_) if change.status.is_in_project() => {}
                Some(stage) => change.after = Some(saved_like(facts, &new, &stage.cleaned(None))?),
                None if change.status.is_in_project() => change.hold_for(JUNK_INDEX),
                None => {
                    self.leave_out(&change.path, JUNK_INDEX);
                    continue;
                }
            }
            self.own.push(change);
        }
        Ok(())
    }
}

fn saved_like(facts: &Facts, like: &Node, content: &[u8]) -> Result<Node> {
    let size = content.len() as u64;
    let body = facts
        .store
        .keep(&in_memory(content)?, size)
        .context("cannot keep a copy")?;
    Ok(Node {
        body,
        bytes: size,
        inode: 0,
        hard_linked: false,
        ..like.clone()
    })
}
