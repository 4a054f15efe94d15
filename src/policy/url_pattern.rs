//! Patterns for hosts and for the paths of requests.

use std::fmt;

use anyhow::{Context, Result, bail, ensure};

use super::glob;
use super::host::split_port;
use super::{Endpoint, Host};

const WEB_PORTS: [u16; 2] = [443, 80];

/// `HOST[:PORT]`, or a URL, with wildcards.
#[derive(Clone, Debug)]
pub struct UrlPattern {
    host: HostPattern,
    port: Port,
    pub path: Option<String>,
}

#[derive(Clone, Debug)]
enum HostPattern {
    Exact(Host),
    Wild(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Port {
    Unnamed,
    /// The scheme's own.
    Implied(u16),
    Named(u16),
    Any,
}

impl UrlPattern {
    /// What `--allow-host` takes: a host or `*.domain`, with or without a port.
    pub fn of_host(text: &str) -> Result<Self> {
        let urls = Self::parse(text)?;
        ensure!(
            urls.path.is_none(),
            "`{text}` has a path; name the host alone, or write a rule with a `url`"
        );
        if let HostPattern::Wild(pattern) = &urls.host {
            let domain = pattern.strip_prefix("*.");
            ensure!(
                pattern == "*" || domain.is_some_and(|domain| !glob::is_wild(domain)),
                "`{text}`: a wildcard stands first, as in *.example.com"
            );
        }
        Ok(urls)
    }

    pub fn parse(text: &str) -> Result<Self> {
        let (scheme, rest) = text.split_once("://").unwrap_or(("*", text));
        let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        let (host, port) = match authority.strip_suffix(":*") {
            Some(host) => (host, Port::Any),
            None => match (split_port(authority)?, &*scheme.to_ascii_lowercase()) {
                ((host, Some(port)), _) => (host, Port::Named(port)),
                ((host, None), "https" | "wss") => (host, Port::Implied(443)),
                ((host, None), "http" | "ws") => (host, Port::Implied(80)),
                ((host, None), "*" | "**" | "http*") => (host, Port::Unnamed),
                _ => bail!("`{text}` needs a port, or http:// or https://"),
            },
        };
        let path = Some(path).filter(|path| !matches!(*path, "" | "/" | "/**"));
        Ok(Self {
            host: HostPattern::parse(host)?,
            port,
            path: path.map(path_pattern).transpose()?,
        })
    }

    /// Without a port, a pattern that opens means 443 and 80, and one that closes means all.
    pub fn covers(&self, endpoint: &Endpoint, opens: bool) -> bool {
        let port = match self.port {
            Port::Named(port) => port == endpoint.port,
            Port::Implied(port) => !opens || port == endpoint.port,
            Port::Unnamed => !opens || WEB_PORTS.contains(&endpoint.port),
            Port::Any => true,
        };
        port && match (&self.host, &endpoint.host) {
            (HostPattern::Exact(exact), host) => exact == host,
            (HostPattern::Wild(pattern), Host::Name(name)) => glob::matches(pattern, name),
            (HostPattern::Wild(pattern), address) => glob::matches(pattern, &address.to_string()),
        }
    }

    pub fn named_port(&self) -> Option<u16> {
        match self.port {
            Port::Named(port) => Some(port),
            _ => None,
        }
    }
}

impl UrlPattern {
    /// An endpoint and a path that it matches, and that no other rule is likely to single out.
    pub fn sample(&self) -> Option<(Endpoint, Option<String>)> {
        let host = match &self.host {
            HostPattern::Exact(host) => host.clone(),
            HostPattern::Wild(pattern) => sample(pattern).parse().ok()?,
        };
        let port = match self.port {
            Port::Named(port) | Port::Implied(port) => port,
            Port::Unnamed | Port::Any => 443,
        };
        Some((Endpoint { host, port }, self.path.as_deref().map(sample)))
    }

    pub fn host(&self) -> String {
        match &self.host {
            HostPattern::Exact(host) => host.to_string(),
            HostPattern::Wild(pattern) => pattern.clone(),
        }
    }
}

impl fmt::Display for UrlPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let port = match self.port {
            Port::Named(port) => format!(":{port}"),
            Port::Any => ":*".to_owned(),
            Port::Unnamed | Port::Implied(_) => String::new(),
        };
        write!(
            f,
            "{}{port}{}",
            self.host(),
            self.path.as_deref().unwrap_or_default()
        )
    }
}

