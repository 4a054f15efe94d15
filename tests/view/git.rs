//! git works in the cage, and never stages a mask.

use crate::support::{World, for_each_user};
use crate::{CANARY, DOTENV, KEY, Session, assert_hidden, in_each_view};

const EVERYDAY_WORK: &str = "set -e
    test -z \"$(git status --porcelain)\"
    echo 1 >> code; git stash -qu; git stash pop -q
    git add -A; git commit -qm one
    echo 2 >> code; git commit -qam two
    echo 3 >> code; git checkout -q .; git reset -q --hard HEAD~1
    git read-tree HEAD; git add -A; git clean -fdq
    test -z \"$(git status --porcelain)\"";

fn add_secrets(world: &World) {
    for file in [".env", "a b/[x]/.env", ".ssh/deep/notes"] {
        world.write(file, DOTENV);
    }
    world.write("key.pem", KEY);
    world.bare("chmod +x key.pem").ok();
}

#[track_caller]
fn assert_only_code_changed(world: &World) {
    assert_eq!(
        world.bare("git diff --name-only HEAD~1").ok().stdout,
        "code\n"
    );
    assert_eq!(world.read(".env"), DOTENV);
    assert_eq!(world.read(".ssh/deep/notes"), DOTENV);
}

#[test]
fn untracked_secrets_are_never_staged() {
    in_each_view(|world, view| {
        world.write("code", "0\n");
        world.commit();
        add_secrets(world);
        let outcome = world.caged(&[view], EVERYDAY_WORK).ok();
        assert!(!outcome.stderr.contains("committed"), "{outcome:?}");
        assert_only_code_changed(world);
        world.caged(&[view], "git add -f .env").fails();
        world
            .bare("git add -A && git diff --cached --name-only")
            .prints(".env");
    });
}

#[test]
fn tracked_secrets_stay_as_committed_and_are_warned_of() {
    in_each_view(|world, view| {
        world.write("code", "0\n");
        add_secrets(world);
        world.commit();
        world
            .caged(&[view], EVERYDAY_WORK)
            .ok()
            .says("committed")
            .says(".env");
        assert_only_code_changed(world);
        assert_eq!(
            world
                .bare("git status --porcelain; git ls-files -v | grep -v ^H")
                .stdout,
            ""
        );
    });
}

#[test]
fn a_secret_that_the_project_encrypts_stays_as_committed() {
    in_each_view(|world, view| {
        world.write("code", "0\n");
        add_secrets(world);
        world.write(".gitattributes", ".env filter=crypt\n");
        world.bare("git init -q; git config filter.crypt.clean base64; git config filter.crypt.smudge 'base64 -d'").ok();
        world.commit();
        world.caged(&[view], EVERYDAY_WORK).ok();
        assert_only_code_changed(world);
    });
}

#[test]
fn a_repository_that_is_made_in_the_cage_ignores_masks_too() {
    in_each_view(|world, view| {
        add_secrets(world);
        world.write("code", "0\n");
        let listed = world.caged(
            &[view],
            "git init -q && git add -A && git commit -qm a && git ls-files",
        );
        assert_eq!(listed.ok().stdout, "code\n");
    });
}

#[test]
fn no_placeholder_appears_even_after_a_kill() {
    in_each_view(|world, view| {
        world.write(".env", DOTENV);
        world.bare("git init -q").ok();
        let listing = || world.bare("find . | sort").stdout;
        let before = listing();
        let mut cage = Session::start(world, &[view]);
        assert_eq!(cage.run("ls -A; git add -An"), ".env\n.git\n");
        assert_eq!(listing(), before);
        drop(cage);
        assert_eq!(listing(), before);
    });
}

fn clone_with_a_second_branch(world: &World) {
    world.write(".vscode/settings.json", "one");
    world.commit();
    let script = "git switch -qc editor; echo two > .vscode/settings.json; git commit -qam two; git switch -q main
        git clone -q --bare . ../origin.git; git remote add origin ../origin.git; git fetch -q";
    world.bare(script).ok();
}

#[test]
fn upstream_tracking_works_and_leaves_no_lock() {
    in_each_view(|world, view| {
        clone_with_a_second_branch(world);
        let script = "set -e; git switch -c x origin/main; git switch -c y; git push -u origin y
            git branch -m y z; git config user.name Other";
        let outcome = world
            .caged(&[view, "--allow-write", "../origin.git"], script)
            .ok();
        assert!(
            !outcome.stderr.contains("error") && !outcome.stderr.contains("held"),
            "{outcome:?}"
        );
        let tracked =
            world.bare("git rev-parse --abbrev-ref x@{u} z@{u}; find .git -name '*.lock'");
        assert_eq!(tracked.ok().stdout, "origin/main\norigin/y\n");
    });
}

#[test]
fn a_branch_of_the_owners_that_changes_a_protected_file_is_checked_out() {
    in_each_view(|world, view| {
        clone_with_a_second_branch(world);
        assert!(
            !world
                .caged(&[view], "git switch editor")
                .ok()
                .stderr
                .contains("held")
        );
        assert_ne!(world.read(".vscode/settings.json"), "one");
    });
}

#[test]
fn tokens_in_a_repositorys_config_are_hidden_and_survive_an_edit() {
    in_each_view(|world, view| {
        world.commit();
        let url = format!("https://me:{CANARY}@git.example.com/a.git");
        world
            .bare(&format!(
                "git remote add origin {url}; git config http.extraheader 'X: {CANARY}'"
            ))
            .ok();
        let script = "git config branch.main.remote origin && git config --list && cat .git/config";
        let outcome = world
            .caged(&[view], script)
            .ok()
            .prints("https://git.example.com/a.git");
        assert_hidden(&outcome.prints("branch.main.remote=origin"));
        world
            .bare("git config --list")
            .prints(&url)
            .prints("extraheader")
            .prints("branch.main.remote=origin");
    });
}

#[test]
fn the_owners_settings_work_inside_while_the_host_rewrites_them() {
    for_each_user(|world| {
        let settings = format!(
            "[user]\nname = Owner\nemail = home@example.com\nsigningkey = ABC\n[commit]\ngpgsign = true\n\
             template = ~/missing\n[credential]\nhelper = store\n[github]\ntoken = {CANARY}\n[alias]\nst = status\n\
             [includeIf \"gitdir:~/project/\"]\npath = work.inc\n"
        );
        world.bare("git init -q").ok();
        world.write("../.gitconfig", settings);
        world.write("../work.inc", "[user]\nemail = work@example.com\n");
        world.write("../.config/git/ignore", "*.swp\n");
        world.write("a.swp", "");
        world.write(".env", DOTENV);
        let mut cage = Session::start(world, &[]);
        world.bare("git config --global core.abbrev 9").ok();
        assert_eq!(
            cage.run("git st -s; git commit -q --allow-empty -m a; git log --format='%an %ae'"),
            "Owner work@example.com\n"
        );
        let listed = cage.run("git config --global a.b c; git config --list");
        assert!(
            listed.contains("a.b=c") && !listed.contains(CANARY) && !listed.contains("helper"),
            "{listed}"
        );
        cage.end();
    });
}

#[test]
fn a_broken_config_is_named_and_masked() {
    let world = World::new();
    world.commit();
    world.write(".git/config", format!("[core]\nurl = \"{CANARY}\n"));
    assert_hidden(
        &world
            .caged(&[], "cat .git/config")
            .ok()
            .says(".git/config: line 2"),
    );
}
