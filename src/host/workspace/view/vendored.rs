//! Other people's packages, which cargo, Go, Composer or Bundler has copied into a folder named `vendor`.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use super::survey::Survey;
use crate::base::{text, token};
use crate::policy::secrets::SIZE_LIMIT;

const CARGO_LIST: &str = ".cargo-checksum.json";
/// What Go, Composer and Bundler put in the folder itself.
const MARKS: [&str; 3] = ["modules.txt", "composer/installed.json", "bundle/ruby"];

/// The top folders of such packages.
pub fn packages(survey: &Survey) -> BTreeSet<PathBuf> {
    let is_package = |folder: &&PathBuf| {
        let store = folder.parent().filter(|store| store.ends_with("vendor"));
        store.is_some_and(|store| {
            folder.join(CARGO_LIST).exists() || MARKS.iter().any(|mark| store.join(mark).exists())
        })
    };
    let folders = survey.folders.iter().map(|(folder, _)| folder);
    folders.filter(is_package).cloned().collect()
}

/// Whether a file is just as its crate lists it. cargo builds no crate in which one differs, not even a test's key.
/// The agent can write such a list, but it cannot know the hash of a masked file.
pub fn is_as_published(packages: &BTreeSet<PathBuf>, path: &Path) -> bool {
    #[derive(serde::Deserialize)]
    struct List {
        files: HashMap<PathBuf, String>,
    }
    let matches = |package: &Path| {
        let list = text::read_bytes(&package.join(CARGO_LIST), 16 << 20).ok()?;
        let list: List = serde_json::from_slice(&list).ok()?;
        let listed = list.files.get(path.strip_prefix(package).ok()?)?;
        Some(*listed == token::sha256(&text::read_bytes(path, SIZE_LIMIT).ok()?))
    };
    let package = path.ancestors().find(|above| packages.contains(*above));
    package.and_then(matches) == Some(true)
}
