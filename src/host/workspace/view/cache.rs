//! The listings of the last walk, so that the next costs one `statx` for each folder.
//!
//! Adding, removing or renaming an entry sets its folder's change time, which no program can
//! choose. Only names are kept here.

use std::borrow::Cow;
use std::collections::HashMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::Result;
use rustix::fs::{AtFlags, CWD, FileType, Statx, StatxFlags};

use super::walk::Folder;
use crate::base::dirs::{self, Dirs};
use crate::base::{text, token};
use crate::policy::{Policy, Treatment};

const VERSION: &[u8] = b"blindado walk 1\n";
/// A smaller tree is walked faster than its cache is checked.
const FEWEST_FOLDERS: usize = 64;
/// ext4, XFS, Btrfs, F2FS, tmpfs, ZFS, bcachefs and overlayfs: those whose change times are local.
const RELIABLE: [u32; 8] = [
    0xef53,
    0x5846_5342,
    0x9123_683e,
    0xf2f5_2010,
    0x0102_1994,
    0x2fc1_2fc1,
    0xca45_1a4e,
    0x794c_7630,
];

const TREATMENTS: [Treatment; 5] = [
    Treatment::Ordinary,
    Treatment::Protected,
    Treatment::ReadOnly,
    Treatment::Masked,
    Treatment::MaskedIfSecret,
];

/// Tells one state of a folder from every other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp {
    device: (u32, u32),
    inode: u64,
    changed: Duration,
}

impl Stamp {
    pub fn of(status: &Statx) -> Self {
        let time = status.stx_ctime;
        Self {
            device: (status.stx_dev_major, status.stx_dev_minor),
            inode: status.stx_ino,
            changed: Duration::new(time.tv_sec.unsigned_abs(), time.tv_nsec),
        }
    }

    /// Whether any change after `moment` gives another stamp. Two changes within one tick of the
    /// filesystem's clock give the same.
    pub fn is_settled(&self, moment: SystemTime) -> bool {
        let tick = Duration::from_millis(if self.changed.subsec_nanos() == 0 {
            2000
        } else {
            50
        });
        moment
            .duration_since(UNIX_EPOCH)
            .is_ok_and(|now| self.changed + tick < now)
    }

    pub fn bytes(&self) -> [u8; 32] {
        let mut bytes = [0; 32];
        bytes[..4].copy_from_slice(&self.device.0.to_le_bytes());
        bytes[4..8].copy_from_slice(&self.device.1.to_le_bytes());
        bytes[8..16].copy_from_slice(&self.inode.to_le_bytes());
        bytes[16..].copy_from_slice(&self.changed.as_nanos().to_le_bytes());
        bytes
    }
}

/// Adds an entry to a listing: a byte for its type and treatment, its name, and a NUL.
pub fn push_entry(listing: &mut Vec<u8>, name: &OsStr, kind: FileType, treatment: Treatment) {
    let treatment = TREATMENTS
        .iter()
        .take_while(|known| **known != treatment)
        .count();
    listing.push((kind.as_raw_mode() >> 8) as u8 | treatment as u8);
    listing.extend_from_slice(name.as_bytes());
    listing.push(0);
}

pub fn entries(listing: &[u8]) -> impl Iterator<Item = (&OsStr, FileType, Treatment)> {
    listing.split(|&byte| byte == 0).filter_map(|entry| {
        let (code, name) = entry.split_first()?;
        let kind = FileType::from_raw_mode(u32::from(*code) << 8);
        Some((
            OsStr::from_bytes(name),
            kind,
            TREATMENTS[usize::from(code & 15)],
        ))
    })
}

/// The stamp and the listing of each folder, by its path.
#[derive(Default)]
pub struct Cache<'a>(HashMap<&'a [u8], (&'a [u8], &'a [u8])>);

