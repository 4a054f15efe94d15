//! The owner's side of the proxy: prepares it, tells the cage how to use it, and takes its
//! privileged steps.

mod nss;
mod trust_store;
mod unpack;

use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};

pub use crate::workers::egress::Unreachable;

use self::trust_store::CageStore;
use crate::base::dirs::Dirs;
use crate::cage::mounts::Mount;
use crate::cage::net::{Listeners, PROXY_PORT, SERVICE};
use crate::host::audit::Via;
use crate::host::credentials::branches::OwnBranches;
use crate::host::credentials::{AgentAccess, Credentials};
use crate::host::gate::Gate;
use crate::policy::Policy;
use crate::workers::egress::privileged::{
    CredentialId, Fields, Privileged, Secret, Service, TokenStep, Unsigned,
};
use crate::workers::egress::{Authority, Setup};
use crate::workers::git::wire::{Push, Update};
use crate::workers::monitor::BoxFuture;
use crate::workers::net::{Connector, Roots};

/// The cage's own loopback, which is reached without the proxy.
const NO_PROXY: &str = "localhost,.localhost,127.0.0.1,::1,0.0.0.0";

pub struct Egress {
    /// Whether serving ends with [`Unreachable`] if the model's host never answers.
    pub gives_up_on_model: bool,
    /// Settings for git in the cage, such as the HTTPS address of an ssh remote.
    pub git_config: Vec<(String, String)>,
    setup: Setup,
    store: CageStore,
    credentials: Credentials,
    organisation_file: Option<PathBuf>,
    branches: OwnBranches,
}

impl Egress {
    /// Gathers credentials and makes the run's CA. Needs no async runtime.
    pub fn prepare(
        dirs: &Dirs,
        policy: &Arc<Policy>,
        agent: Option<AgentAccess>,
        asks: bool,
    ) -> Result<Self> {
        let authority = Authority::new()?;
        let roots = Roots::new(dirs, &policy.sections.network.ca_files)?;
        let store = CageStore::new(&authority, &roots, policy)?;
        let credentials = Credentials::new(dirs, policy, agent.as_ref(), asks)?;
        credentials.lease_now(policy)?;
        let setup = Setup {
            unneeded: (agent.iter().flat_map(|agent| agent.unneeded.clone())).collect(),
            policy: policy.clone(),
            models: agent.as_ref().map(AgentAccess::model_hosts),
            credentials: credentials.descriptions(),
            token_endpoint: credentials.login().map(|login| login.endpoint.clone()),
            authority,
            connector: Connector::new(roots),
        };
        Ok(Self {
            gives_up_on_model: false,
            git_config: credentials.git_config(),
            setup,
            store,
            credentials,
            branches: OwnBranches(
                dirs.project_state(&policy.subject.project)
                    .join("pushed.json"),
            ),
            organisation_file: agent.and_then(|agent| agent.organisation_file),
        })
    }

    /// Proxy variables, trust variables and placeholders. They override all others.
    pub fn env(&self) -> Vec<(String, String)> {
        let proxy = format!("http://{SERVICE}:{PROXY_PORT}");
        let mut env = Vec::new();
        for (name, value) in [
            ("http_proxy", proxy.as_str()),
            ("https_proxy", &proxy),
            ("no_proxy", NO_PROXY),
        ] {
            env.push((name.to_uppercase(), value.to_owned()));
            env.push((name.to_owned(), value.to_owned()));
        }
        env.extend(self.store.env());
        env.extend(self.credentials.env());
        env
    }

    /// The files through which the cage trusts the run's CA.
    pub fn mounts(&self) -> Vec<Mount> {
        self.store.mounts()
    }

    /// The origins for which the owner configured a credential, each with its placeholder.
    pub fn placeholders(&self) -> Vec<(String, String)> {
        self.credentials.placeholders()
    }

    /// Runs the proxy until the future is dropped.
    pub async fn serve(self, listeners: Listeners, gate: Arc<Gate>) -> Result<()> {
        let monitor = gate.monitor(Via::Proxy);
        let steps = Arc::new(PrivilegedSteps {
            gate,
            credentials: self.credentials,
            branches: self.branches,
            organisation_file: self.organisation_file,
        });
        self.setup
            .serve(listeners, monitor, steps, self.gives_up_on_model)
            .await
    }
}

struct PrivilegedSteps {
    gate: Arc<Gate>,
    credentials: Credentials,
    organisation_file: Option<PathBuf>,
    branches: OwnBranches,
}

impl Privileged for PrivilegedSteps {
    fn fetch(&self, id: CredentialId) -> BoxFuture<'_, Result<Option<Secret>>> {
        Box::pin(self.credentials.fetch(id, &self.gate))
    }

    fn ssh<'a>(
        &'a self,
        repository: &'a str,
        service: Service,
        is_version_2: bool,
    ) -> BoxFuture<'a, Result<Option<std::os::unix::net::UnixStream>>> {
        Box::pin(
            self.credentials
                .ssh(repository, service, is_version_2, &self.gate),
        )
    }

    fn is_on_offer(&self, id: CredentialId) -> bool {
        self.credentials.is_on_offer(id, &self.gate)
    }

    fn is_own_branch(&self, repository: &str, update: &Update) -> bool {
        self.branches.has(repository, update)
    }

    fn note_push(&self, repository: &str, updates: &[Update]) -> Result<()> {
        self.branches.note(repository, updates)
    }

    fn sign(
        &self,
        id: CredentialId,
        request: Unsigned,
    ) -> BoxFuture<'_, Result<Vec<(String, String)>>> {
        Box::pin(async move {
            self.credentials
                .sign(id, &request, self.gate.policy())
                .await
        })
    }

    fn known(&self, id: CredentialId) -> Option<Secret> {
        self.credentials.source(id)?.known()
    }

    fn request_token(&self, fields: Fields) -> BoxFuture<'_, Result<TokenStep>> {
        Box::pin(async move {
            let login = self.credentials.login().context("the agent has no login")?;
            login.request(&self.gate, fields).await
        })
    }

    fn keep_organisations(&self, settings: &Fields) -> Result<()> {
        let keep =
            |file: &PathBuf| crate::base::dirs::write_private(file, &serde_json::to_vec(settings)?);
        self.organisation_file.iter().try_for_each(keep)
    }

    fn spool_file(&self) -> Result<File> {
        Ok(tempfile::tempfile_in(&self.gate.run().dir)?)
    }

    fn unpack(&self, push: &Push, pack: &File) -> Result<Vec<u8>> {
        unpack::unpack(
            push,
            pack,
            &self.gate.policy().subject.project,
            self.gate.run(),
        )
    }
}
