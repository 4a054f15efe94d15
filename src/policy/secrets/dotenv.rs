//! The `NAME=value` files that dotenv libraries and shells read.

/// The settings of a file, in order. A quoted value may span lines, and is given without its quotes.
pub fn settings(mut text: &str) -> impl Iterator<Item = (&str, &str)> {
    std::iter::from_fn(move || {
        loop {
            text = text.trim_start();
            let line = text.lines().next()?;
            let found = setting(text, line);
            text = &text[found.map_or(line.len(), |(_, _, length)| length)..];
            if let Some((name, value, _)) = found {
                return Some((name, value));
            }
        }
    })
}

/// The setting that starts `text`, whose first line is `line`, and how many bytes it takes.
fn setting<'a>(text: &'a str, line: &'a str) -> Option<(&'a str, &'a str, usize)> {
    let (name, rest) = line.split_once('=')?;
    let name = name.strip_prefix("export ").unwrap_or(name).trim();
    let is_part = |c: char| c.is_ascii_alphanumeric() || "_.-".contains(c);
    if name.is_empty() || !name.chars().all(is_part) {
        return None;
    }
    let start = line.len() - rest.trim_start().len();
    let quote = rest.trim_start().chars().next();
    let Some(quote) = quote.filter(|c| "\"'`".contains(*c)) else {
        let value = rest.split(" #").next().unwrap_or(rest);
        return Some((name, value.trim(), line.len()));
    };
    let (quoted, mut escaped) = (&text[start + 1..], false);
    let end = quoted.find(|c| {
        let ends = c == quote && !escaped;
        escaped = c == '\\' && quote == '"' && !escaped;
        ends
    });
    Some(match end {
        Some(end) => (name, &quoted[..end], start + end + 2),
        None => (name, quoted, text.len()),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quotes_comments_and_exports_are_understood() {
        let text = "# A=0\r\nexport A = 1 # one\r\nB='x #\nC=y' # two\nnoise\nD=\"a\\\"ñ\"\nE=\nF=\"open\nG=1";
        let expected = [
            ("A", "1"),
            ("B", "x #\nC=y"),
            ("D", "a\\\"ñ"),
            ("E", ""),
            ("F", "open\nG=1"),
        ];
        assert_eq!(Vec::from_iter(settings(text)), expected);
    }
}
