//! Notices tool calls that ran without the hook being asked.
//!
//! Both the hook's calls and the model's conversation are the agent's word. So this finds a hook that
//! some setting has switched off, and not an agent that lies.

use std::collections::HashSet;
use std::sync::Mutex;

use super::{Gate, lock};
use crate::host::audit::{Event, Via};

/// With more calls than this, their ids are no longer compared.
const MAX_CALLS: usize = 100_000;
/// The proxy keeps this much of an id.
const ID_BYTES: usize = 48;

#[derive(Default)]
pub(super) struct Oversight(Mutex<Calls>);

#[derive(Default)]
struct Calls {
    has_hook: bool,
    /// The first turn may bring the results of an earlier run, whose conversation it resumes.
    has_begun: bool,
    /// The hook was asked by an agent that does not pass on its model's ids.
    is_anonymous: bool,
    asked: HashSet<String>,
}

impl Gate {
    /// Says that the agent of this run has a hook.
    pub fn expect_hook(&self) {
        lock(&self.oversight.0).has_hook = true;
    }

    /// Notes that the hook was asked about the call that has this id in the conversation.
    pub fn note_hook_call(&self, id: Option<&str>) {
        let mut calls = lock(&self.oversight.0);
        match id.filter(|_| calls.asked.len() < MAX_CALLS) {
            Some(id) => drop(
                calls
                    .asked
                    .insert(id[..id.floor_char_boundary(ID_BYTES)].into()),
            ),
            None => calls.is_anonymous = true,
        }
    }

    pub(super) fn is_before_first_tool(&self) -> bool {
        let calls = lock(&self.oversight.0);
        calls.has_hook && calls.asked.is_empty() && !calls.is_anonymous
    }

    pub(super) fn note_turn(&self, ran: &[String]) {
        let mut calls = lock(&self.oversight.0);
        let is_first = !std::mem::replace(&mut calls.has_begun, true);
        if !calls.has_hook || calls.is_anonymous || calls.asked.len() >= MAX_CALLS {
            return;
        }
        let count = ran
            .iter()
            .filter(|&id| calls.asked.insert(id.clone()))
            .count();
        drop(calls);
        if count > 0 && !is_first {
            self.record(Event::Refusal {
                via: Via::Hook,
                resource: UNHOOKED.into(),
                reason: "a setting or a flag of the agent's has switched the hook off; the cage itself still held".into(),
                remediation: Some("see \"The hook is off\" in docs/troubleshooting.md".into()),
                count: count as u64,
            });
        }
    }
}

/// What the summary and the report call such calls.
pub const UNHOOKED: &str = "tool calls ran without the hook being asked";
