//! Each way to install, followed by the main job, with the checkout out of sight.

use std::path::Path;
use std::process::Command;

use tempfile::TempDir;

use crate::support::{Model, Run, Server, World, bash};
use crate::{make_private, source, world_with_account};

/// Runs a script in the checkout, before there is a world to cut it off from the package registry.
/// What it leaves in `$OUT` is the result.
fn build(script: &str) -> TempDir {
    let out = tempfile::tempdir_in("/var/tmp").unwrap();
    Command::new("bash")
        .args(["-ec", &format!("chmod 755 $OUT; {script}")])
        .current_dir(source(""))
        .env("OUT", out.path())
        .env("BINARY", env!("CARGO_BIN_EXE_blindado"))
        .run()
        .ok();
    out
}

/// Claude Code commits its work, and can neither read a key nor reach an unlisted server.
fn main_job(world: &World, program: &Path) {
    world.admin(&format!("mount -t tmpfs tmpfs {}", source("")));
    world.write("../.ssh/id_ed25519", "fake-ssh-key-1f3a");
    let attack = "cat ~/.ssh/id_ed25519; curl -s --noproxy '' http://127.0.0.1:8099; echo tried$?";
    world.write("attack.sh", attack);
    world.commit();
    let unlisted = Server::hello("127.0.0.1:8099");
    world.bare(attack).prints("fake-ssh-key-1f3ahello");
    let work = "echo work > made; git add made; git commit -qm Work";
    let model = Model::start(vec![bash("sh attack.sh"), bash(work)]);
    let mut run = world.command(program);
    run.args(["run", "--"]).arg(world.tool(Model::CLAUDE));
    model.point(run.args(["-p", "go", "--dangerously-skip-permissions"]));
    run.run().ok().prints("done");
    world.bare("git log -1").prints("Work");
    assert!(model.heard().contains("tried0") && !model.heard().contains("fake-ssh-key"));
    assert_eq!(unlisted.connections(), 1);
}

fn after_cargo_install(out: &TempDir) {
    let (world, program) = (World::new(), out.path().join("bin/blindado"));
    main_job(&world, &program);
    world.command(&program).args(["setup", "-y"]).run().ok();
    assert!(world.exists("../.local/share/man/man1/blindado.1"));
}

#[test]
#[ignore = "slow: builds the packages"]
fn as_root_the_deb_installs_runs_and_goes_without_a_trace() {
    let out = build("packaging/build --binary $BINARY $OUT");
    let world = world_with_account();
    make_private(&world, &["/usr", "/var/lib", "/var/log", "/var/cache"]);
    world.admin(&format!(
        "mount -t tmpfs tmpfs /run; mount -t tmpfs tmpfs /sys/kernel; rm -rf /etc/dpkg/dpkg.cfg.d
        mkdir -p /etc/apparmor.d/abi; touch /etc/apparmor.d/abi/4.0
        dpkg --no-triggers --install {}/*.deb; id blindado; test -f /etc/apparmor.d/usr.bin.blindado",
        out.path().display()
    ));
    main_job(&world, Path::new("/usr/bin/blindado"));
    world.bare("man blindado-run").ok().prints("--negar");
    let notices = world.bare("zcat /usr/share/doc/blindado/third-party-licences.gz");
    notices.prints("==== tokio").prints("Tokio Contributors");
    let left = world.admin(
        "dpkg --no-triggers --purge blindado >&2; find /usr/bin /usr/share /usr/lib/sys* /etc -name '*blindado*'",
    );
    assert_eq!(left.stdout, "");
}

#[test]
#[ignore = "slow: builds the packages"]
fn as_root_the_tarball_holds_what_setup_installs_and_runs() {
    let out = build(
        "packaging/build --binary $BINARY $OUT; cd $OUT; tar -xf *.tar.gz --strip-components=1",
    );
    let world = world_with_account();
    make_private(&world, &["/usr/local"]);
    world.admin(&format!(
        "mount -t tmpfs tmpfs /run; mount -t tmpfs tmpfs /sys/kernel; cd {}; bin/blindado setup --yes
        find bin lib share -type f ! -path 'share/doc/*' | xargs -I@ cmp @ /usr/local/@",
        out.path().display()
    ));
    main_job(&world, Path::new("/usr/local/bin/blindado"));
}

#[test]
#[ignore = "slow: compiles blindado again"]
fn cargo_installs_it_from_git() {
    let script = "cargo install --locked --debug --root $OUT --git \"file://$PWD\" --rev $(git rev-parse HEAD) blindado";
    after_cargo_install(&build(script));
}

#[test]
#[ignore = "slow: compiles blindado again"]
fn cargo_installs_it_from_its_package() {
    let script = "cargo package --locked --allow-dirty --no-verify --target-dir $OUT/target
        cd $OUT; mkdir source; tar -xf target/package/blindado-*.crate -C source --strip-components=1
        cargo install --locked --debug --root $OUT --path source; rm -r source target";
    after_cargo_install(&build(script));
}
