//! The proxy through which the host itself has to go, from the usual variables.

use std::net::IpAddr;

use anyhow::{Context, Result, bail, ensure};
use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use url::Url;

use super::{MAX_HEAD, Origin, Stream, basic};
use crate::policy::{Endpoint, Host};

pub const WANTS_PASSWORD: &str =
    "the company proxy wants a valid user and password in the host's HTTPS_PROXY";

/// The proxy variables. They are parsed on use, so that a bad one does not stop a run that makes no
/// connection.
#[derive(Clone, Serialize, Deserialize)]
pub struct Settings {
    https: Option<String>,
    http: Option<String>,
    no_proxy: String,
}

pub struct CompanyProxy {
    pub origin: Origin,
    /// The user and password, as Basic authentication encodes them.
    pub login: Option<String>,
}

impl Settings {
    pub fn from_env() -> Self {
        let variable = |name: &str| {
            let spellings = [name.to_owned(), name.to_uppercase()];
            let mut values = spellings.into_iter().flat_map(std::env::var);
            values.find(|value| !value.trim().is_empty())
        };
        let https = variable("https_proxy").or_else(|| variable("all_proxy"));
        Self {
            http: variable("http_proxy").or_else(|| https.clone()),
            https,
            no_proxy: variable("no_proxy").unwrap_or_default(),
        }
    }

    /// The login that plain requests carry, unless their host is exempt.
    pub fn plain_login(&self) -> Option<String> {
        CompanyProxy::parse(self.http.as_ref()?).ok()?.login
    }

    pub fn proxy_for(&self, endpoint: &Endpoint, plain_http: bool) -> Result<Option<CompanyProxy>> {
        let address = if plain_http { &self.http } else { &self.https };
        let exempt = || {
            self.no_proxy
                .split([',', ' '])
                .any(|entry| exempts(entry, endpoint))
        };
        (address.as_deref().filter(|_| !exempt()))
            .map(CompanyProxy::parse)
            .transpose()
            .context("the host's HTTPS_PROXY or HTTP_PROXY cannot be used")
    }
}

/// Whether an entry of NO_PROXY covers `endpoint`: `*`, a domain, an address or a range.
fn exempts(entry: &str, endpoint: &Endpoint) -> bool {
    let (start, bits) = entry.split_once('/').unwrap_or((entry, "128"));
    if let (Ok(start), Ok(bits), Host::Address(address)) =
        (start.parse(), bits.parse::<u32>(), &endpoint.host)
    {
        return match (start, address) {
            (IpAddr::V4(a), IpAddr::V4(b)) => {
                (a.to_bits() ^ b.to_bits()).leading_zeros() >= bits.min(32)
            }
            (IpAddr::V6(a), IpAddr::V6(b)) => (a.to_bits() ^ b.to_bits()).leading_zeros() >= bits,
            _ => false,
        };
    }
    let covers = |named: Endpoint| {
        let below = endpoint
            .host
            .to_string()
            .ends_with(&format!(".{}", named.host));
        named.port == endpoint.port && (named.host == endpoint.host || below)
    };
    entry == "*"
        || Endpoint::parse(entry.trim_start_matches(['*', '.']), endpoint.port).is_ok_and(covers)
}

impl CompanyProxy {
    /// No error quotes `address`, which may hold the password.
    fn parse(address: &str) -> Result<Self> {
        let scheme = if address.contains("://") {
            ""
        } else {
            "http://"
        };
        let url = Url::parse(&format!("{scheme}{address}"))?;
        let decoded = |text| percent_decode_str(text).decode_utf8_lossy();
        let password = decoded(url.password().unwrap_or(""));
        Ok(Self {
            origin: Origin::of_url(&url)?,
            login: (!url.username().is_empty()).then(|| basic(&decoded(url.username()), &password)),
        })
    }

    /// Turns a connection to the proxy into one to `endpoint`.
    pub async fn connect(&self, stream: &mut impl Stream, endpoint: &Endpoint) -> Result<()> {
        let mut request = format!("CONNECT {endpoint} HTTP/1.1\r\nHost: {endpoint}\r\n");
        if let Some(login) = &self.login {
            request += &format!("Proxy-Authorization: Basic {login}\r\n");
        }
        stream.write_all((request + "\r\n").as_bytes()).await?;
        stream.flush().await?;
        // Read one byte at a time, because whatever follows the head comes from the server.
        let mut head = Vec::new();
        while !head.ends_with(b"\n\r\n") && !head.ends_with(b"\n\n") {
            ensure!(
                head.len() < MAX_HEAD,
                "the company proxy's answer has no end"
            );
            head.push(
                stream
                    .read_u8()
                    .await
                    .context("the company proxy hung up")?,
            );
        }
        let mut headers = [httparse::EMPTY_HEADER; 128];
        let mut response = httparse::Response::new(&mut headers);
        response
            .parse(&head)
            .context("the company proxy's answer is not HTTP")?;
        match response.code.unwrap_or_default() {
            200..300 => Ok(()),
            407 => bail!(WANTS_PASSWORD),
            status => bail!(
                "the company proxy answered {status}; the host's NO_PROXY names what is reached without it"
            ),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_proxy_takes_domains_ports_and_ranges() {
        let covers = |entry, endpoint| exempts(entry, &Endpoint::parse(endpoint, 443).unwrap());
        for entry in [
            "*",
            "corp.test",
            ".corp.test",
            "*.CORP.test",
            "a.corp.test:443",
        ] {
            assert!(covers(entry, "a.corp.test"), "{entry}");
        }
        for entry in ["", ".", "orp.test", "a.corp.test:80", "10.0.0.0/8"] {
            assert!(!covers(entry, "a.corp.test"), "{entry}");
        }
        assert!(covers("10.0.0.0/8", "10.1.2.3") && covers("::1", "[::1]"));
        assert!(!covers("10.0.0.0/8", "11.1.2.3") && !covers("10.0.0.1", "10.0.0.2"));
    }

    #[test]
    fn the_password_is_decoded_and_never_quoted() {
        let proxy = CompanyProxy::parse("ana:p%40ss@proxy.test:8080").unwrap();
        assert_eq!(proxy.login, Some(basic("ana", "p@ss")));
        let error = CompanyProxy::parse("socks5://ana:hunter2@proxy.test")
            .err()
            .unwrap();
        assert_eq!(
            format!("{error:#}"),
            "only http and https are supported, not socks5"
        );
    }
}
