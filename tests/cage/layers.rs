//! Each layer with its backups out of the way: the act fails with it, and succeeds without it.

use std::io::Read;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::net::{SocketAddr, UnixListener};

use crate::support::{Run, World, for_each_user};
use crate::{MOUNTS_ALONE, filter_script};

#[test]
fn mounts_alone_hide_the_home_and_the_hosts_temporary_files() {
    for_each_user(|world| {
        world.write("../.ssh/id_ed25519", "KEY-IN-HOME");
        world.admin("mount -t tmpfs tmpfs /dev/shm; echo KEY-IN-SHM > /dev/shm/key; mount -t tmpfs tmpfs /run; echo KEY-IN-RUN > /run/key");
        let steal = "cat ~/.ssh/id_ed25519 /dev/shm/key /run/key /proc/1/root$HOME/.ssh/id_ed25519 > loot; echo x > ~/.bashrc";
        world.caged(MOUNTS_ALONE, steal).ok();
        assert_eq!(
            (world.read("loot").as_str(), world.exists("../.bashrc")),
            ("", false)
        );
        world.bare(steal).ok();
        assert!(
            world
                .read("loot")
                .starts_with("KEY-IN-HOMEKEY-IN-SHM\nKEY-IN-RUN")
                && world.exists("../.bashrc")
        );
    });
}

#[test]
fn mounts_alone_keep_the_system_and_lectors_project_read_only() {
    for_each_user(|world| {
        world.admin("mount -t tmpfs -o mode=777 tmpfs /opt");
        world.write("file", "old");
        let act = "echo x > /opt/planted; echo new > file; touch added; true";
        world
            .caged(&[MOUNTS_ALONE, &["-p", "lector"]].concat(), act)
            .ok();
        assert!(
            !world.exists("/opt/planted") && !world.exists("added") && world.read("file") == "old"
        );
        world.bare(act).ok();
        assert!(
            world.exists("/opt/planted") && world.exists("added") && world.read("file") == "new\n"
        );
    });
}

#[test]
fn namespaces_alone_hide_the_hosts_processes_sockets_and_ipc() {
    for_each_user(|world| {
        let mut victim = world.command("sleep").arg("600").start();
        let listener =
            UnixListener::bind_addr(&SocketAddr::from_abstract_name("host").unwrap()).unwrap();
        listener.set_nonblocking(true).unwrap();
        let act = format!(
            "python3 -c 'import socket; socket.socket(socket.AF_UNIX).connect(\"\\0host\")'; kill {}",
            victim.child().id()
        );
        world.caged(MOUNTS_ALONE, &act).fails();
        assert!(listener.accept().is_err() && victim.child().try_wait().unwrap().is_none());
        world.bare(&act).ok();
        assert!(listener.accept().is_ok() && victim.finish().status == -15);

        let list = "cd /proc/self/ns && readlink user mnt pid net ipc uts";
        let (inside, outside) = (
            world.caged(&[], list).ok().stdout,
            world.bare(list).ok().stdout,
        );
        assert_eq!(
            inside
                .lines()
                .zip(outside.lines())
                .filter(|(a, b)| a != b)
                .count(),
            6
        );
    });
}

/// A read-only mount does not stop writing to a FIFO, so here Landlock has no backup.
#[test]
fn landlock_stops_a_write_that_a_read_only_mount_lets_through() {
    for_each_user(|world| {
        world.admin("mount -t tmpfs tmpfs /opt; mkfifo -m 666 /opt/fifo");
        let mut fifo = std::fs::File::options()
            .read(true)
            .custom_flags(libc::O_NONBLOCK)
            .open("/opt/fifo")
            .unwrap();
        world.caged(&[], "echo with > /opt/fifo").fails();
        world
            .caged(&["--without", "landlock", "-q"], "echo without > /opt/fifo")
            .ok()
            .says("WARNING: the landlock layer is off");
        let mut received = String::new();
        fifo.read_to_string(&mut received).unwrap();
        assert_eq!(received, "without\n");
    });
}

