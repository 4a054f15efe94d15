//! A page's tree, as a browser builds it.
//!
//! html5gum reads the tokens, and html5ever only builds the tree. Linking html5ever's own reader
//! brings a table of 10,000 pointers, which the loader would fix up at every start and hook call.

use anyhow::{Result, ensure};
use html5ever::tendril::StrTendril;
use html5ever::tokenizer::states::RawKind;
use html5ever::tokenizer::{Doctype, Tag, TagKind, Token, TokenSink, TokenSinkResult};
use html5ever::tree_builder::{Tracer, TreeBuilder, TreeSink};
use html5ever::{Attribute, QualName, ns};
use html5gum::{DefaultEmitter, Emitter, ForwardingEmitter, State, Tokenizer};
use scraper::{Html, HtmlTreeSink};

type Builder = TreeBuilder<<HtmlTreeSink as TreeSink>::Handle, HtmlTreeSink>;

pub const DEPTH_LIMIT: usize = 512;

/// The builder looks through all open elements for each tag, so a page that nests too deeply is refused while it is read.
pub fn parse(source: &str) -> Result<Html> {
    let builder = Builder::new(HtmlTreeSink::new(Html::new_document()), Default::default());
    let emitter = Informed(DefaultEmitter::default(), &builder);
    let source = source.strip_prefix('\u{feff}').unwrap_or(source);
    let mut reader = Tokenizer::new_with_emitter(source, emitter);
    let mut tokens = 0;
    while let Some(Ok(read)) = reader.next() {
        tokens += 1;
        if tokens % DEPTH_LIMIT == 0 {
            let open = Count::default();
            builder.trace_handles(&open);
            // An open element may also be among the formatting ones, and a few more handles are kept.
            ensure!(
                open.0.get() < 2 * DEPTH_LIMIT + 8,
                "its elements nest deeper than the limit of {DEPTH_LIMIT}"
            );
        }
        for token in convert(read) {
            reader.set_state(match builder.process_token(token, 1) {
                TokenSinkResult::Plaintext => State::PlainText,
                TokenSinkResult::RawData(RawKind::Rcdata) => State::RcData,
                TokenSinkResult::RawData(RawKind::Rawtext) => State::RawText,
                TokenSinkResult::RawData(_) => State::ScriptData,
                _ => continue,
            });
        }
    }
    let _ = builder.process_token(Token::EOFToken, 1);
    builder.end();
    Ok(builder.sink.finish())
}

#[derive(Default)]
struct Count(std::cell::Cell<usize>);

impl Tracer for Count {
    type Handle = <HtmlTreeSink as TreeSink>::Handle;

    fn trace_handle(&self, _: &Self::Handle) {
        self.0.set(self.0.get() + 1);
    }
}

/// Tells the reader when it is in SVG or MathML, where a CDATA section is text and no comment.
struct Informed<'a>(DefaultEmitter, &'a Builder);

impl ForwardingEmitter for Informed<'_> {
    type Token = html5gum::Token;

    fn inner(&mut self) -> &mut impl Emitter<Token = Self::Token> {
        &mut self.0
    }

    fn should_emit_errors(&mut self) -> bool {
        false
    }

    fn adjusted_current_node_present_but_not_in_html_namespace(&mut self) -> bool {
        // Pending text may reopen an element, so the builder needs it first. `emit_eof` only
        // flushes that text.
        Emitter::emit_eof(&mut self.0);
        for token in std::iter::from_fn(|| Emitter::pop_token(&mut self.0)).flat_map(convert) {
            let _ = self.1.process_token(token, 1);
        }
        self.1
            .adjusted_current_node_present_but_not_in_html_namespace()
    }
}

fn convert(read: html5gum::Token) -> Vec<Token> {
    use html5gum::Token as Read;
    let tag = |kind, name: &[u8], self_closing, attrs| {
        Token::TagToken(Tag {
            kind,
            name: (*text(name)).into(),
            self_closing,
            attrs,
            had_duplicate_attributes: false,
        })
    };
    vec![match read {
        Read::StartTag(start) => {
            let attributes = start.attributes.iter().map(|(name, value)| Attribute {
                name: QualName::new(None, ns!(), (*text(name)).into()),
                value: text(value),
            });
            let attributes = attributes.collect();
            tag(
                TagKind::StartTag,
                &start.name,
                start.self_closing,
                attributes,
            )
        }
        Read::EndTag(end) => tag(TagKind::EndTag, &end.name, false, Vec::new()),
        Read::Comment(comment) => Token::CommentToken(text(&comment)),
        Read::ProcessingInstruction(found) => {
            Token::CommentToken(text(&[b"?", &found.target[..], b" ", &found.data].concat()))
        }
        Read::Doctype(doctype) => Token::DoctypeToken(Doctype {
            name: (!doctype.name.is_empty()).then(|| text(&doctype.name)),
            public_id: doctype.public_identifier.map(|id| text(&id)),
            system_id: doctype.system_identifier.map(|id| text(&id)),
            force_quirks: doctype.force_quirks,
        }),
        Read::String(letters) => {
            let runs = letters.split(|&byte| byte == 0);
            let with_nulls =
                runs.flat_map(|run| [Token::NullCharacterToken, Token::CharacterTokens(text(run))]);
            return with_nulls.skip(1).collect();
        }
        Read::Error(_) => return Vec::new(),
    }]
}

fn text(bytes: &[u8]) -> StrTendril {
    (*String::from_utf8_lossy(bytes)).into()
}

#[cfg(test)]
mod tests {
    use scraper::Html;

    #[cfg_attr(not(fuzzing), test)]
    fn fuzz_the_tree_is_the_one_that_html5ever_builds_alone() {
        let pages = [
            "<!DOCTYPE html PUBLIC 'a' 'b'><title>a &amp; <b></title><p id=a ID=b class='x&lt;'>é&notit;&#x1F600;\0\r\n<br/>",
            "<script><!-- <script> </script> --></script><style>p{}</p></style><textarea>\n<i>&gt;</textarea><plaintext></p>",
            "<table>a<tr><td><b>b<p>c</b></table><select><option>d</select><!-- e --!><noscript><p>f</noscript>",
            "<svg><![CDATA[<p>a]]><style><b>b</b></style><desc><![CDATA[c]]></desc></svg><math><mi>x<![CDATA[d]]>",
            "<svg><foreignObject><p><b></p>x<![CDATA[a]]>",
            "\u{feff}<!DOCTYPE html><title>a</title>",
            "<template><td>a</template><iframe><b></iframe><xmp>&amp;</xmp><pre>\n\nb</pre><meta charset=latin1></a b=c>",
        ];
        crate::base::fuzz::text(5000, &pages, |page| {
            // html5ever drops a byte order mark after each script, and keeps a comment's spaces.
            let comparable = !page.chars().skip(1).any(|c| c == '\u{feff}') && !page.contains("<?");
            if comparable {
                let expected = Html::parse_document(page).html();
                assert_eq!(
                    super::parse(page).map_or_else(|_| expected.clone(), |ours| ours.html()),
                    expected
                );
            }
            comparable
        });
    }
    crate::base::fuzz::target!(fuzz_the_tree_is_the_one_that_html5ever_builds_alone);
}
