//! The threat map: where untrusted content, private data and a way out meet, and what cuts one.

/// Formats the wording for the map's language.
macro_rules! say {
    ($lang:expr, $en:literal, $es:literal $(, $argument:expr)* $(,)?) => {
        match $lang {
            $crate::tools::threat_map::Lang::En => format!($en $(, $argument)*),
            $crate::tools::threat_map::Lang::Es => format!($es $(, $argument)*),
        }
    };
}

mod exposure;
mod findings;
mod flows;
mod hosts;
mod html;
mod legs;
mod markdown;
mod review;
mod scenarios;
mod table;

use std::path::Path;

use serde_json::{Value, json};

use crate::host::mcp::Entry;
use crate::host::workspace::view::FoundSecret;
use crate::policy::Policy;
use crate::policy::sections::mcp::Label;
use findings::Finding;
use flows::Flow;
use table::Table;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Lang {
    En,
    Es,
}

/// All that a map is drawn from.
pub struct Facts<'a> {
    pub policy: &'a Policy,
    /// The same configuration under the other built-in profiles, for comparison.
    pub others: &'a [Policy],
    pub secrets: &'a [FoundSecret],
    pub servers: &'a [Entry],
    pub home: &'a Path,
    /// `YYYY-MM-DD`
    pub today: &'a str,
    pub lang: Lang,
}

pub struct Map {
    lang: Lang,
    title: String,
    /// The date, the project, the profile, the author and the reviewer, as one row.
    about: Table,
    findings: Vec<Finding>,
    flows: Vec<Flow>,
    sections: [Table; 7],
}

impl Map {
    pub fn draw(facts: &Facts<'_>) -> Self {
        let flows = legs::all(facts);
        let findings = findings::all(facts, &flows);
        Self {
            lang: facts.lang,
            title: say!(facts.lang, "Threat map", "Mapa de amenazas"),
            about: review::about(facts),
            sections: [
                exposure::inputs(facts),
                exposure::data(facts),
                exposure::actions(facts),
                flows::table(facts.lang, &flows),
                scenarios::table(facts),
                review::servers(facts),
                review::accepted(facts, &findings),
            ],
            findings,
            flows,
        }
    }

    /// Why `map --check` fails, each with the finding's id.
    pub fn failures(&self) -> Vec<String> {
        let failing = self.findings.iter().filter(|finding| finding.fails());
        failing
            .map(|finding| format!("{}: {}", finding.id, finding.text))
            .collect()
    }

    pub fn to_json(&self) -> Value {
        let mut map = json!({ "version": 1, "lang": self.lang });
        for (key, value) in self.about.objects().into_iter().flatten() {
            map[key] = value;
        }
        map["passes"] = json!(self.failures().is_empty());
        map["findings"] = json!(self.findings);
        for section in &self.sections {
            map[section.key] = json!(section.objects());
        }
        map["flows"] = json!(self.flows);
        map
    }

    /// The result in one sentence.
    pub fn summary(&self) -> String {
        match self.failures().len() {
            0 => say!(
                self.lang,
                "Passes: no trifecta is left uncut without an acceptance, and no acceptance has expired.",
                "Pasa: ninguna trifecta queda sin cortar y sin aceptar, y ninguna aceptación ha vencido."
            ),
            count => say!(
                self.lang,
                "Fails. Findings to mend or accept: {count}.",
                "No pasa. Hallazgos por corregir o aceptar: {count}."
            ),
        }
    }
}

impl Facts<'_> {
    /// A path as the owner would write it, and the same on any machine: from the project or the home.
    fn name(&self, path: &Path) -> String {
        let in_home = || Some(Path::new("~").join(path.strip_prefix(self.home).ok()?));
        let in_project = path.strip_prefix(&self.policy.subject.project).ok();
        let short = in_project.map(Path::to_owned).or_else(in_home);
        short
            .as_deref()
            .unwrap_or(path)
            .to_string_lossy()
            .into_owned()
    }

    /// The servers and tools that carry a label.
    fn labelled(&self, label: Label) -> Vec<Labelled<'_>> {
        let mut found = Vec::new();
        for (server, settings) in &self.policy.sections.mcp.servers {
            let whole = settings.labels.contains(&label).then_some("*");
            let tools = settings
                .tools
                .iter()
                .filter(|(_, labels)| labels.contains(&label));
            let tools = whole.into_iter().chain(tools.map(|(tool, _)| &**tool));
            found.extend(tools.map(|tool| Labelled { server, tool }));
        }
        found
    }
}

#[derive(Clone, Copy)]
struct Labelled<'a> {
    server: &'a str,
    /// A name, in which `*` stands for any text.
    tool: &'a str,
}

impl Labelled<'_> {
    fn name(self) -> String {
        format!("{}/{}", self.server, self.tool)
    }
}
