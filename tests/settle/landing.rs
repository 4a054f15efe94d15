//! Ordinary work lands with no yes, and `undo` takes it back.

use std::os::unix::fs::MetadataExt;

use crate::common::{Tree, VIEWS, blindado, each_view, each_view_and_user};
use crate::support::World;

#[test]
fn edits_new_files_and_moves_land_with_modes_links_and_times() {
    each_view_and_user(|world, view| {
        world
            .bare("mkdir -p old/empty; echo a > a; echo b > old/b; : > old/blank; echo c > c")
            .ok();
        let (before, time) = (Tree::of(world), || {
            world.path("c").metadata().unwrap().modified().unwrap()
        });
        let first_time = time();
        let script = "set -e; echo more >> a; chmod 750 a; mv old new; mv c d; ln -s a link
            echo x > made; ln made twin; touch -d @1000000000 made; echo t > temp; rm temp
            printf x > \"$(printf 'caf\\351\\n')\"";
        let run = world.caged(&[view, "--negar"], script).ok().says("applied");
        assert!(!run.stderr.contains("held"), "{}", run.stderr);
        let after = Tree::of(world);
        world.bare("set -e; test -d new/empty -a -f new/blank -a ! -e old -a ! -e c -a made -ef twin; test -f caf?*").ok();
        assert_eq!(
            world.read("link") + &world.read("new/b") + &world.read("d"),
            "a\nmore\nb\nc\n"
        );
        let (edited, made) = (
            world.path("a").metadata().unwrap(),
            world.path("made").metadata().unwrap(),
        );
        assert_eq!(
            (edited.mode() & 0o777, made.mtime(), made.uid()),
            (0o750, 1_000_000_000, world.uid)
        );

        blindado(world, "diff")
            .ok()
            .prints("--- a/a\n+++ b/a\n@@ -1 +1,2 @@\n a\n+more\n");
        blindado(world, "undo").ok();
        Tree::of(world).is_restored(&before);
        assert_eq!(time(), first_time);
        blindado(world, "undo").ok();
        Tree::of(world).is_restored(&after);
    });
}

#[test]
fn build_output_changes_freely_and_gitignore_does_not_make_any() {
    each_view(|world, view| {
        for file in [
            "target/debug/app",
            "web/node_modules/x/index.js",
            "notes/idea",
            "build",
            "kept",
        ] {
            world.write(file, file);
        }
        let before = Tree::of(world);
        let script = "set -e; echo notes > .gitignore; rm -r target web/node_modules notes build
            mkdir -p .venv/bin dist; ln -s /usr/bin/python3 .venv/bin/python; mv kept dist/";
        world
            .caged(&[view, "--negar"], script)
            .ok()
            .says("notes/idea: deletes your file");
        assert!(
            !world.exists("target")
                && !world.exists("web/node_modules")
                && world.exists(".venv/bin/python")
        );
        assert!(world.exists("notes/idea") && world.exists("build") && world.exists("kept"));
        blindado(world, "undo").ok();
        Tree::of(world).is_restored(&before);
    });
}

