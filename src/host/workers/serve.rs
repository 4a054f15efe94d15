//! The life of a worker that serves connections.

use std::io::ErrorKind;
use std::os::fd::AsFd;
use std::pin::pin;
use std::task::{Context, Poll, Waker};

use anyhow::{Result, anyhow, bail, ensure};
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt, BufReader, Interest};
use tokio::net::UnixStream;
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::{Answer, Reply};
use crate::base::json;
use crate::cage::channel::begin_frame;
use crate::cage::worker::{Process, Role};
use crate::workers::link::{ASK, BEAT, LATER, TELL, call_limit};
use crate::workers::monitor::Call;

/// A worker is stuck when it has missed so many beats in a row. They are counted, and not timed, so that a
/// machine that was paused loses none.
const MISSED_BEATS: u32 = 10;
const MOST_WAITING: usize = 8192;
/// The most memory that the values of a call may take, beside their text.
const MOST_VALUES: usize = 64 << 20;

/// Starts a worker, sends it `setup`, and answers its calls. This ends only when the worker does, and says how.
pub async fn serve<Own: DeserializeOwned>(
    role: Role,
    setup: Reply,
    answer: impl Fn(Call<'static, Own>) -> Answer,
) -> anyhow::Error {
    let (process, socket) = match Process::spawn(role) {
        Ok(started) => started,
        Err(error) => return error,
    };
    let talk = async {
        socket.set_nonblocking(true)?;
        let (mut socket, mut waiting) = (
            BufReader::new(UnixStream::from_std(socket)?),
            JoinSet::new(),
        );
        send(socket.get_mut(), setup).await?;
        loop {
            let frame = receive(&mut socket, call_limit(role)).await?;
            while waiting.try_join_next().is_some() {}
            let Some((&kind, call)) = frame.split_first() else {
                continue;
            };
            ensure!(
                [ASK, TELL].contains(&kind) && waiting.len() < MOST_WAITING,
                "it broke the rules of its channel"
            );
            let call = decode(call);
            drop(frame);
            let Answer(mut answer) =
                call.map_or_else(|error| Answer::of(async { Err(error) }), &answer);
            let reply = match answer
                .as_mut()
                .poll(&mut Context::from_waker(Waker::noop()))
            {
                _ if kind == TELL => continue,
                Poll::Ready(Err(error)) => Reply::error(error),
                Poll::Ready(Ok(reply)) if reply.lease.is_none() => reply,
                Poll::Ready(reply) => put_off(Answer::of(async { reply }), &mut waiting),
                Poll::Pending => put_off(Answer(answer), &mut waiting),
            };
            send(socket.get_mut(), reply).await?;
        }
    };
    let Err(seen): Result<std::convert::Infallible> = talk.await;
    process.failure(&seen)
}

pub fn decode<T: DeserializeOwned>(call: &[u8]) -> Result<T> {
    // Each value has at least two bytes, so a short call needs no count.
    let is_light = call.len() < MOST_VALUES / 256 || json::weight(call) - call.len() <= MOST_VALUES;
    ensure!(
        is_light,
        "it has too many values: they would take more than {} MiB of memory",
        MOST_VALUES >> 20
    );
    Ok(serde_json::from_slice(call)?)
}

fn put_off(Answer(answer): Answer, waiting: &mut JoinSet<Result<()>>) -> Reply {
    let begin = || {
        let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
        ours.set_nonblocking(true)?;
        let mut ours = UnixStream::from_std(ours)?;
        waiting.spawn(async move {
            let mut reply = tokio::select! {
                reply = answer => reply.unwrap_or_else(Reply::error),
                _ = ours.read_u8() => return Ok(()),
            };
            let lease = reply.lease.take();
            send(&mut ours, reply).await?;
            if let Some(lease) = lease {
                tokio::select! { () = lease => {}, _ = ours.read_u8() => {} }
            }
            Ok(())
        });
        Ok(Reply {
            frame: vec![LATER],
            fds: vec![theirs.into()],
            lease: None,
        })
    };
    begin().unwrap_or_else(Reply::error)
}

async fn send(socket: &mut UnixStream, Reply { frame, fds, .. }: Reply) -> Result<()> {
    patiently(async {
        let fds = Vec::from_iter(fds.iter().map(AsFd::as_fd));
        let sent = socket
            .async_io(Interest::WRITABLE, || begin_frame(&*socket, &frame, &fds))
            .await?;
        Ok(socket.write_all(&frame[sent..]).await?)
    })
    .await
}

/// Descriptors that come with a frame are dropped unseen.
async fn receive(socket: &mut (impl AsyncRead + Unpin), limit: usize) -> Result<Vec<u8>> {
    patiently(async {
        let length = match socket.read_u32_le().await {
            Err(error)
                if [ErrorKind::UnexpectedEof, ErrorKind::ConnectionReset]
                    .contains(&error.kind()) =>
            {
                bail!("it has ended")
            }
            length => length? as usize,
        };
        ensure!(length <= limit, "it sent a message of {length} bytes");
        let mut frame = vec![0; length];
        socket.read_exact(&mut frame).await?;
        Ok(frame)
    })
    .await
}

async fn patiently<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let mut work = pin!(work);
    for _ in 0..MISSED_BEATS {
        if let Ok(outcome) = timeout(BEAT, &mut work).await {
            return outcome;
        }
    }
    Err(anyhow!("it was stuck for {:?}", BEAT * MISSED_BEATS))
}
