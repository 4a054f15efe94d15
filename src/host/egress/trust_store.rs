//! The files and variables through which programs in the cage trust the run's CA.

use std::path::PathBuf;

use anyhow::Result;
use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use rustls::pki_types::CertificateDer;

use crate::cage::mounts::Mount;
use crate::policy::Policy;
use crate::workers::net::{Roots, pem, system_bundle};

const BUNDLE: &str = "/run/blindado/ca.pem";
/// Without a folder of ours, programs also read each of the system's certificates, which they have no use for.
const FOLDER: &str = "/run/blindado/certs";
const KEYSTORE: &str = "/run/blindado/ca.jks";
const JAVA_OPTIONS: &str = "JAVA_TOOL_OPTIONS";
const BUNDLE_VARIABLES: [&str; 13] = [
    "AWS_CA_BUNDLE",
    "CARGO_HTTP_CAINFO",
    "CURL_CA_BUNDLE",
    "DENO_CERT",
    "GIT_SSL_CAINFO",
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
    "HEX_CACERTS_PATH",
    "NIX_SSL_CERT_FILE",
    "NODE_EXTRA_CA_CERTS",
    "PIP_CERT",
    "REQUESTS_CA_BUNDLE",
    "SSL_CERT_FILE",
    "npm_config_cafile",
];

pub struct CageStore {
    certificates: Vec<CertificateDer<'static>>,
    java_options: String,
    /// Where Chromium's store goes, unless the home is the host's.
    nss: Option<PathBuf>,
}

impl CageStore {
    /// Only through a tunnel does the cage see a real certificate. Without one, the run's CA is all
    /// that it needs, and neither we nor its programs spend time on the system's roots.
    pub fn new(authority: CertificateDer<'static>, roots: &Roots, policy: &Policy) -> Result<Self> {
        let mut certificates = vec![authority];
        if policy.has_tunnels() {
            certificates.extend(roots.certificates()?);
        }
        let mut java_options = format!("-Djavax.net.ssl.trustStore={KEYSTORE}");
        if policy.env.iter().any(|name| name == JAVA_OPTIONS)
            && let Ok(owners) = std::env::var(JAVA_OPTIONS)
        {
            java_options = format!("{owners} {java_options}");
        }
        Ok(Self {
            certificates,
            java_options,
            nss: Some(policy.home().join(super::nss::PATH)).filter(|path| !policy.shows(path)),
        })
    }

    pub fn env(&self) -> impl Iterator<Item = (String, String)> {
        let bundles = BUNDLE_VARIABLES.map(|name| (name.to_owned(), BUNDLE.to_owned()));
        bundles.into_iter().chain([
            (JAVA_OPTIONS.to_owned(), self.java_options.clone()),
            ("SSL_CERT_DIR".into(), FOLDER.into()),
        ])
    }

    pub fn mounts(&self) -> Vec<Mount> {
        let file = |target: PathBuf, contents| Mount::File { target, contents };
        let bundle = pem(&self.certificates).into_bytes();
        // The system's own bundle is covered too, for programs that are started without our variables.
        let system = system_bundle().and_then(|path| path.canonicalize().ok());
        let system = system.filter(|path| path.starts_with("/etc"));
        let mut mounts = Vec::from_iter(system.map(|path| file(path, bundle.clone())));
        mounts.push(file(
            PathBuf::from(FOLDER).join("ca.pem"),
            pem(&self.certificates[..1]).into_bytes(),
        ));
        mounts.push(file(BUNDLE.into(), bundle));
        mounts.push(file(KEYSTORE.into(), keystore(&self.certificates)));
        let nss = self
            .nss
            .clone()
            .zip(super::nss::database(&self.certificates[0]));
        mounts.extend(nss.map(|(path, contents)| file(path, contents)));
        mounts
    }
}

/// A JKS file of trusted certificates, which every JVM reads, under Java's customary password.
fn keystore(certificates: &[CertificateDer]) -> Vec<u8> {
    const MAGIC_AND_VERSION: [u8; 8] = [0xfe, 0xed, 0xfe, 0xed, 0, 0, 0, 2];
    const TRUSTED_ENTRY: [u8; 4] = [0, 0, 0, 2];
    const NO_DATE: [u8; 8] = [0; 8];
    let count = |number: usize| (number as u32).to_be_bytes();
    let string = |text: &str| [&(text.len() as u16).to_be_bytes(), text.as_bytes()].concat();

    let mut store = [&MAGIC_AND_VERSION[..], &count(certificates.len())].concat();
    for (index, certificate) in certificates.iter().enumerate() {
        let (alias, kind) = (string(&format!("ca{index}")), string("X.509"));
        let length = count(certificate.len());
        store.extend(
            [
                &TRUSTED_ENTRY[..],
                &alias,
                &NO_DATE,
                &kind,
                &length,
                certificate,
            ]
            .concat(),
        );
    }
    let password: Vec<u8> = "changeit"
        .encode_utf16()
        .flat_map(u16::to_be_bytes)
        .collect();
    let sealed = [&password[..], b"Mighty Aphrodite", &store].concat();
    store.extend(digest(&SHA1_FOR_LEGACY_USE_ONLY, &sealed).as_ref());
    store
}
