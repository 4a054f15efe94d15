//! After a command failed: the paths that it, its script or the project's manifests name, which the cage hid.
//!
//! The kernel does not report what a process failed to find, so these are likely causes, no more.

use std::collections::BTreeSet;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use super::Launch;
use crate::base::text::{self, shell_word};
use crate::cage::mounts::Mount;
use crate::cage::{base, program};
use crate::host::workspace::view::View;
use crate::policy::Treatment;

const MAX_HINTS: usize = 3;
const MAX_WORDS: usize = 2000;
/// Files that may name a dependency by a path beside the project.
const MANIFESTS: [&str; 8] = [
    "Cargo.toml",
    "package.json",
    "go.mod",
    "go.work",
    "pyproject.toml",
    "requirements.txt",
    "Gemfile",
    "Makefile",
];
const MAX_MANIFEST_BYTES: u64 = 1 << 20;

impl Launch {
    pub(super) fn hidden_paths(&self, view: &View, mounts: &[Mount]) -> Vec<String> {
        let words = self.command.iter().map(|word| word.to_string_lossy());
        let line = words.collect::<Vec<_>>().join(" ");
        let is_gap = |c: char| c.is_whitespace() || "'\"=:;|&<>()".contains(c);
        let path_of = |word: &str| match word.strip_prefix("~/").or(word.strip_prefix("$HOME/")) {
            Some(rest) => self.dirs.home.join(rest),
            None => self.cwd.join(word),
        };
        let program = program::find(&self.command[0]).and_then(|path| path.canonicalize().ok());
        let script = program.filter(|path| !base::shows(path));
        let manifests = MANIFESTS.iter().map(|name| self.cwd.join(name));
        let texts: Vec<_> = (manifests.chain(script))
            .filter(|file| !file.is_symlink())
            .flat_map(|file| text::read(&file, MAX_MANIFEST_BYTES))
            .collect();
        let leads_out = |word: &&str| {
            ["../", "~/", "$HOME/"]
                .iter()
                .any(|start| word.starts_with(start))
                || Path::new(word).starts_with(&self.dirs.home)
        };
        let referred = texts.iter().flat_map(|text| text.split(is_gap));
        let words = line.split(is_gap).filter(|word| word.contains(['/', '.']));
        let named = words
            .chain(referred.filter(leads_out))
            .take(MAX_WORDS)
            .map(path_of);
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
        let kind = path.metadata().ok()?.file_type();
        hidden.then(|| match () {
            () if kind.is_socket() => format!(
                "the cage hid the socket {word}; --allow-socket {word} gives the agent all that its server can do"
            ),
            () if kind.is_char_device() => format!("the cage hid {word}; --allow-device {word} shows it"),
            () if is_secret || !(kind.is_file() || kind.is_dir()) => {
                format!("the cage hid {word}; `blindado check {word}` says why")
            }
            () => format!("the cage hid {word}; --allow-read {word} shows it"),
        })
    }
}
