//! Puts a hold to everyone who may answer it. The first answer ends it.
//!
//! A yes is never stored. It goes to the one caller that waits with the action in hand, so it
//! cannot be used twice, nor for anything else.

use std::future::pending;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::SystemTime;

use anyhow::Result;
use serde_json::json;
use tokio::sync::oneshot;

use super::approvals::{Choice, Hold, Lasting, VERSION, WAITING_LIMIT, denial};
use super::approver::{self, Reply};
use super::{Gate, Particulars, classify, lock, resource};
use crate::base::{text, token};
use crate::host::audit::{Answer, Event, Via};
use crate::host::config::OnDisk;
use crate::policy::{Action, Decision, Verdict};

const LINE_LIMIT: usize = 200;

/// Takes a hold off the list and logs its end, also when its caller is dropped.
struct Waiting<'a> {
    gate: &'a Gate,
    id: &'a str,
    end: (Answer, Option<String>),
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        lock(&self.gate.approvals.waiting).retain(|(hold, _)| hold.id != self.id);
        self.gate.record(Event::Answered {
            id: self.id.to_owned(),
            answer: self.end.0,
            by: self.end.1.take(),
        });
    }
}

impl Gate {
    /// Decides and logs, and waits out a hold: the verdict is a permit or a denial.
    pub async fn authorize(
        &self,
        via: Via,
        action: &Action,
        particulars: &Particulars,
    ) -> Decision {
        let mut decision = self.decide(via, action);
        if decision.verdict == Verdict::Hold {
            let hold = self.describe(via, action, particulars, &decision);
            decision = self.resolve(&hold, action, decision).await;
        }
        if let (Verdict::Permit, Action::Tool { server, tool, .. }) = (decision.verdict, action) {
            self.note_tool(server, tool);
        }
        decision
    }

    async fn resolve(&self, hold: &Hold, action: &Action, held: Decision) -> Decision {
        let mut typed = Choice::Later;
        let answer = self.ask(hold, &mut typed).await;
        if typed == Choice::Project {
            self.grant_tool(&held.resource);
        }
        let decision = match answer {
            Err((_, why)) => denial(held, &why, None),
            // A secret may have been read while the hold waited.
            Ok(by) => match self.preview(action) {
                now if now.verdict == Verdict::Deny => now,
                _ => Decision {
                    verdict: Verdict::Permit,
                    reason: format!("approved by {by}"),
                    remediation: None,
                    ..held
                },
            },
        };
        self.log_decision(hold.via, action, decision)
    }

    fn describe(&self, via: Via, action: &Action, about: &Particulars, held: &Decision) -> Hold {
        let (kind, resource) = (classify(action).0, resource(action, held));
        Hold {
            digest: digest(action, &about.payload_digest),
            rule: held.rule.clone(),
            approvers: held.approvers.clone(),
            lasting: match matches!(action, Action::Tool { .. })
                && self.asks_for_grants()
                && self.policy.is_grantable(held)
            {
                true => Lasting::Tool,
                false => Lasting::Once,
            },
            ..self.hold(via, kind, &resource, &about.lines, &held.reason)
        }
    }

    pub(super) fn hold(
        &self,
        via: Via,
        kind: &str,
        resource: &str,
        about: &[String],
        reason: &str,
    ) -> Hold {
        let fit = |text: &str| text::printable(&self.journal.fit(text));
        let mut lines = vec![fit(&format!("{kind} {resource}"))];
        lines.extend(about.iter().take(LINE_LIMIT).map(|line| fit(line)));
        if let Some(more @ 1..) = about.len().checked_sub(LINE_LIMIT) {
            lines.push(format!("({more} more lines are not shown)"));
        }
        lines.push(fit(reason));
        let expires = SystemTime::now() + self.policy.sections.approvals.timeout;
        Hold {
            version: VERSION,
            id: token::random(6),
            digest: token::sha256(json!([kind, resource, about]).to_string().as_bytes()),
            run: self.run.id.to_string(),
            project: self.policy.subject.project.display().to_string(),
            via,
            action: kind.to_owned(),
            resource: fit(resource),
            rule: None,
            reason: fit(reason),
            lines,
            approvers: Vec::new(),
            lasting: Default::default(),
            expires: humantime::format_rfc3339_seconds(expires).to_string(),
        }
    }

    /// Puts a question that no rule has raised to the owner alone.
    pub async fn ask_owner(
        &self,
        kind: &str,
        resource: &str,
        lines: &[String],
        reason: &str,
    ) -> Choice {
        self.choose(&self.hold(Via::Workspace, kind, resource, lines, reason))
            .await
    }

    pub(super) async fn choose(&self, hold: &Hold) -> Choice {
        let mut typed = Choice::Later;
        match (self.ask(hold, &mut typed).await, typed) {
            (Ok(_), Choice::Later) => Choice::Yes,
            (Err((Answer::Denied, _)), Choice::Later) => Choice::No,
            _ => typed,
        }
    }

