//! Allowed means readable: what passes to an inspected host, and which servers are believed.

use crate::net::{NAMES, Net, git_backend, paths, served_repository};
use crate::support::{Run, Server, wait_until};

const SENDS: [&str; 8] = [
    "-d data https://a.test/",
    "-X DELETE https://a.test/",
    "-X GET -d data https://a.test/",
    "-X GET -H 'Transfer-Encoding: chunked' -d data https://a.test/",
    "-H 'X-HTTP-Method-Override: DELETE' https://a.test/",
    "'https://a.test/?_method=PUT'",
    "-H 'Content-Type: application/x-git-upload-pack-request' -d data https://a.test/git-upload-pack",
    r#"-H 'Content-Type: application/vnd.git-lfs+json' -d '{"operation":"download","objects":[],"query":"x"}' https://a.test/graphql/info/lfs/objects/batch"#,
];

#[test]
fn writing_needs_allow_send_however_it_is_spelled() {
    let net = Net::new();
    let server = net.hello();
    let script: String = SENDS.map(|send| format!("curl -sS {send}\n")).concat();
    for profile in ["lector", "escritor", "publicador"] {
        let refused = net
            .caged(&format!("-p {profile} --allow-host a.test"), &script)
            .ok();
        assert_eq!(
            refused.stdout.matches("blindado refused").count(),
            SENDS.len(),
            "{refused:#?}"
        );
    }
    assert_eq!(server.connections(), 0);
    net.caged("--allow-send a.test", &script).ok();
    let bodies: Vec<_> = server
        .requests()
        .iter()
        .map(|request| request.text())
        .collect();
    assert_eq!(bodies[..7], ["data", "", "data", "data", "", "", "data"]);
    assert!(bodies[7].contains("query"));
}

#[test]
fn a_rule_for_one_path_opens_no_other() {
    let net = Net::new();
    let server = net.hello();
    net.world.configure("[[rule]]\nname = 'search'\nverdict = 'permit'\nmethod = 'POST'\nurl = 'a.test/search/**'\n");
    let script = "for path in search/x search/../admin search/%2e%2e/admin admin; do
            curl -s --path-as-is -d q https://a.test/$path; done
        curl -s -d q -H 'X-HTTP-Method: DELETE' https://a.test/search/y";
    net.caged("", script).ok();
    assert_eq!(paths(&server), ["/search/x"]);
}

#[test]
fn a_held_request_is_sent_whole_after_a_yes() {
    let net = Net::new();
    let server = net.hello();
    net.world.configure("[approvals]\nwait = true\n");
    let run = net
        .cage(
            "-p publicador --allow-host a.test",
            "curl -fsS -d greeting 'https://a.test/post?to=all'",
        )
        .start();
    let mut pending = String::new();
    wait_until("the hold", || {
        pending = net.bare("blindado pending --json").ok().stdout;
        pending.contains("greeting")
    });
    assert!(pending.contains("to=all") && server.connections() == 0);
    let id = pending
        .split("\"id\"")
        .nth(1)
        .unwrap()
        .split('"')
        .nth(1)
        .unwrap();
    net.bare(&format!("blindado approve {id}")).ok();
    run.finish().ok().prints("hello");
    assert_eq!(server.requests()[0].text(), "greeting");
}

#[test]
fn no_request_is_smuggled_inside_another() {
    let net = Net::new();
    let server = Server::hello("127.0.0.1:80");
    net.world.write(
        "smuggle.py",
        r#"
import socket
hidden = b"POST /hidden HTTP/1.1\r\nHost: a.test\r\nContent-Length: 0\r\n\r\n"
for head in [
    b"Content-Length: 0\r\nContent-Length: %d" % len(hidden),
    b"Content-Length: 0\r\nTransfer-Encoding: chunked",
    b"Transfer-Encoding: gzip, chunked",
    b"Transfer-Encoding : chunked",
    b"X: y\n\n" + hidden.rstrip(),
    b"Connection: upgrade\r\nUpgrade: h2c",
    b"Connection: upgrade\r\nUpgrade: websocket",
    b"X: y",
]:
    with socket.create_connection(("a.test", 80)) as s:
        s.sendall(b"GET /front HTTP/1.1\r\nHost: a.test\r\n" + head + b"\r\n\r\n" + hidden
                  + b"GET /end HTTP/1.1\r\nHost: a.test\r\nConnection: close\r\n\r\n")
        try:
            while s.recv(4096): pass
        except ConnectionError: pass
"#,
    );
    net.caged("--allow-host a.test", "python3 smuggle.py").ok();
    assert!(paths(&server).contains(&"/front".into()));
    for request in server.requests() {
        assert!(
            request.method == "GET"
                && request.body.is_empty()
                && request.header("upgrade").is_none(),
            "{request:?}"
        );
    }
    net.caged("--allow-send a.test", "python3 smuggle.py").ok();
    assert!(paths(&server).contains(&"/hidden".into()));
}

