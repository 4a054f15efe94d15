//! What a cage leaves out of the owner's set-up is said once for each project.

use std::path::Path;

use anyhow::Result;

use crate::base::dirs::write_private;
use crate::base::{text, token};

/// Says the notes that the last start did not. `record` lists those by their hashes.
pub fn tell_once(record: &Path, notes: &[String]) -> Result<()> {
    let told = text::read(record, 1 << 20).unwrap_or_default();
    let hashes = Vec::from_iter(notes.iter().map(|note| token::sha256(note.as_bytes())));
    for (note, _) in notes
        .iter()
        .zip(&hashes)
        .filter(|(_, hash)| !told.contains(*hash))
    {
        text::warn(format!("left out: {note}"));
    }
    match hashes.join("\n") {
        now if now == told => Ok(()),
        now => write_private(record, now.as_bytes()),
    }
}
