//! One parallel, bounded walk of a folder tree that never follows a link.

use std::borrow::Cow;
use std::collections::HashSet;
use std::ffi::OsStr;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use anyhow::{Context, Result, bail, ensure};
use rustix::fs::{AtFlags, CWD, FileType, Mode, OFlags, RawDir, ResolveFlags, StatxFlags};
use rustix::io::Errno;

use super::cache::{self, Cache, Stamp};
use crate::base::text::printable_path;
use crate::policy::secrets::content;
use crate::policy::{Policy, Treatment};

const ENTRY_LIMIT: usize = 10_000_000;
/// A folder with more files to search holds data. Of the others, only those with telling names are.
const PLAIN_FILES: usize = 500;
/// Fewer folders than this are not worth a thread.
const BATCH: usize = 48;

/// An entry that is not an ordinary file or folder, or whose content is to be searched.
pub struct Notable {
    pub path: PathBuf,
    pub kind: FileType,
    pub treatment: Treatment,
}

pub struct Folder<'a> {
    pub path: PathBuf,
    pub stamp: Stamp,
    pub owner: (u32, u32),
    pub is_mount: bool,
    /// Its subfolders and notable entries; none if it may not be listed.
    pub listing: Option<Cow<'a, [u8]>>,
}

#[derive(Default)]
pub struct Walked<'a> {
    pub folders: Vec<Folder<'a>>,
    pub notable: Vec<Notable>,
}

pub struct Walk<'a> {
    pub policy: &'a Policy,
    pub root: &'a Path,
    /// Folders that have a walk of their own.
    pub skip: &'a [&'a Path],
    pub cache: &'a Cache<'a>,
    /// Files with these inode numbers are notable too.
    pub inodes: &'a HashSet<u64>,
}

/// A folder to visit, and its treatment, which holds for all that is in it.
type Job = (PathBuf, Treatment);

/// Opens a path, with no link anywhere in it.
pub fn open_plain(from: impl AsFd, path: &Path, flags: OFlags) -> rustix::io::Result<OwnedFd> {
    let flags = flags | OFlags::CLOEXEC;
    rustix::fs::openat2(from, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS)
}

/// Calls `each` with the name, type and inode number of every entry of an open folder.
pub fn list(
    folder: &OwnedFd,
    mut each: impl FnMut(&OsStr, FileType, u64),
) -> rustix::io::Result<()> {
    let mut buffer = [MaybeUninit::uninit(); 32 << 10];
    let mut entries = RawDir::new(folder, &mut buffer);
    while let Some(entry) = entries.next().transpose()? {
        let name = OsStr::from_bytes(entry.file_name().to_bytes());
        let kind = match entry.file_type() {
            FileType::Unknown => {
                match rustix::fs::statat(folder, name, AtFlags::SYMLINK_NOFOLLOW) {
                    Err(Errno::NOENT) => continue,
                    found => FileType::from_raw_mode(found?.st_mode),
                }
            }
            kind => kind,
        };
        if name != "." && name != ".." {
            each(name, kind, entry.ino());
        }
    }
    Ok(())
}

/// git's object store is large, and holds nothing under a name that a person chose.
pub fn is_object_store(folder: &Path) -> bool {
    folder.as_os_str().as_bytes().ends_with(b".git/objects")
}

