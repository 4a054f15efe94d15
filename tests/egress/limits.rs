//! Floods and garbage from the cage leave the proxy working.

use crate::net::{Net, paths};
use crate::support::Server;

const PRELUDE: &str = "import os, random, resource, socket, urllib.request
resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
PROXY = ('127.77.0.1', 3128)
GET = b'GET / HTTP/1.1\\r\\nHost: a.test\\r\\n\\r\\n'
";

/// Runs a Python program in a cage that starts with the usual limit of 1,024 descriptors.
fn python(net: &Net, flags: &str, program: &str) -> crate::support::Outcome {
    net.world.write("program.py", format!("{PRELUDE}{program}"));
    net.bare(&format!(
        "ulimit -Sn 1024; blindado run --resolve a.test=127.0.0.1 {flags} -- python3 program.py"
    ))
    .ok()
}

#[test]
fn a_thousand_connections_are_open_at_once() {
    let mut limit = rustix::process::getrlimit(rustix::process::Resource::Nofile);
    limit.current = limit.maximum;
    rustix::process::setrlimit(rustix::process::Resource::Nofile, limit).unwrap();
    let net = Net::new();
    let server = Server::hello("127.0.0.1:80");
    let program = "
connections = []
for _ in range(1000):
    connections.append(socket.create_connection(('a.test', 80)))
    connections[-1].send(GET)
    assert b' 200 ' in connections[-1].recv(999)
for c in connections: c.send(GET)
for c in connections:
    answer = b''
    while b' 200 ' not in answer: answer += c.recv(999) or 1 / 0
";
    python(&net, "--allow-host a.test", program);
    python(&net, "--tunnel a.test:80", program);
    assert_eq!((server.connections(), paths(&server).len()), (2000, 4000));
}

#[test]
fn connections_beyond_the_limit_are_closed_until_others_end() {
    let net = Net::new();
    let _server = Server::hello("127.0.0.1:80");
    let program = "
idle = [socket.create_connection(PROXY) for _ in range(2100)]
assert idle[-1].recv(1) == b''
for c in idle: c.close()
while True:
    try: print(urllib.request.urlopen('http://a.test/').read()); break
    except OSError: pass
";
    python(&net, "--allow-host a.test", program)
        .prints("hello")
        .says("too many are open");
}

#[test]
fn garbage_and_oversized_heads_reach_no_server() {
    let net = Net::new();
    let server = Server::hello("127.0.0.1:80");
    let program = r"
random.seed(1)
starts = [b'', b'\x16\x03\x01', b'CONNECT a.test:80 HTTP/1.1\r\n\r\n', b'POST http://a.test/ HTTP/1.1\r\n', b'\0\x20']
inputs = [random.choice(starts) + random.randbytes(random.randrange(300)) for _ in range(200)]
for data in inputs + [GET[:-2] + b'X: ' + b'x' * 70000 + b'\r\n\r\n', GET[:-2] + b'X: y\r\n' * 500 + b'\r\n']:
    socket.socket(type=socket.SOCK_DGRAM).sendto(data[:1400], (PROXY[0], 53))
    for address in [PROXY, ('a.test', 80), (PROXY[0], 53)]:
        with socket.create_connection(address) as s:
            try:
                s.sendall(data)
                if len(data) < 999: s.shutdown(socket.SHUT_WR)
                while s.recv(4096): pass
            except OSError: pass
print(urllib.request.urlopen('http://a.test/after').read())
";
    let outcome = python(&net, "--allow-host a.test", program).prints("hello");
    assert!(!outcome.stderr.contains("panicked"), "{}", outcome.stderr);
    assert_eq!(paths(&server), ["/after"]);
}
