//! What counts as a secret.

pub mod content;
pub mod dotenv;
#[cfg(test)]
mod fuzz;
pub mod git_config;
mod keys;
mod known;
mod nearby;
mod redact;
mod shapes;
pub mod stand_in;

use std::borrow::Cow;

pub use known::Known;
pub use redact::redact;
pub use shapes::is_credential_name;

/// How much of a file is examined. Keys and credential files are far smaller.
pub const SIZE_LIMIT: u64 = 1 << 20;

/// Whether a file that may be a key or a certificate holds a secret.
pub fn holds_secret(contents: &[u8]) -> bool {
    let text = decode(contents);
    // Among the many lines of a bundle, one may look like a token by chance.
    let parts = text.split("-----END CERTIFICATE-----");
    let mut beside_certificates =
        parts.filter_map(|part| part.split("-----BEGIN CERTIFICATE-----").next());
    keys::is_private(contents, &text)
        || beside_certificates.any(|part| shapes::credentials(part).next().is_some())
}

/// Whether a line of settings sets a credential.
pub fn has_credential(line: &str) -> bool {
    shapes::credentials(line).next().is_some()
}

/// Whether a file with a secret's name sets nothing but numbers, switches and the like.
pub fn is_trivial(contents: &[u8]) -> bool {
    let text = decode(contents);
    let trivial = |line: &str| match shapes::assignment(line) {
        Some((_, value)) => shapes::is_plain(value),
        None => line.is_empty() || line.starts_with('#'),
    };
    !holds_secret(contents) && text.lines().map(str::trim).all(trivial)
}

/// Bytes in an unknown encoding are no reason to miss a secret, so this cannot fail.
fn decode(contents: &[u8]) -> Cow<'_, str> {
    encoding_rs::UTF_8.decode(contents).0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_are_secret_and_certificates_are_not() {
        let pem = |label: &str| format!("-----BEGIN {label}-----\nMIIB\n-----END {label}-----\n");
        let bundle = format!("# Issuer: CN=Token Signing Key CA\n{}", pem("CERTIFICATE"));
        assert!(!holds_secret(bundle.as_bytes()));
        assert!(!holds_secret(pem("PUBLIC KEY").as_bytes()));
        for label in [
            "PRIVATE KEY",
            "OPENSSH PRIVATE KEY",
            "PGP PRIVATE KEY BLOCK",
        ] {
            assert!(holds_secret(format!("{bundle}{}", pem(label)).as_bytes()));
        }
        let utf16 = format!("\u{feff}{}", pem("RSA PRIVATE KEY"));
        let utf16: Vec<_> = utf16.encode_utf16().flat_map(u16::to_le_bytes).collect();
        assert!(holds_secret(&utf16));
    }

    #[test]
    fn binary_and_bare_keys_are_secret() {
        let key = rcgen::KeyPair::generate().unwrap();
        let certificate = rcgen::CertificateParams::default()
            .self_signed(&key)
            .unwrap();
        assert!(holds_secret(&key.serialize_der()));
        assert!(!holds_secret(certificate.der()));
        assert!(holds_secret(b"9f86d081884c7d659a2feaa0c55ad015\n"));
        assert!(!holds_secret(b""));
    }

    #[test]
    fn a_config_file_is_secret_only_with_a_credential() {
        assert!(holds_secret(
            b"//registry.example.com/:_authToken=hunter2\r\n"
        ));
        assert!(holds_secret(b"STRIPE_KEY=hunter2"));
        assert!(holds_secret(b"[pypi]\npassword = hunter2\n"));
        assert!(holds_secret(br#"{"auths":{"a":{"auth":"dXNlcjpwYXNz"}}}"#));
        assert!(holds_secret(
            b"index-url = https://me:hunter2@registry.example.com"
        ));
        assert!(!holds_secret(
            b"//registry.example.com/:_authToken=${NPM_TOKEN}\n"
        ));
        assert!(!holds_secret(b"always-auth=true\ninit-author-name=Ana\n"));
    }

    #[test]
    fn only_numbers_and_switches_are_trivial() {
        assert!(is_trivial(b"# local\nHOST=127.0.0.1\nPORT=6379\nDEBUG=\n"));
        assert!(is_trivial(b"PORT=6379"));
        assert!(!is_trivial(b"ANYTHING=canary\n"));
    }
}
