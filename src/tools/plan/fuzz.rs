//! Mutated plans.

use std::path::{Component, Path};

use super::{Action, Declared, Plan};
use crate::base::fuzz;

#[cfg_attr(not(fuzzing), test)]
fn fuzz_plans() {
    let names = ["out/a.md", "notes.md"];
    let declared = Declared::new(&names.map(String::from), &[]).unwrap();
    let sample = r#"{"steps":[{"action":"write_file","file":"./out/a.md","text":"x"},
        {"acao":"anotar","texto":"a\nb"},{"action":"reply","text":"y"}]}"#;
    fuzz::text(3000, &[sample], |json| {
        let Ok(Ok(actions)) = Plan::parse(json).map(|plan| plan.check(&declared)) else {
            return false;
        };
        for action in actions {
            if let Action::Write { file, .. } | Action::Note { file, .. } = action {
                assert!(names.iter().any(|name| file == Path::new(name)));
                assert!(file.components().all(|c| matches!(c, Component::Normal(_))));
            }
        }
        true
    });
}
crate::base::fuzz::target!(fuzz_plans);
