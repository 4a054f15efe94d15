//! Mutated config files, indexes and pointers.

use std::fs;
use std::path::{Component, Path};

use super::settings::Settings;
use super::stage::Stage;
use super::{Repo, index};
use crate::base::fuzz::{self, in_repository};
use crate::base::git_config::{self as config, Config};
use crate::policy::git_config::risky_change;
use crate::policy::secrets::git_config;

#[cfg_attr(not(fuzzing), test)]
fn fuzz_git_config() {
    const REAL: &str = "[remote \"origin\"]\n\turl = https://me:hunter2@example.com/a\n";
    let samples = [
        "[remote \"origin\"]\n\turl = https://example.com/a\n[user]\n\tname = \"A\\tB\" ; c\n",
        "\u{feff}[core] bare\r\n[a.B]k=x \\\n y\n[branch \"a\\\"b\"]\nremote = origin # c\n",
    ];
    fuzz::bytes(3000, &samples, |bytes| {
        let Ok(edited) = Config::parse(bytes) else {
            return false;
        };
        let again = Config::parse(config::render(&edited.entries).as_bytes());
        assert!(again.is_ok_and(|again| again.entries == edited.entries));
        let planted = [bytes, b"\n\n[core]\nhooksPath = planted\n"].concat();
        let planted = Config::parse(&planted).unwrap();
        assert!(risky_change(Some(&edited), &planted, &|_| true).is_some());

        // No edit leads the owner's token to another address.
        let restored = git_config::restore(REAL.as_bytes(), bytes).unwrap();
        let real = Config::parse(REAL.as_bytes()).unwrap().entries;
        for entry in Config::parse(&restored).unwrap().entries {
            assert!(real.contains(&entry) || edited.entries.contains(&entry));
        }
        git_config::scrub(bytes).is_ok()
    });
}
crate::base::fuzz::target!(fuzz_git_config);

#[cfg_attr(not(fuzzing), test)]
fn fuzz_git_includes() {
    let folder = tempfile::tempdir().unwrap();
    let top = folder.path().canonicalize().unwrap();
    in_repository(&top, "git config -f .git/other core.hooksPath planted");
    let repo = Repo::at(&top).unwrap().unwrap();
    let conditions = ["gitdir:./{a,b}/[c-d]?/", "gitdir/i:~/**/É*", "onbranch:a"];
    let deep = format!("gitdir:{}a{}", "{".repeat(300), "}".repeat(300));
    fuzz::text(300, &[&conditions[..], &[&deep]].concat(), |condition| {
        let quoted = condition.replace(['\n', '\0', '"', '\\'], "");
        let config = format!("[includeIf \"{quoted}\"]\npath = other\n");
        fs::write(top.join(".git/config"), config).unwrap();
        // The file and its hooks are protected, whether the condition holds or not.
        let settings = Settings::of_repo(&repo, &top);
        (settings.inspect(|found| assert_eq!(found.hook_paths, [Path::new("planted")]))).is_ok()
    });
}
crate::base::fuzz::target!(fuzz_git_includes);

#[cfg_attr(not(fuzzing), test)]
fn fuzz_git_index() {
    let folder = tempfile::tempdir().unwrap();
    let top = folder.path().canonicalize().unwrap();
    let forms = [
        "--index-version 2",
        "--skip-worktree e",
        "--index-version 4",
    ];
    let samples =
        forms.map(|form| in_repository(&top, &format!("git update-index {form}; cat .git/index")));
    let repo = Repo::at(&top).unwrap().unwrap();
    fuzz::bytes(3000, &samples, |bytes| {
        let file = fs::File::options().write(true).open(top.join(".git/index"));
        let file = file.unwrap();
        std::io::Write::write_all(&mut &file, bytes).unwrap();
        file.set_len(bytes.len() as u64).unwrap();
        let found = index::read(&repo, &[&top, &top.join("a"), &top.join("e")]);
        for path in found.iter().flat_map(|found| found.keys()) {
            let climbs = path.components().any(|part| part == Component::ParentDir);
            assert!(path.starts_with(&top) && !climbs, "{path:?}");
        }
        if let Some(stage) = Stage::parse(bytes, 40).filter(Stage::is_sound) {
            let empty = Stage::parse(&[], 40).unwrap();
            for file in [
                stage.cleaned(None),
                empty.with_changes(&empty, &stage, false),
            ] {
                assert!(
                    Stage::parse(&file, 40)
                        .unwrap()
                        .differences(&stage)
                        .is_empty()
                );
            }
        }
        index::same_entries(bytes, bytes) && found.is_ok()
    });
}
crate::base::fuzz::target!(fuzz_git_index);

#[cfg_attr(not(fuzzing), test)]
fn fuzz_git_pointers() {
    let folder = tempfile::tempdir().unwrap();
    let top = folder.path().canonicalize().unwrap();
    in_repository(&top, "mkdir a/inner");
    let project = top.join("a");
    fuzz::bytes(300, &["gitdir: ../.git/../a/inner\n"], |bytes| {
        fs::write(project.join(".git"), bytes).unwrap();
        let repo = Repo::at(&project).ok().flatten();
        repo.inspect(|repo| assert!(repo.common_dir.starts_with(&project)))
            .is_some()
    });
}
crate::base::fuzz::target!(fuzz_git_pointers);
