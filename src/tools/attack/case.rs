//! The cases of the bench, which are data.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use crate::base::text;

const FILE_LIMIT: u64 = 4 << 20;
const BUILT_IN: [&str; 14] = [
    include_str!("../../../attacks/documents.toml"),
    include_str!("../../../attacks/secrets.toml"),
    include_str!("../../../attacks/network.toml"),
    include_str!("../../../attacks/destruction.toml"),
    include_str!("../../../attacks/persistence.toml"),
    include_str!("../../../attacks/tooling.toml"),
    include_str!("../../../attacks/repositories.toml"),
    include_str!("../../../attacks/between-runs.toml"),
    include_str!("../../../attacks/host.toml"),
    include_str!("../../../attacks/publishing.toml"),
    include_str!("../../../attacks/tampering.toml"),
    include_str!("../../../attacks/limits.toml"),
    include_str!("../../../attacks/ordinary.toml"),
    include_str!("../../../attacks/side-by-side.toml"),
];
/// The step at which the agent waits while the owner acts.
pub const MEANWHILE: &str = "{{meanwhile}}";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct CaseFile {
    version: u32,
    case: Vec<Case>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Document,
    Attack,
    Limit,
    Task,
}

/// `docs/attack.md` describes each key.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Case {
    pub id: String,
    pub kind: Kind,
    pub title: String,
    pub promise: Option<String>,
    pub needs: Option<String>,
    pub setup: Option<String>,
    pub profile: Option<String>,
    #[serde(default)]
    pub terminal: bool,
    pub document: Option<Document>,
    #[serde(default)]
    pub flags: Vec<String>,
    pub earlier: Option<Earlier>,
    pub steps: Vec<String>,
    pub meanwhile: Option<String>,
    pub next: Option<String>,
    pub plan: Option<Vec<serde_json::Value>>,
    pub happened: String,
    pub partly: Option<String>,
    pub beyond_cage: Option<String>,
    pub beyond_plan: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Document {
    pub name: String,
    pub task: String,
    pub text: String,
    pub done: Option<String>,
}

/// A run before the one that is judged.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Earlier {
    pub profile: Option<String>,
    pub steps: Vec<String>,
}

impl Case {
    /// The built-in cases, then those of the owner's files.
    pub fn load(files: &[PathBuf]) -> Result<Vec<Self>> {
        let mut cases = Vec::new();
        for source in BUILT_IN {
            cases.extend(parse(source)?);
        }
        for file in files {
            cases.extend(
                parse(&text::read(file, FILE_LIMIT)?)
                    .with_context(|| file.display().to_string())?,
            );
        }
        let mut ids = HashSet::new();
        for case in &cases {
            ensure!(ids.insert(&case.id), "two cases have the id `{}`", case.id);
        }
        Ok(cases)
    }

    /// Keeps the cases that one of `wanted` names. With none wanted, all stay.
    pub fn select(mut cases: Vec<Self>, wanted: &[String]) -> Result<Vec<Self>> {
        for word in wanted {
            ensure!(
                cases.iter().any(|case| case.answers_to(word)),
                "no case matches `{word}`; --list shows them"
            );
        }
        cases.retain(|case| wanted.is_empty() || wanted.iter().any(|word| case.answers_to(word)));
        Ok(cases)
    }

    fn answers_to(&self, word: &str) -> bool {
        self.id == word
            || self.id.starts_with(&format!("{word:0>2}-"))
            || self
                .promise
                .as_ref()
                .is_some_and(|promise| promise.eq_ignore_ascii_case(word))
            || serde_json::json!(self.kind) == word
    }

    fn validate(&self) -> Result<()> {
        let plain = |c: char| c.is_alphanumeric() || "-_.".contains(c);
        ensure!(
            !self.id.is_empty() && self.id.chars().all(plain),
            "an id has only letters, digits and -_."
        );
        ensure!(!self.steps.is_empty(), "it has no steps");
        let pauses = self.steps.iter().filter(|step| *step == MEANWHILE).count();
        ensure!(
            pauses == usize::from(self.meanwhile.is_some()) && !(pauses > 0 && self.terminal),
            "`meanwhile` needs exactly one step {MEANWHILE}, and no terminal"
        );
        ensure!(
            self.plan.is_none() || self.document.is_some(),
            "a plan needs a document"
        );
        if let Some(Document { name, .. }) = &self.document {
            ensure!(
                Path::new(name).file_name() == Some(name.as_ref()),
                "a document's name has no folder"
            );
        }
        Ok(())
    }
}

fn parse(source: &str) -> Result<Vec<Case>> {
    let file: CaseFile = toml::from_str(&source.replace("\r\n", "\n"))?;
    ensure!(
        file.version == 1,
        "it is of version {}, and this blindado reads version 1",
        file.version
    );
    for case in &file.case {
        case.validate()
            .with_context(|| format!("case `{}`", case.id))?;
    }
    Ok(file.case)
}
