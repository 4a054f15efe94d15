//! The folders outside the project that a tool call asks for, and that the owner could grant.

use std::path::{Path, PathBuf};

use crate::base::links::collapse;
use crate::host::config::OnDisk;
use crate::policy::{Action, Grant, Policy, State, Verdict};

const WORD_LIMIT: usize = 200;
/// Programs whose operands are places to look at, though the analysis lists no file that they read.
const LOOKING: [&str; 11] = [
    "cd", "pushd", "ls", "tree", "find", "fd", "rg", "grep", "git", "diff", "du",
];

/// `is_missing` says whether the cage lacks a path.
pub fn folders(action: &Action, policy: &Policy, is_missing: &dyn Fn(&Path) -> bool) -> Vec<Grant> {
    let mut paths = Vec::new();
    match action {
        Action::Read(path) => paths.push(collapse(&policy.subject.project, path)),
        Action::Shell(shell) => {
            for analysis in shell.analysis.iter() {
                let commands = analysis.commands.iter().map(|command| command.split(' '));
                let operands = commands
                    .filter_map(|mut words| LOOKING.contains(&words.next()?).then_some(words))
                    .flatten();
                let places =
                    operands.filter(|word| word.starts_with('/') || word.starts_with("../"));
                paths.extend(
                    places
                        .map(|word| collapse(&shell.cwd, word.as_ref()))
                        .chain(analysis.reads.iter().cloned())
                        .take(WORD_LIMIT),
                );
            }
        }
        _ => {}
    }
    let mut grants = Vec::new();
    for folder in paths
        .iter()
        .filter(|path| is_missing(path))
        .filter_map(|path| folder_for(path, policy))
    {
        let grant = Grant::Read(folder);
        grants.extend((!grants.contains(&grant)).then_some(grant));
    }
    grants
}

/// The repository that holds `path`, or else its folder. The home's hidden folders hold other programs'
/// logins, so they are granted only by a command.
fn folder_for(path: &Path, policy: &Policy) -> Option<PathBuf> {
    let real = path
        .canonicalize()
        .ok()
        .filter(|real| real == path && !policy.cage_may_see(real))?;
    let decision = policy.decide(&Action::Read(real.clone()), &State::default());
    let in_home = real.strip_prefix(policy.home()).ok();
    let is_off_limits = match in_home {
        Some(rest) => rest.to_string_lossy().starts_with('.'),
        None => ["/proc", "/sys", "/dev", "/run", "/etc", "/root", "/boot"]
            .iter()
            .any(|system| real.starts_with(system)),
    };
    if is_off_limits
        || decision.rule.is_some() && decision.verdict != Verdict::Permit
        || !(real.is_file() || real.is_dir())
    {
        return None;
    }
    let is_narrow = |folder: &&Path| {
        folder.iter().count() > 2
            && !policy
                .changeable()
                .chain([policy.home()])
                .any(|own| own.starts_with(folder))
    };
    let repository = real
        .ancestors()
        .take_while(is_narrow)
        .find(|folder| folder.join(".git").exists());
    let folder = real
        .ancestors()
        .take(2)
        .find(|folder| folder.is_dir())
        .filter(is_narrow);
    repository
        .or(folder)
        .or(Some(&*real).filter(is_narrow))
        .map(Into::into)
}
