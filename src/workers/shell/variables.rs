//! The variables that a command sets, with a journal to undo or doubt what a branch did.

use std::collections::HashMap;
use std::rc::Rc;

use super::value::UNKNOWN;

/// The working folder and the positional parameters, under names that no assignment can spell.
pub const CWD: &str = ".";
pub const ARGUMENTS: &str = "@";

/// An array; a plain variable has one element.
pub type Values = Rc<[String]>;

#[derive(Default)]
pub struct Variables {
    current: HashMap<String, Values>,
    journal: Vec<(String, Option<Values>)>,
}

/// A point in the journal.
#[derive(Clone, Copy)]
pub struct Mark(usize);

impl Variables {
    pub fn get(&self, name: &str) -> Option<&Values> {
        self.current.get(name)
    }

    pub fn first(&self, name: &str) -> Option<&str> {
        Some(self.get(name)?.first()?)
    }

    pub fn set(&mut self, name: &str, value: impl Into<String>) {
        self.set_all(name, [value.into()].into());
    }

    pub fn set_all(&mut self, name: &str, values: Values) {
        let old = self.current.insert(name.into(), values);
        self.journal.push((name.into(), old));
    }

    pub fn mark(&self) -> Mark {
        Mark(self.journal.len())
    }

    /// Forgets the changes since `mark`, as the end of a subshell does.
    pub fn undo(&mut self, mark: Mark) {
        for (name, old) in self.journal.split_off(mark.0).into_iter().rev() {
            match old {
                Some(old) => self.current.insert(name, old),
                None => self.current.remove(&name),
            };
        }
    }

    /// The changes since `mark` may not have happened: what they replaced is now unknown.
    pub fn doubt(&mut self, mark: Mark) {
        let changed = self.journal[mark.0..].iter();
        let changed = changed.map(|(name, _)| (name.clone(), self.current[name].clone()));
        let changed: HashMap<_, _> = changed.collect();
        self.undo(mark);
        for (name, new) in changed {
            match self.get(&name) {
                Some(old) if *old != new => self.set(&name, UNKNOWN),
                _ => self.set_all(&name, new),
            }
        }
    }
}
