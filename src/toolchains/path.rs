//! From the folders on the owner's PATH to the installations that they belong to.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use super::{Catalogue, folder_in};
use crate::cage::program::Programs;

/// A folder with more entries is shown, but its links are not followed further.
const MAX_ENTRIES: usize = 5000;

struct Search<'a, 'b> {
    catalogue: &'a Catalogue,
    home: &'a Path,
    programs: &'a mut Programs<'b>,
    installations: Vec<PathBuf>,
}

/// Returns the installations that are shown whole.
pub fn show_all(catalogue: &Catalogue, home: &Path, programs: &mut Programs<'_>) -> Vec<PathBuf> {
    let mut search = Search {
        catalogue,
        home,
        programs,
        installations: Vec::new(),
    };
    for folder in std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()) {
        search.folder_on_path(&folder);
    }
    for root in catalogue
        .homes
        .iter()
        .filter_map(|variable| folder_in(variable))
    {
        search.installation(&root);
    }
    search.installations
}

impl Search<'_, '_> {
    fn folder_on_path(&mut self, folder: &Path) {
        if is_windows_drive(folder) {
            return;
        }
        // In a folder that the agent writes, such as an active .venv, links mean nothing.
        let Some(real) = self
            .programs
            .show(folder)
            .filter(|real| !self.programs.is_system(real))
        else {
            return;
        };
        self.surroundings(&real);
        for entry in real
            .read_dir()
            .into_iter()
            .flatten()
            .flatten()
            .take(MAX_ENTRIES)
        {
            let is_program = |path: &Path| {
                path.metadata()
                    .is_ok_and(|found| found.is_file() && found.permissions().mode() & 0o111 != 0)
            };
            if entry.file_type().is_ok_and(|kind| kind.is_symlink())
                && is_program(&entry.path())
                && let Some(program) = self.programs.show(&entry.path())
                && let Some(bin) = program.parent().filter(|bin| *bin != real)
            {
                self.surroundings(bin);
            }
        }
    }

    /// Shows what the programs in this folder need around them.
    fn surroundings(&mut self, bin: &Path) {
        let Some(root) = bin.parent().filter(|_| !self.programs.is_system(bin)) else {
            return;
        };
        // These hold much that is no tool's.
        if self.home.starts_with(root) || root == self.home.join(".local") {
            return;
        }
        if bin.ends_with("shims") {
            self.show_whole(root);
        } else if (bin.ends_with("bin") || bin.ends_with("condabin")) && !self.installation(root) {
            for name in &self.catalogue.beside {
                self.programs.show(&root.join(name));
            }
        }
    }

    fn installation(&mut self, root: &Path) -> bool {
        let marked = self
            .catalogue
            .markers
            .iter()
            .any(|marker| root.join(marker).exists());
        if marked {
            self.show_whole(root);
        }
        marked
    }

    fn show_whole(&mut self, root: &Path) {
        let Some(real) = self
            .programs
            .show(root)
            .filter(|real| !self.installations.contains(real))
        else {
            return;
        };
        self.installations.push(real.clone());
        // A virtual environment links to an interpreter elsewhere.
        if let Some(python) = self.programs.show(&real.join("bin/python3"))
            && let Some(bin) = python.parent().filter(|bin| !bin.starts_with(&real))
        {
            self.surroundings(bin);
        }
    }
}

/// WSL puts Windows' folders on PATH; their programs cannot run in a cage.
fn is_windows_drive(folder: &Path) -> bool {
    folder
        .strip_prefix("/mnt")
        .ok()
        .and_then(|rest| rest.iter().next())
        .is_some_and(|drive| drive.len() == 1)
}
