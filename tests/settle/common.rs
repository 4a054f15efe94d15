//! Comparing whole trees, and holding a run still while the owner acts.

use std::collections::BTreeMap;
use std::fs;
use std::io::{Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use crate::support::{Background, Outcome, Run, World, for_each_user};

pub const VIEWS: [&str; 2] = ["--staged", "--live"];

/// Runs a test in each view, as an ordinary user.
pub fn each_view(test: impl Fn(&World, &str)) {
    for view in VIEWS {
        eprintln!("with {view}");
        test(&World::new(), view);
    }
}

/// Runs a test in each view, as an ordinary user and as root.
pub fn each_view_and_user(test: impl Fn(&World, &str)) {
    for view in VIEWS {
        eprintln!("with {view}");
        for_each_user(|world| test(world, view));
    }
}

/// Each path's type, mode, owner and content, and each file's time.
#[derive(Clone, PartialEq)]
pub struct Tree(BTreeMap<PathBuf, (String, (i64, i64))>);

impl Tree {
    pub fn of(world: &World) -> Self {
        Self::at(&world.project)
    }

    pub fn at(root: &Path) -> Self {
        let (mut entries, mut left) = (BTreeMap::new(), vec![root.to_owned()]);
        while let Some(path) = left.pop() {
            let meta = path.symlink_metadata().unwrap();
            let (mut content, mut time) = (String::new(), (0, 0));
            if meta.is_dir() {
                left.extend(
                    fs::read_dir(&path)
                        .unwrap()
                        .map(|entry| entry.unwrap().path()),
                );
            } else if meta.is_symlink() {
                content = format!("{:?}", fs::read_link(&path).unwrap());
            } else if meta.is_file() {
                content = format!(
                    "{} bytes {}",
                    meta.len(),
                    blake3::hash(&fs::read(&path).unwrap())
                );
                time = (meta.mtime(), meta.mtime_nsec());
            }
            let facts = format!("{:o} {}:{} {content}", meta.mode(), meta.uid(), meta.gid());
            entries.insert(path.strip_prefix(root).unwrap().to_owned(), (facts, time));
        }
        Self(entries)
    }

    pub fn timeless(mut self) -> Self {
        self.0.values_mut().for_each(|(_, time)| *time = (0, 0));
        self
    }

    #[track_caller]
    pub fn is(&self, expected: &Self) {
        let paths = self.0.keys().chain(expected.0.keys());
        let differing = paths.filter(|path| self.0.get(*path) != expected.0.get(*path));
        let line = |path| {
            format!(
                "{path:?}: {:?}, not {:?}\n",
                self.0.get(path),
                expected.0.get(path)
            )
        };
        assert!(
            self == expected,
            "the trees differ:\n{}",
            differing.take(20).map(line).collect::<String>()
        );
    }
}

pub fn blindado(world: &World, words: &str) -> Outcome {
    world.blindado(&words.split(' ').collect::<Vec<_>>()).run()
}

/// A run whose script has finished, and which has not ended yet.
pub struct Paused(pub Background);

impl Paused {
    pub fn after(world: &World, flags: &[&str], script: &str) -> Self {
        let script = format!("set -e; {script}; printf .; read -r line");
        let mut run = world.cage(flags, &script).stdin(Stdio::piped()).start();
        if run
            .child()
            .stdout
            .as_mut()
            .unwrap()
            .read_exact(&mut [0])
            .is_err()
        {
            panic!("{:#?}", run.finish());
        }
        Self(run)
    }

    pub fn release(&mut self) {
        self.0
            .child()
            .stdin
            .take()
            .unwrap()
            .write_all(b"\n")
            .unwrap();
    }

    pub fn finish(mut self) -> Outcome {
        self.release();
        self.0.finish()
    }
}

/// SplitMix64: the same seed gives the same test everywhere.
pub struct Dice(pub u64);

impl Dice {
    pub fn below(&mut self, limit: u64) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        (mixed ^ (mixed >> 31)) % limit
    }

    pub fn pick<'a>(&mut self, choices: &[&'a str]) -> &'a str {
        choices[self.below(choices.len() as u64) as usize]
    }
}

/// The folders of the project's runs, oldest first.
pub fn runs(world: &World) -> Vec<PathBuf> {
    let listed = world.bare("ls -d ~/.local/state/blindado/projects/*/runs/* 2>/dev/null");
    listed.stdout.lines().map(PathBuf::from).collect()
}

pub fn id(run: &Path) -> &str {
    run.file_name().unwrap().to_str().unwrap()
}
