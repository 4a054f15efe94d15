//! Telling private keys from certificates.

/// How private keys and key stores begin, or a line that only they have.
const MARKERS: &[&str] = &[
    "PRIVATE KEY-----",
    "PRIVATE KEY BLOCK-----",
    "PRIVATE KEY ----",
    "PuTTY-User-Key-File-",
    "AGE-SECRET-KEY-",
    "-----BEGIN OpenVPN Static key",
];

pub fn is_private(bytes: &[u8], text: &str) -> bool {
    MARKERS.iter().any(|marker| text.contains(marker))
        || is_bare(text)
        || is_binary_key(bytes, text)
}

/// Whether a text has a private key's body, and not only the words that announce one.
pub fn has_private_block(text: &str) -> bool {
    let is_body = |word: &str| {
        word.len() >= 32
            && word
                .bytes()
                .all(|byte| byte.is_ascii_alphanumeric() || b"+/=".contains(&byte))
    };
    let has_body = |after: &str| {
        after
            .split(['\n', '\r', '\\', ' ', '"'])
            .take(400)
            .any(&is_body)
    };
    MARKERS
        .iter()
        .any(|marker| text.split(marker).skip(1).take(20).any(has_body))
        || text.contains("LS0tLS1CRUdJTi") && text.contains("VkFURSBLRVk")
}

/// Whether binary data starts as a Java key store, a KeePass database, a keytab, or a key or PKCS #12 file in DER.
pub fn is_store(bytes: &[u8]) -> bool {
    let starts: [&[u8]; 4] = [
        b"\xfe\xed\xfe\xed",
        b"\xce\xce\xce\xce",
        b"\x03\xd9\xa2\x9a",
        b"\x05\x02\0\0\0",
    ];
    starts.iter().any(|start| bytes.starts_with(start))
        || matches!(sequence(bytes), Some(([0x02, 0x01, 0..=3, ..], [])))
}

/// Nothing but one word, as in Rails' `master.key` or a WireGuard key.
fn is_bare(text: &str) -> bool {
    let word = text.trim().trim_end_matches('=');
    word.len() >= 8
        && word
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b"+/-_.".contains(&byte))
}

/// Binary data counts as a key, unless it is a format known to be public.
fn is_binary_key(bytes: &[u8], text: &str) -> bool {
    let is_binary = |c: char| c.is_control() && !c.is_whitespace();
    let is_archive = bytes.starts_with(b"PK\x03\x04"); // a Keynote deck is a `.key` too
    text.contains(is_binary) && !is_archive && !is_public_der(bytes)
}

/// Certificates and public keys are a sequence of a sequence and, further on, a bit string; the
/// plain forms of private keys start with a version, and the encrypted one has an octet string.
fn is_public_der(bytes: &[u8]) -> bool {
    let second_field = || {
        let (fields, _) = sequence(bytes)?;
        sequence(fields)?.1.first().copied()
    };
    matches!(second_field(), Some(0x30 | 0x03))
}

/// The content of the DER sequence that `bytes` start with, and what follows it.
fn sequence(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let (length, rest) = match *bytes {
        [0x30, length @ 0..=0x7f, ref rest @ ..] => (usize::from(length), rest),
        [0x30, 0x81, length, ref rest @ ..] => (usize::from(length), rest),
        [0x30, 0x82, high, low, ref rest @ ..] => {
            (usize::from(u16::from_be_bytes([high, low])), rest)
        }
        _ => return None,
    };
    rest.split_at_checked(length)
}
