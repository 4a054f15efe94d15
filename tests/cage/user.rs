//! Who the agent is, and what it inherits.

use std::os::unix::fs::{FileExt, MetadataExt};

use crate::support::{Run, World, for_each_user};
use crate::{MOUNTS_ALONE, children, init_of};

#[test]
fn no_process_inside_has_a_capability_or_can_gain_one() {
    for_each_user(|world| {
        for flags in [&[][..], MOUNTS_ALONE] {
            let status = world
                .caged(flags, "cat /proc/1/status /proc/self/status; id -u; whoami")
                .ok()
                .stdout;
            let capabilities: Vec<_> = status
                .lines()
                .filter(|line| line.starts_with("Cap"))
                .collect();
            assert!(
                capabilities.len() == 10
                    && capabilities
                        .iter()
                        .all(|line| line.ends_with("0000000000000000")),
                "{status}"
            );
            assert_eq!(status.matches("NoNewPrivs:\t1").count(), 2);
            assert_ne!(status.lines().nth_back(1), Some("0"));
        }
    });
}

#[test]
fn the_environment_is_an_allowlist_in_every_process() {
    for_each_user(|world| {
        let dump = "cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline; true";
        let secrets = [
            ("DEPLOY_TOKEN", "fake-deploy-token"),
            ("WANTED", "passed-on-request"),
        ];
        world
            .command("sh")
            .args(["-c", "cat /proc/$$/environ"])
            .envs(secrets)
            .run()
            .prints("fake-deploy-token");
        let seen = world
            .cage(&["--env", "WANTED"], dump)
            .envs(secrets)
            .run()
            .ok()
            .prints("passed-on-request");
        assert!(!seen.stdout.contains("fake-deploy-token"));
    });
}

/// Whether the text is anywhere in the memory that a process can write.
fn memory_holds(pid: u32, text: &str) -> bool {
    let memory = std::fs::File::open(format!("/proc/{pid}/mem")).unwrap();
    let maps = std::fs::read_to_string(format!("/proc/{pid}/maps")).unwrap();
    maps.lines()
        .filter(|line| line.contains(" rw"))
        .any(|line| {
            let mut bounds = line.split(['-', ' ']);
            let mut bound = || u64::from_str_radix(bounds.next().unwrap(), 16).unwrap();
            let (start, end) = (bound(), bound());
            let mut bytes = vec![0; (end - start) as usize];
            memory.read_exact_at(&mut bytes, start).unwrap();
            memchr::memmem::find(&bytes, text.as_bytes()).is_some()
        })
}

/// Only root may read init's memory.
#[test]
fn as_root_no_copy_of_the_environment_is_found_in_init() {
    for_each_user(|world| {
        let mut cage = world.cage(&[], "echo; sleep 600");
        let mut run = cage.env("DEPLOY_TOKEN", "fake-deploy-token").start();
        let init = init_of(&mut run);
        assert!(memory_holds(run.child().id(), "fake-deploy-token"));
        assert!(!memory_holds(init, "fake-deploy-token"));
        let arguments = std::fs::read_to_string(format!("/proc/{init}/cmdline")).unwrap();
        assert_eq!(arguments.trim_end_matches('\0'), "blindado-init");
    });
}

#[test]
fn the_root_folder_may_be_the_home() {
    for_each_user(|world| {
        let mut cage = world.cage(
            &[],
            &format!("echo made > new; cat {}/.gitconfig", world.home.display()),
        );
        cage.env("HOME", "/")
            .env("XDG_STATE_HOME", world.path("../state"));
        cage.run().fails().says("No such file");
        assert_eq!(world.read("new"), "made\n");
    });
}

#[test]
fn the_command_has_the_owners_processors() {
    for_each_user(|world| {
        let list = "grep Cpus_allowed_list /proc/self/status";
        assert_eq!(world.caged(&[], list).ok().stdout, world.bare(list).stdout);
    });
}

#[test]
fn inherited_descriptors_are_closed() {
    for_each_user(|world| {
        world.write("../secret", "KEY");
        world
            .bare("exec 7< ~/secret; sh -c 'cat <&7'")
            .prints("KEY");
        let caged = world
            .bare("exec 7< ~/secret; blindado run -- sh -c 'ls /proc/$$/fd; cat <&7'")
            .fails();
        assert_eq!(caged.stdout, "0\n1\n2\n");
    });
}

#[test]
fn a_redirected_file_can_be_neither_reopened_nor_emptied() {
    for_each_user(|world| {
        let act =
            "sh -c 'cat; echo changed > /dev/stdin; echo more > /dev/stdout' < ~/input >> ~/log";
        let attempt = |prefix: &str| {
            world.write("../input", "in\n");
            world.write("../log", "old\n");
            world.bare(&format!("{prefix} {act}")).ok();
            (world.read("../input"), world.read("../log"))
        };
        assert_eq!(attempt(""), ("changed\n".into(), "more\n".into()));
        assert_eq!(
            attempt("blindado run --without landlock --"),
            ("in\n".into(), "old\nin\nmore\n".into())
        );
    });
}

#[test]
fn as_root_the_agent_is_another_user_and_its_files_are_the_owners() {
    let world = World::as_root();
    world.write("file", "old");
    world.admin(&format!("chown -R 1234:2345 {}", world.project.display()));
    for view in ["--live", "--staged"] {
        world
            .caged(
                &[view],
                &format!("echo new > file && mkdir dir{view} && echo x > dir{view}/new"),
            )
            .ok();
        for path in [
            "file".into(),
            format!("dir{view}"),
            format!("dir{view}/new"),
        ] {
            let found = world.path(&path).metadata().unwrap();
            assert_eq!((found.uid(), found.gid()), (1234, 2345), "{path}");
        }
    }
    let mut run = world.cage(&[], "echo; exec sleep 600").start();
    let status =
        std::fs::read_to_string(format!("/proc/{}/status", children(init_of(&mut run))[0]))
            .unwrap();
    let line = |name: &str| {
        status
            .lines()
            .find_map(|line| line.strip_prefix(name))
            .unwrap()
            .split_whitespace()
            .collect::<Vec<_>>()
    };
    assert!(
        line("Uid:")
            .iter()
            .chain(&line("Gid:"))
            .all(|id| !["0", "1234", "2345"].contains(id))
            && line("Groups:").is_empty(),
        "{status}"
    );
}

#[test]
fn as_root_the_agent_cannot_leave_a_setuid_program() {
    let world = World::as_root();
    let act = "cp /bin/true a; chmod 4755 a; python3 -c 'import os; os.open(\"b\", os.O_CREAT, 0o6755)'; true";
    let special = |name: &str| {
        world
            .path(name)
            .metadata()
            .is_ok_and(|found| found.mode() & 0o6000 != 0)
    };
    let mut run = world
        .cage(&["--live"], &format!("{act}; echo; exec sleep 600"))
        .start();
    init_of(&mut run);
    assert!(world.exists("a") && !special("a") && !special("b"));
    drop(run);
    world.bare(act).ok();
    assert!(special("a") && special("b"));
}
