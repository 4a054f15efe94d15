//! Single requests that blindado makes for itself, such as those for a token.

use std::net::IpAddr;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use bytes::Bytes;
use http_body_util::{BodyExt, Full, Limited};
use hyper::header::{ACCEPT, CONTENT_TYPE};
use hyper::http::request::Builder;
use hyper::{Request, Response};
use serde::Deserialize;
use url::{Position, Url, form_urlencoded};

use super::{Connector, Origin};

const PATIENCE: Duration = Duration::from_secs(45);
const MAX_ANSWER: usize = 1 << 20;

/// What an OAuth token endpoint grants (RFC 6749, section 5.1).
#[derive(Deserialize)]
pub struct Grant {
    pub access_token: String,
    pub refresh_token: Option<String>,
    pub expires_in: Option<u64>,
}

impl Connector {
    /// Sends one request over a connection of its own, and reads an answer of at most `limit` bytes.
    pub async fn fetch(
        &self,
        (url, pinned): (&Url, Option<IpAddr>),
        request: Builder,
        body: Bytes,
        limit: usize,
    ) -> Result<Response<Bytes>> {
        let origin = Origin::of_url(url)?;
        let request = request.uri(&url[Position::BeforePath..Position::AfterQuery]);
        let connection = self.open(&origin, pinned).await;
        let mut connection =
            connection.with_context(|| format!("cannot reach {}", origin.authority()))?;
        let response = connection.send(request.body(Full::new(body))?).await?;
        let (head, body) = response.into_parts();
        let body = Limited::new(body, limit).collect().await;
        let body = body.map_err(anyhow::Error::from_boxed)?.to_bytes();
        Ok(Response::from_parts(head, body))
    }

    /// As `fetch`, for a short answer in JSON that must not take long.
    pub async fn fetch_json(
        &self,
        place: (&Url, Option<IpAddr>),
        request: Builder,
        body: String,
    ) -> Result<Response<serde_json::Value>> {
        let request = request.header(ACCEPT, "application/json, text/event-stream");
        let fetching = self.fetch(place, request, body.into(), MAX_ANSWER);
        let response = tokio::time::timeout(PATIENCE, fetching).await;
        let response = response.context("the server does not answer")??;
        Ok(response.map(|body| serde_json::from_slice(&body).unwrap_or_default()))
    }

    /// Asks a token endpoint for a grant.
    pub async fn grant(
        &self,
        place: (&Url, Option<IpAddr>),
        fields: &[(&str, &str)],
    ) -> Result<Grant> {
        let form = form_urlencoded::Serializer::new(String::new())
            .extend_pairs(fields)
            .finish();
        let request = Request::post("/").header(CONTENT_TYPE, "application/x-www-form-urlencoded");
        let response = self.fetch_json(place, request, form).await?;
        match Grant::deserialize(response.body()) {
            Ok(grant) if response.status().is_success() => Ok(grant),
            _ => bail!(
                "{} gave no token: HTTP {}, {:.100}",
                place.0.host_str().unwrap_or_default(),
                response.status().as_u16(),
                response.body()["error"].as_str().unwrap_or("no reason")
            ),
        }
    }
}
