//! Which of a project's files the owner has read and accepted, by their hashes.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::layer::{Layer, MAX_BYTES};
use super::path::collapse;
use super::{Verdict, profile};
use crate::base::dirs::{self, Dirs};
use crate::base::{text, token};

pub const PROJECT_FILE: &str = "blindado.toml";
/// The project's other files that can start programs or widen a run.
const OTHER_FILES: [&str; 1] = [".mcp.json"];
const VERSION: u32 = 1;

#[derive(Default, Deserialize, Serialize)]
struct Record {
    version: u32,
    /// SHA-256, by path.
    files: BTreeMap<String, String>,
}

fn record_path(dirs: &Dirs, project: &Path) -> PathBuf {
    dirs.project_state(project).join("trust.json")
}

fn entry(project: &Path, file: &Path) -> String {
    let file = file.strip_prefix(project).unwrap_or(file);
    file.to_string_lossy().into_owned()
}

/// Whether the owner trusted `file` with exactly these contents. Use the same bytes afterwards.
pub fn is_trusted(dirs: &Dirs, project: &Path, file: &Path, contents: &[u8]) -> Result<bool> {
    let path = record_path(dirs, project);
    let text = match text::read(&path, MAX_BYTES) {
        Err(error) if text::is_not_found(&error) => return Ok(false),
        text => text?,
    };
    let unreadable = || {
        format!(
            "cannot use {}; `blindado trust` writes it anew",
            path.display()
        )
    };
    let record: Record = serde_json::from_str(&text).with_context(unreadable)?;
    ensure!(record.version == VERSION, unreadable());
    Ok(record.files.get(&entry(project, file)) == Some(&token::sha256(contents)))
}

/// Trusts exactly these files, with these contents, and no others.
pub fn record(dirs: &Dirs, project: &Path, files: &[(PathBuf, Vec<u8>)]) -> Result<()> {
    let hashed = |(file, bytes): &(PathBuf, Vec<u8>)| (entry(project, file), token::sha256(bytes));
    let record = Record {
        version: VERSION,
        files: files.iter().map(hashed).collect(),
    };
    dirs::create_private(&dirs.project_state(project))?;
    dirs::write_private(
        &record_path(dirs, project),
        &serde_json::to_vec_pretty(&record)?,
    )
}

/// One of the project's files, as it was read.
pub(super) struct ProjectFile {
    pub path: PathBuf,
    pub bytes: Vec<u8>,
    pub layer: Layer,
}

/// The project's blindado.toml and the policy files that it names.
pub(super) fn policy_files(project: &Path) -> Result<Vec<ProjectFile>> {
    let read = |path: PathBuf| -> Result<ProjectFile> {
        let origin = text::printable_path(&path);
        let bytes = text::read_bytes(&path, MAX_BYTES)?;
        let layer = Layer::parse(&text::decode(&bytes).context(origin.clone())?, &origin)?;
        Ok(ProjectFile { path, bytes, layer })
    };
    let mut main = match read(project.join(PROJECT_FILE)) {
        Err(error) if text::is_not_found(&error) => return Ok(Vec::new()),
        main => main?,
    };
    let source = main.layer.source("policy");
    let named = std::mem::take(&mut main.layer.flags.policy);
    ensure!(named.len() <= 16, "{source}: more than 16 policy files");
    let mut files = vec![main];
    for path in named {
        let path = collapse(project, &path);
        ensure!(
            super::disk::real_path(&path).starts_with(project),
            "{source}: a project can name only policy files of its own"
        );
        files.push(read(path).context(source.clone())?);
    }
    Ok(files)
}

/// The files that `blindado trust` covers, with their contents.
pub fn project_files(project: &Path) -> Result<Vec<(PathBuf, Vec<u8>)>> {
    let policies = policy_files(project)?.into_iter();
    let mut files: Vec<_> = policies.map(|file| (file.path, file.bytes)).collect();
    for name in OTHER_FILES {
        let path = project.join(name);
        match text::read_bytes(&path, MAX_BYTES) {
            Err(error) if text::is_not_found(&error) => {}
            bytes => files.push((path, bytes?)),
        }
    }
    Ok(files)
}

/// What is left of an untrusted layer, which is only what tightens, and the names of the rest.
pub(super) fn only_tighten(mut layer: Layer, current: &str) -> (Layer, Vec<String>) {
    let mut kept = Layer::named(&layer.origin);
    let harmless = [
        "version", "profile", "extends", "policy", "names", "rule", "test",
    ];
    let keys = layer.keys().filter(|key| !harmless.contains(key));
    let mut ignored: Vec<_> = keys.map(str::to_owned).collect();
    ignored.extend(layer.sections.keys().map(|name| format!("[{name}]")));

    let rank = |name| (profile::BUILT_IN.iter()).position(|p| *p == profile::canonical(name));
    if let Some(wanted) = &layer.flags.profile {
        match rank(wanted).zip(rank(current)) {
            Some((new, old)) if new <= old => kept.flags.profile = Some(wanted.clone()),
            _ => ignored.push(format!("profile {wanted}")),
        }
    }

    let names = &mut layer.names;
    let mut loosens = !names.build.is_empty() || !names.public.is_empty();
    for (list, kept) in [
        (&mut names.secret, &mut kept.names.secret),
        (&mut names.key, &mut kept.names.key),
        (&mut names.protected, &mut kept.names.protected),
    ] {
        // Hiding one of the system's own files could switch off the hook.
        kept.extend(list.extract_if(.., |name| !name.starts_with('!') && stays_near(name)));
        loosens |= !list.is_empty();
    }
    ignored.extend(loosens.then(|| "part of [names]".to_owned()));

    for (mut spec, source) in layer.rules {
        if spec.verdict == Some(Verdict::Permit) {
            ignored.push(format!("the permit {}", spec.name.unwrap_or(source)));
            continue;
        }
        if !spec.approvers.is_empty() {
            ignored.push("approvers".to_owned());
        }
        // A remedy is advice that the owner might follow, so it needs trust too.
        (spec.approvers, spec.remediation) = Default::default();
        kept.rules.push((spec, format!("{source} (untrusted)")));
    }
    kept.tests = layer.tests;
    ignored.dedup();
    (kept, ignored)
}

/// Whether a name matches at any depth, or at a place in the project or the home.
fn stays_near(name: &str) -> bool {
    let near = |name: &str| !name.starts_with('/') && !name.contains("..");
    let mut all_near = true;
    let expanded = super::glob::for_alternatives(name, |name| {
        all_near &= near(name);
        Ok(())
    });
    expanded.is_ok() && all_near
}
