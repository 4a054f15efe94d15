//! Folders can be renamed on the overlay, with no more rights than the agent has.

use crate::support::{World, for_each_user};

/// Unlike `mv`, it does not fall back on copying.
const RENAME: &str = "rename() { python3 -c 'import os, sys; os.rename(*sys.argv[1:])' \"$@\"; }";
const DESCRIBE: &str = "find . -mindepth 1 -printf '%P %y %m %l %T@\\n' | sort";

#[test]
fn a_folder_keeps_its_files_modes_links_and_times() {
    for_each_user(|world| {
        world.write("src/deep/er/file", "text");
        world.write("src/fixed/tool", "#!/bin/sh");
        world.bare("ln -s /etc src/out; mkdir src/empty; chmod 750 src/deep; chmod 555 src/fixed/tool src/fixed").ok();
        let before = world.bare(&format!("cd src; {DESCRIBE}")).stdout;
        let script = format!("{RENAME}; rename src/ lib && ls -A && cd lib && {DESCRIBE}");
        assert_eq!(
            world.caged(&["--staged", "--review"], &script).ok().stdout,
            format!("lib\n{before}")
        );
        world.bare("chmod -R u+w .").ok();
        let unaided = world.caged(&["--staged", "--without", "seccomp"], &script);
        unaided.fails().says("cross-device");
    });
}

#[test]
fn git_mv_and_every_way_to_name_a_folder() {
    for_each_user(|world| {
        ["a", "b", "c", "d/e", "f", "g"]
            .iter()
            .for_each(|name| world.write(format!("{name}/file"), name));
        world.commit();
        let python = "import ctypes, os
os.rename('b', 'b2', src_dir_fd=os.open('.', 0))
os.rename(os.path.abspath('c'), 'c2')
os.symlink(os.path.abspath('d'), '/tmp/link')
os.rename('/tmp/link/../d/e', 'e2')
assert ctypes.CDLL(None).renameat2(-100, b'f', -100, b'g', 2) == 0";
        let script =
            format!("git mv a a2 && python3 -c \"{python}\" && cat a2/* b2/* c2/* e2/* f/* g/*");
        assert_eq!(world.caged(&["--staged"], &script).ok().stdout, "abcd/egf");
        assert_eq!(world.read("a2/file"), "a");
    });
}

#[test]
fn a_link_does_not_lead_the_repair_out_of_the_cage() {
    for_each_user(|world| {
        world.write("../outside/folder/file", "text");
        let stamps = || {
            world
                .bare("stat -c '%i %z' ../outside ../outside/folder")
                .stdout
        };
        let before = stamps();
        let script = format!("{RENAME}; ln -s ~/outside link; rename link/folder moved");
        world.caged(&["--staged"], &script).fails();
        world
            .caged(&["--staged", "--allow-read", "../outside"], &script)
            .fails();
        assert_eq!(stamps(), before);
        world.bare(&script).ok();
    });
}

#[test]
fn a_rename_that_the_agent_may_not_make_changes_nothing() {
    for_each_user(|world| {
        world.write("fixed/folder/file", "text");
        world.bare("chmod 555 fixed").ok();
        let script = format!("{RENAME}; rename fixed/folder moved; find .");
        let outcome = world
            .caged(&["--staged"], &script)
            .says("Permission denied");
        assert_eq!(
            outcome.stdout,
            ".\n./fixed\n./fixed/folder\n./fixed/folder/file\n"
        );
        world.bare("chmod 755 fixed").ok();
    });
}

#[test]
fn a_rename_that_fails_halfway_is_taken_back_as_root() {
    let world = World::new();
    (0..20).for_each(|number| world.write(format!("src/{number}/file"), "text"));
    std::os::unix::fs::chown(world.path("src/10/file"), Some(1), Some(1)).unwrap();
    let list = "find . -printf '%p %m\\n' | sort";
    let outcome = world.caged(&["--staged"], &format!("{RENAME}; rename src lib; {list}"));
    assert_eq!(outcome.says("cross-device").stdout, world.bare(list).stdout);
}
