//! The overlay of a staged view, and the places where there can be none.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use rustix::fs::XattrFlags;

use super::masks::{self, StandIns};
use super::survey::Survey;
use crate::base::git_config as config;
use crate::base::text::{self, printable_path};
use crate::policy::secrets::git_config;

const INSTEAD: &str = "use --live, which needs no overlay";
const ROOMY: u64 = 1 << 30;

/// Refuses a project that an overlay would show wrongly, or that could not be changed through one.
pub fn check(survey: &mut Survey) -> Result<()> {
    if let Some(mounted) = survey.mount_points.first() {
        bail!(
            "a staged view cannot show the mount at {}; {INSTEAD}",
            printable_path(mounted)
        );
    }
    let (uid, gid) = (rustix::process::geteuid(), rustix::process::getegid());
    for root in survey
        .roots
        .iter()
        .filter(|root| root.is_tree && !uid.is_root())
    {
        let folder = root.path.metadata()?;
        ensure!(
            (folder.uid(), folder.gid()) == (uid.as_raw(), gid.as_raw()),
            "{} belongs to another user or group than yours, so a staged view cannot change its files; {INSTEAD}",
            printable_path(&root.path)
        );
    }
    if let Some(folder) = survey.foreign.iter().min() {
        survey.warnings.push(format!(
            "{} belongs to another user or group, so a staged view cannot change it; if the agent must, use --live",
            printable_path(folder)
        ));
    }
    Ok(())
}

/// The folder for a run's overlays.
pub fn place(
    run: &crate::host::runs::Run,
    warnings: &mut Vec<String>,
) -> Result<std::path::PathBuf> {
    if !crate::cage::upper::can_hold(&run.dir) {
        let (folder, free) = crate::cage::upper::elsewhere()?;
        std::os::unix::fs::symlink(&folder, run.view_folder())?;
        warnings.extend((free < ROOMY).then(|| format!(
            "the state folder cannot hold an overlay, so the agent's changes wait in {}, where {} are free; put XDG_STATE_HOME on a volume for more",
            printable_path(folder.parent().unwrap_or(&folder)),
            bytesize::ByteSize(free)
        )));
    }
    Ok(run.view_folder())
}

pub fn make_store(root: &Path, store: &Path, layer: &StandIns) -> Result<()> {
    layer.give(store)?;
    for folder in ["upper", "work"].map(|name| store.join(name)) {
        fs::create_dir(&folder)?;
        layer.give(&folder)?;
    }
    rustix::fs::setxattr(store, "user.blindado", b"", XattrFlags::empty()).with_context(|| {
        format!(
            "{} is on a filesystem without extended attributes; set XDG_STATE_HOME to a folder on another, or {INSTEAD}",
            printable_path(store)
        )
    })?;
    masks::copy_looks(root, &store.join("upper"))
}

/// Gives the agent's version of a git config the tokens that it was shown without.
pub fn restore_tokens(real: &Path, upper: &Path, below: &Path) -> Result<()> {
    let edited = upper.canonicalize()?.join(below);
    // No process of the cage is left to change what this finds.
    ensure!(
        edited.canonicalize()? == edited && edited.metadata()?.nlink() == 1,
        "a link would carry the tokens elsewhere"
    );
    let read = |path| text::read_bytes(path, config::SIZE_LIMIT);
    Ok(fs::write(
        &edited,
        git_config::restore(&read(real)?, &read(&edited)?)?,
    )?)
}
