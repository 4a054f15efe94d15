//! Starts a server: a program in a cage of its own, or a client for an address.

use std::sync::Arc;

use anyhow::{Result, bail, ensure};

use url::Url;

use super::oauth::Login;
use super::variables::Expander;
use super::{Entry, Launch, local};
use crate::base::dirs::Dirs;
use crate::base::text::shell_word;
use crate::host::audit::Via;
use crate::host::config::{self, Flags};
use crate::host::gate::Gate;
use crate::policy::Policy;
use crate::workers::mcp::Redactor;
use crate::workers::mcp::upstream::{Channels, Client, remote};
use crate::workers::monitor::Report;
use crate::workers::net::{Connector, Origin, Roots};

enum Transport {
    Local(Box<local::Program>),
    Remote(Arc<Client>),
}

pub struct Upstream {
    name: String,
    transport: Transport,
    redactor: Arc<Redactor>,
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
                let client = remote_client(dirs, policy, entry, url, &mut expander)?;
                Transport::Remote(Arc::new(client))
            }
        };
        Ok(Self {
            name: entry.name.clone(),
            transport,
            redactor: Arc::new(expander.0),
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

    /// Starts the server and carries messages, until the server or the session ends.
    pub async fn run(&self, channels: Channels, gate: Option<&Arc<Gate>>) -> Result<()> {
        let redactor = self.redactor.clone();
        match &self.transport {
            Transport::Local(program) => program.run(channels, redactor, gate).await,
            Transport::Remote(client) => {
                let monitor = gate.map(|gate| gate.monitor(Via::Mcp));
                let _counted = monitor.as_deref().map(|monitor| client.counted_in(monitor));
                let (told, name) = (monitor.clone(), self.name.clone());
                let report = move |reason: &str| {
                    told.iter().for_each(|monitor| {
                        monitor.report(Report::Refusal {
                            resource: format!("a request to the MCP server {name}"),
                            reason: reason
                                .replace("mcp login", &format!("mcp login {}", shell_word(&name))),
                            remediation: None,
                        })
                    });
                };
                remote::run(client.clone(), channels, redactor, Box::new(report)).await
            }
        }
    }
}

fn remote_client(
    dirs: &Dirs,
    policy: &Policy,
    entry: &Entry,
    url: &str,
    expander: &mut Expander,
) -> Result<Client> {
    let headers = expander.expand_table(&entry.settings.headers)?;
    let url = Client::parse_url(&expander.expand(url)?)?;
    let (origin, pins) = (Origin::of_url(&url)?, pins(dirs, policy, entry, &url)?);
    let pinned = pins.pinned(&origin.endpoint.host);
    let connector = Connector::new(Roots::new(dirs, &policy.sections.network.ca_files)?);
    if let Some(password) = connector.secrets_sent_to(&origin) {
        expander.0.remember(&password);
    }
    Client::new(
        connector,
        &url,
        pinned,
        headers,
        Box::new(Login::new(dirs, pins, &url)?),
    )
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
    let url = Client::parse_url(&Expander::default().expand(url)?)?;
    Login::new(dirs, pins(dirs, policy, entry, &url)?, &url)
}
