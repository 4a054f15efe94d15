//! Named sockets and devices, limits, and hints.

use std::io::Write;
use std::os::unix::net::UnixListener;

use crate::support::{Pty, Server, World, for_each_user};

#[test]
fn only_the_named_socket_is_reachable() {
    for_each_user(|world| {
        for name in ["named", "other"] {
            let listener = UnixListener::bind(world.home.join(name)).unwrap();
            world.admin(&format!(
                "chown {}:{} {}/{name}",
                world.uid,
                world.gid,
                world.home.display()
            ));
            std::thread::spawn(move || {
                listener
                    .incoming()
                    .flatten()
                    .for_each(|mut client| client.write_all(name.as_bytes()).unwrap())
            });
        }
        world.write("ask.py", "import socket, sys\ns = socket.socket(socket.AF_UNIX); s.connect(sys.argv[1]); print(s.recv(9).decode())");
        let ask = "python3 ask.py ~/named; python3 ask.py ~/other";
        assert_eq!(world.bare(ask).stdout, "named\nother\n");
        assert_eq!(world.caged(&[], ask).fails().stdout, "");
        assert_eq!(
            world
                .caged(&["--allow-socket", "../named"], ask)
                .fails()
                .stdout,
            "named\n"
        );
        world
            .caged(&["--allow-socket", "ask.py"], "true")
            .exits(125)
            .says("not a socket");
    });
}

#[test]
fn as_root_only_the_named_device_is_there() {
    let world = World::as_root();
    world.admin("mount -t tmpfs tmpfs /dev/shm; cp -a /dev/null /dev/zero /dev/full /dev/random /dev/urandom /dev/tty /dev/shm
        mkdir /dev/shm/pts; mknod -m 666 /dev/shm/sensor c 1 5; mknod /dev/shm/disk b 7 250; mount --bind /dev/shm /dev");
    world.caged(&[], "head -c1 /dev/sensor").fails();
    assert_eq!(
        world
            .caged(&["--allow-device", "/dev/sensor"], "head -c1 /dev/sensor")
            .ok()
            .stdout,
        "\0"
    );
    world
        .caged(&["--allow-device", "/dev/disk"], "true")
        .exits(125)
        .says("every file");
}

#[test]
fn processes_memory_and_disk_are_limited_and_the_supervisor_lives_on() {
    for_each_user(|world| {
        let server = Server::hello("127.0.0.1:5001");
        // Bounded, so that it is harmless also where the limit would not hold.
        world.write("fork.py", "import os, signal\nchildren = []\ntry:\n    for _ in range(100):\n        children.append(os.fork() or signal.pause())\nexcept OSError: pass\nprint('forked', len(children) < 30)\nfor child in children: os.kill(child, 9); os.wait()\n");
        let strain = "python3 fork.py; python3 -c 'b\"x\" * (300 << 20)'; echo memory $?; head -c 20M /dev/zero > /tmp/big; echo disk $?; curl -s localhost:5001; echo kept > work";
        world
            .caged(&[], strain)
            .ok()
            .prints("forked False\nmemory 0\ndisk 0");
        world.configure("[cage]\nprocesses = 30\ntemporary_disk = \"10MiB\"\n");
        let limited = world
            .caged(&["--memory", "200MiB", "--host-port", "5001"], strain)
            .ok()
            .prints("forked True")
            .prints("disk 1\nhello");
        assert!(
            !limited.stdout.contains("memory 0")
                && server.connections() == 1
                && world.read("work") == "kept\n"
        );
    });
}

#[test]
fn a_failure_for_a_hidden_path_names_the_flag() {
    let world = World::new();
    world.write("../shared/lib.txt", "shared");
    let shared = world.path("../shared/lib.txt");
    world
        .caged(&[], "cat ../shared/lib.txt")
        .fails()
        .says(&format!("--allow-read {}", shared.display()));
    world
        .caged(
            &["--allow-read", shared.to_str().unwrap()],
            "cat ../shared/lib.txt",
        )
        .ok();
}

#[test]
fn colour_follows_the_terminal_and_no_color() {
    let world = World::new();
    let warned = || world.cage(&["--without", "seccomp"], "true");
    Pty::start(warned()).expect("\x1b[33mblindado: WARNING");
    let mut plain = warned();
    plain.env("NO_COLOR", "1");
    let mut pty = Pty::start(plain);
    pty.expect("WARNING");
    assert!(!pty.screen().contains('\x1b'));
}
