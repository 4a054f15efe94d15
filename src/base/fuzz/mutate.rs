//! The changes that are made to an input.

use std::ops::Range;

const SIZE_LIMIT: usize = 16 << 10;

/// What parsers trip over: edges of numbers, escapes, and characters that change length with case.
#[rustfmt::skip]
const TROUBLE: &[&[u8]] = &[
    b"\0", b"\n", b"\r", b"\r\n", b"\t", b" ", b"\x1b", b"\x7f", b"\x80", b"\xff", b"\xff\xff\xff\xff",
    b"\"", b"'", b"\\", b"/", b".", b"..", b"/../", b"*", b"%", b"%2e", b"%00", b"@", b":", b";", b"#", b"$",
    b"(", b")", b"[", b"]", b"{", b"}", b",", b"=", b"-", b"+", b"0", b"-1", b"65536", b"4294967296",
    b"18446744073709551615", b"1e999", b"null", b"\\u0000", b"\\ud800", b"\xef\xbb\xbf", b"\xc2\x9b",
    "é".as_bytes(), "ſ".as_bytes(), "İ".as_bytes(), "\u{212a}".as_bytes(), "。".as_bytes(),
    "\u{202e}".as_bytes(), "🙂".as_bytes(),
];

pub struct Mutator(blake3::OutputReader);

impl Mutator {
    pub fn new(seed: u64) -> Self {
        let mut hasher = blake3::Hasher::new();
        Self(hasher.update(&seed.to_le_bytes()).finalize_xof())
    }

    /// One of `parents`, with up to four changes.
    pub fn child_of(&mut self, parents: &[Vec<u8>]) -> Vec<u8> {
        let mut child = self.pick(parents).clone();
        for _ in 0..*self.pick(&[1, 1, 2, 4]) {
            let span = self.span(&child);
            let new = self.replacement(&child[span.clone()], parents);
            child.splice(span, new);
            if self.below(30) == 0 {
                child.truncate(self.below(child.len() + 1));
            }
            child.truncate(SIZE_LIMIT);
        }
        child
    }

    fn replacement(&mut self, old: &[u8], parents: &[Vec<u8>]) -> Vec<u8> {
        match self.below(16) {
            0 | 1 => Vec::new(),
            // These two keep the length, as formats with offsets need.
            2 | 3 => old.iter().map(|_| self.below(256) as u8).collect(),
            4 | 5 => old.iter().map(|byte| byte ^ (1 << self.below(8))).collect(),
            6 | 7 => self.pick(TROUBLE).to_vec(),
            8..=10 => [self.pick(TROUBLE), old].concat(),
            11 => old.repeat(*self.pick(&[2, 2, 2, 3, 3, 9, 70, 600])),
            _ => {
                let other = self.pick(parents);
                [&other[self.span(other)], old].concat()
            }
        }
    }

    fn span(&mut self, bytes: &[u8]) -> Range<usize> {
        let start = self.below(bytes.len() + 1);
        let longest = *self.pick(&[1, 1, 4, 16, 64]);
        start..bytes.len().min(start + 1 + self.below(longest))
    }

    fn pick<'a, T>(&mut self, items: &'a [T]) -> &'a T {
        &items[self.below(items.len())]
    }

    fn below(&mut self, limit: usize) -> usize {
        let mut random = [0; 4];
        self.0.fill(&mut random);
        u32::from_le_bytes(random) as usize % limit
    }
}
