//! Whether a file is a secret by what it holds, whatever its name.
//!
//! The rule sets of secret scanners look for the tokens of known services, and report anything in doubt to a
//! person. Here most finds are plain passwords in settings, and each false one breaks somebody's tests.

use std::path::Path;

use super::{decode, keys, shapes};

/// Only so much of a file is searched.
pub const SEARCHED: u64 = 128 << 10;

/// A shorter value is not taken for a credential.
const SHORTEST: usize = 6;

const CERTIFICATE: &str = "-----BEGIN CERTIFICATE-----";
const SOURCES: &str = "asm astro bazel bzl c cc cjs clj cpp cs css cts cxx d dart el elm erl ex exs f90 go graphql groovy h hpp hs htm html \
    java jl js jsx kt kts less lua m mjs ml mli mm mts nim php pl pm proto py pyi r rb rs sass scala scss sol svelte swift ts tsx v vue zig";
/// Formats in which nobody keeps a credential by hand.
const OPAQUE: &str = "7z a avif bmp bz2 class db dll docx dylib eot exe gif gz ico idx jar jpeg jpg lock map mo mov mp3 mp4 npy o obj ogg otf \
    pack parquet pdf png po pot pptx pyc rlib snap so sqlite sqlite3 sum svg tar tgz tiff ttf wasm wav webm webp whl woff woff2 xlsx xz zip zst";
const PROSE: &str = "adoc md mdx org rst tex";
const TELLING: [&str; 11] = [
    "secret",
    "credential",
    "creds",
    "passw",
    "token",
    "key",
    "config",
    "conf",
    "setting",
    "env",
    "auth",
];
const SAMPLES: &str = "__fixtures__ __mocks__ __snapshots__ __tests__ demo dist doc docs e2e example examples fixture fixtures i18n lang locale locales \
    mock mocks sample samples schema schemas spec specs template templates test testdata testing tests tmpl translations";
/// What a database in a developer's container has for a password.
const WEAK: &str = "123456 12345678 admin app dev development guest local minio minioadmin mysql pass passwd password password123 postgres \
    rabbitmq redis root secret test testing user";
