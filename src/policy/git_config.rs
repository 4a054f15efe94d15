//! Which changes to a repository's config can neither run a program nor redirect the owner.

use std::collections::{BTreeMap, HashMap, HashSet};

use crate::base::git_config::{Config, Entry};

/// Keys that only describe the repository or tune git, by section.
const PLAIN: &[(&str, &str)] = &[
    (
        "branch",
        "rebase description vscode-merge-base gh-merge-base sort autosetupmerge",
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

/// The keys that say where a branch pulls from, and where it pushes to.
const ROUTE: [&str; 3] = ["remote", "merge", "pushremote"];

/// The name of a setting whose change needs a yes, or none if all that changed is harmless.
/// A new repository has no `old` config. `is_new` tells the branches that the run has made.
pub fn risky_change<'a>(
    old: Option<&'a Config>,
    new: &'a Config,
    is_new: &dyn Fn(&str) -> bool,
) -> Option<String> {
    let is_route = |entry: &Entry| entry.section == "branch" && ROUTE.contains(&&*entry.key);
    let (old_routes, remotes) = (old.map(routes).unwrap_or_default(), remotes(new));
    for (branch, route) in routes(new) {
        let earlier = old_routes.get(branch).cloned().unwrap_or_default();
        let is_new = || old.is_none() || is_new(branch);
        if let Some(key) = redirects(branch, &earlier, &route, &remotes, is_new) {
            return Some(format!("branch.{branch}.{key}"));
        }
    }
    let weighty = |config: &'a Config| -> Vec<&'a Entry> {
        let harmless = |entry: &Entry| {
            is_route(entry) || is_harmless(entry) || old.is_none() && is_founding(entry)
        };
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

/// For each key of [`ROUTE`], all its values.
type Route<'a> = [Vec<&'a str>; 3];

fn routes(config: &Config) -> BTreeMap<&str, Route<'_>> {
    let mut routes = BTreeMap::<_, Route>::new();
    for entry in config
        .entries
        .iter()
        .filter(|entry| entry.section == "branch")
    {
        if let Some(key) = ROUTE.iter().position(|key| *key == entry.key) {
            let route = routes.entry(entry.subsection.as_deref().unwrap_or_default());
            route.or_default()[key].push(entry.value.as_deref().unwrap_or_default());
        }
    }
    routes
}

/// The key by which a branch would pull or push elsewhere. A new branch may follow any branch. One of
/// the owner's may come to follow its namesake on the usual remote, as `git push -u` has it.
fn redirects(
    branch: &str,
    old: &Route,
    new: &Route,
    remotes: &HashSet<&str>,
    is_new: impl Fn() -> bool,
) -> Option<&'static str> {
    let is_fine = |key: usize| match (ROUTE[key], &new[key][..]) {
        _ if old[key] == new[key] => true,
        // git removes a route key by key.
        ("remote" | "merge", []) => true,
        ("merge", [name]) => name
            .strip_prefix("refs/heads/")
            .is_some_and(|name| name == branch || is_new()),
        // Anything but the name of a remote is taken for an address.
        (_, [name]) if *name != "." && !remotes.contains(name) => false,
        ("remote", [name]) if old[key].is_empty() && *name != "." => {
            *name == "origin" || remotes.len() == 1 || is_new()
        }
        (_, [_]) => is_new(),
        _ => false,
    };
    (0..ROUTE.len())
        .find(|key| !is_fine(*key))
        .map(|key| ROUTE[key])
}

fn is_harmless(entry: &Entry) -> bool {
    let value = entry.value.as_deref().unwrap_or("true");
    match (entry.section.as_str(), entry.key.as_str()) {
        ("core", "bare") => value == "false",
        // With any other value, these would aim the owner's `gh` or `glab` at another repository.
        (
            "remote",
            "gh-resolved" | "glab-resolved" | "glab-resolved-base" | "glab-resolved-head",
        ) => matches!(value, "base" | "head"),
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
        risky_change(
            (!old.is_empty()).then(|| parse(old)).as_ref(),
            &parse(new),
            &|branch| branch == "new",
        )
    }

    #[test]
    fn tracking_and_a_fresh_clone_are_harmless() {
        let tracking = format!("{CLONED}[branch \"x\"]\nremote=origin\nmerge=refs/heads/x\n");
        assert_eq!(risk(CLONED, &tracking), None);
        assert_eq!(risk(&tracking, CLONED), None);
        assert_eq!(risk("", &tracking), None);
        let local = format!("{CLONED}[branch \"new\"]\nremote=.\nmerge=refs/heads/x\n");
        assert_eq!(risk(CLONED, &local), None);
    }

    #[test]
    fn programs_addresses_and_reordering_are_not() {
        for (added, name) in [
            ("[core]\nfsmonitor=x", "core.fsmonitor"),
            ("[branch \"x\"]\nremote=ext::sh", "branch.x.remote"),
            ("[remote \"b\"]\nurl=https://example.com/b", "remote.b.url"),
            ("[branch \"x\"]\nremote=.", "branch.x.remote"),
            ("[branch \"x\"]\nmerge=refs/heads/y", "branch.x.merge"),
            (
                "[branch \"new\"]\nmerge=refs/pull/1/head",
                "branch.new.merge",
            ),
            ("[branch \"x\"]\npushRemote=origin", "branch.x.pushremote"),
            ("[include]\npath=x", "include.path"),
            ("[extensions]\nrefStorage=reftable", "extensions.refstorage"),
        ] {
            assert_eq!(risk(CLONED, &format!("{CLONED}{added}")).unwrap(), name);
        }
        assert!(risk("[core]\npager=a\npager=b", "[core]\npager=b\npager=a").is_some());
        assert!(risk("[core]\nhookspath=/dev/null", "").is_some());
    }
}
