//! Named sockets and devices, limits, and hints.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixListener;

use crate::support::{Run, Server, World, for_each_user};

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
        assert_eq!(
            world.caged(&[], ask).fails().says("--allow-socket").stdout,
            ""
        );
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
        world.bare("ln -s named ~/agent; ln -s ~ up").ok();
        world
            .caged(&["--allow-socket", "../agent"], "python3 ask.py ~/agent")
            .ok()
            .prints("named");
        world
            .caged(&["--allow-socket", "up/other"], "true")
            .exits(125)
            .says("the agent can change a link");
    });
}

#[test]
fn as_root_only_the_named_device_is_there() {
    let world = World::as_root();
    world.admin("mount -t tmpfs tmpfs /dev/shm; cp -a /dev/null /dev/zero /dev/full /dev/random /dev/urandom /dev/tty /dev/shm
        mkdir /dev/shm/pts; mknod -m 666 /dev/shm/sensor c 1 5; mknod /dev/shm/disk b 7 250; mount --bind /dev/shm /dev");
    world
        .caged(&[], "head -c1 /dev/sensor")
        .fails()
        .says("--allow-device /dev/sensor");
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
fn a_dependency_beside_the_project_is_named_when_the_build_fails() {
    let world = World::new();
    world.write("../library/index.js", "");
    world.write(
        "package.json",
        r#"{"dependencies": {"library": "file:../library"}}"#,
    );
    world.caged(&[], "false").fails().says(&format!(
        "--allow-read {}",
        world.path("../library").display()
    ));
}

#[test]
fn a_wrapper_on_the_path_names_the_program_that_it_could_not_start() {
    let world = World::new();
    world.write("../apps/real", "#!/bin/sh\necho ran\n");
    world.write("../bin/tool", "#!/bin/sh\nexec \"$HOME/apps/real\"\n");
    world.bare("chmod +x ~/apps/real ~/bin/tool").ok();
    let run = |flags: &str| world.bare(&format!("PATH=~/bin:$PATH; blindado run {flags} -- tool"));
    let flag = format!("--allow-read {}", world.path("../apps/real").display());
    run("").exits(127).says(&flag);
    run(&flag).ok().prints("ran");
}

#[test]
fn a_full_scratch_disk_and_a_spent_process_limit_still_end_cleanly() {
    let world = World::new();
    // Bounded, as above. Its children stay until the cage ends.
    world.write("fork.py", "import os, time\ntry:\n    for _ in range(100): os.fork() or time.sleep(600)\nexcept OSError: print('spent', flush=True)\ntime.sleep(600)\n");
    let script = "echo kept > work; head -c 20M /dev/zero > ~/big; head -c 1M /dev/zero > /dev/shm/more || cat /proc/self/oom_score_adj; exec python3 fork.py";
    let mut run = world
        .cage(&["--processes", "20", "--temporary-disk", "10MiB"], script)
        .start();
    let mut lines = BufReader::new(run.child().stdout.take().unwrap())
        .lines()
        .map(Result::unwrap);
    assert_eq!(
        [lines.next().unwrap(), lines.next().unwrap()],
        ["500", "spent"]
    );
    // The owner's own processes, and other cages, do not share the limit.
    world.caged(&["--processes", "20"], "true | true").ok();
    run.signal(rustix::process::Signal::TERM);
    run.finish().exits(143);
    assert_eq!(world.read("work"), "kept\n");
}

#[test]
fn a_limit_or_a_port_that_cannot_work_is_refused() {
    let world = World::new();
    for (flags, cause) in [
        ("--memory 512", "with its unit"),
        ("--temporary-disk 0", "with its unit"),
        ("--processes 1", "at least 2"),
        (
            "--publish 3000 --host-port 3000",
            "both published and a host port",
        ),
        ("--allow-device /etc/passwd", "not a device"),
    ] {
        let flags: Vec<_> = flags.split(' ').collect();
        world.caged(&flags, "true").exits(125).says(cause);
    }
}

#[test]
fn a_host_ports_bytes_are_logged_though_the_connection_is_reset() {
    let world = World::new();
    let listener = std::net::TcpListener::bind("127.0.0.1:5001").unwrap();
    std::thread::spawn(move || {
        let mut open = Vec::new();
        for mut client in listener.incoming().flatten() {
            BufReader::new(&client)
                .read_line(&mut String::new())
                .unwrap();
            client.write_all(b"ok").unwrap();
            open.push(client);
        }
    });
    // With a byte left unread, closing resets the connection.
    world.write(
        "talk.py",
        "import socket\nfor size, read in (700, 1), (900, 2):\n    with socket.create_connection(('localhost', 5001)) as s: s.sendall(b'\\n'.rjust(size)); s.recv(read)",
    );
    world
        .caged(&["--host-port", "5001"], "python3 talk.py")
        .ok();
    let log = world.bare("blindado log --json").ok().stdout;
    let records = log
        .lines()
        .map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap());
    let mut sent: Vec<_> = records
        .filter_map(|record| record["sent"].as_u64())
        .collect();
    sent.sort();
    assert_eq!(sent, [700, 900], "{log}");
}
