//! Looking at a part of a run, undoing parts and several runs, and reminders of what waits.

use crate::support::{Run, World};
use crate::{blindado, project};

const STATE: &str = "cd ~/.local/state/blindado/projects/*";

fn each_view(test: impl Fn(&World, &[&str])) {
    for view in ["--live", "--staged"] {
        eprintln!("with {view}");
        test(&World::new(), &[view]);
    }
}

#[test]
fn diff_and_undo_take_paths() {
    each_view(|world, view| {
        project(world);
        world
            .caged(
                view,
                "sed -i 1,2d source; mkdir docs; seq 3 > docs/a; echo b > docs/b",
            )
            .ok();
        let stat = " docs/a |    3 +++\n docs/b |    1 +\n source |    2 --\n 3 files changed, 4 lines added, 2 removed\n";
        assert_eq!(blindado(world, "diff --stat").stdout, stat);
        assert_eq!(
            blindado(world, "diff --names -- ./docs/")
                .stdout
                .lines()
                .count(),
            2
        );
        blindado(world, "undo -- absent")
            .exits(2)
            .says("changed nothing at");
        let status = || world.bare("git status -suall").stdout;
        world
            .bare(&format!(
                "cd docs; {} undo -- a ../source",
                world.binary().display()
            ))
            .ok();
        assert_eq!(status(), "?? docs/b\n");
        blindado(world, "undo -- source").ok().says("brought back");
        assert_eq!(status(), " M source\n?? docs/b\n");
        blindado(world, "undo").ok();
        assert_eq!(status(), "");
        blindado(world, "undo").ok();
        assert_eq!(status(), " M source\n?? docs/a\n?? docs/b\n");
    });
}

#[test]
fn one_command_goes_back_over_several_runs() {
    each_view(|world, view| {
        for script in [
            "echo 1 > f",
            "echo 2 >> f",
            "true",
            "echo 3 >> f",
            "echo 4 >> f",
        ] {
            world.caged(view, script).ok();
        }
        blindado(world, "undo --last 2").ok();
        assert_eq!(world.read("f"), "1\n2\n");
        let second = blindado(world, "runs")
            .stdout
            .lines()
            .nth(1)
            .unwrap()
            .split(' ')
            .next()
            .unwrap()
            .to_owned();
        blindado(world, &format!("undo --and-later {second}")).ok();
        assert_eq!(world.read("f"), "1\n");
        blindado(world, &format!("undo -- {second}"))
            .ok()
            .says("brought back");
    });
}

#[test]
fn what_waits_is_listed_and_announced_until_it_is_answered() {
    each_view(|world, view| {
        world.caged(view, "echo x > .envrc").ok();
        let run = blindado(world, "runs")
            .prints("[1 waiting]")
            .stdout
            .split(' ')
            .next()
            .unwrap()
            .to_owned();
        blindado(world, "runs --json").prints(r#""waiting":1"#);
        blindado(world, "pending").prints(&run).prints(".envrc");
        world
            .caged(view, "true")
            .says(&format!("changes of run {run} wait"));
        blindado(world, &format!("discard {run}")).ok();
        assert!(!world.caged(view, "true").stderr.contains("wait"));
        blindado(world, "pending").says("nothing is waiting");
    });
}

#[test]
fn make_rebuilds_after_undo_and_after_a_late_landing() {
    each_view(|world, view| {
        world.write("Makefile", "out: in\n\tcp in out\n");
        world.write("in", "old");
        world.caged(&[view[0], "--review"], "printf new > in").ok();
        for (command, expected) in [("apply", "new"), ("undo", "old"), ("undo", "new")] {
            world.bare("make -B && sleep 0.02").ok();
            blindado(world, command).ok();
            world.bare("make").ok();
            assert_eq!(world.read("out"), expected);
        }
    });
}

#[test]
fn work_saved_outside_the_project_is_named() {
    each_view(|world, view| {
        let script =
            "mkdir ~/.cache/x ../beside; echo x | tee ~/.cache/x/y /tmp/z ../beside/notes.md";
        let said = world
            .caged(view, &format!("mkdir -p ~/.cache; {script}"))
            .ok()
            .says("beside/notes.md")
            .stderr;
        assert!(
            !said.contains(".cache") && !said.contains("/tmp/z"),
            "{said}"
        );
        assert!(!world.caged(view, "true").stderr.contains("outside"));
    });
}

#[test]
fn keep_size_bounds_the_real_use_of_the_disk() {
    each_view(|world, view| {
        world.configure("[workspace]\nkeep_runs = 1\nkeep_size = \"20 MB\"\n");
        world.caged(view, "echo first > first").ok();
        world
            .caged(
                view,
                "head -c 5000000 /dev/urandom > big; for i in $(seq 50); do ln big link$i; done",
            )
            .ok();
        assert_eq!(
            world
                .bare(&format!("{STATE}; ls runs/*/changes | wc -l"))
                .stdout,
            "2\n"
        );
        for _ in 0..8 {
            world
                .caged(view, "head -c 5000000 /dev/urandom > changing")
                .ok();
        }
        let used: u64 = world
            .bare(&format!("{STATE}; du -sb . | cut -f1"))
            .stdout
            .trim()
            .parse()
            .unwrap();
        assert!(used < 21_000_000, "{used}");
        blindado(world, "undo").ok();
    });
}

#[test]
fn a_failed_start_is_not_the_last_run() {
    each_view(|world, view| {
        world.caged(view, "echo x > .envrc").ok();
        blindado(world, "run -- no-such-program").exits(127);
        blindado(world, "run --allow-device /dev/absent -- true").exits(125);
        blindado(world, "apply --held").ok();
        assert!(world.exists(".envrc"));
    });
}

#[test]
fn a_damaged_journal_blocks_nothing() {
    each_view(|world, view| {
        world.caged(view, "echo x > file").ok();
        world
            .bare(&format!("{STATE}; echo damaged > workspace/journal"))
            .ok();
        blindado(world, "undo").ok().says("give it again");
        assert!(!world.exists("file"));
    });
}

#[test]
fn an_interrupted_undo_is_finished_by_the_next() {
    let world = World::new();
    world.caged(&["--live"], "seq 5000 | xargs touch").ok();
    let mut undo = world.blindado(&["undo"]).start();
    let journal = world
        .bare(&format!("{STATE}; printf $PWD/workspace/journal"))
        .stdout;
    while !std::path::Path::new(&journal).exists() {
        assert!(
            world.exists("1"),
            "the undo ended before it could be interrupted"
        );
    }
    undo.signal(rustix::process::Signal::INT);
    undo.finish();
    blindado(&world, "undo")
        .ok()
        .says("finished the interrupted work");
    assert_eq!(world.bare("ls").stdout, "");
}

#[test]
#[ignore = "scripts/test-filesystems runs it"]
fn on_btrfs_and_xfs_saving_a_file_is_a_reflink() {
    let world = World::new();
    world
        .bare("head -c 200M /dev/urandom > large; cksum large > ../sum")
        .ok();
    let free = || {
        world
            .bare("sync -f .; df -m --output=avail . | tail -n 1")
            .ok()
            .stdout
            .trim()
            .parse::<i64>()
            .unwrap()
    };
    let before = free();
    // After an append, XFS would reserve room for more of them.
    world.caged(&["--live"], "echo more 1<> large").ok();
    let taken = before - free();
    assert!(taken < 50, "{taken} MiB");
    blindado(&world, "undo").ok();
    world.bare("cksum large | cmp - ../sum").ok();
}
