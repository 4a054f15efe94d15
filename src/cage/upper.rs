//! Where the upper layer of an overlay can lie.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rustix::fs::{XattrFlags, setxattr, statfs};

/// File systems that cannot hold an overlay's upper folder: NFS, CIFS, SMB2, 9p, FUSE, eCryptfs and
/// overlays, as in a container.
const NO_UPPER: [u32; 7] = [
    0x6969,
    0xff53_4d42,
    0xfe53_4d42,
    0x0102_1997,
    0x6573_5546,
    0xf15f,
    0x794c_7630,
];

pub fn can_hold(folder: &Path) -> bool {
    !statfs(folder).is_ok_and(|found| NO_UPPER.contains(&(found.f_type as u32)))
}

/// A new private folder that can hold one, in the roomiest temporary place, and the bytes that are free there.
pub fn elsewhere() -> Result<(PathBuf, u64)> {
    let places = std::env::var_os("XDG_RUNTIME_DIR")
        .map(PathBuf::from)
        .into_iter()
        .chain(["/dev/shm", "/tmp", "/var/tmp"].map(Into::into));
    let usable = places.filter(|place| can_hold(place)).filter_map(|place| {
        let private = std::os::unix::fs::PermissionsExt::from_mode(0o700);
        let folder = tempfile::Builder::new()
            .prefix("blindado-view-")
            .permissions(private)
            .tempdir_in(place.canonicalize().ok()?)
            .ok()?;
        setxattr(folder.path(), "user.blindado", b"", XattrFlags::empty()).ok()?;
        let disk = statfs(folder.path()).ok()?;
        Some((folder, disk.f_bavail * disk.f_bsize as u64))
    });
    let (folder, free) = usable.max_by_key(|(_, free)| *free).context(
        "the state folder is on a file system that cannot keep a staged view, and so is each temporary one. Fix: set \
         XDG_STATE_HOME to a local folder, which in a container is a volume; or use --live",
    )?;
    Ok((folder.keep(), free))
}
