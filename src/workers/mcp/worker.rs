//! The process of one server's gateway. The supervisor hands it the streams of each session.

use std::os::fd::OwnedFd;
use std::sync::Arc;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use tokio::net::unix::pipe;

use super::upstream::{Channels, Client, Remote, remote, stdio};
use super::{Catalog, Pin, Pins, Redactor, Service, editor, offer};
use crate::workers::link::Link;
use crate::workers::monitor::{Call, Monitor};

#[derive(Serialize, Deserialize)]
pub struct Setup {
    pub name: String,
    /// Whether what is sent to the server can leave this machine.
    pub reaches_out: bool,
    /// None for a server that is held to what it first says in this run.
    pub pins: Option<Pins>,
    pub pin_command: String,
    pub redactor: Redactor,
    pub transport: Transport,
}

#[derive(Serialize, Deserialize)]
pub enum Transport {
    /// Each session comes with the pipes of a program.
    Local,
    Remote(Remote),
    /// Each session comes with a connection to an editor.
    Editor {
        port: u16,
        token: String,
    },
}

/// What a session is for. Its descriptors are the client's, if there is one, and then the server's.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Purpose {
    Client,
    /// The owner is to review what the server offers.
    Review,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Ended {
    /// A local server's output was still open long after its input had ended.
    pub is_stubborn: bool,
    pub offer: Option<Result<Pins, String>>,
}

#[derive(Serialize, Deserialize)]
pub enum Step {
    /// Waits for a session, and gets its number and purpose.
    Next,
    Ended(u64, Result<Ended, String>),
    /// The pins that the owner has reviewed by now, if any.
    Reviewed,
    /// Keeps the definition of a hidden tool for `mcp pin --seen`.
    Seen(String, Pin),
    /// The access token, if the owner has logged in. It is renewed if it has expired, or is this rejected one.
    Token(Option<String>),
    /// Bytes of bodies that were sent, and received.
    Count(u64, u64),
    /// Whether an editor may show this file.
    IsShown(String),
}

struct Worker {
    monitor: Monitor,
    service: Arc<Service>,
    redactor: Arc<Redactor>,
    client: Option<Arc<Client>>,
    editor: Option<(u16, String)>,
}

pub async fn serve(link: Arc<Link>, setup: Setup, _: Vec<OwnedFd>) -> Result<()> {
    let monitor = Monitor(link.clone());
    let (client, editor) = match setup.transport {
        Transport::Local => (None, None),
        Transport::Remote(remote) => (Some(Arc::new(Client::new(remote, monitor.clone())?)), None),
        Transport::Editor { port, token } => (None, Some((port, token))),
    };
    let catalog = Catalog::new(&setup.name, setup.pins, link.clone(), setup.pin_command);
    let service = Service {
        name: setup.name,
        reaches_out: setup.reaches_out,
        is_marked: editor.is_none(),
        catalog: catalog.into(),
    };
    let worker = Arc::new(Worker {
        monitor,
        service: service.into(),
        redactor: setup.redactor.into(),
        client,
        editor,
    });
    loop {
        let next = link.wait(Call::Own(Step::Next)).await?;
        let ((number, purpose), worker, link) = (next.value, worker.clone(), link.clone());
        tokio::spawn(async move {
            // A session that panics must still be reported as ended.
            let ended = tokio::spawn(worker.session(purpose, next.fds))
                .await
                .map_err(Into::into)
                .flatten();
            link.tell(&Call::Own(Step::Ended(
                number,
                ended.map_err(|error| format!("{error:#}")),
            )));
        });
    }
}

impl Worker {
    async fn session(self: Arc<Self>, purpose: Purpose, fds: Vec<OwnedFd>) -> Result<Ended> {
        fds.iter()
            .try_for_each(|fd| rustix::io::ioctl_fionbio(fd, true))?;
        let mut fds = fds.into_iter();
        if let Some((port, token)) = self.editor.clone() {
            let mut socket = || {
                anyhow::Ok(tokio::net::TcpStream::from_std(
                    fds.next().context("no socket")?.into(),
                )?)
            };
            let link = editor::Link {
                service: self.service.clone(),
                monitor: self.monitor.clone(),
                port,
                token,
            };
            return link
                .serve(socket()?, socket()?)
                .await
                .map(|()| Ended::default());
        }
        let mut ended = Ended::default();
        if let Purpose::Review = purpose {
            let (channels, offer) = offer::ask_for_offer();
            let (carried, offer) = tokio::join!(self.carry(channels, fds), offer);
            (ended.is_stubborn, ended.offer) =
                (carried?, Some(offer.map_err(|error| format!("{error:#}"))));
        } else {
            let (input, output) = pipes(&mut fds)?;
            let start = |channels| async {
                self.carry(channels, fds)
                    .await
                    .map(|is_stubborn| ended.is_stubborn = is_stubborn)
            };
            self.service
                .clone()
                .serve(self.monitor.clone(), input, output, start)
                .await?;
        }
        Ok(ended)
    }

    /// Carries messages until the server or the session ends. Returns whether the server was stubborn.
    async fn carry(
        &self,
        channels: Channels,
        mut fds: impl Iterator<Item = OwnedFd>,
    ) -> Result<bool> {
        let redactor = self.redactor.clone();
        let Some(client) = self.client.clone() else {
            let (output, input) = pipes(&mut fds)?;
            return Ok(stdio::relay(channels, redactor, input, output).await);
        };
        remote::run(client, channels, redactor, self.service.name.clone())
            .await
            .map(|()| false)
    }
}

fn pipes(fds: &mut impl Iterator<Item = OwnedFd>) -> Result<(pipe::Receiver, pipe::Sender)> {
    let (from, to) = fds.next().zip(fds.next()).context("a stream is missing")?;
    Ok((
        pipe::Receiver::from_owned_fd_unchecked(from)?,
        pipe::Sender::from_owned_fd_unchecked(to)?,
    ))
}
