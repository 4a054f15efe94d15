//! Asks a server what it offers, and sets that beside its pins for the owner to read.

use anyhow::{Context, Result};

use super::upstream::Upstream;
use super::{Entry, Locks};
use crate::base::dirs::Dirs;
use crate::base::text;
use crate::policy::Policy;
use crate::workers::mcp::{Pin, Pins};

pub struct Review {
    old: Option<Pins>,
    /// Whether `old` are the owner's own pins.
    pub reviewed: bool,
    pub new: Pins,
}

impl Review {
    /// Starts the server, in its cage. `seen` adds the tools that runs have hidden.
    pub async fn of(
        dirs: &Dirs,
        policy: &Policy,
        entry: &Entry,
        locks: &Locks,
        seen: bool,
    ) -> Result<Self> {
        let old = locks.find(&entry.name)?;
        let upstream = Upstream::new(dirs, policy, entry)?;
        let worker = upstream.worker(None, None, None, String::new())?;
        let offer = upstream.run(&worker, Vec::new(), None).await?.offer;
        let mut new = offer
            .context("it offers nothing")?
            .map_err(anyhow::Error::msg)?;
        // What the owner reads and what is pinned must be the same, whatever the worker says.
        new.tools
            .values_mut()
            .chain(&mut new.instructions)
            .for_each(|pin| *pin = Pin::of(pin.definition.take()));
        if seen {
            new.tools.extend(locks.seen(&entry.name)?);
        }
        Ok(Self {
            reviewed: old.as_ref().is_some_and(|found| found.reviewed),
            old: old.map(|found| found.pins),
            new,
        })
    }

    pub fn is_unchanged(&self) -> bool {
        self.old.as_ref() == Some(&self.new)
    }

    /// Whether the pins cover all that the server offers.
    pub fn hides_nothing(&self) -> bool {
        let Pins {
            instructions,
            tools,
        } = &self.new;
        self.old.as_ref().is_some_and(|old| {
            (instructions.is_none() || *instructions == old.instructions)
                && tools
                    .iter()
                    .all(|(name, pin)| old.tools.get(name) == Some(pin))
        })
    }

    /// What differs from the pins, for a terminal. With `all`, what does not differ is shown too.
    pub fn show(&self, all: bool) -> String {
        let (old, new) = (self.old.clone().unwrap_or_default(), &self.new);
        let mut names: Vec<_> = old.tools.keys().chain(new.tools.keys()).collect();
        names.sort();
        names.dedup();
        let tools = names.into_iter().map(|name| {
            let title = format!("tool {}", text::printable(name));
            (title, old.tools.get(name), new.tools.get(name))
        });
        let instructions = (old.instructions.as_ref(), new.instructions.as_ref());
        let parts = [("instructions".to_owned(), instructions.0, instructions.1)];
        let shown = parts
            .into_iter()
            .chain(tools)
            .filter_map(|(title, old, new)| {
                let change = match (old, new) {
                    (None, None) => return None,
                    (None, Some(_)) => "new",
                    (Some(_), None) => "removed",
                    _ if old != new => "changed",
                    _ => all.then_some("as in the project's lock")?,
                };
                Some(format!("{title} ({change})\n{}", Pin::diff(old, new)))
            });
        text::printable_block(&shown.collect::<String>())
    }
}