/// Beside the names that hold a credential anywhere, these do in a file of settings.
const MORE_NAMES: [&str; 9] = [
    "pwd",
    "key",
    "salt",
    "psk",
    "pw",
    "dsn",
    "signature",
    "sas",
    "webhook",
];
const WEBHOOKS: [&str; 4] = [
    "hooks.slack.com/services/T",
    "discord.com/api/webhooks/",
    "webhook.office.com/webhookb2/",
    "api.telegram.org/bot",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Evidence {
    None,
    /// A credential's name with a value that a person may have chosen.
    Password,
    /// A private key, a service's token, or a random value under a credential's name.
    Certain,
}

pub(super) fn among(word: &str, list: &str) -> bool {
    list.split_ascii_whitespace()
        .any(|one| one.eq_ignore_ascii_case(word))
}

fn extension(name: &str) -> &str {
    name.rsplit_once('.').map_or("", |(_, end)| end)
}

pub fn has_telling_name(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    TELLING.iter().any(|word| name.contains(word))
}

pub fn is_source(name: &str) -> bool {
    among(extension(name), SOURCES)
}

/// Whether a file is searched even if git tracks it. Source code is if its name speaks of settings.
pub fn is_worth_searching(name: &str) -> bool {
    let end = extension(name);
    !among(end, OPAQUE) && !name.contains("-lock.") && (!is_source(name) || has_telling_name(name))
}

/// Whether a path below the project is that of a test's data, an example or a translation.
pub fn is_sample(relative: &Path) -> bool {
    let text = relative.to_string_lossy();
    let (folders, name) = text.rsplit_once('/').unwrap_or(("", &text));
    folders.split('/').any(|folder| among(folder, SAMPLES))
        || name
            .split(['.', '-', '_'])
            .any(|part| among(part, SAMPLES) && part != "doc")
}

/// Whether a sample that git does not track yet is still more likely to be a project's than the owner's.
pub fn is_fixture(relative: &Path) -> bool {
    let text = relative.to_string_lossy();
    let (folders, name) = text.rsplit_once('/').unwrap_or(("", &text));
    let is_samples = |folder: &str| among(folder, SAMPLES) && !among(folder, "doc docs");
    folders.split('/').any(is_samples)
        || name
            .split(['.', '-', '_'])
            .any(|part| among(part, "dist example sample template tmpl"))
        || is_source(name) && is_sample(name.as_ref())
}

/// `relative` is the file's path below the project.
pub fn examine(relative: &Path, bytes: &[u8]) -> Evidence {
    let (name, text) = (
        relative.file_name().unwrap_or_default().to_string_lossy(),
        decode(bytes),
    );
    if text.contains('\0') {
        return if keys::is_store(bytes) {
            Evidence::Certain
        } else {
            Evidence::None
        };
    }
    let is_code = is_source(&name);
    let is_prose = among(extension(&name), PROSE) && !has_telling_name(&name);
    if keys::has_private_block(&text)
        || WEBHOOKS
            .iter()
            .any(|start| text.split(start).skip(1).any(has_random_end))
    {
        return Evidence::Certain;
    }
    // The comments in a bundle of certificates speak of keys and serial numbers.
    let is_bundle = among(extension(&name), "cer crt pem") && text.contains(CERTIFICATE);
    let text = without_certificates(&text);
    let mut evidence = by_form(relative, &text);
    if !is_bundle && super::nearby::has_credential(&relative.to_string_lossy(), &text, is_code) {
        evidence = evidence.max(Evidence::Password);
    }
    for line in text.lines().filter(|line| line.len() <= 16 << 10) {
        let found = shapes::credentials(line).map(|at| {
            (
                &line[at.clone()],
                line[..at.start].ends_with(['"', '\'']) || line[..at.start].contains("://"),
            )
        });
        for (value, is_literal) in found.chain(other_settings(line)) {
            let weight = match weigh(value) {
                _ if shapes::is_token(value)
                    && !shapes::is_placeholder(value)
                    && is_mixed(value) =>
                {
                    Evidence::Certain
                }
                _ if is_code && !is_literal => Evidence::None,
                Evidence::Password if is_prose || is_code && !has_telling_name(&name) => {
                    Evidence::None
                }
                weight => weight,
            };
            evidence = evidence.max(weight);
        }
    }
    evidence
}

/// Their base64 looks like a key, and is none.
fn without_certificates(text: &str) -> String {
    let is_base64 = |c: char| c.is_ascii_alphanumeric() || "+/=\r\n".contains(c);
    let mut parts = text.split(CERTIFICATE);
    let first = parts.next();
    let others = parts.map(|part| part.trim_start_matches(is_base64));
    first.into_iter().chain(others).collect()
}

/// Files that are a credential as a whole, and tables of them.
fn by_form(relative: &Path, text: &str) -> Evidence {
    let path = relative.to_string_lossy().to_ascii_lowercase();
    let speaks = [
        "secret",
        "passw",
        "token",
        "key",
        "cred",
        "recovery",
        "seed",
        "mnemonic",
        "backup-code",
        "backup_code",
        "cookie",
    ]
    .iter()
    .any(|word| path.contains(word));
    let (whole, first) = (
        text.trim(),
        text.lines().next().unwrap_or_default().to_ascii_lowercase(),
    );
    let words = || whole.split_whitespace();
    let is_phrase = matches!(words().count(), 12 | 24)
        && words().all(|word| {
            (3..=8).contains(&word.len()) && word.bytes().all(|b| b.is_ascii_lowercase())
        });
    let is_codes = (4..=32).contains(&words().count())
        && words().all(|word| word.len() >= 8 && word.contains(|c: char| c.is_ascii_digit()));
    let is_alone =
        words().count() == 1 && whole.len() <= 4096 && !whole.starts_with(['{', '[', '<', '#']);
    let is_table = text.lines().count() > 1
        && first.contains([',', ';', '\t'])
        && first.len() < 500
        && [".csv", ".tsv"].iter().any(|end| path.ends_with(end))
        && first
            .split([',', ';', '\t'])
            .map(|column| column.trim_matches('"').replace(' ', "_"))
            .any(|column| column != "token" && shapes::is_credential_name(&column));
    let is_known_form = text.starts_with("# Netscape HTTP Cookie File")
        || text.lines().any(|line| line.starts_with("machine "))
            && words().any(|word| word == "login")
            && words().any(|word| word == "password")
            && words().count() < 200
        || text.lines().take(50).any(|line| {
            line.split(':').count() == 5
                && line
                    .split(':')
                    .nth(1)
                    .is_some_and(|port| port == "*" || port == "5432")
        })
        || text.lines().take(50).any(|line| {
            [":$apr1$", ":$2y$", ":$2b$", ":$6$", ":$y$"]
                .iter()
                .any(|hash| line.contains(hash))
        });
    match () {
        () if speaks && is_alone && !path.ends_with(".pub") => weigh(whole),
        () if speaks && (is_phrase || is_codes) || is_table || is_known_form => Evidence::Password,
        () => Evidence::None,
    }
}

/// Settings in the forms that [`shapes::credentials`] does not know: a call's two arguments, an arrow, an
/// element or its attributes, and a name and a value with a space between. Each says if its value is quoted.
fn other_settings(line: &str) -> impl Iterator<Item = (&str, bool)> {
    let is_gap = |c: char| c.is_whitespace() || !c.is_alphanumeric() && "\"'<>(),;=:[]".contains(c);
    let is_filler = |word: &str| {
        ["", "value", "string", "text"]
            .iter()
            .any(|one| one.eq_ignore_ascii_case(word))
    };
    let mut words = line
        .split(is_gap)
        .filter(move |word| !is_filler(word))
        .peekable();
    let is_short = line.split_whitespace().nth(3).is_none();
    std::iter::from_fn(move || {
        loop {
            let (name, value) = (words.next()?, *words.peek()?);
            let start = |word: &str| word.as_ptr().addr() - line.as_ptr().addr();
            let between = &line[start(name) + name.len()..start(value)];
            let is_set = between.contains(['"', '\'', '>', '=', ':'])
                && !between.contains('<')
                && !between.trim_end().ends_with([',', ';'])
                || is_short && start(name) == line.len() - line.trim_start().len();
            if !is_set || value.len() < SHORTEST {
                continue;
            }
            let last = name
                .rsplit(['_', '.', '-'])
                .next()
                .unwrap_or(name)
                .to_ascii_lowercase();
            let is_sure = shapes::is_credential_name(name) || ["pwd", "psk"].contains(&&*last);
            let is_possible = MORE_NAMES.iter().any(|end| last.ends_with(end))
                && !shapes::is_public(name)
                && is_random(value)
                && !is_identifier(value);
            if (is_sure || is_possible) && !name.starts_with('/') && !shapes::is_plain(value) {
                return Some((value, between.ends_with(['"', '\''])));
            }
        }
    })
}

fn weigh(value: &str) -> Evidence {
    let is_reference = value
        .starts_with(['$', '%', '{', '<', '@', '!', '&', '*', '/', '~', '.', '('])
        || value.contains(['(', ' ', '['])
        || value.contains("${")
        || value.contains("{{")
        || value.contains("://")
        || [
            "env:", "vault:", "file:", "op:", "arn:", "ENC", "sha256-", "sha512-",
        ]
        .iter()
        .any(|start| value.starts_with(start));
    let has_digit_or_sign =
        value.contains(|c: char| c.is_ascii_digit() || "!#$%&*+?@^".contains(c));
    match () {
        () if value.len() < SHORTEST
            || is_reference
            || among(value, WEAK)
            || shapes::is_placeholder(value)
            || is_version(value)
            || value.contains(['.', '-']) && value.trim_end_matches('}').parse::<f64>().is_ok() =>
        {
            Evidence::None
        }
        () if is_random(value) => Evidence::Certain,
        // Words with hyphens or underscores between them are names of things.
        () if has_digit_or_sign || value.len() >= 20 && value.matches('-').count() >= 3 => {
            Evidence::Password
        }
        () if value.len() >= 12 && value.bytes().all(|b| b.is_ascii_lowercase()) => {
            Evidence::Password
        }
        () => Evidence::None,
    }
}

fn is_version(value: &str) -> bool {
    value
        .trim_start_matches(['^', '>', '=', 'v'])
        .split(['-', '+'])
        .next()
        .is_some_and(|start| {
            start.contains('.')
                && start
                    .bytes()
                    .all(|b| b.is_ascii_digit() || b".x".contains(&b))
        })
}

/// A hash or a UUID under a name such as `key` is more often the name of something.
pub(super) fn is_identifier(value: &str) -> bool {
    value.len() == 36 && value.matches('-').count() == 4
        || value.contains(['.', '\\'])
        || value.matches(['-', '_']).count() > 3
}

/// How often the kind of character changes, in hundredths.
pub(super) fn churn(value: &str) -> usize {
    let kind = |byte: &u8| {
        (
            byte.is_ascii_digit(),
            byte.is_ascii_uppercase(),
            byte.is_ascii_lowercase(),
        )
    };
    let changes = value
        .as_bytes()
        .windows(2)
        .filter(|pair| kind(&pair[0]) != kind(&pair[1]))
        .count();
    changes * 100 / value.len().max(1)
}

fn is_mixed(value: &str) -> bool {
    churn(value) >= 15
}

pub(super) fn is_random(value: &str) -> bool {
    value.len() >= 16
        && churn(value) >= 33
        && value.bytes().filter(u8::is_ascii_digit).count() > usize::from(value.len() < 24)
}

fn has_random_end(address: &str) -> bool {
    let address = address
        .split(|c: char| c.is_whitespace() || "\"'".contains(c))
        .next()
        .unwrap_or_default();
    address.split(['/', ':']).any(is_random)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[cfg_attr(not(fuzzing), test)]
    fn fuzz_files_that_may_be_secret() {
        let samples = [
            "define('DB_PASSWORD', 'x7Gq2LmP9vTz4RbN');",
            "<add key=\"ApiKey\" value=\"añ0\"/>\nrequirepass hunter22",
        ];
        crate::base::fuzz::text(3000, &samples, |text| {
            examine("secrets/a.conf".as_ref(), text.as_bytes()) != Evidence::None
        });
    }
    crate::base::fuzz::target!(fuzz_files_that_may_be_secret);
}
