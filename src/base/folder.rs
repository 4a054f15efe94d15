//! A folder that a cage can write, as the host works in it: no link in it is ever followed.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use rustix::fs::{self, AtFlags, Mode, OFlags};
use rustix::io::Errno;

use super::handles::{names, step};
use super::{dirs, token};

pub struct Folder(OwnedFd);

impl Folder {
    /// Opens a folder whose own path the cage cannot change, and creates it if need be.
    pub fn open(path: &Path) -> Result<Self> {
        dirs::create_private(path)?;
        Ok(Self(File::open(path)?.into()))
    }

    /// The folder at `path`, which is created. A file or a link in its way is removed.
    pub fn make(&self, path: &Path) -> Result<Self> {
        let mut folder = self.0.try_clone()?;
        for name in path {
            let open = || step(folder.as_fd(), name, OFlags::DIRECTORY);
            folder = open().or_else(|_| {
                let _ = fs::unlinkat(&folder, name, AtFlags::empty());
                match fs::mkdirat(&folder, name, Mode::RWXU) {
                    Ok(()) | Err(Errno::EXIST) => open(),
                    Err(error) => Err(error),
                }
            })?;
        }
        Ok(Self(folder))
    }

    /// The regular file at `path`.
    pub fn file(&self, path: &Path) -> Option<File> {
        let file = File::from(step(self.0.as_fd(), path.as_ref(), OFlags::NONBLOCK).ok()?);
        file.metadata().ok()?.is_file().then_some(file)
    }

    /// The bytes of a regular file, or none if there is no such file.
    pub fn read(&self, path: &Path, limit: u64) -> Result<Option<Vec<u8>>> {
        let Some(file) = self.file(path) else {
            return Ok(None);
        };
        let mut bytes = Vec::new();
        file.take(limit + 1).read_to_end(&mut bytes)?;
        ensure!(
            bytes.len() as u64 <= limit,
            "{} is larger than {limit} bytes",
            path.display()
        );
        Ok(Some(bytes))
    }

    /// Replaces a file in one step.
    pub fn write(&self, path: &Path, bytes: &[u8], modified: SystemTime) -> Result<()> {
        let (folder, name) = self.parent_of(path)?;
        let temporary = format!(".blindado-{}", token::random(8));
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let mode = Mode::RUSR | Mode::WUSR;
        let mut file = File::from(fs::openat(&folder.0, &temporary, flags, mode)?);
        file.write_all(bytes)?;
        file.set_modified(modified)?;
        folder.set_folder_aside(name);
        let renamed = fs::renameat(&folder.0, &temporary, &folder.0, name);
        if renamed.is_err() {
            fs::unlinkat(&folder.0, &temporary, AtFlags::empty())?;
        }
        renamed.with_context(|| format!("cannot write {}", path.display()))
    }

    /// The cage may have put a folder where a file belongs.
    fn set_folder_aside(&self, name: &OsStr) {
        let found = fs::statat(&self.0, name, AtFlags::SYMLINK_NOFOLLOW);
        if found.is_ok_and(|found| fs::FileType::from_raw_mode(found.st_mode).is_dir()) {
            let _ = fs::renameat(
                &self.0,
                name,
                &self.0,
                format!(".blindado-{}", token::random(8)),
            );
        }
    }

    /// Makes `path` a link to `to`.
    pub fn link(&self, path: &Path, to: &Path) -> Result<()> {
        let (folder, name) = self.parent_of(path)?;
        let _ = fs::unlinkat(&folder.0, name, AtFlags::empty());
        Ok(fs::symlinkat(to, &folder.0, name)?)
    }

    /// Makes sure that there is something at `path` to mount a folder, or a file, on.
    pub fn make_mount_point(&self, path: &Path, is_dir: bool) -> Result<()> {
        match is_dir {
            true => self.make(path).map(drop),
            false if self.file(path).is_some() => Ok(()),
            false => self.write(path, b"", SystemTime::now()),
        }
    }

    /// Removes a file, if it is there.
    pub fn remove(&self, path: &Path) -> Result<()> {
        let (folder, name) = self.parent_of(path)?;
        folder.set_folder_aside(name);
        match fs::unlinkat(&folder.0, name, AtFlags::empty()) {
            Err(Errno::NOENT) => Ok(()),
            removed => Ok(removed?),
        }
    }

    /// The paths of the entries in the folder at `path`.
    pub fn list(&self, path: &Path) -> Vec<PathBuf> {
        let folder = step(self.0.as_fd(), path.as_ref(), OFlags::DIRECTORY).ok();
        let names = folder.and_then(|folder| names(folder.as_fd()).ok());
        let names = names.into_iter().flatten();
        names.map(|name| path.join(name)).collect()
    }

    fn parent_of<'a>(&self, path: &'a Path) -> Result<(Self, &'a std::ffi::OsStr)> {
        let (parent, name) = path.parent().zip(path.file_name()).context("no name")?;
        Ok((self.make(parent)?, name))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_link_leads_no_read_and_no_write_out() {
        let (inside, outside) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        std::fs::write(outside.path().join("file"), "theirs").unwrap();
        std::os::unix::fs::symlink(outside.path(), inside.path().join("out")).unwrap();
        let (folder, path) = (Folder::open(inside.path()).unwrap(), Path::new("out/file"));
        assert_eq!(folder.read(path, 99).unwrap(), None);
        assert!(folder.list("out".as_ref()).is_empty());
        folder.write(path, b"ours", SystemTime::now()).unwrap();
        assert_eq!(folder.read(path, 99).unwrap().unwrap(), b"ours");
        assert_eq!(
            std::fs::read(outside.path().join("file")).unwrap(),
            b"theirs"
        );
    }
}
