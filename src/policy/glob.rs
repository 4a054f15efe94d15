//! Wildcard patterns that cost nothing to compile.
//!
//! `*` and `?` stay within a segment, `**` crosses segments, and `/**` also matches nothing.
//! Patterns and texts are compared in lower case.

use anyhow::{Result, ensure};

const MAX_LENGTH: usize = 4096;
const MAX_ALTERNATIVES: usize = 256;

/// Calls `each` with every pattern that `pattern` stands for, once each `{a,b}` is expanded.
pub fn for_alternatives(pattern: &str, mut each: impl FnMut(&str) -> Result<()>) -> Result<()> {
    ensure!(!pattern.is_empty(), "a pattern is empty");
    ensure!(
        pattern.len() <= MAX_LENGTH,
        "a pattern has at most {MAX_LENGTH} bytes"
    );
    // The text before each group, and its choices.
    let (mut groups, mut count, mut rest) = (Vec::new(), 1, pattern);
    while let Some((before, group)) = rest.split_once('{') {
        let (choices, after) = group.split_once('}').unwrap_or(("{", ""));
        ensure!(
            !choices.contains('{'),
            "`{pattern}` has a nested or unclosed brace"
        );
        let choices: Vec<_> = choices.split([',']).collect();
        count *= choices.len();
        ensure!(
            count <= MAX_ALTERNATIVES,
            "`{pattern}` has more than {MAX_ALTERNATIVES} alternatives"
        );
        groups.push((before, choices));
        rest = after;
    }
    if groups.is_empty() {
        return each(pattern);
    }
    let mut text = String::with_capacity(pattern.len());
    for number in 0..count {
        let mut stride = count;
        for (before, choices) in &groups {
            stride /= choices.len();
            text.extend([before, choices[number / stride % choices.len()]]);
        }
        text.push_str(rest);
        each(&text)?;
        text.clear();
    }
    Ok(())
}

pub fn is_wild(text: &str) -> bool {
    text.bytes().any(|byte| byte == b'*' || byte == b'?')
}

/// Lower case, letter by letter: `str::to_lowercase` would look at what follows a sigma.
pub fn fold(text: &str) -> String {
    if text.is_ascii() {
        return text.to_ascii_lowercase();
    }
    text.chars().flat_map(char::to_lowercase).collect()
}

/// Whether the whole of `text` matches. Takes at most the product of the two lengths in steps.
pub fn matches(pattern: &str, text: &str) -> bool {
    let (pattern, text) = (pattern.as_bytes(), text.as_bytes());
    let (mut p, mut t) = (0, 0);
    // Where to go on after the last `*`, and after the last `**`, with one more byte given to it.
    let mut star = None;
    let mut deep = None;
    loop {
        match (&pattern[p..], text.get(t)) {
            ([], None) => return true,
            (b"/**" | [b'/', b'*', b'*', b'/', ..], None) => p += 3,
            ([b'/', b'*', b'*', b'/', ..], Some(b'/')) => {
                p += 3;
                (star, deep) = (None, Some((p, t)));
            }
            ([b'*', b'*', ..], _) => {
                p += 2;
                (star, deep) = (None, Some((p, t)));
            }
            ([b'*', ..], _) => {
                p += 1;
                star = Some((p, t));
            }
            ([b'?', ..], Some(&byte)) if byte != b'/' && !continues(&byte) => {
                p += 1;
                t += 1 + text[t + 1..].iter().take_while(|b| continues(b)).count();
            }
            ([wanted, ..], Some(byte)) if wanted == byte => (p, t) = (p + 1, t + 1),
            _ => {
                star = star.filter(|&(_, t)| text.get(t).is_some_and(|&byte| byte != b'/'));
                match star.as_mut().or(deep.as_mut()) {
                    Some(resume) if resume.1 < text.len() => {
                        resume.1 += 1;
                        (p, t) = *resume;
                    }
                    _ => return false,
                }
            }
        }
    }
}

/// Whether a byte of UTF-8 continues a character.
fn continues(byte: &u8) -> bool {
    byte & 0xc0 == 0x80
}

/// Patterns for text that has no segments, such as a tool's name: `*` stands for anything.
#[derive(Clone, Debug, Default)]
pub struct Wildcards(Vec<String>);

impl Wildcards {
    pub fn new(patterns: &[String]) -> Self {
        Self(patterns.iter().map(|p| Self::flat(p)).collect())
    }

    /// An empty list is no condition, and admits everything.
    pub fn admit(&self, text: &str) -> bool {
        self.0.is_empty() || {
            let text = Self::flat(text);
            self.0.iter().any(|pattern| matches(pattern, &text))
        }
    }

    fn flat(text: &str) -> String {
        fold(text).replace('/', "\0")
    }
}

/// Whether a name matches one pattern, in the way of [`Wildcards`].
pub fn names_match(pattern: &str, name: &str) -> bool {
    matches(&Wildcards::flat(pattern), &Wildcards::flat(name))
}

/// A hash of something that a segment must have to match a pattern: its whole text, or how it
/// starts or ends. Comparing keys rules out nearly every pattern without running it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key(u32);

impl Key {
    /// A key that every text that matches the pattern has, if there is one.
    pub fn of_pattern(pattern: &str) -> Option<Self> {
        pattern.as_bytes().rsplit(|&b| b == b'/').find_map(|part| {
            let plain = |byte: &&u8| !b"*?".contains(byte);
            let start = part.iter().take_while(plain).count();
            let end = part.iter().rev().take_while(plain).count();
            let [whole, first_four, last_four, last_two] = Self::of_segment(part);
            match (start, end) {
                _ if part.is_empty() => None,
                _ if start == part.len() => Some(whole),
                (4.., _) => Some(first_four),
                (_, 4..) => Some(last_four),
                (_, 2..) => Some(last_two),
                _ => None,
            }
        })
    }

    /// Every key of a path, the same for upper and lower case of ASCII.
    pub fn of_path(path: &[u8]) -> impl Iterator<Item = Self> {
        path.split(|&byte| byte == b'/').flat_map(Self::of_segment)
    }

    pub fn of_segment(segment: &[u8]) -> [Self; 4] {
        let word = |bytes: &[u8]| {
            let add = |word: u64, byte: &u8| word << 8 | u64::from(byte | 0x20);
            bytes.iter().fold(0, add)
        };
        let edge = segment.len().min(4);
        let (start, end) = (
            word(&segment[..edge]),
            word(&segment[segment.len() - edge..]),
        );
        let whole = (start << 32 | end).wrapping_add(segment.len() as u64);
        [whole, start, end << 16 | 1, (end & 0xffff) << 8 | 2]
            .map(|value| Self((value.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as u32))
    }
}

/// A set of keys in `WORDS` × 64 bits. It may claim a key that it lacks.
#[derive(Clone, Debug)]
pub struct Keys<const WORDS: usize>([u64; WORDS]);

impl<const WORDS: usize> Default for Keys<WORDS> {
    fn default() -> Self {
        Self([0; WORDS])
    }
}

impl<const WORDS: usize> Keys<WORDS> {
    pub fn insert(&mut self, Key(key): Key) {
        self.0[(key >> 16) as usize % WORDS] |= 1 << (key >> 26);
    }

    pub fn has(&self, Key(key): Key) -> bool {
        self.0[(key >> 16) as usize % WORDS] & (1 << (key >> 26)) != 0
    }
}
