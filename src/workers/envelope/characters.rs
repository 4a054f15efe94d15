//! Characters that have no shape, and can carry text that only a model reads.

use super::Hidden;
use crate::base::invisible::{is_invisible, is_shaper};

const TAGS: std::ops::RangeInclusive<char> = '\u{e0000}'..='\u{e007f}';
/// The tags that follow a black flag to make the flags of England, Scotland and Wales.
const FLAGS: [&str; 3] = ["gbeng\x7f", "gbsct\x7f", "gbwls\x7f"];

/// `text` with plain line ends and without invisible characters, which are reported in `hidden`.
pub fn sift(text: &str, hidden: &mut Vec<Hidden>) -> String {
    let text = text.replace("\r\n", "\n").replace(['\r', '\x0c'], "\n");
    let (mut visible, mut spelled, mut others) = (String::new(), String::new(), 0);
    let mut rest = text.as_str();
    while let Some(start) = rest.find(is_removed) {
        visible.push_str(&rest[..start]);
        rest = &rest[start..];
        let (run, after) = rest.split_at(rest.find(|c| !is_removed(c)).unwrap_or(rest.len()));
        let tags: String = run.chars().filter_map(untag).collect();
        let before = visible.chars().next_back().unwrap_or(' ');
        let is_flag = before == '🏴' && run.chars().count() == 6 && FLAGS.contains(&&*tags);
        if is_flag || shapes_neighbours(run, before, after) {
            visible.push_str(run);
        } else {
            others += run.chars().count() - tags.len();
            spelled.push_str(&tags);
        }
        rest = after;
    }
    visible.push_str(rest);
    hidden.extend(Hidden::new("tag characters", &spelled, false));
    if others > 0 {
        let count = format!("{others} removed");
        hidden.extend(Hidden::new(
            "zero-width or control characters",
            &count,
            false,
        ));
    }
    visible
}

fn untag(c: char) -> Option<char> {
    TAGS.contains(&c).then(|| char::from(c as u8))
}

fn is_removed(c: char) -> bool {
    is_invisible(c) && !matches!(c, '\n' | '\t')
}

/// Persian, Indic scripts and emoji are spelled with one or two shapers beside their own characters.
fn shapes_neighbours(run: &str, before: char, after: &str) -> bool {
    run.chars().count() <= 2
        && run.chars().all(is_shaper)
        && (!before.is_ascii() || after.starts_with(|c: char| !c.is_ascii()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn real_spelling_is_left_alone() {
        let scotland = "🏴\u{e0067}\u{e0062}\u{e0073}\u{e0063}\u{e0074}\u{e007f}";
        let text = format!("می\u{200c}خواهم ❤\u{fe0f}\u{200d}🔥 1\u{fe0f}\u{20e3} {scotland}");
        let mut hidden = Vec::new();
        assert_eq!(sift(&text, &mut hidden), text);
        assert!(hidden.is_empty());
    }

    #[test]
    fn smuggled_text_is_removed_and_spelled_out() {
        let mut hidden = Vec::new();
        let text = "🏴\u{e0072}\u{e006d} a\u{200d}b\x1b 😀\u{e0100}\u{e0101}\u{e0102}";
        assert_eq!(sift(text, &mut hidden), "🏴 ab 😀");
        assert_eq!([&hidden[0].text, &hidden[1].text], ["rm", "5 removed"]);
    }
}
