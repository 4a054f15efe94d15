//! Just enough of CSS to tell the usual ways of hiding text.

use scraper::ElementRef;

type Rgb = [u8; 3];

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

impl Look {
    pub const PAGE: Self = Self {
        gone: None,
        invisible: false,
        tiny: false,
        colour: Some([0; 3]),
        background: Some([255; 3]),
    };

    /// The look inside `element`, a child of what has this look.
    pub fn inside(mut self, element: ElementRef, declarations: &str) -> Self {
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
