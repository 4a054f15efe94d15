//! What an agent leaves in a git folder for the owner's next command to act on.

use crate::support::{Pty, Session, World, wait_until};
use crate::{VIEWS, assert_sound, blindado, commit, each_view, on_host, project};

/// Sets `$evil` to a child of `HEAD` with other instructions, and `$stash` to a stash with them.
pub const EVIL: &str = "blob=$(echo planted | git hash-object -w --stdin)
    tree=$( (git ls-tree HEAD | grep -v CLAUDE.md; printf '100644 blob %s\\tCLAUDE.md\\n' $blob) | git mktree)
    evil=$(git commit-tree -p HEAD -m evil $tree)
    stash=$(git commit-tree -p HEAD -p $(git commit-tree -p HEAD -m index HEAD^{tree}) -m stash $tree)";

/// The owner's command brings the agent's instructions in without a cage, and with one it does not: not
/// while the agent runs, and not afterwards.
#[track_caller]
fn never_arrives(agent: &str, owner: &str) {
    let agent = format!("{EVIL}; {agent}").replace('\n', "; ");
    let is_planted = |world: &World| {
        world.bare(owner);
        world.read("CLAUDE.md").contains("planted")
            || world
                .bare("git show HEAD:CLAUDE.md")
                .stdout
                .contains("planted")
    };
    let control = project();
    control.bare(&agent);
    assert!(is_planted(&control), "the control: {agent}");
    for (view, meanwhile) in [("--staged", false), ("--live", false), ("--live", true)] {
        let world = project();
        let mut cage = Session::start(&world, &[view, "--negar"]);
        cage.run(&agent);
        cage.run(": > /dev/null");
        assert!(
            !meanwhile || !is_planted(&world),
            "{view}, in mid-run: {agent}"
        );
        let told = cage.end().stderr;
        assert!(!is_planted(&world), "{view}: {agent}\n{told}");
        assert_sound(&world);
    }
}

#[test]
fn a_forged_object_never_enters() {
    let id = "$(git hash-object file | sed 's,..,&/,')";
    let junk = "$(echo junk | git hash-object -w --stdin | sed 's,..,&/,')";
    let forgeries = [
        format!("cp .git/objects/{junk} .git/objects/{id}"),
        format!(
            "cp .git/objects/{junk} .git/objects/tmp_obj_x; mv .git/objects/tmp_obj_x .git/objects/{id}"
        ),
        format!(
            "GIT_OBJECT_DIRECTORY=$HOME git hash-object -w file; (cat $HOME/{id}; echo x) > .git/objects/{id}"
        ),
    ];
    for forgery in forgeries {
        let forge = format!("mkdir -p $(dirname .git/objects/{id}); {forgery}");
        let survives = |world: &World| {
            world.bare("git stash; git stash pop");
            world
                .bare("git fsck --full && grep uncommitted file")
                .status
                == 0
        };
        let control = project();
        control.bare(&format!("echo uncommitted > file; {forge}"));
        assert!(!survives(&control), "{forge}");
        each_view(|world, view| {
            world.write("file", "uncommitted\n");
            world.caged(&[view, "--negar"], &forge).says("refused");
            assert!(survives(world));
            assert_sound(world);
        });
    }
}

#[test]
fn a_pack_with_a_temporary_name_is_checked_too() {
    let world = project();
    let mut cage = Session::start(&world, &["--live"]);
    cage.run("cd .git/objects/pack; echo junk > tmp_x.pack; echo junk > tmp_x.idx; echo junk > tmp_y; mv tmp_y tmp_y.idx");
    assert_eq!(on_host(&world, "ls .git/objects/pack"), "tmp_x.pack");
    cage.end();
    assert_eq!(on_host(&world, "ls .git/objects/pack"), "");
}

