//! Keeps the credentials that a server was given out of its messages and its stderr.

use memchr::memmem;

/// Shorter values would match ordinary text.
const MIN_BYTES: usize = 8;

/// Holds each value as it is spelled inside a JSON string.
#[derive(Default)]
pub struct Redactor(Vec<String>);

impl Redactor {
    pub fn remember(&mut self, value: &str) {
        if value.len() >= MIN_BYTES {
            let json = serde_json::Value::from(value).to_string();
            self.0.push(json[1..json.len() - 1].to_owned());
        }
    }

    pub fn hide(&self, mut bytes: Vec<u8>) -> Vec<u8> {
        for value in &self.0 {
            let found: Vec<_> = memmem::find_iter(&bytes, value).collect();
            for at in found {
                bytes[at..at + value.len()].fill(b'*');
            }
        }
        bytes
    }
}
