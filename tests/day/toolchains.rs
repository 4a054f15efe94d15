//! Tools that need more than a place on PATH.

use crate::office::Office;
use crate::support::{Run, World};

#[test]
fn uv_keeps_an_environment_whose_python_is_not_on_path() {
    let world = World::new();
    let uv = world.tool("egress/bin/uv");
    world.write(
        "pyproject.toml",
        "[project]\nname = \"a\"\nversion = \"1\"\nrequires-python = \">=3.8\"\n",
    );
    world.write("../pythons/3/notes.txt", "private");
    let setup = format!(
        "set -e; mkdir -p ~/bin ~/pythons/3/bin ~/pythons/3/lib; cp {} ~/bin; v=$(basename $(realpath /usr/bin/python3))
        cp /usr/bin/$v ~/pythons/3/bin; cp -a /usr/lib/$v ~/pythons/3/lib; ~/bin/uv sync -q --offline -p ~/pythons/3/bin/$v; touch .venv/mine",
        uv.display()
    );
    world.bare(&setup).ok();
    let mut run = world.cage(&[], "uv run --offline python -c 'import sys; print(sys.base_prefix)' && test ! -e ~/pythons/3/notes.txt");
    run.env(
        "PATH",
        format!("{}/bin:/usr/bin:/bin", world.home.display()),
    )
    .run()
    .ok()
    .prints("pythons/3");
    assert!(world.exists(".venv/mine"));

    // A project cannot have any other folder shown that way.
    world.bare("mkdir -p ~/diary/bin; touch ~/diary/bin/python; ln -sf ~/diary/bin/python .venv/bin/python").ok();
    world.caged(&[], "test ! -e ~/diary").ok();
}

#[test]
fn nss_trusts_the_runs_authority() {
    let listing = World::new()
        .caged(&[], "certutil -X -L -d sql:$HOME/.pki/nssdb")
        .ok()
        .prints("blindado");
    listing.prints(" C,,");
}

#[test]
fn a_bad_system_call_gets_a_hint() {
    World::new()
        .caged(&[], "kill -SYS $$")
        .exits(159)
        .says("32-bit");
}

#[test]
#[ignore = "slow: needs Chromium"]
fn chromium_reads_an_allowed_https_host() {
    let script = "chromium --headless --no-sandbox --disable-gpu --disable-background-networking --dump-dom https://docs.example.com/";
    Office::new()
        .unattended("--allow-host docs.example.com", script)
        .ok()
        .prints("page of docs.example.com");
}

#[test]
#[ignore = "slow: needs Bazel"]
fn bazel_starts_and_reaches_its_registry() {
    let office = Office::new();
    let (world, tools) = (&office.world, office.world.tool("bazel"));
    world.write("MODULE.bazel", "");
    world.write(
        "../bin/bazel",
        format!(
            "#!/bin/sh\nexec {0}/bin/bazel-real --batch --server_javabase={0}/lib/jvm \"$@\"",
            tools.display()
        ),
    );
    world.bare("chmod +x ~/bin/bazel").ok();
    let flags = format!(
        "--allow-host registry.example.com --allow-read {}",
        tools.display()
    );
    let outcome = office.unattended(&flags, "bazel mod graph --registry=https://registry.example.com || true; ls ~/.cache/bazel-caged").ok();
    assert!(
        !office.received("registry.example.com").is_empty(),
        "{outcome:?}"
    );
    office
        .unattended(&flags, "ls ~/.cache/bazel-caged")
        .ok()
        .prints("install");
}