    /// Who approved, or else why the hold is denied. An answer at the terminal is also put in `typed`.
    async fn ask(&self, hold: &Hold, typed: &mut Choice) -> Result<String, (Answer, String)> {
        let (answer, answered) = oneshot::channel();
        {
            let mut waiting = lock(&self.approvals.waiting);
            if waiting.len() >= WAITING_LIMIT {
                return Err((
                    Answer::Failed,
                    format!("{WAITING_LIMIT} others are already waiting"),
                ));
            }
            waiting.push((hold.clone(), answer));
        }
        let mut waiting = Waiting {
            gate: self,
            id: &hold.id,
            end: (Answer::Withdrawn, None),
        };
        self.announce(hold);
        let timeout = self.policy.sections.approvals.timeout;
        let reply = tokio::select! {
            biased;
            () = tokio::time::sleep(timeout) => {
                waiting.end.0 = Answer::Expired;
                return Err((Answer::Expired, format!("nobody answered in {}", humantime::format_duration(timeout))));
            }
            Ok(approve) = answered => Reply::new(approve, "the owner (command line)"),
            choice = self.approvals.ask_terminal(hold) => match choice {
                Choice::Later => return Err((Answer::Withdrawn, "the owner put it off".into())),
                choice => {
                    *typed = choice;
                    Reply::new(!matches!(choice, Choice::No | Choice::Never), "the owner (terminal)")
                }
            },
            reply = self.ask_approvers(hold), if hold.via != Via::Workspace => match reply {
                Some(reply) => reply,
                None => {
                    waiting.end.0 = Answer::Failed;
                    return Err((Answer::Failed, "the approver gave no valid answer; `blindado log` says why".into()));
                }
            },
        };
        let (answer, outcome) = match reply.approve {
            true => (Answer::Approved, Ok(reply.by.clone())),
            false => (
                Answer::Denied,
                Err((Answer::Denied, format!("denied by {}", reply.by))),
            ),
        };
        waiting.end = (answer, Some(reply.by));
        outcome
    }

    fn announce(&self, hold: &Hold) {
        self.record(Event::Asked {
            via: hold.via,
            id: hold.id.clone(),
            digest: hold.digest.clone(),
            lines: hold.lines.clone(),
        });
        if !self.asking().terminal && self.approvals.asks_owner(&hold.approvers) {
            text::say(format!(
                "{} waits for a yes: see `blindado pending`",
                hold.id
            ));
        }
    }

    /// The first valid answer of the command and the webhook; none if nobody is left to answer.
    async fn ask_approvers(&self, hold: &Hold) -> Option<Reply> {
        let checked = |reply: Result<Reply>, channel: &str| {
            let note = |error| Event::Note {
                text: format!("{}: the approver {channel} failed: {error:#}", hold.id),
            };
            reply.map_err(|error| self.record(note(error))).ok()
        };
        let command = async {
            let command = self.approvals.command.as_ref()?;
            let path = self.policy().host_path();
            checked(approver::ask_command(command, &path, hold).await, "command")
        };
        let webhook =
            async { checked(self.approvals.webhook.as_ref()?.ask(hold).await, "webhook") };
        tokio::select! {
            Some(reply) = command => Some(reply),
            Some(reply) = webhook => Some(reply),
            else => match self.approvals.asks_owner(&hold.approvers) {
                true => pending().await,
                false => None,
            },
        }
    }
}

/// The SHA-256 to which an answer is bound: that of a JSON list of the action and the payload's digest.
fn digest(action: &Action, payload_digest: &str) -> String {
    // JSON has no string for a path that is not UTF-8, so paths go in as lists of bytes.
    let bytes = |path: &Path| path.as_os_str().as_bytes().to_vec();
    let what = match action {
        Action::Read(path) | Action::Write(path) | Action::Delete(path) => json!(bytes(path)),
        Action::Shell(shell) => json!([shell.command, bytes(&shell.cwd)]),
        Action::Connect(_) | Action::Request { .. } | Action::Tool { .. } => json!(action),
    };
    let whole = json!([classify(action).0, what, payload_digest]);
    token::sha256(whole.to_string().as_bytes())
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;
    use std::ffi::OsStr;

    use super::*;

    #[test]
    fn actions_and_payloads_that_differ_have_different_digests() {
        let path = |bytes: &[u8]| Path::new(OsStr::from_bytes(bytes)).to_owned();
        let shell =
            |command: &str, cwd: &[u8]| Action::shell(command, &path(cwd), Default::default());
        let tool = |arguments| Action::Tool {
            server: "s".into(),
            tool: "t".into(),
            arguments,
        };
        let actions = [
            Action::Write(path(b"/\xfe")),
            Action::Write(path(b"/\xff")),
            Action::Delete(path(b"/\xff")),
            shell("ls /", b"a"),
            shell("ls ", b"/a"),
            tool(json!({"n": 1})),
            tool(json!({"n": "1"})),
        ];
        let both = |action| ["", "ab"].map(|payload| digest(action, payload));
        let digests: HashSet<_> = actions.iter().flat_map(both).collect();
        assert_eq!(digests.len(), actions.len() * 2);
    }
}
