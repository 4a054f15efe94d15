//! Streams, WebSockets and other protocols arrive whole, and as they are sent.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::mpsc;
use std::time::Duration;

use crate::net::{DIRECT, NAMES, Net, listen, next_request};
use crate::support::{Run, respond};

/// The server sends its second event only after the client has shown the first, and then a pause.
fn stream_with_a_pause(flags: &str, pause: Duration) {
    let net = Net::new();
    net.world
        .configure("[[network.credentials]]\nhosts = ['b.test']\nfrom = { env = 'TOKEN' }\n");
    let (listener, accept) = (
        TcpListener::bind("127.0.0.1:443").unwrap(),
        net.ca.acceptor(&NAMES),
    );
    let host = if flags.contains("a.test") {
        "a.test"
    } else {
        "b.test"
    };
    let mut command = net.cage(flags, &format!("curl -fsSN https://{host}/"));
    let mut run = command.env("TOKEN", "secret-0123456789").start();
    let (_, mut stream) = next_request(accept(listener.accept().unwrap().0));
    let mut send = |bytes: &[u8]| stream.get_mut().write_all(bytes).unwrap();
    send(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n6\r\nfirsts\r\n");
    let mut first = [0; 6];
    run.child()
        .stdout
        .as_mut()
        .unwrap()
        .read_exact(&mut first)
        .unwrap();
    assert_eq!(&first, b"firsts");
    std::thread::sleep(pause);
    send(b"4\r\nlast\r\n0\r\n\r\n");
    assert_eq!(run.finish().ok().stdout, "last");
}

const KINDS: [&str; 3] = [
    "--allow-host a.test",
    "--tunnel a.test:443",
    "--allow-host b.test",
];

#[test]
fn a_stream_is_not_buffered() {
    KINDS
        .iter()
        .for_each(|flags| stream_with_a_pause(flags, Duration::ZERO));
}

#[test]
#[ignore = "slow: waits out a pause longer than every time limit of the proxy"]
fn a_stream_survives_a_pause_of_minutes() {
    std::thread::scope(|scope| {
        for flags in KINDS {
            scope.spawn(move || stream_with_a_pause(flags, Duration::from_secs(150)));
        }
    });
}

#[test]
fn a_large_body_arrives_whole_in_both_directions() {
    let net = Net::new();
    let _server = net.https(|request| respond(200, "application/octet-stream", &request.body));
    let script = "cd /tmp; head -c 8000000 /dev/urandom > sent; curl -fsS -H Expect: -T - https://a.test/ < sent | cmp - sent";
    net.caged("--allow-send a.test", script).ok();
    net.caged("--tunnel a.test:443", script).ok();
}

#[test]
fn a_websocket_passes_where_sending_is_allowed() {
    let net = Net::new();
    let (listener, accept) = (
        TcpListener::bind("127.0.0.1:443").unwrap(),
        net.ca.acceptor(&NAMES),
    );
    std::thread::spawn(move || {
        for connection in listener.incoming().flatten() {
            let (request, mut stream) = next_request(accept(connection));
            let greeting = request.header("authorization").unwrap_or("nobody");
            let head = "HTTP/1.1 101 X\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n";
            writeln!(stream.get_mut(), "{head}{greeting}").unwrap();
            let mut line = String::new();
            while stream.read_line(&mut line).is_ok_and(|count| count > 0) {
                stream
                    .get_mut()
                    .write_all(std::mem::take(&mut line).to_uppercase().as_bytes())
                    .unwrap();
            }
        }
    });
    net.world.write("talk.py", r#"
import os, socket, ssl
s = ssl.create_default_context().wrap_socket(socket.create_connection(("a.test", 443)), server_hostname="a.test")
f = s.makefile("rw", newline="", buffering=1)
print("GET / HTTP/1.1\r\nHost: a.test\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n"
      f"Authorization: {os.getenv('TOKEN', 'guest')}\r\n\r", file=f, flush=True)
assert " 101 " in f.readline()
while f.readline().strip(): pass
print(f.readline(), end="")
for word in ["one", "two"]:
    print(word, file=f, flush=True)
    print(f.readline(), end="")
"#);
    net.caged("--allow-host a.test", "python3 talk.py")
        .fails()
        .says("--allow-send a.test");
    net.caged("--allow-send a.test", "python3 talk.py")
        .ok()
        .prints("guest\nONE\nTWO\n");
    net.world
        .configure("[[network.credentials]]\nhosts = ['a.test']\nfrom = { env = 'TOKEN' }\n");
    let mut brokered = net.cage("--allow-send a.test", "python3 talk.py");
    brokered
        .env("TOKEN", "real-12345")
        .run()
        .ok()
        .prints("**********\nONE\nTWO\n");
}

#[test]
fn a_tunnel_carries_a_server_that_speaks_first_and_a_half_close() {
    let net = Net::new();
    listen("127.0.0.1:5432", |mut stream| {
        let mut question = String::new();
        stream.write_all(b"ready\n").unwrap();
        stream.read_to_string(&mut question).unwrap();
        stream
            .write_all(question.to_uppercase().as_bytes())
            .unwrap();
    });
    let client = "import socket; s = socket.create_connection(('a.test', 5432)); print(s.recv(6)); \
        s.send(b'query'); s.shutdown(1); print(s.makefile().read())";
    net.caged("--tunnel a.test:5432", &format!("python3 -c \"{client}\""))
        .ok()
        .prints("ready")
        .prints("QUERY");
}

#[test]
fn ssh_reaches_a_tunnelled_host_and_no_other() {
    let net = Net::new();
    let (sender, banners) = mpsc::channel();
    listen("127.0.0.1:22", move |mut stream| {
        stream.write_all(b"SSH-2.0-test\r\n").unwrap();
        sender
            .send(BufReader::new(stream).lines().next().unwrap().unwrap())
            .unwrap();
    });
    let ssh = |flags, host| {
        net.caged(flags, &format!("{DIRECT} ssh -F none -v {host} true"))
            .fails()
    };
    ssh("--tunnel a.test:22", "a.test").says("remote software version test");
    assert!(banners.recv().unwrap().starts_with("SSH-2.0-OpenSSH"));
    ssh("--tunnel a.test:22", "evil.test").says("Could not resolve");
    ssh("--allow-host a.test:22", "a.test").says("--tunnel a.test:22");
    assert!(banners.try_recv().is_err());
}
