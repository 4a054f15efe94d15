//! The authorities that real servers are checked against: the system's and the owner's.

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WebPkiServerVerifier, verify_server_name};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
};
use serde::{Deserialize, Serialize};

use crate::base::dirs::Dirs;
use crate::base::text;

const MAX_BUNDLE: u64 = 16 << 20;
/// Where Debian and Arch, Fedora, openSUSE and Alpine keep their roots.
const SYSTEM_BUNDLES: [&str; 4] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
];
/// Variables through which owners already tell their tools about a company's CA.
const VARIABLES: [&str; 4] = [
    "SSL_CERT_FILE",
    "CURL_CA_BUNDLE",
    "NODE_EXTRA_CA_CERTS",
    "REQUESTS_CA_BUNDLE",
];

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Roots {
    /// The contents of the owner's CA files. They are read before the cage starts, because the
    /// agent may be able to write one.
    owners: Vec<String>,
    /// Whether the system's bundle is among them.
    is_whole: bool,
    #[serde(skip)]
    client: OnceLock<Arc<ClientConfig>>,
}

pub fn system_bundle() -> Option<&'static Path> {
    SYSTEM_BUNDLES
        .iter()
        .map(Path::new)
        .find(|path| path.exists())
}

impl Roots {
    pub fn new(dirs: &Dirs, ca_files: &[PathBuf]) -> Result<Self> {
        let mut named: Vec<PathBuf> = VARIABLES
            .iter()
            .filter_map(std::env::var_os)
            .map(PathBuf::from)
            .collect();
        named.sort();
        named.dedup();
        named.retain(|path| {
            !SYSTEM_BUNDLES
                .iter()
                .any(|bundle| path == Path::new(bundle))
        });
        // As in other programs, a variable that names an unreadable file is ignored.
        let mut owners: Vec<_> = named.iter().flat_map(|path| read_pem(path)).collect();
        for file in ca_files {
            let pem = dirs.expand(file).and_then(|path| read_pem(&path));
            owners.push(pem.context("network.ca_files")?);
        }
        Ok(Self {
            owners,
            is_whole: false,
            client: OnceLock::new(),
        })
    }

    /// The same, for a process that can open no file.
    pub fn whole(&self) -> Result<Self> {
        let mut whole = self.clone();
        whole.owners.extend(self.system()?);
        whole.is_whole = true;
        Ok(whole)
    }

    fn system(&self) -> Result<Option<String>> {
        (!self.is_whole)
            .then(system_bundle)
            .flatten()
            .map(read_pem)
            .transpose()
    }

    /// Every root certificate. Private keys in the same files are left out.
    pub fn certificates(&self) -> Result<Vec<CertificateDer<'static>>> {
        let system = self.system()?;
        let files = self.owners.iter().chain(&system);
        Ok(files
            .flat_map(|pem| CertificateDer::pem_slice_iter(pem.as_bytes()).flatten())
            .collect())
    }

    pub fn client(&self) -> Result<Arc<ClientConfig>> {
        if let Some(client) = self.client.get() {
            return Ok(client.clone());
        }
        let listed = self.certificates()?;
        let mut store = RootCertStore::empty();
        store.add_parsable_certificates(listed.iter().cloned());
        let chains =
            WebPkiServerVerifier::builder_with_provider(store.into(), super::crypto()).build();
        let chains =
            chains.context("the host has no root certificates; install ca-certificates")?;
        let mut client = ClientConfig::builder_with_provider(super::crypto())
            .with_safe_default_protocol_versions()?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(Verifier { chains, listed }))
            .with_no_client_auth();
        client.alpn_protocols = vec![b"http/1.1".to_vec()];
        Ok(self.client.get_or_init(|| client.into()).clone())
    }
}

/// The certificates as one PEM bundle.
pub fn pem(certificates: &[CertificateDer]) -> String {
    let mut text = String::new();
    for certificate in certificates {
        text += "-----BEGIN CERTIFICATE-----\n";
        for line in certificate.chunks(48) {
            BASE64_STANDARD.encode_string(line, &mut text);
            text.push('\n');
        }
        text += "-----END CERTIFICATE-----\n";
    }
    text
}

/// Bundles have comments in any encoding, so bytes that are not text are no error.
fn read_pem(path: &Path) -> Result<String> {
    let bytes = text::read_bytes(path, MAX_BUNDLE)?;
    let pem = encoding_rs::UTF_8.decode(&bytes).0;
    ensure!(
        CertificateDer::from_pem_slice(pem.as_bytes()).is_ok(),
        "{} holds no certificate in PEM form",
        text::printable_path(path)
    );
    Ok(pem.into_owned())
}

/// The usual verification, which also accepts a server whose own certificate is listed as a root.
/// `openssl req -x509` marks such a certificate as a CA, for which webpki alone would reject it.
#[derive(Debug)]
struct Verifier {
    chains: Arc<WebPkiServerVerifier>,
    listed: Vec<CertificateDer<'static>>,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer,
        intermediates: &[CertificateDer],
        name: &ServerName,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        match self
            .chains
            .verify_server_cert(leaf, intermediates, name, ocsp, now)
        {
            // webpki checks the dates first, so an expired certificate never gets here.
            Err(Error::InvalidCertificate(CertificateError::Other(_)))
                if self.listed.contains(leaf) =>
            {
                verify_server_name(&leaf.try_into()?, name)
                    .map(|()| ServerCertVerified::assertion())
            }
            verdict => verdict,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.chains.verify_tls12_signature(message, leaf, signed)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.chains.verify_tls13_signature(message, leaf, signed)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.chains.supported_verify_schemes()
    }
}
