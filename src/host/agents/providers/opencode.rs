//! The providers in opencode's own settings.

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::{Choice, Offer, Setting, owned, texts};
use crate::host::agents::settings;
use crate::host::agents::template::Edit;
use crate::host::credentials::{Proof, Variables};

/// The providers that the preset lists, by opencode's names for them.
const USUAL: [(&str, &str); 4] = [
    ("anthropic", "https://api.anthropic.com/v1"),
    ("openai", "https://api.openai.com/v1"),
    ("google", "https://generativelanguage.googleapis.com/v1beta"),
    ("openrouter", "https://openrouter.ai/api/v1"),
];
/// The settings that the cage adds, which win over the owner's.
const MANAGED: &str = "/etc/opencode/opencode.json";

pub fn choose(setting: &Setting) -> Result<Choice> {
    let mut choice = setting.usual(Variables::default());
    for name in [
        "OPENCODE_CONFIG",
        "OPENCODE_CONFIG_CONTENT",
        "OPENCODE_CONFIG_DIR",
    ] {
        ensure!(
            choice.variables.get(name).is_none(),
            "{name} is set, and providers are taken only from its usual opencode.json; move the settings there"
        );
    }
    let mut config = Value::Null;
    let folder = setting.owners.iter().find(|folder| {
        folder.join("opencode.json").exists() || folder.join("opencode.jsonc").exists()
    });
    for name in ["opencode.json", "opencode.jsonc"] {
        if let Some(folder) = folder {
            settings::merge(&mut config, settings::read_table(&folder.join(name))?);
        }
    }
    let saved = settings::read_table(&setting.folder().join("auth.json")).unwrap_or_default();
    let mut brokered = Vec::from(USUAL.map(|(id, _)| id));
    for (id, provider) in config["provider"].as_object().into_iter().flatten() {
        let taken = take_provider(setting, &mut choice, id, provider, &saved[id]);
        if taken.with_context(|| format!("its provider `{id}`"))? {
            brokered.push(id);
        }
    }
    let model = setting
        .option(&["-m", "--model"])
        .or(config["model"].as_str());
    if let Some((id, _)) = model.and_then(|model| model.split_once('/')) {
        ensure!(
            brokered.contains(&id) && saved[id]["type"] != "oauth",
            "its model is of the provider `{id}`, and only providers with a key and an address are brokered; \
             set `provider.{id}.options.baseURL` and `apiKey` in opencode.json"
        );
    }
    Ok(choice)
}

/// Whether the owner's settings give this provider an address or a key.
fn take_provider(
    setting: &Setting,
    choice: &mut Choice,
    id: &str,
    provider: &Value,
    saved: &Value,
) -> Result<bool> {
    let edit = |path: &[&str], value: Value| {
        Edit::new(
            MANAGED,
            &[&["provider", id, "options"], path].concat(),
            value,
        )
    };
    let options = &provider["options"];
    let given = |name: &str| {
        options[name]
            .as_str()
            .map(|text| substituted(setting, text))
            .transpose()
    };
    let (named, key) = (given("baseURL")?, given("apiKey")?);
    let usual = USUAL
        .iter()
        .find(|(known, _)| *known == id)
        .map(|(_, url)| *url);
    let Some(url) = named.as_deref().or(usual.filter(|_| key.is_some())) else {
        return Ok(false);
    };
    let header = match provider["npm"]
        .as_str()
        .unwrap_or(id)
        .trim_start_matches("@ai-sdk/")
    {
        "anthropic" => "x-api-key",
        "google" => "x-goog-api-key",
        "azure" => "api-key",
        _ => "authorization",
    };
    let replaced = choice
        .offers
        .extract_if(.., |offer| Some(&*offer.url) == usual)
        .next();
    let mut offer = Offer {
        url: url.into(),
        named_by: named.as_ref().map(|_| "its baseURL".into()),
        routes: owned(&[
            "POST /chat/completions",
            "POST /responses",
            "POST /messages",
            "POST /models/*:generateContent",
            "POST /models/*:streamGenerateContent",
        ]),
        keys: replaced.map(|offer| offer.keys).unwrap_or_default(),
        setting: Some(edit(&["baseURL"], Value::Null)),
        ..Offer::default()
    };
    let key = key.or(saved["key"].as_str().map(Into::into));
    if let Some(key) = key.filter(|key| !key.trim().is_empty()) {
        let placeholder = offer.add_key(id, header, Proof::Value(key));
        choice.edits.push(edit(&["apiKey"], placeholder.into()));
    }
    for (name, value) in texts(&options["headers"]) {
        let shown = offer.add_header(name, &substituted(setting, value)?);
        choice.edits.push(edit(&["headers", name], shown.into()));
    }
    choice.offers.push(offer);
    Ok(true)
}

/// Replaces `{env:NAME}` and `{file:PATH}`.
fn substituted(setting: &Setting, text: &str) -> Result<String> {
    let mut parts = text.split('{');
    let mut whole = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let (inside, rest) = part.split_once('}').unwrap_or_default();
        match inside.split_once(':') {
            Some(("env", name)) => whole += &(std::env::var(name).unwrap_or_default() + rest),
            Some(("file", path)) => {
                let path = match path.strip_prefix("~/") {
                    Some(in_home) => setting.home.join(in_home),
                    None => setting.home.join(".config/opencode").join(path),
                };
                let text = crate::base::text::read(&path, settings::FILE_LIMIT)?;
                whole.extend([text.trim(), rest]);
            }
            _ => whole.extend(["{", part]),
        }
    }
    Ok(whole)
}
