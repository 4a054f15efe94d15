//! What the cage sees of a `.env` file: every key, and the values that are plainly harmless.

use std::path::Path;

use url::Url;

use super::{decode, dotenv, is_credential_name};
use crate::policy::{Grant, Policy};

const HEADING: &str = "# blindado hides this file's secrets. Its owner can show a key with `blindado allow --dev FILE:KEY`.\n";
/// The words in a name that make a number harmless. A number under any other name may be a PIN.
const NUMBERS: &str = "PORT TIMEOUT TTL INTERVAL DELAY RETRIES WORKERS THREADS CONCURRENCY MAX MIN LIMIT SIZE DEBUG ENABLE ENABLED DISABLE DISABLED VERBOSE";
const PLACES: &str = "URL URI HOST HOSTNAME ORIGIN ENDPOINT ADDR ADDRESS BIND SERVER";
const WORDS: &str = "true false yes no on off development dev local test testing staging production prod trace debug info \
    warn warning error fatal silent json text pretty utc";
const LOCAL: [&str; 4] = ["localhost", "127.0.0.1", "0.0.0.0", "[::1]"];

pub fn is_dotenv(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    name.starts_with(".env.") || name.ends_with(".env") || name == ".dev.vars"
}

pub fn placeholder(key: &str) -> String {
    format!("blindado-placeholder-{key}")
}

impl Policy {
    pub fn is_for_development(&self, path: &Path, key: Option<&str>) -> bool {
        self.granted.iter().any(|grant| {
            matches!(grant, Grant::Development { file, key: marked }
                if self.subject.project.join(file) == path && (marked.is_none() || marked.as_deref() == key))
        })
    }

    /// Whether the cage has something to read in the place of this secret file.
    pub fn has_stand_in(&self, path: &Path) -> bool {
        path.starts_with(&self.subject.project) && is_dotenv(path) && self.names_secret(path)
            || self.is_for_development(path, None)
    }

    /// What the cage reads, for a file that [`Self::has_stand_in`]. Comments are left out, since they often
    /// hold old secrets.
    pub fn stand_in(&self, path: &Path, contents: &[u8]) -> Vec<u8> {
        if self.is_for_development(path, None) {
            return contents.to_vec();
        }
        let (text, mut shown) = (decode(contents), HEADING.to_owned());
        for line in dotenv::lines(&text).filter(|line| is_name(line.name)) {
            let (export, name) = (if line.is_exported { "export " } else { "" }, line.name);
            shown += &match () {
                () if self.is_for_development(path, Some(name)) => {
                    format!("{export}{name}={}\n", line.spelled)
                }
                () if is_harmless(name, line.value) => format!("{export}{name}={}\n", line.value),
                () => format!("{export}{name}={}\n", placeholder(name)),
            };
        }
        shown.into_bytes()
    }

    /// A secret file without what the owner has marked as for development.
    pub fn secret_part(&self, path: &Path, contents: Vec<u8>) -> Vec<u8> {
        if self.is_for_development(path, None) {
            return Vec::new();
        }
        let text = decode(&contents);
        let marked =
            dotenv::lines(&text).filter(|line| self.is_for_development(path, Some(line.name)));
        let marked: Vec<_> = marked.map(|line| line.whole).collect();
        match marked.is_empty() {
            true => contents,
            false => marked
                .iter()
                .fold(text.to_string(), |text, line| text.replacen(line, "", 1))
                .into_bytes(),
        }
    }
}

/// The last line of an unquoted key in base64 also ends in `=`, and is no name.
fn is_name(name: &str) -> bool {
    let has_one_case = name == name.to_uppercase() || name == name.to_lowercase();
    name.len() <= 100
        && (has_one_case
            || name.contains(['_', '.'])
            || name.len() <= 20 && name.chars().all(char::is_alphabetic))
}

fn is_harmless(name: &str, value: &str) -> bool {
    let upper = name.to_uppercase();
    let says = |words: &str| {
        upper
            .split(['_', '.', '-'])
            .any(|part| words.split(' ').any(|word| word == part))
    };
    let is_number = value.len() <= 7 && value.bytes().all(|byte| byte.is_ascii_digit());
    let is_word = WORDS
        .split_ascii_whitespace()
        .any(|word| word.eq_ignore_ascii_case(value));
    let is_secret =
        is_credential_name(name) || says("KEY SECRET TOKEN PASS PASSWORD PWD PIN SALT SEED");
    value.is_empty()
        || !is_secret && (is_word || is_number && says(NUMBERS) || says(PLACES) && is_local(value))
}

/// An address on this machine, with no password and no part that could be a token.
fn is_local(value: &str) -> bool {
    let url = Url::parse(&if value.contains("://") {
        value.to_owned()
    } else {
        format!("any://{value}")
    });
    let is_short =
        |part: &str| part.len() <= 16 && part.bytes().filter(u8::is_ascii_digit).count() <= 2;
    value
        .bytes()
        .all(|byte| byte.is_ascii_alphanumeric() || b":/.@_-+[]".contains(&byte))
        && url.is_ok_and(|url| {
            url.password().is_none()
                && url.host_str().is_some_and(|host| LOCAL.contains(&host))
                && url
                    .path()
                    .split(['/', '_', '-'])
                    .chain([url.username()])
                    .chain(url.scheme().split('+'))
                    .all(is_short)
        })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_shown_only_if_name_and_content_are_harmless() {
        let shown = |line: &str| {
            line.split_once('=')
                .is_some_and(|(name, value)| is_harmless(name, value))
        };
        let harmless = "PORT=3000 DEBUG=1 USE_CACHE=False NODE_ENV=development API_URL=http://localhost:8080/api/v1 \
            DATABASE_URL=postgres://app@127.0.0.1:5432/app_dev REDIS_HOST=localhost SECRET=";
        assert_eq!(harmless.split_whitespace().find(|line| !shown(line)), None);
        let secret = "PIN=1234 DOOR=1234 PORT=hunter2 DB_PASSWORD=test API_KEY=true DATABASE_URL=postgres://app:pw@localhost/app \
            URL=http://localhost/?token=a URL=http://localhost/hook/9f86d081884c7d65 URL=https://internal.example.com \
            URL=http://localhost.example.com URL=redis://a1b2c3d4e5@localhost NOTE=localhost";
        assert_eq!(secret.split_whitespace().find(|line| shown(line)), None);
        assert!(
            !is_name("MIIEvQIBADANBgkqhkiG9w0BAQEFAASC") && is_name("spring.datasource.jdbcUrl")
        );
    }
}
