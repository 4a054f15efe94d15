//! The rules of `docs/architecture.md` on what may depend on what.

mod source;

use std::collections::{BTreeMap, BTreeSet};

use source::Source;

/// A folder of `src/` imports only those that come after it.
const LAYERS: [&str; 8] = [
    "cli", "tools", "host", "workers", "cage", "policy", "base", "sys",
];

/// What `policy` may name outside itself. None of it reaches the disk, the network or the environment.
const PURE: &str = "crate::policy crate::base::fuzz crate::base::git_config crate::base::invisible \
    crate::base::links::collapse crate::base::links::is_plain crate::base::links::is_within \
    crate::base::text::printable crate::base::text::printable_path crate::base::text::shell_word \
    std::array std::borrow std::cell std::cmp std::collections std::convert std::ffi std::fmt std::hash \
    std::io::Result std::iter std::marker std::mem std::net::IpAddr std::net::Ipv4Addr std::net::Ipv6Addr std::num std::ops \
    std::os::unix::ffi std::path::Component std::path::Path std::path::PathBuf std::rc std::slice std::str \
    std::sync std::time::Duration \
    anyhow base64 blake3 bytesize encoding_rs humantime memchr percent_encoding serde serde_json shlex toml \
    unicode_normalization url";
/// The methods of `Path` that ask the disk.
const ASK_THE_DISK: &str = "canonicalize exists try_exists is_dir is_file is_symlink metadata \
    symlink_metadata read_dir read_link";

fn layer(folder: &str) -> Option<usize> {
    LAYERS.iter().position(|layer| *layer == folder)
}

#[track_caller]
fn assert_none(what: &str, found: impl IntoIterator<Item = String>) {
    let found = Vec::from_iter(BTreeSet::from_iter(found));
    assert!(found.is_empty(), "{what}:\n{}", found.join("\n"));
}

fn upward(sources: &[Source]) -> Vec<String> {
    let mut found = Vec::new();
    for source in sources {
        let own = layer(&source.module[0]);
        // A name that is no layer is one of the crate's root, which is above them all.
        let above = source.imports().filter(|path| layer(&path[0]) < own);
        found.extend(above.map(|path| format!("{}: {}", source.name, path.join("::"))));
    }
    found
}

/// The imports that are part of a circle between the children of `parent`.
fn circles(sources: &[Source], parent: &str) -> Vec<String> {
    let parent: Vec<String> = parent.split('/').map(Into::into).collect();
    let child = |path: &[String]| path.strip_prefix(&parent[..])?.first().cloned();
    let mut edges: BTreeMap<(String, String), Vec<&str>> = BTreeMap::new();
    for source in sources {
        for edge in source
            .imports()
            .filter_map(|path| child(&source.module).zip(child(path)))
        {
            edges.entry(edge).or_default().push(&source.name);
        }
    }
    edges.retain(|(from, to), _| from != to);
    let reaches = |start: &String, goal: &String| {
        let (mut seen, mut left) = (BTreeSet::new(), vec![start]);
        while let Some(next) = left.pop() {
            let onward = edges.keys().filter(|(from, _)| from == next);
            left.extend(onward.map(|(_, to)| to).filter(|to| seen.insert(*to)));
        }
        seen.contains(goal)
    };
    let circular = edges.iter().filter(|((from, to), _)| reaches(to, from));
    circular
        .map(|((from, to), files)| format!("{from} -> {to}: {:?}", BTreeSet::from_iter(files)))
        .collect()
}

fn impurities(source: &Source) -> Vec<String> {
    let paths = source.paths.iter().map(|path| path.join("::"));
    let starts = |path: &str, start: &str| format!("{path}::").starts_with(&format!("{start}::"));
    let roots = ["crate", "std", "core"]
        .into_iter()
        .map(String::from)
        .chain(dependencies());
    let roots: Vec<_> = roots.collect();
    let outside = paths.filter(|path| {
        roots.iter().any(|root| starts(path, root))
            && !PURE.split_whitespace().any(|pure| starts(path, pure))
    });
    let calls = source.tokens.windows(4).filter_map(|call| {
        let asks = ASK_THE_DISK.split_whitespace().any(|name| call[1] == name);
        (asks && call[0] == "." && call[2..] == ["(", ")"]).then(|| call.concat())
    });
    let found = outside.chain(calls);
    found
        .map(|what| format!("{}: {what}", source.name))
        .collect()
}

fn dependencies() -> Vec<String> {
    let manifest: toml::Table = toml::from_str(include_str!("../../Cargo.toml")).unwrap();
    let names = manifest["dependencies"].as_table().unwrap().keys();
    names.map(|name| name.replace('-', "_")).collect()
}

#[test]
fn every_file_is_in_a_layer() {
    let sources = Source::all().into_iter();
    let outside = sources.filter(|source| layer(&source.module[0]).is_none());
    let names: Vec<_> = outside.map(|source| source.name).collect();
    assert_eq!(names, ["lib.rs", "main.rs"]);
}

#[test]
fn imports_run_down() {
    assert_none("these imports run up", upward(&Source::all()));
}

#[test]
fn the_parts_of_a_layer_form_no_circle() {
    let sources = Source::all();
    let parents = ["host", "workers", "tools"];
    let found = parents
        .into_iter()
        .flat_map(|parent| circles(&sources, parent));
    assert_none("these imports form a circle", found);
}

#[test]
fn only_sys_is_unsafe() {
    let mut sources = Source::all();
    sources.retain(|source| source.module[0] != "sys");
    let count = |source: &Source, word| source.tokens.iter().filter(|token| *token == word).count();
    sources.retain(|source| {
        let allowances = usize::from(source.name == "lib.rs");
        count(source, "unsafe") > 0 || count(source, "unsafe_code") > allowances
    });
    assert_none(
        "`unsafe` belongs in sys",
        sources.into_iter().map(|source| source.name),
    );
}

#[test]
fn the_policy_is_pure() {
    let mut sources = Source::all();
    sources.retain(|source| source.module[0] == "policy" && !source.name.contains("tests"));
    let sources: Vec<_> = sources.into_iter().map(Source::without_tests).collect();
    assert_none(
        "the policy names what is not known to be pure; if it is, add it to PURE",
        sources.iter().flat_map(impurities),
    );
}

#[test]
fn each_check_finds_a_breach() {
    let sources = [
        Source::parse("host/a.rs", "use super::b; use crate::base::text;"),
        Source::parse("host/b/mod.rs", "fn f() { crate::host::c::f(); }"),
        Source::parse("host/c/deep.rs", "use crate::{cli::run, host::a};"),
        Source::parse("host/d.rs", "use super::a;"),
    ];
    assert_eq!(upward(&sources), ["host/c/deep.rs: cli::run"]);
    assert_eq!(circles(&sources, "host").len(), 3);
    let text = "use std::{fmt, fs}; #[derive(clap::Args)] struct A; fn f(p: &Path) { p.exists(); }";
    assert_eq!(impurities(&Source::parse("policy/a.rs", text)).len(), 3);
}
