//! With `dependencies = "cage"`: the cage's own `node_modules` and `.venv`, which the host never gets.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};

use super::survey::Survey;
use crate::base::dirs::{self, Dirs};
use crate::base::erase::erase;
use crate::base::folder::Folder;
use crate::base::text::printable_path;
use crate::base::token;
use crate::cage::mounts::{Access, Mount};
use crate::host::config::OnDisk;
use crate::host::workspace::settle::has_running;
use crate::policy::Policy;

const LIMIT: usize = 500;
const KINDS: [(&str, &str); 4] = [
    ("package.json", "node_modules"),
    ("pyproject.toml", ".venv"),
    ("requirements.txt", ".venv"),
    ("setup.cfg", ".venv"),
];

pub fn is_manifest(path: &Path) -> bool {
    KINDS.iter().any(|(manifest, _)| path.ends_with(manifest))
}

/// A mount for the folder beside each manifest. `run` is the folder of a run that must leave nothing to later ones.
pub fn mounts(
    dirs: &Dirs,
    policy: &Policy,
    survey: &mut Survey,
    run: Option<&Path>,
) -> Result<Vec<Mount>> {
    let project = &policy.subject.project;
    let beside = |manifest: &PathBuf| {
        Some(manifest.with_file_name(KINDS.iter().find(|(name, _)| manifest.ends_with(name))?.1))
    };
    let is_sample = |path: &PathBuf| {
        path.strip_prefix(project)
            .is_ok_and(crate::policy::secrets::content::is_sample)
    };
    let mut folders = Vec::from_iter(
        survey
            .manifests
            .iter()
            .filter_map(beside)
            .filter(|path| path.starts_with(project) && !path.is_symlink() && !is_sample(path)),
    );
    folders.sort();
    folders.dedup();
    ensure!(
        folders.len() <= LIMIT,
        "the project has more than {LIMIT} packages, too many for dependencies = \"cage\""
    );
    let lasting = dirs.project_state(project).join("dependencies");
    let mut notes = Vec::new();
    let mount = |target: PathBuf| {
        let name = &token::sha256(target.as_os_str().as_encoded_bytes())[..16];
        let mut source = lasting.join(name);
        Folder::open(project)?.make(target.strip_prefix(project)?)?;
        // The owner's own install is the fresher one, once they have made another.
        let seeded = changed(&source.with_extension("seeded"));
        if seeded < installed(&target)
            && (seeded.is_none() || !has_running(&dirs.project_state(project)))
        {
            notes.extend(seeded.map(|_| {
                let name = printable_path(target.strip_prefix(project).unwrap_or(&target));
                format!("you have changed {name}, so the cage's own copy is made anew from yours")
            }));
            copy(&target, &source, policy)
                .with_context(|| format!("cannot copy {} for the cage", printable_path(&target)))?;
            for secret in survey
                .masked
                .keys()
                .filter_map(|path| path.strip_prefix(&target).ok())
            {
                Folder::open(&source)?.remove(secret)?;
            }
            dirs::write_private(&source.with_extension("seeded"), b"")?;
        }
        if let Some(passing) = run.map(|run| run.join(name)) {
            copy(&source, &passing, policy)?;
            source = passing;
        }
        Ok(Mount::Bind {
            source,
            target,
            access: Access::ReadWrite,
        })
    };
    let mounts = folders.into_iter().map(mount).collect();
    survey.warnings.append(&mut notes);
    mounts
}

fn changed(path: &Path) -> Option<SystemTime> {
    path.symlink_metadata()
        .and_then(|found| found.modified())
        .ok()
}

/// When a package manager last wrote to the folder. A tool's cache in it does not count.
fn installed(folder: &Path) -> Option<SystemTime> {
    let pythons = folder
        .join("lib")
        .read_dir()
        .into_iter()
        .flatten()
        .flatten();
    let records = [
        ".package-lock.json",
        ".modules.yaml",
        ".yarn-integrity",
        ".yarn-state.yml",
    ]
    .map(|name| folder.join(name));
    let stamps = pythons
        .map(|python| python.path().join("site-packages"))
        .chain(records);
    stamps
        .filter_map(|path| changed(&path))
        .max()
        .or_else(|| changed(folder))
}

fn copy(from: &Path, to: &Path, policy: &Policy) -> Result<()> {
    erase(to)?;
    dirs::create_private(to.parent().context("no folder")?)?;
    let mut cp = Command::new("cp");
    let output = cp
        .args(["-a", "--reflink=auto", "-T"])
        .args([from, to])
        .env("PATH", policy.host_path())
        .output()?;
    ensure!(
        output.status.success(),
        "{:.200}",
        String::from_utf8_lossy(&output.stderr)
    );
    Ok(())
}
