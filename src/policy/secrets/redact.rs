//! Blanking secrets in text that is logged or shown.

use std::ops::Range;

use super::{Known, shapes};

const BLANK: &str = "[redacted]";

/// `text` with known values, and whatever has the shape of a credential, blanked.
pub fn redact(text: &str, known: &Known) -> String {
    let found = known
        .matches(text.as_bytes())
        .chain(shapes::credentials(text));
    let mut secrets: Vec<_> = found.chain(key_blocks(text)).collect();
    secrets.sort_by_key(|secret| secret.start);
    let mut clean = String::with_capacity(text.len());
    let mut done = 0;
    for secret in secrets {
        if secret.start >= done {
            clean += &text[done..secret.start];
            clean += BLANK;
        }
        done = done.max(text.ceil_char_boundary(secret.end));
    }
    clean + &text[done..]
}

/// What stands between the opening line of a private key and the next dashes.
fn key_blocks(text: &str) -> impl Iterator<Item = Range<usize>> {
    text.match_indices("PRIVATE KEY-----")
        .filter_map(|(at, marker)| {
            let label = text[..at].rsplit("-----").next()?;
            let start = at + marker.len();
            let length = text[start..].find("-----").unwrap_or(text.len() - start);
            label.starts_with("BEGIN").then_some(start..start + length)
        })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_are_blanked_and_the_rest_stays() {
        for (text, clean) in [
            (
                "curl -H 'Authorization: Bearer abc.def' x",
                "curl -H 'Authorization: Bearer [redacted]' x",
            ),
            (
                "https://me:pw1@example.com/?api_key=abc&page=2",
                "https://me:[redacted]@example.com/?api_key=[redacted]&page=2",
            ),
            (
                "--allow-secret /app/.env.test2",
                "--allow-secret /app/.env.test2",
            ),
            ("é ghp_0123456789abcdefghij é", "é [redacted] é"),
            (
                "tool --password abc --verbose",
                "tool --password [redacted] --verbose",
            ),
            (
                r#"{"token": "a b", "max_tokens": 5}"#,
                r#"{"token": "[redacted]", "max_tokens": 5}"#,
            ),
            (
                "-----BEGIN PRIVATE KEY-----\nAB\n-----END PRIVATE KEY----- x",
                "-----BEGIN PRIVATE KEY-----[redacted]-----END PRIVATE KEY----- x",
            ),
        ] {
            assert_eq!(redact(text, &Known::default()), clean);
        }
        let plain = "git clone ssh://git@example.com/a; cargo test auth::token; X_TOKEN=$TOKEN";
        assert_eq!(redact(plain, &Known::default()), plain);
    }

    proptest::proptest! {
        #[test]
        fn any_text_can_be_redacted(text in "(token|Bearer|://|[=:\"'@ \\\\é$a]|PRIVATE KEY-----){0,12}") {
            let clean = redact(&text, &Known::default());
            proptest::prop_assert!(clean == text || clean.contains(BLANK));
        }
    }
}
