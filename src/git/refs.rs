//! The `packed-refs` file.

use std::collections::BTreeMap;

/// The object id of each ref in a `packed-refs` file, by the ref's name.
pub fn parse_packed(bytes: &[u8]) -> BTreeMap<String, String> {
    String::from_utf8_lossy(bytes)
        .lines()
        .filter(|line| !line.starts_with(['#', '^']))
        .filter_map(|line| line.split_once(' '))
        .map(|(id, name)| (name.to_owned(), id.to_owned()))
        .collect()
}
