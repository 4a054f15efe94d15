//! The owner's variables in a server's definition, and the values that must not reach the agent.

use std::collections::BTreeMap;

use anyhow::{Context, Result};

use crate::workers::mcp::Redactor;

const TELLING_WORDS: [&str; 7] = [
    "TOKEN",
    "KEY",
    "SECRET",
    "PASS",
    "AUTH",
    "CREDENTIAL",
    "COOKIE",
];

/// Replaces `${NAME}` and `${NAME:-default}`, as Claude Code does.
pub fn expand(text: &str) -> Result<String> {
    expand_with(text, |name| std::env::var(name).ok())
}

fn expand_with(mut text: &str, mut variable: impl FnMut(&str) -> Option<String>) -> Result<String> {
    let mut expanded = String::new();
    while let Some((before, rest)) = text.split_once("${")
        && let Some((inside, after)) = rest.split_once('}')
    {
        let (name, default) = inside.split_once(":-").unzip();
        let name = name.unwrap_or(inside);
        let value = variable(name).or(default.map(str::to_owned));
        expanded += before;
        expanded += &value.with_context(|| format!("the variable {name} is not set"))?;
        text = after;
    }
    Ok(expanded + text)
}

/// Expands a server's definition, and gathers the credentials in it, which the server might repeat.
#[derive(Default)]
pub struct Expander(pub Redactor);

impl Expander {
    /// Expands variables or headers, and remembers those whose names tell of a credential.
    pub fn expand_table(
        &mut self,
        table: &BTreeMap<String, String>,
    ) -> Result<Vec<(String, String)>> {
        let mut expanded = Vec::new();
        for (name, value) in table {
            let value = self.expand(value)?;
            self.consider(name, &value);
            expanded.push((name.clone(), value));
        }
        Ok(expanded)
    }

    /// Expands a value, an argument or an address, and remembers the credentials in it.
    pub fn expand(&mut self, text: &str) -> Result<String> {
        let expanded = expand_with(text, |name| {
            let value = std::env::var(name).ok()?;
            self.consider(name, &value);
            Some(value)
        })?;
        if let Ok(url) = url::Url::parse(&expanded) {
            self.0.remember(url.password().unwrap_or(""));
            (url.query_pairs()).for_each(|(name, value)| self.consider(&name, &value));
        }
        Ok(expanded)
    }

    fn consider(&mut self, name: &str, value: &str) {
        let name = name.to_uppercase();
        let is_path = value.starts_with('/') && std::path::Path::new(value).exists();
        if TELLING_WORDS.iter().any(|word| name.contains(word)) && !is_path {
            self.0
                .remember(value.strip_prefix("Bearer ").unwrap_or(value));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn variables_are_expanded_once_and_a_missing_one_is_named() {
        let expand = |text| expand_with(text, |name| (name == "A").then(|| "${B}".into()));
        assert_eq!(expand("x${A}${B:-y}$A${").unwrap(), "x${B}y$A${");
        assert!(expand("${B}").unwrap_err().to_string().contains("B is not"));
    }

    #[test]
    fn credentials_are_hidden_and_settings_are_not() {
        let table = [
            ("Authorization", "Bearer 0123456789"),
            ("DATABASE", "postgres://app:abcdefghij@db.example/app"),
            ("REGION", "eu-west-1a"),
        ];
        let mut credentials = Expander::default();
        let table = table.map(|(name, value)| (name.into(), value.into()));
        credentials.expand_table(&table.into()).unwrap();
        credentials
            .expand("https://a.example/?apiKey=klmnopqrst&region=eu-west-1a")
            .unwrap();
        assert_eq!(
            credentials
                .0
                .hide(b"0123456789 abcdefghij klmnopqrst eu-west-1a".into()),
            b"********** ********** ********** eu-west-1a"
        );
    }
}
