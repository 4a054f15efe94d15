//! Reading and holding git pushes.
//!
//! The protocol has no flag for force. A push counts as forced unless it is shown not to be: the
//! server must have each ref where the push says, and each new commit must descend from the old one.

mod account;
mod spool;
mod survey;

use std::sync::Arc;

use anyhow::Result;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::header::{ACCEPT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE, TRANSFER_ENCODING, USER_AGENT};
use hyper::http::request::Parts;
use hyper::{Method, StatusCode};
use tokio::sync::{Mutex, Semaphore};

use self::account::Account;
pub use self::spool::Spool;
use self::survey::Survey;
use super::authorize::Target;
use super::body::{self, Body};
use super::exchange::Client;
use super::refusal::Refusal;
use crate::policy::{Action, Intent, Verdict};
use crate::workers::git::wire::{self, Push};
use crate::workers::monitor::{Monitor, Particulars, Report};
use crate::workers::net::Origin;

const SERVICE: &str = "/git-receive-pack";
const RESULT_TYPE: &str = "application/x-git-receive-pack-result";

/// These limit concurrent pushes. Each takes disk space until it is sent, and memory while git
/// unpacks it.
pub static SPOOLS: Semaphore = Semaphore::const_new(4);
static UNPACKING: Mutex<()> = Mutex::const_new(());

/// Decides a `git-receive-pack` request, and returns the body to send.
pub async fn review(target: Target<'_>, head: &mut Parts, body: Incoming) -> Result<Body, Refusal> {
    let Target {
        client,
        origin,
        path,
        ..
    } = target;
    let repository = (path.strip_suffix(SERVICE))
        .filter(|_| head.method == Method::POST && head.uri.query().is_none())
        .ok_or_else(|| Refusal::malformed(format!("a push is a POST to REPOSITORY{SERVICE}")))?;
    let review = PushCheck {
        client,
        monitor: &client.proxy.monitor,
        origin,
        repository,
    };
    let plain = review.action(Intent::Push);
    review.monitor.offer(&plain).await;
    if review.monitor.preview(&plain) == Verdict::Deny {
        Refusal::unless_permitted(review.monitor.decide(&plain))?;
    }
    let permit = SPOOLS.try_acquire().map_err(|_| {
        Refusal::new(
            StatusCode::SERVICE_UNAVAILABLE,
            "four pushes are already under way",
        )
    })?;
    let (spool, digest, push) = review.receive(head, body).await.map_err(unreadable)?;
    if push.updates.is_empty() {
        // git sends this probe ahead of a large push. It is answered here, so that it cannot carry
        // data out.
        return Err(Refusal::answered(RESULT_TYPE, Vec::new()));
    }
    let push = Arc::new(push);
    // git shows nothing of an error's body, but it does show why a ref was rejected.
    let is_git =
        (head.headers.get(USER_AGENT)).is_some_and(|ua| ua.as_bytes().starts_with(b"git/"));
    if let Err(refusal) = review.decide(&push, &spool, digest, head).await {
        let report = push.rejection(&refusal.text(repository)).filter(|_| is_git);
        let Some(report) = report else {
            return Err(refusal);
        };
        refusal.log(review.monitor, &origin.endpoint);
        return Err(Refusal::answered(RESULT_TYPE, report));
    }
    head.headers.remove(TRANSFER_ENCODING);
    head.headers.insert(CONTENT_LENGTH, spool.size.into());
    let keep_permit = move |frame| (&permit, frame).1;
    Ok(spool.map_frame(keep_permit).boxed())
}

fn unreadable(error: anyhow::Error) -> Refusal {
    Refusal::malformed(format!("the push cannot be read: {error:#}"))
}

struct PushCheck<'a> {
    client: &'a Client,
    monitor: &'a Monitor,
    origin: &'a Origin,
    /// The repository's path on the server.
    repository: &'a str,
}

