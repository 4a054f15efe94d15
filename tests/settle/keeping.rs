//! Old runs are pruned, but never the latest few, nor one with unsettled changes.

use crate::common::{blindado, each_view, id, runs};
use crate::support::World;

const STATE: &str = "cd ~/.local/state/blindado/projects/*";

#[test]
fn age_removes_settled_runs_and_their_contents() {
    each_view(|world, view| {
        world.configure("[workspace]\nkeep_runs = 2\n");
        world.write("precious", "mine");
        world.caged(&[view, "--negar"], "rm precious").ok();
        for version in ["first", "second", "third", "fourth"] {
            world.caged(&[view], &format!("echo {version} > file")).ok();
        }
        let all = runs(world);
        world.bare(&format!("{STATE}; grep -rqs --exclude=audit.jsonl first . && touch -d '40 days ago' runs/* workspace/pruned")).ok();
        world.caged(&[view], "true").ok();
        assert_eq!(runs(world)[..3], [0, 3, 4].map(|at| all[at].clone()));
        world
            .bare(&format!("{STATE}; grep -rqs --exclude=audit.jsonl first ."))
            .exits(1);
        blindado(world, &format!("undo {}", id(&all[4]))).ok();
        blindado(world, &format!("apply --held {}", id(&all[0]))).ok();
        assert!(world.read("file") == "third\n" && !world.exists("precious"));
    });
}

#[test]
fn the_owner_can_back_up_and_remove_the_state() {
    each_view(|world, view| {
        world.write("../.npm/_cacache/entry", "cached");
        world
            .caged(&[view], "cat ~/.npm/_cacache/entry")
            .prints("cached");
        let script = "tar -cf ~/state.tar -C ~/.local state && rm -rf ~/.local/state";
        world.bare(script).ok();
    });
}

#[test]
fn size_removes_the_oldest_changes_and_leaves_the_log() {
    let world = World::new();
    world.configure("[workspace]\nkeep_runs = 1\nkeep_size = \"250 kB\"\n");
    for name in ["a", "b", "c"] {
        world
            .caged(&[], &format!("head -c 95000 /dev/urandom > {name}"))
            .ok();
    }
    let all = runs(&world);
    blindado(&world, &format!("undo {}", id(&all[0])))
        .exits(2)
        .says("were pruned");
    blindado(&world, &format!("log verify {}", id(&all[0]))).ok();
    blindado(&world, &format!("undo {}", id(&all[1]))).ok();
    assert!(world.exists("a") && !world.exists("b"));
}

#[test]
fn a_record_of_another_version_is_refused() {
    let world = World::new();
    world.caged(&[], "echo a > a").ok();
    world
        .bare(&format!(
            "{STATE}; sed -i '1s/version 1/version 9/' runs/*/changes"
        ))
        .ok();
    blindado(&world, "undo")
        .exits(2)
        .says("another version of blindado");
    assert!(world.exists("a"));
}
