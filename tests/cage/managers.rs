//! Real version and environment managers, installed in the owner's home.

use crate::desk::Desk;
use crate::packages::uses_caches;

fn with_nodes_managers() -> Desk {
    let mut desk = Desk::new();
    desk.lend(
        &desk.net.world.tool("managers/node_modules"),
        "tools/node_modules",
    );
    desk.path.push("tools/node_modules/.bin".into());
    desk
}

#[test]
#[ignore = "slow: needs yarn"]
fn yarn() {
    let script = r#"echo '{"private": true}' > package.json; yarn add ${OFFLINE:+--offline} $P; node -p "require('$P')""#;
    uses_caches(&with_nodes_managers(), "npm", script);
}

#[test]
#[ignore = "slow: needs bun"]
fn bun() {
    let script = r#"echo {} > package.json; bun add $P; bun -p "require('$P')""#;
    uses_caches(&with_nodes_managers(), "npm", script);
}

#[test]
#[ignore = "slow: needs pnpm"]
fn pnpm_keeps_its_store_out_of_the_project() {
    let desk = with_nodes_managers();
    let script = r#"echo {} > package.json; pnpm add $P; node -p "require('$P')""#;
    uses_caches(&desk, "npm", script);
    desk.caged(
        &crate::desk::REGISTRY,
        "echo {} > package.json; pnpm add new",
    )
    .ok();
    assert_eq!(
        desk.bare("ls -A").stdout,
        "node_modules\npackage.json\npnpm-lock.yaml\n"
    );
}

#[test]
#[ignore = "slow: needs pipx"]
fn a_program_that_pipx_or_uv_installed_runs() {
    let desk = Desk::new();
    let pipx = desk.net.world.tool("pipx");
    let install = format!(
        "python3 -m venv ~/.local/share/pipx/shared; PYTHONPATH={} python3 -m pipx install old; uv tool install new",
        pipx.display()
    );
    desk.bare(&install).ok();
    desk.caged(&[], "old; new")
        .ok()
        .prints("python-old\npython-new");
}

#[test]
#[ignore = "slow: needs mise"]
fn mises_shims_choose_the_owners_version_and_its_variables_stay_out() {
    let mut desk = Desk::new();
    desk.lend(&desk.net.world.tool("mise/bin/mise"), ".local/bin/mise");
    let world = &desk.net.world;
    world.write(
        "../.config/mise/config.toml",
        "[tools]\nnode = '20.0.0'\n[env]\nDEPLOY = 'KEY'\n[settings]\noffline = true\n",
    );
    world.write("mise.toml", "[env]\nSTAGE = 'dev'\n");
    world.write(
        "../.local/share/mise/installs/node/20.0.0/bin/node",
        "#!/bin/sh\necho node:$STAGE:$DEPLOY\n",
    );
    desk.bare("chmod +x ~/.local/share/mise/installs/*/*/bin/*; mise trust; mise reshim")
        .ok();
    desk.path.insert(0, ".local/share/mise/shims".into());
    assert_eq!(desk.bare("node").ok().stdout, "node:dev:KEY\n");
    assert_eq!(desk.caged(&[], "node").ok().stdout, "node:dev:\n");
}

#[test]
#[ignore = "slow: needs a conda environment"]
fn an_active_conda_environment_works() {
    let mut desk = Desk::new();
    desk.lend(&desk.net.world.tool("conda"), "miniforge/envs/ml");
    desk.path.insert(0, "miniforge/envs/ml/bin".into());
    let script = "python3 -c 'import sqlite3, ssl, sys; print(sys.prefix)'; python3 -m venv .venv; .venv/bin/pip install -q new; .venv/bin/new";
    desk.caged(&crate::desk::REGISTRY, script)
        .ok()
        .prints("miniforge/envs/ml\npython-new");
}
