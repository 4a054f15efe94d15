//! The values in the owner's secret files.

use std::collections::HashMap;
use std::ops::Range;

use super::{decode, keys, shapes};

/// Shorter values turn up in ordinary text by chance.
const SHORTEST: usize = 8;
/// Longer values are known by how they begin.
const LONGEST: usize = 512;

/// The values in some secret files, less test tokens and placeholders.
#[derive(Default)]
pub struct Known {
    /// By their first bytes, so that a search costs the same for any number of them.
    values: HashMap<[u8; SHORTEST], Vec<Vec<u8>>>,
    /// Which pairs of bytes some value starts with; it spares most look-ups.
    starts: Vec<bool>,
}

impl Known {
    pub fn found_in(&self, bytes: &[u8]) -> bool {
        self.matches(bytes).next().is_some()
    }

    pub(super) fn matches(&self, bytes: &[u8]) -> impl Iterator<Item = Range<usize>> {
        let searched = if self.values.is_empty() { &[] } else { bytes };
        let windows = searched.windows(SHORTEST).enumerate();
        windows
            .filter(|(_, start)| self.starts[pair(start)])
            .filter_map(move |(at, start)| {
                let found = self
                    .values
                    .get(start)?
                    .iter()
                    .filter(|value| bytes[at..].starts_with(value));
                Some(at..at + found.map(Vec::len).max()?)
            })
    }

    /// Adds the secret values in the contents of one file.
    pub fn learn(&mut self, bytes: &[u8]) {
        let text = decode(bytes);
        let named = shapes::credentials(&text).map(|at| &text[at]);
        // A plain word, such as `postgres`, is all over a project.
        let named = named
            .filter(|value| value.len() >= 16 || !value.bytes().all(|b| b.is_ascii_lowercase()));
        let assigned = text.lines().filter_map(shapes::assignment);
        let random =
            assigned.filter(|(name, value)| !shapes::is_public(name) && looks_random(value));
        for value in named.chain(random.map(|(_, value)| value)) {
            self.add(value);
        }
        if keys::is_private(bytes, &text) {
            key_lines(&text).for_each(|line| self.add(line));
        }
    }

    pub fn absorb(&mut self, other: Self) {
        other
            .values
            .values()
            .flatten()
            .for_each(|bytes| self.insert(bytes));
    }

    fn add(&mut self, value: &str) {
        if !shapes::is_placeholder(value) && !value.starts_with("-----") {
            self.insert(&value.as_bytes()[..value.len().min(LONGEST)]);
        }
    }

    fn insert(&mut self, bytes: &[u8]) {
        if let Some(start) = bytes.first_chunk() {
            self.starts.resize(1 << 16, false);
            self.starts[pair(start)] = true;
            let alike = self.values.entry(*start).or_default();
            if alike.len() < 256 && !alike.iter().any(|known| known == bytes) {
                alike.push(bytes.to_vec());
            }
        }
    }
}

fn pair(bytes: &[u8]) -> usize {
    usize::from(u16::from_le_bytes([bytes[0], bytes[1]]))
}

/// A long word in which letters and digits keep alternating, unlike in names and versions.
fn looks_random(value: &str) -> bool {
    let bytes = value.as_bytes();
    let mixes = |pair: &&[u8]| pair[0].is_ascii_alphabetic() && pair[1].is_ascii_digit();
    bytes.len() >= 16 && !value.contains([' ', '.']) && bytes.windows(2).filter(mixes).count() >= 3
}

/// The lines of a key's body, without those of certificates in the same file.
fn key_lines(text: &str) -> impl Iterator<Item = &str> {
    let private = text
        .split("-----BEGIN ")
        .filter(|block| !block.starts_with("CERTIFICATE"));
    // JSON and .env files spell the line breaks of a key.
    let lines = private
        .flat_map(|block| block.split("\\n"))
        .flat_map(str::lines)
        .map(str::trim);
    let is_base64 = |byte: u8| byte.is_ascii_alphanumeric() || b"+/=-_".contains(&byte);
    // Every unencrypted OpenSSH key starts with the same line.
    lines.filter(move |line| {
        line.len() >= 24 && line.bytes().all(is_base64) && !line.starts_with("b3BlbnNzaC1r")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn known(text: &str) -> Known {
        let mut known = Known::default();
        known.learn(text.as_bytes());
        known
    }

    #[test]
    fn values_are_known_but_settings_and_stand_ins_are_not() {
        let known = known(
            "\u{feff}export API_TOKEN=\"hunter2 hunter2\"\r\nDB=postgres://app:s3cr3tpw9@db/app\n\
             ODD=a1b2c3d4e5f6a7b8c9 # note\nNODE_ENV=production\nDB_PASSWORD=postgres\n\
             STRIPE_SECRET=sk_test_4eC39HqLyjWDarjtT1\nOTHER_TOKEN=your-token-here\n\
             MODEL=claude-sonnet-4-5-20250929\n",
        );
        for value in ["hunter2 hunter2", "s3cr3tpw9", "a1b2c3d4e5f6a7b8c9"] {
            assert!(known.found_in(format!("x{value}").as_bytes()), "{value}");
        }
        let harmless = "production postgres sk_test_4eC39HqLyjWDarjtT1 your-token-here \
                        claude-sonnet-4-5-20250929";
        assert!(!known.found_in(harmless.as_bytes()));
    }

    #[test]
    fn one_line_of_a_private_key_is_enough() {
        let key = rcgen::KeyPair::generate().unwrap().serialize_pem();
        assert!(known(&key).found_in(key.lines().nth(2).unwrap().as_bytes()));
        assert!(!known(&key).found_in(b"-----BEGIN PRIVATE KEY-----"));
    }
}
