//! blindado on a server: cron, the journal, a dedicated user, and installation.
//!
//! A test that acts as the machine's administrator does so on a private copy of its folders.

#[path = "../support/mod.rs"]
mod support;

mod ci;
mod containers;
mod dedicated;
mod journal;
mod routes;
mod setup;
mod unattended;

use serde_json::Value;
use support::World;

/// Gives the world its own, writable version of these folders of the machine.
fn make_private(world: &World, folders: &[&str]) {
    for folder in folders {
        let store = world.root.join(folder[1..].replace('/', "-"));
        world.admin(&format!(
            "mkdir {0} {0}/upper {0}/work
            mount -t overlay -o lowerdir={folder},upperdir={0}/upper,workdir={0}/work,volatile overlay {folder}",
            store.display()
        ));
    }
}

/// The world of an ordinary user, on a machine where they have the account `ana`.
fn world_with_account() -> World {
    assert!(rustix::process::geteuid().is_root(), "this test needs root");
    let world = World::new();
    make_private(&world, &["/etc"]);
    world.admin(&format!(
        "echo ana:x:{0}:{0}::{1}:/bin/sh >> /etc/passwd
        echo ana:x:{0}: >> /etc/group
        echo 'ana:*:20000:0:99999:7:::' >> /etc/shadow
        rm -f /etc/subuid /etc/subgid",
        world.uid,
        world.home.display()
    ));
    world
}

fn json(world: &World, path: &str) -> Value {
    serde_json::from_str(&world.read(path)).unwrap()
}

fn source(path: &str) -> String {
    format!("{}/{path}", env!("CARGO_MANIFEST_DIR"))
}
