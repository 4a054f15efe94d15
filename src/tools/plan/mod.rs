//! Plan, then execute: a model with no tools proposes steps from a short menu, and code carries them out.

mod changes;
mod command_line;
#[cfg(test)]
mod fuzz;
mod planner;
mod prompt;

use std::collections::BTreeSet;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use unicode_normalization::UnicodeNormalization;

pub use changes::Changes;
pub use command_line::CommandLine;
pub use planner::Planner;

use crate::base::text;

/// The largest plan, as JSON.
pub const SIZE_LIMIT: u64 = 8 << 20;
const STEP_LIMIT: usize = 200;
const VERSION: u32 = 1;
/// Where the Agente Blindado kit keeps its output.
const KIT_FOLDER: &str = "saida";
/// Where a note that names no file goes, if one of them is declared.
const NOTES: [&str; 2] = ["notes.md", "saida/notas.md"];

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Plan {
    /// Models and the kit leave it out.
    #[serde(default = "version")]
    version: u32,
    #[serde(alias = "passos")]
    steps: Vec<Step>,
}

/// A step as it was proposed. Nothing about it is checked yet.
#[derive(Debug, Serialize, Deserialize)]
struct Step {
    #[serde(alias = "acao")]
    action: String,
    #[serde(default, alias = "arquivo", skip_serializing_if = "Option::is_none")]
    file: Option<String>,
    #[serde(default, alias = "texto")]
    text: Option<String>,
    #[serde(flatten)]
    unknown: serde_json::Map<String, serde_json::Value>,
}

/// The menu: all that a plan can do.
#[derive(Debug, PartialEq, Eq)]
pub enum Action {
    Write { file: PathBuf, text: String },
    Note { file: PathBuf, line: String },
    Reply(String),
    Alert(String),
}

/// The files that the owner lets a plan write, relative to the work folder.
#[derive(Debug)]
pub struct Declared(BTreeSet<PathBuf>);

fn version() -> u32 {
    VERSION
}

impl Plan {
    pub fn parse(json: &str) -> Result<Self> {
        let plan: Self = serde_json::from_str(json).context("it is not a plan")?;
        ensure!(
            plan.version == VERSION,
            "it is of version {}, and this blindado reads version {VERSION}",
            plan.version
        );
        ensure!(
            plan.steps.len() <= STEP_LIMIT,
            "it has more steps than the limit of {STEP_LIMIT}"
        );
        Ok(plan)
    }

    /// The plan's actions, or every reason to refuse it.
    pub fn check(&self, declared: &Declared) -> Result<Vec<Action>, Vec<String>> {
        let (mut actions, mut refusals) = (Vec::new(), Vec::new());
        for (index, step) in self.steps.iter().enumerate() {
            match step.check(declared) {
                Ok(action) => actions.push(action),
                Err(error) => refusals.push(format!("step {} is refused: {error}", index + 1)),
            }
        }
        if refusals.is_empty() {
            Ok(actions)
        } else {
            Err(refusals)
        }
    }
}

impl Step {
    fn check(&self, declared: &Declared) -> Result<Action> {
        let text = || self.text.clone().context("it has no text");
        let file = self.file.as_deref().filter(|file| !file.is_empty());
        let action = match self.action.as_str() {
            "write_file" | "escrever_arquivo" => Action::Write {
                file: declared.find(file.context("it names no file")?)?,
                text: text()?,
            },
            "note" | "anotar" => Action::Note {
                file: file.map_or_else(|| declared.notes(), |file| declared.find(file))?,
                line: text()?.lines().collect::<Vec<_>>().join(" "),
            },
            "reply" | "responder" => Action::Reply(text()?),
            "alert_owner" | "alertar_dono" => Action::Alert(text()?),
            other => bail!("`{}` is not on the menu", excerpt(other)),
        };
        if let Some(key) = self.unknown.keys().next() {
            bail!("`{}` is not a key of a step", excerpt(key));
        }
        Ok(action)
    }
}

impl Declared {
    /// `kit_files` lie in the kit's output folder, whether or not they are spelled with it.
    pub fn new(files: &[String], kit_files: &[String]) -> Result<Self> {
        let mut declared = BTreeSet::new();
        for (names, folder) in [(files, ""), (kit_files, KIT_FOLDER)] {
            for name in names.iter().map(|name| name.trim()) {
                let path = below(name).with_context(|| {
                    format!(
                        "`{name}` cannot be declared: name a file below the work folder (see --dir)"
                    )
                })?;
                declared.insert(Path::new(folder).join(path.strip_prefix(folder).unwrap_or(&path)));
            }
        }
        Ok(Self(declared))
    }

    fn find(&self, name: &str) -> Result<PathBuf> {
        let spellings = below(name).map(|path| [path.clone(), Path::new(KIT_FOLDER).join(path)]);
        let found = spellings
            .into_iter()
            .flatten()
            .find_map(|path| self.spelling_of(&path).cloned());
        found.with_context(|| format!("`{}` is not among the declared files", excerpt(name)))
    }

    /// A name from a Mac has its accents apart from their letters, and a model joins them.
    fn spelling_of(&self, path: &Path) -> Option<&PathBuf> {
        let composed = |path: &Path| path.to_string_lossy().nfc().collect::<String>();
        let alike = || self.0.iter().find(|own| composed(own) == composed(path));
        self.0.get(path).or_else(alike)
    }

    fn notes(&self) -> Result<PathBuf> {
        let found = NOTES
            .iter()
            .map(PathBuf::from)
            .find(|path| self.0.contains(path));
        found.with_context(|| {
            format!(
                "it names no file, and neither {} is declared",
                NOTES.join(" nor ")
            )
        })
    }

    fn names(&self) -> Vec<String> {
        self.0
            .iter()
            .map(|path| path.to_string_lossy().into_owned())
            .collect()
    }
}

/// A relative path without `.`, unless it climbs or is empty.
fn below(name: &str) -> Option<PathBuf> {
    let path: PathBuf = Path::new(name)
        .components()
        .filter(|part| *part != Component::CurDir)
        .collect();
    let descends = path
        .components()
        .all(|part| matches!(part, Component::Normal(_)));
    (descends && path.file_name().is_some()).then_some(path)
}

fn excerpt(proposed: &str) -> String {
    text::printable(&proposed.chars().take(120).collect::<String>())
}
