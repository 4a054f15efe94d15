//! What runs by itself among the dependencies that a run has installed. They land, and no diff shows their text.

use std::path::Path;

use super::record::{Area, Change, Record};
use crate::base::text;
use crate::host::workspace::view::runners;

const MOST_NAMED: usize = 10;
const MAX_FILE: u64 = 1 << 20;

/// A line for each such file, as the project has it now.
pub fn lines(record: &Record) -> Vec<String> {
    let installed = record.changes.iter().filter(|change| {
        change.area == Area::BuildOutput && change.after.is_some() && !change.keeps_content()
    });
    let line = |change: &Change| {
        let name = record.name(&change.path);
        Some(format!("runs by itself: {}, {}", name, occasion(change)?))
    };
    let mut lines = Vec::from_iter(installed.filter_map(line));
    if let Some(more @ 1..) = lines.len().checked_sub(MOST_NAMED) {
        lines.splice(MOST_NAMED.., [format!("runs by itself: {more} more")]);
    }
    lines
}

fn occasion(change: &Change) -> Option<&'static str> {
    let (path, name) = (&change.path, change.path.file_name()?.to_str()?);
    let (folder, read) = (path.parent()?, || {
        text::read(path, MAX_FILE).unwrap_or_default()
    });
    let is_package = |folder: &Path| {
        folder
            .ancestors()
            .skip(1)
            .take(2)
            .any(|above| above.ends_with("node_modules"))
    };
    let imports = || {
        read()
            .lines()
            .any(|line| line.starts_with("import ") || line.starts_with("import\t"))
            || !path.is_file()
    };
    match name {
        _ if folder.ends_with("site-packages")
            && (name.ends_with(".pth") && imports() || name.contains("customize")) =>
        {
            Some("whenever Python starts")
        }
        _ if folder.ends_with("venv/bin") || folder.ends_with(".venv/bin") => match name {
            _ if name.starts_with("activate") && change.before.is_some() => {
                Some("when you activate the environment")
            }
            _ if name.starts_with("python") && !path.is_symlink() && !name.contains('-') => {
                Some("in the place of Python")
            }
            _ => None,
        },
        "package.json" if is_package(folder) => {
            let scripts = serde_json::from_str::<serde_json::Value>(
                &Some(read()).filter(|text| text.contains("install\""))?,
            )
            .ok()?;
            let is_run =
                |name: &&str| name.ends_with("install") && scripts["scripts"][name].is_string();
            runners::INSTALL_SCRIPTS
                .iter()
                .any(is_run)
                .then_some("at `npm rebuild` or the next install")
        }
        _ => None,
    }
}
