//! The certificate authority of one run. Its key is only in the memory of the supervisor and the proxy.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use anyhow::Result;
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose, PKCS_ECDSA_P256_SHA256,
};
use rustls::ServerConfig;
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer};
use rustls::server::NoServerSessionStorage;

use crate::base::token;
use crate::policy::Host;
use crate::workers::net;

/// A wildcard rule lets the cage ask for any number of names.
const MAX_CACHED: usize = 512;

/// What the supervisor makes before the cage is built, and gives to the proxy.
#[derive(Clone, serde::Serialize, serde::Deserialize)]
pub struct Root {
    name: String,
    key: String,
}

pub struct Authority {
    issuer: Issuer<'static, KeyPair>,
    servers: Mutex<HashMap<Host, Arc<ServerConfig>>>,
}

impl Root {
    /// Also returns its certificate.
    pub fn new() -> Result<(Self, CertificateDer<'static>)> {
        let key = new_key()?;
        let root = Self {
            name: format!("blindado run {}", token::random(4)),
            key: key.serialize_pem(),
        };
        let certificate = root.params().self_signed(&key)?;
        Ok((root, certificate.into()))
    }

    fn params(&self) -> CertificateParams {
        let mut params = CertificateParams::default();
        params
            .distinguished_name
            .push(DnType::CommonName, &*self.name);
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        params
    }
}

impl Authority {
    pub fn new(root: &Root) -> Result<Self> {
        Ok(Self {
            issuer: Issuer::new(root.params(), KeyPair::from_pem(&root.key)?),
            servers: Mutex::default(),
        })
    }

    /// The TLS server that stands in for `host`.
    pub fn server_for(&self, host: &Host) -> Result<Arc<ServerConfig>> {
        let mut servers = self.servers.lock().unwrap();
        if let Some(server) = servers.get(host) {
            return Ok(server.clone());
        }
        if servers.len() == MAX_CACHED {
            servers.clear();
        }
        let server = Arc::new(self.issue(host)?);
        servers.insert(host.clone(), server.clone());
        Ok(server)
    }

    fn issue(&self, host: &Host) -> Result<ServerConfig> {
        let name = host.to_string();
        let mut params = CertificateParams::new([name.trim_matches(['[', ']']).to_owned()])?;
        params
            .distinguished_name
            .push(DnType::CommonName, format!("{name:.64}"));
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        // Python's strict verification demands an authority key identifier.
        params.use_authority_key_identifier_extension = true;
        let key = new_key()?;
        let chain = vec![params.signed_by(&key, &self.issuer)?.into()];
        let mut server = ServerConfig::builder_with_provider(net::crypto())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(chain, PrivatePkcs8KeyDer::from(key).into())?;
        server.alpn_protocols = vec![b"http/1.1".to_vec(), b"http/1.0".to_vec()];
        server.session_storage = Arc::new(NoServerSessionStorage {});
        server.send_tls13_tickets = 0;
        Ok(server)
    }
}

/// The library's default, P-384, takes over a millisecond of every start and of every handshake.
fn new_key() -> Result<KeyPair> {
    Ok(KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)?)
}
