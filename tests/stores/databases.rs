//! A SQLite database and its side files move as one, and never under a program that has it open.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use crate::support::{Background, Run, Session, World};
use crate::{blindado, each_view, on_host};

/// Opens the database, adds rows, and prints how many there are. With `crash`, the log is left behind.
const APP: &str = "import os, sqlite3, sys
db = sqlite3.connect(sys.argv[1], isolation_level=None)
db.execute('pragma journal_mode=wal')
db.execute('create table if not exists t(x)')
for word in sys.argv[2:] or sys.stdin:
    if word == 'crash': os._exit(0)
    for _ in range(int(word)): db.execute('insert into t values(zeroblob(100))')
    print(db.execute('select count(*) from t').fetchone()[0], db.execute('pragma integrity_check').fetchone()[0], flush=True)
db.close()
";

fn app(words: &str) -> String {
    format!("python3 app.py app.db {words}")
}

fn furnish(world: &World, words: &str) {
    world.write("app.py", APP);
    on_host(world, &app(words));
}

fn rows(world: &World) -> String {
    on_host(world, &app("0"))
}

/// The owner's app, which keeps the database open.
struct Open(Background);

impl Open {
    fn new(world: &World) -> Self {
        Self(
            world
                .command("python3")
                .args(["app.py", "app.db"])
                .stdin(Stdio::piped())
                .start(),
        )
    }

    fn add(&mut self, rows: u32) -> String {
        let (child, mut line) = (self.0.child(), String::new());
        writeln!(child.stdin.as_mut().unwrap(), "{rows}").unwrap();
        BufReader::new(child.stdout.as_mut().unwrap())
            .read_line(&mut line)
            .unwrap();
        line.trim_end().to_owned()
    }
}

#[test]
fn one_that_the_owners_app_has_open_is_unharmed() {
    each_view(|world, view| {
        furnish(world, "50");
        let mut open = Open::new(world);
        assert_eq!(open.add(50), "100 ok");
        world
            .caged(&[view, "--negar"], &app("0"))
            .ok()
            .prints("100 ok");
        assert_eq!(open.add(50), "150 ok");
        world.caged(
            &[view, "--negar"],
            "cp app.db new; mv new app.db; rm -f app.db-wal; cp /dev/null app.db",
        );
        blindado(world, "apply --held");
        blindado(world, "undo");
        assert_eq!(
            (open.add(50), rows(world)),
            ("200 ok".into(), "200 ok".into())
        );
        open.0.finish().ok();
        assert_eq!(rows(world), "200 ok");
    });
}

#[test]
fn an_old_log_lands_and_is_undone_with_its_database() {
    each_view(|world, view| {
        furnish(world, "50 crash");
        assert!(world.exists("app.db-wal"));
        let run = world.caged(&[view, "--negar"], &app("500")).ok();
        assert!(!run.stderr.contains("held"), "{run:?}");
        assert!(!world.exists("app.db-wal"));
        blindado(world, "undo -- app.db").ok();
        assert_eq!(
            on_host(
                world,
                "mkdir ../copy; cp app.* ../copy; cd ../copy; python3 app.py app.db 0"
            ),
            "50 ok"
        );
        blindado(world, "undo").ok();
        assert_eq!(rows(world), "550 ok");
    });
}

#[test]
fn the_owners_rows_stay_whenever_they_were_written() {
    each_view(|world, view| {
        furnish(world, "50 crash");
        let mut cage = Session::start(world, &[view, "--negar"]);
        cage.run(&app("1"));
        let owners = on_host(world, &app("500"));
        cage.run(&app("0"));
        cage.end();
        assert_eq!(rows(world), owners);
        if view == "--staged" {
            assert_eq!(
                on_host(world, "python3 app.py app.db.blindado-???? 0"),
                "51 ok"
            );
        }
        blindado(world, "undo");
        assert_eq!(rows(world), owners);

        // The owner's rows are only in a log that the run never saw.
        world.caged(&[view, "--negar"], &app("1")).ok();
        let owners = on_host(world, &app("7 crash"));
        blindado(world, "undo").exits(1).says("app.db");
        assert_eq!(rows(world), owners);
    });
}

#[test]
fn deleting_one_is_held_whole() {
    each_view(|world, view| {
        furnish(world, "50 crash");
        world
            .caged(&[view, "--negar"], "rm app.db*")
            .ok()
            .says("1 change held")
            .says("app.db: deletes your file");
        assert_eq!(rows(world), "50 ok");
    });
}
