//! Replacing a file in one step, so that a reader sees all of the old content or all of the new.

use std::fs::{File, Permissions};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result};

/// The permission bits of the new file.
#[derive(Clone, Copy)]
pub enum Mode {
    Exactly(u32),
    /// These bits, less those of the umask.
    Masked(u32),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Durability {
    /// The file and its folder are synced, so that the new content survives a power cut.
    Synced,
    /// For what can be made again. A power cut may leave the file empty.
    Unsynced,
}

/// Writes a temporary file and renames it to `path`. A link there is replaced, not followed.
pub fn replace(path: &Path, contents: &[u8], mode: Mode, durability: Durability) -> Result<()> {
    let path = std::path::absolute(path)?;
    let folder = path.parent().context("it has no folder")?;
    let (Mode::Exactly(bits) | Mode::Masked(bits)) = mode;
    let permissions = Permissions::from_mode(bits);
    let mut file = tempfile::Builder::new()
        .permissions(permissions.clone())
        .tempfile_in(folder)?;
    file.write_all(contents)?;
    if let Mode::Exactly(_) = mode {
        file.as_file().set_permissions(permissions)?;
    }
    if durability == Durability::Unsynced {
        file.persist(&path)?;
        return Ok(());
    }
    file.as_file().sync_all()?;
    file.persist(&path)?;
    match File::open(folder).and_then(|folder| folder.sync_all()) {
        // Some filesystems cannot sync a folder, and a folder may be writable but not readable.
        Err(e)
            if matches!(
                e.kind(),
                ErrorKind::InvalidInput | ErrorKind::PermissionDenied
            ) =>
        {
            Ok(())
        }
        synced => Ok(synced?),
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn a_link_is_replaced_and_no_temporary_file_is_left() {
        for durability in [Durability::Synced, Durability::Unsynced] {
            let folder = tempfile::tempdir().unwrap();
            let [link, target, taken] = ["link", "target", "taken"].map(|n| folder.path().join(n));
            fs::write(&target, "old").unwrap();
            std::os::unix::fs::symlink(&target, &link).unwrap();
            replace(&link, b"new", Mode::Exactly(0o666), durability).unwrap();
            assert_eq!(fs::read(&link).unwrap(), b"new");
            assert_eq!(fs::read(&target).unwrap(), b"old");
            assert_eq!(link.metadata().unwrap().permissions().mode() & 0o777, 0o666);

            fs::create_dir(&taken).unwrap();
            assert!(replace(&taken, b"new", Mode::Masked(0o600), durability).is_err());
            assert_eq!(folder.path().read_dir().unwrap().count(), 3);
        }
    }
}
