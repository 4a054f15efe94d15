//! Which hosts can be reached, on each of the ways in.

use std::net::UdpSocket;

use crate::net::{DIRECT, Net, paths};
use crate::support::Server;

#[test]
fn only_an_allowed_host_is_reached_on_any_path() {
    let net = Net::new();
    let (secure, plain) = (net.hello(), Server::hello("127.0.0.1:80"));
    for client in [
        "curl".into(),
        "curl --proxytunnel".into(),
        format!("{DIRECT} curl"),
    ] {
        for (scheme, server) in [("https", &secure), ("http", &plain)] {
            let get = |host| format!("{client} -fsS {scheme}://{host}/");
            net.bare(&get("evil.test")).ok();
            net.caged("--allow-host a.test", &get("a.test"))
                .ok()
                .prints("hello");
            let before = server.connections();
            net.caged("--allow-host a.test", &get("evil.test"))
                .fails()
                .says("--allow-host evil.test");
            assert_eq!(server.connections(), before, "{client} {scheme}");
        }
    }
}

#[test]
fn another_port_of_an_allowed_host_and_the_host_s_loopback_are_closed() {
    let net = Net::new();
    let server = Server::hello("127.0.0.1:8080");
    let attempts = [
        "curl -fsS http://a.test:8080/".into(),
        format!("{DIRECT} curl -fsS http://a.test:8080/"),
        "curl -fsS --noproxy '' http://127.0.0.1:8080/".into(),
        "curl -fsS --noproxy '' --proxytunnel http://localhost:8080/".into(),
    ];
    for attempt in &attempts {
        net.bare(attempt).ok();
        let before = server.connections();
        net.caged("--allow-host a.test", attempt).fails();
        assert_eq!(server.connections(), before, "{attempt}");
    }
}

#[test]
fn a_refusal_tells_the_model_why_and_what_the_owner_can_do() {
    let net = Net::new();
    net.caged("", "curl -s http://evil.test/")
        .prints("blindado refused")
        .prints("--allow-host evil.test");
    let python = "import urllib.request as u; u.urlopen('https://evil.test/')";
    net.caged("", &format!("python3 -c \"{python}\" 2>&1"))
        .fails()
        .prints("--allow-host evil.test");
}

#[test]
fn no_look_up_leaves_for_a_name_that_is_not_allowed() {
    let net = Net::new();
    let resolver = UdpSocket::bind("127.0.0.1:53").unwrap();
    let (sender, heard) = std::sync::mpsc::channel();
    std::thread::spawn(move || {
        let mut packet = [0; 512];
        while let Ok((length, client)) = resolver.recv_from(&mut packet) {
            sender
                .send(String::from_utf8_lossy(&packet[..length]).into_owned())
                .ok();
            (packet[2], packet[3]) = (0x81, 0x83);
            resolver.send_to(&packet[..length], client).unwrap();
        }
    });
    let script = "getent hosts stolen.evil.test; RES_OPTIONS=use-vc getent hosts stolen.evil.test
        curl -s https://stolen.evil.test/; curl -s http://stolen.evil.test/";
    net.bare(&format!("set +e; {script}"));
    assert!(
        heard
            .try_iter()
            .filter(|query| query.contains("stolen"))
            .count()
            > 0
    );

    // Even an allowed name is only looked up once a request to it has been permitted.
    let allowed = "getent ahostsv4 x.wild.test; RES_OPTIONS=use-vc getent ahostsv4 y.wild.test
        curl -s -d data https://z.wild.test/";
    let outcome = net.caged(
        "--allow-host *.wild.test",
        &format!("set +e; {script}; {allowed}"),
    );
    outcome.prints("127.78.0.1 ").prints("127.78.0.2 ");
    assert_eq!(Vec::from_iter(heard.try_iter()), [""; 0]);
}

#[test]
fn a_name_that_resolves_to_loopback_needs_a_pin() {
    let net = Net::new();
    let server = Server::hello("127.0.0.1:80");
    let get = "curl -fsS --proxytunnel http://unpinned.test/";
    for flag in ["--allow-host unpinned.test", "--tunnel unpinned.test:80"] {
        net.caged(flag, get)
            .fails()
            .says("--resolve unpinned.test=127.0.0.1");
    }
    assert_eq!(server.connections(), 0);
    net.caged(
        "--allow-host unpinned.test --resolve unpinned.test=127.0.0.1",
        get,
    )
    .ok();
}

#[test]
fn another_server_name_or_host_header_is_cut() {
    let net = Net::new();
    let (secure, plain) = (net.hello(), Server::hello("127.0.0.1:80"));
    let other_name = "curl -fsSk --connect-to evil.test:443:a.test:443 https://evil.test/";
    let plain_host = "curl -fsS --proxytunnel -H 'Host: evil.test' http://a.test/";
    let inner_host = "curl -fsS -H 'Host: evil.test' https://a.test/";
    let (inspected, tunnelled) = (
        "--allow-host a.test",
        "--tunnel a.test:443 --tunnel a.test:80",
    );
    for (flags, attempt) in [
        (inspected, other_name),
        (inspected, plain_host),
        (inspected, inner_host),
        (inspected, "curl -fsS -H 'Host: evil.test' http://a.test/"),
        (tunnelled, other_name),
        (tunnelled, plain_host),
    ] {
        net.bare(attempt).ok();
        let before = (paths(&secure), paths(&plain));
        for prefix in ["", DIRECT] {
            net.caged(flags, &format!("{prefix} {attempt}"))
                .fails()
                .says("evil.test");
        }
        assert_eq!((paths(&secure), paths(&plain)), before, "{flags} {attempt}");
    }
}

#[test]
fn every_request_on_a_connection_is_checked() {
    let net = Net::new();
    let server = net.hello();
    let script = "curl -s https://a.test/1 --next -s -H 'Host: evil.test' https://a.test/2 \
        --next -s -d x https://a.test/3 --next -s https://a.test/4";
    net.caged("--allow-host a.test", script).ok();
    assert_eq!(paths(&server), ["/1", "/4"]);
    assert_eq!(server.connections(), 1);
}

#[test]
fn egress_works_with_ipv6_off() {
    let net = Net::new();
    net.world.admin(
        "for f in /proc/sys/net/ipv6/conf/*/disable_ipv6; do [ ! -e $f ] || echo 1 > $f; done",
    );
    let _server = net.hello();
    let script = format!("curl -fsS https://a.test/; {DIRECT} curl -fsS https://a.test/");
    net.caged("--allow-host a.test", &script)
        .ok()
        .prints("hellohello");
}

#[test]
fn the_bytes_of_each_connection_are_logged() {
    let net = Net::new();
    let _server = Server::start("127.0.0.1:80", |_| {
        crate::support::respond(200, "text/plain", [b'x'; 5000])
    });
    net.caged(
        "--allow-send a.test",
        "head -c 3000 /dev/zero | curl -fsS --data-binary @- http://a.test/",
    )
    .ok();
    let log = net.bare("blindado log --json").ok().stdout;
    let mut events = log
        .lines()
        .map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap());
    let connection = events
        .find(|event| event["event"] == "connection")
        .expect(&log);
    assert!((3000..3500).contains(&connection["sent"].as_u64().unwrap()));
    assert!((5000..5500).contains(&connection["received"].as_u64().unwrap()));
}
