//! The values of expressions, and where they end.

use super::{Code, Token};
use crate::workers::shell::value::{UNKNOWN, among};

/// How many tokens of a call's arguments are looked at.
const REACH: usize = 64;

impl<'a> Code<'a> {
    pub fn first_value(&self, arguments: &[Token<'_>]) -> String {
        self.value(
            arguments
                .split(|token| *token == Token::Sign(','))
                .next()
                .unwrap_or_default(),
        )
    }

    /// The text of an expression, as far as it is made of strings.
    pub fn value(&self, expression: &[Token<'_>]) -> String {
        let makes_temporary = |word| among(word, "mkdtemp mkdtempSync mkstemp mktmpdir tmpdir");
        if expression
            .iter()
            .filter_map(Token::word)
            .any(makes_temporary)
        {
            return "/tmp/new".into();
        }
        let mut value = String::new();
        for token in expression {
            match token {
                Token::Sign('\n') => {}
                Token::Text(text) => value += text,
                Token::Word("Path" | "pathlib" | "str" | "r" | "f" | "b" | "split" | "shlex") => {}
                Token::Word("executable") => value += "python",
                Token::Word("sys") | Token::Sign('(' | ')' | '+' | '.' | '$') => {}
                Token::Word(name)
                    if let Some(text) = self.constants.get(name)
                        && value.len() + text.len() < 4096 =>
                {
                    value += text
                }
                _ => value.push(UNKNOWN),
            }
        }
        if value.is_empty() {
            UNKNOWN.into()
        } else {
            value
        }
    }

    /// What a method is called on: `os` in `os.remove`, and `fs` in `require("fs").rm`.
    pub fn owner(&self, at: usize) -> Option<&'a str> {
        let ([before @ .., Token::Sign('.')] | [before @ .., Token::Sign(':'), Token::Sign(':')]) =
            &self.tokens[..at]
        else {
            return None;
        };
        Some(match before {
            [.., Token::Word(name)] => name,
            [
                ..,
                Token::Word("require" | "__import__" | "import"),
                Token::Sign('('),
                Token::Text(module),
                Token::Sign(')'),
            ] => module.rsplit([':', '/']).next().unwrap_or(module),
            _ => "",
        })
    }

    /// The path in `Path("x").unlink()`.
    pub fn receiver(&self, at: usize) -> String {
        match &self.tokens[..at] {
            [.., Token::Word("Path"), _, path, Token::Sign(')'), _]
            | [.., path @ Token::Word(_), _] => self.value(std::slice::from_ref(path)),
            _ => UNKNOWN.into(),
        }
    }
}

/// How many tokens come before the bracket or the statement that they are in ends.
pub fn extent(tokens: &[Token<'_>]) -> usize {
    let mut open = 0;
    let ends = |token: &Token<'_>| {
        match token {
            Token::Sign('(' | '[' | '{') => open += 1,
            Token::Sign(')' | ']' | '}') => open -= 1,
            Token::Sign(';') => return true,
            _ => {}
        }
        open < 0
    };
    let near = &tokens[..tokens.len().min(REACH)];
    near.iter().position(ends).unwrap_or(near.len())
}

/// The tokens up to the end of the statement or of its line.
pub fn line<'a, 'b>(tokens: &'a [Token<'b>]) -> &'a [Token<'b>] {
    let mut lines = tokens[..extent(tokens)].split(|token| *token == Token::Sign('\n'));
    lines.next().unwrap_or_default()
}