impl<'a> Walk<'a> {
    pub fn run(&self) -> Result<Walked<'a>> {
        let root = open_plain(CWD, self.root, OFlags::PATH | OFlags::DIRECTORY)
            .with_context(|| format!("cannot open {}", printable_path(self.root)))?;
        let entries = AtomicUsize::new(0);
        let mut walked = Walked::default();
        let mut level = vec![(self.root.to_owned(), Treatment::Ordinary)];
        while !level.is_empty() {
            let batches = AtomicUsize::new(0);
            let work = || {
                let (mut found, mut next) = (Walked::default(), Vec::new());
                while let Some(batch) = level.chunks(BATCH).nth(batches.fetch_add(1, Relaxed)) {
                    for job in batch {
                        self.visit(&root, job, &entries, &mut found, &mut next)?;
                    }
                }
                anyhow::Ok((found, next))
            };
            let parts = in_parallel(level.len() / BATCH, work)?;
            level.clear();
            for (found, next) in parts {
                walked.folders.extend(found.folders);
                walked.notable.extend(found.notable);
                level.extend(next);
            }
        }
        Ok(walked)
    }

    fn visit(
        &self,
        root: &OwnedFd,
        job: &Job,
        entries: &AtomicUsize,
        found: &mut Walked<'a>,
        next: &mut Vec<Job>,
    ) -> Result<()> {
        let folder = match self.read(root, job, entries) {
            Ok(folder) => folder,
            Err(Errno::NOENT | Errno::NOTDIR) => return Ok(()),
            Err(Errno::NAMETOOLONG) => bail!(
                "{}… is nested past the limit of 4096 bytes for a path, so it cannot be searched for secrets",
                printable_path(&job.0).chars().take(200).collect::<String>()
            ),
            Err(error) => bail!(
                "cannot search {} for secrets: {error}",
                printable_path(&job.0)
            ),
        };
        ensure!(
            entries.load(Relaxed) <= ENTRY_LIMIT,
            "{} holds more than the limit of {ENTRY_LIMIT} files; name a smaller folder",
            printable_path(self.root)
        );
        for (name, kind, treatment) in cache::entries(folder.listing.as_deref().unwrap_or_default())
        {
            let path = folder.path.join(name);
            if self
                .skip
                .iter()
                .any(|other| other.as_os_str() == path.as_os_str())
            {
                continue;
            }
            if kind != FileType::Directory || treatment != job.1 || name == ".git" {
                found.notable.push(Notable {
                    path: path.clone(),
                    kind,
                    treatment,
                });
            }
            if kind == FileType::Directory
                && treatment != Treatment::Masked
                && !is_object_store(&path)
            {
                next.push((path, treatment));
            }
        }
        found.folders.push(folder);
        Ok(())
    }

    fn read(
        &self,
        root: &OwnedFd,
        job: &Job,
        entries: &AtomicUsize,
    ) -> rustix::io::Result<Folder<'a>> {
        let below = job
            .0
            .as_os_str()
            .as_bytes()
            .get(self.root.as_os_str().len() + 1..);
        let relative = Path::new(OsStr::from_bytes(below.unwrap_or(b".")));
        let flags = AtFlags::SYMLINK_NOFOLLOW | AtFlags::NO_AUTOMOUNT;
        let status = rustix::fs::statx(root, relative, flags, StatxFlags::BASIC_STATS)?;
        let stamp = Stamp::of(&status);
        let listing = match self.cache.get(&job.0, stamp) {
            Some(listing) => Some(Cow::Borrowed(listing)),
            // The final dot fails for a folder that may be listed but not entered.
            None => match open_plain(root, &relative.join("."), OFlags::DIRECTORY) {
                Err(Errno::ACCESS) => None,
                folder => Some(Cow::Owned(self.listing(&folder?, job, entries)?)),
            },
        };
        Ok(Folder {
            path: job.0.clone(),
            stamp,
            owner: (status.stx_uid, status.stx_gid),
            is_mount: below.is_some()
                && status
                    .stx_attributes
                    .contains(rustix::fs::StatxAttributes::MOUNT_ROOT),
            listing,
        })
    }

    fn listing(
        &self,
        folder: &OwnedFd,
        job: &Job,
        entries: &AtomicUsize,
    ) -> rustix::io::Result<Vec<u8>> {
        let (mut listing, mut count) = (Vec::new(), 0);
        let mut path = [job.0.as_os_str().as_bytes(), b"/"].concat();
        let folder_length = path.len();
        let is_searched = !job.0.iter().any(|name| name == ".git")
            && !self.policy.is_build_output(&job.0.join("-"));
        let mut room = PLAIN_FILES;
        list(folder, |name, kind, inode| {
            count += 1;
            path.truncate(folder_length);
            path.extend_from_slice(name.as_bytes());
            let is_dir = kind == FileType::Directory;
            let treatment = self
                .policy
                .treatment(Path::new(OsStr::from_bytes(&path)), is_dir);
            let is_usual = match kind {
                FileType::RegularFile => treatment == job.1 && !self.inodes.contains(&inode),
                FileType::Symlink => treatment == Treatment::Ordinary,
                _ => false,
            };
            let is_wanted = is_searched && kind == FileType::RegularFile && {
                let name = name.to_string_lossy();
                content::is_worth_searching(&name)
                    && (content::has_telling_name(&name)
                        || room.checked_sub(1).map(|left| room = left).is_some())
            };
            if !is_usual || is_wanted || name == ".git" {
                cache::push_entry(&mut listing, name, kind, treatment);
            }
        })?;
        entries.fetch_add(count, Relaxed);
        Ok(listing)
    }
}

/// Runs `work` on this thread, and on as many others as help, up to `wanted` in all.
fn in_parallel<T: Send>(wanted: usize, work: impl Fn() -> Result<T> + Sync) -> Result<Vec<T>> {
    let cores = || rustix::thread::sched_getaffinity(None).map_or(1, |set| set.count() as usize);
    let threads = if wanted > 1 {
        wanted.min(cores()).min(8)
    } else {
        1
    };
    std::thread::scope(|scope| {
        let others: Vec<_> = (1..threads).map(|_| scope.spawn(&work)).collect();
        let own = work();
        let others = others
            .into_iter()
            .map(|other| other.join().expect("the walk does not panic"));
        others.chain([own]).collect()
    })
}
