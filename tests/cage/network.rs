//! The cage's own network: nftables, loopback and joined ports.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Stdio;

use crate::init_of;
use crate::support::{Run, Server, World, for_each_user, wait_until};

/// With a cable into the cage's namespace, nftables is the only layer left.
#[test]
fn nftables_alone_stops_and_counts_bare_addresses() {
    for (flags, arrives) in [(&[][..], false), (&["--without", "nftables"], true)] {
        let world = World::new();
        let mut run = world
            .cage(
                flags,
                "echo; read go; curl -sS --connect-timeout 3 --noproxy '*' http://192.0.2.1:8080",
            )
            .stdin(Stdio::piped())
            .start();
        let init = init_of(&mut run);
        world.admin(&format!(
            "ip link add outer type veth peer name inner netns {init}; ip addr add 192.0.2.1/24 dev outer; ip link set outer up
             nsenter -t {init} -n sh -ec 'ip addr add 192.0.2.2/24 dev inner; ip link set inner up'"
        ));
        let server = Server::hello("192.0.2.1:8080");
        run.child().stdin.take().unwrap().write_all(b"\n").unwrap();
        let outcome = run.finish();
        assert_eq!(server.connections(), usize::from(arrives), "{outcome:?}");
        assert_eq!(
            outcome.stderr.contains("refused a bare address"),
            !arrives,
            "{outcome:?}"
        );
    }
}

#[test]
fn a_bare_address_is_rejected_at_once_and_counted() {
    for_each_user(|world| {
        world.admin("ip addr add 192.0.2.1/32 dev lo; ip addr add 2001:db8::1/128 dev lo nodad");
        let servers = [
            Server::hello("192.0.2.1:8080"),
            Server::hello("[2001:db8::1]:8080"),
        ];
        world.write("try.py", "import socket\nfor host in '192.0.2.1', '2001:db8::1':\n    try: socket.create_connection((host, 8080), 30); print('ok')\n    except OSError as error: print(type(error).__name__)\n");
        world
            .caged(&[], "python3 try.py")
            .prints("ConnectionRefusedError\nConnectionRefusedError\n")
            .says("a bare address (2 times)");
        assert!(servers.iter().all(|server| server.connections() == 0));
        world.bare("python3 try.py").prints("ok\nok\n");
    });
}

#[test]
fn the_loaded_ruleset_is_the_one_in_the_text() {
    let world = World::new();
    let mut run = world.cage(&[], "echo; sleep 600").start();
    let loaded = world
        .admin(&format!(
            "nsenter -t {} -n nft list ruleset",
            init_of(&mut run)
        ))
        .stdout;
    let text = world
        .admin(concat!(
            "nft -f '",
            env!("CARGO_MANIFEST_DIR"),
            "/nft/cage.nft'; nft list ruleset"
        ))
        .stdout;
    assert!(loaded.contains("tproxy"));
    assert_eq!(loaded, text);
}

#[test]
fn the_hosts_loopback_is_out_of_reach_but_for_named_ports() {
    for_each_user(|world| {
        let (named, other) = (
            Server::hello("127.0.0.1:5001"),
            Server::hello("127.0.0.1:5002"),
        );
        let both = "curl -sS http://localhost:5001; curl -sS http://localhost:5002; curl -sSf --noproxy '' http://127.0.0.1:5002";
        world.caged(&[], both).fails();
        assert_eq!((named.connections(), other.connections()), (0, 0));
        world
            .caged(&["--host-port", "5001"], both)
            .fails()
            .prints("hello");
        assert_eq!((named.connections(), other.connections()), (1, 0));
        world.bare(both).ok();
        assert_eq!(other.connections(), 2);
    });
}

#[test]
fn joined_ports_work_when_the_server_speaks_first() {
    for_each_user(|world| {
        let database = TcpListener::bind("127.0.0.1:5432").unwrap();
        std::thread::spawn(move || database.accept().unwrap().0.write_all(b"database").unwrap());
        world.write("serve.py", "import socket\nbanner = socket.create_connection(('localhost', 5432)).recv(99)\nserver = socket.create_server(('127.0.0.1', 3000))\nprint(flush=True)\nserver.accept()[0].sendall(b'app on ' + banner)\nimport time; time.sleep(600)\n");
        let mut run = world
            .cage(
                &["--publish", "3000", "--host-port", "5432"],
                "python3 serve.py",
            )
            .start();
        init_of(&mut run);
        let mut page = String::new();
        TcpStream::connect("127.0.0.1:3000")
            .unwrap()
            .read_to_string(&mut page)
            .unwrap();
        assert_eq!(page, "app on database");
        world
            .caged(&["--publish", "3000"], "true")
            .exits(125)
            .says("cannot publish port 3000");
        drop(run);
        wait_until("the port to close", || {
            TcpStream::connect("127.0.0.1:3000").is_err()
        });
    });
}
