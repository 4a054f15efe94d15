//! Searching the project's files for secrets, by their content.
//!
//! Each verdict is kept under the file's stamp, so a repeat start costs one `statx` for each file.

use std::cell::LazyCell;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ffi::OsStr;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use rustix::fs::{AtFlags, CWD, OFlags, StatxFlags};

use super::cache::Stamp;
use super::open_plain;
use super::survey::{Cause, Survey};
use super::vendored;
use crate::base::dirs::{self, Dirs};
use crate::base::text;
use crate::cage::mounts::Access;
use crate::host::git::{index, objects};
use crate::host::workspace::settle::Written;
use crate::policy::Policy;
use crate::policy::secrets::content::{self, Evidence, SEARCHED};

const FILE_LIMIT: usize = 50_000;
/// A larger file is data, or a log.
const LARGEST: u64 = 16 << 20;
const EVIDENCE: [Evidence; 3] = [Evidence::None, Evidence::Password, Evidence::Certain];

/// Masks the secrets that git does not track. Returns those that it does, and the like, which stay readable.
pub fn run(dirs: &Dirs, policy: &Policy, survey: &mut Survey, remember: bool) -> Vec<PathBuf> {
    spare_fixtures(policy, survey);
    let mut files = std::mem::take(&mut survey.searched);
    let store = dirs.project_state(&policy.subject.project).join("searched");
    files.extend(super::sources::untracked(
        policy,
        survey,
        &store.with_file_name("untracked-sources"),
        remember,
    ));
    drop_needless(policy, survey, &mut files);
    let record = store.with_file_name("found-secrets");
    let before = found_before(&record).inspect_err(|error| {
        survey.warnings.push(format!(
            "{error:#}; so a tracked file that looks like a secret is hidden unless it is staged"
        ))
    });
    let (is_record_lost, before) = (before.is_err(), before.unwrap_or_default());
    let is_shown = |path: &&PathBuf| survey.root_of(path).is_some() && !survey.is_masked(path);
    files.extend(before.iter().filter(is_shown).cloned());
    files.retain(|path| {
        !policy.is_for_development(path, None) && !policy.allowed_secrets.contains(path)
    });
    if files.len() > FILE_LIMIT {
        files.sort_by_key(|path| path.components().count());
        files.truncate(FILE_LIMIT);
        survey.warnings.push(format!(
            "only the {FILE_LIMIT} files nearest the top were searched for secrets"
        ));
    }
    let mut found = examine(&files, survey, &store, remember);
    // Packages are full of things that look like passwords.
    found.retain(|path, evidence| {
        before.contains(path)
            || !vendored::is_in_package(relative(survey, path))
            || *evidence == Evidence::Certain && !vendored::is_as_published(path)
    });
    let (mut readable, mut hidden) = (Vec::new(), BTreeSet::new());
    let written = LazyCell::new(|| Written::load(dirs.project_state(&policy.subject.project)));
    let mut by_repository = BTreeMap::<_, Vec<&Path>>::new();
    for path in found.keys() {
        by_repository
            .entry(survey.repo_of(path).map(|repo| repo.work_tree.clone()))
            .or_default()
            .push(path);
    }
    for paths in by_repository.into_values() {
        // With an index that cannot be read, every find is masked.
        let tracked = survey
            .repo_of(paths[0])
            .and_then(|repo| index::read(repo, &paths).ok())
            .unwrap_or_default();
        for path in paths {
            let is_sample = content::is_sample(relative(survey, path));
            // The agent can put a masked file's name in the index, but not the hash of its content.
            let is_tracked = (tracked.get(path)).is_some_and(|entry| {
                !(is_record_lost || before.contains(path)) || is_as_staged(path, entry)
            });
            let is_agents = || {
                open_plain(CWD, path, OFlags::NONBLOCK)
                    .is_ok_and(|file| written.has_file(path, &file.into()))
            };
            match (is_tracked, found[path]) {
                _ if is_agents() => {}
                (false, _) if policy.is_protected(path, false) && is_read_in_cage(path) => {
                    readable.push(path.to_owned())
                }
                (false, evidence)
                    if !is_sample
                        || is_left_out_of_git(survey, path)
                            && (evidence == Evidence::Certain
                                && !content::is_source(&path.to_string_lossy())
                                || !content::is_fixture(relative(survey, path))) =>
                {
                    hidden.insert(path.to_owned());
                    survey.masked.insert(path.to_owned(), Cause::Secret);
                    survey.protected.remove(path);
                }
                (true, Evidence::Certain) if !is_sample => readable.push(path.to_owned()),
                _ => {}
            }
        }
    }
    if remember && (is_record_lost || hidden != before) {
        let fresh = Vec::from_iter(hidden.difference(&before));
        let news = fresh.first().map(|first| {
            let more = match fresh.len() - 1 {
                0 => "looks like a secret, and is".into(),
                more => format!("and {more} more look like secrets, and are"),
            };
            let name = text::printable_path(relative(survey, first));
            format!("{name} {more} hidden from the agent; `blindado allow --dev FILE` shows a file")
        });
        survey.warnings.extend(news);
        let names = Vec::from_iter(hidden.iter().map(|path| path.as_os_str().as_bytes()));
        if let Err(error) = dirs::write_private(&record, &names.join(&0)) {
            survey.warnings.push(format!(
                "cannot note the secrets that were found: {error:#}"
            ));
        }
    }
    readable
}