impl PushCheck<'_> {
    fn action(&self, intent: Intent) -> Action {
        let (method, service) = match intent {
            Intent::PushDiscovery => ("GET", "/info/refs"),
            _ => ("POST", SERVICE),
        };
        Action::Request {
            endpoint: self.origin.endpoint.clone(),
            method: method.to_owned(),
            path: format!("{}{service}", self.repository),
            intent,
        }
    }

    /// Spools and decodes the body. Returns the spool with its offset at the pack, the body's
    /// digest, and the push's commands.
    async fn receive(&self, head: &mut Parts, body: Incoming) -> Result<(Spool, String, Push)> {
        let gzipped = body::take_gzip(&mut head.headers)?;
        let host = self.client.proxy.privileged.clone();
        let mut spool = Spool::receive(body, &host).await?;
        let read = move || {
            if gzipped {
                spool = spool.gunzipped(&host)?;
            }
            let (digest, push) = (spool.digest()?, Push::read(&mut spool.file)?);
            Ok((spool, digest, push))
        };
        tokio::task::spawn_blocking(read).await?
    }

    async fn decide(
        &self,
        push: &Arc<Push>,
        spool: &Spool,
        digest: String,
        head: &Parts,
    ) -> Result<(), Refusal> {
        let plain = self.action(Intent::Push);
        if self.monitor.would_decide(&plain) == Verdict::Deny {
            return Refusal::unless_permitted(self.monitor.decide(&plain));
        }
        let proxy = &self.client.proxy;
        let name = proxy
            .remote_at(self.origin, &format!("{}{SERVICE}", self.repository))
            .map(|(remote, _)| remote.name());
        let objects = name
            .as_ref()
            .map(|name| proxy.lfs.take(name))
            .unwrap_or_default();
        let remembered = name.filter(|_| proxy.setup.force_own_branches);
        let may_ask = self.monitor.would_decide(&plain) == Verdict::Hold;
        let is_own = |update: &&wire::Update| {
            may_ask
                && remembered
                    .as_ref()
                    .is_some_and(|name| proxy.privileged.is_own_branch(name, update))
        };
        let own = push
            .updates
            .iter()
            .take(200)
            .filter(is_own)
            .map(|update| update.name.clone())
            .collect();
        let mut account = self
            .account(push, own, spool)
            .await
            .map_err(Refusal::failure)?;
        if account.forced.is_none() {
            let refs = self.advertisement(head).await?;
            account.check_claims(
                push,
                &wire::advertised_refs(&refs).map_err(Refusal::failure)?,
            );
        }
        let (endpoint, refs, size) = (&self.origin.endpoint, push.updates.len(), spool.size);
        let title = format!(
            "push to {endpoint}{} (refs: {refs}, bytes: {size})",
            self.repository
        );
        let why_forced = account.forced.clone();
        let forced = why_forced.iter().map(|why| format!("FORCED: {why}"));
        let bytes = bytesize::ByteSize(objects.iter().map(|object| object.contents.size).sum());
        let large = (!objects.is_empty())
            .then(|| format!("LFS objects: {}, of {bytes} together", objects.len()));
        let is_protected = |path: &str| proxy.privileged.is_protected(path);
        let particulars = Particulars {
            lines: [title]
                .into_iter()
                .chain(forced)
                .chain(large)
                .chain(account.into_lines(is_protected))
                .collect(),
            payload_digest: objects.iter().fold(digest, |digest, object| {
                crate::base::token::sha256((digest + &object.id).as_bytes())
            }),
        };
        let action = match why_forced {
            Some(_) => self.action(Intent::ForcePush),
            None => plain,
        };
        if self.monitor.would_decide(&action) != Verdict::Hold {
            let text = particulars.lines.join(" | ");
            self.monitor.report(Report::Note(text));
        }
        let mut decision = self.monitor.authorize(&action, &particulars).await;
        if let Some(why) = why_forced {
            decision.reason = format!("{why}, and {}", decision.reason);
        }
        Refusal::unless_permitted(decision)?;
        if !objects.is_empty() {
            let login = self.with_login(head.clone()).await?.headers;
            super::lfs::send_kept(self.client, self.origin, self.repository, &login, objects)
                .await?;
        }
        remembered.map_or(Ok(()), |name| {
            proxy
                .privileged
                .note_push(&name, &push.updates)
                .map_err(Refusal::failure)
        })
    }

    async fn with_login(&self, mut head: Parts) -> Result<Parts, Refusal> {
        let (broker, path) = (
            &self.client.proxy.broker,
            format!("{}/info/refs", self.repository),
        );
        let claims = broker.claims(self.origin, &path, &mut head)?;
        broker
            .fill(self.origin, claims, &mut head.headers, || None)
            .await?;
        Ok(head)
    }

    async fn account(&self, push: &Arc<Push>, own: Vec<String>, spool: &Spool) -> Result<Account> {
        let (push, pack) = (push.clone(), spool.file.try_clone()?);
        let host = self.client.proxy.privileged.clone();
        let permit = UNPACKING.lock().await;
        let work = move || {
            let _permit = permit;

            Account::of(&push, &own, || {
                Survey::from_output(&host.unpack(&push, &pack)?, &push.shallow)
            })
        };
        Ok(tokio::task::spawn_blocking(work).await?)
    }

    /// Asks the server for its refs, as the client did before it pushed.
    async fn advertisement(&self, push_head: &Parts) -> Result<bytes::Bytes, Refusal> {
        let discovery = self.action(Intent::PushDiscovery);
        Refusal::unless_permitted(self.monitor.decide(&discovery))?;
        let mut head = push_head.clone();
        let as_sent = (head.uri.path().strip_suffix(SERVICE)).unwrap_or(self.repository);
        let target = format!("{as_sent}/info/refs?service=git-receive-pack");
        (head.method, head.uri) = (Method::GET, target.parse().map_err(Refusal::failure)?);
        for name in [
            CONTENT_LENGTH,
            CONTENT_TYPE,
            TRANSFER_ENCODING,
            ACCEPT_ENCODING,
        ] {
            head.headers.remove(name);
        }
        head.headers.remove("git-protocol");
        let (proxy, head) = (&self.client.proxy, self.with_login(head).await?);
        let response = self.client.send(self.origin, head, body::full("")).await?;
        match response.status() {
            StatusCode::OK => proxy.memory.collect(response.into_body()).await,
            status => Err(Refusal::failure(format!(
                "asked for its refs, the server said {status}"
            ))),
        }
    }
}
