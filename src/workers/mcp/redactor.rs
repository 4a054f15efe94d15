//! Keeps the credentials that a server was given out of its messages and its stderr.

use std::sync::Mutex;

use memchr::memmem;

use super::locked;

/// Shorter values would match ordinary text.
const MIN_BYTES: usize = 8;

/// Holds each value as it is spelled inside a JSON string.
#[derive(Default, serde::Serialize, serde::Deserialize)]
pub struct Redactor(Mutex<Vec<String>>);

impl Clone for Redactor {
    fn clone(&self) -> Self {
        Self(locked(&self.0).clone().into())
    }
}

impl Redactor {
    pub fn remember(&self, value: &str) {
        let json = serde_json::Value::from(value).to_string();
        let (spelled, mut known) = (json[1..json.len() - 1].to_owned(), locked(&self.0));
        if value.len() >= MIN_BYTES && !known.contains(&spelled) {
            known.push(spelled);
        }
    }

    pub fn hide(&self, mut bytes: Vec<u8>) -> Vec<u8> {
        for value in &*locked(&self.0) {
            let found: Vec<_> = memmem::find_iter(&bytes, value).collect();
            for at in found {
                bytes[at..at + value.len()].fill(b'*');
            }
        }
        bytes
    }
}
