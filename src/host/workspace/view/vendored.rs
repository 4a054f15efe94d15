//! Other people's packages, which a package manager has put in a folder that the cage shows.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use crate::base::{text, token};
use crate::policy::secrets::SIZE_LIMIT;

pub const CARGO_LIST: &str = ".cargo-checksum.json";

/// Whether a path below a root is in a package. Only names count, since the agent could add any mark to a folder.
pub fn is_in_package(relative: &Path) -> bool {
    is_installed(relative) || is_in_store(relative, "vendor")
}

/// Whether a path is in a package that only a package manager writes. People keep their own files in `vendor` too.
pub fn is_installed(path: &Path) -> bool {
    is_in_store(path, "node_modules") || is_in_store(path, "site-packages")
}

fn is_in_store(path: &Path, name: &str) -> bool {
    path.ancestors().skip(2).any(|store| store.ends_with(name))
}

/// Whether a file is just as its crate lists it. cargo builds no crate in which one differs, not even a test's key.
/// The agent can write such a list, but it cannot know the hash of a masked file.
pub fn is_as_published(path: &Path) -> bool {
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
    let is_crate = |folder: &&Path| {
        folder
            .parent()
            .is_some_and(|store| store.ends_with("vendor"))
    };
    path.ancestors().skip(1).find(is_crate).and_then(matches) == Some(true)
}
