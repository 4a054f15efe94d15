//! Telling the model that a failure is the cage's doing, and what to ask the owner for.

use std::collections::HashMap;

use super::answer::brief;
use crate::host::audit::Via;
use crate::host::gate::Denial;

/// The most refusals that one piece of advice lists.
const LISTED: usize = 5;

/// What programs print, and what it means in the cage.
const SIGNS: [(&[&str], &str); 4] = [
    (
        &["Bad system call", "SIGSYS"],
        "32-bit programs do not run in the cage. Use a 64-bit build, or the owner can run it outside.",
    ),
    (
        &[
            ": Read-only file system",
            "] Read-only file system",
            "EROFS:",
            "(os error 30)",
        ],
        "That path is read-only: it is outside the project, or protected, or the profile only \
         reads. The owner can make the change, or grant --allow-write PATH.",
    ),
    (
        &[
            ": Device or resource busy",
            "] Device or resource busy",
            "EBUSY:",
        ],
        "A protected or secret file cannot be moved, replaced or removed. The owner can make \
         the change.",
    ),
    (
        &[
            "\"no new privileges\" flag",
            "sudo: not found",
            "sudo: command not found",
            "sudo: /",
        ],
        "Nothing in the cage can gain privilege. The owner can run that command outside it.",
    ),
];

/// These have other causes too.
const DOUBTFUL: [&str; 4] = [
    ": Permission denied",
    "] Permission denied",
    "EACCES:",
    ": Operation not permitted",
];

/// Remembers which refusals the model has heard of.
#[derive(Default)]
pub struct Adviser {
    told: HashMap<(String, String), u64>,
}

impl Adviser {
    pub fn advise(
        &mut self,
        trouble: &str,
        denials: &[Denial],
        masks: Vec<String>,
    ) -> Option<String> {
        let shows = |signs: &[&str]| signs.iter().any(|sign| trouble.contains(sign));
        let fresh = denials.iter().filter(|denial| self.is_news(denial));
        let mut causes: Vec<String> = fresh.map(describe).collect();
        causes.truncate(LISTED);
        causes.extend(masks.iter().map(|hint| brief(hint)));
        let signs = SIGNS.iter().filter(|(signs, _)| shows(signs));
        causes.extend(signs.map(|(_, meaning)| (*meaning).to_owned()));
        if causes.is_empty() && shows(&DOUBTFUL) {
            causes.push(
                "If the path is a secret or lies outside the project, the cage refused it. The \
                 owner can grant --allow-read, --allow-write or --allow-secret PATH."
                    .into(),
            );
        }
        (!causes.is_empty()).then(|| {
            format!(
                "You run in a blindado cage. What it refuses is the owner's policy, not a fault: \
                 do not retry or work around it. If the task needs it, tell the owner what to \
                 allow.\n- {}",
                causes.join("\n- ")
            )
        })
    }

    fn is_news(&mut self, denial: &Denial) -> bool {
        let key = (denial.resource.clone(), denial.reason.clone());
        denial.via != Via::Hook && self.told.insert(key, denial.count) != Some(denial.count)
    }
}

fn describe(denial: &Denial) -> String {
    let (resource, reason) = (brief(&denial.resource), brief(&denial.reason));
    let remedy = denial.remediation.as_deref().map(brief).unwrap_or_default();
    format!("Refused {resource}: {reason} {remedy}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refusal_is_told_once_and_an_ordinary_failure_not_at_all() {
        let denials = [Denial {
            via: Via::Dns,
            is_held_change: false,
            resource: "a.example".into(),
            reason: "not allowed.".into(),
            remediation: Some("--allow-host a.example".into()),
            count: 1,
        }];
        let mut adviser = Adviser::default();
        let advice = adviser.advise("curl: (6)", &denials, Vec::new()).unwrap();
        assert!(advice.contains("--allow-host a.example"));
        assert_eq!(adviser.advise("2 tests failed", &denials, Vec::new()), None);
        let advice = adviser.advise("touch: /x: Read-only file system", &denials, Vec::new());
        assert!(advice.unwrap().contains("--allow-write"));
    }
}
