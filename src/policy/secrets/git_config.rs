//! git config as the cage sees it: without tokens.

use std::collections::HashMap;

use anyhow::Result;

use super::shapes;
use crate::base::git_config::{self as config, Config, Entry};

/// The entry without its credential, or none if that is all it is.
pub fn scrub_entry(entry: &Entry) -> Option<Entry> {
    let has_credential = |text: &String| shapes::credentials(text).next().is_some();
    let mut clean = entry.clone();
    if entry.section == "branch" && entry.key == "merge" {
        return Some(clean);
    }
    clean.value = entry.value.as_deref().map(without_login);
    let is_secret = entry.key == "extraheader"
        || shapes::is_credential_name(&entry.key)
            && !entry.value.as_deref().is_none_or(shapes::is_plain)
        || clean.value.as_ref().is_some_and(has_credential)
        || clean
            .subsection
            .as_ref()
            .is_some_and(|name| without_login(name) != *name);
    (!is_secret).then_some(clean)
}

fn without_login(value: &str) -> String {
    let stripped = || {
        let (scheme, address) = value.split_once("://")?;
        if !scheme.ends_with("ssh") {
            shapes::url_credential(address)?;
        } else if !address.split_once('@')?.0.contains(':') {
            return None;
        }
        let authority = address.split('/').next()?;
        Some(format!(
            "{scheme}://{}",
            &address[authority.rfind('@')? + 1..]
        ))
    };
    stripped().unwrap_or_else(|| value.to_owned())
}

/// The text to show in place of a config file, if it holds a credential, even in a comment.
pub fn scrub(real: &[u8]) -> Result<Option<String>> {
    let config = Config::parse(real)?;
    let clean: Vec<_> = config.entries.iter().filter_map(scrub_entry).collect();
    let in_comment = || {
        let text = String::from_utf8_lossy(real);
        let mut comments = text.lines().filter_map(|line| line.split_once(['#', ';']));
        comments.any(|(_, comment)| shapes::credentials(comment).next().is_some())
    };
    Ok((clean != config.entries || in_comment()).then(|| config::render(&clean)))
}

/// The real file, with the changes that were made to its scrubbed copy. A credential stays only
/// with the entry that had it, so it cannot be led to another address.
pub fn restore(real: &[u8], edited: &[u8]) -> Result<Vec<u8>> {
    let (config, edited) = (Config::parse(real)?, Config::parse(edited)?);
    let mut unmatched = HashMap::new();
    for entry in &edited.entries {
        *unmatched.entry(entry).or_insert(0_usize) += 1;
    }
    let mut take = |entry: &Entry| {
        let count = unmatched.get_mut(entry).filter(|count| **count > 0);
        count.map(|count| *count -= 1).is_some()
    };
    let (mut text, mut done) = (Vec::new(), 0);
    for (entry, span) in config.entries.iter().zip(&config.spans) {
        if scrub_entry(entry).is_some_and(|shown| !take(&shown)) {
            text.extend_from_slice(real[done..span.start].trim_ascii_end());
            text.push(b'\n');
            done = span.end;
        }
    }
    text.extend_from_slice(&real[done..]);
    let added: Vec<_> = edited
        .entries
        .iter()
        .filter(|entry| take(entry))
        .cloned()
        .collect();
    if !added.is_empty() {
        text.extend((!text.ends_with(b"\n")).then_some(b'\n'));
        text.extend(config::render(&added).bytes());
    }
    Ok(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    const REAL: &str = "# mine\n[remote \"origin\"]\n\turl = https://me:hunter2@example.com/a\n\
        [http]\n\textraHeader = X: hunter2\n[github]\n\ttoken = hunter2\n\
        [url \"https://x:hunter2@example.com/\"]\n\tinsteadOf = a:\n[user]\n\tname = Ana\n";

    #[test]
    fn every_credential_is_removed() {
        let shown = scrub(REAL.as_bytes()).unwrap().unwrap();
        assert!(
            !shown.contains("hunter2") && shown.contains("https://example.com/a"),
            "{shown}"
        );
        assert!(
            scrub(b"[a]\n# url = https://me:pw@example.com\n")
                .unwrap()
                .is_some()
        );
        assert_eq!(
            scrub(b"[remote \"o\"]\nurl = ssh://git@example.com/a").unwrap(),
            None
        );
    }

    #[test]
    fn edits_return_to_the_real_file_and_move_no_credential() {
        let shown = scrub(REAL.as_bytes()).unwrap().unwrap();
        let restored = |edited: &str| {
            String::from_utf8(restore(REAL.as_bytes(), edited.as_bytes()).unwrap()).unwrap()
        };
        assert_eq!(restored(&shown), REAL);
        let renamed = restored(&shown.replace("Ana", "Eva"));
        assert!(
            renamed.contains("me:hunter2@") && renamed.contains("Eva") && !renamed.contains("Ana")
        );
        assert!(!restored(&shown.replace("example.com", "example.org")).contains("me:hunter2@"));
    }
}
