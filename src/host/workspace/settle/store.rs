//! The contents of files, kept once each under their digest.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Result};
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use rustix::fs::{AtFlags, SeekFrom};
use rustix::io::Errno;

use super::files::{Files, contents, split};
use super::node::{Body, Digest, Node};
use crate::base::token::hex;

use super::pack::{self, Pack};
use crate::host::runs::Run;

const SMALL: u64 = 256 << 10;
const BLOCK: u64 = 64 * 1024;
/// Beyond this many files, one flush of the file system is quicker than one for each.
const MOST_SINGLE_FLUSHES: usize = 128;

pub struct Store {
    dir: PathBuf,
    /// One run's pack, read when it is first needed.
    pack: Option<(PathBuf, OnceLock<Mutex<Pack>>)>,
}

impl Store {
    pub fn at(dir: PathBuf) -> Self {
        Self { dir, pack: None }
    }

    /// This store, and the pack of `run`.
    pub fn with_pack(&self, run: &Run) -> Self {
        Self {
            dir: self.dir.clone(),
            pack: Some((pack_file(run), OnceLock::new())),
        }
    }

    fn pack(&self) -> Option<MutexGuard<'_, Pack>> {
        let (path, pack) = self.pack.as_ref()?;
        let pack = pack.get_or_init(|| Mutex::new(Pack::open(path)));
        Some(pack.lock().unwrap_or_else(PoisonError::into_inner))
    }

    /// Saves an open file: in the pack, if it is small.
    pub fn keep(&self, file: &File, size: u64) -> Result<Body> {
        if self.pack.is_none() || size > pack::LARGEST {
            return self.copy_in(file);
        }
        let mut content = vec![0; size as usize];
        file.read_exact_at(&mut content, 0)?;
        let digest = digest_of(&content);
        self.pack()
            .map_or(Ok(()), |mut pack| pack.add(digest, &content))?;
        Ok(Body::File {
            size,
            digest: Some(digest),
        })
    }

    /// Saves the file at `path` if it is still the one that `node` describes, and notes the digest.
    pub fn keep_if_untouched(&self, files: &Files, path: &Path, node: &mut Node) -> Result<()> {
        if files.look(path)?.is_some_and(|now| now.is_untouched(node)) {
            node.body = self.keep(&files.read(path)?, node.size())?;
        }
        Ok(())
    }

    /// Gives a content a further name, in the state folder.
    fn path(&self, digest: &Digest) -> PathBuf {
        self.dir.join(hex(&digest[..1])).join(hex(&digest[1..]))
    }

    /// Copies the content of `node`, if it is a file, and notes the digest in it.
    pub fn save(&self, files: &Files, path: &Path, node: &mut Node) -> Result<()> {
        if node.is_file() {
            let file = files.read(path)?;
            let (size, digest) = read_through(&file, None)?;
            node.body = match self.has(size, &digest) {
                true => Body::File {
                    size,
                    digest: Some(digest),
                },
                false => self.copy_in(&file)?,
            };
        }
        Ok(())
    }

    /// As [`Self::save`], for a file that nothing will write to again. A small one goes into the pack,
    /// which leaves the file itself free to be moved. A large one is linked, with no copy.
    pub fn adopt(&self, files: &Files, path: &Path, node: &mut Node) -> Result<()> {
        if node.is_file() && node.size() <= SMALL && self.pack.is_some() {
            node.body = self.keep(&files.read(path)?, node.size())?;
            return Ok(());
        }
        if !node.is_file() || node.mode & 0o7400 != 0o400 {
            return self.save(files, path, node);
        }
        let (size, digest) = read_through(&files.read(path)?, None)?;
        let (parent, name) = split(path)?;
        let folder = files.folder(parent)?;
        let link = |to: &Path| {
            Ok(rustix::fs::linkat(
                &folder,
                name,
                rustix::fs::CWD,
                to,
                AtFlags::empty(),
            )?)
        };
        if with_parent(&self.path(&digest), link).is_err() && !self.has(size, &digest) {
            return self.save(files, path, node);
        }
        node.body = Body::File {
            size,
            digest: Some(digest),
        };
        Ok(())
    }

    /// The bytes of the disk that a content takes outside any pack.
    pub fn room_of(&self, digest: &Digest) -> u64 {
        use std::os::unix::fs::MetadataExt;
        fs::metadata(self.path(digest)).map_or(0, |kept| (kept.blocks() * 512).min(kept.len()))
    }

    fn has(&self, size: u64, digest: &Digest) -> bool {
        fs::metadata(self.path(digest)).is_ok_and(|kept| kept.len() == size)
    }

    fn copy_in(&self, file: &File) -> Result<Body> {
        let incoming = self.dir.join("incoming");
        let copy = with_parent(&incoming.join("file"), |_| {
            tempfile::NamedTempFile::new_in(&incoming)
        })?;
        // The file may have changed since it was first read.
        let (size, digest) = match rustix::fs::ioctl_ficlone(copy.as_file(), file) {
            // On btrfs and XFS the copy shares the file's blocks.
            Ok(()) => read_through(copy.as_file(), None)?,
            Err(_) => read_through(file, Some(copy.as_file()))?,
        };
        let mut copy = copy.into_temp_path();
        with_parent(&self.path(&digest), |to| fs::rename(&copy, to))?;
        copy.disable_cleanup(true);
        Ok(Body::File {
            size,
            digest: Some(digest),
        })
    }

    pub fn open(&self, node: &Node) -> Result<File> {
        let digest = node
            .digest()
            .ok_or_else(|| io::Error::other("no copy of it was kept"))?;
        let packed = self.pack().and_then(|pack| pack.get(digest));
        packed.map_or_else(
            || File::open(self.path(digest)),
            |content| pack::in_memory(&content?),
        )
    }

    /// The content of a file of at most `limit` bytes.
    pub fn bytes(&self, node: &Node, limit: u64) -> Option<Vec<u8>> {
        let digest = node.digest().filter(|_| node.size() <= limit)?;
        match self.pack().and_then(|pack| pack.get(digest)) {
            Some(content) => content.ok(),
            None => contents(File::open(self.path(digest)).ok()?, limit),
        }
    }

    pub fn copy_out(&self, node: &Node, to: &File) -> Result<()> {
        match Some(&read_through(&self.open(node)?, Some(to))?.1) == node.digest() {
            true => Ok(()),
            false => Err(io::Error::other("the copy that was kept is damaged")),
        }
    }

    /// Makes these contents last through a power cut.
    pub fn flush<'a>(&self, digests: impl Iterator<Item = &'a Digest>) -> Result<()> {
        let mut digests: HashSet<_> = digests.collect();
        if let Some(pack) = self.pack().filter(|_| !digests.is_empty()) {
            digests.retain(|digest| !pack.has(digest));
            pack.flush()?;
        }
        if digests.len() > MOST_SINGLE_FLUSHES {
            return Ok(rustix::fs::syncfs(File::open(&self.dir)?)?);
        }
        let mut kept = digests
            .into_iter()
            .filter_map(|digest| File::open(self.path(digest)).ok());
        kept.try_for_each(|file| file.sync_all())
    }

    pub fn keep_only(&self, wanted: &HashSet<Digest>) -> Result<()> {
        let wanted: HashSet<_> = wanted.iter().map(|digest| self.path(digest)).collect();
        for shelf in fs::read_dir(&self.dir).into_iter().flatten() {
            for entry in fs::read_dir(shelf?.path())? {
                let path = entry?.path();
                if !wanted.contains(&path) {
                    fs::remove_file(path)?;
                }
            }
        }
        Ok(())
    }
}

