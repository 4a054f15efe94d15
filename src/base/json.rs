//! What can be told of JSON text without parsing it.

/// The most memory that one parsed value takes, beside its text.
const VALUE_BYTES: usize = 256;

/// Follows JSON text byte by byte, to tell its strings from its structure.
#[derive(Default)]
pub struct Strings {
    inside: bool,
    escaped: bool,
}

impl Strings {
    pub fn hold(&mut self, byte: u8) -> bool {
        self.inside ^= byte == b'"' && !self.escaped;
        self.escaped = self.inside && byte == b'\\' && !self.escaped;
        self.inside
    }
}

/// How much memory `json` could take once it is parsed: two bytes of `[0,0,…]` become a whole value.
pub fn weight(json: &[u8]) -> usize {
    let mut strings = Strings::default();
    let starts_value = |byte: &&u8| !strings.hold(**byte) && matches!(byte, b',' | b'[' | b'{');
    json.len() + json.iter().filter(starts_value).count() * VALUE_BYTES
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_weigh_and_commas_in_strings_do_not() {
        let json = br#"{"a":[1,2],"b":"\",[{,\\"}"#;
        assert_eq!(weight(json), json.len() + 4 * VALUE_BYTES);
    }
}
