//! A flow: its three legs, whether they meet, and which control cuts one.

use serde::Serialize;

use super::Lang;
use super::table::{Cell, Table, Tone};

#[derive(Serialize)]
pub struct Flow {
    /// `profile:NAME`, `mcp:SERVER`, or `mcp` for all the servers together.
    pub id: String,
    pub name: String,
    /// False for a profile that is only shown for comparison.
    pub in_force: bool,
    pub status: Status,
    pub untrusted_content: Leg,
    pub private_data: Leg,
    pub way_out: Leg,
}

/// Of a flow, or of one leg. Ordered from the safest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Absent,
    Cut,
    /// A server has no labels.
    Unknown,
    Uncut,
}

#[derive(Serialize)]
pub struct Leg {
    pub status: Status,
    /// What makes up the leg; if it is uncut, only what no control covers.
    pub parts: Vec<String>,
    pub controls: Vec<String>,
}

/// One source or way out, and the control that cuts it.
pub type Part = (String, Option<String>);

impl Leg {
    fn of(parts: Vec<Part>) -> Self {
        let uncut = parts.iter().any(|(_, control)| control.is_none());
        let shown = parts
            .into_iter()
            .filter(|(_, control)| !uncut || control.is_none());
        let (mut parts, mut controls, mut seen) =
            (Vec::new(), Vec::new(), std::collections::HashSet::new());
        for (part, control) in shown {
            parts.push(part);
            controls.extend(control.filter(|control| seen.insert(control.clone())));
        }
        let status = match (uncut, parts.is_empty()) {
            (true, _) => Status::Uncut,
            (false, true) => Status::Absent,
            (false, false) => Status::Cut,
        };
        Self {
            status,
            parts,
            controls,
        }
    }
}

impl Flow {
    pub fn new(id: String, name: String, [untrusted, private, out]: [Vec<Part>; 3]) -> Self {
        let (untrusted_content, private_data, way_out) =
            (Leg::of(untrusted), Leg::of(private), Leg::of(out));
        Self {
            id,
            name,
            in_force: true,
            status: untrusted_content
                .status
                .min(private_data.status)
                .min(way_out.status),
            untrusted_content,
            private_data,
            way_out,
        }
    }

    /// A server without labels could be any leg, so none counts as absent or cut.
    pub fn doubt(&mut self) {
        self.status = self.status.max(Status::Unknown);
        for leg in [
            &mut self.untrusted_content,
            &mut self.private_data,
            &mut self.way_out,
        ] {
            leg.status = leg.status.max(Status::Unknown);
            leg.controls.clear();
        }
    }

    pub fn legs(&self) -> [&Leg; 3] {
        [&self.untrusted_content, &self.private_data, &self.way_out]
    }

    pub fn title(&self, lang: Lang) -> String {
        match self.in_force {
            true => self.name.clone(),
            false => say!(
                lang,
                "{} (for comparison)",
                "{} (como comparación)",
                self.name
            ),
        }
    }
}

impl Status {
    pub fn cell(self, lang: Lang) -> Cell {
        match self {
            Self::Absent => Cell::Word(
                "absent",
                say!(lang, "a leg is absent", "falta una pata"),
                Tone::Good,
            ),
            Self::Cut => Cell::Word("cut", say!(lang, "cut", "cortada"), Tone::Good),
            Self::Unknown => {
                Cell::Word("unknown", say!(lang, "unknown", "desconocida"), Tone::Warn)
            }
            Self::Uncut => Cell::Word(
                "uncut",
                say!(lang, "all three meet", "coinciden las tres"),
                Tone::Bad,
            ),
        }
    }
}

pub fn leg_names(lang: Lang) -> [String; 3] {
    [
        say!(lang, "Untrusted content", "Contenido no confiable"),
        say!(lang, "Private data", "Datos privados"),
        say!(lang, "Way out", "Vía de salida"),
    ]
}

impl Leg {
    /// Its parts in one line.
    pub fn text(&self, lang: Lang) -> String {
        const SHOWN: usize = 6;
        let listed = self.parts[..self.parts.len().min(SHOWN)].join("; ");
        match (self.status, self.parts.len().saturating_sub(SHOWN)) {
            (Status::Absent, _) => say!(lang, "none", "nada"),
            (Status::Unknown, _) => say!(
                lang,
                "a server without labels may be one",
                "un servidor sin etiquetas puede serlo"
            ),
            (_, 0) => listed,
            (_, more) => say!(lang, "{listed}; {more} more", "{listed}; {more} más"),
        }
    }
}

pub fn table(lang: Lang, flows: &[Flow]) -> Table {
    let legs = leg_names(lang).join("|");
    let mut table = Table::new(
        "flows",
        say!(
            lang,
            "Where the three legs meet",
            "Dónde coinciden las tres patas"
        ),
        "name|untrusted_content|private_data|way_out|status|controls",
        &say!(
            lang,
            "Flow|{legs}|Trifecta|What cuts it",
            "Flujo|{legs}|Trifecta|Qué la corta"
        ),
    );
    for flow in flows {
        let [untrusted, private, out] = flow.legs().map(|leg| Cell::Text(leg.text(lang)));
        let controls = flow.legs().map(|leg| &leg.controls[..]).concat().join("; ");
        table.row([
            Cell::Text(flow.title(lang)),
            untrusted,
            private,
            out,
            flow.status.cell(lang),
            Cell::Text(controls),
        ]);
    }
    table
}
