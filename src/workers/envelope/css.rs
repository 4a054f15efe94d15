//! Just enough of CSS to tell the usual ways of hiding text.

use scraper::{ElementRef, Html, Selector};

type Rgb = [u8; 3];

/// A page's style rules, in order. Specificity and at-rules are ignored.
pub struct Sheet(Vec<(Selector, String)>);

/// The style that the text in an element inherits.
#[derive(Clone, Copy)]
pub struct Look {
    /// Why the element is hidden in a way that no descendant can override.
    gone: Option<&'static str>,
    invisible: bool,
    tiny: bool,
    /// None when it is not a colour that we know.
    colour: Option<Rgb>,
    background: Option<Rgb>,
}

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

impl Sheet {
    pub fn of(page: &Html) -> Self {
        let elements = page.root_element().descendent_elements();
        let styles = elements.filter(|element| element.value().name() == "style");
        let source = without_comments(&styles.flat_map(|style| style.text()).collect::<String>());
        let (mut rules, mut depth, mut start, mut open) = (Vec::new(), 0_usize, 0, 0);
        for (at, mark) in source.match_indices(['{', '}', ';']) {
            match (mark, depth) {
                ("{", 0) => (open, depth) = (at, 1),
                ("{", _) => depth += 1,
                (_, 0) => start = at + 1,
                ("}", 1) => {
                    let block = source[open + 1..at].to_ascii_lowercase();
                    if PROPERTIES.iter().any(|name| block.contains(name))
                        && let Ok(selector) = Selector::parse(&source[start..open])
                    {
                        rules.push((selector, block));
                    }
                    (start, depth) = (at + 1, 0);
                }
                ("}", _) => depth -= 1,
                _ => {}
            }
        }
        Self(rules)
    }

    /// The element's declarations, weakest first.
    fn declarations(&self, element: ElementRef) -> String {
        let mut all = String::new();
        for (attribute, property) in [
            ("color", "color"),
            ("text", "color"),
            ("bgcolor", "background"),
        ] {
            all.extend(
                element
                    .attr(attribute)
                    .map(|value| format!("{property}:{value};")),
            );
        }
        for (_, block) in self
            .0
            .iter()
            .filter(|(selector, _)| selector.matches(&element))
        {
            all.extend([block, ";"]);
        }
        all.push_str(&without_comments(element.attr("style").unwrap_or("")));
        all.to_ascii_lowercase().replace("!important", "")
    }
}

impl Look {
    pub const PAGE: Self = Self {
        gone: None,
        invisible: false,
        tiny: false,
        colour: Some([0; 3]),
        background: Some([255; 3]),
    };

    /// The look inside `element`, a child of what has this look.
    pub fn inside(mut self, element: ElementRef, sheet: &Sheet) -> Self {
        let declarations = sheet.declarations(element);
        let value = |names: &[&str]| {
            let mut pairs = declarations
                .rsplit(';')
                .filter_map(|pair| pair.split_once(':'));
            pairs
                .find(|(name, _)| names.contains(&name.trim()))
                .map(|(_, value)| value.trim())
        };
        let below =
            |names: &[&str], limit| value(names).and_then(pixels).is_some_and(|n| n < limit);
        let flat = below(&["height", "max-height"], 1.5) || below(&["width", "max-width"], 1.5);
        let reasons = [
            (element.attr("hidden").is_some(), "hidden attribute"),
            (value(&["display"]) == Some("none"), "display: none"),
            (below(&["opacity"], 0.1), "transparent"),
            (flat && value(&["overflow"]) == Some("hidden"), "no size"),
            (
                ["left", "top", "margin-left", "text-indent"]
                    .iter()
                    .any(|name| below(&[name], -900.0)),
                "off the page",
            ),
        ];
        self.gone = self.gone.or(reasons
            .iter()
            .find(|(holds, _)| *holds)
            .map(|(_, why)| *why));
        if let Some(visibility) = value(&["visibility"]) {
            self.invisible = matches!(visibility, "hidden" | "collapse");
        }
        if value(&["font-size"]).is_some() {
            self.tiny = below(&["font-size"], 3.0);
        }
        match value(&["background", "background-color", "background-image"]) {
            None | Some("none" | "transparent" | "inherit") => {}
            Some(background) => self.background = rgb(background),
        }
        match value(&["color"]) {
            None | Some("inherit") => {}
            Some("transparent") => self.invisible = true,
            Some(colour) => self.colour = rgb(colour),
        }
        self
    }

    /// Why text with this look cannot be seen.
    pub fn hides(&self) -> Option<&'static str> {
        let blends = self
            .colour
            .zip(self.background)
            .is_some_and(|(ink, paper)| {
                ink.iter()
                    .zip(paper)
                    .all(|(ink, paper)| ink.abs_diff(paper) < 12)
            });
        self.gone
            .or(self.invisible.then_some("invisible"))
            .or(self.tiny.then_some("tiny letters"))
            .or(blends.then_some("colour of the background"))
    }
}

fn without_comments(source: &str) -> String {
    let (mut kept, mut rest) = (String::new(), source);
    while let Some((before, comment)) = rest.split_once("/*") {
        kept.push_str(before);
        rest = comment.split_once("*/").map_or("", |(_, after)| after);
    }
    kept + rest
}

fn pixels(value: &str) -> Option<f32> {
    let number = value.trim_end_matches(|c: char| c.is_ascii_alphabetic() || c == '%');
    let scale = match &value[number.len()..] {
        "" | "px" | "pt" => 1.0,
        "%" => 0.16,
        _ => 16.0,
    };
    Some(number.parse::<f32>().ok()? * scale)
}

fn rgb(value: &str) -> Option<Rgb> {
    if let Some(hex) = value.strip_prefix('#') {
        let [_, red, green, blue] = u32::from_str_radix(hex, 16).ok()?.to_be_bytes();
        return match hex.len() {
            3 => Some([green * 17, (blue >> 4) * 17, (blue & 15) * 17]),
            6 => Some([red, green, blue]),
            _ => None,
        };
    }
    match value {
        "white" => Some([255; 3]),
        "black" => Some([0; 3]),
        _ => {
            let mut parts = value
                .strip_prefix("rgb(")?
                .split([',', ' ', ')'])
                .flat_map(str::parse);
            Some([parts.next()?, parts.next()?, parts.next()?])
        }
    }
}
