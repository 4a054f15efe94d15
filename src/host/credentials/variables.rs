//! The owner's variables as an agent sees them: those that are exported, and those in its own files.

#[derive(Clone, Default)]
pub struct Variables {
    /// These win over the exported ones. Of two with one name, the first counts.
    pub over: Vec<(String, String)>,
    /// These give way to the exported ones.
    pub under: Vec<(String, String)>,
}

impl Variables {
    /// An empty value counts as none.
    pub fn get(&self, name: &str) -> Option<String> {
        let among = |all: &[(String, String)]| {
            let (_, value) = all.iter().find(|(known, _)| known == name)?;
            Some(value.clone())
        };
        let value = among(&self.over).or_else(|| std::env::var(name).ok());
        (value.or_else(|| among(&self.under))).filter(|value| !value.trim().is_empty())
    }

    pub fn first(&self, names: &[&str]) -> Option<String> {
        names.iter().find_map(|name| self.get(name))
    }

    /// All whose names start so.
    pub fn starting(&self, start: &str) -> std::collections::BTreeMap<String, String> {
        let exported = std::env::vars_os().filter_map(|(name, _)| name.into_string().ok());
        let own = self
            .over
            .iter()
            .chain(&self.under)
            .map(|(name, _)| name.clone());
        let names = exported.chain(own).filter(|name| name.starts_with(start));
        names
            .filter_map(|name| Some((name.clone(), self.get(&name)?)))
            .collect()
    }

    pub fn is_on(&self, name: &str) -> bool {
        let value = self.get(name).unwrap_or_default().trim().to_lowercase();
        ["1", "true", "yes", "on"].contains(&value.as_str())
    }
}
