//! Message bodies: streamed where possible, and held within a budget where they must be read.

use std::io::{self, Read};
use std::sync::Arc;

use bytes::Bytes;
use http_body_util::combinators::BoxBody;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::header::CONTENT_ENCODING;
use hyper::{HeaderMap, StatusCode};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::refusal::Refusal;

pub type Body = BoxBody<Bytes, io::Error>;

const MIB: usize = 1 << 20;
/// The largest body that is read whole.
const LIMIT: usize = 64 * MIB;
/// The most that all such bodies take together.
const BUDGET: usize = 128 * MIB;

pub fn full(bytes: impl Into<Bytes>) -> Body {
    Full::new(bytes.into())
        .map_err(|never| match never {})
        .boxed()
}

pub fn streamed(body: Incoming) -> Body {
    body.map_err(io::Error::other).boxed()
}

/// Removes the content encoding of a body that has to be read, and says whether it was gzip.
pub fn take_gzip(headers: &mut HeaderMap) -> Result<bool, Refusal> {
    let gzipped = match Vec::from_iter(headers.get_all(CONTENT_ENCODING))[..] {
        [] => false,
        [only] if only == "identity" => false,
        [only] if only == "gzip" || only == "x-gzip" => true,
        _ => {
            let reason = "this body has to be read, and its content encoding is not gzip";
            return Err(Refusal::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, reason));
        }
    };
    headers.remove(CONTENT_ENCODING);
    Ok(gzipped)
}

pub struct Budget(Arc<Semaphore>);

impl Default for Budget {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(BUDGET)))
    }
}

/// Bytes that count against the budget for as long as they live.
struct Held {
    bytes: Vec<u8>,
    share: OwnedSemaphorePermit,
}

impl AsRef<[u8]> for Held {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Budget {
    /// Reads a body to its end.
    pub async fn collect(&self, mut body: Body) -> Result<Bytes, Refusal> {
        let mut held = self.empty()?;
        while let Some(frame) = body.frame().await {
            let frame = frame.map_err(|_| Refusal::failure("the body broke off"))?;
            if let Some(data) = frame.data_ref() {
                self.append(&mut held, data)?;
            }
        }
        Ok(Bytes::from_owner(held))
    }

    /// Reads a body and undoes its content encoding, so that the server gets what was checked.
    pub async fn decoded(&self, headers: &mut HeaderMap, body: Body) -> Result<Bytes, Refusal> {
        let bytes = self.collect(body).await?;
        match take_gzip(headers)? {
            true => self.gunzip(&bytes),
            false => Ok(bytes),
        }
    }

    fn gunzip(&self, packed: &[u8]) -> Result<Bytes, Refusal> {
        let mut decoder = flate2::bufread::MultiGzDecoder::new(packed);
        let (mut held, mut piece) = (self.empty()?, vec![0; 64 * 1024]);
        loop {
            match decoder.read(&mut piece) {
                Ok(0) => return Ok(Bytes::from_owner(held)),
                Ok(count) => self.append(&mut held, &piece[..count])?,
                Err(_) => return Err(Refusal::malformed("the body is not valid gzip")),
            }
        }
    }

    fn empty(&self) -> Result<Held, Refusal> {
        Ok(Held {
            bytes: Vec::new(),
            share: self.take(0)?,
        })
    }

    fn append(&self, held: &mut Held, data: &[u8]) -> Result<(), Refusal> {
        if held.bytes.len() + data.len() > LIMIT {
            return Err(Refusal::new(
                StatusCode::PAYLOAD_TOO_LARGE,
                format!(
                    "this body has to be read, and is larger than {} MiB",
                    LIMIT / MIB
                ),
            ));
        }
        held.share.merge(self.take(data.len())?);
        held.bytes.extend_from_slice(data);
        Ok(())
    }

    fn take(&self, bytes: usize) -> Result<OwnedSemaphorePermit, Refusal> {
        let share = self.0.clone().try_acquire_many_owned(bytes as u32);
        share.map_err(|_| {
            Refusal::new(
                StatusCode::SERVICE_UNAVAILABLE,
                format!("more than {} MiB of requests are waiting", BUDGET / MIB),
            )
        })
    }
}
