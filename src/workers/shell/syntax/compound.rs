//! Groups, conditions, loops and functions.

use std::rc::Rc;

use super::{Kind, Operator, Parsed, Parser, Part, Script, ends_word, in_name};

impl Parser<'_> {
    pub(super) fn compound(&mut self) -> Parsed<Option<Kind>> {
        if let Some(expression) = self.arithmetic()? {
            return Ok(Some(Kind::Test(vec![expression])));
        }
        if self.eat("(") {
            let body = self.list()?;
            self.expect(")")?;
            return Ok(Some(Kind::Subshell(body)));
        }
        let keyword = self.keyword();
        let parse: fn(&mut Self) -> Parsed<Kind> = match keyword {
            "{" => |parser| Ok(Kind::Group(parser.list_until("}")?)),
            "if" => Self::condition,
            "while" | "until" => Self::while_loop,
            "for" | "select" => Self::for_loop,
            "case" => Self::case,
            "[[" => Self::test,
            "function" => |parser| {
                parser.skip_blanks();
                let name = parser.take_while(|byte| !ends_word(byte));
                parser.function(name)
            },
            _ => return Ok(None),
        };
        self.take(keyword.len());
        parse(self).map(Some)
    }

    fn list_until(&mut self, end: &str) -> Parsed<Script> {
        let list = self.list()?;
        self.expect_keyword(end)?;
        Ok(list)
    }

    /// A condition, and the body that runs after it.
    fn guarded(&mut self, keyword: &str) -> Parsed<Script> {
        let mut script = self.list_until(keyword)?;
        self.list_into(&mut script)?;
        Ok(script)
    }

    fn condition(&mut self) -> Parsed<Kind> {
        let mut branches = vec![self.guarded("then")?];
        while self.eat_keyword("elif") {
            branches.push(self.guarded("then")?);
        }
        if self.eat_keyword("else") {
            branches.push(self.list()?);
        }
        self.expect_keyword("fi")?;
        Ok(Kind::Branches(Vec::new(), branches))
    }

    fn while_loop(&mut self) -> Parsed<Kind> {
        let body = self.guarded("do")?;
        self.expect_keyword("done")?;
        Ok(Kind::Branches(Vec::new(), vec![body]))
    }

    fn for_loop(&mut self) -> Parsed<Kind> {
        self.skip_blanks();
        if let Some(header) = self.arithmetic()? {
            return Ok(Kind::Branches(vec![header], vec![self.loop_body()?]));
        }
        let name = self.take_while(in_name).to_owned();
        self.skip_lines()?;
        let mut words = Vec::new();
        if self.eat_keyword("in") {
            self.skip_blanks();
            while self.at_word() {
                words.push(self.word()?);
                self.skip_blanks();
            }
        } else {
            words.push(vec![Part::Parameter("@".into(), Operator::None)]);
        }
        Ok(Kind::For(name, words, self.loop_body()?))
    }

    fn loop_body(&mut self) -> Parsed<Script> {
        self.skip_blanks();
        self.eat(";");
        self.skip_lines()?;
        if self.eat_keyword("{") {
            return self.list_until("}");
        }
        self.expect_keyword("do")?;
        self.list_until("done")
    }

    fn case(&mut self) -> Parsed<Kind> {
        let (mut words, mut branches) = (vec![self.required_word()?], Vec::new());
        self.skip_lines()?;
        self.expect_keyword("in")?;
        loop {
            self.skip_lines()?;
            if self.eat_keyword("esac") {
                return Ok(Kind::Branches(words, branches));
            }
            self.eat("(");
            loop {
                words.push(self.required_word()?);
                self.skip_blanks();
                if !self.eat("|") {
                    break;
                }
            }
            self.expect(")")?;
            branches.push(self.list()?);
            let _ = self.eat(";;&") || self.eat(";;") || self.eat(";&");
        }
    }

    fn test(&mut self) -> Parsed<Kind> {
        let mut words = Vec::new();
        loop {
            self.skip_lines()?;
            if self.eat_keyword("]]") {
                return Ok(Kind::Test(words));
            }
            if matches!(self.peek(), Some(b'(' | b')' | b'&' | b'|' | b'<' | b'>'))
                && !self.at_word()
            {
                self.take(1);
            } else {
                words.push(self.required_word()?);
            }
        }
    }

    /// What follows a function's name.
    pub(super) fn function(&mut self, name: &str) -> Parsed<Kind> {
        self.skip_blanks();
        if self.eat("(") {
            self.skip_blanks();
            self.expect(")")?;
        }
        self.skip_lines()?;
        Ok(Kind::Function(name.into(), Rc::new(self.command()?)))
    }
}
