//! From words as they are written to the arguments that a program gets.

use super::syntax::{Assignment, Operator, Part, Word};
use super::value::{SECRET, UNKNOWN, among, names_secret};
use super::variables::{ARGUMENTS, CWD};
use super::walk::Shell;
use super::{expand_braces, programs};

/// The arguments that one word makes; the last is still open.
#[derive(Default)]
struct Fields {
    done: Vec<String>,
    open: Option<String>,
}

impl Fields {
    fn push(&mut self, text: &str) {
        self.open.get_or_insert_default().push_str(text);
    }

    fn close(&mut self) {
        self.done.extend(self.open.take());
    }

    fn push_value(&mut self, value: &str, quoted: bool) {
        if quoted {
            return self.push(value);
        }
        for (index, piece) in value.split([' ', '\t', '\n']).enumerate() {
            if index > 0 {
                self.close();
            }
            if !piece.is_empty() {
                self.push(piece);
            }
        }
    }
}

impl Shell<'_> {
    pub fn simple(&mut self, assignments: &[Assignment], words: &[Word], stdin: &str) -> String {
        let words = self.fields(words);
        let declares = |name: &String| among(name, "export local declare typeset readonly");
        if !assignments.is_empty() && words.first().is_none_or(declares) {
            assignments.iter().for_each(|each| self.assign(each));
            return String::new();
        }
        if assignments.is_empty() {
            return programs::run(self, &words, stdin);
        }
        self.apart(|shell| {
            assignments.iter().for_each(|each| shell.assign(each));
            programs::run(shell, &words, stdin)
        })
    }

    fn assign(&mut self, assignment: &Assignment) {
        let mut values = if assignment.is_array {
            self.fields(&assignment.values)
        } else {
            let values = assignment.values.iter();
            values.map(|value| self.text_of(value)).collect()
        };
        if assignment.partial {
            values = vec![UNKNOWN.into()];
        }
        self.spend(assignment.name.len());
        if let [value] = &values[..] {
            programs::variable_set(self, &assignment.name, value);
        }
        self.variables.set_all(&assignment.name, values.into());
    }

    pub fn fields(&mut self, words: &[Word]) -> Vec<String> {
        let mut all = Vec::with_capacity(words.len());
        for word in words {
            let has_braces = |part: &Part| matches!(part, Part::Bare(text) if text.contains('{'));
            let has_braces = word.iter().any(has_braces);
            for field in self.expand(word, false) {
                if !self.spend(0) {
                    return Vec::new();
                } else if has_braces {
                    let expanded = expand_braces(&field);
                    self.spend(expanded.len() * (field.len() + 32));
                    all.extend(expanded);
                } else {
                    all.push(field);
                }
            }
        }
        all
    }

    /// A word that is not split, such as the value in an assignment.
    pub fn text_of(&mut self, word: &Word) -> String {
        self.expand(word, true).join(" ")
    }

    fn expand(&mut self, word: &Word, quoted: bool) -> Vec<String> {
        let mut fields = Fields::default();
        self.parts(word, quoted, &mut fields);
        fields.close();
        if matches!(word.first(), Some(Part::Bare(text)) if text.starts_with('~'))
            && let Some(first) = fields.done.first_mut()
        {
            let end = first.find('/').unwrap_or(first.len());
            let home = match &first[1..end] {
                "" => self.variable("HOME").concat(),
                "+" => self.variable("PWD").concat(),
                "-" => self.variable("OLDPWD").concat(),
                "root" => "/root".into(),
                user => format!("/home/{user}"),
            };
            first.replace_range(..end, &home);
        }
        fields.done
    }

    fn parts(&mut self, word: &Word, quoted: bool, fields: &mut Fields) {
        for part in word {
            let bytes = match part {
                Part::Bare(text) | Part::Literal(text) | Part::Parameter(text, _) => text.len(),
                _ => 0,
            };
            if !self.spend(bytes) {
                return;
            }
            match part {
                Part::Bare(text) | Part::Literal(text) => fields.push(text),
                Part::DoubleQuoted(inner) => {
                    fields.push("");
                    self.parts(inner, true, fields);
                }
                Part::Parameter(name, operator) => self.parameter(name, operator, quoted, fields),
                Part::Substitution(script) => {
                    let output = self.apart(|shell| shell.script(script, ""));
                    fields.push_value(output.trim_end_matches('\n'), quoted);
                }
                Part::Process(script) => {
                    let output = self.apart(|shell| shell.script(script, &UNKNOWN.to_string()));
                    let name = format!("/dev/fd/{}", 63 + self.files.len());
                    fields.push(&name);
                    self.files.insert(name.into(), output);
                }
                Part::Computed(inner) => {
                    self.parts(inner, true, &mut Fields::default());
                    fields.push(&UNKNOWN.to_string());
                }
            }
        }
    }

    fn parameter(&mut self, name: &str, operator: &Operator, quoted: bool, fields: &mut Fields) {
        let mut values = self.variable(name);
        if let Operator::Default(default) = operator {
            let default = self.text_of(default);
            // A variable that the command did not set is taken to be unset.
            let inherited = self.variables.get(name).is_none() && values == [UNKNOWN.to_string()];
            if inherited && !default.is_empty() || values.iter().all(String::is_empty) {
                values = vec![default];
            }
        }
        for (index, value) in values.iter().enumerate() {
            if index > 0 {
                fields.close();
            }
            fields.push_value(value, quoted);
        }
    }

    pub fn variable(&mut self, name: &str) -> Vec<String> {
        let set = match name.parse::<usize>() {
            Ok(number @ 1..) => {
                let arguments = self.variables.get(ARGUMENTS);
                arguments.and_then(|arguments| arguments.get(number - 1..number))
            }
            _ if name == "*" => self.variables.get(ARGUMENTS).map(|all| &all[..]),
            _ => self.variables.get(name).map(|all| &all[..]),
        };
        let values = set.map(<[String]>::to_vec).unwrap_or_else(|| {
            vec![match name {
                "PWD" => self.variables.first(CWD).unwrap_or_default().into(),
                "IFS" => " ".into(),
                "TMPDIR" => "/tmp".into(),
                "SHELL" | "BASH" | "0" => "sh".into(),
                // The command's own last job, as `kill` would name it.
                "!" => "%+".into(),
                "$" | "RANDOM" => "1000".into(),
                name if names_secret(name) => SECRET.into(),
                _ => UNKNOWN.into(),
            }]
        });
        self.spend(values.iter().map(|value| 4 * value.len() + 32).sum());
        values
    }
}
