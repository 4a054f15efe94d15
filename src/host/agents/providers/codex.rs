//! The provider that Codex's `config.toml` chooses.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::{Choice, Offer, Setting, options, texts};
use crate::base::text::shell_word;
use crate::host::agents::settings;
use crate::host::agents::template::Edit;
use crate::host::credentials::{Issuer, Key, Proof, Variables};

const FILE: &str = "config.toml";

pub fn choose(setting: &Setting) -> Result<Choice> {
    let config = configuration(setting)?;
    let mut variables = Variables {
        over: setting.dotenv(&setting.folder().join(".env"))?,
        under: Vec::new(),
    };
    if let Some(url) = config["openai_base_url"].as_str() {
        (variables.over).insert(0, ("OPENAI_BASE_URL".into(), url.into()));
    }
    ensure!(
        !setting.command.iter().any(|word| word == "--oss"),
        "`--oss` names no address; define the local server under [model_providers] in {FILE}"
    );
    let mut choice = setting.usual(variables);
    let id = config["model_provider"].as_str().unwrap_or("openai");
    if id != "openai" {
        take_provider(&mut choice, id, &config["model_providers"][id])
            .with_context(|| format!("its model_provider is `{id}`"))?;
    }
    Ok(choice)
}

/// Its settings in their order of precedence, with the chosen profile and the command's `-c`.
fn configuration(setting: &Setting) -> Result<Value> {
    let system = Path::new("/etc/codex");
    let mut config = settings::read_table(&system.join(FILE))?;
    settings::merge(
        &mut config,
        settings::read_table(&setting.folder().join(FILE))?,
    );
    let profile = setting
        .option(&["-p", "--profile"])
        .or(config["profile"].as_str());
    if let Some(profile) = profile
        .and_then(|name| config["profiles"].get(name))
        .cloned()
    {
        settings::merge(&mut config, profile);
    }
    for given in options(&setting.command, &["-c", "--config"]) {
        let as_text = || {
            let (name, value) = given.split_once('=')?;
            toml::from_str(&format!("{name}={}", Value::from(value))).ok()
        };
        if let Some(given) = toml::from_str(given).ok().or_else(as_text) {
            settings::merge(&mut config, given);
        }
    }
    let managed = settings::read_table(&system.join("managed_config.toml"))?;
    settings::merge(&mut config, managed);
    Ok(config)
}

fn take_provider(choice: &mut Choice, id: &str, provider: &Value) -> Result<()> {
    let edit = |path: &[&str], value: Value| {
        Edit::new(FILE, &[&["model_providers", id], path].concat(), value)
    };
    let usual = choice.offers.pop().unwrap_or_default();
    let url = provider["base_url"]
        .as_str()
        .filter(|_| provider["aws"].is_null());
    let mut offer = Offer {
        url: url
            .context("only one with a `base_url` and a key is brokered")?
            .into(),
        named_by: Some("its base_url".into()),
        routes: usual.routes,
        setting: Some(edit(&["base_url"], Value::Null)),
        ..Offer::default()
    };
    match provider["requires_openai_auth"] == true {
        true => offer.keys = usual.keys,
        false => choice.hosts = Some(Default::default()),
    }
    let variable = |name: &str| choice.variables.get(name);
    if let Some(name) = provider["env_key"].as_str() {
        let value = variable(name).with_context(|| format!("{name} is not set"))?;
        offer.keys = vec![(Key::new(name, "authorization"), Proof::Value(value))];
    }
    if let Some(proof) = token(provider) {
        let placeholder = offer.add_key("provider token", "authorization", proof);
        let edits = [
            (&["experimental_bearer_token"], placeholder.into()),
            (&["auth"], Value::Null),
        ];
        choice
            .edits
            .extend(edits.map(|(path, value)| edit(path, value)));
    }
    let given = texts(&provider["http_headers"]).map(|(name, value)| (name, value.to_owned()));
    let named = texts(&provider["env_http_headers"])
        .filter_map(|(name, from)| Some((name, variable(from)?)));
    for (name, value) in given.chain(named) {
        let shown = offer.add_header(name, &value);
        choice
            .edits
            .push(edit(&["http_headers", name], shown.into()));
    }
    choice.offers.push(offer);
    Ok(())
}

fn token(provider: &Value) -> Option<Proof> {
    if let Some(token) = provider["experimental_bearer_token"].as_str() {
        return Some(Proof::Value(token.into()));
    }
    let auth = &provider["auth"];
    let arguments = auth["args"]
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(Value::as_str);
    let words = [auth["command"].as_str()?].into_iter().chain(arguments);
    let script = Vec::from_iter(words.map(shell_word)).join(" ");
    let used_for = auth["refresh_interval_ms"]
        .as_u64()
        .filter(|&time| time > 0);
    let used_for = Duration::from_millis(used_for.unwrap_or(300_000));
    Some(Proof::Issued(Issuer::Helper(script, used_for)))
}
