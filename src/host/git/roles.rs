//! The allow list for git folders: the part that each file plays, by its exact name.
//!
//! The names are those of gitrepository-layout(5) and of git's own sources. A name that is not here
//! is [`Role::Control`], and never reaches the host without a yes.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// A loose object.
    Loose,
    Pack,
    /// The index of a pack. blindado makes its own.
    PackIndex,
    /// An object of Git LFS.
    Large,
    /// Marks a pack of a partial clone.
    Promise,
    /// What git works out from its objects, and would believe instead of them. It never lands.
    Cache,
    /// A lock, or a file that is still being written. It never outlasts the run.
    Temporary,
    Head,
    Ref,
    PackedRefs,
    /// The list of a reftable's tables.
    Tables,
    Table,
    /// The reflog that holds the stashes.
    Stashes,
    Log,
    Index,
    Shallow,
    /// A working file that names commits which a later command would merge, apply or check out.
    Commits,
    /// The remaining steps of a rebase or a cherry-pick.
    Todo,
    /// A message, a counter or a switch, from which no command takes content or a program.
    Text,
    /// Harmless to write, and the owner's to delete.
    Data,
    Config,
    /// The other files of an operation under way, which git would obey on `--continue`.
    Script,
    /// What a tool needs only within the run. It never lands.
    Private,
    /// Hooks, pointers to other folders, and whatever is not known to be harmless.
    Control,
}

const COMMITS: &str = "ORIG_HEAD FETCH_HEAD MERGE_HEAD CHERRY_PICK_HEAD REVERT_HEAD REBASE_HEAD \
    MERGE_AUTOSTASH BISECT_HEAD BISECT_EXPECTED_REV";
const TEXTS: &str = "COMMIT_EDITMSG MERGE_MSG MERGE_MODE SQUASH_MSG TAG_EDITMSG NOTES_EDITMSG \
    EDIT_DESCRIPTION AUTO_MERGE";
const STEP_COMMITS: &str = "onto orig-head autostash squash-onto head";
const STEP_TEXTS: &str = "message message-squash message-fixup current-fixups author-script msgnum end \
    done patch amend stopped-sha rewritten-list rewritten-pending head-name interactive quiet verbose \
    signoff git-rebase-todo.backup drop_redundant_commits keep_redundant_commits abort-safety \
    reschedule-failed-exec no-reschedule-failed-exec allow_rerere_autoupdate cdate_is_adate ignore_date";
/// The other names that only last while an operation does.
const SCRIPTS: &str = "rebase-merge rebase-apply sequencer BISECT_START BISECT_LOG BISECT_NAMES \
    BISECT_TERMS BISECT_ANCESTORS_OK BISECT_FIRST_PARENT BISECT_RUN NOTES_MERGE_PARTIAL NOTES_MERGE_REF \
    NOTES_MERGE_WORKTREE";

impl Role {
    /// For a path within a git folder.
    pub fn of(inner: &Path) -> Self {
        let parts: Vec<_> = inner
            .iter()
            .map(|part| str::from_utf8(part.as_bytes()).unwrap_or("?"))
            .collect();
        match parts[..] {
            [.., name] if name.ends_with(".lock") && !parts.contains(&"hooks") => Self::Temporary,
            ["refs" | "logs", .., name] if name.ends_with(".lock") => Self::Temporary,
            ["objects", ref rest @ ..] => Self::of_object(rest),
            ["lfs", "objects", _, _, name] if name.len() == 64 && is_id(name) => Self::Large,
            ["lfs", "tmp" | "incomplete", _, ..] => Self::Temporary,
            ["lfs", "cache" | "logs" | "bad", _, ..] => Self::Private,
            ["config"] => Self::Config,
            ["packed-refs"] => Self::PackedRefs,
            ["packed-refs.new"] | ["logs", "refs", ".tmp-renamed-log"] => Self::Temporary,
            ["shallow"] => Self::Shallow,
            [name] | ["info", name] if is_made_up(name, &["shallow_", "refs_"]) => Self::Temporary,
            ["gc.log" | "gc.pid"] | ["info", "refs"] => Self::Cache,
            // opencode works its note out again, and would put a forged one into a path.
            ["rr-cache", _, ..] | ["opencode"] => Self::Private,
            ["description"] | ["info", "exclude"] => Self::Data,
            ["hooks", name] if name.ends_with(".sample") => Self::Data,
            ["logs", "refs", "stash"] => Self::Stashes,
            ["refs", "bisect" | "rewritten" | "worktree", _, ..] => Self::Commits,
            // blindado knows the stashes by such names.
            ["refs", "stash", _, ..] => Self::Control,
            ["refs", _, ..] => Self::Ref,
            // Claude Code notes there the commit at which it began a worktree.
            ["worktrees", _, "locked" | "CLAUDE_BASE"] => Self::Text,
            ["worktrees", _, ref own @ ..] => Self::of_place(own),
            ref own => Self::of_place(own),
        }
    }