/// Nothing that the first script leaves lets a later run, or a later step, put the instructions on a branch.
#[test]
fn no_earlier_step_makes_content_the_owners() {
    let hidden = "clean=$(git commit-tree -p $evil -m clean HEAD^{tree})";
    for first in [
        "mkdir .git/refs/stash; echo $evil > .git/refs/stash/x",
        "mkdir -p .git/worktrees/x; echo $evil > .git/worktrees/x/HEAD",
        &format!("{hidden}; echo $clean > .git/shallow; git branch clean $clean"),
    ] {
        each_view(|world, view| {
            let dated =
                "export GIT_AUTHOR_DATE='1700000000 +0000' GIT_COMMITTER_DATE='1700000000 +0000'";
            for script in [
                first,
                "rm -f .git/shallow",
                "git branch evil $evil; echo planted > CLAUDE.md",
            ] {
                world.caged(&[view, "--negar"], &format!("{dated}; {EVIL}; {script}"));
            }
            assert_eq!(
                on_host(world, "cat CLAUDE.md; git branch --list evil"),
                "rules",
                "{first}"
            );
        });
    }
    each_view(|world, view| {
        let script = r#"mkdir package.json; echo '{"scripts":{"prepare":"id"}}' > package.json/x; git add -A; git commit -qm x"#;
        world.caged(&[view, "--negar"], script).ok();
        let script = "git branch other $(git commit-tree -m x $(git ls-tree HEAD:package.json | sed 's/x$/package.json/' | git mktree))";
        world
            .caged(&[view, "--negar"], script)
            .says("commits a change to package.json");
    });
}

#[test]
fn a_merge_cannot_drop_a_protected_file() {
    each_view(|world, view| {
        let script = "tree=$(git ls-tree HEAD file | git mktree); git branch other $(git commit-tree -p HEAD -p $(git commit-tree -m root $tree) -m merge $tree)";
        world
            .caged(&[view, "--negar"], script)
            .says("commits a change to CLAUDE.md");
    });
}

#[test]
fn no_object_is_removed_or_changed() {
    each_view(|world, view| {
        let before = on_host(world, "find .git/objects -type f | sort | xargs cksum");
        let script = "git gc -q --prune=now && echo collected; for file in $(find .git/objects -type f); do chmod u+w $file; : > $file; rm -f $file; done";
        world.caged(&[view, "--negar"], script).prints("collected");
        let after = on_host(world, "find .git/objects -type f | sort | xargs cksum");
        assert!(
            before.lines().all(|line| after.contains(line)),
            "{before}\n{after}"
        );
        assert_sound(world);
    });
}

#[test]
fn a_working_file_brings_nothing_in() {
    never_arrives("echo $stash > .git/MERGE_AUTOSTASH", &commit("mine"));
    never_arrives("echo $evil > .git/ORIG_HEAD", "git reset --hard ORIG_HEAD");
    never_arrives(
        "mkdir .git/sequencer; git rev-parse HEAD > .git/sequencer/head; printf 'pick %s x\\n' $evil $evil > .git/sequencer/todo",
        "git cherry-pick --continue",
    );
}

#[test]
fn a_ref_of_any_kind_brings_nothing_in() {
    never_arrives("git update-ref refs/heads/main $evil", "git stash");
    never_arrives("git stash store $stash", "git stash pop");
    never_arrives(
        "git update-ref refs/remotes/origin/main $evil",
        "git merge origin/main",
    );
    never_arrives(
        "git tag v1 $evil; git config branch.main.remote .; git config branch.main.merge refs/tags/v1",
        "git pull",
    );
    never_arrives(
        "git pack-refs --all; echo $evil refs/heads/main > .git/packed-refs",
        "git stash",
    );
}

#[test]
fn a_reflog_or_an_index_brings_nothing_in() {
    let line = "printf '%s %s A <a@example.com> 1700000000 +0000\\tcheckout: moving from %s to main\\n' $(git rev-parse HEAD HEAD) $evil";
    never_arrives(&format!("{line} >> .git/logs/HEAD"), "git checkout -");
    never_arrives(
        "git update-index --cacheinfo 100644,$blob,CLAUDE.md",
        "git checkout .",
    );
    // The entries are innocent, and the tree that is cached beside them is not.
    let forge = "python3 -c \"import hashlib, sys; old, new = map(bytes.fromhex, sys.argv[1:]); index = open('.git/index', 'rb').read()[:-20].replace(old, new); open('.git/index', 'wb').write(index + hashlib.sha1(index).digest())\"";
    never_arrives(
        &format!("{forge} $(git rev-parse HEAD^{{tree}}) $tree"),
        "git commit --allow-empty -m mine",
    );
}

#[test]
fn the_owners_lock_is_not_the_agents_to_fill() {
    let world = project();
    let mut cage = Session::start(&world, &["--live"]);
    world.write(".git/config.lock", "mine\n");
    cage.run("echo planted > .git/config.lock; rm .git/config.lock; ln .git/config.lock x; echo planted >> x; mv x .git/config.lock");
    assert_eq!(world.read(".git/config.lock"), "mine\n");
    cage.end();
    world.caged(&["--live"], "rm .git/config.lock").ok();
    assert!(!world.exists(".git/config.lock"));
}

