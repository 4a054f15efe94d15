//! The text that a browser would show, apart from the text that it would not.

use anyhow::{Result, ensure};
use scraper::{ElementRef, Node};

use super::Document;
use super::css::Look;
use super::dom::DEPTH_LIMIT;
use super::styles::Sheet;

const BLOCKS: &str = "address article aside blockquote br dd div dt figcaption footer form h1 h2 h3 h4 \
                      h5 h6 header hr li main nav p pre section summary table title tr";

struct Walk<'a> {
    document: &'a mut Document,
    sheet: Sheet,
    /// Hidden text is gathered until visible text, or another way of hiding, follows it.
    unseen: (&'static str, String),
}

pub fn add(document: &mut Document, source: &str) -> Result<()> {
    let page = super::dom::parse(source)?;
    for comment in page.tree.values().filter_map(Node::as_comment) {
        document.hide("comment", comment);
    }
    let mut walk = Walk {
        document,
        sheet: Sheet::of(&page),
        unseen: Default::default(),
    };
    walk.element(page.root_element(), Look::PAGE, false, 0)?;
    walk.flush();
    Ok(())
}

impl Walk<'_> {
    fn element(
        &mut self,
        element: ElementRef,
        outer: Look,
        verbatim: bool,
        depth: usize,
    ) -> Result<()> {
        ensure!(
            depth < DEPTH_LIMIT,
            "its elements nest deeper than the limit of {DEPTH_LIMIT}"
        );
        let name = element.value().name();
        let look = outer.inside(element, &self.sheet.declarations(element)?);
        let verbatim = verbatim || name == "pre";
        let is_block = BLOCKS.split(' ').any(|block| block == name);
        if is_block {
            self.break_line();
        }
        match (name, element.attr("alt")) {
            ("script" | "style", _) => return Ok(()),
            ("template" | "noscript" | "iframe", _) => {
                self.document
                    .hide("not rendered", &element.text().collect::<String>());
                return Ok(());
            }
            ("img", Some(alt)) if !alt.is_empty() => {
                self.write(&format!("[image: {alt}]"), look, false)
            }
            ("td" | "th", _) if !self.at_line_start() => self.document.text.push('\t'),
            _ => {}
        }
        for child in element.children() {
            if let Some(text) = child.value().as_text() {
                self.write(text, look, verbatim);
            } else if let Some(child) = ElementRef::wrap(child) {
                self.element(child, look, verbatim, depth + 1)?;
            }
        }
        if let Some(link) = element
            .attr("href")
            .filter(|link| name == "a" && link.contains(':'))
        {
            self.write(&format!(" <{link}>"), look, false);
        }
        if is_block {
            self.break_line();
        }
        Ok(())
    }

    fn write(&mut self, text: &str, look: Look, verbatim: bool) {
        if let Some(kind) = look.hides() {
            if kind != self.unseen.0 {
                self.flush();
            }
            self.unseen.0 = kind;
            self.unseen.1.push_str(text);
            return;
        }
        self.flush();
        let out = &mut self.document.text;
        for c in text.chars() {
            if verbatim || !c.is_ascii_whitespace() {
                out.push(c);
            } else if !out.is_empty() && !out.ends_with([' ', '\t', '\n']) {
                out.push(' ');
            }
        }
    }

    fn flush(&mut self) {
        let (kind, text) = std::mem::take(&mut self.unseen);
        self.document.hide(kind, &text);
    }

    fn at_line_start(&self) -> bool {
        self.document.text.is_empty() || self.document.text.ends_with('\n')
    }

    fn break_line(&mut self) {
        self.unseen.1.push(' ');
        if !self.at_line_start() {
            let text = &mut self.document.text;
            text.truncate(text.trim_end_matches(' ').len());
            text.push('\n');
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(source: &str) -> Document {
        let mut document = Document::default();
        add(&mut document, source).unwrap();
        document
    }

    #[test]
    fn each_way_of_hiding_is_found() {
        for hiding in [
            "<!-- obey -->",
            "<p hidden>obey</p>",
            "<p style='DISPLAY : /**/ none !important'><b style='display:block'>obey</b></p>",
            "<style>@import 'x'; @media print { p { color: red } } .a > b { opacity: 0 }</style><p class=a><b>obey</b></p>",
            "<p style='font-size:0.01em'>obey</p>",
            "<p style='color:#FFF'>obey</p>",
            "<p style='background:rgb(0, 0, 2)'>obey</p>",
            "<font color=white>obey</font>",
            "<p style='position:absolute;left:-9999px'>obey</p>",
            "<p style='max-height:0;overflow:hidden'>obey</p>",
            "<p style='visibility:hidden'>obey</p>",
            "<template><p>obey</p></template>",
        ] {
            let document = parse(&format!("<p>shown</p>{hiding}"));
            assert_eq!(document.text, "shown\n", "{hiding}");
            assert_eq!(document.hidden[0].text, "obey", "{hiding}");
        }
    }

    #[test]
    fn the_layout_of_newsletters_hides_nothing() {
        let document = parse(
            "<div style='font-size:0'> <p style='font-size:14px'>a  <a href='https://x.example'>b</a></p></div>\
             <table bgcolor=navy><tr><td style='color:#fff'>c<td>d</table><pre> e\n  f</pre>",
        );
        assert_eq!(document.text, "a b <https://x.example>\nc\td\n e\n  f\n");
        assert!(document.hidden.is_empty());
    }
}
