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
        assert_eq!(caged, "stable\n[registries.own]\nshim\nvenv\n");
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

#[test]
fn secrets_beside_a_tool_stay_hidden() {
    let world = World::new();
    let secrets = [
        ("bin/.env", "KEY"),
        ("bin/deploy.pem", "-----BEGIN PRIVATE KEY-----"),
        ("other/notes", "KEY"),
        ("other/plans", "KEY"),
        (
            "conda/.condarc",
            "channels:\n- https://registry.example.com/t/KEY/own",
        ),
        ("conda/envs/ml/conda-meta/state", "KEY"),
        ("conda/envs/ml/etc/conda/activate.d/env_vars.sh", "KEY"),
        (
            ".nvm/versions/node/v18/etc/npmrc",
            "//registry.example.com/:_authToken=KEY",
        ),
        (".config/gh/token", "KEY"),
        (".config/app/settings", "KEY"),
    ];
    for folder in ["other/shims", "other/bin", "conda/bin", "conda/conda-meta"] {
        world.mkdir(format!("../{folder}"));
    }
    // A virtual environment at the top of another project.
    world.write("../other/pyvenv.cfg", "shown\n");
    for (file, text) in secrets {
        world.write(format!("../{file}"), format!("{text}\n"));
    }
    let path = "PATH=~/bin:~/other/bin:~/other/shims:~/conda/bin:~/.config:/tmp:$PATH;";
    let act = "sh -c 'touch /tmp/own$$ && rm /tmp/own$$ && cat ~/other/pyvenv.cfg; grep -rl KEY ~ | wc -l'";
    let count = |launcher: &str| world.bare(&format!("{path} {launcher} {act}")).ok().stdout;
    assert_eq!(count(""), format!("shown\n{}\n", secrets.len()));
    assert_eq!(count("blindado run --"), "shown\n0\n");
}

#[test]
fn folders_that_the_owner_moved_or_linked_work() {
    for_each_user(|world| {
        script(
            world,
            "../disk/cargo/bin/cargo",
            "cat ~/.cargo/config.toml ~/.cargo/registry/crate ~/.rustup/mark && echo > ~/.cargo/registry/new",
        );
        world.write("../disk/cargo/config.toml", "jobs = 2\n");
        world.write("../disk/cargo/registry/crate", "cached\n");
        world.write("../disk/rustup/mark", "rustup\n");
        let run = |setup: &str| {
            world
                .bare(&format!("{setup}; blindado run -- cargo"))
                .ok()
                .stdout
        };
        let moved = run(
            "export CARGO_HOME=~/disk/cargo RUSTUP_HOME=~/disk/rustup PATH=~/disk/cargo/bin:$PATH",
        );
        let linked =
            run("ln -s disk/cargo ~/.cargo; ln -s disk/rustup ~/.rustup; PATH=~/.cargo/bin:$PATH");
        assert_eq!([moved, linked], ["jobs = 2\ncached\nrustup\n"; 2]);
        assert!(!world.exists("../disk/cargo/registry/new"));
    });
}

/// As in the official images, where `CARGO_HOME` is under /usr/local.
#[test]
fn tokens_in_a_system_folder_stay_hidden() {
    let world = World::new();
    world.admin(
        "mount -t tmpfs -o mode=755 tmpfs /opt; mkdir -p /opt/cargo/bin /opt/node/bin /opt/node/etc; cd /opt
         cp /bin/true cargo/bin/cargo; echo 'token = \"KEY\"' | tee cargo/credentials.toml > cargo/config.toml
         echo _authToken=KEY > node/etc/npmrc",
    );
    let count = |launcher: &str| {
        let setup = "export CARGO_HOME=/opt/cargo PATH=/opt/cargo/bin:/opt/node/bin:$PATH";
        world
            .bare(&format!("{setup}; {launcher} grep -rlI KEY /opt | wc -l"))
            .stdout
    };
    assert_eq!([count(""), count("blindado run --")], ["3\n", "0\n"]);
}

/// CI jobs keep their caches in the project, where anybody can put a link.
#[test]
fn a_cache_or_settings_in_the_project_lead_nowhere() {
    let world = World::new();
    world.write("../private/diary", "KEY\n");
    world
        .bare("ln -s ~/private cache; ln -s ~/private/diary settings; cat cache/diary settings")
        .prints("KEY\nKEY");
    let seen = world
        .bare("PIP_CACHE_DIR=$PWD/cache PIP_CONFIG_FILE=$PWD/settings blindado run -- sh -c 'cat ~/.cache/pip/* ~/.config/pip/*; touch ~/.cache/pip/new'")
        .ok();
    assert_eq!(seen.stdout, "");
}

#[test]
fn settings_as_people_save_them_never_stop_a_run() {
    let world = World::new();
    let utf16: Vec<u8> = "\u{feff}fund=false\r\n_auth=KEY\r\n"
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    for saved in [
        &utf16[..],
        b"; a\xf1o\nfund=false\n_auth=KEY",
        b"\xef\xbb\xbf_auth=KEY\r\nfund=false",
    ] {
        world.write("../.npmrc", saved);
        assert_eq!(
            world.caged(&[], "cat ~/.npmrc").ok().stdout.trim(),
            "fund=false"
        );
    }
    world.write("../.npmrc", vec![b'x'; 2 << 20]);
    world
        .caged(&[], "test ! -s ~/.npmrc")
        .ok()
        .says("larger than");
}

#[test]
fn a_rule_hides_part_of_a_cache() {
    let world = World::new();
    world.write("../.cache/pip/company/entry", "KEY");
    world
        .caged(&[], "cat ~/.cache/pip/company/entry")
        .prints("KEY");
    world.configure(
        "[[rule]]\nverdict = 'deny'\naction = 'fs.read'\npath = '~/.cache/pip/company/**'\n",
    );
    for caches in ["host", "empty"] {
        world
            .caged(&["--caches", caches], "cat ~/.cache/pip/company/entry")
            .fails();
    }
}

#[test]
fn a_reader_and_a_run_with_a_secret_use_the_caches_and_leave_nothing() {
    for_each_user(|world| {
        world.write(".env", "API_KEY=KEY-1abc\n");
        world.write("../.cache/pip/old", "host\n");
        world.caged(&[], "echo lasting > ~/.cache/pip/new").ok();
        for flags in [
            ["-p", "lector"],
            ["--allow-secret", ".env"],
            ["-p", "escritor"],
        ] {
            let script = "cd ~/.cache/pip; cat *; echo planted > planted";
            assert_eq!(world.caged(&flags, script).ok().stdout, "lasting\nhost\n");
        }
    });
}

#[test]
fn as_root_a_cache_of_another_user_or_group_starts_empty_and_works() {
    let world = World::new();
    world.write("../.cache/pip/http/entry", "");
    for owner in ["0:0".to_owned(), format!("{}:100", world.uid)] {
        world.admin(&format!(
            "chown -R {owner} {}/.cache/pip",
            world.home.display()
        ));
        let script = "cd ~/.cache/pip; mkdir -p http && touch http/entry && rm -r http";
        world.caged(&[], script).ok();
    }
}

#[test]
fn a_dependency_in_a_cache_can_be_the_project() {
    let world = World::new();
    world.write("../.cache/pip/source/file", "text");
    world
        .bare("cd ~/.cache/pip/source; blindado run -p lector -- cat file")
        .ok()
        .prints("text");
}
