//! Lists, pipelines, simple commands and redirections.

use std::cell::OnceCell;
use std::rc::Rc;

use super::{
    Assignment, COMMAND_LIMIT, Chain, Command, Error, Heredoc, Kind, Parsed, Parser, Part,
    Pipeline, Redirect, Script, Word, ends_word, in_name,
};

impl Parser<'_> {
    pub(super) fn list(&mut self) -> Parsed<Script> {
        let mut script = Script::new();
        self.list_into(&mut script)?;
        Ok(script)
    }

    pub(super) fn list_into(&mut self, script: &mut Script) -> Parsed<()> {
        loop {
            self.skip_lines()?;
            if self.at_end_of_list() {
                return Ok(());
            }
            let pipelines = self.chain()?;
            let background = self.eat("&");
            script.push(Chain {
                pipelines,
                background,
            });
            if !(background || self.at_end_of_list() || self.peek() == Some(b'\n')) {
                self.expect(";")?;
            }
        }
    }

    fn at_end_of_list(&self) -> bool {
        matches!(
            self.rest.as_bytes(),
            [] | [b')', ..] | [b';', b';' | b'&', ..]
        ) || matches!(
            self.keyword(),
            "then" | "elif" | "else" | "fi" | "do" | "done" | "esac" | "}"
        )
    }

    fn chain(&mut self) -> Parsed<Vec<Pipeline>> {
        let mut pipelines = Vec::with_capacity(1);
        let mut on_failure = false;
        loop {
            let commands = self.pipeline()?;
            pipelines.push(Pipeline {
                on_failure,
                commands,
            });
            on_failure = self.eat("||");
            if !(on_failure || self.eat("&&")) {
                return Ok(pipelines);
            }
            self.skip_lines()?;
        }
    }

    fn pipeline(&mut self) -> Parsed<Vec<Command>> {
        let mut commands = Vec::with_capacity(1);
        loop {
            commands.push(self.command()?);
            if self.rest.starts_with("||") || !(self.eat("|&") || self.eat("|")) {
                return Ok(commands);
            }
            self.skip_lines()?;
        }
    }

    pub(super) fn command(&mut self) -> Parsed<Command> {
        self.commands += 1;
        if self.commands > COMMAND_LIMIT {
            return Err(Error::TooLarge);
        }
        self.skip_prefixes();
        let mut redirects = Vec::new();
        let kind = match self.nested(Self::compound)? {
            Some(kind) => kind,
            None => self.simple(&mut redirects)?,
        };
        while self.redirect(&mut redirects)? {}
        Ok(Command { kind, redirects })
    }

    /// `time` with options is left to be read as the program of that name.
    fn skip_prefixes(&mut self) {
        loop {
            self.skip_blanks();
            match self.keyword() {
                "time" if self.rest[4..].trim_start().starts_with('-') => return,
                word @ ("!" | "time" | "coproc") => self.take(word.len()),
                _ => return,
            };
        }
    }

    fn simple(&mut self, redirects: &mut Vec<Redirect>) -> Parsed<Kind> {
        let (mut assignments, mut words) = (Vec::new(), Vec::<Word>::new());
        loop {
            while self.redirect(redirects)? {}
            let assigns = words.first().is_none_or(declares);
            if assigns && let Some(assignment) = self.assignment()? {
                assignments.push(assignment);
            } else if self.at_word() {
                words.push(self.word()?);
            } else {
                break;
            }
        }
        if let [name] = &words[..]
            && let [Part::Bare(name)] = &name[..]
            && self.peek() == Some(b'(')
        {
            return self.nested(|parser| parser.function(name));
        }
        if words.is_empty() && assignments.is_empty() && redirects.is_empty() {
            return Err(Error::Syntax);
        }
        Ok(Kind::Simple(assignments, words))
    }

    fn assignment(&mut self) -> Parsed<Option<Assignment>> {
        let start = self.rest;
        let name = self.take_while(in_name);
        let mut partial = false;
        if self.eat("[") {
            // An index that could run something is left to be read as a word.
            self.take_while(|byte| !ends_word(byte) && !b"]`".contains(&byte));
            partial = self.eat("]");
        }
        partial |= self.eat("+");
        if !name.starts_with(|c: char| !c.is_ascii_digit()) || !self.eat("=") {
            self.rest = start;
            return Ok(None);
        }
        let is_array = self.eat("(");
        let mut values = Vec::new();
        if is_array {
            self.skip_lines()?;
            while self.at_word() {
                values.push(self.word()?);
                self.skip_lines()?;
            }
            self.expect(")")?;
        } else {
            values.push(self.word()?);
        }
        Ok(Some(Assignment {
            name: name.into(),
            partial,
            is_array,
            values,
        }))
    }

    fn redirect(&mut self, redirects: &mut Vec<Redirect>) -> Parsed<bool> {
        const OPERATORS: [&str; 12] = [
            "<<<", "<<-", "<<", "<&", "<>", "<", "&>>", "&>", ">>", ">|", ">&", ">",
        ];
        self.skip_blanks();
        let start = self.rest;
        let descriptor = self.take_while(|byte| byte.is_ascii_digit());
        let possible = matches!(self.peek(), Some(b'<' | b'>' | b'&')) && !self.at_word();
        let operator = possible.then(|| OPERATORS.into_iter().find(|operator| self.eat(operator)));
        let Some(operator) = operator.flatten() else {
            self.rest = start;
            return Ok(false);
        };
        self.skip_blanks();
        let before = self.rest;
        let target = self.required_word()?;
        let source = &before[..before.len() - self.rest.len()];
        let duplicates = source.bytes().all(|b| b.is_ascii_digit() || b == b'-');
        redirects.push(match operator {
            "<<<" => Redirect::Text(Rc::new(OnceCell::from(target))),
            "<<" | "<<-" => self.announce_heredoc(&target, operator == "<<-")?,
            "<&" | ">&" if duplicates => return Ok(true),
            "<" | "<&" => Redirect::Read(target),
            _ => Redirect::Write {
                target,
                stdout: matches!(descriptor, "" | "1"),
                append: operator.ends_with(">>") || operator == "<>",
            },
        });
        Ok(true)
    }

    fn announce_heredoc(&mut self, word: &Word, strips_tabs: bool) -> Parsed<Redirect> {
        let body = Rc::new(OnceCell::new());
        self.heredocs.push(Heredoc {
            delimiter: spelling(word).ok_or(Error::Syntax)?,
            strips_tabs,
            expands: word.iter().all(|part| matches!(part, Part::Bare(_))),
            body: Rc::clone(&body),
        });
        Ok(Redirect::Text(body))
    }

    pub(super) fn read_heredocs(&mut self) -> Parsed<()> {
        for heredoc in std::mem::take(&mut self.heredocs) {
            let text = self.heredoc_text(&heredoc);
            let body = if heredoc.expands {
                Parser::new(&text, self.depth).nested(|parser| parser.quoted_text(None))?
            } else {
                vec![Part::Literal(text)]
            };
            heredoc.body.get_or_init(|| body);
        }
        Ok(())
    }

    fn heredoc_line(&mut self, joins: bool) -> String {
        let mut line = String::new();
        loop {
            let piece = self.take_while(|byte| byte != b'\n');
            line += piece;
            let backslashes = piece.bytes().rev().take_while(|&byte| byte == b'\\');
            if !(self.eat("\n") && joins && backslashes.count() % 2 == 1) {
                return line;
            }
            line.pop();
        }
    }

    fn heredoc_text(&mut self, heredoc: &Heredoc) -> String {
        let mut text = String::new();
        while !self.rest.is_empty() {
            self.take_while(|byte| heredoc.strips_tabs && byte == b'\t');
            if let Some(after) = self.rest.strip_prefix(&heredoc.delimiter)
                && self.in_substitution
                && after.starts_with(')')
            {
                self.rest = after;
                break;
            }
            let line = self.heredoc_line(heredoc.expands);
            if line == heredoc.delimiter {
                break;
            }
            text.extend([&line, "\n"]);
        }
        text
    }
}

/// Whether this command's arguments are assignments.
fn declares(program: &Word) -> bool {
    matches!(&program[..], [Part::Bare(name)]
        if matches!(name.as_str(), "export" | "local" | "declare" | "typeset" | "readonly"))
}

/// A word less its quotes, if it has no expansion.
fn spelling(word: &Word) -> Option<String> {
    let text = |part: &Part| match part {
        Part::Bare(text) | Part::Literal(text) => Some(text.clone()),
        Part::DoubleQuoted(inner) => spelling(inner),
        _ => None,
    };
    word.iter().map(text).collect()
}
