//! An agent's state: the cage's own folder for each project, with the owner's settings shown in it.
//!
//! The agent writes that folder, so nothing in it is followed or trusted here.

use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::template::{self, Facts, Start, Template};
use super::{preset, settings};
use crate::base::dirs::{Dirs, create_private, write_private};
use crate::cage::mounts::{Access, Mount};

const MAX_FILE: u64 = 64 << 20;
/// The most memory that such a file may take once it is parsed.
const MAX_WEIGHT: usize = 256 << 20;

pub struct State {
    preset: preset::State,
    pub on_host: PathBuf,
    pub in_cage: PathBuf,
    /// The folder that the agent uses outside a cage.
    pub owners: PathBuf,
}

impl State {
    pub fn new(dirs: &Dirs, on_host: PathBuf, preset: preset::State) -> Self {
        let in_cage = dirs.home.join(&preset.folder);
        let moved = preset.variable.as_ref().and_then(|variable| {
            let (name, below) = variable.split_once('/').unwrap_or((variable, ""));
            let folder = PathBuf::from(std::env::var_os(name)?);
            folder.is_absolute().then(|| folder.join(below))
        });
        Self {
            preset,
            on_host,
            owners: moved.unwrap_or_else(|| in_cage.clone()),
            in_cage,
        }
    }

    /// The owner's entries that exist, each by its name and its real path.
    fn shown(&self) -> impl Iterator<Item = (&String, PathBuf)> {
        let names = self.preset.shown.iter();
        names.filter_map(|name| Some((name, self.owners.join(name).canonicalize().ok()?)))
    }

    pub fn mounts(&self, show: &mut dyn FnMut(&Path)) -> Vec<Mount> {
        let mut mounts = vec![Mount::Bind {
            source: self.on_host.clone(),
            target: self.in_cage.clone(),
            access: match self.preset.read_only {
                true => Access::ReadOnly,
                false => Access::ReadWrite,
            },
        }];
        for (name, source) in self.shown() {
            let entries = source.read_dir().into_iter().flatten().flatten();
            entries
                .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_symlink()))
                .for_each(|link| show(&link.path()));
            mounts.push(Mount::Bind {
                source,
                target: self.in_cage.join(name),
                access: Access::ReadOnly,
            });
        }
        let fixed = self.preset.files.iter().filter(|file| file.read_only);
        mounts.extend(fixed.map(|file| Mount::Pin {
            target: self.in_cage.join(&file.name),
        }));
        mounts
    }

    pub fn prepare(&self, facts: &Facts) -> Result<()> {
        for (name, source) in self.shown() {
            let place = self.on_host.join(name);
            let fits = place
                .symlink_metadata()
                .is_ok_and(|found| !found.is_symlink() && found.is_dir() == source.is_dir());
            if !fits {
                clear(&place)?;
                if source.is_dir() {
                    create_private(&place)?
                } else {
                    write_private(&place, b"")?
                }
            }
        }
        let files = template::by_file(&self.preset.files);
        files.iter().try_for_each(|file| self.write(file, facts))
    }

    fn write(&self, file: &[&Template], facts: &Facts) -> Result<()> {
        let name = &file[0].name;
        let (path, owners) = (self.on_host.join(name), self.owners.join(name));
        let present = read_own(&path);
        let start = if file.iter().any(|step| step.from_owner) {
            Start::Owner(settings::read_optional(&owners)?.unwrap_or_default())
        } else {
            Start::Cage(present.clone().unwrap_or_default())
        };
        let wanted = facts.render(file, start);
        let wanted = wanted.with_context(|| owners.display().to_string())?;
        let needs_mount_point = file.iter().any(|step| step.read_only);
        match wanted.or(needs_mount_point.then(String::new)) {
            None => Ok(clear(&path)?),
            // Another run may be using the file.
            wanted if wanted == present => Ok(()),
            Some(wanted) => {
                if path.symlink_metadata().is_ok_and(|found| found.is_dir()) {
                    clear(&path)?;
                }
                write_private(&path, wanted.as_bytes())
            }
        }
    }
}

fn read_own(path: &Path) -> Option<String> {
    let file = File::options()
        .read(true)
        .custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK)
        .open(path)
        .ok()?;
    file.metadata().ok().filter(fs::Metadata::is_file)?;
    let mut text = String::new();
    file.take(MAX_FILE).read_to_string(&mut text).ok()?;
    (crate::base::json::weight(text.as_bytes()) <= MAX_WEIGHT).then_some(text)
}

fn clear(path: &Path) -> std::io::Result<()> {
    match path.symlink_metadata() {
        Ok(found) if found.is_dir() => fs::remove_dir_all(path),
        Ok(_) => fs::remove_file(path),
        Err(_) => Ok(()),
    }
}
