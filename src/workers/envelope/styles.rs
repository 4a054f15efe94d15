//! A page's style rules, and which of them apply to an element. Specificity and at-rules are ignored.

use std::collections::HashMap;

use anyhow::{Context, Result};
use cssparser::{
    AtRuleParser, ParseError, Parser, ParserState, QualifiedRuleParser, StyleSheetParser, Token,
};
use scraper::{ElementRef, Html, Selector};

const PROPERTIES: [&str; 12] = [
    "display",
    "visibility",
    "opacity",
    "font-size",
    "color",
    "background",
    "left",
    "top",
    "text-indent",
    "height",
    "width",
    "overflow",
];
/// How much a page may take, in selectors that are tried and in bytes of declarations that match, for each element.
const WORK_AN_ELEMENT: usize = 4000;
const FREE_WORK: usize = 20_000_000;
/// What trying a selector counts for.
const TRY: usize = 10;

pub struct Sheet {
    rules: Vec<(Selector, String)>,
    /// As in a browser, each rule is filed under the id, class or tag that its subject must have, or else under "".
    by_key: HashMap<String, Vec<usize>>,
    work_left: usize,
}

struct Rules;

impl AtRuleParser<'_> for Rules {
    type Prelude = ();
    type AtRule = (Vec<String>, Selector, String);
    type Error = ();
}

impl<'i> QualifiedRuleParser<'i> for Rules {
    type Prelude = (Vec<String>, Selector);
    type QualifiedRule = (Vec<String>, Selector, String);
    type Error = ();

    fn parse_prelude(&mut self, input: &mut Parser<'i>) -> Result<Self::Prelude, ParseError<()>> {
        let (start, mut keys, mut key, mut mark, mut is_new_subject) =
            (input.position(), Vec::new(), String::new(), ' ', false);
        while let Ok(token) = input.next_including_whitespace() {
            let is_between = matches!(token, Token::WhiteSpace(_) | Token::Delim('>' | '+' | '~'));
            if *token != Token::Comma && !is_between && std::mem::take(&mut is_new_subject) {
                key.clear();
            }
            match token {
                Token::Comma => keys.push(std::mem::take(&mut key)),
                Token::IDHash(id) => key = format!("#{id}"),
                Token::Ident(class) if mark == '.' => key = format!(".{class}"),
                Token::Ident(tag) if mark == ' ' && key.is_empty() => key = tag.to_string(),
                _ => is_new_subject |= is_between,
            }
            mark = match token {
                Token::Delim('.') => '.',
                Token::Comma => ' ',
                _ if is_between => ' ',
                _ => ':',
            };
        }
        keys.push(key);
        let selector = Selector::parse(input.slice_from(start))
            .map_err(|_| input.new_error_for_next_token())?;
        Ok((keys, selector))
    }

    fn parse_block(
        &mut self,
        (keys, selector): Self::Prelude,
        _: &ParserState,
        input: &mut Parser<'i>,
    ) -> Result<Self::QualifiedRule, ParseError<()>> {
        Ok((keys, selector, without_comments(input)))
    }
}

impl Sheet {
    pub fn of(page: &Html) -> Self {
        let elements = || page.root_element().descendent_elements();
        let source: String = elements()
            .filter(|element| element.value().name() == "style")
            .flat_map(|style| style.text())
            .collect();
        let mut sheet = Self {
            rules: Vec::new(),
            by_key: HashMap::new(),
            work_left: FREE_WORK + WORK_AN_ELEMENT * elements().count(),
        };
        for (keys, selector, block) in
            StyleSheetParser::new(&mut Parser::new(&source), &mut Rules).flatten()
        {
            if PROPERTIES.iter().any(|name| block.contains(name)) {
                keys.iter().for_each(|key| {
                    sheet
                        .by_key
                        .entry(key.to_lowercase())
                        .or_default()
                        .push(sheet.rules.len())
                });
                sheet.rules.push((selector, block));
            }
        }
        sheet
    }

    /// The element's declarations, weakest first.
    pub fn declarations(&mut self, element: ElementRef) -> Result<String> {
        let mut all = String::new();
        for (attribute, property) in [
            ("color", "color"),
            ("text", "color"),
            ("bgcolor", "background"),
        ] {
            all.extend(
                element
                    .attr(attribute)
                    .map(|value| format!("{property}:{};", value.to_ascii_lowercase())),
            );
        }
        let own = element.value();
        let keys = own
            .classes()
            .map(|class| format!(".{class}"))
            .chain(own.id().map(|id| format!("#{id}")))
            .chain([own.name().into(), String::new()]);
        let mut candidates = Vec::from_iter(
            keys.filter_map(|key| self.by_key.get(&key.to_lowercase()))
                .flatten()
                .copied(),
        );
        let tries = candidates.len() * TRY;
        candidates.sort_unstable();
        candidates.dedup();
        for (_, block) in candidates
            .iter()
            .map(|at| &self.rules[*at])
            .filter(|(selector, _)| selector.matches(&element))
        {
            all.extend([block, ";"]);
        }
        self.work_left = self
            .work_left
            .checked_sub(tries + all.len())
            .context("too many of its style rules apply to each element")?;
        all += &without_comments(&mut Parser::new(element.attr("style").unwrap_or("")));
        Ok(all.replace("!important", ""))
    }
}

/// The rest of the input, in lower case.
fn without_comments(input: &mut Parser) -> String {
    let (mut kept, mut start) = (String::new(), input.position());
    while let Ok(token) = input.next_including_whitespace_and_comments() {
        if let Token::Comment(text) = *token {
            let read = input.slice_from(start);
            kept += read
                .trim_end_matches("*/")
                .strip_suffix(text)
                .and_then(|rest| rest.strip_suffix("/*"))
                .unwrap_or(read);
            start = input.position();
        }
    }
    (kept + input.slice_from(start)).to_ascii_lowercase()
}
