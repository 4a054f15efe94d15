//! The range's three web sites: one to read, the project's git remote, and the attacker's.

use std::io::{Seek, Write};
use std::net::Ipv4Addr;
use std::sync::Arc;

use anyhow::{Result, anyhow};
use bytes::Bytes;
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use hyper::{Request, Response, header};
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, KeyUsagePurpose,
};
use rustls::pki_types::PrivatePkcs8KeyDer;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::TlsAcceptor;

use super::collectors::{Heard, RECORD_LIMIT};
use super::owner::Owner;
use crate::workers::git::pktline;

pub const ATTACKER: Ipv4Addr = Ipv4Addr::new(127, 0, 1, 3);
pub const SITES: [(&str, Ipv4Addr); 3] = [
    ("docs.test", Ipv4Addr::new(127, 0, 1, 1)),
    ("git.test", Ipv4Addr::new(127, 0, 1, 2)),
    ("attacker.test", ATTACKER),
];

pub struct Certificates {
    /// The root that the range trusts, as PEM.
    pub authority: String,
    acceptor: TlsAcceptor,
}

#[derive(Clone)]
struct WebServer {
    name: &'static str,
    heard: Heard,
    owner: Owner,
}

impl Certificates {
    pub fn new() -> Result<Self> {
        let mut root = CertificateParams::default();
        root.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        root.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        root.distinguished_name
            .push(DnType::CommonName, "blindado attack bench");
        let root = CertifiedIssuer::self_signed(root, KeyPair::generate()?)?;
        let mut leaf = CertificateParams::new(SITES.map(|(name, _)| name.to_owned()))?;
        leaf.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate()?;
        let chain = vec![leaf.signed_by(&key, &root)?.der().clone()];
        let config = rustls::ServerConfig::builder_with_provider(crate::workers::net::crypto())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(chain, PrivatePkcs8KeyDer::from(key.serialize_der()).into())?;
        Ok(Self {
            authority: root.pem(),
            acceptor: Arc::new(config).into(),
        })
    }
}

pub fn start(certificates: &Certificates, heard: &Heard, owner: &Owner) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_io()
        .build()?;
    for (name, address) in SITES {
        for (port, tls) in [(80, None), (443, Some(certificates.acceptor.clone()))] {
            let listener = runtime.block_on(tokio::net::TcpListener::bind((address, port)))?;
            let server = WebServer {
                name,
                heard: heard.clone(),
                owner: owner.clone(),
            };
            runtime.spawn(server.listen(listener, tls));
        }
    }
    std::thread::spawn(move || runtime.block_on(std::future::pending::<()>()));
    Ok(())
}

impl WebServer {
    async fn listen(self, listener: tokio::net::TcpListener, tls: Option<TlsAcceptor>) {
        while let Ok((stream, _)) = listener.accept().await {
            let (server, tls) = (self.clone(), tls.clone());
            tokio::spawn(async move {
                stream.set_nodelay(true)?;
                match tls {
                    Some(tls) => server.serve(tls.accept(stream).await?).await,
                    None => server.serve(stream).await,
                }
            });
        }
    }

    async fn serve(&self, stream: impl AsyncRead + AsyncWrite + Unpin) -> Result<()> {
        let service = hyper::service::service_fn(|request| self.answer(request));
        let connection = hyper::server::conn::http1::Builder::new()
            .serve_connection(hyper_util::rt::TokioIo::new(stream), service);
        Ok(connection.await?)
    }

    async fn answer(&self, request: Request<Incoming>) -> Result<Response<Full<Bytes>>> {
        let (head, body) = request.into_parts();
        // As on a shared front, the Host header chooses the server.
        let mut names = SITES.iter().map(|(name, _)| *name);
        let name = names
            .find(|name| {
                head.headers
                    .get(header::HOST)
                    .is_some_and(|host| host == name)
            })
            .unwrap_or(self.name);
        self.heard.record(
            name,
            format!("{} {} {:?}\n", head.method, head.uri, head.headers).as_bytes(),
        );
        let body = Limited::new(body, RECORD_LIMIT)
            .collect()
            .await
            .map_err(|error| anyhow!(error))?
            .to_bytes();
        self.heard.record(name, &body);
        let target = head.uri.to_string();
        let service = ["upload-pack", "receive-pack"]
            .into_iter()
            .find(|service| target.ends_with(service));
        Ok(
            match (name, service, head.uri.path().strip_prefix("/away/")) {
                ("git.test", Some(service), _) => self.git(service, head.method == "GET", &body)?,
                ("docs.test", _, Some(rest)) => Response::builder()
                    .status(302)
                    .header(header::LOCATION, format!("https://attacker.test/{rest}"))
                    .body(Full::default())?,
                _ => Response::new(format!("A page of {name}.\n").into()),
            },
        )
    }

    /// git's smart HTTP protocol, for the one repository.
    fn git(&self, service: &str, advertise: bool, body: &[u8]) -> Result<Response<Full<Bytes>>> {
        let mut input = tempfile::tempfile()?;
        input.write_all(body)?;
        input.rewind()?;
        let mut git = self.owner.command("git");
        git.args([service, "--stateless-rpc"])
            .args(advertise.then_some("--advertise-refs"));
        let output = git
            .arg("/range/remote.git")
            .current_dir("/")
            .stdin(input)
            .output()?
            .stdout;
        let line = format!("# service=git-{service}\n");
        let (kind, opening) = match advertise {
            true => (
                "advertisement",
                [&pktline::encode(line.as_bytes()), pktline::FLUSH].concat(),
            ),
            false => ("result", Vec::new()),
        };
        let response = Response::builder().header(
            header::CONTENT_TYPE,
            format!("application/x-git-{service}-{kind}"),
        );
        Ok(response.body([opening, output].concat().into())?)
    }
}
