//! The way to a repository of the project's: over the owner's ssh, or to where it was moved.
//!
//! The cage always speaks git's HTTP protocol to the remote's usual address, so a push has the same review
//! on either way.

use std::collections::HashMap;
use std::io;
use std::sync::Mutex;

use bytes::Bytes;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;
use hyper::header::{CONTENT_TYPE, LOCATION};
use hyper::http::request::Parts;
use hyper::{Method, Response};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};

use super::body::{self, Body};
use super::exchange::Client;
use super::privileged::Service;
use super::refusal::Refusal;
use crate::policy::Remote;
use crate::policy::url_pattern::UrlPath;
use crate::workers::git::pktline::{self, FLUSH};
use crate::workers::monitor::Report;
use crate::workers::net::Origin;

const MAX_ADVERTISEMENT: usize = 64 << 20;

/// The new paths of the repositories that their server has redirected, by their names.
#[derive(Default)]
pub struct Moves(Mutex<HashMap<String, String>>);

impl super::Proxy {
    /// The remote to which a path of git's belongs, and the rest of that path.
    pub(super) fn remote_at<'a>(
        &self,
        origin: &Origin,
        path: &'a str,
    ) -> Option<(&Remote, &'a str)> {
        let mut remotes = self.setup.remotes.iter();
        let remote = remotes.find(|remote| {
            remote.endpoint == origin.endpoint && remote.has_git_path(&UrlPath::new(path))
        })?;
        let rest = &path[remote.repository().len()..];
        Some((remote, rest.strip_prefix(".git").unwrap_or(rest)))
    }
}

/// Sends a permitted request. `rest` is its path below the repository.
pub async fn send(
    client: &Client,
    origin: &Origin,
    (remote, rest): (&Remote, &str),
    mut head: Parts,
    body: Body,
) -> Result<Response<Body>, Refusal> {
    let (proxy, name) = (&client.proxy, remote.name());
    let service = match (&head.method, rest, head.uri.query()) {
        (&Method::GET, "/info/refs", Some("service=git-upload-pack"))
        | (&Method::POST, "/git-upload-pack", None) => Some(Service::Fetch),
        (&Method::GET, "/info/refs", Some("service=git-receive-pack"))
        | (&Method::POST, "/git-receive-pack", None) => Some(Service::Push),
        _ => None,
    };
    if let Some(service) = service {
        let is_version_2 = service == Service::Fetch
            && head
                .headers
                .get("git-protocol")
                .is_some_and(|version| version == "version=2");
        if let Some(stream) = proxy
            .privileged
            .ssh(&name, service, is_version_2)
            .await
            .map_err(Refusal::failure)?
        {
            return over_ssh(client, origin, stream, service, &head, body).await;
        }
    }
    let query = head
        .uri
        .query()
        .map(|query| format!("?{query}"))
        .unwrap_or_default();
    let at = |repository: &str| {
        format!("{repository}{rest}{query}")
            .parse()
            .map_err(Refusal::failure)
    };
    if let Some(moved) = proxy.moves.0.lock().unwrap().get(&name) {
        head.uri = at(moved)?;
    }
    let again = (rest == "/info/refs").then(|| head.clone());
    let response = client.send_over_http(origin, head, body).await?;
    let location = response
        .headers()
        .get(LOCATION)
        .filter(|_| [301, 302, 307, 308].contains(&response.status().as_u16()));
    let url = location.and_then(|to| {
        url::Url::parse(&origin.to_string())
            .ok()?
            .join(to.to_str().ok()?)
            .ok()
    });
    let url = url.filter(|url| Origin::of_url(url).is_ok_and(|other| other == *origin));
    let Some((mut head, moved)) = again.zip(
        url.as_ref()
            .and_then(|url| url.path().strip_suffix("/info/refs")),
    ) else {
        return Ok(response);
    };
    proxy
        .monitor
        .report(Report::Note(format!("{name} has moved to {moved}")));
    proxy.moves.0.lock().unwrap().insert(name, moved.into());
    head.uri = at(moved)?;
    drop(response);
    client.hang_up().await;
    client.send_over_http(origin, head, body::full("")).await
}

/// Over ssh a service lists its refs first, and then takes a request. Over HTTP those are two exchanges.
async fn over_ssh(
    client: &Client,
    origin: &Origin,
    stream: std::os::unix::net::UnixStream,
    service: Service,
    head: &Parts,
    mut body: Body,
) -> Result<Response<Body>, Refusal> {
    stream.set_nonblocking(true).map_err(Refusal::failure)?;
    let (from_server, mut to_server) = tokio::net::UnixStream::from_std(stream)
        .map_err(Refusal::failure)?
        .into_split();
    let mut from_server = tokio::io::BufReader::new(from_server);
    let refs = advertisement(&mut from_server).await.map_err(|_| {
        Refusal::failure("ssh gave no list of refs; `blindado log` has its message")
    })?;
    let (kind, answer) = if head.method == Method::GET {
        let _ = to_server.write_all(FLUSH).await;
        let title = pktline::encode(format!("# service={}\n", service.name()).as_bytes());
        (
            "advertisement",
            body::full([&title[..], FLUSH, &refs].concat()),
        )
    } else {
        let (monitor, endpoint) = (client.proxy.monitor.clone(), origin.endpoint.clone());
        tokio::spawn(async move {
            while let Some(Ok(frame)) = body.frame().await {
                let data = frame.into_data().unwrap_or_default();
                if !monitor.may_send(Some(&endpoint)) || to_server.write_all(&data).await.is_err() {
                    break;
                }
            }
        });
        let frames = futures_util::stream::try_unfold(from_server, async |mut from_server| {
            let mut piece = Vec::with_capacity(64 << 10);
            let count = from_server.read_buf(&mut piece).await?;
            io::Result::Ok((count > 0).then(|| (Frame::data(Bytes::from(piece)), from_server)))
        });
        ("result", StreamBody::new(frames).boxed())
    };
    let response = Response::builder().header(
        CONTENT_TYPE,
        format!("application/x-{}-{kind}", service.name()),
    );
    response.body(answer).map_err(Refusal::failure)
}

/// The packets up to the first flush, and that.
async fn advertisement(server: &mut (impl AsyncRead + Unpin)) -> anyhow::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    loop {
        let mut digits = [0; 4];
        server.read_exact(&mut digits).await?;
        bytes.extend(digits);
        let Some(length) = usize::from_str_radix(str::from_utf8(&digits)?, 16)?.checked_sub(4)
        else {
            return Ok(bytes);
        };
        anyhow::ensure!(bytes.len() + length <= MAX_ADVERTISEMENT, "too many refs");
        (&mut *server)
            .take(length as u64)
            .read_to_end(&mut bytes)
            .await?;
    }
}
