//! The masks that the host drops when it replaces a file.

use crate::support::{Run, World, for_each_user, wait_until};
use crate::{CANARY, DOTENV, Session};

fn repairs(world: &World) -> usize {
    world
        .blindado(&["log"])
        .run()
        .ok()
        .stdout
        .matches("covered again")
        .count()
}

#[test]
fn a_mount_that_the_host_drops_is_put_back() {
    for_each_user(|world| {
        world.commit();
        world.write("app/.env", DOTENV);
        let mut cage = Session::start(world, &["--live"]);
        for save in [
            "cp app/.env saved; mv saved app/.env".to_owned(),
            format!("rm app/.env; echo {CANARY} > app/.env"),
            format!("mv app old; mkdir new; echo {CANARY} > new/.env; mv new app"),
            format!("git config github.token {CANARY}"),
        ] {
            let before = repairs(world);
            world.bare(&save).ok();
            wait_until(&save, || repairs(world) > before);
            assert_eq!(cage.run("grep -rl canary- ."), "", "{save}");
        }
        assert_eq!(
            cage.run("git config user.name Other; git config user.name"),
            "Other\n"
        );
        assert!(world.read(".git/config").contains(CANARY));
        cage.end();
    });
}

#[test]
fn the_read_only_view_is_repaired_and_the_staged_one_needs_no_repair() {
    for_each_user(|world| {
        world.write(".env", DOTENV);
        for flags in [["-p", "lector"], ["-q", "--staged"]] {
            let mut cage = Session::start(world, &flags);
            world.bare("cp .env saved; mv saved .env").ok();
            wait_until("the repair", || {
                flags[1] == "--staged" || repairs(world) == 1
            });
            assert!(cage.run("cat .env").contains("blindado hides"));
            cage.end();
        }
    });
}

#[test]
fn replacing_an_allowed_secret_closes_egress() {
    let world = World::new();
    world.write(".env", DOTENV);
    let cage = Session::start(&world, &["--live", "--allow-secret", ".env"]);
    world.bare("cp .env saved; mv saved .env").ok();
    wait_until("the repair", || repairs(&world) == 1);
    cage.end();
    world
        .blindado(&["log"])
        .run()
        .prints("reads can no longer be seen");
}
