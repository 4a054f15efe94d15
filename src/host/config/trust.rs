//! Which of a project's files the owner has read and accepted, by their hashes.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::base::dirs::{self, Dirs};
use crate::base::links::{self, collapse};
use crate::base::{text, token};
use crate::policy::config_file::{ConfigFile, MAX_BYTES};
use crate::policy::secrets::dotenv;

pub const PROJECT_FILE: &str = "blindado.toml";
/// The project's other files that can start programs or widen a run.
const OTHER_FILES: [&str; 1] = [".mcp.json"];
/// Claude Code's settings in the project, the stronger file first.
pub const AGENT_FILES: [&str; 2] = [".claude/settings.local.json", ".claude/settings.json"];
/// The files from which other agents take the address of their model.
pub const ENV_FILES: [&str; 2] = [".env", ".gemini/.env"];
/// The settings in Claude Code's files that run a command, or choose which do.
const AGENT_COMMANDS: [&str; 7] = [
    "enabledPlugins",
    "hooks",
    "statusLine",
    "subagentStatusLine",
    "fileSuggestion",
    "apiKeyHelper",
    "awsCredentialExport",
];
/// How the variables start that choose its model's provider.
const AGENT_VARIABLES: [&str; 6] = [
    "ANTHROPIC_",
    "AWS_",
    "CLAUDE_CODE_OAUTH_TOKEN",
    "CLAUDE_CODE_USE_",
    "CLOUD_ML_REGION",
    "CLAUDE_CODE_SKIP_",
];
const VERSION: u32 = 1;

#[derive(Default, Deserialize, Serialize)]
struct Record {
    version: u32,
    /// SHA-256, by path.
    files: BTreeMap<String, String>,
}

fn record_path(dirs: &Dirs, project: &Path) -> PathBuf {
    dirs.project_state(project).join("trust.json")
}

fn entry(project: &Path, file: &Path) -> String {
    let file = file.strip_prefix(project).unwrap_or(file);
    file.to_string_lossy().into_owned()
}

/// Whether the owner trusted `file` with exactly these contents. Use the same bytes afterwards.
pub fn is_trusted(dirs: &Dirs, project: &Path, file: &Path, contents: &[u8]) -> Result<bool> {
    let path = record_path(dirs, project);
    let text = match text::read(&path, MAX_BYTES) {
        Err(error) if text::is_not_found(&error) => return Ok(false),
        text => text?,
    };
    let unreadable = || {
        format!(
            "cannot use {}; `blindado trust` writes it anew",
            path.display()
        )
    };
    let record: Record = serde_json::from_str(&text).with_context(unreadable)?;
    ensure!(record.version == VERSION, unreadable());
    Ok(record.files.get(&entry(project, file)) == Some(&token::sha256(contents)))
}

/// Trusts exactly these files, with these contents, and no others.
pub fn record(dirs: &Dirs, project: &Path, files: &[(PathBuf, Vec<u8>)]) -> Result<()> {
    let hashed = |(file, bytes): &(PathBuf, Vec<u8>)| (entry(project, file), token::sha256(bytes));
    let record = Record {
        version: VERSION,
        files: files.iter().map(hashed).collect(),
    };
    dirs::create_private(&dirs.project_state(project))?;
    dirs::save_private(
        &record_path(dirs, project),
        &serde_json::to_vec_pretty(&record)?,
    )
}

/// One of the project's files, as it was read.
pub(super) struct ProjectFile {
    pub path: PathBuf,
    pub bytes: Vec<u8>,
    pub config: ConfigFile,
}

/// The project's blindado.toml and the policy files that it names.
pub(super) fn policy_files(project: &Path) -> Result<Vec<ProjectFile>> {
    let read = |path: PathBuf| -> Result<ProjectFile> {
        let origin = text::printable_path(&path);
        let bytes = text::read_bytes(&path, MAX_BYTES)?;
        let config = ConfigFile::parse(&text::decode(&bytes).context(origin.clone())?, &origin)?;
        Ok(ProjectFile {
            path,
            bytes,
            config,
        })
    };
    let mut main = match read(project.join(PROJECT_FILE)) {
        Err(error) if text::is_not_found(&error) => return Ok(Vec::new()),
        main => main?,
    };
    let source = main.config.source("policy");
    let named = std::mem::take(&mut main.config.flags.policy);
    ensure!(named.len() <= 16, "{source}: more than 16 policy files");
    let mut files = vec![main];
    for path in named {
        let path = collapse(project, &path);
        ensure!(
            links::resolve(&path).starts_with(project),
            "{source}: a project can name only policy files of its own"
        );
        files.push(read(path).context(source.clone())?);
    }
    Ok(files)
}

/// The files that `blindado trust` covers, with their contents.
pub fn project_files(project: &Path) -> Result<Vec<(PathBuf, Vec<u8>)>> {
    let policies = policy_files(project)?.into_iter();
    let mut files: Vec<_> = policies.map(|file| (file.path, file.bytes)).collect();
    for name in OTHER_FILES {
        let path = project.join(name);
        match text::read_bytes(&path, MAX_BYTES) {
            Err(error) if text::is_not_found(&error) => {}
            bytes => files.push((path, bytes?)),
        }
    }
    let paths = AGENT_FILES.map(|name| project.join(name));
    files.extend(
        paths
            .into_iter()
            .filter_map(|path| Some((path.clone(), agent_settings(&path)?))),
    );
    let paths = ENV_FILES.map(|name| project.join(name));
    files.extend(
        paths
            .into_iter()
            .filter_map(|path| Some((path.clone(), model_addresses(&path)?))),
    );
    Ok(files)
}

/// The part of one of [`ENV_FILES`] that needs trust, if any: the lines that give a model's address.
pub fn model_addresses(path: &Path) -> Option<Vec<u8>> {
    let makers = [
        "AIDER_",
        "ANTHROPIC_",
        "DEEPSEEK_",
        "GEMINI_",
        "GOOGLE_GEMINI_",
        "OLLAMA_",
        "OPENAI_",
        "OPENROUTER_",
    ];
    let is_address = |name: &str| {
        makers.iter().any(|maker| name.starts_with(maker))
            && ["_BASE", "_URL"].iter().any(|end| name.ends_with(end))
    };
    let text = text::read(path, MAX_BYTES).ok()?;
    let lines =
        dotenv::settings(&text).filter(|(name, value)| is_address(name) && !value.is_empty());
    let lines: String = lines
        .map(|(name, value)| format!("{name}={value}\n"))
        .collect();
    (!lines.is_empty()).then(|| lines.into_bytes())
}

/// The part of one of [`AGENT_FILES`] that needs trust, if any. The rest changes with every saved
/// permission, and must not make the trust lapse.
pub fn agent_settings(path: &Path) -> Option<Vec<u8>> {
    let mut settings: Map<String, Value> =
        serde_json::from_str(&text::read(path, MAX_BYTES).ok()?).ok()?;
    settings.retain(
        |key, value| match value.as_object_mut().filter(|_| key == "env") {
            Some(env) => {
                env.retain(|name, _| AGENT_VARIABLES.iter().any(|start| name.starts_with(start)));
                !env.is_empty()
            }
            None => AGENT_COMMANDS.contains(&key.as_str()),
        },
    );
    serde_json::to_vec_pretty(&settings)
        .ok()
        .filter(|_| !settings.is_empty())
}
