//! aider's keys: in `.env` files, and in its own settings.

use anyhow::Result;

use super::{Choice, Setting};
use crate::host::agents::settings;
use crate::host::credentials::Variables;

pub fn choose(setting: &Setting) -> Result<Choice> {
    let own = settings::read_optional(&setting.home.join(".aider.conf.yml"))?;
    let mut over = in_settings(&own.unwrap_or_default());
    for folder in [setting.project, setting.home] {
        over.extend(setting.dotenv(&folder.join(".env"))?);
    }
    let under = Vec::new();
    let mut variables = Variables { over, under };
    // Each of its options has a variable too, which wins.
    for name in ["OPENAI_API_BASE", "OPENAI_API_KEY", "ANTHROPIC_API_KEY"] {
        let option = format!("--{}", name.to_lowercase().replace('_', "-"));
        let given = setting
            .option(&[&option])
            .filter(|_| name.ends_with("BASE"))
            .map(Into::into);
        if let Some(value) = given.or_else(|| variables.get(&format!("AIDER_{name}"))) {
            variables.over.insert(0, (name.into(), value));
        }
    }
    Ok(setting.usual(variables))
}

/// The variables that its YAML settings stand for.
fn in_settings(text: &str) -> Vec<(String, String)> {
    let (mut found, mut key) = (Vec::new(), "");
    for line in text.lines().map(str::trim) {
        let line = line.split(" #").next().unwrap_or(line);
        let values = match (line.strip_prefix("- "), line.split_once(':')) {
            (Some(item), _) => item,
            (None, Some((name, values))) if !name.starts_with('#') => {
                key = name;
                values
            }
            _ => continue,
        };
        for value in values
            .split(',')
            .map(|one| one.trim_matches([' ', '[', ']', '"', '\'']))
        {
            let (name, value) = match (key, value.split_once('=')) {
                ("api-key", Some((provider, value))) => (format!("{provider}_API_KEY"), value),
                ("set-env", Some((name, value))) => (name.to_owned(), value),
                ("anthropic-api-key" | "openai-api-key" | "openai-api-base", _) => {
                    (key.replace('-', "_"), value)
                }
                _ => continue,
            };
            found.push((name.to_uppercase(), value.to_owned()));
        }
    }
    found
}

#[cfg(test)]
mod tests {
    #[test]
    fn each_spelling_of_a_key_is_found() {
        let text = "#openai-api-key: no\r\nanthropic-api-key: 'a' # mine\r\napi-key:\n  - gemini=g\nset-env: [OPENAI_BASE_URL=http://x]\nread:\n- a=b";
        let found = Vec::from_iter(
            super::in_settings(text)
                .iter()
                .map(|(name, value)| format!("{name}={value}")),
        );
        assert_eq!(
            found,
            [
                "ANTHROPIC_API_KEY=a",
                "GEMINI_API_KEY=g",
                "OPENAI_BASE_URL=http://x"
            ]
        );
    }
}
