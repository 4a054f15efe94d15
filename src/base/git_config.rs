//! The syntax of git's config files.
//!
//! Whether a change is harmless is judged on what this reads, so it follows git's grammar to the
//! letter, and refuses what it cannot be sure that git reads the same way.

use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};

use crate::base::text;

pub const SIZE_LIMIT: u64 = 4 << 20;

/// `section.subsection.key = value`. Sections and keys are in lower case.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Entry {
    pub section: String,
    pub subsection: Option<String>,
    pub key: String,
    /// None for a bare key, which means true.
    pub value: Option<String>,
}

impl Entry {
    pub fn new(section: &str, subsection: Option<&str>, key: &str, value: &str) -> Self {
        Self {
            section: section.to_owned(),
            subsection: subsection.map(str::to_owned),
            key: key.to_owned(),
            value: Some(value.to_owned()),
        }
    }

    pub fn name(&self) -> String {
        match &self.subsection {
            Some(subsection) => format!("{}.{subsection}.{}", self.section, self.key),
            None => format!("{}.{}", self.section, self.key),
        }
    }

    pub fn is_in(&self, section: &str, subsection: Option<&str>, key: &str) -> bool {
        self.section == section && self.subsection.as_deref() == subsection && self.key == key
    }

    pub fn is(&self, section: &str, key: &str) -> bool {
        self.section == section && self.subsection.is_none() && self.key == key
    }
}

#[derive(Clone, Debug, Default)]
pub struct Config {
    pub entries: Vec<Entry>,
    /// Where each entry is in the text, from its key to the end of its last line.
    pub spans: Vec<Range<usize>>,
}

impl Config {
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        ensure!(!bytes.contains(&0), "git cannot read UTF-16 or NUL bytes");
        let at = if bytes.starts_with(b"\xef\xbb\xbf") {
            3
        } else {
            0
        };
        let mut parser = Parser { bytes, at };
        parser.file().ok_or_else(|| {
            let read = &bytes[..parser.at.saturating_sub(1)];
            let line = memchr::memchr_iter(b'\n', read).count() + 1;
            anyhow!("line {line} is not valid git config")
        })
    }

    /// A missing file is an empty one, as it is for git.
    pub fn read(path: &Path) -> Result<Self> {
        match text::read_bytes(path, SIZE_LIMIT) {
            Err(_) if !path.is_file() => Ok(Self::default()),
            bytes => Self::parse(&bytes?).with_context(|| text::printable_path(path)),
        }
    }
}

/// The bytes of an open config file, or of another of git's lists.
pub fn read_open(file: File) -> Result<Vec<u8>> {
    let status = file.metadata()?;
    ensure!(
        status.is_file() && status.len() < SIZE_LIMIT,
        "it is not a file of less than 4 MiB"
    );
    let mut bytes = Vec::new();
    file.take(SIZE_LIMIT).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// The last value of `section.key`.
pub fn value<'a>(entries: &'a [Entry], section: &str, key: &str) -> Option<&'a str> {
    let entry = entries.iter().rfind(|entry| entry.is(section, key))?;
    Some(entry.value.as_deref().unwrap_or("true"))
}

/// The text of a config file with these entries.
pub fn render(entries: &[Entry]) -> String {
    let escaped = |text: &str| text.replace('\\', r"\\").replace('"', "\\\"");
    let mut text = String::new();
    let mut header = None;
    for entry in entries {
        let next = Some((&entry.section, &entry.subsection));
        if std::mem::replace(&mut header, next) != next {
            text += &match &entry.subsection {
                Some(name) => format!("[{} \"{}\"]\n", entry.section, escaped(name)),
                None => format!("[{}]\n", entry.section),
            };
        }
        text += &match &entry.value {
            Some(value) => {
                let value = escaped(value).replace('\n', r"\n");
                format!("\t{} = \"{value}\"\n", entry.key)
            }
            None => format!("\t{}\n", entry.key),
        };
    }
    text
}

struct Parser<'a> {
    bytes: &'a [u8],
    at: usize,
}

fn is_blank(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t' | b'\r')
}

fn is_name(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'-'
}

