//! Answers the proxy: its connections, its credentials, and the other steps that need the owner's rights.

use std::io::Write;
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tokio::sync::{Semaphore, SetOnce, watch};

use super::names::Names;
use super::{Egress, Unreachable, unpack};
use crate::base::dirs::write_private;
use crate::host::credentials::Pending;
use crate::host::gate::{Gate, Monitoring};
use crate::host::workers::{Reply, hand_over};
use crate::policy::Endpoint;
use crate::workers::egress::privileged::{Fields, Service, Step};
use crate::workers::git::wire::Push;
use crate::workers::link::{ERROR, VALUE};
use crate::workers::monitor::Call;
use crate::workers::net::Reach;

/// The proxy unpacks one push at a time, and may ask for the next as the last one ends.
static UNPACKING: Semaphore = Semaphore::const_new(2);
const TRANSFER: Duration = Duration::from_secs(60);

pub struct Steps {
    pub egress: Egress,
    pub gate: Arc<Gate>,
    pub monitoring: Arc<Monitoring>,
    pub unreachable: SetOnce<Unreachable>,
    names: Mutex<Names>,
    pending: Mutex<Option<Pending>>,
    ending: watch::Receiver<bool>,
}

/// Does something when it is dropped.
struct Finally<F: FnMut()>(F);

impl<F: FnMut()> Drop for Finally<F> {
    fn drop(&mut self) {
        self.0();
    }
}

impl Steps {
    pub fn new(egress: Egress, gate: Arc<Gate>, ending: watch::Receiver<bool>) -> Self {
        Self {
            egress,
            monitoring: gate.monitor(None),
            gate,
            unreachable: SetOnce::new(),
            names: Mutex::default(),
            pending: Mutex::default(),
            ending,
        }
    }

    pub async fn answer(self: Arc<Self>, call: Call<'static, Step>) -> Result<Reply> {
        match call {
            Call::Gate(ask) => self.monitoring.answer(ask).await,
            Call::Dial {
                endpoint,
                plain_http,
            } => Box::pin(self.dial(endpoint, plain_http)).await,
            Call::Own(step) => Box::pin(self.take(step)).await,
        }
    }

    /// The cage chooses the name, so even its look-up could carry data out.
    async fn dial(&self, endpoint: Endpoint, plain_http: bool) -> Result<Reply> {
        ensure!(
            self.monitoring.may_dial(&endpoint),
            "no decision lets the proxy reach {endpoint}"
        );
        let model = self
            .egress
            .models
            .iter()
            .flatten()
            .find(|model| model.origin.endpoint == endpoint);
        let reach = match (
            self.gate.policy().pinned(&endpoint.host),
            model.and_then(|model| model.base_url.as_ref()),
        ) {
            (Some(address), Some(named)) if *named != endpoint => Reach::HostItself(address),
            (Some(address), _) => Reach::Pinned(address),
            (None, Some(_)) => Reach::Anywhere,
            (None, None) => Reach::Public,
        };
        let (reply, socket) = hand_over(match plain_http {
            true => self.egress.connector.plain_http(&endpoint, reach).await,
            false => {
                (self.egress.connector.stream(&endpoint, reach).await).map(|stream| (stream, None))
            }
        })?;
        let Some(socket) = socket else {
            return Ok(reply);
        };
        let (gate, cut) = (
            self.gate.clone(),
            Finally(move || {
                rustix::net::shutdown(&socket, rustix::net::Shutdown::Both).unwrap_or_default()
            }),
        );
        Ok(reply.leasing(async move {
            let _cut = cut;
            gate.closed(&endpoint).await;
        }))
    }

