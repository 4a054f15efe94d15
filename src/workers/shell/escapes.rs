//! Backslash escapes, as `$'...'`, `printf` and most languages read them.

use std::iter::Peekable;
use std::str::Chars;

pub fn unescape(text: &str) -> String {
    let mut plain = String::with_capacity(text.len());
    let mut chars = text.chars().peekable();
    while let Some(c) = chars.next() {
        if c != '\\' {
            plain.push(c);
        } else if chars.peek().is_some_and(|next| next.is_digit(8)) {
            plain.push(number(&mut chars, 8, 3));
        } else {
            match chars.next() {
                Some('x') => plain.push(number(&mut chars, 16, 2)),
                Some('u') => plain.push(number(&mut chars, 16, 4)),
                Some('U') => plain.push(number(&mut chars, 16, 8)),
                Some('n') => plain.push('\n'),
                Some('t') => plain.push('\t'),
                Some('r') => plain.push('\r'),
                Some(quoted @ ('\\' | '\'' | '"')) => plain.push(quoted),
                other => plain.extend(['\\'].into_iter().chain(other)),
            }
        }
    }
    plain
}

fn number(chars: &mut Peekable<Chars<'_>>, radix: u32, most: usize) -> char {
    let digits = std::iter::from_fn(|| chars.next_if(|c| c.is_digit(radix))?.to_digit(radix));
    let code = digits
        .take(most)
        .fold(0, |code, digit| code * radix + digit);
    char::from_u32(code).unwrap_or(char::REPLACEMENT_CHARACTER)
}
