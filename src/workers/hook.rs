//! The worker that reads the calls on the cage's hook socket, and analyses their shell commands.

use std::cell::RefCell;
use std::collections::HashMap;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::job::Supervisor;
use super::shell;
use crate::base::json;
use crate::policy::Action;
use crate::policy::findings::Analysis;

/// The most actions of one call.
pub const ACTION_LIMIT: usize = 256;
/// The most memory that one call may take once it is parsed.
const WEIGHT_LIMIT: usize = 32 << 20;

/// One line of JSON a connection. Both ends are the same executable.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Message {
    Ask(Ask),
    Report(Report),
}

/// A tool call that is about to run.
#[derive(Serialize, Deserialize)]
pub struct Ask {
    pub actions: Vec<Action>,
    pub never_ask: bool,
    /// Whether the agent can put a hold to the owner itself.
    #[serde(default)]
    pub has_prompt: bool,
    /// The call's id in the model's conversation.
    #[serde(default)]
    pub id: Option<String>,
    /// The tool reads a path that the cage does not have.
    #[serde(default)]
    pub misses_file: bool,
    /// The tool has the model's provider search the web.
    #[serde(default)]
    pub searches_web: bool,
}

/// What a tool gave back.
#[derive(Serialize, Deserialize)]
pub struct Report {
    pub output: String,
    /// The part that tells of a failure.
    pub trouble: String,
}

#[derive(Serialize, Deserialize)]
pub struct Places {
    pub project: String,
    pub home: String,
}

/// What the analysis has to know of a path. The worker has no policy.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Question {
    IsSecret(String),
    IsDisposable(String),
}

/// The message, and the analysis of each of its shell commands in turn; or why it is refused.
pub type Findings = Result<(Message, Vec<Analysis>), String>;

pub(super) fn examine(
    places: Places,
    line: Vec<u8>,
    supervisor: &Supervisor,
    out: &mut Vec<u8>,
) -> Result<()> {
    let answers = RefCell::new(HashMap::new());
    let ask = |question| {
        *answers
            .borrow_mut()
            .entry(question)
            .or_insert_with_key(|question| supervisor.ask(question))
    };
    let findings: Findings = read(&places, line, &ask).map_err(|error| format!("{error:#}"));
    Ok(serde_json::to_writer(out, &findings)?)
}

pub fn read(
    places: &Places,
    line: Vec<u8>,
    ask: &dyn Fn(Question) -> bool,
) -> Result<(Message, Vec<Analysis>)> {
    ensure!(
        json::weight(&line) <= WEIGHT_LIMIT,
        "the call has too many values: they would take more than {} MiB of memory",
        WEIGHT_LIMIT >> 20
    );
    let message = serde_json::from_slice(&line).context("the socket only asks and reports")?;
    drop(line);
    let Message::Ask(Ask { actions, .. }) = &message else {
        return Ok((message, Vec::new()));
    };
    ensure!(
        actions.len() <= ACTION_LIMIT,
        "the call touches more than {ACTION_LIMIT} files; split it"
    );
    let text = |path: &Path| path.to_string_lossy().into_owned();
    let context = shell::Context {
        cwd: places.project.as_ref(),
        home: places.home.as_ref(),
        is_disposable: &|path| ask(Question::IsDisposable(text(path))),
        is_secret: &|path| ask(Question::IsSecret(text(path))),
    };
    let analyses = actions.iter().filter_map(|action| match action {
        Action::Shell(command) => Some(shell::analyse_call(command, &context)),
        _ => None,
    });
    let analyses = analyses.collect();
    Ok((message, analyses))
}