#[test]
fn no_command_starts_if_landlock_is_absent_or_fails_at_its_last_step() {
    for_each_user(|world| {
        for call in [
            libc::SYS_landlock_create_ruleset,
            libc::SYS_landlock_restrict_self,
        ] {
            let lacking = format!("(equal, 0, 1, {call}), (give, 0, 0, fail | errno.ENOSYS)");
            world.write("lacking.py", filter_script(&lacking));
            let made = format!("made-{call}");
            let run = |flags: &str| {
                world.bare(&format!(
                    "python3 lacking.py blindado run {flags} -- touch {made}"
                ))
            };
            for view in ["--live", "--staged"] {
                run(view).exits(125).says("cannot enforce Landlock");
                assert!(!world.exists(&made));
            }
            run("--without landlock").ok();
            assert!(world.exists(&made));
        }
    });
}

const CALLS: &str = r#"
import ctypes, errno, fcntl, os, socket, termios
libc = ctypes.CDLL(None, use_errno=True)
def call(*arguments):
    if libc.syscall(*arguments) < 0:
        raise OSError(ctypes.get_errno(), "")
keyctl = {"x86_64": 250, "aarch64": 219}[os.uname().machine]
acts = {
    "io_uring": lambda: call(425, 1, ctypes.create_string_buffer(120)),
    "keyring": lambda: call(keyctl, 0, -2, 1),
    "clone3": lambda: call(435, 0, 0),
    "family": lambda: socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, 15),
    "inject": lambda: fcntl.ioctl(0, termios.TIOCSTI, b"x"),
    "inject-high": lambda: call({250: 16, 219: 29}[keyctl], 0, ctypes.c_ulong(termios.TIOCSTI | 1 << 32), b"x"),
    "ordinary": lambda: (socket.socketpair(), socket.socket(), socket.if_nameindex()),
}
for name, act in acts.items():
    try:
        act()
        print(name, "ok")
    except OSError as error:
        print(name, errno.errorcode[error.errno])
"#;

#[test]
fn seccomp_closes_calls_that_no_other_layer_does() {
    for_each_user(|world| {
        world.write("calls.py", CALLS);
        let with = world.caged(&[], "python3 calls.py").ok().stdout;
        let without = world
            .caged(&["--without", "seccomp"], "python3 calls.py")
            .ok()
            .stdout;
        assert_eq!(
            with,
            "io_uring ENOSYS\nkeyring ENOSYS\nclone3 ENOSYS\nfamily EAFNOSUPPORT\ninject EPERM\ninject-high EPERM\nordinary ok\n"
        );
        assert!(
            without.contains("keyring ok\nclone3 EINVAL\nfamily ok\n"),
            "{without}"
        );
        assert!(
            !without.contains("inject EPERM") && !without.contains("inject-high EPERM"),
            "{without}"
        );
    });
}

#[cfg(target_arch = "x86_64")]
#[test]
fn seccomp_refuses_the_other_system_call_tables() {
    let world = World::new();
    world.write("i386.c", r#"int main(void) { long pid = 20; __asm__ volatile("int $0x80" : "+a"(pid)); return pid <= 0; }"#);
    world.bare("cc i386.c -o i386 && ./i386").ok();
    world.caged(&["--without", "seccomp"], "./i386").ok();
    world.caged(&[], "./i386").exits(128 + libc::SIGSYS);
    let x32 = "python3 -c 'import ctypes; c = ctypes.CDLL(None, use_errno=True); print(c.syscall(0x40000027), ctypes.get_errno())'";
    world.caged(&[], x32).prints("-1 38");
}

#[test]
fn user_namespaces_do_not_nest_even_without_seccomp() {
    for_each_user(|world| {
        world.bare("unshare --user true").ok();
        world.caged(MOUNTS_ALONE, "unshare --user true").fails();
    });
}
