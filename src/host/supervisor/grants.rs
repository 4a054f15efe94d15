//! What a grant needs beyond the policy: a folder's mount, or a port's listeners.

use std::net::{Ipv4Addr, TcpListener};
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Context, Result, bail, ensure};
use tokio::runtime::Handle;

use super::ports::{self, Side};
use crate::base::dirs::Dirs;
use crate::cage::User;
use crate::host::gate::Gate;
use crate::host::workspace::view::{CageTree, Guard, added};
use crate::policy::{Grant, Policy};

pub struct Provider {
    pub dirs: Dirs,
    pub tree: Arc<CageTree>,
    pub user: User,
    /// Whether git in the cage was set up to have the supervisor sign.
    pub signs: bool,
    /// The guards of the folders that were added.
    pub guards: Mutex<Vec<Guard>>,
}

impl Provider {
    /// Called on the run's event loop.
    pub fn serve(self: &Arc<Self>, gate: &Arc<Gate>, inside: Side) {
        let (provider, weak, runtime) = (
            Arc::downgrade(self),
            Arc::downgrade(gate),
            Handle::current(),
        );
        gate.set_provider(move |grant, policy| {
            let (provider, gate) = provider
                .upgrade()
                .zip(weak.upgrade())
                .context("the run has ended")?;
            let _inside_runtime = runtime.enter();
            provider.provide(grant, policy, &gate, &inside)
        });
    }

    fn provide(
        &self,
        grant: &Grant,
        policy: &Arc<Policy>,
        gate: &Arc<Gate>,
        inside: &Side,
    ) -> Result<()> {
        let forward =
            |listener, side| drop(tokio::spawn(ports::forward(listener, side, gate.clone())));
        match *grant {
            Grant::Publish(port) | Grant::HostPort(port)
                if policy.publish.contains(&port) && policy.host_ports.contains(&port) =>
            {
                bail!("port {port} is forwarded the other way already")
            }
            Grant::Publish(port) => {
                let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port));
                forward(
                    listener.with_context(|| format!("cannot publish port {port} on the host"))?,
                    inside.clone(),
                );
            }
            Grant::HostPort(port) => {
                let listeners = inside
                    .listen(port)
                    .with_context(|| format!("the cage cannot listen on port {port}"))?;
                listeners
                    .into_iter()
                    .for_each(|listener| forward(listener, Side::Host));
            }
            Grant::Read(ref path) if !gate.extended().shows(path) => {
                let guard = added::show(&self.dirs, policy, path, &self.tree, &self.user, gate)?;
                self.guards
                    .lock()
                    .unwrap_or_else(PoisonError::into_inner)
                    .push(guard);
            }
            Grant::Signing => ensure!(
                self.signs,
                "git in this run was not set up to sign; with --project, the next run will be"
            ),
            Grant::Development { .. } | Grant::Binding { .. } => {
                bail!("this holds only from a run's start")
            }
            Grant::Read(_)
            | Grant::Host(_)
            | Grant::Publicador
            | Grant::Repository(_)
            | Grant::Tool(_) => {}
        }
        Ok(())
    }

    /// Called when the cage's last process has ended.
    pub fn finish(&self) -> Result<()> {
        let guards =
            std::mem::take(&mut *self.guards.lock().unwrap_or_else(PoisonError::into_inner));
        guards.into_iter().try_for_each(Guard::finish)
    }
}
