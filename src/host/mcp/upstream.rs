//! Starts a server: a program in a cage of its own, or a client for an address.

use std::net::IpAddr;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use url::Url;

use super::oauth::Login;
use super::variables::Expander;
use super::worker::Worker;
use super::{Entry, Launch, Locks, local};
use crate::base::dirs::Dirs;
use crate::host::config::{self, Flags};
use crate::host::gate::Gate;
use crate::policy::Policy;
use crate::workers::mcp::upstream::Remote;
use crate::workers::mcp::worker::{self, Ended, Purpose, Setup};
use crate::workers::mcp::{Pins, Redactor};
use crate::workers::net::{ConnectError, Connector, Forwarding, Origin, Roots, Stream};

enum Transport {
    Local(Box<local::Program>),
    Remote(Arc<Address>),
}

/// Where a remote server is, and the owner's ways in.
pub struct Address {
    pub origin: Origin,
    pub login: Login,
    remote: Remote,
    connector: Connector,
    pinned: Option<IpAddr>,
}

pub struct Upstream {
    name: String,
    transport: Transport,
    redactor: Redactor,
}

impl Upstream {
    /// Gathers what the server is given. Starts nothing.
    pub fn new(dirs: &Dirs, policy: &Policy, entry: &Entry) -> Result<Self> {
        ensure!(
            entry.trusted,
            "the project brings it, in a file that is not trusted; \
             read .mcp.json, then run `blindado trust`"
        );
        let mut expander = Expander::default();
        let transport = match &entry.launch {
            Launch::Unusable(reason) => bail!("{reason}"),
            Launch::Local(command) => {
                let variables = expander.expand_table(&entry.settings.env)?;
                let command = command.iter().map(|word| expander.expand(word));
                let command = command.collect::<Result<Vec<_>>>()?;
                let program = local::Program::new(dirs, policy, entry, &command, variables)?;
                Transport::Local(Box::new(program))
            }
            Launch::Remote(url) => {
                let address = Address::new(dirs, policy, entry, url, &mut expander)?;
                Transport::Remote(Arc::new(address))
            }
        };
        Ok(Self {
            name: entry.name.clone(),
            transport,
            redactor: expander.0,
        })
    }

    /// The files and folders that its definition names, and that its cage does not show.
    pub fn hidden_paths(&self) -> &[std::path::PathBuf] {
        match &self.transport {
            Transport::Local(program) => &program.hidden,
            Transport::Remote(_) => &[],
        }
    }

    /// Whether what is sent to the server can leave this machine.
    pub fn reaches_out(&self) -> bool {
        match &self.transport {
            Transport::Local(program) => program.has_hosts,
            Transport::Remote(_) => true,
        }
    }

    /// Starts the worker that reads the server's messages. `pins` is none for a server that is held to what it
    /// first says.
    pub fn worker(
        &self,
        gate: Option<&Arc<Gate>>,
        locks: Option<Locks>,
        pins: Option<Pins>,
        pin_command: String,
    ) -> Result<Worker> {
        let (transport, address) = match &self.transport {
            Transport::Local(_) => (worker::Transport::Local, None),
            Transport::Remote(address) => (
                worker::Transport::Remote(address.remote.clone()),
                Some(address.clone()),
            ),
        };
        let setup = Setup {
            name: self.name.clone(),
            reaches_out: self.reaches_out(),
            pins,
            pin_command,
            redactor: self.redactor.clone(),
            transport,
        };
        Worker::start(setup, gate, locks, address)
    }

    /// Starts the server for a client with these streams, or for a review without any. Waits until the server or
    /// the session ends.
    pub async fn run(
        &self,
        worker: &Worker,
        client: Vec<OwnedFd>,
        gate: Option<&Arc<Gate>>,
    ) -> Result<Ended> {
        let purpose = if client.is_empty() {
            Purpose::Review
        } else {
            Purpose::Client
        };
        let session = |server: Vec<OwnedFd>| {
            worker.session(purpose, client.into_iter().chain(server).collect())
        };
        match &self.transport {
            Transport::Local(program) => program.run(session, &self.redactor, gate).await,
            Transport::Remote(_) => session(Vec::new()).await,
        }
    }
}

impl Address {
    fn new(
        dirs: &Dirs,
        policy: &Policy,
        entry: &Entry,
        url: &str,
        expander: &mut Expander,
    ) -> Result<Self> {
        let headers = expander.expand_table(&entry.settings.headers)?;
        let url = Remote::parse_url(&expander.expand(url)?)?;
        let (origin, pins) = (Origin::of_url(&url)?, pins(dirs, policy, entry, &url)?);
        let connector = Connector::new(Roots::new(dirs, &policy.sections.network.ca_files)?);
        if let Some(password) = connector.plain_login().filter(|_| !origin.tls) {
            expander.0.remember(&password);
        }
        Ok(Self {
            pinned: pins.pinned(&origin.endpoint.host),
            login: Login::new(dirs, pins, &url)?,
            remote: Remote::new(url, headers, connector.roots())?,
            origin,
            connector,
        })
    }

    pub async fn dial(&self) -> Result<(Box<dyn Stream>, Option<Forwarding>), ConnectError> {
        self.connector.dial(&self.origin, self.pinned).await
    }
}

/// The policy whose `resolve` counts for a remote server.
fn pins(dirs: &Dirs, policy: &Policy, entry: &Entry, url: &Url) -> Result<Policy> {
    let flags = Flags {
        allow_host: vec![Origin::of_url(url)?.endpoint.to_string()],
        resolve: entry.settings.resolve.clone(),
        ..Flags::default()
    };
    match flags.resolve.is_empty() {
        true => Ok(policy.clone()),
        false => config::load_for_server(dirs, &flags, policy.subject.clone()),
    }
}

/// The owner's login at a remote server.
pub fn login(dirs: &Dirs, policy: &Policy, entry: &Entry) -> Result<Login> {
    ensure!(
        entry.trusted,
        "the project brings it; read .mcp.json, then run `blindado trust`"
    );
    let Launch::Remote(url) = &entry.launch else {
        bail!("only a server with a `url` has a login");
    };
    let url = Remote::parse_url(&Expander::default().expand(url)?)?;
    Login::new(dirs, pins(dirs, policy, entry, &url)?, &url)
}
