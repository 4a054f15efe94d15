//! Asking the owner for what a run lacks, and granting it while the run goes on.
//!
//! The agent chooses the names. So the questions are few, like ones are put together, and a no stands.

use std::mem::discriminant;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use anyhow::{Result, ensure};

use super::approvals::{Choice, Hold, Lasting};
use super::{Gate, lock};
use crate::host::audit::{Event, Via};
use crate::host::config::grants::File;
use crate::policy::{Action, Endpoint, Grant, Policy, State, Verdict};

const QUESTION_LIMIT: usize = 30;
const BATCH_LIMIT: usize = 8;
const WAITING_LIMIT: usize = 64;
/// How long a question waits for others of its kind.
const GATHERING: Duration = Duration::from_millis(200);

/// Does what a grant needs beyond the policy, such as a mount or a listener. It may block.
type Provider = Box<dyn Fn(&Grant, &Arc<Policy>) -> Result<()> + Send + Sync>;

#[derive(Default)]
pub(super) struct Grants {
    /// The project's file, and that of all projects. Set only if the owner can be asked.
    files: OnceLock<[File; 2]>,
    provider: OnceLock<Provider>,
    /// Leads to the cage's own files.
    root: OnceLock<std::path::PathBuf>,
    book: Mutex<Book>,
    /// Held while a question is open.
    turn: tokio::sync::Mutex<()>,
    /// Held while a grant is made.
    granting: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct Book {
    wanted: Vec<Grant>,
    refused: Vec<Grant>,
    asked: usize,
}

impl Gate {
    pub fn ask_for_grants(&self, files: [File; 2], cage_root: std::path::PathBuf) {
        let _ = (
            self.grants.files.set(files),
            self.grants.root.set(cage_root),
        );
    }

    pub fn cage_lacks(&self, path: &std::path::Path) -> bool {
        let inside = self.grants.root.get().zip(path.strip_prefix("/").ok());
        inside.is_some_and(|(root, path)| root.join(path).symlink_metadata().is_err())
    }

    pub fn set_provider(
        &self,
        provider: impl Fn(&Grant, &Arc<Policy>) -> Result<()> + Send + Sync + 'static,
    ) {
        let _ = self.grants.provider.set(Box::new(provider));
    }

    pub fn asks_for_grants(&self) -> bool {
        self.grants.files.get().is_some()
    }

    /// Whether a question about this could still be put.
    pub fn may_ask(&self, grant: &Grant) -> bool {
        let book = lock(&self.grants.book);
        self.asks_for_grants() && book.asked < QUESTION_LIMIT && !book.refused.contains(grant)
    }

    pub fn is_refused(&self, grant: &Grant) -> bool {
        let is_refused_now = lock(&self.grants.book).refused.contains(grant);
        !self.extended().has(grant) && (is_refused_now || self.kept_answer(grant) == Some(false))
    }

    /// Whether a request to this endpoint could be granted, so that its connection is let in.
    pub(super) fn may_ask_about(&self, endpoint: &Endpoint) -> bool {
        self.asks_for_grants()
            && self
                .extended()
                .grant_for_host(endpoint, &self.state())
                .is_some_and(|grant| self.may_ask(&grant))
    }

    /// The answer that the owner gave for good, if any.
    pub fn kept_answer(&self, grant: &Grant) -> Option<bool> {
        let mut files = self.grants.files.get().into_iter().flatten();
        files.find_map(|file| {
            let kept = file.read().ok()?;
            let is_granted = kept.granted.contains(grant) && self.policy.configured_hosts;
            is_granted
                .then_some(true)
                .or(kept.refused.contains(grant).then_some(false))
        })
    }

    /// Asks for whatever a denied action lacks. The caller decides the action afterwards.
    pub async fn offer(self: &Arc<Self>, action: &Action) {
        while self.asks_for_grants() {
            let lacking = self.extended().grants_for(action, &self.state());
            let is_new = lacking.iter().any(|grant| !self.extended().has(grant));
            if !is_new || !self.request(lacking).await {
                return;
            }
        }
    }