impl Parser<'_> {
    /// CRLF and the end of the file both read as a line feed.
    fn next(&mut self) -> u8 {
        let (byte, length) = match self.bytes[self.at..] {
            [] => (b'\n', 0),
            [b'\r', b'\n', ..] => (b'\n', 2),
            [byte, ..] => (byte, 1),
        };
        self.at += length;
        byte
    }

    fn word(&mut self, belongs: impl Fn(u8) -> bool) -> String {
        let rest = self.bytes[self.at..].iter().copied();
        let lower = |byte: u8| char::from(byte.to_ascii_lowercase());
        let word: String = rest.take_while(|&byte| belongs(byte)).map(lower).collect();
        self.at += word.len();
        word
    }

    fn skip_line(&mut self) {
        while self.next() != b'\n' {}
    }

    fn file(&mut self) -> Option<Config> {
        let mut config = Config::default();
        let mut header = None;
        while self.at < self.bytes.len() {
            let start = self.at;
            match self.next() {
                byte if byte == b'\n' || is_blank(byte) => {}
                b'#' | b';' => self.skip_line(),
                b'[' => header = Some(self.header()?),
                byte if byte.is_ascii_alphabetic() => {
                    self.at = start;
                    let (section, subsection) = header.clone()?;
                    config.entries.push(self.entry(section, subsection)?);
                    config.spans.push(start..self.at);
                }
                _ => return None,
            }
        }
        Some(config)
    }

    fn header(&mut self) -> Option<(String, Option<String>)> {
        let mut name = self.word(|byte| is_name(byte) || byte == b'.');
        match self.next() {
            b']' if !name.is_empty() => {}
            byte if is_blank(byte) => name = format!("{name}.{}", self.subsection()?),
            _ => return None,
        }
        // Each entry gets a copy of the name.
        (name.len() <= 1024).then(|| match name.split_once('.') {
            Some((section, subsection)) => (section.to_owned(), Some(subsection.to_owned())),
            None => (name, None),
        })
    }

    fn subsection(&mut self) -> Option<String> {
        self.word(|byte| matches!(byte, b' ' | b'\t'));
        (self.next() == b'"').then_some(())?;
        let mut name = Vec::new();
        loop {
            let byte = match self.next() {
                b'"' => break,
                b'\\' => self.next(),
                byte => byte,
            };
            (byte != b'\n').then(|| name.push(byte))?;
        }
        (self.next() == b']').then(|| String::from_utf8_lossy(&name).into_owned())
    }

    fn entry(&mut self, section: String, subsection: Option<String>) -> Option<Entry> {
        let key = self.word(is_name);
        self.word(|byte| matches!(byte, b' ' | b'\t'));
        let value = match self.next() {
            b'\n' => None,
            b'=' => Some(self.value()?),
            _ => return None,
        };
        Some(Entry {
            section,
            subsection,
            key,
            value,
        })
    }

    fn value(&mut self) -> Option<String> {
        let mut value = Vec::new();
        let (mut quoted, mut length) = (false, 0);
        loop {
            match self.next() {
                b'\n' if quoted => return None,
                b'\n' => break,
                b'#' | b';' if !quoted => break self.skip_line(),
                byte if is_blank(byte) && !quoted => {
                    value.extend((!value.is_empty()).then_some(byte));
                    continue;
                }
                b'"' => quoted = !quoted,
                b'\\' => match self.next() {
                    b'\n' => {}
                    b'n' => value.push(b'\n'),
                    b't' => value.push(b'\t'),
                    b'b' => value.push(8),
                    byte @ (b'\\' | b'"') => value.push(byte),
                    _ => return None,
                },
                byte => value.push(byte),
            }
            length = value.len();
        }
        Some(String::from_utf8_lossy(&value[..length]).into_owned())
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use proptest::prelude::*;

    use super::*;

    fn listed_by_git(text: &str) -> Option<String> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, text).unwrap();
        let mut git = Command::new("git");
        let git = git
            .args(["config", "-z", "--list", "--file"])
            .arg(file.path());
        let output = git.output().unwrap();
        (output.status.success()).then(|| String::from_utf8(output.stdout).unwrap())
    }

    fn listed(config: &Config) -> String {
        let line = |entry: &Entry| match &entry.value {
            Some(value) => format!("{}\n{value}\0", entry.name()),
            None => format!("{}\0", entry.name()),
        };
        config.entries.iter().map(line).collect()
    }

    #[test]
    fn real_files_read_as_git_reads_them() {
        let text = "\u{feff}# c\r\n[Core] Bare\r\n[remote \"a\\\"B\"]\n url = \" x;\" y \\\n z ; c\n\
                    [a.B]k=\"\\n\\t\\\\\"\n[user]\nname = José";
        let config = Config::parse(text.as_bytes()).unwrap();
        assert_eq!(Some(listed(&config)), listed_by_git(text));
        assert_eq!(listed_by_git(&render(&config.entries)), listed_by_git(text));
    }

    #[test]
    fn an_error_names_its_line() {
        let error = Config::parse(b"[a]\nb = c\nd = \"e\n").unwrap_err();
        assert!(error.to_string().contains("line 3"), "{error}");
    }

    proptest! {
        #[test]
        fn what_is_accepted_means_the_same_to_git(
            text in r#"\[a\](\n(\[b( "[a\\"]{0,2}")?\])?[kK] ?=([v#;"\\\r]|\\\n|\\"|""| v){0,5}){1,3}"#
        ) {
            // Older versions of git turn a carriage return inside a value into a space.
            let plain = |list: String| list.replace('\r', " ");
            if let Ok(config) = Config::parse(text.as_bytes()) {
                prop_assert_eq!(Some(plain(listed(&config))), listed_by_git(&text).map(plain));
            }
        }
    }
}
