//! The grammar of bash, as far as it tells what would run.
//!
//! The commands are the agent's, and so hostile. This parser is safe Rust, never
//! backtracks, and limits its depth: its time and memory are linear in the input.

mod commands;
mod compound;
mod words;

use std::cell::OnceCell;
use std::rc::Rc;

/// The deepest nesting of commands, quotes and expansions.
pub const DEPTH_LIMIT: usize = 64;
/// The most commands in one text. A megabyte of short ones fits, and each takes some 400 bytes.
const COMMAND_LIMIT: usize = 170_000;

pub type Script = Vec<Chain>;

/// Pipelines joined by `&&` and `||`.
#[derive(Debug)]
pub struct Chain {
    pub pipelines: Vec<Pipeline>,
    pub background: bool,
}

#[derive(Debug)]
pub struct Pipeline {
    /// It follows `||`.
    pub on_failure: bool,
    pub commands: Vec<Command>,
}

#[derive(Debug)]
pub struct Command {
    pub kind: Kind,
    pub redirects: Vec<Redirect>,
}

#[derive(Debug)]
pub enum Kind {
    Simple(Vec<Assignment>, Vec<Word>),
    Group(Script),
    Subshell(Script),
    /// The parts of `if`, `case` and `while`, each of which may or may not run.
    Branches(Vec<Word>, Vec<Script>),
    For(String, Vec<Word>, Script),
    /// `[[ ]]` and `(( ))`: words that are only expanded.
    Test(Vec<Word>),
    Function(String, Rc<Command>),
}

#[derive(Debug)]
pub struct Assignment {
    pub name: String,
    /// With `+=` or an index, which leave part of the old value.
    pub partial: bool,
    pub is_array: bool,
    pub values: Vec<Word>,
}

#[derive(Debug)]
pub enum Redirect {
    Read(Word),
    Write {
        target: Word,
        stdout: bool,
        append: bool,
    },
    /// A here-string, or a here-document, whose body comes after its line.
    Text(Rc<OnceCell<Word>>),
}

pub type Word = Vec<Part>;

#[derive(Debug)]
pub enum Part {
    Bare(String),
    Literal(String),
    DoubleQuoted(Word),
    Parameter(String, Operator),
    Substitution(Script),
    /// `<(...)`, or `>(...)`.
    Process(Script),
    /// Arithmetic and the like: what is inside runs, and the value is not followed.
    Computed(Word),
}

#[derive(Debug)]
pub enum Operator {
    None,
    /// `${name:-word}`
    Default(Word),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Error {
    Syntax,
    TooLarge,
}

type Parsed<T> = Result<T, Error>;

/// The commands before the first error, which a shell would run, and that error.
pub fn parse(text: &str) -> (Script, Option<Error>) {
    let mut script = Script::new();
    let error = Parser::new(text, 0).all(&mut script).err();
    (script, error)
}

struct Heredoc {
    delimiter: String,
    strips_tabs: bool,
    expands: bool,
    body: Rc<OnceCell<Word>>,
}

struct Parser<'a> {
    rest: &'a str,
    depth: usize,
    commands: usize,
    /// Bytes that may still be read ahead, to tell `((` from two subshells.
    lookahead: usize,
    in_substitution: bool,
    heredocs: Vec<Heredoc>,
}

impl<'a> Parser<'a> {
    fn new(text: &'a str, depth: usize) -> Self {
        Self {
            rest: text,
            depth,
            commands: 0,
            lookahead: 4 * text.len() + 4096,
            in_substitution: false,
            heredocs: Vec::new(),
        }
    }

    fn all(&mut self, script: &mut Script) -> Parsed<()> {
        self.list_into(script)?;
        self.rest.is_empty().then_some(()).ok_or(Error::Syntax)
    }

    fn nested<T>(&mut self, parse: impl FnOnce(&mut Self) -> Parsed<T>) -> Parsed<T> {
        if self.depth >= DEPTH_LIMIT {
            return Err(Error::TooLarge);
        }
        self.depth += 1;
        let parsed = parse(self);
        self.depth -= 1;
        parsed
    }

    fn peek(&self) -> Option<u8> {
        self.rest.as_bytes().first().copied()
    }

    fn take(&mut self, length: usize) -> &'a str {
        let (taken, rest) = self.rest.split_at(length);
        self.rest = rest;
        taken
    }

    /// `wanted` must treat all bytes outside ASCII alike.
    fn take_while(&mut self, wanted: impl Fn(u8) -> bool) -> &'a str {
        let end = self.rest.bytes().position(|byte| !wanted(byte));
        self.take(end.unwrap_or(self.rest.len()))
    }

    fn take_char(&mut self) -> &'a str {
        self.take(self.rest.ceil_char_boundary(1))
    }

    fn eat(&mut self, token: &str) -> bool {
        let rest = self.rest.strip_prefix(token);
        self.rest = rest.unwrap_or(self.rest);
        rest.is_some()
    }

    fn expect(&mut self, token: &str) -> Parsed<()> {
        self.eat(token).then_some(()).ok_or(Error::Syntax)
    }

    /// The next word, if it is short enough to be a reserved one.
    fn keyword(&self) -> &'a str {
        let end = self.rest.bytes().take(10).position(ends_word);
        let end = end.unwrap_or(self.rest.len());
        if end < 10 { &self.rest[..end] } else { "" }
    }

    fn eat_keyword(&mut self, word: &str) -> bool {
        self.skip_blanks();
        self.keyword() == word && self.eat(word)
    }

    fn expect_keyword(&mut self, word: &str) -> Parsed<()> {
        self.eat_keyword(word).then_some(()).ok_or(Error::Syntax)
    }

    fn skip_blanks(&mut self) {
        loop {
            match self.peek() {
                Some(b' ' | b'\t') => self.take(1),
                Some(b'#') => self.take_while(|byte| byte != b'\n'),
                Some(b'\\') if self.rest.starts_with("\\\n") => self.take(2),
                _ => return,
            };
        }
    }

    fn skip_lines(&mut self) -> Parsed<()> {
        self.skip_blanks();
        while self.eat("\n") {
            self.read_heredocs()?;
            self.skip_blanks();
        }
        Ok(())
    }
}

fn ends_word(byte: u8) -> bool {
    matches!(
        byte,
        b' ' | b'\t' | b'\n' | b';' | b'&' | b'|' | b'(' | b')' | b'<' | b'>'
    )
}

fn in_name(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_'
}
