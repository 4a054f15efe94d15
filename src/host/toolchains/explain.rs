//! For `check`: what a cage gives at a path of which the rules say nothing.

use std::path::Path;

use anyhow::Result;

use super::Toolchains;
use crate::cage::mounts::Mount;
use crate::cage::program::Programs;
use crate::policy::sections::cage::Caches;
use crate::policy::{Decision, Policy, Verdict};

/// Amends the decision on a file, where it is a tool's or lies in the cage's own home.
pub fn explain(home: &Path, policy: &Policy, writes: bool, decision: &mut Decision) -> Result<()> {
    let path = Path::new(&decision.resource);
    let tools = Toolchains::find(home)?;
    let mut programs = Programs::under(home, policy);
    let replaced = tools.show(&mut programs, policy, None);
    let has_caches = policy.sections.cage.caches != Some(Caches::Off);
    let is_cached = has_caches
        && (tools.caches(&programs, policy).iter()).any(|cache| path.starts_with(&cache.target));
    let cover = replaced.iter().rfind(|own| path.starts_with(own.target()));
    let is_new_in_home = path.parent() == Some(home) && !path.exists();

    let (permitted, rule, reason) = match cover {
        _ if is_cached => (
            true,
            "package-caches",
            "it is in a package cache, of which the cage has its own copy; yours never changes",
        ),
        Some(Mount::File { contents, .. }) if !contents.is_empty() => (
            !writes,
            "toolchains",
            "the cage has a copy of these settings, without credentials; yours never changes",
        ),
        Some(Mount::File { .. } | Mount::Hide { .. }) => {
            (false, "toolchains", "it is empty in the cage")
        }
        _ if programs.is_shown(path) && !programs.is_system(path) => (
            !writes,
            "toolchains",
            "it belongs to a tool on your PATH, which the cage shows read-only",
        ),
        _ if is_new_in_home => (
            true,
            "the-cages-home",
            "the cage has a home of its own, which ends with the run; yours never changes",
        ),
        _ => return Ok(()),
    };
    decision.rule = Some(rule.into());
    decision.source = Some("built-in".into());
    decision.reason = reason.into();
    if permitted {
        decision.verdict = Verdict::Permit;
        decision.remediation = None;
    }
    Ok(())
}
