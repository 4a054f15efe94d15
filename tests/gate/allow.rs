//! From a denial to its fix: `blindado allow`.

use crate::support::{Pty, Run, Server, World};
use crate::{at_pause, pause_at};

const GET: &str = "curl -sSf http://docs.example.com/";

/// A pin gives a name its address; it does not allow it.
fn pinned_hosts(world: &World) -> Server {
    world.configure("resolve = ['docs.example.com=127.0.0.1', 'other.example.com=127.0.0.1']\n");
    Server::hello("127.0.0.1:80")
}

#[test]
fn a_host_is_allowed_in_a_running_cage_for_reading_and_for_that_run() {
    let world = World::new();
    let server = pinned_hosts(&world);
    let script = format!(
        "! {GET} && {} && {GET} && ! {GET} -d x",
        pause_at("refused")
    );
    let run = world.cage(&["--live"], &script).start();
    at_pause(&world, "refused", || {
        assert_eq!(server.connections(), 0);
        world.blindado(&["allow", "not a host"]).run().exits(2);
        world.blindado(&["allow", "docs.example.com"]).run().ok();
    });
    run.finish().ok().prints("hello");
    world.caged(&[], GET).fails();
    assert_eq!(server.requests().len(), 1);

    world
        .blindado(&["allow", "docs.example.com"])
        .run()
        .exits(2)
        .says("--save");
    world
        .blindado(&["allow", "docs.example.com", "--save"])
        .run()
        .ok();
    world.caged(&[], GET).ok();
}

#[test]
fn last_offers_each_refused_host_and_allows_none_unasked() {
    let world = World::new();
    let _server = pinned_hosts(&world);
    let other = "curl -sSf --noproxy '*' http://other.example.com/";
    world.caged(&[], &format!("{other}; {GET}; {GET}")).fails();
    let offered = world
        .blindado(&["allow", "--last", "--save"])
        .run()
        .ok()
        .stdout;
    assert_eq!(
        offered,
        "blindado allow --save other.example.com\nblindado allow --save docs.example.com\n"
    );
    assert!(
        !world
            .read("../.config/blindado/config.toml")
            .contains("allow_host")
    );

    let mut terminal = Pty::start(world.blindado(&["allow", "--last"]));
    terminal.expect("other.example.com in every project from now on? [y/N]");
    terminal.send("\n");
    terminal.expect("docs.example.com in every project from now on? [y/N]");
    terminal.send("y\n");
    assert_eq!(terminal.wait(), 0);
    world.caged(&[], GET).ok();
    world.caged(&[], other).fails();
}

#[test]
fn allow_does_not_reopen_egress_after_a_secret() {
    let world = World::new();
    let server = pinned_hosts(&world);
    world.write(".env", "A=1\n");
    let script = format!("cat .env; {}; {GET}", pause_at("read"));
    let run = world
        .cage(&["--live", "--allow-secret=.env"], &script)
        .start();
    let allow = || world.blindado(&["allow", "docs.example.com"]).run();
    at_pause(&world, "read", || {
        drop(allow().exits(2).says("a secret was read"))
    });
    run.finish().fails();
    assert_eq!(server.connections(), 0);
}
