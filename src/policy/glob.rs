//! The wildcard matcher. It runs a pattern's text directly, so there is nothing to compile.
//!
//! Matching is case-sensitive. To ignore case, [`fold`] both the pattern and the text.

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

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Syntax {
    /// `*` and `?` stay within a segment, `**` crosses segments, and `/**` also matches nothing.
    Path,
    /// A slash is an ordinary character, so `*` stands for any text.
    Name,
    /// As in git's `includeIf`. It differs from `Path` in having `[a-z]` and `\` escapes, in that
    /// `**` must be a whole segment, and in that `a/**` does not match `a`.
    Git,
}

/// Whether the whole of `text` matches a pattern in [`Syntax::Path`].
pub fn matches(pattern: &str, text: &str) -> bool {
    matches_as(Syntax::Path, pattern, text)
}

/// Whether the whole of `text` matches. Takes at most the product of the two lengths in steps.
#[inline]
pub fn matches_as(syntax: Syntax, pattern: &str, text: &str) -> bool {
    let (is_git, has_segments) = (syntax == Syntax::Git, syntax != Syntax::Name);
    let (pattern, text) = (pattern.as_bytes(), text.as_bytes());
    let (mut p, mut t) = (0, 0);
    // The positions to backtrack to for the last `*` and the last `**`. Each retry lets that
    // wildcard take one more byte.
    let mut star = None;
    let mut deep = None;
    let can_take = |byte: u8| byte != b'/' || !has_segments;
    let is_segment = |p: usize| {
        (p == 0 || pattern[p - 1] == b'/') && pattern.get(p + 2).is_none_or(|&next| next == b'/')
    };
    loop {
        match (&pattern[p..], text.get(t)) {
            ([], None) => return true,
            (b"/**" | [b'/', b'*', b'*', b'/', ..], None) if syntax == Syntax::Path => p += 3,
            ([b'/', b'*', b'*', b'/', ..], Some(b'/')) if has_segments => {
                p += 3;
                (star, deep) = (None, Some((p, t)));
            }
            ([b'*', b'*', ..], _) if !is_git || is_segment(p) => {
                p += 2;
                (star, deep) = (None, Some((p, t)));
            }
            ([b'*', ..], _) => {
                p += 1;
                star = Some((p, t));
            }
            ([b'?', ..], Some(&byte)) if can_take(byte) && !continues(&byte) => {
                p += 1;
                t += 1 + text[t + 1..].iter().take_while(|b| continues(b)).count();
            }
            ([b'\\', wanted, ..], Some(byte)) if is_git && wanted == byte => {
                (p, t) = (p + 2, t + 1)
            }
            ([b'[', class @ ..], Some(&byte))
                if is_git && let Some(length) = in_class(class, byte) =>
            {
                (p, t) = (p + 1 + length, t + 1);
            }
            ([wanted, ..], Some(byte))
                if wanted == byte && !(is_git && b"[\\".contains(wanted)) =>
            {
                (p, t) = (p + 1, t + 1);
            }
            _ => {
                star = star.filter(|&(_, t)| text.get(t).is_some_and(|&byte| can_take(byte)));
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

/// If `byte` is in the class that follows a `[`, the class's length with its `]`.
fn in_class(class: &[u8], byte: u8) -> Option<usize> {
    let negated = matches!(class.first(), Some(b'!' | b'^'));
    let start = usize::from(negated);
    // A `]` that comes first is a member.
    let end = start + 1 + memchr::memchr(b']', class.get(start + 1..)?)?;
    let (mut members, mut found) = (&class[start..end], false);
    while let [low, b'-', high, rest @ ..] | [low @ high, rest @ ..] = members {
        found |= (*low..=*high).contains(&byte);
        members = rest;
    }
    (found != negated && byte != b'/').then_some(end + 1)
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
        Self(patterns.iter().map(|p| fold(p)).collect())
    }

    /// An empty list is no condition, and admits everything.
    pub fn admit(&self, text: &str) -> bool {
        self.0.is_empty() || {
            let text = fold(text);
            self.0
                .iter()
                .any(|pattern| matches_as(Syntax::Name, pattern, &text))
        }
    }
}

/// Whether a name matches one pattern, in the way of [`Wildcards`].
pub fn names_match(pattern: &str, name: &str) -> bool {
    matches_as(Syntax::Name, &fold(pattern), &fold(name))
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

/// A Bloom filter of keys in `WORDS` × 64 bits. It has false positives, but no false negatives.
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn git_patterns_match_as_they_do_in_git() {
        let folder = tempfile::tempdir().unwrap();
        let git = |args: &[&str]| {
            let mut git = std::process::Command::new("git");
            git.args(args)
                .current_dir(&folder)
                .output()
                .unwrap()
                .status
                .success()
        };
        let url = "a/b-c/[d].git";
        assert!(git(&["init", "-q"]) && git(&["config", "remote.origin.url", url]));
        assert!(git(&["config", "-f", ".git/more", "was.included", "yes"]));
        let patterns = r"a/** a/* a** a/**/*.git a/**/b-c/* **/*.git a/b-c/[d].git a/b-c/\[d].git
            a/[a-c]?c/** a/[!b]*/* a/[^x][]-]c/* a[/]** a/[b/** a/{b-c,x}/* a/b-c/*.git/**";
        let mut matched = 0;
        for pattern in patterns.split_whitespace() {
            let key = format!("includeIf.hasconfig:remote.*.url:{pattern}.path");
            assert!(git(&["config", &key, "more"]));
            let expected = git(&["config", "was.included"]);
            assert!(git(&["config", "--unset", &key]));
            assert_eq!(matches_as(Syntax::Git, pattern, url), expected, "{pattern}");
            matched += usize::from(expected);
        }
        assert_eq!(matched, 7);
    }

    #[test]
    fn in_a_name_a_slash_is_an_ordinary_character() {
        assert!(names_match("Get*file", "get/a/FILE") && names_match("a?b", "a/b"));
        assert!(!names_match("a/**", "a") && !names_match("[a]", "a"));
    }
}
