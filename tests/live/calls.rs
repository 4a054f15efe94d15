//! A call that the supervisor carries out has the result that the kernel would give it.

use crate::support::{Tree, World, for_each_user};
use crate::{LIVE, blindado};

#[test]
fn every_kind_of_change_fares_as_with_no_cage() {
    let control = World::new();
    control.write("../calls.py", include_str!("calls.py"));
    let expected = control.bare("umask 022; python3 ../calls.py").ok().stdout;
    assert!(
        expected.contains("ENOTEMPTY") && expected.contains("through the pipe"),
        "{expected}"
    );
    let listing = "find . -mindepth 1 -printf '%p %y %m %n %l\\n' -type f -exec cksum {} + | sort";
    let files = control.bare(listing).stdout;
    for_each_user(|world| {
        let empty = Tree::of(world);
        let script = format!(
            "umask 022; python3 - <<'END'\n{}END",
            include_str!("calls.py")
        );
        let printed = world.caged(LIVE, &script).ok().stdout;
        printed
            .lines()
            .zip(expected.lines())
            .for_each(|(ours, kernels)| assert_eq!(ours, kernels));
        assert_eq!(printed, expected);
        blindado(world, "apply --held").ok();
        assert_eq!(world.bare(listing).stdout, files);
        blindado(world, "undo").ok();
        Tree::of(world).is(&empty);
    });
}

#[test]
fn the_kernel_itself_lets_the_agent_change_nothing() {
    for_each_user(|world| {
        let mounts = world
            .caged(LIVE, "grep \" $PWD \" /proc/self/mounts")
            .ok()
            .stdout;
        assert!(mounts.contains(" ro,"), "{mounts}");
    });
}

#[test]
fn a_process_that_is_not_dumpable_can_write() {
    for_each_user(|world| {
        let script = "python3 -c \"import ctypes, os; ctypes.CDLL(None).prctl(4, 0, 0, 0, 0)
folder = os.open('.', 0); os.fchmod(os.open('file', os.O_CREAT | os.O_WRONLY, dir_fd=folder), 0o600)\"";
        world.caged(LIVE, script).ok();
        world.bare("stat -c %a file").prints("600");
    });
}

#[test]
fn a_folder_of_allow_write_has_the_same_journal_and_drafts() {
    for view in ["--live", "--staged"] {
        for_each_user(|world| {
            world.write("../notes/old", "mine");
            world.write("../one", "mine");
            let notes = world.path("../notes");
            let before = Tree::at(&notes);
            let flags = [view, "--allow-write", "../notes", "--allow-write", "../one"];
            let script = "set -e; echo x > ../one; cd ../notes; rm old; echo x > new; echo x > .envrc; cat .envrc";
            world.caged(&flags, script).ok().prints("x").says(".envrc");
            assert!(
                world.exists("../notes/new")
                    && !world.exists("../notes/old")
                    && !world.exists("../notes/.envrc")
            );
            blindado(world, "undo").ok();
            Tree::at(&notes).is(&before);
            assert_eq!(world.read("../one"), "mine");
        });
    }
}

#[test]
fn under_another_listener_the_start_fails_and_names_the_staged_view() {
    let world = World::new();
    let listen = "import ctypes, os, platform, struct, sys
libc = ctypes.CDLL(None)
allow = ctypes.create_string_buffer(struct.pack('HBBI', 6, 0, 0, 0x7FFF0000))
libc.prctl(38, 1, 0, 0, 0)
number = {'x86_64': 317, 'aarch64': 277}[platform.machine()]
os.set_inheritable(libc.syscall(number, 1, 8, struct.pack('HP', 1, ctypes.addressof(allow))), True)
os.fork() and sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
os.execv(sys.argv[1], sys.argv[1:])";
    let under = |view| {
        let mut command = world.command("python3");
        command
            .args(["-c", listen])
            .arg(world.binary())
            .args(["run", view, "--", "touch", "file"]);
        crate::support::Run::run(&mut command)
    };
    under("--live").exits(125).says("--staged");
    assert!(!world.exists("file"));
    under("--staged").ok();
    assert!(world.exists("file"));
}

#[test]
#[ignore = "slow: CPython's own tests of the file calls, in the project"]
fn cpythons_tests_pass() {
    let suites = "test_os test_shutil test_tempfile test_posix test_pathlib test_mmap test_fcntl test_sqlite3";
    for_each_user(|world| {
        let python = world.tool("cpython");
        let script = format!(
            "mkdir tmp; TMPDIR=$PWD/tmp {}/bin/python3 -m test -v {suites} 2>&1 | grep -E '^(FAIL|ERROR): |^Ran '",
            python.display()
        );
        let mut run = world.cage(
            &["--live", "-q", "--allow-read", python.to_str().unwrap()],
            &script,
        );
        let printed = String::from_utf8(run.output().unwrap().stdout).unwrap();
        eprintln!("{printed}");
        let (totals, failed): (Vec<_>, Vec<_>) =
            printed.lines().partition(|line| line.starts_with("Ran"));
        assert_eq!(totals.len(), 8);
        // A user namespace has no id for root, so the kernel says EINVAL where the test wants EPERM.
        assert!(
            failed.iter().all(|line| line.contains("chown")),
            "{failed:#?}"
        );
    });
}
