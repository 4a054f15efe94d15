//! An agent's state: the cage's own folder for each project, with the owner's settings shown in it.
//!
//! The agent writes that folder, so nothing in it is followed or trusted here.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::Value;

use super::settings::Format;
use super::template::{self, Edit, Facts, Start, Template};
use super::{preset, settings};
use crate::base::dirs::{Dirs, write_private};
use crate::base::folder::Folder;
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
    /// More of that folder to show read-only, by relative path.
    pub also_shown: Vec<PathBuf>,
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
            also_shown: Vec::new(),
        }
    }

    /// The owner's entries that exist, each by its name and its real path.
    fn shown(&self) -> impl Iterator<Item = (&Path, PathBuf)> {
        let listed = || self.preset.shown.iter().map(Path::new);
        let is_free = move |path: &&Path| {
            let mut own = listed().chain(self.preset.files.iter().map(|file| file.name.as_ref()));
            !own.any(|name| path.starts_with(name))
                && !(self.also_shown.iter()).any(|other| other != path && path.starts_with(other))
        };
        let names = listed().chain(self.also_shown.iter().map(AsRef::as_ref).filter(is_free));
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
        // A mount point cannot be renamed, so no run can put a folder of its own above what another is shown.
        // Only the preset's names count: they are the same in every run, so none can swap one for a link.
        let names = self.shown().map(|(name, _)| name).chain(self.absent());
        let names =
            names.filter(|name| self.preset.shown.iter().any(|own| *name == Path::new(own)));
        let above = names.flat_map(|name| name.ancestors().skip(1));
        let above = BTreeSet::from_iter(
            above.filter(|name| !self.preset.read_only && *name != Path::new("")),
        );
        mounts.extend(above.into_iter().map(|name| Mount::Bind {
            source: self.on_host.join(name),
            target: self.in_cage.join(name),
            access: Access::ReadWrite,
        }));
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
        mounts.extend(self.absent().map(|name| {
            match (self.in_cage.join(name), name.extension()) {
                (target, None) => Mount::Scratch { target },
                (target, Some(_)) => Mount::File {
                    target,
                    contents: Vec::new(),
                },
            }
        }));
        let fixed = self.preset.files.iter().filter(|file| file.read_only);
        mounts.extend(fixed.map(|file| Mount::Pin {
            target: self.in_cage.join(&file.name),
        }));
        mounts
    }

    /// Moves whatever does not last out of the cage's sight. The latest of each name is kept there.
    pub fn sweep(&self, has_company: bool) -> Result<()> {
        let Some(lasting) = &self.preset.lasting else {
            return Ok(());
        };
        let (aside, in_use) = (
            self.record("swept"),
            self.preset.in_use.iter().filter(|_| has_company),
        );
        let mut kept = Vec::from_iter(
            lasting
                .iter()
                .chain(in_use)
                .chain(self.preset.files.iter().map(|file| &file.name))
                .cloned(),
        );
        // A mount point is in use by the other runs, and whatever is in it is covered.
        let shown = self.shown().map(|(name, _)| name).chain(self.absent());
        kept.extend(shown.filter_map(|name| Some(name.iter().next()?.to_str()?.to_owned())));
        for entry in self.on_host.read_dir().into_iter().flatten().flatten() {
            if !kept.iter().any(|pattern| {
                crate::policy::names_match(pattern, &entry.file_name().to_string_lossy())
            }) {
                crate::base::dirs::create_private(&aside)?;
                let _ = crate::base::erase::erase(&aside.join(entry.file_name()));
                // Another run's start may have moved it already.
                fs::rename(entry.path(), aside.join(entry.file_name()))
                    .or_else(|_| crate::base::erase::erase(&entry.path()))?;
            }
        }
        Ok(())
    }

    /// What the agent would obey, and the owner does not have. Each run gets an empty one of its own, so that
    /// it cannot be planted for another.
    fn absent(&self) -> impl Iterator<Item = &Path> {
        let covered = self
            .preset
            .shown
            .iter()
            .filter(|_| self.preset.lasting.is_some() && !self.preset.read_only);
        covered.map(Path::new).filter(|name| {
            !self.owners.join(name).exists() && name.extension().is_none_or(|end| end == "md")
        })
    }

    pub fn prepare(&self, facts: &Facts) -> Result<()> {
        let folder = Folder::open(&self.on_host)?;
        for (name, source) in self.shown() {
            if source.is_file() && name.iter().count() == 1 && folder.file(name).is_none() {
                clear(&self.on_host.join(name))?;
            }
            folder.make_mount_point(name, source.is_dir())?;
        }
        for name in self.absent() {
            folder.make_mount_point(name, name.extension().is_none())?;
        }
        let files = template::by_file(&self.preset.files);
        files.iter().try_for_each(|file| self.write(file, facts))
    }

    fn write(&self, file: &[&Template], facts: &Facts) -> Result<()> {
        let name = &file[0].name;
        let (path, owners) = (self.on_host.join(name), self.owners.join(name));
        let present = read_own(&path);
        let mut facts = facts.clone();
        let start = if file.iter().any(|step| step.from_owner) {
            facts.edits.extend(self.kept(file, present.as_deref())?);
            Start::Owner(settings::read_optional(&owners)?.unwrap_or_default())
        } else {
            Start::Cage(
                present
                    .clone()
                    .map(|text| self.inert(name, text))
                    .unwrap_or_default(),
            )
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

    /// Under a list of what lasts, a file of settings keeps only its switches, counters and short words. A
    /// server or a variable would need a table or a list.
    fn inert(&self, name: &str, text: String) -> String {
        let is_passing = (self.preset.lasting.as_ref())
            .is_some_and(|lasting| !lasting.iter().any(|kept| kept == name));
        let Some(mut table) = Format::Json
            .parse(text.clone())
            .ok()
            .filter(|_| is_passing && Format::of(name) == Format::Json)
        else {
            return text;
        };
        table.retain(|_, value| match value {
            Value::Object(counters) => counters.values().all(Value::is_number),
            Value::String(word) => word.len() <= 100 && !word.contains([' ', '/']),
            other => !other.is_array(),
        });
        format!("{:#}", Value::from(table))
    }

    /// The choices that were made in a cage, such as that of a model. Only short, plain values last, so
    /// that the agent cannot leave itself a command.
    fn kept(&self, file: &[&Template], present: Option<&str>) -> Result<Vec<Edit>> {
        let (name, keys) = (&file[0].name, || file.iter().flat_map(|step| &step.keep));
        if keys().next().is_none() {
            return Ok(Vec::new());
        }
        let owners = settings::read_table(&self.owners.join(name))?;
        let now = Value::from_iter(keys().map(|key| (key, owners[key].clone())));
        let record = self.record(&format!("{name}.owners.json"));
        let before = settings::read_table(&record).unwrap_or_default();
        if before != now {
            write_private(&record, now.to_string().as_bytes())?;
        }
        let Some(cages) = present.and_then(|text| Format::of(name).parse(text.into()).ok()) else {
            return Ok(Vec::new());
        };
        let is_plain = |value: &Value| match value {
            Value::String(text) => text.len() <= 200 && text.chars().all(|c| c.is_ascii_graphic()),
            other => !other.is_array() && !other.is_object(),
        };
        let unchanged = keys().filter(|&key| before.get(key) == now.get(key));
        let chosen = unchanged.map(|key| Edit::new(name, &[key], cages.get(key).cloned().into()));
        Ok(chosen.filter(|edit| is_plain(&edit.value)).collect())
    }

    /// A file of blindado's about this state, which the cage does not see.
    pub fn record(&self, name: &str) -> PathBuf {
        self.on_host.with_added_extension(name)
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
