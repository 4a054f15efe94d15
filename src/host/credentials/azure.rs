//! A token for Microsoft Foundry: a service principal's, or that of `az login`.

use anyhow::Result;

use super::lease::{Lease, Owner, UNSTATED};

const RESOURCE: &str = "https://cognitiveservices.azure.com";

pub async fn lease(owner: &Owner<'_>) -> Result<Lease> {
    let names = ["AZURE_TENANT_ID", "AZURE_CLIENT_ID", "AZURE_CLIENT_SECRET"];
    let [Some(tenant), Some(id), Some(secret)] = names.map(|name| owner.variables.get(name)) else {
        let line =
            format!("az account get-access-token --resource {RESOURCE} --query accessToken -o tsv");
        // az hands out a cached token until it has five minutes left.
        return Ok(Lease::token(&owner.program(&line).await?, UNSTATED / 2));
    };
    let authority = owner.variables.get("AZURE_AUTHORITY_HOST");
    let authority = authority.unwrap_or("https://login.microsoftonline.com".into());
    let endpoint = format!(
        "{}/{tenant}/oauth2/v2.0/token",
        authority.trim_end_matches('/')
    );
    let fields = [
        ("grant_type", "client_credentials"),
        ("client_id", &id),
        ("client_secret", &secret),
        ("scope", &format!("{RESOURCE}/.default")),
    ];
    owner.grant(&endpoint, &fields).await
}
