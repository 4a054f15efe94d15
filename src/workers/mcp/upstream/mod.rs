//! The server's side of the gateway: a program in its own cage, or an address.

pub mod headers;
pub mod http;
pub mod remote;
pub mod sse;

use crate::host::mcp::local;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use serde_json::Value;
use tokio::sync::mpsc;

use super::message::{Frame, Invalid, Message};
use super::{Entry, Launch};
use crate::base::dirs::Dirs;
use crate::host::gate::Gate;
pub use crate::host::mcp::local::join_gateway;
use crate::host::mcp::variables::Credentials;
pub use crate::host::mcp::variables::expand;
use crate::policy::Policy;

/// How many messages wait for a reader before their writer has to.
pub const QUEUE: usize = 4;
/// How long each step of an orderly end may take.
pub const GRACE: Duration = Duration::from_secs(10);

pub struct Outgoing {
    pub message: Message,
    /// For a call, the tool's definition.
    pub tool: Option<Arc<Value>>,
}

impl From<Message> for Outgoing {
    fn from(message: Message) -> Self {
        Self {
            message,
            tool: None,
        }
    }
}

/// Where a transport puts what the server sends.
pub struct Arrivals {
    sender: mpsc::Sender<Frame>,
    pub credentials: Arc<Credentials>,
}

impl Arrivals {
    pub fn parse(&self, bytes: Result<Vec<u8>, Invalid>) -> Frame {
        Message::parse(&self.credentials.hide(bytes?))
    }

    /// A receiver that has gone wants no more.
    pub async fn send(&self, frame: Frame) {
        let _ = self.sender.send(frame).await;
    }
}

enum Transport {
    Local(Box<local::Program>),
    Remote(Arc<http::Client>),
}

pub struct Upstream {
    transport: Transport,
    credentials: Arc<Credentials>,
}

impl Upstream {
    /// Gathers what the server is given. Starts nothing.
    pub fn new(dirs: &Dirs, policy: &Policy, entry: &Entry) -> Result<Self> {
        ensure!(
            entry.trusted,
            "the project brings it, in a file that is not trusted; \
             read .mcp.json, then run `blindado trust`"
        );
        let mut credentials = Credentials::default();
        let transport = match &entry.launch {
            Launch::Unusable(reason) => bail!("{reason}"),
            Launch::Local(command) => {
                let variables = credentials.expand_table(&entry.settings.env)?;
                let command = command.iter().map(|word| credentials.expand(word));
                let command = command.collect::<Result<Vec<_>>>()?;
                let program = local::Program::new(dirs, policy, entry, &command, variables)?;
                Transport::Local(Box::new(program))
            }
            Launch::Remote(url) => {
                let headers = credentials.expand_table(&entry.settings.headers)?;
                let client = http::Client::new(
                    dirs,
                    policy,
                    &credentials.expand(url)?,
                    &entry.settings.resolve,
                    headers,
                )?;
                Transport::Remote(Arc::new(client))
            }
        };
        Ok(Self {
            transport,
            credentials: Arc::new(credentials),
        })
    }

    /// Whether what is sent to the server can leave this machine.
    pub fn reaches_out(&self) -> bool {
        match &self.transport {
            Transport::Local(program) => program.has_hosts,
            Transport::Remote(_) => true,
        }
    }

    /// Starts the server and carries messages, until it ends or `outgoing` does.
    pub async fn run(
        &self,
        outgoing: mpsc::Receiver<Outgoing>,
        sender: mpsc::Sender<Frame>,
        gate: Option<&Arc<Gate>>,
    ) -> Result<()> {
        let credentials = self.credentials.clone();
        let arrivals = Arrivals {
            sender,
            credentials,
        };
        match &self.transport {
            Transport::Local(program) => program.run(outgoing, arrivals, gate).await,
            Transport::Remote(client) => {
                let _counted = gate.map(|gate| client.counted_in(gate));
                remote::run(client.clone(), outgoing, arrivals).await
            }
        }
    }
}
