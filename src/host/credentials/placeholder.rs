//! What stands for a credential in the cage.

/// A placeholder is not a secret, because only its own run's proxy replaces it. It is the same in
/// every run, since agents remember which key they were told to use.
pub fn placeholder(prefix: &str, name: &str) -> String {
    format!(
        "{prefix}blindado-placeholder-for-{}",
        name.to_lowercase().replace('_', "-")
    )
}
