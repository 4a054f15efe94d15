//! Signs a request for Amazon Bedrock with AWS Signature Version 4.

use std::time::SystemTime;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use ring::hmac;

use super::aws::Identity;
use crate::base::token::{hex, sha256};
use crate::workers::egress::privileged::Unsigned;

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b'~');

pub struct Signer<'a> {
    pub identity: &'a Identity,
    pub secret_key: &'a str,
    pub region: &'a str,
    pub service: &'a str,
}

impl Signer<'_> {
    /// The headers to set on the request.
    pub fn headers(&self, request: &Unsigned, now: SystemTime) -> Vec<(String, String)> {
        let time = (humantime::format_rfc3339_seconds(now).to_string()).replace(['-', ':'], "");
        let mut signed = vec![("host", &request.host), ("x-amz-date", &time)];
        let session = self.identity.session_token.iter();
        signed.extend(session.map(|token| ("x-amz-security-token", token)));
        let names = Vec::from_iter(signed.iter().map(|(name, _)| *name)).join(";");
        let lines: String = (signed
            .iter()
            .map(|(name, value)| format!("{name}:{value}\n")))
        .collect();
        // Every service but S3 encodes the path once more than it was sent.
        let path = Vec::from_iter(request.path.split('/').map(encode)).join("/");
        let (method, query) = (&request.method, canonical_query(&request.query));
        let canonical = format!(
            "{method}\n{path}\n{query}\n{lines}\n{names}\n{}",
            request.body_sha256
        );

        let scope = [&time[..8], self.region, self.service, "aws4_request"];
        let (scope_line, digest) = (scope.join("/"), sha256(canonical.as_bytes()));
        let text = format!("AWS4-HMAC-SHA256\n{time}\n{scope_line}\n{digest}");
        let chain = |key: Vec<u8>, part: &str| {
            let key = hmac::Key::new(hmac::HMAC_SHA256, &key);
            hmac::sign(&key, part.as_bytes()).as_ref().to_vec()
        };
        let first_key = format!("AWS4{}", self.secret_key).into_bytes();
        let signature = hex(&scope.into_iter().chain([&*text]).fold(first_key, chain));
        let authorization = format!(
            "AWS4-HMAC-SHA256 Credential={}/{scope_line}, SignedHeaders={names}, Signature={signature}",
            self.identity.key_id
        );
        let added = signed[1..]
            .iter()
            .copied()
            .chain([("authorization", &authorization)]);
        added
            .map(|(name, value)| (name.into(), value.clone()))
            .collect()
    }
}

fn encode(text: &str) -> String {
    utf8_percent_encode(text, RESERVED).to_string()
}

fn canonical_query(query: &str) -> String {
    let pairs = url::form_urlencoded::parse(query.as_bytes());
    let mut pairs = Vec::from_iter(pairs.map(|(name, value)| [encode(&name), encode(&value)]));
    pairs.sort();
    Vec::from_iter(pairs.iter().map(|pair| pair.join("="))).join("&")
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The case `get-vanilla-query-order-key-case` of Amazon's test suite.
    #[test]
    fn it_gives_the_signature_that_amazon_publishes() {
        let signer = Signer {
            identity: &Identity {
                key_id: "AKIDEXAMPLE".into(),
                session_token: None,
            },
            secret_key: "wJalrXUtnFEMI/K7MDENG+bPxRfiCYEXAMPLEKEY",
            region: "us-east-1",
            service: "service",
        };
        let request = Unsigned {
            method: "GET".into(),
            host: "example.amazonaws.com".into(),
            path: "/".into(),
            query: "Param2=value2&Param1=value1".into(),
            body_sha256: sha256(b""),
        };
        let now = humantime::parse_rfc3339("2015-08-30T12:36:00Z").unwrap();
        let (_, authorization) = signer.headers(&request, now).pop().unwrap();
        let expected = "b97d918cfa904a5beff61c982a1b6f458b799221646efd99d3219ec94cdf2500";
        assert!(authorization.ends_with(expected), "{authorization}");
    }
}
