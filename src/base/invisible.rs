//! The characters that a person cannot see, and a model can read.

/// Whether `c` is drawn as nothing. These are the control characters (tab and newline among them),
/// Unicode's `Default_Ignorable_Code_Point`, and the marks that delimit an interlinear annotation.
pub fn is_invisible(c: char) -> bool {
    c.is_control()
        || is_shaper(c)
        || matches!(c,
            '\u{ad}' // soft hyphen
            | '\u{34f}' // combining grapheme joiner
            | '\u{115f}' | '\u{1160}' | '\u{3164}' | '\u{ffa0}' // Hangul fillers
            | '\u{17b4}' | '\u{17b5}' // Khmer inherent vowels
            | '\u{180e}' | '\u{200b}' | '\u{feff}' // spaces without width
            | '\u{202a}'..='\u{202e}' // direction embeddings and overrides
            | '\u{2060}'..='\u{206f}' // word joiner, invisible operators, direction isolates
            | '\u{fff0}'..='\u{fffb}' // reserved, and interlinear annotation
            | '\u{1bca0}'..='\u{1bca3}' // shorthand format controls
            | '\u{1d173}'..='\u{1d17a}' // musical format controls
            | '\u{e0000}'..='\u{e0fff}' // tags, and reserved
        )
}

/// The invisible characters that real spelling needs: joiners, direction marks and variation
/// selectors.
pub fn is_shaper(c: char) -> bool {
    matches!(c,
        '\u{61c}' | '\u{200c}'..='\u{200f}'
        | '\u{180b}'..='\u{180d}' | '\u{180f}'
        | '\u{fe00}'..='\u{fe0f}' | '\u{e0100}'..='\u{e01ef}'
    )
}

#[cfg(test)]
mod tests {
    use crate::base::text::printable;

    /// `Default_Ignorable_Code_Point`, from Unicode's DerivedCoreProperties.txt.
    const IGNORABLE: &str = "AD 34F 61C 115F-1160 17B4-17B5 180B-180F 200B-200F 202A-202E 2060-206F \
        3164 FE00-FE0F FEFF FFA0 FFF0-FFF8 1BCA0-1BCA3 1D173-1D17A E0000-E0FFF";

    #[test]
    fn every_ignorable_character_is_shown_as_an_escape() {
        for range in IGNORABLE.split(' ') {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            let [first, last] = [first, last].map(|hex| u32::from_str_radix(hex, 16).unwrap());
            for code in first..=last {
                let text = format!("é{}", char::from_u32(code).unwrap());
                assert_eq!(printable(&text), format!("é\\u{{{code:x}}}"));
            }
        }
        let visible = "añó e\u{301} 한 ❤ \u{a0}\u{fffd}";
        assert_eq!(printable(visible), visible);
    }
}