#[test]
fn git_fetches_from_a_readable_host_but_does_not_push() {
    let net = Net::new();
    let root = served_repository(&net, "app.git");
    let server = net.https(move |request| git_backend(&root, request));
    let script = "cd /tmp; git clone -q https://a.test/app.git; git -c protocol.version=0 clone -q https://a.test/app.git old
        cat app/file old/file; git -C app push origin main:other";
    net.caged("--allow-host a.test", script)
        .fails()
        .prints("served\nserved")
        .says("blindado refused");
    assert!(!paths(&server).concat().contains("receive-pack"));
}

#[test]
fn a_server_is_verified_before_it_hears_a_request() {
    let net = Net::new();
    let server = net.ca.hello("127.0.0.1:443", &NAMES[..1]);
    let get = |host| format!("curl -sS --fail-with-body https://{host}/");
    let flags = "--allow-host a.test --allow-host b.test";
    net.caged(flags, &get("b.test"))
        .fails()
        .prints("not valid for name");
    let mut untrusting = net.cage(flags, &get("a.test"));
    untrusting
        .env_remove("SSL_CERT_FILE")
        .run()
        .fails()
        .prints("UnknownIssuer");
    assert_eq!(paths(&server), [""; 0]);

    // As a Windows editor would save it.
    let pem = std::fs::read_to_string(&net.ca.file).unwrap();
    net.world.write(
        "../company.pem",
        format!("\u{feff}{}", pem.replace('\n', "\r\n")),
    );
    net.world
        .configure("[network]\nca_files = ['~/company.pem']\n");
    untrusting.run().ok().prints("hello");
    net.world.write("../company.pem", "no certificate");
    untrusting
        .run()
        .exits(125)
        .says("company.pem holds no certificate");
}

#[test]
fn a_self_signed_server_is_believed_only_if_the_owner_lists_it() {
    let net = Net::new();
    net.bare("cd; openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out self.pem \
        -subj /CN=a.test -addext subjectAltName=DNS:a.test").ok();
    let serve =
        "cd; exec openssl s_server -quiet -www -accept 127.0.0.1:443 -key key.pem -cert self.pem";
    let _server = net.world.command("/bin/sh").args(["-c", serve]).start();
    wait_until("the server", || {
        std::net::TcpStream::connect("127.0.0.1:443").is_ok()
    });
    let get = |host| {
        net.cage(
            &format!("--allow-host {host}"),
            &format!("curl -fsS https://{host}/"),
        )
    };
    get("a.test").run().fails();
    let listed = net.world.path("../self.pem");
    get("a.test").env("SSL_CERT_FILE", &listed).run().ok();
    get("b.test").env("SSL_CERT_FILE", &listed).run().fails();
}

#[test]
fn a_client_that_pins_its_certificate_is_pointed_to_a_tunnel() {
    let net = Net::new();
    let _server = net.hello();
    net.world
        .write("pinned.crt", std::fs::read(&net.ca.file).unwrap());
    let script = "curl -fsS --cacert pinned.crt --capath /tmp https://a.test/";
    net.caged("--allow-host a.test", script)
        .fails()
        .says("--tunnel a.test:443");
    net.caged("--tunnel a.test:443", script)
        .ok()
        .prints("hello");
}

#[test]
fn each_run_has_its_own_ca_and_no_key_is_on_disk() {
    let net = Net::new();
    let bundle = || net.caged("", "cat /run/blindado/ca.pem").ok().stdout;
    assert_ne!(bundle(), bundle());
    net.caged("", "grep -rs 'PRIVATE.KEY' /run/blindado/ca.* ~")
        .fails();
    net.bare("grep -r --exclude-dir=work 'PRIVATE KEY' ~")
        .exits(1);
}
