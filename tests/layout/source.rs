//! Reading from Rust source the words that it uses and the paths that it names.

use std::fs;
use std::path::Path;

pub type Segments = Vec<String>;

pub struct Source {
    /// From `src/`.
    pub name: String,
    pub module: Segments,
    /// Identifiers and punctuation, without comments and literals.
    pub tokens: Vec<String>,
    /// Every path, with `use` groups expanded. Those into this crate start with `crate`.
    pub paths: Vec<Segments>,
}

impl Source {
    pub fn all() -> Vec<Self> {
        let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
        let (mut sources, mut left) = (Vec::new(), vec![root.clone()]);
        while let Some(path) = left.pop() {
            if path.is_dir() {
                left.extend(path.read_dir().unwrap().map(|entry| entry.unwrap().path()));
            } else if path.extension().is_some_and(|ending| ending == "rs") {
                let name = path.strip_prefix(&root).unwrap().to_str().unwrap();
                sources.push(Self::parse(name, &fs::read_to_string(&path).unwrap()));
            }
        }
        sources.sort_by(|a, b| a.name.cmp(&b.name));
        sources
    }

    pub fn parse(name: &str, text: &str) -> Self {
        let parts = name.trim_end_matches(".rs").split('/');
        let module: Segments = parts
            .filter(|part| *part != "mod")
            .map(Into::into)
            .collect();
        let tokens = tokens(text);
        Self {
            name: name.to_owned(),
            paths: paths(&module, &tokens),
            module,
            tokens,
        }
    }

    /// What comes before `mod tests {`, which ends a file.
    pub fn without_tests(mut self) -> Self {
        let start = self
            .tokens
            .windows(3)
            .position(|words| words == ["mod", "tests", "{"]);
        self.tokens.truncate(start.unwrap_or(usize::MAX));
        self.paths = paths(&self.module, &self.tokens);
        self
    }

    /// The paths into this crate, from its root.
    pub fn imports(&self) -> impl Iterator<Item = &[String]> {
        let own = self.paths.iter().filter(|path| path[0] == "crate");
        own.map(|path| &path[1..]).filter(|path| !path.is_empty())
    }
}

fn is_word(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

fn after<'a>(text: &'a str, end: &str) -> &'a str {
    text.split_once(end).map_or("", |(_, rest)| rest)
}

/// The text after a string or character literal, whose opening quote has been read.
fn after_quoted(text: &str, quote: char) -> &str {
    let mut chars = text.chars();
    while let Some(c) = chars.next().filter(|c| *c != quote) {
        if c == '\\' {
            chars.next();
        }
    }
    chars.as_str()
}

fn tokens(mut text: &str) -> Vec<String> {
    let mut tokens = Vec::new();
    while let Some(first) = text.chars().next() {
        let rest = &text[first.len_utf8()..];
        text = match first {
            '/' if rest.starts_with('/') => after(rest, "\n"),
            '/' if rest.starts_with('*') => after(rest, "*/"),
            '"' => after_quoted(rest, '"'),
            // Otherwise it starts a lifetime.
            '\'' if rest.starts_with('\\') || rest.chars().nth(1) == Some('\'') => {
                after_quoted(rest, '\'')
            }
            ':' if rest.starts_with(':') => {
                tokens.push("::".into());
                &rest[1..]
            }
            _ if is_word(first) => {
                let (word, rest) = text.split_at(text.find(|c| !is_word(c)).unwrap_or(text.len()));
                let (hashes, quoted) = rest.split_at(rest.find(|c| c != '#').unwrap_or(0));
                match quoted.strip_prefix('"') {
                    Some(raw) if ["r", "br", "cr"].contains(&word) => {
                        after(raw, &format!("\"{hashes}"))
                    }
                    _ => {
                        tokens.push(word.into());
                        rest
                    }
                }
            }
            _ => {
                tokens.extend((!first.is_whitespace()).then(|| first.into()));
                rest
            }
        };
    }
    tokens
}

fn paths(module: &[String], tokens: &[String]) -> Vec<Segments> {
    let word = |at: usize| tokens.get(at).map_or("", String::as_str);
    let (mut found, mut at) = (Vec::new(), 0);
    // For each open brace, the name of the inline module that it opens.
    let mut braces: Vec<Option<String>> = Vec::new();
    while at < tokens.len() {
        if word(at).starts_with(is_word) && word(at + 1) == "::" {
            let inline = braces.iter().flatten();
            let here: Segments = module.iter().chain(inline).cloned().collect();
            let mut tree = Vec::new();
            at = expand(tokens, at, Vec::new(), &mut tree);
            found.extend(tree.into_iter().map(|path| from_root(&here, path)));
            continue;
        }
        match word(at) {
            "{" => braces.push((at >= 2 && word(at - 2) == "mod").then(|| word(at - 1).into())),
            "}" => drop(braces.pop()),
            _ => {}
        }
        at += 1;
    }
    found
}

/// Reads one path or `use` tree, and returns where it ends.
fn expand(
    tokens: &[String],
    mut at: usize,
    mut path: Segments,
    found: &mut Vec<Segments>,
) -> usize {
    while tokens[at].starts_with(is_word) {
        path.push(tokens[at].clone());
        at += 1;
        if tokens[at] != "::" {
            break;
        }
        at += 1;
        if tokens[at] == "{" {
            while tokens[at] != "}" && tokens[at + 1] != "}" {
                at = expand(tokens, at + 1, path.clone(), found);
                while ![",", "}"].contains(&tokens[at].as_str()) {
                    at += 1;
                }
            }
            return at + if tokens[at] == "}" { 1 } else { 2 };
        }
    }
    found.push(path);
    at
}

fn from_root(module: &[String], path: Segments) -> Segments {
    let ups = path.iter().take_while(|part| *part == "super").count();
    if ups == 0 {
        return path;
    }
    let above = &module[..module.len() - ups];
    [&["crate".to_owned()], above, &path[ups..]].concat()
}

#[test]
fn paths_are_found_in_every_spelling_and_only_in_code() {
    let text = r##"
        use crate::{cli::run as start, base::{self, text::*}, };
        use super::super::gate;
        // crate::comment
        fn f<'a>(c: &'a str) { g('"', '\'', "crate::string \" ", r#"" crate::raw"#, std::fs::read::<T>()) }
        mod tests { use super::*; fn t() { super::super::sibling::call() } }"##;
    let source = Source::parse("host/git/index.rs", text);
    let paths: Vec<_> = source.paths.iter().map(|path| path.join("::")).collect();
    let expected = [
        "crate::cli::run",
        "crate::base::self",
        "crate::base::text",
        "crate::host::gate",
        "std::fs::read",
        "crate::host::git::index",
        "crate::host::git::sibling::call",
    ];
    assert_eq!(paths, expected);
}
