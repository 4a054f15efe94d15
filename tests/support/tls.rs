//! A certificate authority for test servers, standing in for the public ones.

use std::net::TcpStream;
use std::path::PathBuf;
use std::sync::Arc;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::{ServerConfig, ServerConnection, StreamOwned};

use super::{Request, Server, World, respond};

pub type TlsStream = StreamOwned<ServerConnection, TcpStream>;

pub struct Authority {
    issuer: CertifiedIssuer<'static, KeyPair>,
    /// Its certificate. Give it to blindado, or to a bare client, as `SSL_CERT_FILE`.
    pub file: PathBuf,
}

impl Authority {
    pub fn new(world: &World) -> Self {
        let mut params = CertificateParams::default();
        params
            .distinguished_name
            .push(DnType::CommonName, "Test CA");
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let issuer = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        let file = world.root.join("test-ca.pem");
        std::fs::write(&file, issuer.pem()).unwrap();
        Self { issuer, file }
    }

    /// Turns accepted connections into TLS ones, with a certificate for these names.
    pub fn acceptor(&self, names: &[&str]) -> impl Fn(TcpStream) -> TlsStream + Send + use<> {
        let names: Vec<String> = names.iter().map(|&name| name.into()).collect();
        let (params, key) = (
            CertificateParams::new(names).unwrap(),
            KeyPair::generate().unwrap(),
        );
        let chain = vec![params.signed_by(&key, &self.issuer).unwrap().into()];
        #[expect(deprecated, reason = "the product is built on ring too")]
        let config =
            ServerConfig::builder_with_provider(rustls::crypto::ring::default_provider().into())
                .with_safe_default_protocol_versions()
                .unwrap()
                .with_no_client_auth()
                .with_single_cert(chain, PrivatePkcs8KeyDer::from(key).into());
        let config = Arc::new(config.unwrap());
        move |stream| {
            stream.set_nodelay(true).unwrap();
            StreamOwned::new(ServerConnection::new(config.clone()).unwrap(), stream)
        }
    }

    /// As [`Server::start`], over TLS.
    pub fn server(
        &self,
        address: &str,
        names: &[&str],
        answer: impl Fn(&Request) -> Vec<u8> + Send + Sync + 'static,
    ) -> Server {
        Server::start_over(address, self.acceptor(names), answer)
    }

    /// As [`Server::hello`], over TLS.
    pub fn hello(&self, address: &str, names: &[&str]) -> Server {
        self.server(address, names, |_| respond(200, "text/plain", "hello"))
    }
}