/// A text that the pattern matches.
pub fn sample(pattern: &str) -> String {
    pattern
        .replace("**", "*")
        .replace('*', "any")
        .replace('?', "x")
}

impl HostPattern {
    fn parse(text: &str) -> Result<Self> {
        if !glob::is_wild(text) {
            return Ok(Self::Exact(text.parse()?));
        }
        if let Some(Ok(Host::Name(domain))) = text.strip_prefix("*.").map(str::parse) {
            return Ok(Self::Wild(format!("*.{domain}")));
        }
        let plain = |c: char| c.is_ascii_alphanumeric() || "*?-_.".contains(c);
        ensure!(text.chars().all(plain), "`{text}` is not a host name");
        Ok(Self::Wild(text.trim_end_matches('.').to_ascii_lowercase()))
    }
}

/// Whether two endpoints are one, or the two web ports of one host.
pub fn same_service(a: &Endpoint, b: &Endpoint) -> bool {
    a == b || (a.host == b.host && WEB_PORTS.contains(&a.port) && WEB_PORTS.contains(&b.port))
}

pub fn path_pattern(text: &str) -> Result<String> {
    ensure!(
        text.starts_with(['/', '*']),
        "the path `{text}` of a request starts with /"
    );
    ensure!(
        !text.contains(['?', '#']),
        "`{text}`: rules do not look at the query of a request"
    );
    let text = decode(text, |_| true).with_context(|| format!("`{text}` has a bad % escape"))?;
    Ok(tidy(&text))
}

/// The ways in which a server might read a request's path.
pub struct UrlPath<'a> {
    pub sent: &'a str,
    /// With encoded slashes kept, and with them decoded and `;parameters` dropped. None where there
    /// is no telling: dot segments, control characters, bad or double escapes.
    readings: Option<[String; 2]>,
}

impl<'a> UrlPath<'a> {
    pub fn new(sent: &'a str) -> Self {
        Self {
            sent,
            readings: Self::read(sent),
        }
    }

    fn read(sent: &str) -> Option<[String; 2]> {
        let strict = decode(sent, |byte| byte != b'/')?;
        let loose = decode(sent, |_| true)?;
        let twice = decode(&loose, |_| true).is_some_and(|again| again != loose);
        let segments: Vec<_> = loose
            .split(['/', '\\'])
            .map(|segment| segment.split(';').next().unwrap_or_default())
            .collect();
        let odd = |c: char| c.is_control() || c == '?' || c == '#';
        let plain = sent.starts_with('/')
            && !twice
            && !loose.contains(odd)
            && !segments.iter().any(|s| matches!(s.trim(), "." | ".."));
        plain.then(|| [tidy(&strict), tidy(&segments.join("/"))])
    }

    pub fn is_ambiguous(&self) -> bool {
        self.readings.is_none()
    }

    /// A pattern that opens must match every reading; for one that closes, any will do.
    pub fn matches(&self, pattern: &str, opens: bool) -> bool {
        let matches = |reading: &String| glob::matches(pattern, reading);
        match &self.readings {
            None => !opens,
            Some(readings) if opens => readings.iter().all(matches),
            Some(readings) => readings.iter().any(matches),
        }
    }
}

/// In lower case, with no empty segment.
fn tidy(path: &str) -> String {
    let segments = path.split('/').filter(|segment| !segment.is_empty());
    glob::fold(&segments.flat_map(|s| ["/", s]).collect::<String>())
}

fn decode(text: &str, wanted: impl Fn(u8) -> bool) -> Option<String> {
    let mut pieces = text.split('%');
    let mut bytes = pieces.next()?.as_bytes().to_vec();
    for piece in pieces {
        let digits = piece.get(..2);
        let byte = digits
            .filter(|digits| !digits.starts_with('+'))
            .and_then(|digits| u8::from_str_radix(digits, 16).ok());
        match byte {
            Some(byte) if wanted(byte) => {
                bytes.push(byte);
                bytes.extend(&piece.as_bytes()[2..]);
            }
            // Some servers read %u002e as a dot.
            None if piece.starts_with(['u', 'U']) => return None,
            _ => bytes.extend(b"%".iter().chain(piece.as_bytes())),
        }
    }
    String::from_utf8(bytes).ok()
}
