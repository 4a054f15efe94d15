//! The owner's side of the proxy: prepares it, tells the cage how to use it, and takes its
//! privileged steps.

mod names;
mod nss;
mod proxy;
mod steps;
mod trust_store;
mod unpack;

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;

pub use self::proxy::Unreachable;

use self::trust_store::CageStore;
use crate::base::dirs::Dirs;
use crate::cage::mounts::Mount;
use crate::cage::net::{PROXY_PORT, SERVICE};
use crate::host::credentials::branches::OwnBranches;
use crate::host::credentials::{AgentAccess, Credentials};
use crate::policy::{AgentHost, Policy};
use crate::workers::egress::{ModelHost, Root};
use crate::workers::net::{Connector, Roots};

/// The cage's own loopback, which is reached without the proxy.
const NO_PROXY: &str = "localhost,.localhost,127.0.0.1,::1,0.0.0.0";

pub struct Egress {
    /// Whether serving ends with [`Unreachable`] if the model's host never answers.
    pub gives_up_on_model: bool,
    /// Settings for git in the cage, such as the HTTPS address of an ssh remote.
    pub git_config: Vec<(String, String)>,
    models: Option<Vec<ModelHost>>,
    unneeded: Vec<AgentHost>,
    root: Root,
    connector: Connector,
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
        let (root, certificate) = Root::new()?;
        let roots = Roots::new(dirs, &policy.sections.network.ca_files)?;
        let store = CageStore::new(certificate, &roots, policy)?;
        let credentials = Credentials::new(dirs, policy, agent.as_ref(), asks)?;
        credentials.lease_now(policy)?;
        Ok(Self {
            gives_up_on_model: false,
            git_config: credentials.git_config(),
            models: agent.as_ref().map(AgentAccess::model_hosts),
            unneeded: (agent.iter().flat_map(|agent| agent.unneeded.clone())).collect(),
            root,
            connector: Connector::new(roots),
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
}
