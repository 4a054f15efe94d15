//! Credentials in no known syntax: a word that looks like one, close to a word that speaks of one.

use memchr::memmem::Finder;

use super::content::{churn, is_identifier, is_random};
use super::shapes;

/// Parts of words that announce a credential.
const HINTS: &str = "passw passphrase pwd secret token apikey api_key api-key _key accesskey licensekey credential login bearer \
    identified securestring sshpass psk dockerconfigjson accounts _bot webhook hooks. connect( connection(";
/// Whole words that do.
const WORDS: &str = "auth key pass pw pin -u -p -P --user user client";
/// With one of these on its line, a random word is no secret.
const PUBLIC: &str = "sha1 sha256 sha384 sha512 md5sum hash integrity checksum digest fingerprint public pubkey revision commit";
const SPEAKING_NAMES: &str = "login user account auth vpn passw secret cred token access";
const SMALL_FILE: usize = 2 << 10;

fn has_any(text: &str, parts: &str) -> bool {
    parts
        .split_ascii_whitespace()
        .any(|part| text.contains(part))
}

fn is_gap(c: char) -> bool {
    c.is_whitespace() || !c.is_alphanumeric() && "\"'`<>(),;=:|[]{}".contains(c)
}

/// In code, only a quoted word counts.
pub fn has_credential(path: &str, text: &str, is_code: bool) -> bool {
    let name = path.rsplit('/').next().unwrap_or(path).to_ascii_lowercase();
    if has_any(&name, "checksum sums") {
        return false;
    }
    let is_announced_by_name = text.len() <= SMALL_FILE && has_any(&name, SPEAKING_NAMES);
    let mut is_announced_above = false;
    let hints = Vec::from_iter(HINTS.split_ascii_whitespace().map(Finder::new));
    let words = Vec::from_iter(WORDS.split_ascii_whitespace());
    let is_hint = |word: &str| words.iter().any(|one| one.eq_ignore_ascii_case(word));
    for line in text.lines().filter(|line| line.len() <= 4 << 10) {
        let lower = line.to_ascii_lowercase();
        // A line of base64 has every short hint in it sooner or later.
        let is_blob = line.len() >= 60 && !line.trim().trim_end_matches('=').contains(is_gap);
        let announces = !is_blob
            && hints
                .iter()
                .any(|hint| hint.find(lower.as_bytes()).is_some())
            || line.split(is_gap).any(is_hint);
        let is_near = announces || is_announced_above || is_announced_by_name;
        // The head of a table speaks for all its rows.
        is_announced_above = announces || is_announced_above && line.starts_with('|');
        if !is_near || has_any(&lower, PUBLIC) {
            continue;
        }
        let is_quoted = |word: &&str| {
            line[..word.as_ptr().addr() - line.as_ptr().addr()].ends_with(['"', '\'', ':'])
        };
        let mut words = line
            .split(is_gap)
            .filter(|word| !is_code || is_quoted(word));
        let is_passwords = has_any(&lower, "passw sshpass pwd identified");
        if words.any(|word| looks_like_one(word, is_passwords) && !shapes::is_placeholder(word))
            || !is_code && has_phrase(&lower)
        {
            return true;
        }
    }
    false
}

/// Right beside the word "password", a chosen one needs no sign in it.
fn looks_like_one(word: &str, is_passwords: bool) -> bool {
    let has = |kind: fn(&u8) -> bool| word.as_bytes().iter().any(kind);
    let has_both_cases = has(u8::is_ascii_lowercase) && has(u8::is_ascii_uppercase);
    let is_chosen = (8..=40).contains(&word.len())
        && has_both_cases
        && has(u8::is_ascii_digit)
        && (is_passwords && word.ends_with(|c: char| c.is_ascii_digit())
            || word.contains(['!', '#', '$', '%', '&', '*', '+', '?', '@', '^']))
        && !word.contains(['/', '.', '\\'])
        && !word.starts_with(['$', '%', '&', '#', '@']);
    // Of an address, only the end can be a credential.
    let word = if word.starts_with("//") {
        word.rsplit('/').next().unwrap_or(word)
    } else {
        word
    };
    let is_drawn = (16..=1000).contains(&word.len())
        && (word.len() >= 20 && is_random(word) || has_both_cases && churn(word) >= 50)
        && word.matches('/').count() * 10 < word.len()
        && !is_identifier(word);
    is_chosen || is_drawn
}

/// A passphrase has spaces, which no other credential has.
fn has_phrase(line: &str) -> bool {
    shapes::assignment(line).is_some_and(|(name, value)| {
        (name.ends_with("psk") || name.ends_with("passphrase"))
            && value.len() >= 12
            && !value.contains(['$', '{', '<', '('])
    })
}
