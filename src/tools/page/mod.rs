//! What the HTML reports share: escaping, the style, and a frame that loads and runs nothing.

use crate::base::text;

/// Text for an element or a quoted attribute. Control and invisible characters become visible.
pub fn escape(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for c in text::printable_block(text).chars() {
        match c {
            '&' => escaped.push_str("&amp;"),
            '<' => escaped.push_str("&lt;"),
            '>' => escaped.push_str("&gt;"),
            '"' => escaped.push_str("&quot;"),
            '\'' => escaped.push_str("&#39;"),
            _ => escaped.push(c),
        }
    }
    escaped
}

/// A whole page. `title` is text; `style` (added to the shared one) and `body` are markup.
pub fn document(lang: &str, title: &str, style: &str, body: &str) -> String {
    format!(
        "<!doctype html>\n<html lang=\"{}\">\n<head>\n<meta charset=\"utf-8\">\n\
         <meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; \
         style-src 'unsafe-inline'; base-uri 'none'; form-action 'none'\">\n\
         <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n\
         <title>{}</title>\n<style>\n{}{style}</style>\n</head>\n\
         <body>\n<main>\n{body}</main>\n</body>\n</html>\n",
        escape(lang),
        escape(title),
        include_str!("style.css"),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn markup_and_invisible_characters_stay_text() {
        assert_eq!(
            escape("<a href='x' b=\"&\">\u{202e}\x1b\né"),
            "&lt;a href=&#39;x&#39; b=&quot;&amp;&quot;&gt;\\u{202e}\\u{1b}\né"
        );
        assert!(!document("en", "</title><script>", "", "").contains("<script"));
    }
}