/// Leaves out the code of packages, and most of a folder that is only shown, which may be a toolchain or a data set.
fn drop_needless(policy: &Policy, survey: &Survey, files: &mut Vec<PathBuf>) {
    let is_read_only = |path: &Path| {
        survey
            .root_of(path)
            .is_some_and(|(_, root)| !root.is_tree && root.access == Access::ReadOnly)
    };
    let sites = BTreeSet::from_iter(survey.folders.iter().filter_map(|(folder, _)| {
        let is_metadata = folder.extension().is_some_and(|end| end == "dist-info");
        folder
            .parent()
            .filter(|_| is_metadata && is_read_only(folder))
    }));
    files.retain(|path| {
        let (below, name) = (
            relative(survey, path),
            path.file_name().unwrap_or_default().to_string_lossy(),
        );
        let is_packaged = vendored::is_in_package(below);
        if path.starts_with(&policy.subject.project) {
            return !(is_packaged && (content::is_source(&name) || name == vendored::CARGO_LIST));
        }
        (content::has_telling_name(&name) || below.iter().count() <= 2)
            && !is_packaged
            && !path.ancestors().any(|above| sites.contains(above))
    });
}

/// The files that the last start masked for their content.
fn found_before(record: &Path) -> anyhow::Result<BTreeSet<PathBuf>> {
    if matches!(record.try_exists(), Ok(false)) {
        return Ok(BTreeSet::new());
    }
    let stored = text::read_bytes(record, 64 << 20)?;
    let names = stored
        .split(|byte| *byte == 0)
        .filter(|name| !name.is_empty());
    Ok(names.map(|name| OsStr::from_bytes(name).into()).collect())
}

fn is_as_staged(path: &Path, entry: &index::Tracked) -> bool {
    text::read_bytes(path, LARGEST).is_ok_and(|bytes| {
        objects::object_id(
            "blob",
            bytes.len() as u64,
            &bytes[..],
            entry.object_id.len(),
        )
        .is_ok_and(|id| id == entry.object_id)
    })
}

