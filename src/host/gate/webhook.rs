//! Puts a hold to a webhook. Requests and answers are signed with a key that both sides hold.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use hyper::header::{CONTENT_TYPE, LOCATION};
use hyper::{Request, Response};
use ring::hmac;
use url::Url;

use super::Hold;
use super::approver::{ANSWER_LIMIT, ApproverAnswer, Reply};
use crate::base::dirs::Dirs;
use crate::base::{text, token};
use crate::host::config::OnDisk;
use crate::policy::Policy;
use crate::workers::net::{Connector, Roots};

const POLL_INTERVAL: Duration = Duration::from_secs(1);
const SHORTEST_KEY: usize = 16;

pub(super) struct Webhook {
    url: Url,
    key: hmac::Key,
    connector: Connector,
}

impl Webhook {
    pub(super) fn configured(policy: &Policy) -> Result<Option<Self>> {
        let settings = &policy.sections.approvals;
        let Some(url) = settings.webhook.clone() else {
            return Ok(None);
        };
        let path = settings.webhook_secret_file.as_ref().context(
            "[approvals] has a webhook but no webhook_secret_file, so answers cannot be checked",
        )?;
        let dirs = Dirs::from_env()?;
        let path = dirs.expand(path).context("webhook_secret_file")?;
        let key = text::read(&path, 4096).context("webhook_secret_file")?;
        ensure!(
            !policy.cage_may_see(&path),
            "the agent could read {}; keep webhook_secret_file beside config.toml",
            path.display()
        );
        ensure!(
            key.trim().len() >= SHORTEST_KEY,
            "the key in {} is shorter than {SHORTEST_KEY} characters",
            path.display()
        );
        let key = hmac::Key::new(hmac::HMAC_SHA256, key.trim().as_bytes());
        let connector = Connector::new(Roots::new(&dirs, &policy.sections.network.ca_files)?);
        Ok(Some(Self {
            url,
            key,
            connector,
        }))
    }

    /// Asks until there is an answer; the caller's deadline ends the wait.
    pub(super) async fn ask(&self, hold: &Hold) -> Result<Reply> {
        let body = Bytes::from(serde_json::to_vec(hold)?);
        let (mut url, mut accepted) = (self.url.clone(), false);
        loop {
            let response = self.post(&url, body.clone()).await?;
            match response.status().as_u16() {
                200 => return self.check(&ApproverAnswer::parse(response.body())?, hold),
                202 => {
                    accepted = true;
                    if let Some(location) = response.headers().get(LOCATION) {
                        url = url.join(location.to_str()?)?;
                        let same = url.origin() == self.url.origin();
                        ensure!(same, "its Location names another server");
                    }
                }
                // The Location may not exist until somebody has answered.
                404 | 409 if accepted => {}
                status => bail!("it answered with status {status}"),
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }

    /// Checks the answer's signature. It covers the hold's random id, so an old answer cannot be
    /// replayed.
    fn check(&self, answer: &ApproverAnswer, hold: &Hold) -> Result<Reply> {
        let signed = [&hold.id, &answer.digest, &answer.decision, &answer.approver];
        let expected = self.sign(signed.map(String::as_str).join("\n").as_bytes());
        // Verifying an HMAC of each side makes the comparison constant-time.
        let expected = hmac::sign(&self.key, expected.as_bytes());
        let valid = hmac::verify(&self.key, answer.signature.as_bytes(), expected.as_ref());
        ensure!(valid.is_ok(), "the answer's signature is wrong");
        answer.check(hold, "webhook")
    }

    fn sign(&self, message: &[u8]) -> String {
        token::hex(hmac::sign(&self.key, message).as_ref())
    }

    async fn post(&self, url: &Url, body: Bytes) -> Result<Response<Bytes>> {
        let request = Request::post("/")
            .header(CONTENT_TYPE, "application/json")
            .header("x-blindado-signature", self.sign(&body));
        // Each poll has a connection of its own, because a server may close one that lies idle.
        (self
            .connector
            .fetch((url, None), request, body, ANSWER_LIMIT))
        .await
    }
}
