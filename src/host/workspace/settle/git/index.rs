//! Moving the host's index, entry by entry, under git's own lock.

use std::fs::File;
use std::io::{self, ErrorKind, Result, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::time::Duration;

use rustix::fs::{self, AtFlags};

use super::FILE_LIMIT;
use super::probe::Probe;
use crate::host::git::stage::Stage;
use crate::host::workspace::settle::files::{look_in, split};
use crate::host::workspace::settle::node::Node;
use crate::host::workspace::settle::place::Placer;

/// An editor's `git status` holds the lock for a moment.
const PATIENCE: (u32, Duration) = (200, Duration::from_millis(10));

/// Takes the entries from one version to the other, but for those that the owner has staged anew.
/// Returns whether that could be done.
pub fn shift(
    placer: &Placer,
    probe: &Probe,
    (repository, path): (&Path, &Path),
    from: Option<&Node>,
    to: Option<&Node>,
) -> Result<bool> {
    let like = to.or(from).ok_or(ErrorKind::InvalidInput)?;
    let folder = placer.files.folder_to_change(split(path)?.0)?;
    let lock = Lock::take(placer, &folder, like)?;
    let saved = |node: Option<&Node>| match node {
        Some(node) => placer
            .store
            .bytes(node, FILE_LIMIT)
            .ok_or(io::Error::other("no copy of it was kept")),
        None => Ok(Vec::new()),
    };
    let found = placer.files.look(path)?;
    let now = match found {
        Some(_) => placer
            .files
            .bytes(path, FILE_LIMIT)
            .ok_or(ErrorKind::InvalidData)?,
        None => Vec::new(),
    };
    let place = path
        .parent()
        .and_then(|place| place.strip_prefix(repository).ok())
        .unwrap_or(Path::new(""));
    let files = [now, saved(from)?, saved(to)?].map(|file| whole(probe, place, file));
    let [Some(now), Some(old), Some(new)] = files
        .each_ref()
        .map(|file| Stage::parse(file.as_ref()?, probe.digits))
    else {
        return Ok(false);
    };
    // `git gc` may have removed what only this version stages.
    let changed = old.differences(&new);
    let objects = changed.iter().filter_map(|key| new.object(key));
    let blobs = objects.filter(|(mode, _)| *mode != 0o160000 && !probe.is_partial);
    let blobs: Vec<_> = blobs.map(|(_, id)| id).collect();
    if probe
        .resolve(&blobs)
        .map_err(io::Error::other)?
        .contains(&None)
    {
        return Ok(false);
    }
    let (content, dated) = (
        now.with_changes(&old, &new, false),
        found.as_ref().unwrap_or(like),
    );
    (&lock.file).write_all(&content)?;
    // git reads again each file that is not older than the index, so its time must not move on.
    lock.file.set_modified(dated.mtime.system_time())?;
    fs::renameat(&folder, "index.lock", &folder, "index")?;
    Ok(true)
}

/// A split index has most of its entries in another file, and git joins the two.
fn whole(probe: &Probe, place: &Path, index: Vec<u8>) -> Option<Vec<u8>> {
    const JOIN: &str = r#"IFS= read -r place; cp /probe/index /tmp/index
        GIT_INDEX_FILE=/tmp/index on --git-dir="/repo/$place" --work-tree=/tmp -c core.splitIndex=false update-index --no-split-index
        cat /tmp/index"#;
    if !Stage::parse(&index, probe.digits)?.is_split() {
        return Some(index);
    }
    probe.shell.put("index", &index[..]).ok()?;
    probe.ask(JOIN, format!("{}\n", place.to_str()?)).ok()
}

/// `index.lock`, as a second name of the move's draft. After a crash, that tells it from a lock of git's.
struct Lock<'a> {
    placer: &'a Placer<'a>,
    folder: &'a OwnedFd,
    file: File,
}

impl<'a> Lock<'a> {
    fn take(placer: &'a Placer, folder: &'a OwnedFd, like: &Node) -> Result<Self> {
        Self::release(placer, folder);
        let file = placer.empty_draft(folder, like)?;
        let lock = Self {
            placer,
            folder,
            file,
        };
        for _ in 0..PATIENCE.0 {
            match fs::linkat(
                folder,
                placer.draft_name(),
                folder,
                "index.lock",
                AtFlags::empty(),
            ) {
                Err(rustix::io::Errno::EXIST) => std::thread::sleep(PATIENCE.1),
                linked => return linked.map(|()| lock).map_err(Into::into),
            }
        }
        Err(io::Error::other("another git holds index.lock"))
    }

    fn release(placer: &Placer, folder: &OwnedFd) {
        let inode = |name| Some(look_in(folder.as_fd(), name).ok()??.inode);
        if inode(placer.draft_name())
            .is_some_and(|draft| inode("index.lock".as_ref()) == Some(draft))
        {
            let _ = fs::unlinkat(folder, "index.lock", AtFlags::empty());
        }
        let _ = fs::unlinkat(folder, placer.draft_name(), AtFlags::empty());
    }
}

impl Drop for Lock<'_> {
    fn drop(&mut self) {
        Self::release(self.placer, self.folder);
    }
}
