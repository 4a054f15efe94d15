//! A token for Vertex AI, from the owner's application default credentials.

use std::path::PathBuf;
use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, anyhow};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use ring::signature::{RSA_PKCS1_SHA256, RsaKeyPair};
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::pki_types::pem::PemObject;
use serde_json::{Value, json};

use super::lease::{Lease, Owner, UNSTATED};

const TOKEN_ENDPOINT: &str = "https://oauth2.googleapis.com/token";
const SCOPE: &str = "https://www.googleapis.com/auth/cloud-platform";

pub async fn lease(owner: &Owner<'_>) -> Result<Lease> {
    let folder = owner.variables.get("CLOUDSDK_CONFIG").map(PathBuf::from);
    let folder = folder.unwrap_or(owner.dirs.home.join(".config/gcloud"));
    let named = owner.variables.get("GOOGLE_APPLICATION_CREDENTIALS");
    let path = named.map_or(
        folder.join("application_default_credentials.json"),
        Into::into,
    );
    let file: Value = match owner.file(&path)? {
        Some(text) => serde_json::from_str(&text).with_context(|| path.display().to_string())?,
        None => Value::Null,
    };
    let field = |name: &str| {
        let missing = || format!("{} has no `{name}`", path.display());
        file[name].as_str().with_context(missing)
    };
    match file["type"].as_str() {
        Some("authorized_user") => {
            let fields = [
                ("grant_type", "refresh_token"),
                ("client_id", field("client_id")?),
                ("client_secret", field("client_secret")?),
                ("refresh_token", field("refresh_token")?),
            ];
            let granted = owner.grant(TOKEN_ENDPOINT, &fields).await;
            granted.context("try `gcloud auth application-default login`")
        }
        Some("service_account") => {
            let assertion = assertion(field("client_email")?, field("private_key")?)?;
            let fields = [
                ("grant_type", "urn:ietf:params:oauth:grant-type:jwt-bearer"),
                ("assertion", &assertion),
            ];
            owner.grant(TOKEN_ENDPOINT, &fields).await
        }
        // Federation, impersonation and a machine's own account are left to Google's program.
        _ => {
            let line = "gcloud auth application-default print-access-token";
            Ok(Lease::token(&owner.program(line).await?, UNSTATED))
        }
    }
}

/// The signed JWT by which a service account asks for a token (RFC 7523).
fn assertion(account: &str, key: &str) -> Result<String> {
    let unusable = || anyhow!("the service account's `private_key` is not an RSA key");
    let key = PrivatePkcs8KeyDer::from_pem_slice(key.as_bytes()).map_err(|_| unusable())?;
    let key = RsaKeyPair::from_pkcs8(key.secret_pkcs8_der()).map_err(|_| unusable())?;
    let now = SystemTime::now().duration_since(UNIX_EPOCH)?.as_secs();
    let parts = [
        json!({"alg": "RS256", "typ": "JWT"}),
        json!({"iss": account, "scope": SCOPE, "aud": TOKEN_ENDPOINT, "iat": now, "exp": now + 3600}),
    ];
    let message = (parts.map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string()))).join(".");
    let (mut signature, random) = (
        vec![0; key.public().modulus_len()],
        ring::rand::SystemRandom::new(),
    );
    key.sign(
        &RSA_PKCS1_SHA256,
        &random,
        message.as_bytes(),
        &mut signature,
    )
    .map_err(|_| unusable())?;
    Ok(format!(
        "{message}.{}",
        BASE64_URL_SAFE_NO_PAD.encode(signature)
    ))
}
