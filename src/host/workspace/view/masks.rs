//! The files that stand in for secrets. Those of one root form a sparse copy of its tree in the
//! run's folder: the top layer of its overlay, or else the sources of binds.

use std::collections::BTreeSet;
use std::fs::{self, File, FileTimes, Permissions};
use std::io::Write;
use std::os::unix::fs::{MetadataExt, PermissionsExt, lchown, symlink};
use std::path::{Path, PathBuf};

use anyhow::Result;
use rustix::fs::{FileType, Mode, XattrFlags};

use crate::host::git::index::Tracked;

const NOTICE: &[u8] = b"# blindado hides this file. Its owner can show it with --allow-secret.\n";

pub struct StandIns {
    root: PathBuf,
    pub dir: PathBuf,
    /// The root's owner, when root starts the cage.
    owner: Option<(u32, u32)>,
    /// The real folders that have a counterpart here.
    folders: BTreeSet<PathBuf>,
    whiteout: Option<PathBuf>,
}

impl StandIns {
    pub fn new(root: &Path, store: &Path) -> Result<Self> {
        let real = root.metadata()?;
        let owner = rustix::process::geteuid()
            .is_root()
            .then(|| (real.uid(), real.gid()));
        Ok(Self {
            root: root.to_owned(),
            dir: store.join("masks"),
            owner,
            folders: BTreeSet::new(),
            whiteout: None,
        })
    }

    /// The stand-in for `path`.
    pub fn source(&self, path: &Path) -> PathBuf {
        match path.strip_prefix(&self.root) {
            Ok(below) if path != self.root => self.dir.join(below),
            _ => self.dir.clone(),
        }
    }

    /// git takes a file whose size or mode differs from its index for changed, without reading it.
    pub fn mask(
        &mut self,
        path: &Path,
        tracked: Option<&Tracked>,
        shown: Option<Vec<u8>>,
    ) -> Result<()> {
        match tracked.map(|file| (file.mode >> 12, file)) {
            Some((0o10, file)) => {
                let fits = |shown: &Vec<u8>| shown.len() <= file.size as usize;
                let mut notice = shown.filter(fits).unwrap_or(NOTICE.to_vec());
                notice.resize((file.size as usize).min(notice.len().max(1 << 16)), b'\n');
                let mode = if file.mode & 0o100 == 0 { 0o644 } else { 0o755 };
                Ok(self.file(path, &notice, mode)?.set_len(file.size.into())?)
            }
            Some((0o12, _)) if path.is_symlink() => {
                self.parents(path)?;
                Ok(symlink(path.read_link()?, self.source(path))?)
            }
            Some(_) if path.is_dir() => self.folder(path),
            _ => self
                .file(path, shown.as_deref().unwrap_or(NOTICE), 0o644)
                .map(drop),
        }
    }

    pub fn file(&mut self, path: &Path, contents: &[u8], mode: u32) -> Result<File> {
        self.parents(path)?;
        let mut file = File::create_new(self.source(path))?;
        file.write_all(contents)?;
        file.set_permissions(Permissions::from_mode(mode))?;
        self.give(&self.source(path))?;
        Ok(file)
    }

    /// A copy of the real file, with its mode and time. One that has a stand-in keeps that.
    pub fn copy(&mut self, path: &Path, mut real: File) -> Result<()> {
        if self.source(path).symlink_metadata().is_err() {
            let looks = real.metadata()?;
            let mut copy = self.file(path, &[], looks.mode() & 0o777)?;
            std::io::copy(&mut real, &mut copy)?;
            copy.set_modified(looks.modified()?)?;
        }
        Ok(())
    }

    /// A whiteout, which keeps an overlay from showing what the host has or gets at `path`.
    pub fn hide(&mut self, path: &Path) -> Result<()> {
        self.parents(path)?;
        let source = self.source(path);
        // A link is quicker to make than an inode.
        if self
            .whiteout
            .as_ref()
            .is_none_or(|first| fs::hard_link(first, &source).is_err())
            && source.symlink_metadata().is_err()
        {
            rustix::fs::mknodat(
                rustix::fs::CWD,
                &source,
                FileType::CharacterDevice,
                Mode::empty(),
                0,
            )?;
            self.whiteout = Some(source);
        }
        Ok(())
    }

    pub fn folder(&mut self, path: &Path) -> Result<()> {
        let source = self.source(path);
        // Asking the disk would follow a link that a forged index had put on the way.
        if !self.folders.contains(path) {
            self.parents(path)?;
            fs::create_dir(&source)?;
            self.give(&source)?;
            self.folders.insert(path.to_owned());
        }
        Ok(())
    }

    /// Keeps an overlay from showing the real folder's entries beside the stand-ins.
    pub fn make_opaque(&self, path: &Path) -> Result<()> {
        Ok(rustix::fs::lsetxattr(
            self.source(path),
            "user.overlay.opaque",
            b"y",
            XattrFlags::empty(),
        )?)
    }

    /// Gives a new file or folder to the root's owner.
    pub fn give(&self, made: &Path) -> Result<()> {
        self.owner
            .map_or(Ok(()), |(uid, gid)| Ok(lchown(made, Some(uid), Some(gid))?))
    }

    /// An overlay shows a folder with the mode and time that its top layer gives it.
    pub fn finish(&self) -> Result<()> {
        self.folders
            .iter()
            .try_for_each(|real| copy_looks(real, &self.source(real)))
    }

    fn parents(&mut self, path: &Path) -> Result<()> {
        match path.parent().filter(|_| path != self.root) {
            Some(parent) => self.folder(parent),
            None => Ok(()),
        }
    }
}

/// Gives a folder the mode and time of a real one, but leaves it open to its owner.
pub fn copy_looks(real: &Path, made: &Path) -> Result<()> {
    let Ok(real) = real.metadata() else {
        return Ok(());
    };
    let made = File::open(made)?;
    made.set_permissions(Permissions::from_mode(real.mode() & 0o7777 | 0o700))?;
    Ok(made.set_times(FileTimes::new().set_modified(real.modified()?))?)
}