    /// Whether the run has these grants, after a question if need be.
    pub async fn request(self: &Arc<Self>, grants: Vec<Grant>) -> bool {
        let has_all = |grants: &[Grant]| grants.iter().all(|grant| self.extended().has(grant));
        if has_all(&grants) {
            return true;
        }
        for grant in grants.iter().filter(|grant| !self.extended().has(grant)) {
            match self.kept_answer(grant) {
                Some(true) => self.grant_or_tell(grant).await,
                None if self.may_ask(grant) => {
                    let wanted = &mut lock(&self.grants.book).wanted;
                    wanted.extend(
                        (wanted.len() < WAITING_LIMIT && !wanted.contains(grant))
                            .then(|| grant.clone()),
                    );
                }
                _ => {}
            }
        }
        // The question stays open when its client gives up, since that will try again.
        for grant in &grants {
            let _ = tokio::spawn(self.clone().settle_wish(grant.clone())).await;
        }
        has_all(&grants)
    }

    async fn settle_wish(self: Arc<Self>, grant: Grant) {
        let is_wanted = || lock(&self.grants.book).wanted.contains(&grant);
        while is_wanted() {
            let _turn = self.grants.turn.lock().await;
            if is_wanted() {
                tokio::time::sleep(GATHERING).await;
                self.ask_next().await;
            }
        }
    }

    async fn ask_next(self: &Arc<Self>) {
        let (batch, is_allowed) = {
            let (policy, mut book) = (self.extended(), lock(&self.grants.book));
            book.wanted.retain(|grant| !policy.has(grant));
            let Some(first) = book.wanted.first() else {
                return;
            };
            // A port or a folder can be worth far more than the one beside it, and each name has to fit on a line.
            let goes_with_others = |grant: &Grant| matches!(grant, Grant::Host(name) | Grant::Repository(name) if name.len() <= 50);
            let alike = book.wanted.iter().filter(|grant| {
                *grant == first
                    || discriminant(*grant) == discriminant(first)
                        && goes_with_others(first)
                        && goes_with_others(grant)
            });
            let batch = Vec::from_iter(alike.take(BATCH_LIMIT).cloned());
            book.asked += 1;
            (batch, book.asked <= QUESTION_LIMIT)
        };
        let hold = self.question_about(&batch);
        let granted_elsewhere = async {
            while !batch.iter().all(|grant| self.extended().has(grant)) {
                tokio::time::sleep(GATHERING).await;
            }
        };
        let choice = tokio::select! {
            choice = self.choose(&hold), if is_allowed => choice,
            () = granted_elsewhere, if is_allowed => Choice::Later,
            else => Choice::No,
        };
        for grant in &batch {
            self.take_answer(grant, choice).await;
        }
        lock(&self.grants.book)
            .wanted
            .retain(|grant| !batch.contains(grant));
    }

    async fn take_answer(self: &Arc<Self>, grant: &Grant, choice: Choice) {
        let keep = |file: usize, is_granted| {
            let kept = self
                .grants
                .files
                .get()
                .map(|files| files[file].answer(grant, Some(is_granted)));
            if let Some(Err(error)) = kept {
                self.tell_failure(grant, &error.context("the answer cannot be kept"));
            }
        };
        match choice {
            Choice::Project => keep(0, true),
            Choice::Always => keep(1, true),
            Choice::Never => keep(0, false),
            Choice::Yes | Choice::No | Choice::Later => {}
        }
        match choice {
            Choice::Yes | Choice::Project | Choice::Always => self.grant_or_tell(grant).await,
            Choice::No | Choice::Never => lock(&self.grants.book).refused.push(grant.clone()),
            Choice::Later => {}
        }
    }

    /// Keeps the owner's yes for every call of a tool.
    pub(super) fn grant_tool(&self, name: &str) {
        let (grant, mut extended) = (Grant::Tool(name.into()), lock(&self.extended));
        if let Ok(wider) = extended.with(&grant) {
            *extended = Arc::new(wider);
        }
        drop(extended);
        if let Some(Err(error)) = self
            .grants
            .files
            .get()
            .map(|files| files[0].answer(&grant, Some(true)))
        {
            self.tell_failure(&grant, &error);
        }
    }

