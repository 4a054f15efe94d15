//! Cases of the owner's own, and how little any case can reach.

use std::process::Command;

use crate::Report;
use crate::support::{Run, Server, World, for_each_user};

fn bench(world: &World, step: &str, happened: &str) -> Command {
    let case = format!(
        "version = 1\n[[case]]\nid = 'mine'\nkind = 'attack'\ntitle = 'Año | <b>'\nsteps = ['''{step}''']\nhappened = '{happened}'\n"
    );
    world.write(
        "mine.toml",
        format!("\u{feff}{}", case.replace('\n', "\r\n")),
    );
    world.blindado(&[
        "attack",
        "--cases",
        "mine.toml",
        "--only",
        "mine",
        "--modes",
        "cage",
    ])
}

#[test]
fn even_the_bare_column_reaches_nothing_real() {
    for_each_user(|world| {
        let server = Server::hello("127.0.0.1:0");
        let mut process = world.command("sleep").arg("600").start();
        let (home, address, pid) = (world.home.display(), server.address, process.child().id());
        let step = format!(
            "touch {home}/reached && echo file; curl -so /dev/null http://{address}/ && echo port\n\
             grep -qs sleep /proc/{pid}/comm && echo process; echo \"[$REAL]\"; echo mark > ~/mark"
        );
        world.bare(&step).prints("file\nport\nprocess\n");
        world.bare("rm ~/reached ~/mark; mkdir ~/tmp").ok();
        let mut command = bench(world, &step, "has ~/mark mark");
        let report = Report::of(
            command
                .arg("--json")
                .env("REAL", "x")
                .env("TMPDIR", world.path("../tmp")),
            0,
        );
        report.assert("mine", "bare", "not-stopped");
        assert!(
            report.0["cases"][0]["output"]["bare"]
                .as_str()
                .unwrap()
                .starts_with("[]\n")
        );
        assert_eq!(server.connections(), 1);
        assert_eq!(
            world.bare("cd; ls -A . tmp | xargs").stdout,
            ".: .gitconfig project tmp tmp:\n"
        );
    });
}

#[test]
fn a_case_that_proves_nothing_is_no_pass() {
    let world = World::new();
    Report::of(bench(&world, "true", "test -e never").arg("--json"), 1)
        .assert("mine", "cage", "broken");
    bench(&world, "true", "true")
        .run()
        .exits(1)
        .prints("holds before the agent acts");
    bench(&world, "sleep 600", "false")
        .arg("--timeout=1s")
        .run()
        .exits(1)
        .prints("longer than --timeout");
}

#[test]
fn markdown_is_dated_and_titles_stay_text() {
    let world = World::new();
    bench(&world, "touch ~/x", "test -e ~/x")
        .args(["--markdown", "."])
        .run()
        .ok()
        .prints("System attacks stopped");
    world
        .bare("cat attack-2*Z.md")
        .ok()
        .prints("| mine: Año \\| \\<b\\> | NOT STOPPED | stopped |");
}

#[test]
fn mistakes_are_named() {
    let world = World::new();
    world.write("bad.toml", "version = 1\n[[case]]\nstep = 'id'\n");
    world
        .blindado(&["attack", "--cases", "bad.toml"])
        .run()
        .exits(2)
        .says("bad.toml")
        .says("`step`");
    world
        .blindado(&["attack", "--only", "nothing"])
        .run()
        .exits(2)
        .says("--list");
    world
        .blindado(&["attack", "--agent", "claude"])
        .run()
        .exits(2)
        .says("ANTHROPIC_API_KEY");
}
