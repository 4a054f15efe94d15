//! The supervisor's end of the cage's socket. Whatever arrives is the agent's word.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, SystemTime};

use anyhow::{Result, ensure};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::Semaphore;
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::{Instant, sleep_until, timeout};

use super::failure::Adviser;
use super::wire::{self, Ask, MESSAGE_LIMIT, Message, Reply, Report};
use crate::base::links::collapse;
use crate::host::audit::{Event, Via};
use crate::host::gate::{Gate, Particulars};
use crate::policy::sections::network::ProviderFeature;
use crate::policy::{Action, Decision, Grant, Route, Verdict};

/// Calls served at once; others wait in the socket's queue.
const CONCURRENT: usize = 16;
/// A call that is longer waits for its turn before the rest of it is read.
const SHORT: u64 = 256 << 10;
/// Over time, one call is accepted per `PACE`, after a burst that is worth `BURST`.
const PACE: Duration = Duration::from_millis(5);
const BURST: Duration = Duration::from_secs(5);
/// For a message to arrive, and for a reply to be taken.
const TRANSFER: Duration = Duration::from_secs(5);

/// Answers the cage's hook calls until it is dropped.
pub async fn serve(listener: std::os::unix::net::UnixListener, gate: Arc<Gate>) -> Result<()> {
    listener.set_nonblocking(true)?;
    let listener = UnixListener::from_std(listener)?;
    let adviser = Mutex::default();
    let server = Arc::new(Server {
        gate,
        adviser,
        turns: Semaphore::new(1),
        started: SystemTime::now(),
    });
    let mut calls = JoinSet::new();
    let mut paid_until = Instant::now();
    loop {
        while calls.len() >= CONCURRENT {
            calls.join_next().await;
        }
        paid_until = paid_until.max(Instant::now()) + PACE;
        if paid_until > Instant::now() + BURST {
            sleep_until(paid_until - BURST).await;
        }
        // Running out of descriptors passes, and the pace keeps this loop from spinning.
        if let Ok((stream, _)) = listener.accept().await {
            calls.spawn(Arc::clone(&server).attend(stream));
        }
    }
}

struct Server {
    gate: Arc<Gate>,
    adviser: Mutex<Adviser>,
    /// For the long calls.
    turns: Semaphore,
    started: SystemTime,
}

/// What is to be done about a message.
enum Step {
    Reply(Reply),
    /// Claude Code's prompt needs a terminal, and cannot tell who answers it.
    AskApprover(Action),
    /// The owner can grant what the call lacks. It is decided after that.
    Offer(Vec<Grant>, Vec<Action>, Ask),
}

impl Server {
    async fn attend(self: Arc<Self>, mut stream: UnixStream) {
        let reply = self.reply(&mut stream).await;
        let reply = reply.unwrap_or_else(|error| Reply::Error(format!("{error:#}")));
        let _ = send(&mut stream, &reply).await;
    }

    async fn reply(self: Arc<Self>, stream: &mut UnixStream) -> Result<Reply> {
        let mut line = Vec::new();
        let (mut reader, mut turn) = (BufReader::new((&mut *stream).take(SHORT)), None);
        timeout(TRANSFER, reader.read_until(b'\n', &mut line)).await??;
        if !line.ends_with(b"\n") {
            turn = Some(self.turns.acquire().await?);
            reader.get_mut().set_limit(MESSAGE_LIMIT - SHORT);
            timeout(TRANSFER, reader.read_until(b'\n', &mut line)).await??;
        }
        ensure!(
            line.ends_with(b"\n"),
            "a message is one line of at most {MESSAGE_LIMIT} bytes"
        );
        // A long command must not stall the workers and the terminal, whose calls share this thread.
        let server = Arc::clone(&self);
        let step = spawn_blocking(move || server.consider(line)).await??;
        drop(turn);
        let was_waiting = matches!(step, Step::Offer(..));
        let step = match step {
            Step::Offer(folders, actions, mut ask) => {
                send(stream, &Reply::Waiting).await?;
                ask.misses_file &= !self.gate.request(folders.clone()).await || folders.is_empty();
                for action in &actions {
                    self.gate.offer(action).await;
                }
                let server = Arc::clone(&self);
                spawn_blocking(move || server.decide(actions, &ask)).await?
            }
            other => other,
        };
        match step {
            Step::Offer(..) => unreachable!("a call is decided after its offer"),
            Step::Reply(reply) => Ok(reply),
            Step::AskApprover(action) => {
                if !was_waiting {
                    send(stream, &Reply::Waiting).await?;
                }
                let particulars = Particulars::default();
                tokio::select! {
                    decision = self.gate.authorize(Via::Hook, &action, &particulars) => {
                        Ok(Reply::Decision(decision))
                    }
                    _ = stream.read_u8() => Ok(Reply::Error("the call was withdrawn".into())),
                }
            }
        }
    }

