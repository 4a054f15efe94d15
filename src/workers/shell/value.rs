//! Words and output are strings, in which one control character stands for each stretch that only
//! running the command would tell. An agent that types one makes its command look worse.

/// Anything.
pub const UNKNOWN: char = '\0';
/// What came from the network.
pub const FETCHED: char = '\u{1}';
/// The content of a local file.
pub const CONTENT: char = '\u{2}';
/// The value of a variable that is named as a secret.
pub const SECRET: char = '\u{3}';
/// The whole environment.
pub const ENVIRONMENT: char = '\u{4}';

pub const HOLES: [char; 5] = [UNKNOWN, FETCHED, CONTENT, SECRET, ENVIRONMENT];

pub fn is_known(text: &str) -> bool {
    !text.bytes().any(|byte| byte <= ENVIRONMENT as u8)
}

/// What is left of `text` after some unknown change: where it came from.
pub fn derived(text: &str) -> String {
    let kept = |&hole: &char| hole == UNKNOWN || text.contains(hole);
    HOLES.into_iter().filter(kept).collect()
}

/// `text` for people.
pub fn shown(text: &str) -> String {
    text.replace(HOLES, "…")
}

/// Whether `word` is in a list with spaces between.
pub fn among(word: &str, list: &str) -> bool {
    list.split_ascii_whitespace().any(|entry| entry == word)
}

/// The last component of a path.
pub fn base_name(path: &str) -> &str {
    path.rsplit_once('/').map_or(path, |(_, name)| name)
}

/// Whether a variable of this name would hold a credential.
pub fn names_secret(name: &str) -> bool {
    let name = name.to_ascii_uppercase();
    let mut words = name.rsplit(|c: char| !c.is_ascii_alphanumeric());
    match (words.next().unwrap_or(""), words.next().unwrap_or("")) {
        ("KEY", kind) => {
            !among(kind, "CACHE PUBLIC SORT PRIMARY FOREIGN PARTITION") && !kind.is_empty()
        }
        ("URL" | "URI", kind) => among(kind, "DATABASE DB POSTGRES MONGO MONGODB"),
        ("PASS" | "PWD" | "PAT", kind) => !kind.is_empty(),
        (last, _) => [
            "TOKEN",
            "SECRET",
            "PASSWORD",
            "PASSWD",
            "PASSPHRASE",
            "APIKEY",
            "CREDENTIALS",
        ]
        .iter()
        .any(|ending| last.ends_with(ending)),
    }
}
