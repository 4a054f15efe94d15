//! Running the proxy's process: it is started when the cage first uses the network, and anew if it fails.

use std::os::fd::OwnedFd;
use std::sync::Arc;

use anyhow::Result;
use rustix::process::{Resource, getrlimit};
use tokio::sync::watch;

use super::Egress;
use super::steps::Steps;
use crate::cage::net::Listeners;
use crate::cage::worker::Role;
use crate::host::gate::Gate;
use crate::host::workers::{self, Answer, Reply};
use crate::sys::reactor::register;
use crate::workers::egress::Setup;
use crate::workers::monitor::Report;

const MOST_CONNECTIONS: u64 = 2048;
/// The descriptors that connections leave to all else. Each takes three in the proxy, and two here.
const SPARE_DESCRIPTORS: u64 = 128;
/// With one more failure, the run is ended.
const MOST_FAILURES: usize = 5;

#[derive(Clone, Debug)]
pub struct Unreachable(pub(super) String);

impl std::fmt::Display for Unreachable {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Unreachable {}

impl Egress {
    /// Serves until `ending` says that the cage has ended, and the proxy has logged its open connections.
    pub async fn serve(
        self,
        listeners: Listeners,
        gate: Arc<Gate>,
        mut ending: watch::Receiver<bool>,
    ) -> Result<()> {
        let sockets: [OwnedFd; 4] = [
            listeners.proxy.into(),
            listeners.transparent.into(),
            listeners.dns_tcp.into(),
            listeners.dns.into(),
        ];
        // A second listen(2) raises the backlog, for clients that open hundreds of connections at once.
        sockets[..3]
            .iter()
            .try_for_each(|socket| rustix::net::listen(socket, MOST_CONNECTIONS as i32))?;
        let steps = Arc::new(Steps::new(self, gate, ending.clone()));
        let mut failures = 0;
        loop {
            // An agent is sure to call its model, so its proxy starts while the agent itself does.
            if failures > 0 || steps.egress.models.iter().flatten().next().is_none() {
                tokio::select! {
                    used = first_use(&sockets) => used?,
                    _ = ending.wait_for(|ended| *ended) => return Ok(()),
                }
            }
            let copies = sockets
                .iter()
                .map(OwnedFd::try_clone)
                .collect::<Result<Vec<_>, _>>()?;
            let setup = Reply::of(steps.egress.setup(&steps.gate)?)?.with(copies);
            let answer = |call| Answer::of(steps.clone().answer(call));
            let failure = tokio::select! {
                failure = workers::serve(Role::Proxy, setup, answer) => failure,
                why = steps.unreachable.wait(), if steps.egress.gives_up_on_model => return Err(why.clone().into()),
            };
            if *ending.borrow() {
                return Ok(());
            }
            failures += 1;
            if failures > MOST_FAILURES {
                return Err(failure);
            }
            steps.monitoring.report(Report::Refusal {
                resource: "the open connections".into(),
                reason: format!("{failure}; they were cut, and the next one starts it anew"),
                remediation: None,
            });
        }
    }

    fn setup(&self, gate: &Gate) -> Result<Setup> {
        let (policy, descriptors) = (
            gate.policy(),
            getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX),
        );
        Ok(Setup {
            agent_hosts: policy
                .subject
                .agent_hosts
                .iter()
                .map(|host| host.endpoint.clone())
                .collect(),
            models: self.models.clone(),
            unneeded: self.unneeded.clone(),
            remotes: policy.subject.remotes.clone(),
            provider_features: policy.sections.network.provider_features.clone(),
            force_own_branches: policy.sections.network.force_own_branches,
            credentials: self.credentials.descriptions(),
            token_endpoint: self.credentials.login().map(|login| login.endpoint.clone()),
            root: self.root.clone(),
            roots: self.connector.roots().whole()?,
            company_login: self.connector.plain_login(),
            most_connections: (descriptors.saturating_sub(SPARE_DESCRIPTORS) / 3)
                .clamp(1, MOST_CONNECTIONS) as usize,
        })
    }
}

async fn first_use(sockets: &[OwnedFd; 4]) -> Result<()> {
    let [a, b, c, d] = sockets
        .each_ref()
        .map(|socket| async { register(socket.try_clone()?)?.readable().await.map(drop) });
    Ok(tokio::select! { used = a => used, used = b => used, used = c => used, used = d => used }?)
}
