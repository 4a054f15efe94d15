//! Notes which commits a git server offers as its branches and tags, while its answer passes by.
//!
//! The workspace takes what the remote's default branch holds for the owner's own content. The refs
//! that git then writes in the cage prove nothing, since the agent could write them too.

use http_body_util::BodyExt;
use hyper::header::ACCEPT_ENCODING;
use hyper::http::request::Parts;
use hyper::{Response, StatusCode};

use super::body::Body;
use crate::policy::Endpoint;
use crate::workers::git::pktline::{self, Packet};
use crate::workers::monitor::{Fetched, Monitor, Report};

/// Some 200,000 refs. The rest of an answer is not read.
const READ_LIMIT: usize = 16 << 20;

pub struct Tips {
    repository: String,
    monitor: Monitor,
    unread: Vec<u8>,
    room: usize,
}

impl Tips {
    /// If the request may list a repository's refs, also sees to it that the answer is not compressed.
    pub fn expect(
        endpoint: &Endpoint,
        path: &str,
        head: &mut Parts,
        monitor: &Monitor,
    ) -> Option<Self> {
        let repository = match head.uri.query() {
            Some("service=git-upload-pack") => path.strip_suffix("/info/refs")?,
            _ => path.strip_suffix("/git-upload-pack")?,
        };
        head.headers.remove(ACCEPT_ENCODING);
        Some(Self {
            repository: Fetched::repository_at(&format!("https://{endpoint}{repository}"))?,
            monitor: monitor.clone(),
            unread: Vec::new(),
            room: READ_LIMIT,
        })
    }

    pub fn watch(mut self, response: Response<Body>) -> Response<Body> {
        if response.status() != StatusCode::OK {
            return response;
        }
        response.map(|body| {
            let watched = body.map_frame(move |frame| {
                frame
                    .data_ref()
                    .into_iter()
                    .for_each(|bytes| self.take(bytes));
                frame
            });
            watched.boxed()
        })
    }

    fn take(&mut self, bytes: &[u8]) {
        let bytes = &bytes[..bytes.len().min(self.room)];
        self.room -= bytes.len();
        self.unread.extend(bytes);
        let (mut rest, mut read) = (&self.unread[..], 0);
        while let Ok(packet) = pktline::read(&mut rest) {
            read = self.unread.len() - rest.len();
            match packet {
                // The objects follow.
                Packet::Data(line) if line.starts_with(b"packfile") || line.starts_with(b"NAK") => {
                    self.room = 0
                }
                Packet::Data(line) => {
                    if let Some((id, name)) = tip(&line) {
                        let (repository, id, name) =
                            (self.repository.clone(), id.to_owned(), name.to_owned());
                        self.monitor.report(Report::Fetched(Fetched {
                            repository,
                            name,
                            id,
                        }));
                    }
                }
                _ => {}
            }
        }
        self.unread.drain(..read);
    }
}

/// Every version of the protocol lists a ref as its id, a space, its name, and perhaps more.
fn tip(line: &[u8]) -> Option<(&str, &str)> {
    let mut words = str::from_utf8(line).ok()?.split([' ', '\0', '\n']);
    let (id, name) = words.next().zip(words.next())?;
    let is_id = matches!(id.len(), 40 | 64) && id.bytes().all(|digit| digit.is_ascii_hexdigit());
    let is_kept = ["refs/heads/", "refs/tags/"]
        .iter()
        .any(|top| name.starts_with(top));
    (is_id && name.len() <= 255 && (name == "HEAD" || is_kept)).then_some((id, name))
}
