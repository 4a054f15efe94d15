//! What credentials look like in text. Every search takes time in proportion to the text.

use std::ops::Range;

/// How the tokens of well-known services begin.
const PREFIXES: &[&str] = &[
    "sk-",
    "sk_live_",
    "rk_live_",
    "whsec_",
    "ghp_",
    "gho_",
    "ghu_",
    "ghs_",
    "ghr_",
    "github_pat_",
    "glpat-",
    "xoxb-",
    "xoxp-",
    "xoxa-",
    "xapp-",
    "AKIA",
    "ASIA",
    "AIza",
    "ya29.",
    "npm_",
    "pypi-",
    "hf_",
    "dop_v1_",
    "SG.",
    "hvs.",
    "hvb.",
    "gsk_",
    "xai-",
    "r8_",
    "pplx-",
    "glrt-",
    "gldt-",
    "glsa_",
    "shpat_",
    "sq0atp-",
    "dckr_pat_",
    "dp.st.",
    "lin_api_",
    "ntn_",
    "sbp_",
    "sntrys_",
    "tskey-",
    "GOCSPX-",
    "PMAK-",
    "ATATT",
    "pul-",
    "sqp_",
    "squ_",
    "sqa_",
    "eyJ",
];

/// How the names of credentials end, in lower case and without separators.
const NAMES: &[&str] = &[
    "token",
    "secret",
    "password",
    "passwd",
    "passphrase",
    "pass",
    "apikey",
    "accesskey",
    "secretkey",
    "privatekey",
    "accountkey",
    "signingkey",
    "encryptionkey",
    "masterkey",
    "keybase",
    "keydata",
    "auth",
    "authident",
    "authorization",
    "credential",
    "credentials",
    "cookie",
];

/// What people write where a real value is still to come.
const PLACEHOLDERS: &[&str] = &[
    "example",
    "changeme",
    "change-me",
    "change_me",
    "placeholder",
    "your-",
    "your_",
    "dummy",
    "redacted",
    "xxxx",
    "****",
    "...",
    "todo",
];

fn is_word(c: char) -> bool {
    c.is_ascii_alphanumeric() || "_-.".contains(c)
}

/// Where `part`, a slice of `text`, is.
fn span(text: &str, part: &str) -> Range<usize> {
    let start = part.as_ptr().addr() - text.as_ptr().addr();
    start..start + part.len()
}

/// Where the credentials in `text` are; the ranges may overlap.
pub fn credentials(text: &str) -> impl Iterator<Item = Range<usize>> {
    let words = text.split(|c| !is_word(c)).filter(|word| !word.is_empty());
    let mut examined = 0;
    let found = words.filter_map(move |word| {
        let at = span(text, word);
        if at.start < examined {
            return None;
        }
        let rest = &text[at.end..];
        let value = match rest.strip_prefix("://") {
            Some(address) => url_credential(address),
            None if is_token(word) => Some(word),
            None => named_value(word, rest),
        }?;
        examined = span(text, value).end;
        Some(value)
    });
    found
        .filter(|value| !is_plain(value))
        .map(move |value| span(text, value))
}

pub fn is_token(word: &str) -> bool {
    word.len() >= 20
        && (!word.starts_with("eyJ") || word.contains('.'))
        && PREFIXES.iter().any(|prefix| word.starts_with(prefix))
        && word.contains(|c: char| c.is_ascii_digit() || c.is_ascii_uppercase())
}

pub fn is_credential_name(name: &str) -> bool {
    let letters = name.bytes().filter(u8::is_ascii_alphanumeric);
    let letters = Vec::from_iter(letters.map(|b| b.to_ascii_lowercase()));
    name.ends_with("_KEY") && !is_public(name)
        || NAMES.iter().any(|end| letters.ends_with(end.as_bytes()))
}

/// The value after a credential's name: `name=value`, `"name": "value"`, `--name value`.
fn named_value<'a>(name: &str, rest: &'a str) -> Option<&'a str> {
    // Our own flag takes a path, and remedies have to show it.
    let is_option = (name.starts_with("--") && name != "--allow-secret") || name == "Bearer";
    let rest = rest.trim_start_matches(['"', '\'', '\\']);
    let value = match rest
        .trim_start_matches([' ', '\t'])
        .strip_prefix(['=', ':'])
    {
        Some(value) if !value.starts_with(['=', ':']) => value,
        None if is_option && rest.starts_with(' ') && !rest.starts_with(" -") => rest,
        _ => return None,
    };
    (name == "Bearer" || is_credential_name(name)).then_some(())?;
    let value = value.trim_start_matches([' ', '\t', '\\']);
    if let Some(quote) = value.chars().next().filter(|c| "\"'".contains(*c)) {
        return value[1..].split([quote, '\n']).next();
    }
    let scheme = ["Bearer ", "bearer ", "Basic ", "basic ", "token "];
    let value = scheme
        .iter()
        .find_map(|word| value.strip_prefix(word))
        .unwrap_or(value);
    value
        .split(|c: char| c.is_whitespace() || "\"'&,;".contains(c))
        .next()
}

/// The password in what follows `://`, or a user name long enough to be a token.
pub fn url_credential(address: &str) -> Option<&str> {
    let authority = address
        .split(|c: char| c.is_whitespace() || "/\"".contains(c))
        .next()?;
    let (user, _) = authority.rsplit_once('@')?;
    match user.split_once(':') {
        Some((token, "" | "x-oauth-basic")) => Some(token),
        Some((_, password)) => Some(password),
        None => Some(user).filter(|user| user.len() >= 20),
    }
}

/// The name and value of a line such as `export NAME="value"` or `"name": "value",`.
pub fn assignment(line: &str) -> Option<(&str, &str)> {
    let (name, value) = line.split_once('=').or_else(|| line.split_once(": "))?;
    let value = value.trim();
    let value = match value.chars().next() {
        Some(quote @ ('"' | '\'')) => value[1..].split(quote).next()?,
        _ => value.split(" #").next()?.trim_end(),
    };
    Some((name.trim(), value))
}

/// Whether a value is empty, a switch, a short number or a reference to a variable.
pub fn is_plain(value: &str) -> bool {
    let words = [
        "true",
        "false",
        "null",
        "none",
        "yes",
        "no",
        "localhost",
        "{",
        "[",
    ];
    let is_variable = |name: &str| {
        name.starts_with(['{', '(']) || name.bytes().all(|b| b.is_ascii_uppercase() || b == b'_')
    };
    value.len() <= 3 && value.bytes().all(|byte| !byte.is_ascii_alphabetic())
        || value.parse::<u16>().is_ok()
        || value.parse::<std::net::IpAddr>().is_ok()
        || words.iter().any(|word| value.eq_ignore_ascii_case(word))
        || value.strip_prefix('$').is_some_and(is_variable)
        || value.starts_with("{{")
}

/// Whether a value is a stand-in, or a token that a service issues for tests.
pub fn is_placeholder(value: &str) -> bool {
    let value = value.to_ascii_lowercase();
    let mut parts = value.split(['_', '-']);
    value.starts_with('<')
        || PLACEHOLDERS.iter().any(|word| value.contains(word))
        || parts.any(|part| part == "test")
}

/// Names of values that a build copies into public code on purpose.
pub fn is_public(name: &str) -> bool {
    let name = name.to_ascii_uppercase();
    ["PUBLIC", "PUBLISHABLE"]
        .iter()
        .any(|word| name.contains(word))
        || name.ends_with("_ID")
}
