//! Compares a server's instructions and tools with its pins throughout a run.

use std::collections::HashSet;
use std::sync::Arc;

use serde_json::Value;

use super::pins::{Pin, Pins};
use super::worker::Step;
use crate::workers::link::Link;
use crate::workers::monitor::{Call, Monitor, Report};

/// How much of a server's definitions is remembered or reported in one run.
const MAX_BYTES: usize = 16 << 20;

pub struct Catalog {
    server: String,
    store: Arc<Link>,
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
    /// `pins` is none for a server that is held to what it first says in this run.
    pub fn new(server: &str, pins: Option<Pins>, store: Arc<Link>, pin_command: String) -> Self {
        Self {
            server: server.to_owned(),
            store,
            learning_instructions: pins.is_none(),
            learning_tools: pins.is_none(),
            pins: pins.unwrap_or_default(),
            reported: HashSet::new(),
            bytes: 0,
            pin_command,
        }
    }

    /// Loads what the owner has pinned since the run began.
    pub fn refresh(&mut self) {
        if let Some(pins) = self
            .store
            .ask(&Call::Own(Step::Reviewed))
            .ok()
            .and_then(|answer| answer.value)
        {
            self.pins = pins;
            (self.learning_instructions, self.learning_tools) = (false, false);
        }
    }

    /// Whether the client may see these instructions. It must also be called when the server gives
    /// none.
    pub fn admits_instructions(&mut self, text: Option<Value>, monitor: &Monitor) -> bool {
        let pin = text.map(Pin::of);
        if std::mem::take(&mut self.learning_instructions) {
            self.pins.instructions = pin.clone();
        }
        let old = self.pins.instructions.clone();
        let Some(pin) = pin.filter(|pin| Some(pin) != old.as_ref()) else {
            return true;
        };
        self.report("instructions", old.as_ref(), &pin, monitor);
        false
    }

    /// The definition, if the client may see and call this tool.
    pub fn admit_tool(&mut self, name: &str, tool: Value, monitor: &Monitor) -> Option<Arc<Value>> {
        let pin = Pin::of(tool);
        if self.learning_tools && !self.pins.tools.contains_key(name) && self.has_room(&pin) {
            self.pins.tools.insert(name.to_owned(), pin.clone());
        }
        let old = self.pins.tools.get(name);
        if old.is_some_and(|old| old.sha256 == pin.sha256) {
            return Some(Arc::new(pin.definition));
        }
        let old = old.cloned();
        if self.report(name, old.as_ref(), &pin, monitor)
            && let Err(error) = self
                .store
                .ask::<()>(&Call::Own(Step::Seen(name.into(), pin)))
        {
            let text = format!("{error:#}");
            monitor.report(Report::Note(text));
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
        // Counting at least 4096 bytes each also bounds the number of definitions.
        self.bytes += pin.definition.to_string().len().max(4096);
        self.bytes <= MAX_BYTES
    }

    /// Logs a hidden definition once. The diff goes only to the log, because it holds the text that
    /// the model must not read.
    fn report(&mut self, what: &str, old: Option<&Pin>, new: &Pin, monitor: &Monitor) -> bool {
        if self.reported.contains(&new.sha256) || !self.has_room(new) {
            return false;
        }
        self.reported.insert(new.sha256.clone());
        let resource = format!("{}/{what}", self.server);
        let change = if old.is_some() { "changed" } else { "new" };
        monitor.report(Report::Refusal {
            resource: resource.clone(),
            reason: format!("hidden, because it is {change} and not pinned"),
            remediation: Some(self.remedy()),
        });
        let text = format!("{resource} is {change}:\n{}", Pin::diff(old, Some(new)));
        monitor.report(Report::Note(text));
        true
    }
}
