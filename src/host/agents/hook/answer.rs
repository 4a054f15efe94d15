//! One call of the hook, from standard input to the reply.

use std::fmt::Write;
use std::path::Path;

use anyhow::{Result, bail};
use serde_json::{Value, json};

use super::call::{Call, Event};
use super::watchdog::Watchdog;
use super::wire::{self, Ask, Message, Reply};
use super::{Protocol, SOCKET, actions, local, results};
use crate::base::dirs::Dirs;
use crate::base::text;
use crate::host::config;
use crate::policy::{Action, Decision, Verdict};

/// The most characters of a reason.
const REASON_LIMIT: usize = 600;

pub struct Options {
    /// The policy outside a cage; inside one, the run's counts.
    pub policy: config::Flags,
    pub never_ask: bool,
    pub protocol: Protocol,
}

/// The reply to the call on standard input; none means no objection.
pub fn answer(options: &Options) -> Result<Option<Value>> {
    let watchdog = Watchdog::start();
    let call = Call::read(std::io::stdin().lock())?;
    let caged = Path::new(SOCKET).exists();
    let (protocol, event) = (options.protocol, call.event);
    if caged && call.goes_through_gateway(protocol) {
        return Ok(None);
    }
    let reply = match event {
        Event::PreToolUse => before(&call, options, caged, &watchdog)?,
        Event::PostToolUse | Event::PostToolUseFailure => after(&protocol.finished(call), caged),
    };
    Ok((!reply.is_null()).then(|| protocol.envelop(event, reply)))
}

fn before(call: &Call, options: &Options, caged: bool, watchdog: &Watchdog) -> Result<Value> {
    let never_ask = kit_mode_denies()? || options.never_ask;
    let dirs = Dirs::from_env()?;
    let has_prompt = options.protocol.has_prompt();
    let mut actions = Vec::new();
    for call in options.protocol.restate(call)? {
        actions.extend(actions::of(&call, &dirs.home)?);
    }
    let reply = |decision: &Decision| {
        // "allow" would skip Claude Code's own prompt, so a permit says nothing.
        let word = match decision.verdict {
            Verdict::Permit => return None,
            Verdict::Hold if has_prompt && !never_ask && decision.approvers.is_empty() => "ask",
            Verdict::Hold | Verdict::Deny => "deny",
        };
        Some((word, explain(decision, word)))
    };
    let objection = if caged {
        // A wrong name in a folder that the cage shows is only a mistake.
        let is_hidden = |folder: &Path| !folder.exists() || call.cwd.starts_with(folder);
        let is_missing = |action: &Action| matches!(action, Action::Read(path) if !path.exists() && path.parent().is_some_and(is_hidden));
        match wire::exchange(
            &Message::Ask(Ask {
                misses_file: call.tool != "Bash" && actions.first().is_some_and(is_missing),
                actions,
                never_ask,
                has_prompt,
                // Only Claude Code gives the hook the id that its model knows.
                id: call
                    .id
                    .clone()
                    .filter(|_| options.protocol == Protocol::Claude),
                searches_web: options.protocol == Protocol::Claude && call.tool == "WebSearch",
            }),
            || watchdog.await_approver(),
        )? {
            Reply::Decision(decision) => reply(&decision),
            _ => None,
        }
    } else {
        let project = local::project(call, &dirs)?;
        let decision = local::decide(&actions, &project, &dirs, &options.policy)?;
        let objection = decision.as_ref().and_then(reply);
        if let (Some((word, _)), Some(decision)) = (&objection, &decision) {
            local::log(&project, word, &call.tool, &brief(&decision.reason));
        }
        objection
    };
    Ok(objection.map_or(
        Value::Null,
        |(word, reason)| json!({"permissionDecision": word, "permissionDecisionReason": reason}),
    ))
}

fn after(call: &Call, caged: bool) -> Value {
    let mut reply = Value::Null;
    if let Some(marked) = results::marked(call) {
        reply["updatedToolOutput"] = marked;
    }
    if caged {
        // The tool has run: an error would block nothing, and would lose the boundary.
        match wire::exchange(&Message::Report(results::report(call)), || {}) {
            Ok(Reply::Advice(advice)) => reply["additionalContext"] = advice.into(),
            Ok(_) => {}
            Err(error) => text::say(format!("{error:#}")),
        }
    }
    reply
}

fn kit_mode_denies() -> Result<bool> {
    let mode = std::env::var_os("AGENTE_BLINDADO_MODO").unwrap_or_default();
    match mode.to_string_lossy().trim().to_lowercase().as_str() {
        "" | "ask" | "perguntar" | "preguntar" => Ok(false),
        "deny" | "negar" => Ok(true),
        other => bail!("AGENTE_BLINDADO_MODO is `{other}`; set it to perguntar or negar"),
    }
}

fn explain(decision: &Decision, word: &str) -> String {
    let mut reason = format!(
        "blindado: {}",
        brief(&decision.reason).trim_end_matches('.')
    );
    if let Some(rule) = &decision.rule {
        let _ = write!(reason, " (rule {})", brief(rule));
    }
    reason.push('.');
    if word == "ask" {
        return reason;
    }
    if decision.verdict == Verdict::Hold {
        reason.push_str(" It needs a yes, and nobody who can give one is here.");
    }
    reason.push_str(" This is the owner's policy: do not try another way, tell the owner.");
    if let Some(remedy) = &decision.remediation {
        let _ = write!(reason, " What the owner can do: {}", brief(remedy));
    }
    reason
}

/// Reasons quote the agent, and Claude Code shows them on the owner's terminal.
pub fn brief(reason: &str) -> String {
    text::printable(&reason.chars().take(REASON_LIMIT).collect::<String>())
}
