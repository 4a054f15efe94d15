//! What counts as a secret.

use std::path::PathBuf;

/// Whether a file that may be a key or a certificate holds a secret.
pub fn holds_secret(_contents: &[u8]) -> bool {
    todo!()
}

/// The values in some secret files, less test tokens and placeholders.
#[derive(Default)]
pub struct Known {}

impl Known {
    pub fn from_files(_files: &[PathBuf]) -> Self {
        todo!()
    }

    pub fn found_in(&self, _bytes: &[u8]) -> bool {
        todo!()
    }
}

/// `text` with known values, and whatever has the shape of a credential, blanked.
pub fn redact(_text: &str, _known: &Known) -> String {
    todo!()
}
