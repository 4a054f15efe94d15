//! What a file may do before the owner has trusted it.

use super::config_file::ConfigFile;
use super::{Policy, Verdict, profile};

impl Policy {
    /// Lets the holds and denials of untrusted files reach outside the project, as the owner's do.
    pub fn honour_untrusted_restrictions(&mut self) {
        for rule in &mut self.rules {
            rule.untrusted = false;
        }
    }
}

/// Returns the part of an untrusted file that only tightens, and the names of what was dropped.
pub fn only_tighten(mut config: ConfigFile, current: &str) -> (ConfigFile, Vec<String>) {
    let mut kept = ConfigFile::named(&config.origin);
    let harmless = [
        "version", "profile", "extends", "policy", "names", "rule", "test",
    ];
    let keys = config.keys().filter(|key| !harmless.contains(key));
    let mut ignored: Vec<_> = keys.map(str::to_owned).collect();
    // Keeping dependencies in the cage only tightens.
    let caged: toml::Value = toml::toml! { dependencies = "cage" }.into();
    if config.sections.get("workspace") == Some(&caged) {
        kept.sections
            .extend(config.sections.remove_entry("workspace"));
    }
    ignored.extend(config.sections.keys().map(|name| format!("[{name}]")));

    let rank = |name| (profile::BUILT_IN.iter()).position(|p| *p == profile::canonical(name));
    if let Some(wanted) = &config.flags.profile {
        match rank(wanted).zip(rank(current)) {
            Some((new, old)) if new <= old => kept.flags.profile = Some(wanted.clone()),
            _ => ignored.push(format!("profile {wanted}")),
        }
    }

    let names = &mut config.names;
    let mut loosens = !names.build.is_empty() || !names.public.is_empty();
    for (list, kept) in [
        (&mut names.secret, &mut kept.names.secret),
        (&mut names.key, &mut kept.names.key),
        (&mut names.protected, &mut kept.names.protected),
    ] {
        // Hiding one of the system's own files could switch off the hook.
        kept.extend(list.extract_if(.., |name| !name.starts_with('!') && stays_near(name)));
        loosens |= !list.is_empty();
    }
    ignored.extend(loosens.then(|| "part of [names]".to_owned()));

    for (mut spec, source) in config.rules {
        if spec.verdict == Some(Verdict::Permit) {
            ignored.push(format!("the permit {}", spec.name.unwrap_or(source)));
            continue;
        }
        if !spec.approvers.is_empty() {
            ignored.push("approvers".to_owned());
        }
        // A remedy is advice that the owner might follow, so it needs trust too.
        (spec.approvers, spec.remediation) = Default::default();
        kept.rules.push((spec, format!("{source} (untrusted)")));
    }
    kept.tests = config.tests;
    ignored.dedup();
    (kept, ignored)
}

/// Whether a name matches at any depth, or at a place in the project or the home.
fn stays_near(name: &str) -> bool {
    let near = |name: &str| !name.starts_with('/') && !name.contains("..");
    let mut all_near = true;
    let expanded = super::glob::for_alternatives(name, |name| {
        all_near &= near(name);
        Ok(())
    });
    expanded.is_ok() && all_near
}
