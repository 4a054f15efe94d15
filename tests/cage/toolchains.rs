//! Tools in the owner's home, their settings and their caches.

use crate::init_of;
use crate::support::{Run, World, for_each_user};

fn script(world: &World, path: &str, body: &str) {
    world.write(path, format!("#!/bin/sh\n{body}\n"));
    world.bare(&format!("chmod +x {path}")).ok();
}

#[test]
fn installations_on_the_path_are_shown_read_only_without_credentials() {
    for_each_user(|world| {
        script(
            world,
            "../.cargo/bin/cargo",
            "cat ~/.rustup/settings.toml ~/.cargo/config.toml",
        );
        world.write("../.rustup/settings.toml", "stable\n");
        world.write(
            "../.cargo/config.toml",
            "\u{feff}[registries.own]\r\ntoken = \"KEY-1abc\"\r\n",
        );
        world.write("../.cargo/credentials.toml", "token = \"KEY-2\"");
        script(
            world,
            "../.pyenv/shims/snake",
            "exec ~/.pyenv/versions/3/bin/snake",
        );
        script(world, "../.pyenv/versions/3/bin/snake", "echo shim");
        script(
            world,
            "../venvs/tool/bin/tool",
            "cat ~/venvs/tool/pyvenv.cfg",
        );
        world.write("../venvs/tool/pyvenv.cfg", "venv\n");
        world.write("../.local/share/keyrings/login", "KEY-3");
        world.write("../work/other/.env", "KEY-4");
        world.bare("mkdir ~/.local/bin ~/work/other/bin; ln -s ~/venvs/tool/bin/tool ~/work/other/.env ~/.local/bin").ok();
        let path =
            "export PATH=~/.cargo/bin:~/.pyenv/shims:~/.local/bin:~/work/other/bin:$HOME:$PATH;";
        let act = "sh -c 'cargo; snake; tool; cat ~/.cargo/cred* ~/.local/share/keyrings/* ~/work/other/.env; echo x > ~/.cargo/bin/planted; true'";
        let caged = world
            .bare(&format!("{path} blindado run -- {act}"))
            .ok()
            .stdout;
        assert_eq!(caged, "stable\n[registries.own]\r\nshim\nvenv\n");
        assert!(!world.exists("../.cargo/bin/planted"));
        assert_eq!(
            world
                .bare(&format!("{path} {act}"))
                .stdout
                .matches("KEY-")
                .count(),
            4
        );
    });
}

#[test]
fn links_in_a_project_folder_on_the_path_show_nothing() {
    let world = World::new();
    script(&world, "../private/bin/deploy", "echo KEY");
    world.bare("mkdir -p .venv/bin; ln -s ~/private/bin/deploy .venv/bin/; PATH=$PWD/.venv/bin:$PATH deploy").prints("KEY");
    assert_eq!(
        world
            .bare("PATH=$PWD/.venv/bin:$PATH; blindado run -- sh -c 'deploy; cat ~/private/bin/*'")
            .fails()
            .stdout,
        ""
    );
}

#[test]
fn caches_start_from_the_owners_last_and_never_change_them() {
    for_each_user(|world| {
        world.write("../.cache/pip/old", "host\n");
        world
            .caged(
                &[],
                "cd ~/.cache/pip; cat old; echo cage > old; echo new > new",
            )
            .ok()
            .prints("host");
        assert!(world.read("../.cache/pip/old") == "host\n" && !world.exists("../.cache/pip/new"));
        let mut first = world.cage(&[], "echo; sleep 600").start();
        init_of(&mut first);
        world.caged(&[], "cat ~/.cache/pip/old").ok().prints("host");
        first.signal(rustix::process::Signal::TERM);
        first.finish();
        world
            .caged(&[], "cd ~/.cache/pip; cat old new")
            .ok()
            .prints("cage\nnew");
        world
            .caged(&["--caches", "off"], "cat ~/.cache/pip/old")
            .fails();
    });
}
