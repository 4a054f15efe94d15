//! Holds what a server says of itself against its pins, for as long as a run lasts.

use std::collections::HashSet;
use std::sync::Arc;

use anyhow::Result;
use serde_json::Value;

use super::{Entry, Scope};
use crate::base::text::shell_word;
use crate::host::audit::{Event, Via};
use crate::host::gate::Gate;
use crate::host::mcp::lock::{Locks, Pin, Pins};

/// How much of a server's definitions is remembered or reported in one run.
const MAX_BYTES: usize = 16 << 20;

pub struct Catalog {
    server: String,
    locks: Locks,
    pins: Pins,
    /// A server without pins is held to the first instructions and list of tools that it gives.
    learning_instructions: bool,
    learning_tools: bool,
    reported: HashSet<String>,
    bytes: usize,
    /// The command that pins this server.
    pin_command: String,
}

impl Catalog {
    /// Also returns what the owner should hear before the server is used.
    pub fn load(entry: &Entry, locks: Locks, require_pins: bool) -> Result<(Self, Option<String>)> {
        let server = &entry.name;
        let pin_command = match entry.scope {
            Scope::CommandLine => format!(
                "blindado mcp pin --name {} [its flags and command]",
                shell_word(server)
            ),
            _ => format!("blindado mcp pin {}", shell_word(server)),
        };
        let found = locks.find(server)?;
        let found = found.filter(|found| found.reviewed || !require_pins);
        let learning = found.is_none() && !require_pins;
        let warning = found.is_none().then(|| {
            let effect = if learning {
                ""
            } else {
                ", so its tools are hidden"
            };
            format!("MCP server `{server}` is not pinned{effect}; review it with `{pin_command}`")
        });
        let catalog = Self {
            server: server.to_owned(),
            locks,
            pins: found.map(|found| found.pins).unwrap_or_default(),
            learning_instructions: learning,
            learning_tools: learning,
            reported: HashSet::new(),
            bytes: 0,
            pin_command,
        };
        Ok((catalog, warning))
    }

    /// Takes up what the owner has pinned since the run began.
    pub fn refresh(&mut self) {
        if let Ok(Some(found)) = self.locks.find(&self.server)
            && found.reviewed
        {
            self.pins = found.pins;
            (self.learning_instructions, self.learning_tools) = (false, false);
        }
    }

    /// Whether the client may see these instructions. Also told when the server gives none.
    pub fn admits_instructions(&mut self, text: Option<Value>, gate: &Gate) -> bool {
        let pin = text.map(Pin::of);
        if std::mem::take(&mut self.learning_instructions) {
            self.pins.instructions = pin.clone();
        }
        let old = self.pins.instructions.clone();
        let Some(pin) = pin.filter(|pin| Some(pin) != old.as_ref()) else {
            return true;
        };
        self.report("instructions", old.as_ref(), &pin, gate);
        false
    }

    /// The definition, if the client may see and call this tool.
    pub fn admit_tool(&mut self, name: &str, tool: Value, gate: &Gate) -> Option<Arc<Value>> {
        let pin = Pin::of(tool);
        if self.learning_tools && !self.pins.tools.contains_key(name) && self.has_room(&pin) {
            self.pins.tools.insert(name.to_owned(), pin.clone());
        }
        let old = self.pins.tools.get(name);
        if old.is_some_and(|old| old.sha256 == pin.sha256) {
            return Some(Arc::new(pin.definition));
        }
        let old = old.cloned();
        if self.report(name, old.as_ref(), &pin, gate)
            && let Err(error) = self.locks.note_seen(&self.server, name, pin)
        {
            let text = format!("{error:#}");
            gate.record(Event::Note { text });
        }
        None
    }

    /// What the owner can do about a hidden tool.
    pub fn remedy(&self) -> String {
        format!("{} --seen", self.pin_command)
    }

    pub fn list_ended(&mut self) {
        self.learning_tools = false;
    }

    fn has_room(&mut self, pin: &Pin) -> bool {
        // The floor also bounds the number of definitions.
        self.bytes += pin.definition.to_string().len().max(4096);
        self.bytes <= MAX_BYTES
    }

    /// Tells the owner, once. The diff is for them alone: its text is what the model must not read.
    fn report(&mut self, what: &str, old: Option<&Pin>, new: &Pin, gate: &Gate) -> bool {
        if self.reported.contains(&new.sha256) || !self.has_room(new) {
            return false;
        }
        self.reported.insert(new.sha256.clone());
        let resource = format!("{}/{what}", self.server);
        let change = if old.is_some() { "changed" } else { "new" };
        gate.record(Event::Refusal {
            via: Via::Mcp,
            resource: resource.clone(),
            reason: format!("hidden, because it is {change} and not pinned"),
            remediation: Some(self.remedy()),
            count: 1,
        });
        let text = format!("{resource} is {change}:\n{}", Pin::diff(old, Some(new)));
        gate.record(Event::Note { text });
        true
    }
}
