//! The last release against the present build: what it stored still opens, and nothing that it
//! offered is gone. `scripts/tools.d/released.sh` builds it.

mod flags;
mod json;
mod outputs;
mod runs;
mod settings;
#[path = "../support/mod.rs"]
mod support;

use rustix::mount::{UnmountFlags, mount_bind, unmount};
use support::{Outcome, Run, World};

/// Runs `steps` with the release installed as `blindado`, and then upgrades to the present build.
fn with_the_release<T>(world: &World, steps: impl FnOnce() -> T) -> T {
    struct Installed<'a>(&'a World);
    impl Drop for Installed<'_> {
        fn drop(&mut self) {
            unmount(self.0.binary(), UnmountFlags::DETACH).unwrap();
        }
    }
    let released = world.tools.join("released/blindado");
    assert!(
        released.exists(),
        "the last release is not built: run scripts/test-tools in a clone with the whole history"
    );
    mount_bind(released, world.binary()).unwrap();
    let _installed = Installed(world);
    steps()
}

/// `blindado WORDS`, where the shell splits the words.
fn blindado(world: &World, words: &str) -> Outcome {
    let mut shell = world.command("/bin/sh");
    shell.arg("-c").arg(format!("exec blindado {words}")).run()
}
