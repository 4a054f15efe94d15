//! With `dependencies = "cage"`: the cage's own `node_modules` and `.venv`, which the host never gets.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::survey::Survey;
use crate::base::dirs::{self, Dirs};
use crate::base::erase::erase;
use crate::base::folder::Folder;
use crate::base::text::printable_path;
use crate::base::token;
use crate::cage::mounts::{Access, Mount};
use crate::host::config::OnDisk;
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
    survey: &Survey,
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
    let mount = |target: PathBuf| {
        let name = &token::sha256(target.as_os_str().as_encoded_bytes())[..16];
        let mut source = lasting.join(name);
        Folder::open(project)?.make(target.strip_prefix(project)?)?;
        // The owner's own install is the fresher one, once they have made another.
        let changed = |path: &Path| path.metadata().and_then(|found| found.modified()).ok();
        if changed(&source.with_extension("seeded")) < changed(&target) {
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
    folders.into_iter().map(mount).collect()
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
