//! The source files that git does not track, such as a scratch script with a key in it.
//!
//! A project has too many sources to look at each at every start. So the names are kept for each folder, under
//! its stamp, and git's index is read only for the folders that have changed.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, FileType, OFlags};

use super::survey::Survey;
use super::{harmless, open_plain, walk};
use crate::base::{dirs, text};
use crate::host::git::index;
use crate::policy::Policy;
use crate::policy::secrets::content;

/// With more in one folder, they are a project's own sources that are yet to be committed.
const FOLDER_LIMIT: usize = 50;

type Store = HashMap<u128, Vec<String>>;

/// A folder outside any repository has none: all of its sources are needed.
pub fn untracked(policy: &Policy, survey: &Survey, store: &Path, remember: bool) -> Vec<PathBuf> {
    let stored = text::read_bytes(store, 64 << 20).unwrap_or_default();
    let mut known: Store = postcard::from_bytes(&stored).unwrap_or_default();
    let (mut folders, mut unsure) = (Vec::new(), BTreeMap::<_, Vec<usize>>::new());
    for (folder, stamp) in &survey.folders {
        let key = stamp.as_ref().map(|stamp| {
            let hash =
                blake3::hash(&[&stamp.bytes()[..], folder.as_os_str().as_encoded_bytes()].concat());
            u128::from_le_bytes(hash.as_bytes().as_chunks().0[0])
        });
        let names = key.and_then(|key| known.remove(&key)).unwrap_or_else(|| {
            let repo = survey.repo_of(folder).filter(|repo| {
                folder.starts_with(&policy.subject.project) && repo.git_dir.join("index").exists()
            });
            let inside = folder.join("-");
            let repo =
                repo.filter(|_| !harmless::is_in_git(&inside) && !policy.is_build_output(&inside));
            let names = repo.map(|_| sources_in(folder)).unwrap_or_default();
            if let Some(repo) = repo.filter(|_| !names.is_empty()) {
                unsure
                    .entry(&repo.work_tree)
                    .or_default()
                    .push(folders.len());
            }
            names
        });
        folders.push((key, folder, names));
    }
    let mut is_sure = true;
    for places in unsure.values() {
        let paths = Vec::from_iter(
            places
                .iter()
                .flat_map(|&at| folders[at].2.iter().map(move |name| (at, name)))
                .map(|(at, name)| folders[at].1.join(name)),
        );
        let tracked = survey.repo_of(&paths[0]).and_then(|repo| {
            index::read(repo, &Vec::from_iter(paths.iter().map(PathBuf::as_path))).ok()
        });
        is_sure &= tracked.is_some();
        for &at in places {
            let (_, folder, names) = &mut folders[at];
            names.retain(|name| {
                tracked
                    .as_ref()
                    .is_some_and(|tracked| !tracked.contains_key(&folder.join(name)))
            });
            if names.len() > FOLDER_LIMIT {
                names.clear();
            }
        }
    }
    // A store that cannot be written only makes the next start slower.
    if remember && is_sure && !unsure.is_empty() {
        let settled = folders
            .iter()
            .filter_map(|(key, _, names)| Some(((*key)?, names)));
        let _ = postcard::to_stdvec(&HashMap::<_, _>::from_iter(settled))
            .map(|bytes| dirs::write_private(store, &bytes));
    }
    let paths = folders
        .iter()
        .flat_map(|(_, folder, names)| names.iter().map(|name| folder.join(name)));
    paths.filter(|path| !survey.is_masked(path)).collect()
}

fn sources_in(folder: &Path) -> Vec<String> {
    let mut names = Vec::new();
    let _ = open_plain(CWD, folder, OFlags::DIRECTORY).and_then(|folder| {
        walk::list(&folder, |name, kind, _| {
            let name = name
                .to_str()
                .filter(|name| content::is_source(name) && !content::is_worth_searching(name));
            names.extend(
                name.filter(|_| kind == FileType::RegularFile)
                    .map(str::to_owned),
            );
        })
    });
    names
}
