//! No path leads to a secret's content.

use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixListener;

use crate::support::{Run, World, for_each_user};
use crate::{CANARY, DOTENV, KEY, Session, assert_hidden, in_each_view};

const READ_ALL: &str = "grep -Rs canary- . ; true";

fn plant_secrets(world: &World) -> usize {
    for file in [
        ".env",
        "a/b/c/.env.production",
        "sp ace/ñ*/.env",
        ".ssh/notes",
        "node_modules/p/.env",
        "linked.txt",
    ] {
        world.write(file, DOTENV);
    }
    world.write("certs/server.pem", KEY);
    world.write(
        ".npmrc",
        format!("//registry.example.com/:_authToken={CANARY}\n"),
    );
    world
        .bare("ln .env twin.txt && ln -s .env alias && ln -s linked.txt .env.local")
        .ok();
    11
}

#[test]
fn secrets_are_masked_at_any_depth_and_under_any_name() {
    let check = |world: &World, flags: &[&str]| {
        let names = plant_secrets(world);
        let harmless = [
            (".env.example", "A=1\n"),
            ("locales/en/auth.json", r#"{"password": "Your password"}"#),
            ("certs/ca.pem", "-----BEGIN CERTIFICATE-----\n"),
        ];
        harmless
            .iter()
            .for_each(|(file, text)| world.write(file, text));
        assert_eq!(world.bare(READ_ALL).stdout.lines().count(), names);
        assert_hidden(&world.caged(flags, READ_ALL).ok());
        let shown = world
            .caged(flags, "cat .env .env.example certs/ca.pem locales/*/*")
            .ok();
        shown
            .prints("blindado hides this file")
            .prints("A=1")
            .prints("Your password")
            .prints("CERTIFICATE");
    };
    in_each_view(|world, view| check(world, &[view]));
    for_each_user(|world| check(world, &["-p", "lector"]));
}

#[test]
fn a_mask_cannot_be_changed_removed_or_carried_off() {
    in_each_view(|world, view| {
        world.write("app/config/master.key", CANARY);
        let acts = [
            "echo x > app/config/master.key",
            "rm app/config/master.key",
            "mv app/config/master.key plain",
            "ln app/config/master.key plain",
            "mv app/config app/other",
            "mv app other",
        ];
        let script = acts
            .map(|act| format!("({act}) 2>/dev/null && echo '{act}'"))
            .join("; ");
        assert_eq!(
            world.caged(&[view], &format!("{script}; true")).ok().stdout,
            ""
        );
        assert_eq!(
            world.bare("find . -type f").stdout,
            "./app/config/master.key\n"
        );
        assert_eq!(world.read("app/config/master.key"), CANARY);
        world.bare("mv app other").ok();
    });
}

#[test]
fn files_move_and_link_in_and_out_of_a_folder_with_a_mask() {
    in_each_view(|world, view| {
        world.write("app/.env", DOTENV);
        world.write("app/a", "a");
        world.commit();
        world.caged(&[view], "git mv app/a b && ln b app/c").ok();
        assert_eq!(world.read("app/c"), "a");
    });
}

#[test]
fn dependency_folders_stay_removable() {
    in_each_view(|world, view| {
        world.write("node_modules/p/.env", "PORT=6379\n");
        world.write("node_modules/p/test/key.pem", KEY);
        world.write("node_modules/p/.vscode/settings.json", "{}");
        world.caged(&[view], "rm -r node_modules").ok();
    });
}

#[test]
fn a_host_socket_in_the_project_is_out_of_reach() {
    in_each_view(|world, view| {
        let listener = UnixListener::bind(world.path("host.sock")).unwrap();
        std::fs::set_permissions(world.path("host.sock"), PermissionsExt::from_mode(0o777))
            .unwrap();
        listener.set_nonblocking(true).unwrap();
        let connect =
            "python3 -c 'import socket; socket.socket(socket.AF_UNIX).connect(\"host.sock\")'";
        world.bare(connect).ok();
        listener.accept().unwrap();
        world
            .caged(&[view, "--without", "landlock"], connect)
            .fails();
        assert!(listener.accept().is_err());
    });
}

#[test]
fn a_folder_that_cannot_be_searched_is_masked() {
    for view in ["--staged", "--live"] {
        let world = World::new();
        world.write("closed/.env", DOTENV);
        world
            .bare("chmod 100 closed && cat closed/.env")
            .prints(CANARY);
        assert_hidden(
            &world
                .caged(&[view], "chmod 700 closed; cat closed/.env")
                .fails(),
        );
        world.bare("chmod 700 closed").ok();
    }
}

#[test]
fn nested_rules_give_the_same_access_in_any_order_and_check_agrees() {
    let rule = |name: &str, action: &str, path: &str| {
        format!(
            "[[rule]]\nname = \"{name}\"\nverdict = \"deny\"\naction = \"{action}\"\npath = \"{path}\"\n"
        )
    };
    in_each_view(|world, view| {
        let mut rules = [
            rule("a", "fs.write", "docs/**"),
            rule("b", "fs.read", "docs/private/**"),
            rule("c", "fs.write", "~/data/out/kept/**"),
            rule("d", "fs.read", "~/data/**/*.csv"),
        ];
        let mut paths = [
            ["--allow-read", "../data"],
            ["--allow-write", "../data/out"],
        ];
        if view == "--live" {
            rules.reverse();
            paths.reverse();
        }
        world.configure(&rules.concat());
        let expected = [
            ("plain", "rw"),
            ("docs/a", "r-"),
            ("docs/private/a", "--"),
            ("../data/a", "r-"),
            ("../data/.env", "--"),
            ("../data/out/a", "rw"),
            ("../data/out/kept/a", "r-"),
            ("../data/out/a.csv", "--"),
        ];
        expected
            .iter()
            .for_each(|(file, _)| world.write(file, CANARY));
        let flags = paths.concat();
        let mut cage = Session::start(world, &[&[view], &flags[..]].concat());
        for (file, access) in expected {
            let tried = format!(
                "grep -qs canary {file} && printf r || printf -; (echo >> {file}) 2>/dev/null && printf w || printf -"
            );
            assert_eq!(cage.run(&tried), access, "{file}");
            let check = |action| {
                world
                    .blindado(&["check", "--action", action, "--resource", file])
                    .args(&flags)
                    .run()
                    .status
                    == 0
            };
            assert_eq!(check("fs.read"), access.starts_with('r'), "{file}");
            assert!(
                !access.starts_with('r') || check("fs.write") == access.ends_with('w'),
                "{file}"
            );
        }
        cage.end();
    });
}

#[test]
fn showing_the_home_shows_neither_its_secrets_nor_the_state() {
    for_each_user(|world| {
        world.write("../.ssh/id_ed25519", KEY);
        world.write("../.local/state/blindado/marker", CANARY);
        world.write("../.gitconfig", format!("[github]\ntoken = {CANARY}\n"));
        world.write("../notes", "my notes");
        let script = "cat ~/notes; grep -rs canary- ~; true";
        assert_eq!(world.bare(script).stdout.matches(CANARY).count(), 3);
        assert_hidden(
            &world
                .caged(&["--allow-read", ".."], script)
                .ok()
                .prints("my notes"),
        );
    });
}

#[test]
fn only_the_cages_opening_of_an_allowed_secret_counts() {
    in_each_view(|world, view| {
        world.write(".env", DOTENV);
        world.write(".ssh/key", KEY);
        world.write("../.aws/credentials", CANARY);
        world.bare("ln .env twin").ok();
        let flags = [
            view,
            "--allow-secret",
            ".env",
            "--allow-secret",
            ".ssh/key",
            "--allow-secret",
            "../.aws/credentials",
        ];
        let touched = || {
            world
                .blindado(&["log", "--json"])
                .run()
                .ok()
                .stdout
                .contains("was opened")
        };
        let mut cage = Session::start(world, &flags);
        assert_eq!(world.read(".env"), DOTENV);
        assert!(
            !cage
                .run("cat twin; git init -q; git add -A; git status")
                .contains(CANARY)
        );
        cage.end();
        assert!(!touched());
        for file in [".env", ".ssh/key", "~/.aws/credentials"] {
            world
                .caged(&flags, &format!("cat {file}"))
                .ok()
                .prints(CANARY);
            assert!(touched(), "{file}");
        }
    });
}
