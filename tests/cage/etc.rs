//! The cage's /etc, which is an overlay or, where the host has mounts in its own, a folder of links.

use std::io::Write;
use std::process::Stdio;

use crate::init_of;
use crate::support::{Run, World, for_each_user};

/// Runs a test with an /etc of its own, in each of the two forms.
fn for_each_form(test: impl Fn(&World)) {
    for_each_user(|world| {
        // In a container, there are some. Only root sees those that another mount covers.
        world.admin("findmnt -rno TARGET | grep ^/etc/ | xargs -r umount -l || [ $(id -u) != 0 ]");
        for (mounts, form) in [("", "regular file"), ("--bind motd", "symbolic link")] {
            world.admin(
                "mount -t tmpfs -o mode=755 tmpfs /etc; cd /etc; mkdir -p ssl/private rancher app alternatives
                 echo hello > motd; echo covered > hostname; echo 'fine' > app/plain; echo CA > ssl/bundle
                 for file in environment ssl/private/key rancher/key app/token; do echo KEY > $file; done
                 ln -s ../etc/motd relative; ln -s ../app/plain ssl/link;
                 chmod a+w . motd hostname rancher ssl/private",
            );
            if !mounts.is_empty() {
                world.admin(&format!(
                    "cd /etc; echo covered > issue; mount {mounts} issue"
                ));
            }
            world.caged(&[], "stat -c %F /etc/motd").ok().prints(form);
            test(world);
            rustix::mount::unmount("/etc", rustix::mount::UnmountFlags::DETACH).unwrap();
        }
    });
}

#[test]
fn it_shows_the_hosts_entries_and_the_cages_own_read_only() {
    for_each_form(|world| {
        let shown = "cd /etc; cat motd relative app/plain ssl/bundle hostname";
        let seen = world.caged(&[], shown).ok();
        assert_eq!(seen.stdout, "hello\nhello\nfine\nCA\nblindado\n");
        let search = "grep -Rs covered /etc /.etc; true";
        world.bare(search).prints("covered");
        assert_eq!(world.caged(&[], search).ok().stdout, "");
        let write = "cd /etc; for file in motd hostname new rancher/new ssl/private/new; do
            touch $file 2>&1; done | grep -c 'Read-only file system'";
        world.caged(crate::MOUNTS_ALONE, write).prints("5\n");
        world
            .bare("cd /etc; touch motd hostname new rancher/new ssl/private/new")
            .ok();
    });
}

#[test]
fn keys_stay_hidden_when_the_host_saves_them_anew() {
    for_each_form(|world| {
        let search = "grep -Rs KEY /etc/environment /etc/ssl /etc/rancher";
        assert_eq!(world.bare(search).ok().stdout.lines().count(), 3);
        let script = format!("echo; read go; {search}; echo searched");
        let mut run = world.cage(&[], &script).stdin(Stdio::piped()).start();
        init_of(&mut run);
        world.admin("cd /etc; for file in environment rancher/key ssl/private/key; do echo NEW-KEY > new; mv new $file; done");
        writeln!(run.child().stdin.take().unwrap()).unwrap();
        assert_eq!(run.finish().ok().stdout, "searched\n");
    });
}

#[test]
fn a_rule_masks_a_file_deep_inside() {
    for_each_form(|world| {
        let read = "cat /etc/app/plain /etc/app/token /.etc/app/token; true";
        world.configure("");
        world.caged(&[], read).ok().prints("KEY");
        world.configure(
            "[[rule]]\nname = 'token'\nverdict = 'deny'\naction = 'fs.read'\npath = '/etc/app/token'\n",
        );
        let seen = world.caged(&[], read).ok().prints("fine");
        assert!(!seen.stdout.contains("KEY"), "{}", seen.stdout);
    });
}

#[test]
fn a_folder_that_the_owner_shows_is_whole_behind_relative_links() {
    for_each_form(|world| {
        let seen = world.caged(&["--allow-read", "/etc/app"], "cat /etc/ssl/link");
        if !world.can_show_tmpfs() {
            seen.exits(125).says("no id-mapped mounts");
        } else {
            assert_eq!(seen.ok().stdout, "fine\n");
        }
    });
}

#[test]
fn alternatives_follow_the_host_during_a_run() {
    for_each_form(|world| {
        world.admin("ln -s old /etc/alternatives/tool");
        let script = "readlink /etc/alternatives/tool; read go; readlink /etc/alternatives/tool";
        let mut run = world.cage(&[], script).stdin(Stdio::piped()).start();
        init_of(&mut run);
        world.admin("ln -sf new /etc/alternatives/tool");
        writeln!(run.child().stdin.take().unwrap()).unwrap();
        assert_eq!(run.finish().ok().stdout, "new\n");
    });
}
