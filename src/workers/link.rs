//! The calls of a worker that serves connections, to its supervisor.
//!
//! A call is one frame of JSON, and is answered before the next. An answer that takes time comes on a socket of its
//! own, and closing that socket withdraws the call.

use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::cage::channel::{Channel, Frame};
use crate::cage::worker::{self, Role};
use crate::sys::reactor::register;

/// The first byte of a worker's frame: a call that needs an answer, or one that does not.
pub const ASK: u8 = b'?';
pub const TELL: u8 = b'!';
/// The first byte of an answer.
pub const VALUE: u8 = b'=';
pub const ERROR: u8 = b'x';
pub const LATER: u8 = b'>';
/// How often a worker shows that it is not stuck, with an empty frame.
pub const BEAT: Duration = Duration::from_secs(2);

/// The longest call. An MCP server's carries a tool's arguments, and for a hold the same again as text.
pub fn call_limit(role: Role) -> usize {
    if role == Role::Mcp { 72 << 20 } else { 8 << 20 }
}

pub struct Link {
    role: Role,
    channel: Mutex<Channel>,
}

pub struct Answered<T> {
    pub value: T,
    pub fds: Vec<OwnedFd>,
    /// The supervisor keeps what it has lent, such as a connection, until this is dropped.
    pub lease: Option<OwnedFd>,
}

/// Confines this process, and does `work` with the set-up that the supervisor sends.
pub fn serve<S: DeserializeOwned>(
    role: Role,
    work: impl AsyncFnOnce(Arc<Link>, S, Vec<OwnedFd>) -> Result<()>,
) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let channel = worker::enter(role)?;
    let Answered { value, fds, .. } = decode(next(&channel))?;
    let link = Arc::new(Link {
        role,
        channel: channel.into(),
    });
    let beating = link.clone();
    runtime.spawn(async move {
        loop {
            tokio::time::sleep(BEAT).await;
            beating.exchange(&[], false);
        }
    });
    let ended = runtime.block_on(work(link, value, fds));
    runtime.shutdown_background();
    ended
}

impl Link {
    pub fn tell(&self, call: &impl Serialize) {
        if let Ok(frame) = self.encode(TELL, call) {
            self.exchange(&frame, false);
        }
    }

    /// For a call that the supervisor answers at once.
    pub fn ask<T: DeserializeOwned>(&self, call: &impl Serialize) -> Result<Answered<T>> {
        decode(self.exchange(&self.encode(ASK, call)?, true))
    }

    pub fn wait<T: DeserializeOwned, C: Serialize>(
        &self,
        call: C,
    ) -> impl Future<Output = Result<Answered<T>>> + use<T, C> {
        let first = self
            .encode(ASK, &call)
            .map(|frame| self.exchange(&frame, true));
        async move {
            let (body, mut fds) = first?;
            if body != [LATER] {
                return decode((body, fds));
            }
            let socket = register(fds.pop().context("no socket for the answer")?)?;
            socket.readable().await?.retain_ready();
            let channel = Channel(socket.into_inner().into());
            let answer = decode(
                channel
                    .receive_frame(usize::MAX)?
                    .context("the supervisor gave no answer")?,
            )?;
            Ok(Answered {
                lease: Some(channel.0.into()),
                ..answer
            })
        }
    }

    fn encode(&self, kind: u8, call: &impl Serialize) -> Result<Vec<u8>> {
        let (mut frame, limit) = (vec![kind], call_limit(self.role));
        serde_json::to_writer(&mut frame, call)?;
        ensure!(
            frame.len() <= limit,
            "it takes more than {} MiB to describe",
            limit >> 20
        );
        Ok(frame)
    }

    fn exchange(&self, frame: &[u8], is_answered: bool) -> Frame {
        let channel = self.channel.lock().unwrap_or_else(PoisonError::into_inner);
        if channel.send_frame(frame, &[]).is_err() {
            std::process::exit(0);
        }
        if is_answered {
            next(&channel)
        } else {
            Frame::default()
        }
    }
}

/// Without its supervisor, a worker has nothing left to do.
fn next(channel: &Channel) -> Frame {
    channel
        .receive_frame(usize::MAX)
        .ok()
        .flatten()
        .unwrap_or_else(|| std::process::exit(0))
}

fn decode<T: DeserializeOwned>((body, fds): Frame) -> Result<Answered<T>> {
    match body.split_first() {
        Some((&VALUE, json)) => Ok(Answered {
            value: serde_json::from_slice(json)?,
            fds,
            lease: None,
        }),
        Some((&ERROR, text)) => bail!("{}", String::from_utf8_lossy(text)),
        _ => bail!("the supervisor answered out of turn"),
    }
}
