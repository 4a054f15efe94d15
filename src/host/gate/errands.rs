//! The questions that the workspace's threads put to the owner, and their news for the model.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;

use super::approvals::Choice;
use super::{Gate, lock};
use crate::base::text;
use crate::host::audit::Event;

/// More news than this is summed up.
const NEWS_LIMIT: usize = 20;

pub(super) enum Errand {
    Drafts(Vec<String>, oneshot::Sender<Choice>),
    Reopen(String),
}

pub(super) struct Errands {
    sender: mpsc::UnboundedSender<Errand>,
    receiver: std::sync::Mutex<Option<mpsc::UnboundedReceiver<Errand>>>,
    news: std::sync::Mutex<Vec<(PathBuf, String)>>,
}

impl Default for Errands {
    fn default() -> Self {
        let (sender, receiver) = mpsc::unbounded_channel();
        Self {
            sender,
            receiver: Some(receiver).into(),
            news: Vec::new().into(),
        }
    }
}

/// A question that waits. Dropping this withdraws it.
pub struct Ticket(oneshot::Receiver<Choice>);

impl Ticket {
    pub fn answer(&mut self) -> Option<Choice> {
        match self.0.try_recv() {
            Err(oneshot::error::TryRecvError::Empty) => None,
            answer => Some(answer.unwrap_or(Choice::Later)),
        }
    }
}

impl Gate {
    /// Whether the owner can be asked while the agent runs.
    pub fn asks_owner(&self) -> bool {
        !self.asking().never && self.approvals.asks_owner(&[])
    }

    pub fn ask_about_drafts(&self, lines: Vec<String>) -> Ticket {
        let (answer, answered) = oneshot::channel();
        let _ = self.errands.sender.send(Errand::Drafts(lines, answer));
        Ticket(answered)
    }

    /// Closes outside hosts, since the agent may have read a secret before it could be masked. The
    /// owner can open them again.
    pub fn expose(&self, cause: String) {
        let mut was_open = false;
        self.condition.send_modify(|now| {
            was_open = !std::mem::replace(&mut now.exposed, true) && !now.state.touched_secret;
        });
        if was_open {
            self.leave_mark(&cause);
            self.record(Event::TouchedSecret {
                cause: cause.clone(),
            });
            if !self.asking().terminal || self.asking().never {
                text::warn(format!(
                    "{cause}, and the agent may have read it: outside hosts are closed"
                ));
            }
            let _ = self.errands.sender.send(Errand::Reopen(cause));
        }
    }

    /// Leaves a sentence about a file for the hook to pass on. It replaces an earlier one.
    pub fn tell_model(&self, about: &Path, sentence: String) {
        self.withdraw_news(about);
        let mut news = lock(&self.errands.news);
        if news.len() <= NEWS_LIMIT {
            news.push((about.to_owned(), sentence));
        }
    }

    pub fn withdraw_news(&self, about: &Path) {
        lock(&self.errands.news).retain(|(path, _)| path != about);
    }

    pub fn take_news(&self) -> Option<String> {
        let mut news = std::mem::take(&mut *lock(&self.errands.news));
        if let Some((_, last)) = news.get_mut(NEWS_LIMIT) {
            "The same holds for more files.".clone_into(last);
        }
        let sentences: Vec<_> = news.into_iter().map(|(_, sentence)| sentence).collect();
        (!sentences.is_empty()).then(|| format!("blindado: {}", sentences.join(" ")))
    }

    pub(super) async fn run_errands(self: &Arc<Self>) -> anyhow::Result<()> {
        let Some(mut errands) = lock(&self.errands.receiver).take() else {
            return Ok(());
        };
        let mut running = JoinSet::new();
        while let Some(errand) = errands.recv().await {
            while running.try_join_next().is_some() {}
            running.spawn(self.clone().run_errand(errand));
        }
        Ok(())
    }

    async fn run_errand(self: Arc<Self>, errand: Errand) {
        match errand {
            Errand::Drafts(lines, mut answer) => {
                let reason = "the host would run these files, or an agent obey them, later";
                let choice = tokio::select! {
                    choice = self.ask_owner("fs.write", "protected files", &lines, reason) => choice,
                    () = answer.closed() => return,
                };
                let _ = answer.send(choice);
            }
            Errand::Reopen(cause) if self.asks_owner() => {
                let lines = [
                    format!("{cause}, and the agent may have read it."),
                    "Outside hosts are closed until you approve.".to_owned(),
                ];
                let reason = "approve only if you trust this run with that secret";
                if self
                    .ask_owner("network.reopen", "outside hosts", &lines, reason)
                    .await
                    == Choice::Yes
                {
                    self.lift_marks();
                    self.condition.send_modify(|now| now.exposed = false);
                    self.record(Event::Note {
                        text: "the owner opened outside hosts again".into(),
                    });
                }
            }
            Errand::Reopen(_) => {}
        }
    }
}
