//! Changes that would carry a secret into another file.

use std::collections::HashSet;
use std::io::Read;

use super::Facts;
use super::git_folders::hold_together;
use crate::host::config::read_secrets_under;
use crate::host::git::roles::Role;
use crate::host::workspace::settle::node::Node;
use crate::host::workspace::settle::record::{Change, below};
use crate::host::workspace::settle::store::for_each_block;
use crate::policy::Treatment;
use crate::policy::secrets;

/// A value of up to this length is found across the border of two blocks.
const OVERLAP: usize = 8 * 1024;
const READ_AT_ONCE: u64 = 64 << 10;
/// So much of a loose git object is unpacked and searched, and of a file with a key's name.
const READ_LIMIT: u64 = 16 << 20;

/// Marks the changes that are not to be shown, and holds those that copy a secret.
pub fn hold(changes: &mut [Change], facts: &Facts) {
    for change in changes.iter_mut().filter(|change| !change.only_folders()) {
        change.secret = is_secret_file(change, facts);
    }
    let may_read = !facts.start.allowed_secrets.is_empty();
    if !may_read && facts.masked.is_empty() && facts.start.known.is_empty() {
        return;
    }
    // A masked value can still reach the agent, from git's history or a mask that the host dropped.
    let hidden = read_secrets_under(
        facts.policy,
        &[&facts.start.masked[..], &facts.start.known].concat(),
    );
    let found_in = |bytes: &[u8]| facts.secrets.found_in(bytes) || hidden.found_in(bytes);
    let old = |secret: bool| -> HashSet<_> {
        let changes = changes.iter().filter(|change| change.secret == secret);
        changes
            .filter_map(|change| {
                change
                    .before
                    .as_ref()
                    .filter(|old| old.size() > 0)?
                    .digest()
                    .copied()
            })
            .collect()
    };
    let (old_secrets, old_plain) = (old(true), old(false));
    let mut repositories = HashSet::new();
    for change in changes.iter_mut().filter(|change| !change.keeps_content()) {
        let Some((new, digest)) = change
            .after
            .as_ref()
            .and_then(|new| Some((new, new.digest()?)))
        else {
            continue;
        };
        let is_bulk = change.in_git().is_some() || facts.is_build_output(change);
        let copies = match change.role().is_some_and(Role::is_object) {
            _ if old_plain.contains(digest) => false,
            _ if old_secrets.contains(digest) => true,
            _ if is_bulk && !may_read => false,
            true => facts.secrets.found_in(&unpacked(new, facts)),
            false => {
                contains(new, facts, &found_in)
                    && !change
                        .before
                        .as_ref()
                        .is_some_and(|old| contains(old, facts, &found_in))
            }
        };
        if copies {
            change.secret = true;
            match change.in_git() {
                Some((folder, _)) => drop(repositories.insert(folder.to_owned())),
                None => change.hold_for("copies a secret"),
            }
        }
    }
    for folder in repositories {
        hold_together(changes, &folder, "copies a secret into git");
        let range = below(changes, &folder);
        changes[range]
            .iter_mut()
            .for_each(|change| change.secret |= change.is_ref());
    }
}

fn is_secret_file(change: &Change, facts: &Facts) -> bool {
    let path = &change.path;
    let holds_secret = |node: &Node| {
        facts
            .store
            .bytes(node, READ_LIMIT)
            .is_some_and(|bytes| secrets::holds_secret(&bytes))
    };
    facts.is_masked(path)
        || facts.start.allowed_secrets.iter().any(|secret| path.starts_with(secret))
        // What the agent wrote under such a name is what the owner has to review.
        || change.before.as_ref().is_some_and(|old| match facts.policy.treatment(path, false) {
            Treatment::Masked => true,
            Treatment::MaskedIfSecret => holds_secret(old),
            _ => false,
        })
}

fn contains(node: &Node, facts: &Facts, found_in: &dyn Fn(&[u8]) -> bool) -> bool {
    if let Some(bytes) = facts.store.bytes(node, READ_AT_ONCE) {
        return found_in(&bytes);
    }
    let (mut window, mut found) = (Vec::new(), false);
    let searched = facts.store.open(node).and_then(|file| {
        for_each_block(&file, &mut 0, |_, block| {
            window.drain(..window.len().saturating_sub(OVERLAP));
            window.extend_from_slice(block);
            found = found || found_in(&window);
            Ok(())
        })
    });
    searched.is_ok() && found
}

fn unpacked(object: &Node, facts: &Facts) -> Vec<u8> {
    let mut bytes = Vec::new();
    if let Ok(file) = facts.store.open(object) {
        // A pack is no single stream, and gives nothing.
        let _ = flate2::read::ZlibDecoder::new(file)
            .take(READ_LIMIT)
            .read_to_end(&mut bytes);
    }
    bytes
}
