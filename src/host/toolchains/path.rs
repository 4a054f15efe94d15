//! From the folders on the owner's PATH to the installations that they belong to.

use std::ffi::OsStr;
use std::fs::DirEntry;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use super::catalogue::{Catalogue, path_in};
use crate::cage::program::{self, Programs};

/// The one system folder in which people put links to their own programs.
const LOCAL_BIN: &str = "/usr/local/bin";
const VENV: &str = "pyvenv.cfg";

#[derive(Default)]
pub struct Found {
    /// The folders on PATH and the installations that are shown whole, the system's left out.
    pub folders: Vec<PathBuf>,
    /// Whatever may have an installation's settings in it.
    pub installations: Vec<PathBuf>,
}

pub struct Search<'a, 'b> {
    catalogue: &'a Catalogue,
    programs: &'a mut Programs<'b>,
    seen: Vec<PathBuf>,
    found: Found,
}

impl<'a, 'b> Search<'a, 'b> {
    pub fn new(catalogue: &'a Catalogue, programs: &'a mut Programs<'b>) -> Self {
        Self {
            catalogue,
            programs,
            seen: Vec::new(),
            found: Found::default(),
        }
    }

    pub fn finish(mut self, command: Option<&OsStr>) -> Found {
        for folder in std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()) {
            self.folder_on_path(&folder);
        }
        let homes = self.catalogue.homes.iter().filter_map(|name| path_in(name));
        let commands_root = command
            .and_then(program::find)
            .and_then(|program| Some(program.ancestors().nth(2)?.to_owned()));
        for root in homes.chain(commands_root) {
            self.installation(&root);
        }
        self.found
    }

    fn folder_on_path(&mut self, folder: &Path) {
        if is_windows_drive(folder) {
            return;
        }
        // Nothing comes of a folder that the agent writes, such as an active .venv.
        let Some(real) = self.programs.show(folder) else {
            return;
        };
        let is_system = self.programs.is_system(&real);
        self.surroundings(&real);
        if is_system && real != Path::new(LOCAL_BIN) || self.found.folders.contains(&real) {
            return;
        }
        for link in entries(&real).filter(is_link) {
            let is_program = (link.path().metadata())
                .is_ok_and(|found| found.is_file() && found.permissions().mode() & 0o111 != 0);
            if is_program
                && let Some(program) = self.programs.show(&link.path())
                && let Some(bin) = program.parent()
            {
                self.surroundings(bin);
            }
        }
        self.found.folders.extend((!is_system).then_some(real));
    }

    /// Shows what the programs in this real folder need around them.
    fn surroundings(&mut self, bin: &Path) {
        let Some(root) = bin.parent().filter(|root| !self.programs.is_too_wide(root)) else {
            return;
        };
        if self.seen.iter().any(|seen| seen == bin) {
            return;
        }
        self.seen.push(bin.to_owned());
        if self.programs.is_system(root) {
            self.settings_of(root);
        } else if bin.ends_with("shims") && has_any(root, &self.catalogue.managers) {
            self.whole(root);
        } else if (bin.ends_with("bin") || bin.ends_with("condabin")) && !self.installation(root) {
            self.parts(root);
        }
    }

    /// Shows `root` if it is an installation.
    fn installation(&mut self, root: &Path) -> bool {
        if root.join(VENV).exists() {
            self.virtual_environment(root);
        } else if has_any(root, &self.catalogue.markers) {
            self.whole(root);
        } else {
            return false;
        }
        true
    }

    fn virtual_environment(&mut self, root: &Path) {
        let Some(bin) = self.programs.show(&root.join("bin")) else {
            return;
        };
        self.parts(root);
        self.found.installations.push(root.to_owned());
        // It links to an interpreter elsewhere.
        if let Some(python) = self.programs.show(&bin.join("python3"))
            && let Some(elsewhere) = python.parent().filter(|folder| *folder != bin)
        {
            self.surroundings(elsewhere);
        }
    }

    /// Shows the Python of a virtual environment in the project, which need not be on PATH. The project
    /// chooses the place, so nothing is shown but an installation of Python.
    pub fn interpreter_of(&mut self, environment: &Path) {
        let Ok(python) = environment.join("bin/python").canonicalize() else {
            return;
        };
        let has_library = |root: &&Path| {
            entries(&root.join("lib")).any(|version| version.path().join("os.py").is_file())
        };
        let Some(root) = python
            .ancestors()
            .nth(2)
            .filter(|root| !self.programs.is_system(root))
            .filter(has_library)
        else {
            return;
        };
        // The links on the way, such as uv's from a minor version to its latest patch, are shown too.
        let first = environment
            .join("bin/python")
            .read_link()
            .ok()
            .filter(|to| to.is_absolute());
        if python.parent().is_some_and(|bin| bin.ends_with("bin"))
            && !self.programs.is_too_wide(root)
        {
            self.programs.show(&root.join("bin"));
            self.parts(root);
            first.iter().for_each(|link| drop(self.programs.show(link)));
        }
    }

    fn parts(&mut self, root: &Path) {
        let Some(root) = self.programs.resolve(root) else {
            return;
        };
        for name in &self.catalogue.beside {
            let part = root.join(name);
            // A link may lead to any folder of the owner's.
            if (self.programs.resolve(&part)).is_some_and(|real| real.starts_with(&root)) {
                self.programs.show(&part);
            }
        }
    }

    pub fn whole(&mut self, root: &Path) {
        if let Some(real) = self.programs.show(root)
            && self.settings_of(&real)
        {
            self.found.folders.push(real);
        }
    }

    /// Notes an installation and those in it. Returns whether it is new.
    fn settings_of(&mut self, root: &Path) -> bool {
        if self.found.installations.iter().any(|known| known == root) {
            return false;
        }
        self.found.installations.push(root.to_owned());
        for folder in &self.catalogue.nested {
            for version in entries(&root.join(folder)) {
                // As `rustup toolchain link` makes them.
                if is_link(&version) {
                    self.installation(&version.path());
                } else {
                    self.settings_of(&version.path());
                }
            }
        }
        true
    }
}

pub fn entries(folder: &Path) -> impl Iterator<Item = DirEntry> + use<> {
    folder.read_dir().into_iter().flatten().flatten()
}

fn is_link(entry: &DirEntry) -> bool {
    entry.file_type().is_ok_and(|kind| kind.is_symlink())
}

fn has_any(root: &Path, names: &[String]) -> bool {
    names.iter().any(|name| root.join(name).exists())
}

/// WSL puts Windows' folders on PATH; their programs cannot run in a cage.
fn is_windows_drive(folder: &Path) -> bool {
    folder
        .strip_prefix("/mnt")
        .ok()
        .and_then(|rest| rest.iter().next())
        .is_some_and(|drive| drive.len() == 1)
}
