//! The small contents that a run saves, appended to one file. Saving thousands then makes no files.

use std::collections::HashMap;
use std::fs::File;
use std::io::{Result, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use super::node::Digest;

/// Larger contents get a file of their own in the store.
pub const LARGEST: u64 = 4 << 20;
/// Each content follows its digest and its length, a little-endian `u32`.
const HEADER: usize = 32 + 4;

pub struct Pack {
    path: PathBuf,
    file: Option<File>,
    /// Where each content starts, and its length.
    index: HashMap<Digest, (u64, u32)>,
    end: u64,
}

impl Pack {
    /// A content that a crash cut short is left out.
    pub fn open(path: &Path) -> Self {
        let mut pack = Self {
            path: path.to_owned(),
            file: File::options().read(true).write(true).open(path).ok(),
            index: HashMap::new(),
            end: 0,
        };
        let Some(file) = &pack.file else {
            return pack;
        };
        let size = file.metadata().map_or(0, |found| found.len());
        let mut header = [0; HEADER];
        while file.read_exact_at(&mut header, pack.end).is_ok()
            && let Some((digest, length)) = header.first_chunk().zip(header.last_chunk())
        {
            let (start, length) = (pack.end + HEADER as u64, u32::from_le_bytes(*length));
            if start + u64::from(length) > size {
                break;
            }
            pack.index.insert(*digest, (start, length));
            pack.end = start + u64::from(length);
        }
        pack
    }

    pub fn has(&self, digest: &Digest) -> bool {
        self.index.contains_key(digest)
    }

    pub fn add(&mut self, digest: Digest, content: &[u8]) -> Result<()> {
        if self.has(&digest) {
            return Ok(());
        }
        let file = match &self.file {
            Some(file) => file,
            None => {
                let mut options = File::options();
                options.read(true).write(true).create_new(true).mode(0o600);
                self.file.insert(options.open(&self.path)?)
            }
        };
        let length = content.len() as u32;
        let entry = [&digest[..], &length.to_le_bytes(), content].concat();
        file.write_all_at(&entry, self.end)?;
        self.index
            .insert(digest, (self.end + HEADER as u64, length));
        self.end += entry.len() as u64;
        Ok(())
    }

    pub fn get(&self, digest: &Digest) -> Option<Result<Vec<u8>>> {
        let (file, (start, length)) = self.file.as_ref().zip(self.index.get(digest))?;
        let mut content = vec![0; *length as usize];
        Some(file.read_exact_at(&mut content, *start).map(|()| content))
    }

    pub fn flush(&self) -> Result<()> {
        self.file.as_ref().map_or(Ok(()), File::sync_all)
    }
}

/// A file without a name that holds `content`, to be read from its start.
pub fn in_memory(content: &[u8]) -> Result<File> {
    let flags = rustix::fs::MemfdFlags::CLOEXEC;
    let mut file = File::from(rustix::fs::memfd_create("content", flags)?);
    file.write_all(content)?;
    std::io::Seek::rewind(&mut file)?;
    Ok(file)
}