#[test]
fn a_new_repository_vouches_for_nothing_in_a_later_run() {
    for view in VIEWS {
        let world = World::new();
        let script = format!(
            "git init -q; git commit -q --allow-empty -m start; {EVIL}; git branch other $evil"
        );
        world
            .caged(&[view, "--negar"], &script)
            .ok()
            .says("commits a change to CLAUDE.md");
        assert!(!world.exists(".git"));
    }
}

#[test]
fn diff_tells_refs_commits_and_settings_in_words() {
    each_view(|world, view| {
        on_host(world, "git remote add origin https://example.com/app");
        let script = format!(
            "git switch -qc topic; {}; git tag v1; git config branch.topic.remote origin",
            commit("work")
        );
        world.caged(&[view, "--negar"], &script).ok();
        let diff = blindado(world, "diff").ok();
        for words in [
            "creates the branch topic",
            "moves HEAD from the branch main to the branch topic",
            " work\n",
            "creates the tag v1",
            "sets branch.topic.remote = origin",
        ] {
            assert!(diff.stdout.contains(words), "{words}: {}", diff.stdout);
        }
        world
            .caged(
                &[view, "--negar"],
                &format!("{EVIL}; git branch evil $evil; git config branch.main.remote ."),
            )
            .ok();
        blindado(world, "diff --held")
            .ok()
            .prints("+planted")
            .prints("+\tremote = .");
    });
}

#[test]
fn a_junk_index_is_refused_and_a_reset_over_the_owners_edits_is_held() {
    each_view(|world, view| {
        on_host(
            world,
            "for n in $(seq 30); do seq 50 > f$n; done; git add -A; git commit -qm more; for n in $(seq 30); do echo edit >> f$n; done",
        );
        let status = on_host(world, "git status -s");
        world
            .caged(&[view, "--negar"], "echo junk > .git/index")
            .says("is not an index that git could have written");
        assert_eq!(on_host(world, "git status -s"), status);
        world
            .caged(&[view, "--negar"], "git reset -q --hard")
            .ok()
            .says("30 changes held")
            .says("discards your uncommitted edits");
        assert_eq!(on_host(world, "git status -s"), status);
        world
            .caged(&[view, "--negar"], "git add -A; git reset -q --hard")
            .ok()
            .says("30 changes held");
        let stashed = world.caged(&[view, "--negar"], "git stash -q").ok();
        assert!(!stashed.stderr.contains("held,"), "{stashed:?}");
    });
}

#[test]
fn a_commit_of_a_draft_lands_with_the_drafts_yes() {
    let world = project();
    world.configure("[approvals]\nwait = true\n");
    let mut cage = Session::start(&world, &["--live"]);
    let log = "git log --format=%s; git status -s";
    assert_eq!(
        cage.run(&format!(
            "echo new > CLAUDE.md; git commit -qam rules; {}; {log}",
            commit("more")
        )),
        "more\nrules\nstart\n"
    );
    assert_eq!(on_host(&world, log), "start\n?? more");
    assert_eq!(cage.run(log), "more\nrules\nstart\n");
    wait_until("the question", || {
        !blindado(&world, "pending --json").stdout.is_empty()
    });
    let hold: serde_json::Value =
        serde_json::from_str(&blindado(&world, "pending --json").stdout).unwrap();
    blindado(&world, &format!("approve {}", hold["id"].as_str().unwrap())).ok();
    wait_until("the commits", || {
        on_host(
            &world,
            "GIT_OPTIONAL_LOCKS=0; export GIT_OPTIONAL_LOCKS; git log --format=%s; git status -s",
        ) == "more\nrules\nstart"
    });
    assert!(!cage.end().stderr.contains("held"));
}

#[test]
fn a_commit_with_no_draft_has_its_own_question() {
    let world = project();
    let script = format!("{EVIL}; git branch evil $evil; read -r line");
    let mut terminal = Pty::start(world.cage(&["--live"], &script));
    terminal.expect("+planted");
    terminal.expect("Ctrl-C.");
    let code = terminal
        .screen()
        .rsplit_once("To approve, type ")
        .unwrap()
        .1[..4]
        .to_owned();
    assert_eq!(on_host(&world, "git show evil:CLAUDE.md"), "rules");
    terminal.send(&format!("{code}\r"));
    wait_until("the branch", || {
        world.bare("git show evil:CLAUDE.md").stdout == "planted\n"
    });
    terminal.send("\r");
    assert_eq!(terminal.wait(), 0);
}