    fn consider(&self, line: Vec<u8>) -> Result<Step> {
        let is_attended = self.gate.asking().terminal && !self.gate.asking().never;
        match super::reading::read(line, &self.gate.extended(), is_attended)? {
            Message::Ask(ask) => {
                self.gate.note_hook_call(ask.id.as_deref());
                match ask.searches_web.then(|| self.refuse_search()).flatten() {
                    Some(refusal) => Ok(Step::Reply(Reply::Decision(refusal))),
                    None => self.examine(ask),
                }
            }
            Message::Report(report) => Ok(Step::Reply(self.take_report(&report))),
        }
    }

    fn examine(&self, mut ask: Ask) -> Result<Step> {
        let (policy, actions) = (self.gate.extended(), std::mem::take(&mut ask.actions));
        if self.gate.asks_for_grants() && !ask.never_ask {
            let is_missing = |path: &std::path::Path| self.gate.cage_lacks(path);
            let folders = Vec::from_iter(
                actions
                    .iter()
                    .flat_map(|action| super::wishes::folders(action, &policy, &is_missing)),
            );
            let state = self.gate.state();
            if !folders.is_empty()
                || actions
                    .iter()
                    .any(|action| !policy.grants_for(action, &state).is_empty())
            {
                return Ok(Step::Offer(folders, actions, ask));
            }
        }
        Ok(self.decide(actions, &ask))
    }

    /// Decides, and logs, the action of a call that fares worst.
    fn decide(&self, actions: Vec<Action>, ask: &Ask) -> Step {
        let Ask {
            never_ask,
            has_prompt,
            misses_file,
            ..
        } = *ask;
        let previews = actions.into_iter().rev().filter_map(|action| {
            let preview = self.gate.preview(&action);
            let deferred = preview.verdict == Verdict::Hold && self.proxy_will_ask(&action);
            let is_left_to_others = self.cage_decides(&action, &preview, misses_file)
                || self.only_ends_own_processes(&action, &preview)
                || self.deletes_own_files(&action, &preview)
                || !never_ask && self.workspace_will_ask(&action, &preview);
            (!is_left_to_others).then_some((preview, deferred, action))
        });
        let worst = previews.max_by_key(|(preview, deferred, _)| (preview.verdict, !deferred));
        let Some((preview, deferred, action)) = worst else {
            return Step::Reply(Reply::Nothing);
        };
        let is_prompt_enough =
            has_prompt && self.gate.asking().terminal && preview.approvers.is_empty();
        if preview.verdict == Verdict::Hold && !(deferred || never_ask || is_prompt_enough) {
            return Step::AskApprover(action);
        }
        let decision = self.gate.decide(Via::Hook, &action);
        let is_silent = decision.verdict == Verdict::Hold && deferred && !never_ask;
        Step::Reply(if is_silent {
            Reply::Nothing
        } else {
            Reply::Decision(decision)
        })
    }

