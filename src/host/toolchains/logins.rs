//! Private registries: the placeholder of a brokered credential, written where each tool looks
//! for its login.

use std::path::Path;

/// Origins, as in `https://registry.example.com`, each with its placeholder.
#[derive(Default)]
pub struct Logins(pub Vec<(String, String)>);

impl Logins {
    /// Adds them to settings from which the credentials were removed.
    pub fn add_to(&self, name: &Path, settings: String) -> String {
        let is = |endings: &[&str]| endings.iter().any(|ending| name.ends_with(ending));
        if self.0.is_empty() {
            settings
        } else if is(&[".npmrc"]) {
            self.in_npmrc(settings)
        } else if is(&[".cargo/config.toml", ".cargo/config"]) {
            self.in_cargo(&settings).unwrap_or(settings)
        } else if is(&["pip.conf", "uv.toml", "go/env", ".condarc"]) {
            self.in_addresses(settings)
        } else {
            settings
        }
    }

    /// The proxy supplies the user's name as well.
    pub fn in_addresses(&self, mut text: String) -> String {
        for (origin, placeholder) in &self.0 {
            let with_user = origin.replacen("://", &format!("://blindado:{placeholder}@"), 1);
            let places: Vec<_> = text.rmatch_indices(origin).map(|(at, _)| at).collect();
            for at in places {
                if is_at(&text[at..], origin) {
                    text.replace_range(at..at + origin.len(), &with_user);
                }
            }
        }
        text
    }

    fn in_npmrc(&self, mut settings: String) -> String {
        for (origin, placeholder) in &self.0 {
            let host = origin.split_once(':').unwrap_or_default().1;
            settings += &format!("\n{host}/:_authToken={placeholder}\n");
        }
        settings
    }

    fn in_cargo(&self, settings: &str) -> Option<String> {
        let mut table: toml::Table = settings.parse().ok()?;
        let registries = table.get_mut("registries")?.as_table_mut()?;
        for registry in registries
            .iter_mut()
            .filter_map(|(_, one)| one.as_table_mut())
        {
            let index = registry.get("index").and_then(toml::Value::as_str);
            let index = index.unwrap_or_default().trim_start_matches("sparse+");
            if let Some((_, placeholder)) = self.0.iter().find(|(origin, _)| is_at(index, origin)) {
                registry.insert("token".into(), placeholder.as_str().into());
                registry.insert("credential-provider".into(), "cargo:token".into());
            }
        }
        Some(table.to_string())
    }
}

/// Whether the text starts with an address at this origin, and not at a longer name or another port.
fn is_at(text: &str, origin: &str) -> bool {
    let goes_on = |c: char| c.is_alphanumeric() || ".-_:".contains(c);
    (text.strip_prefix(origin)).is_some_and(|rest| !rest.starts_with(goes_on))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_credentials_own_origin_gets_its_placeholder() {
        let logins = Logins(vec![("https://a.test".into(), "P".into())]);
        let others = "https://a.test.b.test/ https://a.test:8443/ http://a.test/";
        assert_eq!(
            logins.in_addresses(format!("https://a.test/x,{others},https://a.test")),
            format!("https://blindado:P@a.test/x,{others},https://blindado:P@a.test")
        );
    }
}
