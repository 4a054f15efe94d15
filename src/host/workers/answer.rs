//! What the supervisor says to a worker's call.

use std::any::Any;
use std::os::fd::OwnedFd;
use std::pin::Pin;

use anyhow::Result;
use serde::Serialize;

use crate::workers::link::{ERROR, VALUE};
use crate::workers::net::{ConnectError, Dialled, Forwarding, Stream};

type Boxed<T> = Pin<Box<dyn Future<Output = T> + Send>>;

pub struct Reply {
    pub(super) frame: Vec<u8>,
    pub(super) fds: Vec<OwnedFd>,
    /// It is run until it ends or the worker lets go, and then dropped.
    pub(super) lease: Option<Boxed<()>>,
}

pub struct Answer(pub(super) Boxed<Result<Reply>>);

impl Reply {
    pub fn of(value: impl Serialize) -> Result<Self> {
        let mut frame = vec![VALUE];
        serde_json::to_writer(&mut frame, &value)?;
        Ok(Self {
            frame,
            fds: Vec::new(),
            lease: None,
        })
    }

    pub fn with(mut self, fds: impl IntoIterator<Item = impl Into<OwnedFd>>) -> Self {
        self.fds.extend(fds.into_iter().map(Into::into));
        self
    }

    pub fn leasing(self, lease: impl Future<Output = ()> + Send + 'static) -> Self {
        Self {
            lease: Some(Box::pin(lease)),
            ..self
        }
    }

    pub(super) fn error(error: anyhow::Error) -> Self {
        let frame = [&[ERROR], format!("{error:#}").as_bytes()].concat();
        Self {
            frame,
            fds: Vec::new(),
            lease: None,
        }
    }
}

impl Answer {
    /// If `reply` waits, the worker's other calls go on meanwhile.
    pub fn of(reply: impl Future<Output = Result<Reply>> + Send + 'static) -> Self {
        Self(Box::pin(reply))
    }
}

/// The reply to a worker that asked for a connection, and the supervisor's own copy of its socket.
pub fn hand_over(
    dialled: Result<(Box<dyn Stream>, Option<Forwarding>), ConnectError>,
) -> Result<(Reply, Option<OwnedFd>)> {
    let (mut stream, forwarding) = match dialled {
        Ok(opened) => opened,
        Err(ConnectError::NotPublic { address, kind, .. }) => {
            return Ok((Reply::of(Dialled::NotPublic(address, kind))?, None));
        }
        Err(ConnectError::Failed(error)) => return Err(error),
    };
    let socket: OwnedFd = if (&*stream as &dyn Any).is::<tokio::net::TcpStream>() {
        let stream = (stream as Box<dyn Any>).downcast::<tokio::net::TcpStream>();
        stream.expect("its type was checked").into_std()?.into()
    } else {
        // It lies inside TLS to a company proxy, which stays here.
        let (mut ours, theirs) = tokio::net::UnixStream::pair()?;
        tokio::spawn(async move { tokio::io::copy_bidirectional(&mut ours, &mut stream).await });
        theirs.into_std()?.into()
    };
    Ok((
        Reply::of(Dialled::Open(forwarding))?.with([socket.try_clone()?]),
        Some(socket),
    ))
}
