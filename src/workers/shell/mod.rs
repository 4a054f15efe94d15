//! What a shell command would do. Pure: it runs nothing and reads no file.

mod braces;
mod escapes;
mod expand;
#[cfg(test)]
mod fuzz;
mod options;
mod paths;
mod programs;
mod syntax;
#[cfg(test)]
mod tests;
mod value;
mod variables;
mod walk;

use std::path::Path;

pub use braces::expand_braces;

use crate::base::links::collapse;
use crate::policy::findings::{Accesses, Analysis, Class, Finding, Request, Target};
use crate::policy::{Action, Policy, ShellCommand};

/// The longest command, in bytes.
const SIZE_LIMIT: usize = 2 << 20;

pub struct Context<'a> {
    pub cwd: &'a Path,
    pub home: &'a Path,
    /// Whether an absolute path is temporary or build output, which may be cleared freely.
    pub is_disposable: &'a dyn Fn(&Path) -> bool,
    /// Whether an absolute path, which may hold shell wildcards, names a secret.
    pub is_secret: &'a dyn Fn(&Path) -> bool,
}

/// The action, ready for [`Policy::decide`]: a shell command gets its analysis.
pub fn with_analysis(mut action: Action, policy: &Policy) -> Action {
    if let Action::Shell(shell) = &mut action {
        let context = Context {
            cwd: &policy.subject.project,
            home: policy.home(),
            is_disposable: &|path| policy.is_disposable(path),
            is_secret: &|path| policy.names_secret(path),
        };
        shell.analysis = Some(analyse_call(shell, &context));
    }
    action
}

/// The call's folder may be relative to the context's.
pub fn analyse_call(call: &ShellCommand, context: &Context<'_>) -> Analysis {
    let context = Context {
        cwd: &collapse(context.cwd, &call.cwd),
        ..*context
    };
    let mut walk = run(&call.command, &context);
    walk.reach(&call.through_links);
    walk.finish()
}

pub fn analyse(command: &str, context: &Context<'_>) -> Analysis {
    run(command, context).finish()
}

fn run<'a>(command: &str, context: &'a Context<'a>) -> walk::Shell<'a> {
    let mut shell = walk::Shell::new(context);
    if command.len() > SIZE_LIMIT {
        let what = format!("is longer than the limit of {SIZE_LIMIT} bytes");
        shell.flag(Class::TooLarge, what);
    } else {
        let output = shell.run_text(command, "");
        shell.reveal(&output);
    }
    shell
}
