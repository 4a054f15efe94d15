//! Claude Code on Amazon Bedrock, Google Vertex AI and Microsoft Foundry.
//!
//! In the cage the agent is always given a bearer token or a key, as a placeholder. Whatever the owner
//! really signs in with stays on the host.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};

use super::{Choice, Offer, Setting, owned};
use crate::host::agents::claude::Layers;
use crate::host::credentials::{Issuer, Key, Proof, Variables, aws};

type Hosts = BTreeMap<String, Vec<String>>;

struct Cloud<'a> {
    variables: &'a Variables,
    env: &'a mut Vec<(String, String)>,
    hosts: Hosts,
}

/// Puts the cloud that the owner has switched on, if any, in the place of Anthropic's own API.
pub fn take_over(choice: &mut Choice, setting: &Setting, layers: &Layers) -> Result<()> {
    let switch = |cloud: &str| format!("CLAUDE_CODE_USE_{cloud}");
    let mut clouds = ["BEDROCK", "FOUNDRY", "VERTEX"].into_iter();
    let Some(name) = clouds.find(|cloud| choice.variables.is_on(&switch(cloud))) else {
        return Ok(());
    };
    let mut cloud = Cloud {
        variables: &choice.variables,
        env: &mut choice.env,
        // WebFetch asks this of Anthropic with every provider, and sends only the page's host.
        hosts: Hosts::from([(
            "api.anthropic.com".into(),
            owned(&["GET /api/web/domain_info"]),
        )]),
    };
    cloud.set(&switch(name), "1");
    let mut offer = match name {
        "BEDROCK" => {
            let export = layers.text("awsCredentialExport").map(Into::into);
            cloud.bedrock(aws::Account::new(setting.home, &choice.variables, export))
        }
        "FOUNDRY" => cloud.foundry(),
        _ => cloud.vertex(),
    }
    .with_context(|| format!("{} is set", switch(name)))?;
    let skip = format!("CLAUDE_CODE_SKIP_{name}_AUTH");
    let usual = std::mem::take(&mut choice.offers)
        .into_iter()
        .flat_map(|offer| offer.keys);
    if choice.variables.is_on(&skip) {
        // A gateway signs in to the cloud, and takes a token of its own.
        cloud.set(&skip, "1");
        offer
            .keys
            .retain(|(_, proof)| matches!(proof, Proof::Value(_)));
        let is_gateways =
            |key: &Key| key.env == "ANTHROPIC_AUTH_TOKEN" || key.env.starts_with("BLINDADO_");
        offer.keys.extend(usual.filter(|(key, _)| is_gateways(key)));
    } else {
        choice.edits.clear();
    }
    choice.hosts = Some(cloud.hosts);
    choice.offers.push(offer);
    Ok(())
}

impl Cloud<'_> {
    fn set(&mut self, name: &str, value: &str) {
        self.env.push((name.into(), value.into()));
    }

    fn bedrock(&mut self, account: aws::Account) -> Result<Offer> {
        let region = plain(&account.region)?;
        self.set("AWS_REGION", region);
        let control = format!("bedrock.{region}.amazonaws.com");
        let listing = ["GET /inference-profiles", "GET /inference-profiles/**"];
        let calls = ["invoke", "invoke-with-response-stream", "count-tokens"];
        let mut offer = Offer {
            url: format!("https://bedrock-runtime.{region}.amazonaws.com"),
            routes: calls.map(|call| format!("POST /model/**/{call}")).into(),
            ..Offer::default()
        };
        offer.move_by(
            &[
                "ANTHROPIC_BEDROCK_BASE_URL",
                "AWS_ENDPOINT_URL_BEDROCK_RUNTIME",
            ],
            self.variables,
        );
        let mut key = Key::new("AWS_BEARER_TOKEN_BEDROCK", "authorization");
        if offer.named_by.is_some() {
            offer.routes.extend(owned(&listing));
        } else {
            self.hosts.insert(control.clone(), owned(&listing));
            key.also.push(control);
        }
        let proof = self.variables.get(&key.env).map(Proof::Value);
        offer
            .keys
            .push((key, proof.unwrap_or(Proof::Issued(Issuer::Aws(account)))));
        Ok(offer)
    }

    fn vertex(&mut self) -> Result<Offer> {
        let names = [
            "ANTHROPIC_VERTEX_PROJECT_ID",
            "GCLOUD_PROJECT",
            "GOOGLE_CLOUD_PROJECT",
        ];
        let project = self
            .variables
            .first(&names)
            .context("ANTHROPIC_VERTEX_PROJECT_ID is not")?;
        let region = self
            .variables
            .get("CLOUD_ML_REGION")
            .unwrap_or("us-east5".into());
        self.set(names[0], &project);
        self.set("CLOUD_ML_REGION", &region);
        self.set("CLAUDE_CODE_SKIP_VERTEX_AUTH", "1");
        // A stranger can open their own project to everybody, so only the owner's is a route.
        let models = format!(
            "/projects/{}/locations/*/publishers/anthropic/models",
            plain(&project)?
        );
        let routes = |base| {
            ["rawPredict", "streamRawPredict"].map(|call| format!("POST {base}{models}/*:{call}"))
        };
        let mut offer = Offer {
            url: format!("https://{}/v1", vertex_host(&region)?),
            routes: routes("").into(),
            ..Offer::default()
        };
        offer.move_by(&["ANTHROPIC_VERTEX_BASE_URL"], self.variables);
        let mut key = Key::new("ANTHROPIC_AUTH_TOKEN", "authorization");
        for (name, region) in self.variables.starting("VERTEX_REGION_") {
            self.set(&name, &region);
            if offer.named_by.is_none() {
                self.hosts
                    .insert(vertex_host(&region)?, routes("/v1").into());
                key.also.push(vertex_host(&region)?);
            }
        }
        offer.keys.push((key, Proof::Issued(Issuer::Google)));
        Ok(offer)
    }

    fn foundry(&mut self) -> Result<Offer> {
        let mut offer = Offer {
            routes: owned(&["POST /v1/messages", "POST /v1/messages/count_tokens"]),
            ..Offer::default()
        };
        offer.move_by(&["ANTHROPIC_FOUNDRY_BASE_URL"], self.variables);
        if offer.named_by.is_none() {
            let name = "ANTHROPIC_FOUNDRY_RESOURCE";
            let resource = self
                .variables
                .get(name)
                .with_context(|| format!("{name} is not"))?;
            offer.url = format!(
                "https://{}.services.ai.azure.com/anthropic",
                plain(&resource)?
            );
            self.set(name, &resource);
        }
        let token = Key::new("ANTHROPIC_FOUNDRY_AUTH_TOKEN", "authorization");
        let keys = [
            token.clone(),
            Key::new("ANTHROPIC_FOUNDRY_API_KEY", "x-api-key"),
        ];
        let given = keys.into_iter().find_map(|key| {
            let value = self.variables.get(&key.env)?;
            Some((key, Proof::Value(value)))
        });
        offer
            .keys
            .push(given.unwrap_or((token, Proof::Issued(Issuer::Azure))));
        Ok(offer)
    }
}

fn vertex_host(region: &str) -> Result<String> {
    Ok(match plain(region)? {
        "global" => "aiplatform.googleapis.com".into(),
        "eu" | "us" => format!("aiplatform.{region}.rep.googleapis.com"),
        _ => format!("{region}-aiplatform.googleapis.com"),
    })
}

/// A name that becomes part of a host or of a route.
fn plain(name: &str) -> Result<&str> {
    ensure!(
        name.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'-'),
        "`{name}` is not the name of a region, a project or a resource"
    );
    Ok(name)
}