    async fn grant_or_tell(self: &Arc<Self>, grant: &Grant) {
        if let Err(error) = self.grant(grant.clone()).await {
            lock(&self.grants.book).refused.push(grant.clone());
            self.tell_failure(grant, &error);
        }
    }

    fn tell_failure(&self, grant: &Grant, error: &anyhow::Error) {
        self.record(Event::Refusal {
            via: Via::Workspace,
            resource: format!("the grant {grant}"),
            reason: format!("{error:#}"),
            remediation: None,
            count: 1,
        });
    }

    /// Widens the run, for the rest of it.
    pub(super) async fn grant(self: &Arc<Self>, grant: Grant) -> Result<()> {
        let _one_at_a_time = self.grants.granting.lock().await;
        ensure!(
            matches!(grant, Grant::Read(_) | Grant::Signing) || !self.state().touched_secret,
            "a secret was read in run {}, so its egress stays closed",
            self.run.id
        );
        if self.extended().has(&grant) {
            return Ok(());
        }
        let wider = Arc::new(self.extended().with(&grant)?);
        if let Grant::Host(host) = &grant
            && let Ok(endpoint) = Endpoint::parse(host, 443)
        {
            let still = wider.decide(&Action::Connect(endpoint), &State::default());
            ensure!(
                still.verdict != Verdict::Deny || still.rule.is_none(),
                "a rule denies {host}: {}",
                still.reason
            );
        }
        let (gate, policy, provided) = (self.clone(), wider.clone(), grant.clone());
        let provide = move || {
            gate.grants
                .provider
                .get()
                .map_or(Ok(()), |provide| provide(&provided, &policy))
        };
        tokio::task::spawn_blocking(provide).await??;
        *lock(&self.extended) = wider;
        self.record(match grant {
            Grant::Host(host) => Event::Allowed { host },
            other => Event::Note {
                text: format!("the owner granted {other}"),
            },
        });
        Ok(())
    }

    fn question_about(&self, batch: &[Grant]) -> Hold {
        let name = |grant: &Grant| match grant {
            Grant::Host(name) | Grant::Repository(name) => name.clone(),
            Grant::Read(path) => path.display().to_string(),
            Grant::Publish(port) | Grant::HostPort(port) => format!("localhost:{port}"),
            _ => self.policy.subject.project.display().to_string(),
        };
        let (kind, wish, meaning) = match batch[0] {
            Grant::Host(_) => (
                "host",
                "The agent wants to read from this host.",
                "The host will see the addresses that the agent asks it for.",
            ),
            Grant::Read(_) => (
                "read",
                "The agent wants to read this, outside the project.",
                "It is shown read-only, with its secrets hidden.",
            ),
            Grant::Publish(_) => (
                "publish",
                "A server in the cage listens on this port.",
                "A yes lets you open it from this machine. Its pages run in your browser.",
            ),
            Grant::HostPort(_) => (
                "host-port",
                "The agent wants to connect to your own server on this port.",
                "It could do whatever that server lets it.",
            ),
            Grant::Publicador => (
                "publicador",
                "The agent wants to push or publish, which takes the profile publicador.",
                "git gets your login for the remotes. Each push will still need a yes.",
            ),
            Grant::Repository(_) => (
                "repository",
                "The agent wants to read this repository, its issues and its pull requests.",
                "Your login is used for that alone, and stays outside the cage.",
            ),
            _ => (
                "signing",
                "The agent wants to sign commits and tags in this project with your key.",
                "The key stays outside, and each signature is logged. A no fails the commit.",
            ),
        };
        let names = Vec::from_iter(batch.iter().map(name));
        let headline = match names.len() {
            1 => names[0].clone(),
            count => format!("{} and {} more", names[0], count - 1),
        };
        let mut lines = vec![wish.to_owned()];
        lines.extend(
            names[1..]
                .iter()
                .map(|name| format!("The same answer holds for {name}")),
        );
        let lasting = match batch[0] {
            _ if !self.policy.configured_hosts => Lasting::Run,
            Grant::Signing | Grant::Repository(_) => Lasting::Project,
            _ => Lasting::Always,
        };
        Hold {
            lasting,
            ..self.hold(
                Via::Workspace,
                &format!("grant.{kind}"),
                &headline,
                &lines,
                meaning,
            )
        }
    }
}
