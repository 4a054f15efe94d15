//! Splits code in another language into names, strings and signs, and drops its comments.

use crate::workers::shell::escapes::unescape;
use crate::workers::shell::value::HOLES;

#[derive(Debug, PartialEq, Eq)]
pub enum Token<'a> {
    Word(&'a str),
    Text(String),
    /// A string in backquotes, where the language hands it to a shell.
    Command(String),
    Sign(char),
}

impl<'a> Token<'a> {
    pub fn word(&self) -> Option<&'a str> {
        match self {
            Self::Word(word) => Some(word),
            _ => None,
        }
    }

    pub fn text(&self) -> Option<&str> {
        match self {
            Self::Text(text) => Some(text),
            _ => None,
        }
    }
}

pub struct Language {
    line_comment: &'static str,
    block_comments: bool,
    backslashes: bool,
    backquotes_run: bool,
}

pub const PYTHON: Language = Language {
    line_comment: "#",
    block_comments: false,
    backslashes: true,
    backquotes_run: false,
};
/// Also Ruby and PHP.
pub const PERL: Language = Language {
    line_comment: "# ",
    backquotes_run: true,
    ..PYTHON
};
pub const JAVASCRIPT: Language = Language {
    line_comment: "//",
    block_comments: true,
    ..PYTHON
};
pub const SQL: Language = Language {
    line_comment: "--",
    backslashes: false,
    ..JAVASCRIPT
};

pub fn split<'a>(mut rest: &'a str, language: &Language) -> Vec<Token<'a>> {
    let in_word = |c: char| c.is_alphanumeric() || c == '_' || HOLES.contains(&c);
    let mut tokens = Vec::new();
    // A quote that never closes is part of a pattern; each kind is searched for in vain only once.
    let mut unclosed = Vec::new();
    while let Some(first) = rest.chars().next() {
        let quote = ["\"\"\"", "'''", "\"", "'", "`"].into_iter();
        let mut quote = quote.filter(|quote| rest.starts_with(quote) && !unclosed.contains(quote));
        if let Some(quote) = matches!(first, '"' | '\'' | '`')
            .then(|| quote.next())
            .flatten()
        {
            let Some((text, after)) = string(&rest[quote.len()..], quote, language) else {
                unclosed.push(quote);
                continue;
            };
            let runs = quote == "`" && language.backquotes_run;
            tokens.push(if runs {
                Token::Command(text)
            } else {
                Token::Text(text)
            });
            rest = after;
        } else if language.backquotes_run
            && let Some((command, after)) = spelled_backquotes(rest)
        {
            tokens.push(Token::Command(command.into()));
            rest = after;
        } else if rest.starts_with(language.line_comment) {
            rest = &rest[rest.find('\n').unwrap_or(rest.len())..];
        } else if language.block_comments && rest.starts_with("/*") {
            rest = rest.split_once("*/").map_or("", |(_, after)| after);
        } else if in_word(first) {
            let (word, after) = rest.split_at(rest.find(|c| !in_word(c)).unwrap_or(rest.len()));
            tokens.push(Token::Word(word));
            rest = after;
        } else {
            tokens.extend((first == '\n' || !first.is_whitespace()).then_some(Token::Sign(first)));
            rest = &rest[first.len_utf8()..];
        }
    }
    tokens
}

/// Ruby's `%x(...)` and Perl's `qx(...)`.
fn spelled_backquotes(text: &str) -> Option<(&str, &str)> {
    let text = text.strip_prefix("%x").or(text.strip_prefix("qx"))?;
    let close = match text.chars().next()? {
        '(' => ')',
        '{' => '}',
        '[' => ']',
        '/' => '/',
        _ => return None,
    };
    Some(text[1..].split_once(close).unwrap_or((&text[1..], "")))
}

fn string<'a>(text: &'a str, quote: &str, language: &Language) -> Option<(String, &'a str)> {
    let (bytes, mut at) = (text.as_bytes(), 0);
    while !bytes
        .get(at..)
        .filter(|rest| !rest.is_empty())?
        .starts_with(quote.as_bytes())
    {
        at += if language.backslashes && bytes[at] == b'\\' {
            2
        } else {
            1
        };
    }
    Some((unescape(&text[..at]), &text[at + quote.len()..]))
}