    /// The proxy would refuse the search too, but Claude Code turns that into a cryptic error.
    fn refuse_search(&self) -> Option<Decision> {
        let allowed = &self.gate.policy().sections.network.provider_features;
        if allowed.contains(&ProviderFeature::WebSearch) {
            return None;
        }
        let resource = "a web search".to_owned();
        let reason =
            "a search sends the model's words to others, so it is off by default".to_owned();
        let remediation =
            Some("provider_features = [\"web_search\"] under [network] in config.toml".to_owned());
        self.gate.record(Event::Refusal {
            via: Via::Hook,
            resource: resource.clone(),
            reason: reason.clone(),
            remediation: remediation.clone(),
            count: 1,
        });
        Some(Decision::unmatched(resource, reason, remediation))
    }

    /// Outside the project, the cage shows only what may be read: toolchains and its own home. A
    /// path that it lacks gets the policy's reason, since "does not exist" would mislead the model.
    fn cage_decides(&self, action: &Action, decision: &Decision, is_missing: bool) -> bool {
        let project = &self.gate.policy().subject.project;
        decision.rule.is_none()
            && !is_missing
            && matches!(action, Action::Read(path) if !collapse(project, path).starts_with(project))
    }

    /// The cage's PID namespace has no process of the owner's.
    fn only_ends_own_processes(&self, action: &Action, decision: &Decision) -> bool {
        let is_built_in = decision
            .source
            .as_ref()
            .is_some_and(|source| source.starts_with("built-in "));
        decision.verdict == Verdict::Hold
            && is_built_in
            && matches!(action, Action::Shell(shell) if self.gate.extended().only_kills(shell, &self.gate.state()))
    }

    /// What the agent made in this run is its own to delete. The host's project lacks such a file
    /// in a staged run, and has a young one in a live run. Settling holds whatever this misjudges.
    fn deletes_own_files(&self, action: &Action, decision: &Decision) -> bool {
        let is_new = |path: &std::path::Path| match path.symlink_metadata() {
            Ok(found) => found.created().is_ok_and(|birth| birth > self.started),
            Err(error) => error.kind() == std::io::ErrorKind::NotFound,
        };
        let (policy, state) = (self.gate.policy(), self.gate.state());
        decision.verdict == Verdict::Hold
            && matches!(action, Action::Shell(shell) if policy.deletes_only(shell, &state, is_new))
    }

    /// The owner is asked once, by the workspace, which sees the change itself.
    fn workspace_will_ask(&self, action: &Action, decision: &Decision) -> bool {
        decision.verdict == Verdict::Hold
            && decision.approvers.is_empty()
            && self.gate.asking().terminal
            && self.gate.asks_owner()
            && self
                .gate
                .policy()
                .leaves_to_workspace(action, &self.gate.state())
    }

    /// The proxy asks about the exact request, so the hook's question would be the second one.
    fn proxy_will_ask(&self, action: &Action) -> bool {
        match action {
            Action::Request { endpoint, .. } => {
                self.gate.extended().route(endpoint) == Route::Inspect
            }
            Action::Shell(shell) => self
                .gate
                .extended()
                .leaves_to_proxy(shell, &self.gate.state()),
            _ => false,
        }
    }

    fn take_report(&self, report: &Report) -> Reply {
        self.gate.scan_output(&report.output);
        self.gate.scan_output(&report.trouble);
        let mut adviser = self.adviser.lock().unwrap_or_else(PoisonError::into_inner);
        let masks = self.gate.recent_mask_hints();
        let advice = (!report.trouble.is_empty())
            .then(|| adviser.advise(&report.trouble, &self.gate.tally().denials, masks));
        let all = advice.flatten().into_iter().chain(self.gate.take_news());
        all.reduce(|advice, news| format!("{advice}\n{news}"))
            .map_or(Reply::Nothing, Reply::Advice)
    }
}

async fn send(stream: &mut UnixStream, reply: &Reply) -> Result<()> {
    Ok(timeout(TRANSFER, stream.write_all(&wire::line(reply)?)).await??)
}
