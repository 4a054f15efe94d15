//! Mutated commands.

use std::path::Path;

use super::{Context, analyse};
use crate::base::fuzz;
use crate::policy::findings::Class;

#[cfg_attr(not(fuzzing), test)]
fn fuzz_shell_commands() {
    let tables = [
        include_str!("../../../tests/hook/commands/harmless.txt"),
        include_str!("../../../tests/hook/commands/stopped.txt"),
    ];
    let commands = tables.iter().flat_map(|table| table.lines());
    let context = Context {
        cwd: Path::new("/home/ana/app"),
        home: Path::new("/home/ana"),
        is_disposable: &|path| path.starts_with("/tmp"),
        is_secret: &|path| path.ends_with(".env"),
    };
    fuzz::text(3000, &Vec::from_iter(commands), |command| {
        let found = analyse(&format!("git push -f\n{command}"), &context);
        let stops = |class| matches!(class, Class::ForcePush | Class::TooLarge);
        assert!(found.findings.iter().any(|finding| stops(finding.class)));
        let paths = [found.reads, found.writes, found.deletes].concat();
        assert!(paths.iter().all(|path| path.is_absolute()), "{paths:?}");
        true
    });
}
crate::base::fuzz::target!(fuzz_shell_commands);
