//! Has the hook's worker read a call from the cage.

use std::path::Path;

use anyhow::{Result, anyhow, ensure};

use crate::base::links::collapse;
use crate::host::workers;
use crate::policy::{Action, Policy};
use crate::workers::hook::{ACTION_LIMIT, Findings, Message, Places, Question};

/// The message, in which each shell command has its analysis. This blocks.
pub fn read(line: Vec<u8>, policy: &Policy, is_attended: bool) -> Result<Message> {
    // The cage has a stand-in for such a file, which is there to be read.
    let is_harmless = |path: &Path| {
        policy.has_stand_in(path) && (is_attended || policy.is_for_development(path, None))
    };
    let answer = |question: &[u8]| {
        Ok(match postcard::from_bytes(question)? {
            Question::IsDisposable(path) => policy.is_disposable(path.as_ref()),
            Question::IsSecret(path) => {
                policy.names_secret(path.as_ref()) && !is_harmless(path.as_ref())
            }
        })
    };
    let project = &policy.subject.project;
    let places = Places {
        project: project.to_string_lossy().into(),
        home: policy.home().to_string_lossy().into(),
    };
    let findings = workers::HOOK.run(&places, &line, answer)?;
    drop(line);
    let (mut message, analyses) =
        workers::decode::<Findings>(&findings)?.map_err(|why| anyhow!(why))?;
    if let Message::Ask(ask) = &mut message {
        ensure!(
            ask.actions.len() <= ACTION_LIMIT,
            "the worker found too many actions"
        );
        ask.actions.retain(
            |action| !matches!(action, Action::Read(path) if is_harmless(&collapse(project, path))),
        );
        let commands = ask.actions.iter_mut().filter_map(|action| match action {
            Action::Shell(command) => Some(command),
            _ => None,
        });
        for (command, mut analysis) in commands.zip(analyses) {
            analysis.reads.retain(|path| !is_harmless(path));
            command.analysis = Some(analysis);
        }
    }
    Ok(message)
}
