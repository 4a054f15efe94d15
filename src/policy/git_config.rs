//! Which changes to a repository's config can neither run a program nor redirect the owner.

use std::collections::{HashMap, HashSet};

use crate::base::git_config::{Config, Entry};

/// Keys that only describe the repository or tune git, by section.
const PLAIN: &[(&str, &str)] = &[
    (
        "branch",
        "merge rebase description vscode-merge-base gh-merge-base sort autosetupmerge",
    ),
    (
        "core",
        "filemode logallrefupdates ignorecase precomposeunicode \
              symlinks autocrlf eol safecrlf quotepath sparsecheckout sparsecheckoutcone untrackedcache",
    ),
    ("fetch", "prune"),
    ("index", "sparse version"),
    ("init", "defaultbranch"),
    ("lfs", "repositoryformatversion"),
    ("merge", "conflictstyle ff"),
    ("pull", "rebase ff"),
    ("push", "autosetupremote"),
    ("rebase", "autosquash autostash"),
    ("rerere", "enabled"),
    ("submodule", "active"),
    ("user", "name email"),
];

/// The name of a setting whose change needs a yes, or none if all that changed is harmless.
/// A new repository has no `old` config.
pub fn risky_change<'a>(old: Option<&'a Config>, new: &'a Config) -> Option<String> {
    let weighty = |config: &'a Config| -> Vec<&'a Entry> {
        let remotes = remotes(config);
        let harmless =
            |entry: &Entry| is_harmless(entry, &remotes) || old.is_none() && is_founding(entry);
        config
            .entries
            .iter()
            .filter(|entry| !harmless(entry))
            .collect()
    };
    // Compared in order, since the last value of a key wins.
    let (before, after) = (old.map(weighty).unwrap_or_default(), weighty(new));
    let same = before
        .iter()
        .zip(&after)
        .take_while(|(a, b)| a == b)
        .count();
    let mut balance = HashMap::new();
    for (entries, weight) in [(&before, -1), (&after, 1)] {
        for entry in entries {
            *balance.entry(entry).or_insert(0) += weight;
        }
    }
    let differing = || after[same..].iter().chain(&before[same..]);
    let changed = differing().find(|entry| balance[entry] != 0);
    Some(changed.or(differing().next())?.name())
}

fn remotes(config: &Config) -> HashSet<&str> {
    let urls = config
        .entries
        .iter()
        .filter(|entry| entry.section == "remote" && entry.key == "url");
    urls.filter_map(|entry| entry.subsection.as_deref())
        .collect()
}

fn is_harmless(entry: &Entry, remotes: &HashSet<&str>) -> bool {
    let value = entry.value.as_deref().unwrap_or("true");
    match (entry.section.as_str(), entry.key.as_str()) {
        // Anything but the name of a remote is taken for an address.
        ("branch", "remote" | "pushremote") => value == "." || remotes.contains(value),
        ("core", "bare") => value == "false",
        (section, key) => PLAIN
            .iter()
            .any(|(name, keys)| *name == section && keys.split(' ').any(|plain| plain == key)),
    }
}

/// What `git init` and `git clone` write. In a repository that the owner had, it would redirect
/// their pushes, or keep git from finding its refs and objects.
fn is_founding(entry: &Entry) -> bool {
    let value = entry.value.as_deref().unwrap_or("");
    match (entry.section.as_str(), entry.key.as_str()) {
        ("remote", "url") => value.starts_with("https://") || value.starts_with("http://"),
        ("remote", "fetch" | "tagopt" | "promisor" | "partialclonefilter")
        | ("core", "repositoryformatversion")
        | ("extensions", "objectformat" | "refstorage") => true,
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CLONED: &str = "[core]\nbare=false\n[remote \"origin\"]\nurl=https://example.com/a\n";

    fn risk(old: &str, new: &str) -> Option<String> {
        let parse = |text: &str| Config::parse(text.as_bytes()).unwrap();
        risky_change((!old.is_empty()).then(|| parse(old)).as_ref(), &parse(new))
    }

    #[test]
    fn tracking_and_a_fresh_clone_are_harmless() {
        let tracking = format!("{CLONED}[branch \"x\"]\nremote=origin\nmerge=refs/heads/x\n");
        assert_eq!(risk(CLONED, &tracking), None);
        assert_eq!(risk(&tracking, CLONED), None);
        assert_eq!(risk("", &tracking), None);
    }

    #[test]
    fn programs_addresses_and_reordering_are_not() {
        for (added, name) in [
            ("[core]\nfsmonitor=x", "core.fsmonitor"),
            ("[branch \"x\"]\nremote=ext::sh", "branch.x.remote"),
            ("[remote \"b\"]\nurl=https://example.com/b", "remote.b.url"),
            ("[include]\npath=x", "include.path"),
            ("[extensions]\nrefStorage=reftable", "extensions.refstorage"),
        ] {
            assert_eq!(risk(CLONED, &format!("{CLONED}{added}")).unwrap(), name);
        }
        assert!(risk("[core]\npager=a\npager=b", "[core]\npager=b\npager=a").is_some());
        assert!(risk("[core]\nhookspath=/dev/null", "").is_some());
    }
}
