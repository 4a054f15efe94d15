//! Notes that are said once for each project.

use std::path::Path;

use anyhow::Result;

use super::dirs::write_private;
use super::{text, token};

/// Those of the notes that the last start did not have. `record` lists those by their hashes.
pub fn untold(record: &Path, notes: &[String]) -> Result<Vec<String>> {
    let told = text::read(record, 1 << 20).unwrap_or_default();
    let hashes = Vec::from_iter(notes.iter().map(|note| token::sha256(note.as_bytes())));
    if hashes.join("\n") != told {
        write_private(record, hashes.join("\n").as_bytes())?;
    }
    let fresh = notes
        .iter()
        .zip(&hashes)
        .filter(|(_, hash)| !told.contains(*hash));
    Ok(fresh.map(|(note, _)| note.clone()).collect())
}
