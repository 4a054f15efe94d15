//! Command-line options in the usual style. They are named without dashes, in lists with spaces.

use super::value::among;

#[derive(Default)]
pub struct Options<'a> {
    given: Vec<(&'a str, Option<&'a str>)>,
    pub operands: Vec<&'a str>,
    /// How many operands came before `--`.
    pub dashes: Option<usize>,
}

impl<'a> Options<'a> {
    /// Reads options wherever they stand. Those in `valued` take a value.
    pub fn parse(mut args: &'a [String], valued: &str) -> Self {
        let mut options = Self::default();
        while let [operand, rest @ ..] = options.read(args, valued) {
            options.operands.push(operand);
            args = rest;
        }
        options
    }

    /// Reads the options before the first operand, and returns what is left.
    pub fn leading(args: &'a [String], valued: &str) -> (Self, &'a [String]) {
        let mut options = Self::default();
        let rest = options.read(args, valued);
        (options, rest)
    }

    fn read(&mut self, mut args: &'a [String], valued: &str) -> &'a [String] {
        while let [word, rest @ ..] = args
            && word.len() > 1
            && word.starts_with('-')
            && self.dashes.is_none()
        {
            args = rest;
            let mut next = || args.split_off_first().map(String::as_str);
            match word.strip_prefix("--") {
                Some("") => self.dashes = Some(self.operands.len()),
                Some(long) => self.given.push(match long.split_once('=') {
                    Some((name, value)) => (name, Some(value)),
                    None => (long, among(long, valued).then(next).flatten()),
                }),
                None => {
                    for (at, letter) in word.char_indices().skip(1) {
                        let (name, value) = word[at..].split_at(letter.len_utf8());
                        if among(name, valued) {
                            let attached = Some(value).filter(|value| !value.is_empty());
                            self.given.push((name, attached.or_else(&mut next)));
                            break;
                        }
                        self.given.push((name, None));
                    }
                }
            }
        }
        args
    }

    /// Whether one of these was given; a long one may be cut short, as getopt allows.
    pub fn has(&self, names: &str) -> bool {
        names.split_ascii_whitespace().any(|name| {
            let spells = |given: &str| given == name || given.len() > 2 && name.starts_with(given);
            self.given.iter().any(|(given, _)| spells(given))
        })
    }

    pub fn values(&self, names: &str) -> Vec<&'a str> {
        let named = self.given.iter().filter(|(name, _)| among(name, names));
        named.filter_map(|(_, value)| *value).collect()
    }

    pub fn value(&self, names: &str) -> Option<&'a str> {
        self.values(names).pop()
    }

    pub fn first(&self) -> &'a str {
        self.operands.first().copied().unwrap_or("")
    }
}
