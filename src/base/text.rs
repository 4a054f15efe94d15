//! Reading text that people saved, and showing text that strangers wrote.

use std::fs::File;
use std::io::{IsTerminal, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

/// Reads a regular file of at most `limit` bytes. A FIFO or a device is an error, not a wait.
pub fn read_bytes(path: &Path, limit: u64) -> Result<Vec<u8>> {
    let name = || printable_path(path);
    let file = File::options()
        .read(true)
        .custom_flags(libc::O_NONBLOCK)
        .open(path)
        .with_context(|| format!("cannot open {}", name()))?;
    let found = file.metadata()?;
    ensure!(found.is_file(), "{} is not a regular file", name());
    let mut bytes = Vec::with_capacity(found.len().min(limit) as usize + 1);
    file.take(limit.saturating_add(1))
        .read_to_end(&mut bytes)
        .with_context(|| format!("cannot read {}", name()))?;
    ensure!(
        bytes.len() as u64 <= limit,
        "{} is larger than the limit of {limit} bytes",
        name()
    );
    Ok(bytes)
}

/// Reads a text file of at most `limit` bytes.
pub fn read(path: &Path, limit: u64) -> Result<String> {
    decode(&read_bytes(path, limit)?).with_context(|| printable_path(path))
}

/// Decodes UTF-8, or UTF-16 that starts with a byte order mark.
pub fn decode(bytes: &[u8]) -> Result<String> {
    let (text, _, malformed) = encoding_rs::UTF_8.decode(bytes);
    if malformed {
        let line = text
            .split('\u{fffd}')
            .next()
            .unwrap_or("")
            .matches('\n')
            .count()
            + 1;
        bail!("line {line} is not valid UTF-8; save the file as UTF-8");
    }
    Ok(text.into_owned())
}

/// Whether an error, or one of its causes, says that a file does not exist.
pub fn is_not_found(error: &anyhow::Error) -> bool {
    error
        .downcast_ref::<std::io::Error>()
        .is_some_and(|e| e.kind() == std::io::ErrorKind::NotFound)
}

/// Whether `c` is invisible or starts a new line, so that it must not be shown as it is.
pub fn needs_escape(c: char) -> bool {
    super::invisible::is_invisible(c) || matches!(c, '\u{2028}' | '\u{2029}')
}

/// One line for a terminal: line breaks and invisible characters become escapes.
pub fn printable(text: &str) -> String {
    let mut line = String::with_capacity(text.len());
    for c in text.chars() {
        if needs_escape(c) {
            line.extend(c.escape_default());
        } else {
            line.push(c);
        }
    }
    line
}

/// As [`printable`], but line breaks and tabs stay.
pub fn printable_block(text: &str) -> String {
    let line = |line: &str| {
        line.split('\t')
            .map(printable)
            .collect::<Vec<_>>()
            .join("\t")
    };
    text.lines().map(line).collect::<Vec<_>>().join("\n")
}

/// A path as one line for a terminal.
pub fn printable_path(path: &Path) -> String {
    printable(&path.to_string_lossy())
}

/// One word for a POSIX shell, quoted only where it has to be.
pub fn shell_word(word: &str) -> String {
    let plain = |c: char| c.is_ascii_alphanumeric() || "_-./:=@,+".contains(c);
    if !word.is_empty() && word.chars().all(plain) {
        word.to_owned()
    } else {
        format!("'{}'", word.replace('\'', r"'\''"))
    }
}

/// Undoes the terminal settings that could hide or garble what is written next: margins, colours,
/// concealment, character sets, inserting and clipping. The cursor stays where it is.
pub const LEGIBLE: &str = "\x1b7\x1b[?69l\x1b[r\x1b8\x1b[0m\x1b(B\x0f\x1b[4l\x1b[?7h";

/// Prints one `blindado:` line on stderr.
pub fn say(message: impl AsRef<str>) {
    tell(message.as_ref(), None);
}

/// As [`say`], in yellow on a terminal that takes colour.
pub fn warn(message: impl AsRef<str>) {
    tell(message.as_ref(), Some("33"));
}

/// Asks on stderr, and reads one line of stdin. All but a yes is a no.
pub fn confirm(question: &str) -> Result<bool> {
    eprint!("{question} [y/N] ");
    let mut answer = String::new();
    std::io::stdin().read_line(&mut answer)?;
    Ok(matches!(&*answer.trim().to_lowercase(), "y" | "yes"))
}

/// A closed stderr is no reason to stop.
fn tell(message: &str, colour: Option<&str>) {
    let terminal = std::io::stderr().is_terminal();
    let plain = || {
        std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty())
            || std::env::var_os("TERM").is_none_or(|term| term == "dumb")
    };
    let mut line = format!("blindado: {}", printable(message));
    if let Some(colour) = colour.filter(|_| terminal && !plain()) {
        line = format!("\x1b[{colour}m{line}\x1b[0m");
    }
    // During a run the terminal is raw, and does not add the carriage return.
    line.push_str(if terminal { "\r\n" } else { "\n" });
    let _ = std::io::stderr().write_all(line.as_bytes());
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hostile_text_stays_on_one_inert_line() {
        assert_eq!(
            printable("a\x1b[2J\n\u{9b}\u{202e}é"),
            r"a\u{1b}[2J\n\u{9b}\u{202e}é"
        );
    }

    #[test]
    fn a_byte_order_mark_is_dropped_and_other_encodings_are_named() {
        assert_eq!(decode(b"\xef\xbb\xbfa\xc3\xb1o").unwrap(), "año");
        assert!(
            decode(b"a\na\xf1o")
                .unwrap_err()
                .to_string()
                .contains("line 2")
        );
    }

    #[cfg_attr(not(fuzzing), test)]
    fn fuzz_shown_text() {
        crate::base::fuzz::text(1000, &["a\x1b[2J\u{9b}\u{202e}b\r\n\tc"], |any| {
            assert!(!printable(any).contains(char::is_control));
            let block = printable_block(any);
            assert!(!block.contains(|c: char| c.is_control() && !"\n\t".contains(c)));
            let word = any.replace('\0', "");
            assert_eq!(shlex::split(&shell_word(&word)), Some(vec![word]));
            true
        });
    }
    crate::base::fuzz::target!(fuzz_shown_text);

    #[test]
    fn shell_words_are_quoted() {
        assert_eq!(shell_word("a.example:443"), "a.example:443");
        assert_eq!(shell_word("it's $(x)"), r"'it'\''s $(x)'");
    }
}
