//! `blindado setup`, and the files that it installs.

use crate::support::{Pty, Run, World};
use crate::{make_private, source};

#[test]
fn a_user_sees_the_changes_first_and_can_take_them_back() {
    let world = World::new();
    let page = "../.local/share/man/man1/blindado-run.1";
    let setup = |flags: &[&str]| world.blindado(&[&["setup"], flags].concat());
    setup(&["--dry-run"]).run().ok().prints("blindado-run.1");
    setup(&[]).run().exits(2).says("--yes");
    let ask = |answer: &str, outcome: &str| {
        let mut terminal = Pty::start(setup(&[]));
        terminal.expect("[y/N]");
        terminal.send(answer);
        terminal.expect(outcome);
    };
    ask("\n", "nothing was changed");
    assert!(!world.exists("../.local"));
    ask("y\n", "done");
    setup(&[]).run().ok().says("nothing to change");

    let manual = world.bare("man -M ~/.local/share/man --warnings blindado-run");
    assert_eq!(manual.ok().prints("--fail-on-denial").stderr, "");
    let complete = ". ~/.local/share/bash-completion/completions/blindado
        COMP_WORDS=(blindado run --neg) COMP_CWORD=2; _blindado blindado --neg run; echo $COMPREPLY";
    let mut bash = world.command("bash");
    bash.args(["-c", complete]).run().prints("--negar");
    let job = world.bare("cd; ~/.local/share/blindado/blindado-job -- true; rmdir job-*");
    job.prints("BRANCH is not set");
    let unit = world.read("../.local/share/systemd/user/blindado@.service");
    assert!(unit.contains(world.binary().to_str().unwrap()));

    world.write(page, "an older page");
    let listed = setup(&["--yes"]).run().ok().stdout;
    assert_eq!(listed, format!("replace {}\n", world.path(page).display()));
    setup(&["--remove", "--yes"]).run().ok();
    assert_eq!(world.bare("find ~/.local -type f").ok().stdout, "");
}

#[test]
fn as_root_the_machine_gets_the_program_its_account_and_sound_units() {
    let world = World::as_root();
    make_private(&world, &["/etc", "/usr/local"]);
    world.admin(
        "mount -t tmpfs tmpfs /run; mount -t tmpfs tmpfs /sys/kernel
        mkdir -p /etc/apparmor.d/abi; touch /etc/apparmor.d/abi/4.0",
    );
    world.bare("umask 077; blindado setup --yes").ok();
    let uid = world.admin("id -u blindado").stdout;
    let plan = world.admin(&format!(
        "cd {}; setpriv --reuid 41000 test -r /usr/local/share/blindado/crontab -a -x /usr/local/bin/blindado-claude
        HOME={} /usr/local/bin/blindado run --dry-run -- true",
        world.project.display(),
        world.home.display()
    ));
    plan.says(&format!("uid {} on the host", uid.trim()));
    let profile = world.read("/etc/apparmor.d/blindado");
    assert!(profile.contains("\"/usr/local/bin/blindado\""));
    let verified = world.admin("systemd-analyze verify blindado@job.service blindado@job.timer");
    assert!(!verified.stderr.contains("blindado"), "{verified:?}");

    world.admin("/usr/local/bin/blindado setup --remove --yes");
    let left = world
        .admin("find /usr/local/bin /usr/local/share /etc/apparmor.d -name '*blindado*' -type f");
    assert_eq!(left.stdout, "");
}

#[test]
#[ignore = "slow: downloads AppArmor 4"]
fn apparmor_compiles_the_profile() {
    let world = World::new();
    let root = world.tool("apparmor");
    let compiled = world.admin(&format!(
        "cd {}; libraries=$(echo usr/lib/*-linux-gnu)
        $libraries/ld-linux*.so.? --library-path $libraries usr/sbin/apparmor_parser --config-file /dev/null \
            --skip-kernel-load --skip-cache --base etc/apparmor.d --kernel-features etc/apparmor.d/abi/4.0 --stdout {}",
        root.display(),
        source("packaging/apparmor")
    ));
    compiled.prints("blindado");
}
