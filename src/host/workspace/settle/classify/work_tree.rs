//! The work tree of a run that has ended, as the judge of its commits sees it.

use std::path::{Path, PathBuf};

use super::{Facts, When, planted};
use crate::host::workspace::settle::git::WorkTree;
use crate::host::workspace::settle::node::Node;
use crate::host::workspace::settle::record::Change;
use crate::host::workspace::settle::store::Store;
use crate::policy::Policy;

pub struct Settling<'a> {
    pub changes: &'a [Change],
    pub facts: &'a Facts<'a>,
}

impl WorkTree for Settling<'_> {
    fn policy(&self) -> &Policy {
        self.facts.policy
    }

    fn store(&self) -> &Store {
        self.facts.store
    }

    fn is_protected(&self, path: &Path, is_folder: bool) -> bool {
        planted::is_protected(path, is_folder, self.facts)
    }

    fn approved(&self, path: &Path) -> Vec<Option<Node>> {
        let facts = self.facts;
        let mut before = facts.node(self.changes, path, When::Before);
        if let Some(node) = before
            .as_mut()
            .filter(|node| node.is_unsaved() && !facts.is_masked(path))
        {
            // Without a copy, it is equal to nothing.
            let _ = facts.store.keep_if_untouched(facts.files, path, node);
        }
        let accepted = facts
            .accepted
            .iter()
            .filter(|(accepted, _)| accepted == path);
        accepted
            .map(|(_, node)| node.clone())
            .chain([before])
            .collect()
    }

    fn link(&self, path: &Path) -> Option<PathBuf> {
        self.facts.node(self.changes, path, When::After)?.link()
    }
}
