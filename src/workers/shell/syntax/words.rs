//! Words: quotes, parameters and substitutions.

use std::mem;

use super::{Error, Operator, Parsed, Parser, Part, Script, Word, ends_word, in_name};
use crate::workers::shell::escapes::unescape;

impl Parser<'_> {
    pub(super) fn at_word(&self) -> bool {
        match self.rest.as_bytes() {
            [b'<' | b'>', b'(', ..] => true,
            [byte, ..] => !ends_word(*byte),
            [] => false,
        }
    }

    pub(super) fn required_word(&mut self) -> Parsed<Word> {
        self.skip_blanks();
        if self.at_word() {
            self.word()
        } else {
            Err(Error::Syntax)
        }
    }

    pub(super) fn word(&mut self) -> Parsed<Word> {
        let mut word = Word::with_capacity(1);
        while self.at_word() {
            if self.eat("<(") || self.eat(">(") {
                word.push(Part::Process(self.nested(Self::substitution)?));
            } else if !self.special(&mut word)? {
                let text = self.take_while(|byte| !ends_word(byte) && !is_special(byte));
                word.push(Part::Bare(text.into()));
                if text.ends_with(['?', '*', '+', '@', '!']) && self.eat("(") {
                    // An extended pattern, such as `!(keep)`.
                    word.push(Part::Computed(self.enclosed(b'(', b')')?));
                }
            }
        }
        Ok(word)
    }

    /// Reads a quote, an escape or an expansion, if one is next.
    fn special(&mut self, word: &mut Word) -> Parsed<bool> {
        let part = if self.eat("\\\n") {
            return Ok(true);
        } else if self.eat("\\") {
            Part::Literal(self.take_char().into())
        } else if self.eat("'") {
            let text = self.take_while(|byte| byte != b'\'');
            self.expect("'")?;
            Part::Literal(text.into())
        } else if self.eat("$'") {
            Part::Literal(unescape(self.escaped_until(b'\'')?))
        } else if self.eat("\"") || self.eat("$\"") {
            Part::DoubleQuoted(self.nested(|parser| parser.quoted_text(Some(b'"')))?)
        } else if matches!(self.peek(), Some(b'$' | b'`')) {
            self.nested(Self::expansion)?
        } else {
            return Ok(false);
        };
        word.push(part);
        Ok(true)
    }

    /// The inside of double quotes, or with no `end` all of a here-document.
    pub(super) fn quoted_text(&mut self, end: Option<u8>) -> Parsed<Word> {
        let (mut word, mut text) = (Word::new(), String::new());
        loop {
            text +=
                self.take_while(|byte| !matches!(byte, b'$' | b'`' | b'\\') && Some(byte) != end);
            match self.peek() {
                next if next == end => {
                    self.take_char();
                    word.extend((!text.is_empty()).then_some(Part::Literal(text)));
                    return Ok(word);
                }
                None => return Err(Error::Syntax),
                Some(b'\\') => {
                    self.take(1);
                    match self.take_char() {
                        "\n" => {}
                        c @ ("$" | "`" | "\\") => text += c,
                        "\"" if end.is_some() => text.push('"'),
                        c => text.extend(["\\", c]),
                    }
                }
                Some(_) => {
                    word.extend((!text.is_empty()).then(|| Part::Literal(mem::take(&mut text))));
                    word.push(self.nested(Self::expansion)?);
                }
            }
        }
    }

    /// The raw text up to an `end` that has no backslash before it.
    fn escaped_until(&mut self, end: u8) -> Parsed<&str> {
        let start = self.rest;
        loop {
            self.take_while(|byte| byte != end && byte != b'\\');
            match self.take_char() {
                "" => return Err(Error::Syntax),
                "\\" => self.take_char(),
                _ => return Ok(&start[..start.len() - self.rest.len() - 1]),
            };
        }
    }

    fn expansion(&mut self) -> Parsed<Part> {
        if self.eat("`") {
            return self.backquoted();
        }
        self.expect("$")?;
        if let Some(expression) = self.arithmetic()? {
            return Ok(Part::Computed(expression));
        }
        if self.eat("(") {
            return Ok(Part::Substitution(self.substitution()?));
        }
        if self.eat("{") {
            return self.braced();
        }
        let name = match self.peek() {
            Some(b'0'..=b'9' | b'@' | b'*' | b'#' | b'?' | b'$' | b'!' | b'-') => self.take(1),
            _ => self.take_while(in_name),
        };
        Ok(match name {
            "" => Part::Literal("$".into()),
            name => Part::Parameter(name.into(), Operator::None),
        })
    }

    fn backquoted(&mut self) -> Parsed<Part> {
        let mut text = String::new();
        let mut chars = self.escaped_until(b'`')?.chars().peekable();
        while let Some(c) = chars.next() {
            let escaped = chars.next_if(|next| c == '\\' && matches!(next, '$' | '`' | '\\'));
            text.push(escaped.unwrap_or(c));
        }
        let mut script = Script::new();
        Parser::new(&text, self.depth).all(&mut script)?;
        Ok(Part::Substitution(script))
    }

    fn substitution(&mut self) -> Parsed<Script> {
        // The bodies that the enclosing line waits for come after that line's own end.
        let outer = mem::take(&mut self.heredocs);
        let was_inside = mem::replace(&mut self.in_substitution, true);
        let script = self.list()?;
        self.expect(")")?;
        self.in_substitution = was_inside;
        let inner = mem::replace(&mut self.heredocs, outer);
        self.heredocs.extend(inner);
        Ok(script)
    }

    /// What follows `${`.
    fn braced(&mut self) -> Parsed<Part> {
        if matches!(self.peek(), Some(b' ' | b'\t' | b'\n' | b'|')) {
            // bash 5.3 runs the commands in `${ ...; }`.
            return Err(Error::Syntax);
        }
        let name = match self.peek() {
            Some(b'@' | b'*') => self.take(1),
            _ => self.take_while(in_name),
        };
        let _ = self.eat("[@]") || self.eat("[*]");
        let mut any = |operators: &[&str]| operators.iter().any(|operator| self.eat(operator));
        let defaults = any(&[":-", ":=", "-", "="]);
        let checks = !defaults && any(&[":?", "?"]);
        let word = self.enclosed(b'}', b'}')?;
        // Single quotes protect these only where the whole is outside double quotes.
        let may_run = |part: &Part| matches!(part, Part::Literal(text) if text.contains("$(") || text.len() > 1 && text.contains('`'));
        if word.iter().any(may_run) {
            return Err(Error::Syntax);
        }
        let inert = |part: &Part| matches!(part, Part::Bare(_) | Part::Literal(_));
        Ok(if name.is_empty() {
            Part::Computed(word)
        } else if defaults {
            Part::Parameter(name.into(), Operator::Default(word))
        } else if word.is_empty() || checks && word.iter().all(inert) {
            Part::Parameter(name.into(), Operator::None)
        } else {
            Part::Computed(word)
        })
    }

    /// The parts up to the `close` that matches an `open` which has been read.
    fn enclosed(&mut self, open: u8, close: u8) -> Parsed<Word> {
        let (mut word, mut unclosed) = (Word::new(), 1_usize);
        loop {
            let text = self.take_while(|byte| byte != open && byte != close && !is_special(byte));
            word.extend((!text.is_empty()).then(|| Part::Bare(text.into())));
            if self.special(&mut word)? {
                continue;
            }
            match self.take_char().bytes().next() {
                None => return Err(Error::Syntax),
                Some(byte) if byte == close => unclosed -= 1,
                Some(_) => unclosed += 1,
            }
            if unclosed == 0 {
                return Ok(word);
            }
        }
    }

    /// Reads `((...))`, unless the parentheses close as those of two subshells do.
    pub(super) fn arithmetic(&mut self) -> Parsed<Option<Word>> {
        let Some(inside) = self.rest.strip_prefix("((") else {
            return Ok(None);
        };
        let mut unclosed = 1_usize;
        let end = inside.bytes().position(|byte| {
            unclosed = unclosed + usize::from(byte == b'(') - usize::from(byte == b')');
            unclosed == 0
        });
        let end = end.ok_or(Error::Syntax)?;
        self.lookahead = self.lookahead.checked_sub(end).ok_or(Error::TooLarge)?;
        if !inside[end..].starts_with("))") {
            return Ok(None);
        }
        let text = &inside[..end];
        // A quoted parenthesis could make the shell see two subshells after all.
        if text.contains(['\'', '"', '\\']) && text.contains(['(', ')']) && !text.contains("$(") {
            return Err(Error::Syntax);
        }
        self.rest = &inside[end + 2..];
        Parser::new(text, self.depth).quoted_text(None).map(Some)
    }
}

fn is_special(byte: u8) -> bool {
    matches!(byte, b'\\' | b'\'' | b'"' | b'$' | b'`')
}