pub fn pack_file(run: &Run) -> PathBuf {
    run.dir.join("pack")
}

/// The digest that [`read_through`] gives a file with this content.
fn digest_of(content: &[u8]) -> Digest {
    let mut hasher = blake3::Hasher::new();
    for (number, block) in (0..).zip(content.chunks(BLOCK as usize)) {
        if block.iter().any(|byte| *byte != 0) {
            hasher.update(&(number * BLOCK).to_le_bytes()).update(block);
        }
    }
    let size = content.len() as u64;
    hasher.update(&size.to_le_bytes()).finalize().into()
}

fn with_parent<T>(path: &Path, create: impl Fn(&Path) -> Result<T>) -> Result<T> {
    match create(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            fs::create_dir_all(split(path)?.0)?;
            create(path)
        }
        created => created,
    }
}

/// A file's size and digest, and a copy if one is asked for. The digest covers the size, and each
/// block that is not all zeros with its offset, so a sparse file costs only what it holds.
pub fn read_through(file: &File, copy: Option<&File>) -> Result<(u64, Digest)> {
    let mut hasher = blake3::Hasher::new();
    let (mut size, mut end) = (0, 0);
    for_each_block(file, &mut size, |offset, block| {
        end = offset + block.len() as u64;
        hasher.update(&offset.to_le_bytes()).update(block);
        copy.map_or(Ok(()), |copy| copy.write_all_at(block, offset))
    })?;
    if let Some(copy) = copy.filter(|_| end < size) {
        copy.set_len(size)?;
    }
    Ok((size, hasher.update(&size.to_le_bytes()).finalize().into()))
}

/// Visits the blocks that hold something other than zeros.
pub fn for_each_block(
    file: &File,
    size: &mut u64,
    mut visit: impl FnMut(u64, &[u8]) -> Result<()>,
) -> Result<()> {
    *size = file.metadata()?.len();
    let mut buffer = vec![0; BLOCK.min(*size) as usize];
    let mut offset = 0;
    while offset < *size {
        let block = &mut buffer[..BLOCK.min(*size - offset) as usize];
        file.read_exact_at(block, offset)?;
        if block.iter().any(|byte| *byte != 0) {
            visit(offset, block)?;
            offset += BLOCK;
            continue;
        }
        offset = match rustix::fs::seek(file.as_fd(), SeekFrom::Data(offset + BLOCK)) {
            Err(Errno::NXIO) => break,
            data => data? / BLOCK * BLOCK,
        };
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn holes_and_written_zeros_give_one_digest() {
        let (sparse, dense) = (tempfile::tempfile().unwrap(), tempfile::tempfile().unwrap());
        dense.write_all_at(&vec![0; 1 << 20], 0).unwrap();
        for file in [&sparse, &dense] {
            file.write_all_at(b"x", 500_000).unwrap();
            file.set_len(1 << 40).unwrap();
        }
        let digest = read_through(&sparse, None).unwrap();
        assert_eq!(digest, read_through(&dense, None).unwrap());
        dense.write_all_at(b"\0x", 500_000).unwrap();
        assert_ne!(digest, read_through(&dense, None).unwrap());
    }
}