impl<'a> Cache<'a> {
    pub fn parse(mut records: &'a [u8]) -> Self {
        let mut field = || {
            let (length, rest) = records.split_first_chunk()?;
            records = rest;
            records.split_off(..u32::from_le_bytes(*length) as usize)
        };
        Self(std::iter::from_fn(|| Some((field()?, (field()?, field()?)))).collect())
    }

    pub fn get(&self, folder: &Path, stamp: Stamp) -> Option<&'a [u8]> {
        let (known, listing) = self.0.get(folder.as_os_str().as_bytes())?;
        (*known == stamp.bytes()).then_some(listing)
    }
}

/// The file that holds one tree's cache: the version, a digest, and the records.
pub struct CacheFile<'a> {
    path: PathBuf,
    policy: &'a Policy,
    pub started: SystemTime,
}

impl<'a> CacheFile<'a> {
    /// To be called before the walk.
    pub fn of(dirs: &Dirs, policy: &'a Policy, root: &Path) -> Self {
        let name = format!("walk-{}", &token::sha256(root.as_os_str().as_bytes())[..16]);
        let path = dirs.project_state(&policy.subject.project).join(name);
        Self {
            path,
            policy,
            started: SystemTime::now(),
        }
    }

    /// The records; none if they are damaged, or were made by another policy or program.
    pub fn load(&self) -> Option<Vec<u8>> {
        let mut bytes = text::read_bytes(&self.path, 1 << 30).ok()?;
        let (digest, records) = bytes.strip_prefix(VERSION)?.split_first_chunk::<32>()?;
        (self.digest(records).ok()? == *digest).then_some(())?;
        bytes.drain(..VERSION.len() + 32);
        Some(bytes)
    }

    /// `folders` starts with the tree's root.
    pub fn save(&self, folders: &[Folder]) -> Result<()> {
        let [root, ..] = folders else { return Ok(()) };
        let lasting = folders.iter().filter(|folder| {
            folder.stamp.device == root.stamp.device && folder.stamp.is_settled(self.started)
        });
        let fresh = lasting
            .clone()
            .filter(|folder| matches!(folder.listing, Some(Cow::Owned(_))));
        // Writing it all again has to spare the next walk more than a few listings.
        if folders.len() < FEWEST_FOLDERS
            || fresh.count() <= folders.len() / 100
            || !RELIABLE.contains(&(rustix::fs::statfs(&root.path)?.f_type as u32))
        {
            return Ok(());
        }
        let mut records = Vec::new();
        for folder in lasting {
            let Some(listing) = &folder.listing else {
                continue;
            };
            for field in [
                folder.path.as_os_str().as_bytes(),
                &folder.stamp.bytes(),
                listing,
            ] {
                records.extend(u32::try_from(field.len())?.to_le_bytes());
                records.extend_from_slice(field);
            }
        }
        dirs::write_private(
            &self.path,
            &[VERSION, &self.digest(&records)?, &records].concat(),
        )
    }

    fn digest(&self, records: &[u8]) -> Result<[u8; 32]> {
        let program = rustix::fs::statx(
            CWD,
            "/proc/self/exe",
            AtFlags::empty(),
            StatxFlags::BASIC_STATS,
        )?;
        let mut hasher = blake3::Hasher::new();
        hasher.update(&Stamp::of(&program).bytes());
        hasher.update(&serde_json::to_vec(&self.policy.to_json())?);
        Ok(hasher.update(records).finalize().into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folder_that_changed_in_this_tick_is_not_trusted() {
        let stamp = |millis| Stamp {
            device: (0, 0),
            inode: 1,
            changed: Duration::from_millis(millis),
        };
        let now = UNIX_EPOCH + Duration::from_millis(10_500);
        assert!(stamp(10_400).is_settled(now));
        assert!(!stamp(10_495).is_settled(now));
        assert!(!stamp(11_100).is_settled(now));
        assert!(
            !stamp(10_000).is_settled(now),
            "this filesystem may count whole seconds"
        );
    }
}
