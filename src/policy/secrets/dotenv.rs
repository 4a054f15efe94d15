//! The `NAME=value` files that dotenv libraries and shells read.

/// One setting of a file. A quoted value may span lines.
pub struct Line<'a> {
    pub name: &'a str,
    /// Without its quotes.
    pub value: &'a str,
    /// With them.
    pub spelled: &'a str,
    pub is_exported: bool,
    pub whole: &'a str,
}

pub fn lines(mut text: &str) -> impl Iterator<Item = Line<'_>> {
    std::iter::from_fn(move || {
        loop {
            text = text.trim_start();
            let first = text.lines().next()?;
            let found = line(text, first);
            text = &text[found.as_ref().map_or(first, |line| line.whole).len()..];
            if found.is_some() {
                return found;
            }
        }
    })
}

/// The names and values of a file, in order.
pub fn settings(text: &str) -> impl Iterator<Item = (&str, &str)> {
    lines(text).map(|line| (line.name, line.value))
}

/// The setting that starts `text`, whose first line is `first`.
fn line<'a>(text: &'a str, first: &'a str) -> Option<Line<'a>> {
    let (name, rest) = first.split_once('=')?;
    let is_exported = name.starts_with("export ");
    let name = name.strip_prefix("export ").unwrap_or(name).trim();
    let is_part = |c: char| c.is_ascii_alphanumeric() || "_.-".contains(c);
    if name.is_empty() || !name.chars().all(is_part) {
        return None;
    }
    let start = first.len() - rest.trim_start().len();
    let quote = rest.trim_start().chars().next();
    let Some(quote) = quote.filter(|c| "\"'`".contains(*c)) else {
        let value = rest.split(" #").next().unwrap_or(rest).trim();
        return Some(Line {
            name,
            value,
            spelled: value,
            is_exported,
            whole: first,
        });
    };
    let (quoted, mut escaped) = (&text[start + 1..], false);
    let end = quoted.find(|c| {
        let ends = c == quote && !escaped;
        escaped = c == '\\' && quote == '"' && !escaped;
        ends
    });
    let (value, whole) = end.map_or((quoted, text), |end| {
        (&quoted[..end], &text[..start + end + 2])
    });
    Some(Line {
        name,
        value,
        spelled: &whole[start..],
        is_exported,
        whole,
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
