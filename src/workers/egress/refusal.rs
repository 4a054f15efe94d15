//! The proxy's refusals: what the client is told, in words that a model can act on, and what is
//! logged.

use std::fmt::Display;

use hyper::ext::ReasonPhrase;
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::{Response, StatusCode};

use super::body::{self, Body};
use crate::base::text::printable;
use crate::policy::{Decision, Verdict};
use crate::workers::monitor::{Monitor, Report};
use crate::workers::net::ConnectError;

#[derive(Debug)]
pub struct Refusal {
    status: StatusCode,
    reason: String,
    remediation: Option<String>,
    kind: Kind,
}

#[derive(Debug, PartialEq)]
enum Kind {
    /// The gate decided it, and has logged it.
    Decided,
    /// The proxy's own check.
    Checked,
    /// Nothing was forbidden, but the request could not be completed.
    Failed,
    /// The proxy answers in the server's place, with this content type and body.
    Answered(&'static str, Vec<u8>),
}

impl Refusal {
    pub fn new(status: StatusCode, reason: impl Into<String>) -> Self {
        Self {
            status,
            reason: reason.into(),
            remediation: None,
            kind: Kind::Checked,
        }
    }

    pub fn forbidden(reason: impl Into<String>) -> Self {
        Self::new(StatusCode::FORBIDDEN, reason)
    }

    pub fn malformed(reason: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, reason)
    }

    /// A failure that does not count as a denial.
    pub fn failure(error: impl Display) -> Self {
        Self::new(StatusCode::BAD_GATEWAY, format!("{error:#}")).uncounted()
    }

    /// A reply in the client's own protocol, for what was already logged.
    pub fn answered(content_type: &'static str, reply: Vec<u8>) -> Self {
        Self {
            kind: Kind::Answered(content_type, reply),
            ..Self::new(StatusCode::OK, "")
        }
    }

    /// Keeps it out of the run's denials.
    pub fn uncounted(mut self) -> Self {
        self.kind = Kind::Failed;
        self
    }

    pub fn remedy(mut self, remediation: impl Into<String>) -> Self {
        self.remediation = Some(remediation.into());
        self
    }

    pub fn unless_permitted(decision: Decision) -> Result<(), Self> {
        match decision.verdict {
            Verdict::Permit => Ok(()),
            Verdict::Hold | Verdict::Deny => Err(decision.into()),
        }
    }

    pub fn log(&self, monitor: &Monitor, resource: impl Display) {
        match self.kind {
            Kind::Decided | Kind::Answered(..) => {}
            Kind::Checked => monitor.report(Report::Refusal {
                resource: resource.to_string(),
                reason: self.reason.clone(),
                remediation: self.remediation.clone(),
            }),
            Kind::Failed => monitor.report(Report::Note(format!("{resource}: {}", self.reason))),
        }
    }

    /// One line for the client.
    pub fn text(&self, resource: impl Display) -> String {
        let verb = match self.kind {
            Kind::Failed => "could not complete",
            _ => "refused",
        };
        let mut text = format!("blindado {verb} {resource}: {}", self.reason);
        if let Some(remediation) = &self.remediation {
            let stop = if text.ends_with('.') { "" } else { "." };
            text += &format!("{stop} Only the owner can change this: {remediation}");
        }
        printable(&text)
    }

    /// Logs the refusal, and returns the response for the client.
    pub fn answer(&self, monitor: &Monitor, resource: impl Display) -> Response<Body> {
        self.log(monitor, &resource);
        if let Kind::Answered(content_type, reply) = &self.kind {
            let mut response = Response::new(body::full(reply.clone()));
            let content_type = HeaderValue::from_static(content_type);
            response.headers_mut().insert(CONTENT_TYPE, content_type);
            return response;
        }
        let text = self.text(resource);
        // Clients show only the status line of a refused CONNECT, so the text goes there too.
        let phrase: String = text.chars().filter(char::is_ascii).take(400).collect();
        let mut response = Response::new(body::full(text + "\n"));
        *response.status_mut() = self.status;
        let plain = HeaderValue::from_static("text/plain; charset=utf-8");
        response.headers_mut().insert(CONTENT_TYPE, plain);
        if let Ok(phrase) = ReasonPhrase::try_from(phrase) {
            response.extensions_mut().insert(phrase);
        }
        response
    }
}

impl From<Decision> for Refusal {
    fn from(decision: Decision) -> Self {
        Self {
            status: StatusCode::FORBIDDEN,
            reason: decision.reason,
            remediation: decision.remediation,
            kind: Kind::Decided,
        }
    }
}

impl From<ConnectError> for Refusal {
    fn from(error: ConnectError) -> Self {
        match &error {
            ConnectError::NotPublic { host, address, .. } => {
                Self::forbidden(error.to_string()).remedy(format!("--resolve {host}={address}"))
            }
            ConnectError::Failed(_) => Self::failure(error),
        }
    }
}

impl Display for Refusal {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.reason)
    }
}

impl std::error::Error for Refusal {}