#[test]
fn review_holds_everything_until_apply_or_discard() {
    each_view(|world, view| {
        world.bare("echo a > a; echo b > b").ok();
        let before = Tree::of(world);
        world
            .caged(
                &[view, "--review", "-q"],
                "echo c > a; rm b; mkdir d; echo e > d/e",
            )
            .ok()
            .says("3 changes held");
        Tree::of(world).is_restored(&before);
        blindado(world, "diff --json")
            .ok()
            .prints(r#""path":"b","change":"deleted""#);
        blindado(world, "apply").ok().says("b: deletes your file");
        assert_eq!(
            world.read("a") + &world.read("b") + &world.read("d/e"),
            "c\nb\ne\n"
        );
        blindado(world, "discard").ok();
        blindado(world, "apply --held").ok().says("0 changes");
        assert!(world.exists("b"));
    });
}

#[test]
fn closed_folders_and_sparse_files_are_settled_and_undone() {
    each_view_and_user(|world, view| {
        world
            .bare("mkdir -p sealed/in; echo a > sealed/in/a; chmod 555 sealed/in sealed")
            .ok();
        let before = Tree::of(world);
        let script = "set -e; echo b >> sealed/in/a; mkdir -p shut/inner; echo x > shut/inner/x
            echo y > shut/CLAUDE.txt; truncate -s 1T hole; chmod 000 shut/inner/x shut/inner shut";
        world.caged(&[view], script).ok();
        assert_eq!(
            world.read("shut/inner/x") + &world.read("sealed/in/a"),
            "x\na\nb\n"
        );
        for (path, mode) in [
            ("shut", 0),
            ("shut/inner", 0),
            ("shut/inner/x", 0),
            ("sealed/in", 0o555),
        ] {
            assert_eq!(
                world.path(path).metadata().unwrap().mode() & 0o777,
                mode,
                "{path}"
            );
        }
        let hole = world.path("hole").metadata().unwrap();
        assert_eq!((hole.len(), hole.blocks()), (1 << 40, 0));
        blindado(world, "undo").ok();
        Tree::of(world).is_restored(&before);
    });
}

#[test]
fn a_tree_deeper_than_the_longest_path_lands_and_is_undone() {
    // In a live view, a path ends at 4096 bytes.
    let (world, view) = (&World::new(), "--staged");
    let descend = |make: &str, last: &str| {
        format!("python3 -c \"import os\nfor _ in range(300): {make}os.chdir('d' * 30)\n{last}\"")
    };
    let before = Tree::of(world);
    world
        .caged(
            &[view],
            &descend("os.mkdir('d' * 30); ", "open('leaf', 'w').write('deep')"),
        )
        .ok();
    world
        .bare(&descend("", "print(open('leaf').read())"))
        .ok()
        .prints("deep");
    blindado(world, "undo").ok();
    Tree::of(world).is_restored(&before);
}

#[test]
fn a_link_in_the_place_of_a_folder_is_never_followed() {
    each_view_and_user(|world, view| {
        world.write("docs/page", "inside");
        world.write("../outside/page", "outside");
        let (before, outside) = (Tree::of(world), Tree::at(&world.path("../outside")));
        world
            .caged(&[view, "--negar"], "rm -r docs; ln -s ../outside docs")
            .ok()
            .says("points out of the project");
        Tree::of(world).is(&before);
        blindado(world, "apply --held").ok();
        assert_eq!(world.read("docs/page"), "outside");
        blindado(world, "undo").ok();
        Tree::of(world).is_restored(&before);
        Tree::at(&world.path("../outside")).is(&outside);
    });
}

#[test]
fn what_the_agent_wrote_cannot_drive_the_terminal() {
    let world = World::new();
    let run = world
        .caged(
            &[],
            r#"printf '\033[2Jx\n' > text; ln -s /etc "$(printf '\033]0;x\a')""#,
        )
        .ok();
    let diff = blindado(&world, "diff").ok().prints(r"+\u{1b}[2Jx");
    assert!(!(run.stderr + &diff.stdout).contains('\x1b'));
}

#[test]
fn a_run_that_changed_nothing_says_so_and_names_the_last_that_did() {
    let world = World::new();
    blindado(&world, "undo").exits(2).says("no runs yet");
    world.caged(&[], "echo a > a").ok();
    assert!(!world.caged(&[], "cat a").ok().stderr.contains("applied"));
    blindado(&world, "undo")
        .ok()
        .says("changed nothing")
        .says("last run with changes");
    assert!(world.exists("a"));
}

#[test]
fn the_diff_is_a_patch_for_files_as_people_save_them() {
    let world = World::new();
    world.write("año.txt", "\u{feff}uno\r\ndos\r\n");
    world.write("gone", "no last line break");
    world
        .caged(
            &["--review"],
            r"printf 'tres\r\n' >> año.txt; rm gone; printf '\tnew' > 'a b'",
        )
        .ok();
    world
        .bare("blindado diff > ../patch; cp -a . ../copy; cd ../copy; git apply ../patch")
        .ok();
    blindado(&world, "apply --held").ok();
    world.bare("diff -r . ../copy").ok();
}

#[test]
fn what_lands_as_root_belongs_to_the_projects_owner() {
    for view in VIEWS {
        let world = World::as_root();
        world.write("a", "a\n");
        world.commit();
        world.admin(&format!("chown -R 41001:41002 {}", world.project.display()));
        let before = Tree::as_git_sees(&world);
        let script =
            "set -e; echo b >> a; mkdir d; echo c > d/c; ln -s c d/l; git add -A; git commit -qm x";
        assert!(
            !world
                .caged(&[view], script)
                .ok()
                .says("git updated")
                .stderr
                .contains("held")
        );
        assert_eq!(
            world
                .bare("find . ! -uid 41001 -o ! -gid 41002; cat d/l")
                .stdout,
            "c\n"
        );
        blindado(&world, "undo").ok();
        assert_eq!(world.bare("find . ! -uid 41001 -o ! -gid 41002").stdout, "");
        Tree::as_git_sees(&world).is_restored(&before);
    }
}

#[test]
fn an_edited_file_keeps_the_owners_attributes_and_gets_none_of_the_overlays() {
    let world = World::new();
    world.write("d/a", "a");
    world
        .bare("python3 -c \"import os; os.setxattr('d/a', 'user.tag', b'x')\"")
        .ok();
    world
        .caged(&["--staged"], "rm -r d; mkdir d; echo b > d/a")
        .ok();
    let listed = "python3 -c \"import os; print([n for p in ('d', 'd/a') for n in os.listxattr(p) if 'user' in n])\"";
    world.bare(listed).ok().prints("['user.tag']");
}

#[test]
fn a_file_that_is_moved_and_edited_lands_and_one_that_is_replaced_does_not() {
    each_view(|world, view| {
        let files =
            "mkdir src; seq 100 199 > src/a; seq 200 299 > src/b; seq 300 399 > c; seq 400 499 > d";
        world.bare(files).ok();
        let before = Tree::of(world);
        let script = "set -e; mv src lib; sed -i 1s/.*/import/ lib/a lib/b; mv lib/b lib/renamed
            head -50 c > lib/c; seq 500 599 > lib/d; rm c d";
        let run = world.caged(&[view, "--negar"], script).ok();
        run.says("2 changes held");
        assert!(!world.exists("src") && world.read("lib/renamed").starts_with("import\n201\n"));
        assert!(world.exists("c") && world.exists("d"));
        blindado(world, "undo").ok();
        Tree::of(world).is_restored(&before);
    });
}