/// Takes the mask off each key or `.env` among a project's tests that is just as git has it. The tests need it, and
/// git would give it to the agent anyway. So it does for the published files of vendored crates.
fn spare_fixtures(policy: &Policy, survey: &mut Survey) {
    let mut by_repository = BTreeMap::<_, Vec<&Path>>::new();
    for path in survey.secrets().filter(|path| {
        content::is_sample(relative(survey, path)) && !policy.is_hidden_by_choice(path)
    }) {
        by_repository
            .entry(survey.repo_of(path).map(|repo| &repo.work_tree))
            .or_default()
            .push(path);
    }
    let tracked = by_repository
        .into_values()
        .filter_map(|paths| index::read(survey.repo_of(paths[0])?, &paths).ok());
    let is_unchanged = |(path, entry): &(PathBuf, index::Tracked)| {
        survey.masked.contains_key(path) && is_as_staged(path, entry)
    };
    let published = survey
        .secrets()
        .filter(|path| !policy.is_hidden_by_choice(path) && vendored::is_as_published(path));
    survey.fixtures = tracked
        .flatten()
        .filter(is_unchanged)
        .map(|(path, _)| path)
        .chain(published.cloned())
        .collect();
    survey
        .masked
        .retain(|path, _| !survey.fixtures.contains(path));
}

/// Whether a protected file is one that the agent, git or a package manager has to read.
fn is_read_in_cage(path: &Path) -> bool {
    let outside = [".vscode", ".idea", ".cursor", ".zed", ".Renviron"];
    !path
        .iter()
        .any(|name| outside.iter().any(|one| name == *one))
}

/// A project's own fixtures are committed. One that is not, in a repository, is the owner's.
fn is_left_out_of_git(survey: &Survey, path: &Path) -> bool {
    survey
        .repo_of(path)
        .is_some_and(|repo| repo.git_dir.join("index").exists())
}

fn relative<'a>(survey: &Survey, path: &'a Path) -> &'a Path {
    survey
        .root_of(path)
        .and_then(|(_, root)| path.strip_prefix(&root.path).ok())
        .unwrap_or(path)
}

/// A record of the store is a hash of the program's stamp, the path and its stamp, and then the verdict.
fn examine(
    files: &[PathBuf],
    survey: &Survey,
    store: &Path,
    remember: bool,
) -> BTreeMap<PathBuf, Evidence> {
    let stamp =
        |path: &Path, flags| rustix::fs::statx(CWD, path, flags, StatxFlags::BASIC_STATS).ok();
    let program = stamp("/proc/self/exe".as_ref(), AtFlags::empty())
        .map(|status| Stamp::of(&status).bytes())
        .unwrap_or_default();
    let stored = text::read_bytes(store, 64 << 20).unwrap_or_default();
    let known: HashMap<_, _> = stored
        .as_chunks::<17>()
        .0
        .iter()
        .map(|record| (&record[..16], record[16]))
        .collect();
    let (mut found, mut records, mut fresh, started) =
        (BTreeMap::new(), Vec::new(), 0, SystemTime::now());
    for path in files {
        let Some(status) = stamp(path, AtFlags::SYMLINK_NOFOLLOW)
            .filter(|status| (1..=LARGEST).contains(&status.stx_size))
        else {
            continue;
        };
        let stamp = Stamp::of(&status);
        let key = blake3::Hasher::new()
            .update(&program)
            .update(&stamp.bytes())
            .update(path.as_os_str().as_encoded_bytes())
            .finalize();
        let key = &key.as_bytes()[..16];
        let evidence = known
            .get(key)
            .and_then(|code| EVIDENCE.get(usize::from(*code)).copied())
            .unwrap_or_else(|| {
                fresh += usize::from(stamp.is_settled(started));
                let mut bytes = Vec::new();
                let file = open_plain(CWD, path, OFlags::NONBLOCK).map(std::fs::File::from);
                let _ = file.map(|file| file.take(SEARCHED).read_to_end(&mut bytes));
                content::examine(relative(survey, path), &bytes)
            });
        if stamp.is_settled(started) {
            records.extend(key.iter().chain(&[evidence as u8]));
        }
        found.extend((evidence != Evidence::None).then(|| (path.clone(), evidence)));
    }
    // A store that cannot be written only makes the next start slower.
    if remember && fresh > files.len() / 100 {
        let _ = dirs::write_private(store, &records);
    }
    found
}
