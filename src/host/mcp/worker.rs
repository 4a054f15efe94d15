//! The process that reads one server's messages. It is started for the first session.
//!
//! It is not started anew after a failure, since it alone knows what an unpinned server first said.

use std::collections::HashMap;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, anyhow, ensure};
use tokio::sync::{SetOnce, mpsc, oneshot};
use tokio::task::AbortHandle;

use super::lock::Locks;
use super::upstream::Address;
use crate::base::links;
use crate::cage::worker::Role;
use crate::host::gate::{Gate, Monitoring};
use crate::host::workers::{self, Answer, Reply, hand_over};
use crate::policy::Treatment;
use crate::workers::mcp::worker::{Ended, Purpose, Setup, Step, Transport};
use crate::workers::monitor::{Call, Report};

/// Dropping it ends the process.
pub struct Worker {
    shared: Arc<Shared>,
    sessions: mpsc::UnboundedSender<Reply>,
    started: AtomicU64,
    task: AbortHandle,
}

struct Shared {
    name: String,
    reaches_out: bool,
    is_editor: bool,
    /// A review has no gate.
    gate: Option<(Arc<Gate>, Arc<Monitoring>)>,
    locks: Option<Locks>,
    address: Option<Arc<Address>>,
    next: tokio::sync::Mutex<mpsc::UnboundedReceiver<Reply>>,
    open: Mutex<HashMap<u64, oneshot::Sender<Result<Ended, String>>>>,
    counts: [AtomicU64; 2],
    failure: SetOnce<String>,
}

/// Logs the bytes of a remote server's bodies when it is dropped.
struct Counted<'a>(&'a Shared);

impl Worker {
    pub fn start(
        setup: Setup,
        gate: Option<&Arc<Gate>>,
        locks: Option<Locks>,
        address: Option<Arc<Address>>,
    ) -> Result<Self> {
        let ((sessions, next), first) = (mpsc::unbounded_channel(), Reply::of(&setup)?);
        let shared = Arc::new(Shared {
            gate: gate.map(|gate| (gate.clone(), gate.monitor(Some(&setup.name)))),
            name: setup.name,
            reaches_out: setup.reaches_out,
            is_editor: matches!(setup.transport, Transport::Editor { .. }),
            locks,
            address,
            next: next.into(),
            open: Mutex::default(),
            counts: Default::default(),
            failure: SetOnce::new(),
        });
        let serving = shared.clone();
        let task = tokio::spawn(async move {
            let failure = workers::serve(Role::Mcp, first, |call| {
                Answer::of(serving.clone().answer(call))
            })
            .await;
            let _ = serving.failure.set(format!(
                "{failure:#}; the server stays off until the next run"
            ));
            let mut unserved = serving.next.lock().await;
            unserved.close();
            while unserved.try_recv().is_ok() {}
        });
        Ok(Self {
            shared,
            sessions,
            started: AtomicU64::new(0),
            task: task.abort_handle(),
        })
    }

    /// Hands the worker the streams of a session, and waits for its end.
    pub async fn session(&self, purpose: Purpose, streams: Vec<OwnedFd>) -> Result<Ended> {
        let (number, (ending, ended)) = (self.started.fetch_add(1, Relaxed), oneshot::channel());
        let _counted = Counted(&self.shared);
        self.shared.open.lock().unwrap().insert(number, ending);
        drop(
            self.sessions
                .send(Reply::of((number, purpose))?.with(streams)),
        );
        tokio::select! {
            Ok(ended) = ended => ended.map_err(|why| anyhow!(why)),
            failure = self.shared.failure.wait() => Err(anyhow!(failure.clone())),
        }
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl Drop for Counted<'_> {
    fn drop(&mut self) {
        if let Some(((_, monitoring), address)) = self.0.gate.as_ref().zip(self.0.address.as_ref())
        {
            let [sent, received] = self.0.counts.each_ref().map(|count| count.swap(0, Relaxed));
            monitoring.report(Report::Connection {
                endpoint: address.origin.endpoint.clone(),
                inspected: true,
                sent,
                received,
            });
        }
    }
}

impl Shared {
    async fn answer(self: Arc<Self>, call: Call<'static, Step>) -> Result<Reply> {
        let (gate, address) = (
            || self.gate.as_ref().context("a review has no gate"),
            || self.address.as_ref().context("the server has no address"),
        );
        match call {
            Call::Gate(ask) => gate()?.1.answer(ask).await,
            // Whatever the worker names, it gets its own server.
            Call::Dial { .. } => {
                let is_closed =
                    self.reaches_out && gate().is_ok_and(|(gate, _)| gate.state().touched_secret);
                ensure!(!is_closed, "a secret was read in this run");
                Ok(hand_over(Box::pin(address()?.dial()).await)?.0)
            }
            Call::Own(Step::Next) => self
                .next
                .lock()
                .await
                .recv()
                .await
                .context("the run has ended"),
            Call::Own(Step::Ended(number, ended)) => {
                let ending = self.open.lock().unwrap().remove(&number);
                Reply::of(ending.is_some_and(|ending| ending.send(ended).is_ok()))
            }
            Call::Own(Step::Reviewed) => {
                let found = self
                    .locks
                    .as_ref()
                    .and_then(|locks| locks.find(&self.name).ok()?);
                Reply::of(found.filter(|found| found.reviewed).map(|found| found.pins))
            }
            Call::Own(Step::Seen(tool, pin)) => {
                let pin = crate::workers::mcp::Pin::of(pin.definition);
                self.locks
                    .as_ref()
                    .map_or(Ok(()), |locks| locks.note_seen(&self.name, &tool, pin))
                    .and_then(Reply::of)
            }
            Call::Own(Step::Token(rejected)) => {
                Reply::of(Box::pin(address()?.login.token(rejected.as_deref())).await?)
            }
            Call::Own(Step::Count(sent, received)) => Reply::of([
                self.counts[0].fetch_add(sent, Relaxed),
                self.counts[1].fetch_add(received, Relaxed),
            ]),
            // The editor would follow a link that the agent has made, and with the owner's rights.
            Call::Own(Step::IsShown(path)) => {
                let (path, policy) = (Path::new(&path), gate()?.0.extended());
                Reply::of(
                    self.is_editor
                        && path.starts_with(&policy.subject.project)
                        && links::resolve(path) == path
                        && policy.treatment(path, false) == Treatment::Ordinary,
                )
            }
        }
    }
}
