//! Comparing whole trees.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::World;

/// Each path's type, mode, owner and content, and each file's time.
#[derive(Clone, PartialEq)]
pub struct Tree(BTreeMap<PathBuf, (String, (i64, i64))>);

impl Tree {
    pub fn of(world: &World) -> Self {
        Self::at(&world.project)
    }

    /// With a repository as git shows it, since `undo` leaves objects and logs, and keeps tips.
    pub fn as_git_sees(world: &World) -> Self {
        let script =
            "git for-each-ref | grep -v refs/blindado/; git symbolic-ref HEAD; git ls-files -s
            git stash list --format=%H; cat .git/config; ls -R .git/hooks .git/info";
        let (mut tree, git) = (
            Self::of(world).without_git(),
            world.bare(&format!(
                "git() {{ command git -c safe.directory=\"$PWD\" \"$@\"; }}; {script}"
            )),
        );
        tree.0.insert(".git".into(), (git.stdout, (0, 0)));
        tree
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

    /// Without the `.git` folder, whose files hold times and inodes.
    pub fn without_git(mut self) -> Self {
        self.0.retain(|path, _| !path.starts_with(".git"));
        self
    }

    /// As [`Self::is`], but a file may have a later time, as one gets whose content is put back.
    #[track_caller]
    pub fn is_restored(&self, expected: &Self) {
        let mut tree = self.clone();
        for (path, (_, time)) in &mut tree.0 {
            *time = expected
                .0
                .get(path)
                .map_or(*time, |(_, earlier)| *earlier.min(time));
        }
        tree.is(expected);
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
