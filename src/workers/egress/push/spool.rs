//! Keeps a push in an unlinked file, so that the server gets exactly the bytes that were approved.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek, Write};
use std::os::unix::fs::FileExt;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::{Body, Frame, Incoming, SizeHint};

use crate::workers::egress::privileged::Privileged;

const SIZE_LIMIT: u64 = 1 << 30;
/// git is silent while it packs, which can take minutes.
const SILENCE_LIMIT: Duration = Duration::from_secs(600);
const PIECE: u64 = 256 << 10;

pub struct Spool {
    pub file: File,
    pub size: u64,
    sent: u64,
}

impl Spool {
    fn new(host: &Privileged) -> Result<Self> {
        let file = host.spool_file().context("cannot make a file for it")?;
        Ok(Self {
            file,
            size: 0,
            sent: 0,
        })
    }

    pub async fn receive(mut body: Incoming, host: &Privileged) -> Result<Self> {
        let mut spool = Self::new(host)?;
        let stalled = "nothing came for 10 minutes";
        while let Some(frame) = tokio::time::timeout(SILENCE_LIMIT, body.frame())
            .await
            .context(stalled)?
        {
            if let Some(data) = frame?.data_ref() {
                spool.grow(data.len() as u64)?;
                spool.file.write_all(data)?;
            }
        }
        spool.file.rewind()?;
        Ok(spool)
    }

    pub fn gunzipped(self, host: &Privileged) -> Result<Self> {
        let mut plain = Self::new(host)?;
        let decoder = flate2::bufread::MultiGzDecoder::new(BufReader::new(self.file));
        let size = io::copy(&mut decoder.take(SIZE_LIMIT + 1), &mut plain.file)?;
        plain.grow(size)?;
        plain.file.rewind()?;
        Ok(plain)
    }

    fn grow(&mut self, bytes: u64) -> Result<()> {
        self.size += bytes;
        ensure!(
            self.size <= SIZE_LIMIT,
            "it is larger than {} MiB; push fewer commits at a time",
            SIZE_LIMIT >> 20
        );
        Ok(())
    }

    pub fn sha256(&self) -> Result<String> {
        let (mut hasher, mut piece) = (
            ring::digest::Context::new(&ring::digest::SHA256),
            vec![0; PIECE as usize],
        );
        while let count @ 1.. = (&self.file).read(&mut piece)? {
            hasher.update(&piece[..count]);
        }
        Ok(crate::base::token::hex(hasher.finish().as_ref()))
    }

    /// Reads it all, and goes back to its start.
    pub fn digest(&mut self) -> Result<String> {
        let digest = blake3::Hasher::new().update_reader(&self.file)?.finalize();
        self.file.rewind()?;
        Ok(digest.to_string())
    }
}

impl Body for Spool {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        if self.sent == self.size {
            return Poll::Ready(None);
        }
        let mut piece = vec![0; PIECE.min(self.size - self.sent) as usize];
        let read = self.file.read_exact_at(&mut piece, self.sent);
        self.sent += piece.len() as u64;
        Poll::Ready(Some(read.map(|()| Frame::data(piece.into()))))
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(self.size - self.sent)
    }
}