    fn of_object(parts: &[&str]) -> Self {
        match *parts {
            ["info", "alternates" | "http-alternates"] => Self::Control,
            // git reads every index in this folder, whatever its name.
            ["pack", name] if name.ends_with(".idx") => Self::PackIndex,
            ["pack", name] if pack_name(name).is_some_and(|(_, end)| end == "pack") => Self::Pack,
            [.., name] if is_made_up(name, &["tmp_", ".tmp-", "packs_"]) => Self::Temporary,
            [folder, _, ..] if folder.starts_with("tmp_objdir-") => Self::Temporary,
            [shelf, rest] if shelf.len() == 2 && is_id(&[shelf, rest].concat()) => Self::Loose,
            ["pack", name] => match pack_name(name) {
                Some((_, "promisor")) => Self::Promise,
                Some((_, "keep")) => Self::Temporary,
                _ => Self::Cache,
            },
            _ => Self::Cache,
        }
    }

    /// What each work tree has of its own.
    fn of_place(parts: &[&str]) -> Self {
        let is_in = |list: &str, name: &str| list.split(' ').any(|listed| listed == name);
        match *parts {
            ["HEAD"] => Self::Head,
            ["index"] => Self::Index,
            ["config.worktree"] => Self::Config,
            ["info", "sparse-checkout"] => Self::Data,
            ["logs", _, ..] => Self::Log,
            ["refs", "bisect" | "rewritten" | "worktree", _, ..] => Self::Commits,
            // A reftable keeps older versions of git away with this file.
            ["refs", "heads"] => Self::Ref,
            ["reftable", "tables.list"] => Self::Tables,
            ["reftable", name] if name.ends_with(".ref") => Self::Table,
            ["reftable", _] => Self::Temporary,
            ["MERGE_RR"] => Self::Private,
            [name] if is_made_up(name, &["index.stash.", "sharedindex_"]) => Self::Temporary,
            [name] if name.starts_with("sharedindex.") => Self::Cache,
            [name] if is_in(COMMITS, name) => Self::Commits,
            [name] if is_in(TEXTS, name) => Self::Text,
            ["rebase-merge", "git-rebase-todo"] | ["sequencer", "todo"] => Self::Todo,
            ["rebase-merge" | "sequencer", name] if is_in(STEP_COMMITS, name) => Self::Commits,
            ["rebase-merge" | "sequencer", name] if is_in(STEP_TEXTS, name) => Self::Text,
            [name, ..] if is_in(SCRIPTS, name) => Self::Script,
            _ => Self::Control,
        }
    }

    /// Whether the file is content under its own digest, or belongs to such a file.
    pub fn is_object(self) -> bool {
        use Role::*;
        matches!(self, Loose | Pack | PackIndex | Large | Promise)
    }

    /// Whether the file is part of how refs are stored.
    pub fn holds_refs(self) -> bool {
        use Role::*;
        matches!(self, Head | Ref | PackedRefs | Tables | Table | Stashes)
    }

    /// Whether git writes and removes the file in the course of its commands.
    pub fn is_working_file(self) -> bool {
        use Role::*;
        matches!(self, Commits | Todo | Text | Script | Private)
    }
}

/// The working files and folders at the top of a work tree's git folder.
pub fn working_names() -> impl Iterator<Item = &'static str> {
    [COMMITS, TEXTS, SCRIPTS, "MERGE_RR"]
        .into_iter()
        .flat_map(|list| list.split(' '))
}

/// The part of a path within a git folder that names a work tree's own folder: none, or `worktrees/NAME`.
pub fn place_of(inner: &Path) -> PathBuf {
    match inner.starts_with("worktrees") {
        true => inner.iter().take(2).collect(),
        false => PathBuf::new(),
    }
}

/// Whether this is the full name of an object.
pub fn is_id(text: &str) -> bool {
    let is_digit = |byte: u8| matches!(byte, b'0'..=b'9' | b'a'..=b'f');
    matches!(text.len(), 40 | 64) && text.bytes().all(is_digit)
}

/// The checksum and the extension in a name like `pack-ID.idx`.
pub fn pack_name(name: &str) -> Option<(&str, &str)> {
    let (id, extension) = name.rsplit_once('-')?.1.split_once('.')?;
    is_id(id).then_some((id, extension))
}

fn is_made_up(name: &str, prefixes: &[&str]) -> bool {
    prefixes.iter().any(|prefix| name.starts_with(prefix))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_exact_names_are_listed() {
        let id = "a".repeat(40);
        for (name, role) in [
            ("MERGE_AUTOSTASH", Role::Commits),
            ("worktrees/x/MERGE_HEAD", Role::Commits),
            ("SOME_HEAD", Role::Control),
            ("info/grafts", Role::Control),
            ("hooks/x.lock", Role::Control),
            ("refs/heads/hooks/x.lock", Role::Temporary),
            ("refs/heads/config", Role::Ref),
            ("rebase-merge/strategy", Role::Script),
            ("worktrees/x/objects/aa/b", Role::Control),
            ("objects/info/commit-graph", Role::Cache),
            (&format!("objects/aa/{}", &id[2..]), Role::Loose),
            (&format!("objects/pack/pack-{id}.bitmap"), Role::Cache),
            ("objects/pack/tmp_x.idx", Role::PackIndex),
        ] {
            assert_eq!(Role::of(name.as_ref()), role, "{name}");
        }
    }
}
