//! The provider that Claude Code's variables and settings choose.

use std::time::Duration;

use anyhow::{Context, Result, bail};

use super::{Choice, Setting, clouds};
use crate::base::text::printable_path;
use crate::host::agents::claude::{Layers, MANAGED_SETTINGS};
use crate::host::agents::settings;
use crate::host::agents::template::Edit;
use crate::host::credentials::{Issuer, Key, Proof, Variables};

/// Switches for providers, and variables for ways of signing in, that have no broker.
const OTHER_PROVIDERS: [&str; 5] = [
    "MANTLE",
    "ANTHROPIC_AWS",
    "ANTHROPIC_GOOGLE_CLOUD",
    "GATEWAY",
    "GATEWAY_AUTH",
];
const OTHER_WAYS: [&str; 5] = [
    "ANTHROPIC_UNIX_SOCKET",
    "ANTHROPIC_PROFILE",
    "ANTHROPIC_FEDERATION_RULE_ID",
    "CLAUDE_CODE_CLIENT_CERT",
    "CLAUDE_CODE_CUSTOM_OAUTH_URL",
];
/// How the variables of Anthropic's end that choose an address or an account.
const ROUTING: [&str; 6] = [
    "_URL",
    "_KEY",
    "_TOKEN",
    "_PROJECT_ID",
    "_RESOURCE",
    "_HEADERS",
];
const HEADERS: &str = "ANTHROPIC_CUSTOM_HEADERS";

pub fn choose(setting: &Setting, layers: &Layers) -> Result<Choice> {
    let variables = layers.variables();
    refuse_unbrokered(layers, &variables)?;
    let mut choice = setting.usual(variables.clone());
    let usual = choice
        .offers
        .first_mut()
        .context("the preset has no model")?;
    let has = |name: &str| usual.keys.iter().any(|(key, _)| key.env == name);
    let has_key = has("ANTHROPIC_API_KEY") || has("ANTHROPIC_AUTH_TOKEN");
    if let Some(script) = layers.text("apiKeyHelper").filter(|_| !has_key) {
        let used_for = variables.get("CLAUDE_CODE_API_KEY_HELPER_TTL_MS");
        let used_for = Duration::from_millis(
            used_for
                .and_then(|time| time.parse().ok())
                .unwrap_or(300_000),
        );
        let proof = Proof::Issued(Issuer::Helper(script.into(), used_for));
        // It sends a helper's key in both headers.
        usual.add_key("helper key", "x-api-key", proof.clone());
        let echo = format!(
            "echo {}",
            usual.add_key("helper key", "authorization", proof)
        );
        let edit = |file| Edit::new(file, &["apiKeyHelper"], echo.clone().into());
        choice
            .edits
            .extend(["settings.json", MANAGED_SETTINGS].map(edit));
    } else if let Some(key) = console_key(setting, layers).filter(|_| usual.keys.is_empty()) {
        let prefix = "sk-ant-api03-".into();
        let named = Key {
            prefix,
            ..Key::new("ANTHROPIC_API_KEY", "x-api-key")
        };
        usual.keys.push((named, Proof::Value(key.into())));
    }
    clouds::take_over(&mut choice, setting, layers)?;
    if let (Some(headers), Some(offer)) = (variables.get(HEADERS), choice.offers.first_mut()) {
        let pairs = headers.lines().filter_map(|line| line.split_once(':'));
        let shown = pairs.map(|(name, value)| {
            format!("{name}: {}", offer.add_header(name.trim(), value.trim()))
        });
        choice
            .env
            .push((HEADERS.into(), Vec::from_iter(shown).join("\n")));
    }
    Ok(choice)
}

/// The key that a login with the Console has saved. A subscription's login comes before it.
fn console_key<'a>(setting: &Setting, layers: &'a Layers) -> Option<&'a str> {
    let key = layers.global["primaryApiKey"].as_str()?;
    let login = settings::read_table(&setting.folder().join(".credentials.json"));
    login.unwrap_or_default()["claudeAiOauth"]
        .is_null()
        .then_some(key)
}

fn refuse_unbrokered(layers: &Layers, variables: &Variables) -> Result<()> {
    let switches = OTHER_PROVIDERS.map(|name| format!("CLAUDE_CODE_USE_{name}"));
    let switch = switches
        .iter()
        .map(String::as_str)
        .find(|name| variables.is_on(name));
    let way = OTHER_WAYS
        .into_iter()
        .find(|name| variables.get(name).is_some());
    let sign_in = ["forceLoginGatewayUrl", "inferenceIdpOidc"].into_iter();
    let mut sign_in = sign_in.filter(|name| !layers.managed[name].is_null());
    if let Some(name) = switch.or(way).or(sign_in.next()) {
        bail!(
            "{name} is set, and that way of reaching a model is not brokered; docs/providers.md lists those that are"
        );
    }
    for file in layers.untrusted() {
        // The project's own tests may need AWS's variables, which matter to the agent only on Bedrock.
        let matters = |name: &str| match name {
            _ if name.starts_with("AWS_") => variables.is_on("CLAUDE_CODE_USE_BEDROCK"),
            _ if name.starts_with("ANTHROPIC_") => ROUTING.iter().any(|end| name.ends_with(end)),
            _ => {
                name.strip_prefix("CLAUDE_CODE_USE_").is_none_or(|end| {
                    ["BEDROCK", "VERTEX", "FOUNDRY"]
                        .iter()
                        .chain(&OTHER_PROVIDERS)
                        .any(|known| *known == end)
                }) && (!name.starts_with("CLAUDE_CODE_SKIP_") || name.ends_with("_AUTH"))
            }
        };
        let mut chosen = super::texts(&file.settings["env"]).filter(|(name, value)| {
            matters(name) && variables.get(name).unwrap_or_default() != *value
        });
        let helper = file.settings.get("apiKeyHelper").map(|_| "apiKeyHelper");
        if let Some(name) = chosen.next().map(|(name, _)| name).or(helper) {
            bail!(
                "{} sets {name}, which chooses where your code goes; read it, then run `blindado trust`",
                printable_path(&file.path)
            );
        }
    }
    Ok(())
}
