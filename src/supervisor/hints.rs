//! After a command failed: the paths that it named, or that the project refers to, which the cage hid.
//!
//! The kernel does not report what a process failed to find, so these are likely causes, no more.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::Launch;
use crate::mounts::Mount;
use crate::policy::Treatment;
use crate::text::{self, shell_word};
use crate::workspace::view::View;

const MAX_HINTS: usize = 3;
const MAX_WORDS: usize = 2000;
/// Files that may name a dependency by a path beside the project.
const MANIFESTS: [&str; 7] = [
    "Cargo.toml",
    "package.json",
    "go.mod",
    "go.work",
    "pyproject.toml",
    "requirements.txt",
    "Gemfile",
];
const MAX_MANIFEST_BYTES: u64 = 1 << 20;

impl Launch {
    pub(super) fn hidden_paths(&self, view: &View, mounts: &[Mount]) -> Vec<String> {
        let line = self
            .command
            .iter()
            .map(|word| word.to_string_lossy())
            .collect::<Vec<_>>()
            .join(" ");
        let manifests: Vec<_> = MANIFESTS
            .iter()
            .map(|name| self.cwd.join(name))
            .filter(|file| !file.is_symlink())
            .flat_map(|file| text::read(&file, MAX_MANIFEST_BYTES))
            .collect();
        let is_gap = |c: char| c.is_whitespace() || "'\"=:;|&<>()".contains(c);
        let beside = manifests
            .iter()
            .flat_map(|text| text.split(is_gap))
            .filter(|word| word.starts_with("../"));
        let words = line
            .split(is_gap)
            .filter(|word| word.contains(['/', '.']))
            .chain(beside);
        let named = words.take(MAX_WORDS).map(|word| {
            match word.strip_prefix("~/").or(word.strip_prefix("$HOME/")) {
                Some(rest) => self.dirs.home.join(rest),
                None => self.cwd.join(word),
            }
        });
        let entries = self
            .cwd
            .read_dir()
            .into_iter()
            .flatten()
            .flatten()
            .take(MAX_WORDS);
        let links = entries
            .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_symlink()))
            .map(|entry| entry.path());
        let paths: BTreeSet<PathBuf> = named
            .chain(links)
            .filter_map(|path| path.canonicalize().ok())
            .collect();
        paths
            .iter()
            .filter_map(|path| self.hint(path, view, mounts))
            .take(MAX_HINTS)
            .collect()
    }

    fn hint(&self, path: &Path, view: &View, mounts: &[Mount]) -> Option<String> {
        let word = shell_word(&path.to_string_lossy());
        if view.masked.iter().any(|masked| path.starts_with(masked)) {
            return Some(format!(
                "the cage hid the secret {word}; --allow-secret {word} shows it, and closes egress once it is read"
            ));
        }
        let topmost = mounts
            .iter()
            .rfind(|mount| path.starts_with(mount.target()));
        let on_the_way = mounts.iter().any(|mount| mount.target().starts_with(path));
        let hidden = matches!(topmost, None | Some(Mount::Scratch { .. })) && !on_the_way;
        let is_secret = self.policy.treatment(path, path.is_dir()) != Treatment::Ordinary;
        hidden.then(|| match is_secret {
            true => format!(
                "the cage hid {word}; `blindado check --action fs.read --resource {word}` says why"
            ),
            false => format!("the cage hid {word}; --allow-read {word} shows it"),
        })
    }
}
