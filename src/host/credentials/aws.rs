//! The owner's AWS credentials, looked for where the AWS SDKs look.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::Value;

use super::Variables;
use super::lease::{Lease, Owner, UNSTATED};
use crate::base::text;

#[derive(Clone)]
pub struct Account {
    pub region: String,
    /// A line of shell that prints credentials, in place of the usual search.
    pub export: Option<String>,
}

/// What goes with a secret key.
#[derive(Clone)]
pub struct Identity {
    pub key_id: String,
    pub session_token: Option<String>,
}

impl Account {
    pub fn new(home: &Path, variables: &Variables, export: Option<String>) -> Self {
        let configured = || {
            let text = text::read(&shared_file(home, variables, "config"), 1 << 20).ok()?;
            profile(&text, variables).remove("region")
        };
        let region = variables.first(&["AWS_REGION", "AWS_DEFAULT_REGION"]);
        Self {
            region: region.or_else(configured).unwrap_or("us-east-1".into()),
            export,
        }
    }

    pub async fn lease(&self, owner: &Owner<'_>) -> Result<Lease> {
        let variables = owner.variables;
        if let Some(script) = &self.export {
            return printed(&owner.script(script).await?);
        }
        if variables.get("AWS_PROFILE").is_none()
            && let Some(lease) = keys(|name| variables.get(&name.to_uppercase()))
        {
            return Ok(lease);
        }
        let mut settings = BTreeMap::new();
        for name in ["config", "credentials"] {
            let text = owner.file(&shared_file(&owner.dirs.home, variables, name))?;
            settings.extend(profile(&text.unwrap_or_default(), variables));
        }
        if !settings.contains_key("role_arn") {
            if let Some(lease) = keys(|name| settings.get(name).cloned()) {
                return Ok(lease);
            }
            if let Some(script) = settings.get("credential_process") {
                return printed(&owner.script(script).await?);
            }
        }
        // Single sign-on, roles and a machine's own account are left to Amazon's program.
        let line = "aws configure export-credentials --format process";
        let advice = "there are no keys in your variables or your profile; install the AWS CLI, \
            and run `aws sso login` if you use that";
        printed(&owner.program(line).await.context(advice)?)
    }
}

fn shared_file(home: &Path, variables: &Variables, name: &str) -> PathBuf {
    let moved = variables.get(match name {
        "config" => "AWS_CONFIG_FILE",
        _ => "AWS_SHARED_CREDENTIALS_FILE",
    });
    moved.map_or(home.join(".aws").join(name), Into::into)
}

/// The settings of the chosen profile in one of the two shared files.
fn profile(text: &str, variables: &Variables) -> BTreeMap<String, String> {
    let wanted = variables.get("AWS_PROFILE").unwrap_or("default".into());
    let (mut settings, mut is_inside) = (BTreeMap::new(), false);
    for line in text.lines().map(str::trim) {
        if let Some((section, _)) = line.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
            is_inside = section.strip_prefix("profile ").unwrap_or(section).trim() == wanted;
        } else if let Some((name, value)) = line.split_once('=').filter(|_| is_inside) {
            let value = value.split(" #").next().unwrap_or(value);
            settings.insert(name.trim().to_lowercase(), value.trim().to_owned());
        }
    }
    settings
}

/// Keys in a file are read again from time to time, since login tools rewrite them.
fn keys(setting: impl Fn(&str) -> Option<String>) -> Option<Lease> {
    Some(Lease {
        aws: Some(Identity {
            key_id: setting("aws_access_key_id")?,
            session_token: setting("aws_session_token"),
        }),
        ..Lease::token(&setting("aws_secret_access_key")?, Duration::from_secs(30))
    })
}

/// Reads the output of a `credential_process`, or of `aws sts`.
fn printed(output: &str) -> Result<Lease> {
    let whole: Value = serde_json::from_str(output).unwrap_or_default();
    let fields = whole.get("Credentials").unwrap_or(&whole);
    let field = |name| fields[name].as_str().context("the command printed no keys");
    let lease = Lease {
        aws: Some(Identity {
            key_id: field("AccessKeyId")?.into(),
            session_token: field("SessionToken").ok().map(Into::into),
        }),
        ..Lease::token(field("SecretAccessKey")?, UNSTATED)
    };
    let end = field("Expiration")
        .unwrap_or_default()
        .replace("+00:00", "Z");
    Ok(match humantime::parse_rfc3339(&end) {
        Ok(end) => lease.expiring(end),
        Err(_) => lease,
    })
}