    async fn take(self: Arc<Self>, step: Step) -> Result<Reply> {
        let (gate, credentials, branches) =
            (&self.gate, &self.egress.credentials, &self.egress.branches);
        match step {
            Step::LookUp(host) if !gate.look_up(&host) => Reply::of(()),
            Step::LookUp(host) => Reply::of(
                self.names
                    .lock()
                    .unwrap()
                    .address_of(&host)
                    .context("too many names")?,
            ),
            Step::HostAt(address) => Reply::of(self.names.lock().unwrap().host_at(address)),
            Step::Fetch(id) => Reply::of(credentials.fetch(id, gate).await?),
            Step::IsOnOffer(id) => Reply::of(credentials.is_on_offer(id, gate)),
            Step::Sign(id, request) => {
                Reply::of(credentials.sign(id, &request, gate.policy()).await?)
            }
            Step::Known(id) => Reply::of(credentials.known(id, gate)),
            Step::RequestToken(fields) => self.request_token(fields).await,
            Step::Granted(token, grant) => {
                let pending = self.pending.lock().unwrap();
                Reply::of(
                    pending
                        .as_ref()
                        .context("no token was asked for")?
                        .granted(token, grant)?,
                )
            }
            Step::Rejected => {
                Reply::of(self.pending.lock().unwrap().as_ref().map(Pending::rejected))
            }
            Step::Ssh(name, service, is_version_2) => {
                let mut remotes = gate.policy().subject.remotes.iter();
                ensure!(
                    remotes.any(|remote| remote.name() == name
                        && self.monitoring.may_dial(&remote.endpoint)),
                    "no decision lets the proxy reach this repository"
                );
                let mut stream = credentials.ssh(&name, service, is_version_2, gate).await?;
                // Before a push is permitted, the proxy may only hear the list of refs.
                if let Some(stream) = stream
                    .as_mut()
                    .filter(|_| service == Service::Push && !self.monitoring.has_pushed())
                {
                    stream.write_all(b"0000")?;
                    stream.shutdown(Shutdown::Write)?;
                }
                Ok(Reply::of(())?.with(stream))
            }
            Step::IsOwnBranch(repository, update) => Reply::of(branches.has(&repository, &update)),
            Step::NotePush(repository, updates) => {
                ensure!(self.monitoring.has_pushed(), "no push was permitted");
                branches.note(&repository, &updates).and_then(Reply::of)
            }
            Step::IsProtected(path) => Reply::of(
                gate.policy()
                    .is_protected(&gate.policy().subject.project.join(path), false),
            ),
            Step::KeepOrganisations(settings) => {
                let mut files = self.egress.organisation_file.iter();
                files
                    .try_for_each(|file| write_private(file, &serde_json::to_vec(&settings)?))
                    .and_then(Reply::of)
            }
            Step::SpoolFile => Ok(Reply::of(())?.with([tempfile::tempfile_in(&gate.run().dir)?])),
            Step::Unpack(push) => Ok(Reply::of(())?.with([self.unpack(push)?])),
            Step::GiveUp(why) => Reply::of(self.unreachable.set(Unreachable(why)).is_ok()),
            Step::End => {
                let _ = self.ending.clone().wait_for(|ended| *ended).await;
                Reply::of(())
            }
        }
    }

    async fn request_token(self: &Arc<Self>, fields: Fields) -> Result<Reply> {
        let login = self
            .egress
            .credentials
            .login()
            .context("the agent has no login")?;
        let (step, pending) = login.request(&self.gate, fields).await?;
        if pending.is_none() {
            return Reply::of(step);
        }
        *self.pending.lock().unwrap() = pending;
        let this = self.clone();
        let release = Finally(move || *this.pending.lock().unwrap() = None);
        Ok(Reply::of(step)?.leasing(async move {
            let _release = release;
            std::future::pending().await
        }))
    }

    /// A socket that takes the pack, and then gives git's output after a byte that says how it went.
    fn unpack(&self, push: Push) -> Result<OwnedFd> {
        let ids = push
            .updates
            .iter()
            .flat_map(|update| update.old.iter().chain(&update.new));
        let is_id = |id: &String| {
            matches!(id.len(), 40 | 64) && id.bytes().all(|digit| digit.is_ascii_hexdigit())
        };
        ensure!(
            ids.chain(&push.shallow).all(is_id),
            "the push names something other than objects"
        );
        let (turn, gate, (mut ours, theirs)) = (
            UNPACKING.try_acquire()?,
            self.gate.clone(),
            UnixStream::pair()?,
        );
        ours.set_read_timeout(Some(TRANSFER))?;
        ours.set_write_timeout(Some(TRANSFER))?;
        tokio::task::spawn_blocking(move || {
            let _turn = turn;
            let (kind, output) =
                match unpack::unpack(&push, &ours, &gate.policy().subject.project, gate.run()) {
                    Ok(output) => (VALUE, output),
                    Err(error) => (ERROR, format!("{error:#}").into()),
                };
            ours.shutdown(Shutdown::Read)?;
            ours.write_all(&[kind])
                .and_then(|()| ours.write_all(&output))
        });
        Ok(theirs.into())
    }
}
